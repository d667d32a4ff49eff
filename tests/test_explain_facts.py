"""What `explain` makes of a log's facts, of a log that cannot decide, and of the reader's machine."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ongpu
from ongpu.logs.candidates import described
from ongpu.logs.catalogue import applications, signatures
from ongpu.render.text import command_line, report_text

BUG = "Traceback (most recent call last):\nKeyError: 'label'\n"
NO_CUDA = "AssertionError: Torch not compiled with CUDA enabled\n"
NO_GPU = "AssertionError: Torch is not able to use GPU\n"
NO_KERNEL = "RuntimeError: CUDA error: no kernel image is available for execution on the device\n"
WINDOWS = "OS: Microsoft Windows 11 Pro\n"
MAC = "OS: macOS 15.1 (arm64)\n"
RADEON = "Device: cuda:0 AMD Radeon RX 7800 XT : native\n"
LINUX_COMMANDS = re.compile(
    r"sudo|apt-get|\bapt |\bdnf |modprobe|dmesg|systemctl|journalctl|ldconfig|mokutil|ulimit|\bexport \w+=|LD_LIBRARY_PATH"
    r"|LD_PRELOAD|/usr/|/etc/|/dev/|/proc/"
)
NVIDIA_ADVICE = re.compile(r"nvidia|\bcu1\d|cudnn|nvcc|--gpus|CUDA build", re.IGNORECASE)
EXAMPLES = {name: row.example for name, row in signatures().items() if row.code}


def yolo(torch, device="CPU (AMD Ryzen 7 5800H with Radeon Graphics)"):
    return f"Ultralytics 8.3.1 Python-3.11.9 torch-{torch} {device}\n"


def comfy(torch, card):
    return f"Total VRAM 8192 MB\npytorch version: {torch}\nSet vram state to: NORMAL_VRAM\nDevice: cuda:0 NVIDIA {card} : native\n"


def smi(card, driver="580.65.06"):
    return f"| NVIDIA-SMI {driver}   Driver Version: {driver}   |\n|   0  NVIDIA {card}   Off |\n"


def frame(path):
    return f'  File "{path}", line 9, in forward\n'


def codes(text):
    return [finding.code + "?" * (finding.severity != "error") for finding in ongpu.explain(text).findings]


def advice(text):
    remedies = [finding.remedy for finding in ongpu.explain(text).findings]
    return "\n".join(line for remedy in remedies for line in (remedy.text, *map(command_line, remedy.commands)))


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (yolo("2.4.1+cpu"), ["cpu-only-build"]),
        ("pytorch version: 2.7.1+cpu\n", ["cpu-only-build"]),
        ("Package Version\ntorch      2.7.1+cpu\n", ["cpu-only-build"]),
        ("PyTorch version              : 2.7.1+cpu\n", ["cpu-only-build"]),
        (yolo("2.4.1+cpu") + BUG, ["cpu-only-build?", "no-gpu?"]),
        (yolo("2.4.1+cpu") + smi("GeForce RTX 3060") + BUG, ["cpu-only-build"]),
        ("$ python main.py --cpu\npytorch version: 2.7.1+cpu\n", []),
        (yolo("2.4.1+cu121", "CUDA:0 (NVIDIA GeForce RTX 3060, 12288MiB)"), []),
        (yolo("2.4.1+cu121", "CUDA:0 (NVIDIA GeForce RTX 5070, 12288MiB)"), ["gpu-too-new"]),
        (yolo("2.9.0+cu130") + smi("GeForce RTX 3060", "552.22"), ["driver-too-old"]),
        (comfy("2.8.0+cu128", "GeForce GTX 1070"), ["gpu-too-old"]),
        (comfy("2.8.0+cu128", "GeForce RTX 4070"), []),
        (comfy("2.99.0.dev20300101+cu130", "GeForce RTX 5090"), []),
        ("Found existing installation: torch 2.5.1+cpu\nSuccessfully installed torch-2.5.1+cu124\n", []),
        ("Collecting torch==2.5.1+cpu\n", []),
        (smi("GeForce RTX 4090") + "Model was trained with torch 1.10.0+cu102, yours is 2.8.0+cu128.\n", []),
        ("Model was trained with torch 1.10.0+cu102, yours is 2.8.0+cpu.\n", ["cpu-only-build"]),
        ("torch 2.5.1+cpu\nand after the reinstall:\ntorch 2.5.1+cu124\n", []),
        ("pytorch-lightning 2.5.1\nopen-clip-torch 2.5.1+cpu\n", []),
        ("torch 2.5.1+cu124\ntorchvision 0.18.1+cu121\n", ["package-conflict?"]),
        ("torch 2.5.1+cu124\ntorchvision 0.20.1+cu124\nnumpy 2.1.0\n", []),
        ("torch 2.11.0\n" + smi("L4", "550.54.15"), []),  # it may be anyone's build
        ("torch 2.11.0\n" + smi("L4", "550.54.15") + NO_GPU, ["driver-too-old"]),
        ("torch 2.5.1+cu124\ntorchvision 0.20.1+cpu\n", ["cpu-only-build?"]),
        (yolo("2.4.1+cpu") + "Setup complete (8 CPUs, 16 GB RAM)\n", ["cpu-only-build"]),
        (yolo("2.4.1+cu121") + "PyTorch: starting from 'a.pt'\n", []),
        (frame("/content/a.py") + "RuntimeError: Found no NVIDIA driver on your system.", ["no-gpu"]),
        ("amdgpu 0000:05:00.0: ring ready\nNVRM: No NVIDIA graphics adapter found!", ["driver-missing"]),
        (frame("/Users/me/client.py") + frame("/home/me/server.py") + NO_CUDA, ["cpu-only-build"]),
        (MAC + "torch 2.5.1+cpu\n", []),
        ("Using directml with device:\npytorch version: 2.4.1+cpu\n", []),
    ],
)
def test_facts_are_judged(log, expected):
    assert codes(log) == expected


def test_a_healthy_banner_is_ready_and_its_facts_are_shown():
    report = ongpu.explain(yolo("2.4.1+cu121", "CUDA:0 (NVIDIA GeForce RTX 3060, 12288MiB)"))
    assert (report.verdict, report.facts["application"], report.facts["capability"]) == ("ready", "Ultralytics", "8.6")
    assert "PyTorch 2.4.1+cu121" in report_text(report)


@pytest.mark.parametrize(
    ("log", "likeliest", "ruled_out"),
    [
        (NO_GPU, "cpu-only-build", "no-gpu"),
        ("torch 2.5.1+cu124\n" + NO_GPU, "driver-missing", "cpu-only-build"),
        ("torch 2.5.1+cu124\n" + smi("L4") + NO_GPU, "gpu-hidden", "driver-too-old"),
        ("RuntimeError: No CUDA GPUs are available", "gpu-hidden", "cpu-only-build"),
        (frame("/content/train.py") + NO_GPU, "no-gpu", "gpu-hidden"),
        (frame("/app/main.py") + NO_GPU, "container-no-gpu", "no-gpu"),
        ("RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED", "out-of-memory", "no-gpu"),
        ("srun: job 7 has been allocated resources\n" + NO_GPU, "gpu-hidden", "no-gpu"),
        (
            frame(r"C:\py\Lib\site-packages\tensorflow\a.py") + "Num GPUs Available: 0\n",
            "unsupported-platform",
            "no-gpu",
        ),
    ],
)
def test_a_log_that_cannot_decide_gives_the_likeliest_causes(log, likeliest, ruled_out):
    report = ongpu.explain(log)
    [finding] = report.errors
    assert finding.code == report.candidates[0] == likeliest and "most likely" in finding.summary
    assert 2 <= len(report.candidates) <= 3 and ruled_out not in report.candidates
    assert re.match(r"`(nvidia-smi|ongpu [^`]*)`, run there", finding.remedy.text)
    assert all(f"[{code}]" in report_text(report) for code in report.candidates)


def test_a_log_that_decides_has_no_candidates():
    assert ongpu.explain(yolo("2.4.1+cpu") + NO_GPU).candidates == ()


def test_the_machine_decides_with_here(machine, env):
    env.add("torch", "2.5.1+cpu", {"torch/__init__.py": "", "torch/version.py": "__version__ = '2.5.1+cpu'\n"})
    report = machine.set(VIRTUAL_ENV=env).report("explain", "--here", input="RuntimeError: No CUDA GPUs are available")
    assert (report.errors, report["candidates"]) == (["cpu-only-build"], [])


def test_each_candidate_of_a_signature_is_described():
    assert {code for row in signatures().values() for code in row.candidates} <= described().keys()


def test_an_unknown_failure_shows_its_lines_and_the_facts():
    report = ongpu.explain(comfy("2.8.0+cu128", "GeForce RTX 4070") + BUG)
    assert (report.verdict, report.findings) == ("unknown", [])
    assert "line 6: KeyError: 'label'" in report.unknown[0] and "RTX 4070" in " ".join(report.context)


@pytest.mark.parametrize(
    ("log", "words"),
    [
        (WINDOWS + yolo("2.4.1+cpu"), "install torch==2.4.1+cu121 torchvision==0.19.1+cu121 --find-links https://"),
        (WINDOWS + yolo("2.4.1+cpu") + smi("GeForce RTX 3060", "522.25"), "torch==2.4.1+cu118"),
        (WINDOWS + comfy("2.6.0+cu124", "GeForce RTX 5080"), "+cu128 torchaudio=="),
        (WINDOWS + comfy("2.8.0+cu128", "GeForce GTX 1070") + NO_KERNEL, "torch==2.8.0+cu126"),
        (frame(r"D:\AI\python_embeded\Lib\site-packages\torch\a.py") + NO_CUDA, r"D:\AI\python_embeded\python.exe -s -m pip"),
        (frame(r"C:\sd\venv\lib\site-packages\torch\a.py") + NO_CUDA, r"C:\sd\venv\Scripts\python.exe -m pip install torch=="),
        (frame("/srv/a/.venv/lib/python3.12/site-packages/torch/a.py") + NO_CUDA, "/srv/a/.venv/bin/python -m pip"),
        (frame("/tmp/pip-build-env-1/overlay/lib/python3.12/site-packages/torch/a.py") + NO_CUDA, "\npython -m pip"),
        ("torch 2.5.1+cu124\ntorchvision 0.20.1+cpu\n", "install torchvision==0.20.1+cu124"),
        ("Building wheel for apex\nOSError: CUDA_HOME environment variable is not set.", "`ongpu build --`"),
        ("$ uv run train.py\n" + NO_CUDA, "uv pip install"),
        ("torch 2.5.1+cu124\ntorchvision 0.18.1\nRuntimeError: operator torchvision::nms does not exist", "torch==2.5.1+cu124"),
        ("Could not load library libcudnn_ops.so.9", 'install "nvidia-cudnn-cu12>=9,<10"'),
        (WINDOWS + "RuntimeError: Found no NVIDIA driver on your system.", "nvidia.com/drivers"),
        ("5.15.1-microsoft-standard-WSL2\nRuntimeError: CUDA unknown error - this may be due to an incorrectly set up environment", "wsl --shutdown"),
        ("/usr/local/cuda-11.8/include/crt/host_config.h:132: error: unsupported GNU version!", "GCC 11 at the newest"),
        (comfy("2.8.0+cu128", "GeForce RTX 4070") + "torch.OutOfMemoryError: CUDA out of memory.", "--lowvram"),
        ("RuntimeError: this kernel requires GPUs with sm80 or higher. Please start with --kernel=plain instead.", "--kernel=plain"),
    ],
)  # fmt: skip
def test_the_remedy_fits_the_reader(log, words):
    assert words in advice(log)


def test_a_path_with_a_shells_characters_is_not_put_in_a_command():
    assert "$(" not in advice(frame("/a/$(id)/lib/python3.12/site-packages/torch/a.py") + NO_CUDA)


def test_an_extensions_missing_kernel_does_not_replace_a_framework_that_fits():
    text = advice(comfy("2.8.0+cu128", "GeForce RTX 5080") + NO_KERNEL)
    assert "pip" not in text and "the fault is in an extension" in text


@pytest.mark.parametrize(
    ("log", "code", "words"),
    [
        (MAC + NO_CUDA, "unsupported-platform", "`mps`"),
        (frame("/Users/me/a.py") + NO_GPU, "unsupported-platform", "`mps`"),
        (RADEON + "RuntimeError: Found no NVIDIA driver on your system.", "no-gpu", "ROCm build"),
        ("Intel(R) Arc(TM) A770 Graphics\n" + NO_CUDA, "cpu-only-build", "whl/xpu"),
        ("torch 2.8.0+rocm6.4\nRuntimeError: HIP error: invalid device function", "arch-mismatch", "is for AMD's ROCm"),
        (RADEON + smi("GeForce RTX 3060") + NO_CUDA, "cpu-only-build", "CUDA build"),
    ],
)
def test_another_vendors_gpu(log, code, words):
    assert codes(log) == [code] and words in advice(log)


@pytest.mark.parametrize("name", EXAMPLES)
def test_no_remedy_is_for_another_machine(name):
    for system in (WINDOWS, MAC):
        report = ongpu.explain(system + EXAMPLES[name])
        if "WSL" not in " ".join(report.context):
            assert not LINUX_COMMANDS.search(advice(system + EXAMPLES[name]))
        assert all(finding.remedy.text for finding in report.errors)
    if "vendor" in ongpu.explain(RADEON + EXAMPLES[name]).facts:
        assert not NVIDIA_ADVICE.search(advice(RADEON + EXAMPLES[name]))


NUMBERS = st.lists(st.sampled_from([0, 1, 2, 5, 9, 11, 12, 13, 99]), min_size=2, max_size=3).map(
    lambda parts: ".".join(map(str, parts))
)
LABELS = st.sampled_from(
    ["", "+cpu", "+cu1", "+cu92", "+cu128", "+cu9999", "+rocm6", "a0+git1", ".dev1+cu130", "+", "rc"]
)
PACKAGES = ["torch", "torchvision", "torchaudio", "tensorflow", "tensorflow-gpu", "jax", "jaxlib", "jax-cuda12-plugin",
            "onnxruntime", "onnxruntime-gpu", "paddlepaddle", "paddlepaddle-gpu", "numpy"]  # fmt: skip
FACTS = ["Python {}", "CUDA used to build PyTorch: {}", "compute capability {},", "Driver Version: 550.1 CUDA Version: {}",
         "Cuda compilation tools, release {}", "Could not load library libcudnn.so.{}", "libcublas.so.{}: cannot open"]  # fmt: skip
LINES = st.one_of(
    st.builds("{} {}{}".format, st.sampled_from(PACKAGES), NUMBERS, LABELS),
    st.builds(str.format, st.sampled_from(FACTS), NUMBERS),
    st.sampled_from(
        [WINDOWS, MAC, RADEON, NO_CUDA, NO_GPU, NO_KERNEL, "aarch64", smi("GeForce GTX 780", "390.1"), smi("H200")]
    ),
    st.sampled_from(["unsupported GNU version!", "CUDA driver version is insufficient for CUDA runtime version"]),
)


@given(st.lists(LINES, min_size=1, max_size=8))
def test_any_facts_give_a_report_whose_errors_have_remedies(lines):
    assert all(finding.remedy.text for finding in ongpu.explain("\n".join(lines)).errors)


def test_each_application_has_a_source():
    assert all(application.source and application.says for application in applications().values())


@pytest.mark.parametrize(
    ("system", "driver"), [("OS: Microsoft Windows 11 Pro", "527.41"), ("OS: Ubuntu 22.04", "525")]
)
def test_the_oldest_driver_is_that_of_the_logs_system(system, driver):
    log = f"{system}\nPyTorch version: 2.5.1+cu124\nRuntimeError: CUDA driver version is insufficient for CUDA runtime version"
    assert f"needs driver {driver} or newer" in ongpu.explain(log).findings[0].summary
