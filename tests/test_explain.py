"""Logs into causes. The logs here are written for the tests; public ones are scored in benchmarks/."""

import gzip
import io
import json
import re
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ongpu
from ongpu.logs.catalogue import phrases, signatures
from ongpu.logs.explain import REASONS, explain
from ongpu.logs.reading import BLOCK, file_blocks
from ongpu.render.text import report_text
from tests.support.environments import toolkit

NO_KERNEL = "RuntimeError: CUDA error: no kernel image is available for execution on the device\n"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {} GiB. GPU 0 has a total capacity of 23.6 GiB of which 0.5 GiB is free. Including non-PyTorch memory, this process has {} GiB memory in use. Of the allocated memory 9 GiB is allocated by PyTorch, and {} GiB is reserved by PyTorch but unallocated."
DSO = "W tensorflow/stream_executor/platform/default/dso_loader.cc:55] Could not load dynamic library '{0}'; dlerror: {0}: cannot open shared object file: No such file or directory\n"
BUG = "Traceback (most recent call last):\n  File \"train.py\", line 3\nKeyError: 'label'\n"
STORY = """\
学習を開始します。設定ファイルを読み込みました。
| NVIDIA-SMI 535.104.05   Driver Version: 535.104.05   CUDA Version: 12.2 |
2026-01-05 10:00:01.123: E cuda_dnn.cc:433] Loaded runtime CuDNN library: 8.5.0 but source was compiled with: 8.9.4.  CuDNN library needs to have matching major version and equal or higher minor version.
Traceback (most recent call last):
  File "train.py", line 12, in <module>
XlaRuntimeError: FAILED_PRECONDITION: DNN library initialization failed. Look at the errors above for more details.
"""


def smi(card, driver="580.65.06"):
    return f"| NVIDIA-SMI {driver}   Driver Version: {driver}   |\n|   0  {card}   Off |   00000000:01:00.0 Off |\n"


def collect_env(torch="2.5.1+cu124", cuda="12.4", card="NVIDIA A10G", driver="550.54.15", available=False):
    gpu = f"GPU 0: {card}\nNvidia driver version: {driver}" if card else "No CUDA\nNvidia driver version: No CUDA"
    return f"PyTorch version: {torch}\nCUDA used to build PyTorch: {cuda}\nIs CUDA available: {available}\nGPU models and configuration: {gpu}\n"


def codes(text):
    return [finding.code + "?" * (finding.severity != "error") for finding in ongpu.explain(text).findings]


def is_answer_for(row, report):
    first = report.findings[0].code if report.findings else None
    if row.code in ("no-gpu", None) and report.candidates:  # the line does not say why
        return first == report.candidates[0]
    return first == row.code or (report.facts.get("system"), first) == ("Darwin", "unsupported-platform")


def from_bytes(data):
    return explain([("log", file_blocks(io.BytesIO(data), "log"))])


@pytest.mark.parametrize("name", signatures())
def test_each_signature_explains_its_example(name):
    row, report = signatures()[name], ongpu.explain(signatures()[name].example)
    assert row.source and row.reason in (None, *REASONS)
    assert is_answer_for(row, report)
    assert all(finding.remedy.text or finding.severity == "note" for finding in report.findings)
    assert not any(re.search(r"\{\w+\}|\[\[", found.summary + found.remedy.text) for found in report.findings)


def test_each_phrase_is_well_formed_and_can_be_sifted_for():
    for phrase in phrases():
        assert phrase.anchors, phrase.text
        assert r"\|" not in phrase.pattern.pattern, phrase.text


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (NO_KERNEL, ["arch-mismatch"]),
        (smi("NVIDIA GeForce RTX 5070 Ti") + NO_KERNEL, ["gpu-too-new"]),
        (smi("Tesla K40m", "470.57.02") + NO_KERNEL, ["gpu-too-old"]),
        (smi("NVIDIA GeForce RTX 3090") + NO_KERNEL, ["arch-mismatch"]),
        (smi("NVIDIA GeForce RTX 3090") + "torch 1.10.0+cu102\n" + NO_KERNEL, ["gpu-too-new"]),
        (smi("Tesla T4") + "torch==2.5.1+cu124\n" + NO_KERNEL, ["arch-mismatch"]),  # some extension's kernel
        ("nvcc fatal : Unsupported gpu architecture 'compute_35'", ["gpu-too-old"]),
        ("nvcc fatal : Unsupported gpu architecture 'compute_89'", ["gpu-too-new"]),
        (collect_env(driver="470.57.02"), ["driver-too-old"]),
        (collect_env(driver="525.60.13", available=True), []),
        (collect_env(driver="470.57.02", available=True), []),  # forward compatibility
        (collect_env(card="NVIDIA GeForce RTX 5090", driver="580.65", available=True), ["gpu-too-new"]),
        (collect_env("2.5.1+cpu", None), ["cpu-only-build"]),
        (collect_env("2.5.1", None, card=None) + BUG, []),
        ("RuntimeError: No CUDA GPUs are available", ["gpu-hidden"]),
        ("$ CUDA_VISIBLE_DEVICES=-1 python a.py\nRuntimeError: No CUDA GPUs are available", ["gpu-hidden"]),
        ("$ docker run image\nRuntimeError: Found no NVIDIA driver on your system.", ["container-no-gpu"]),
        ("Cuda failure 'out of memory'\nNCCL error: unhandled cuda error\nCUBLAS_STATUS_EXECUTION_FAILED", ["out-of-memory"]),
        ("Watchdog caught collective operation timeout\nCUDA error: device-side assert triggered", ["program-bug"]),
        (DSO.format("libcudnn.so.8"), ["cudnn-missing"]),
        (DSO.format("libcublas.so.10.0") + "Cuda compilation tools, release 10.1, V10.1.243", ["cuda-version-mismatch"]),
        (DSO.format("libcublas.so.10.0") + "| Driver Version: 418.87 CUDA Version: 10.1 |", ["cuda-library-missing"]),
        (DSO.format("libcudart.so.11.0") + DSO.format("libcuda.so.1"), ["driver-missing"]),
        (DSO.format("libcudart.so.11.0") + BUG, ["cuda-library-missing?"]),
        (DSO.format("libnvinfer.so.7"), ["harmless?"]),
        ("ImportError: libtorch_cuda_cu.so: cannot open shared object file", ["package-conflict"]),
        ("ImportError: libcurl.so.4: cannot open shared object file", ["system-library-missing"]),
        ("Could not find cuda drivers on your machine\n[PhysicalDevice(name='GPU:0', device_type='GPU')]", []),
        ("NVRM: Xid (PCI:0000:01:00): 79, pid=1, GPU has fallen off the bus.", ["driver-fault"]),
        ("Error initializing CUDA: CUDA_ERROR_NO_DEVICE (100)", ["gpu-hidden"]),
        ("failed call to cuInit: CUDA_ERROR_NO_DEVICE: no CUDA-capable device is detected\n" + BUG, ["no-gpu?"]),
        ("Unable to load cuBLAS. Is it installed?\nbut a CUDA-enabled jaxlib is not installed.", ["cuda-library-missing"]),
        ("a.c(3): fatal error C1083: Datei kann nicht geöffnet werden: „Python.h“: No such file", ["build-tools-missing"]),
        (BUG + "Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.", []),
        ("git@example.org: Permission denied (publickey).", []),
        ("panicked at 'cudaHostRegister error: 35 ptr: 0x7e'", ["driver-too-old"]),
        ("cudaGetDeviceCount returned 0\n", []),
        ("NCCL WARN Call to ibv_open_device failed\nNCCL INFO Failed to open libibverbs.so", []),
        ("error: command '/usr/local/cuda/bin/nvcc' failed: No such file or directory", ["toolkit-missing"]),
        ("with CUDA capability sm_86 is not compatible with the current PyTorch installation.\nThe current PyTorch install supports CUDA capabilities sm_37 sm_75 compute_37.", ["gpu-too-new"]),
        ("No module named cupy", ["framework-missing"]),
        ("No module named 'torchmetrics'", []),
        ("On an error: try again\nWARNING: No GPU detected!", ["driver-missing"]),
        ("RuntimeWarning: numpy.dtype size changed, may indicate binary incompatibility. Expected 96, got 88", []),
        ("NVRM: Xid (PCI:0000:01:00): 45, pid=1, Ch 00000008", []),
        ('    211     raise AssertionError("Torch not compiled with CUDA enabled")\n--> 214 torch._C._cuda_init()\nRuntimeError: Found no NVIDIA driver on your system.', ["driver-missing"]),
    ],
)  # fmt: skip
def test_reasoning(log, expected):
    assert codes(log) == expected


@pytest.mark.parametrize(
    ("log", "words"),
    [
        (
            collect_env("2.9.0+cu130", "13.0", driver="535.104.05"),
            "Update the driver to 580 or newer, or use a build for CUDA 12.2",
        ),
        ("Could not load dynamic library 'cudart64_101.dll'", "Install CUDA 10.1, and put its bin folder on PATH"),
        (OOM.format(40, 22, 0.1), "larger than the whole card"),
        (OOM.format(1, 10, 0.1), "Other processes"),
        (OOM.format(1, 22, 6), "expandable_segments"),
        (OOM.format(1, 22, 0.1), "batch size"),
    ],
)
def test_remedy_uses_the_logs_own_figures(log, words):
    assert words in ongpu.explain(log).findings[0].remedy.text


@pytest.mark.parametrize("log", [BUG, "Segmentation fault (core dumped)", "JIT compilation failed."])
def test_never_guesses(log):
    report = ongpu.explain(log)
    assert (report.verdict, report.findings) == ("unknown", [])
    assert "no set-up problem was recognised" in report.unknown[-1]


def test_a_log_that_shows_the_gpu_working_is_ready():
    assert ongpu.explain("Created device /job:localhost/replica:0/task:0/device:GPU:0 with 13 MB").verdict == "ready"


def test_cause_first_then_its_symptom_with_line_numbers():
    [finding] = ongpu.explain(STORY).findings
    assert finding.summary.endswith("it needs 8.9.4, and loads 8.5.0")
    assert [line.partition(":")[0] for line in finding.evidence] == ["line 3", "line 6"]


def prefixed(prefix, text):
    return "".join(prefix + line for line in text.splitlines(keepends=True)).encode()


def wrapped(width):
    return "".join(textwrap.fill(line, width) + "\n" for line in STORY.splitlines())


def notebook(text):
    output = {"output_type": "stream", "text": text.splitlines(keepends=True)}
    source = ["except RuntimeError: print('CUDA out of memory')"]
    return json.dumps({"cells": [{"source": source, "outputs": [output, {"data": {"image/png": "AAAA"}}]}]}, indent=1)


FORMS = {
    "utf-16": STORY.replace("\n", "\r\n").encode("utf-16"),
    "utf-8 with a mark": STORY.encode("utf-8-sig"),
    "shift-jis": STORY.encode("shift_jis"),
    "colours": STORY.replace("CuDNN", "\x1b[1;31mCuDNN\x1b[0m").encode(),
    "progress bars": STORY.replace("2026", "\r 10%|█   | 1/10\r 20%|██  | 2/10\r2026").encode(),
    "newlines lost": STORY.replace("\n", " ").encode(),
    "docker": "".join(json.dumps({"log": line + "\n", "stream": "stderr"}) + "\n" for line in wrapped(50).splitlines()).encode(),
    "notebook": notebook(STORY).encode(),
    "gzip": gzip.compress(STORY.encode("utf-16")),
    **{f"cut at {width}": re.sub(f"(.{{{width}}})(?=.)", "\\1\n", STORY).encode() for width in (40, 61, 80, 100)},
    **{
        prefix: prefixed(prefix, wrapped(50))
        for prefix in ("", "> > ", "[rank3]: ", "trainer-1  | ", "Jan 05 10:00:01 box python[12]: ", "(Worker pid=12) ERROR 01-05 10:00:01 [core.py:9] ", "2026-01-05T10:00:01.123456789Z ", "3: ")
    },
}  # fmt: skip


@pytest.mark.parametrize("form", FORMS)
def test_logs_as_people_have_them(form):
    assert [finding.summary for finding in from_bytes(FORMS[form]).findings] == [
        ongpu.explain(STORY).findings[0].summary
    ]


@pytest.mark.parametrize("name", [name for name, row in signatures().items() if row.code])
def test_each_signature_is_found_in_the_middle_of_a_large_log(name):
    filler = "step 1 loss=0.25\n" * 1000
    blocks = ["start\n", filler, signatures()[name].example + "\n", filler[:5000], "done\n"]
    report = explain([("log", blocks)])
    first = report.findings[0]
    assert is_answer_for(signatures()[name], report)
    assert int(re.search(r"\d+", first.evidence[0])[0]) - filler.count("\n") in (2, 3)


@pytest.mark.parametrize("end", ["\n", " "])
def test_a_message_across_two_blocks_is_found_once(end):
    before = f"step 1 loss=0.25{end}" * (2 * BLOCK // 17 - 2)
    [finding] = ongpu.explain(before + NO_KERNEL + before).findings
    assert [line.partition(":")[0] for line in finding.evidence if line.startswith("line")] == [
        f"line {before.count(chr(10)) + 1}"
    ]


@given(st.lists(st.sampled_from([row.example for row in signatures().values()]) | st.text(max_size=30), max_size=6))
def test_any_mixture_gives_a_report_without_control_characters(lines):
    text = "a line of plain words\n" * 20 + "\x1b]0;title\x07 ".join(lines)
    shown = re.sub(r"\x1b\[\d+m", "", report_text(ongpu.explain(text)))
    assert shown and not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", shown)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b" \n\n", "is empty"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 40, "is binary"),
        (gzip.compress(STORY.encode(), mtime=0)[:40], "cannot read"),
        (notebook(STORY).encode()[:60], "damaged notebook"),
        (b'{"cells": []}', "no saved output"),
        (None, "No such file"),
    ],
)
def test_bad_input(machine, content, words):
    if content is not None:
        (machine.home / "log").write_bytes(content)
    done = machine.ongpu("explain", "log")
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


def test_several_files_and_standard_input_are_one_story(machine):
    (machine.home / "smi.txt").write_text(smi("NVIDIA GeForce RTX 5080"))
    report = machine.report("explain", "-", "smi.txt", input=NO_KERNEL)
    assert report.codes == ["gpu-too-new"]
    assert "smi.txt line 2" in report.text and report["facts"]["driver"] == "580.65.06"


def test_here_turns_story_1s_log_into_needs_and_has(machine, env, tmp_path):
    log = DSO.format("libcudart.so.10.0") + DSO.format("libcublas.so.10.0")
    machine.gpu("M60", driver="418.87.01").path.append(toolkit(tmp_path / "cuda", "10.1"))
    assert machine.report("explain", input=log).codes == ["cuda-library-missing"]
    without_framework = machine.set(VIRTUAL_ENV=env).report("explain", "--here", input=log)
    env.tensorflow()
    for report in (without_framework, machine.report("explain", "--here", input=log)):
        assert report.errors[0] == "cuda-version-mismatch"
        assert "needs CUDA 10.0, and this machine has 10.1" in report.text and "line 1" in report.text
    assert report.errors == ["cuda-version-mismatch"]


@pytest.mark.parametrize(
    ("line", "fails"),
    [
        ("Validation error: 7.3%", False),
        ("3/3 - loss: 0.2 - mean_squared_error: 0.0123 - val_mean_squared_error: 1.2e-02", False),
        ("OSError: 28", True),
        ("ValueError: 0.5 is not in list", True),
        ("AssertionError: test error: 7.3%", True),
        ("AssertionError: 0.5", True),
    ],
)
def test_a_models_error_rate_is_no_failure(line, fails):
    assert any("the log fails" in text for text in ongpu.explain(f"Step 100\n{line}\n").unknown) == fails


@pytest.mark.parametrize(("limit", "advised"), [(752812032, True), (850000000, False)])
def test_a_higher_fraction_is_advised_if_tensorflow_left_memory_free(limit, advised):
    log = f"Total memory: 973.06MiB\nFree memory: 917.94MiB\nbfc_allocator.cc:702] Stats: \nLimit:     {limit}\n"
    (finding,) = ongpu.explain(log + "ResourceExhaustedError: OOM when allocating tensor with shape[1,256]\n").findings
    assert ("718 MiB that it took of 973: `ongpu run --memory-fraction 0.8 --" in finding.remedy.text) == advised
