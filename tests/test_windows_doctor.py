"""doctor on miniatures of Windows' wheels, and on the facts of Windows machines."""

import json
import re

import msgspec
import pytest

from ongpu.checks.machine import machine_findings
from ongpu.diagnosis import diagnose
from ongpu.model.quoting import quoted
from ongpu.model.snapshot import Answer, Card, Driver, Environment, Health, Host, PciCard, Snapshot
from ongpu.probe.interpreter import choose
from ongpu.render.text import command_lines, report_text
from tests.support.dlls import dll
from tests.support.windows_folder import RTX_3060, WindowsFolder

FOR_LINUX = re.compile(r"sudo|export |LD_LIBRARY_PATH|apt-|\.so\b|dmesg|\bln -")
CUDA_11 = (
    "cudart64_110",
    "cublas64_11",
    "cublasLt64_11",
    "cufft64_10",
    "curand64_10",
    "cusolver64_11",
    "cusparse64_11",
)


@pytest.fixture
def pc(tmp_path):
    return WindowsFolder(tmp_path)


def codes(report):
    assert not FOR_LINUX.search(report_text(report)), report_text(report)
    return [finding.code + "?" * (finding.severity != "error") for finding in report.findings]


def torch(pc, cuda="12.6", kernels="sm_75 sm_86", needs=()):
    version = f"2.6.0+cu{cuda.replace('.', '')}" if cuda else "2.6.0+cpu"
    files = {"torch/__init__.py": "LoadLibraryW", "torch/version.py": f"__version__ = '{version}'\ncuda = {cuda!r}"}
    core = "torch_cuda.dll" if cuda else "torch_cpu.dll"
    files["torch/lib/torch_python.dll"] = {"needs": [core, "c10.dll", "MSVCP140.dll"]}
    files["torch/lib/c10.dll"] = {"defines": "?now@c10@@YAXXZ"}
    files[f"torch/lib/{core}"] = {
        "needs": [*needs, *(["cudart64_12.dll"] if cuda else [])],
        "kernels": kernels if cuda else "",
    }
    if cuda:
        files["torch/lib/cudart64_12.dll"] = {}
    return pc.add("torch", version, files)


def tensorflow(pc, version="2.10.1", gpu=True):
    info = f"[('cuda_version', '64_112'), ('cudnn_version', '64_8'), ('is_cuda_build', {gpu})]"
    files = {"tensorflow/__init__.py": "", "tensorflow/python/platform/build_info.py": info}
    files["tensorflow/python/_pywrap_tensorflow_internal.pyd"] = {"needs": ["MSVCP140.dll"], "kernels": "sm_80" * gpu}
    return pc.add("tensorflow", version, files)


def cupy(pc):
    files = {
        "cupy/__init__.py": "",
        "cupy_backends/cuda/libs/cublas.cp311-win_amd64.pyd": {"needs": ["cublas64_12.dll"]},
    }
    files["cupy_backends/cuda/libs/cudnn.cp311-win_amd64.pyd"] = {"needs": ["cudnn64_8.dll"]}
    return pc.add("cupy-cuda12x", "13.6.0", files)


@pytest.mark.parametrize(("cuda", "kernels", "found"), [("12.6", "sm_86", []), ("12.6", "sm_90", ["gpu-too-old"]), (None, "", ["cpu-only-build"])])  # fmt: skip
def test_pytorch(pc, cuda, kernels, found):
    report = torch(pc, cuda, kernels).doctor()
    assert (codes(report), report.verdict) == (found, "problem" if found else "ready")


def test_the_dll_behind_error_126(pc):
    dll(pc.site / "torch/lib/fbgemm.dll", ["libomp140.x86_64.dll"])
    report = torch(pc, None, needs=["fbgemm.dll"]).doctor()
    assert codes(report) == ["system-library-missing", "cpu-only-build"]
    assert report.findings[0].evidence == ["wants: libomp140.x86_64.dll (for fbgemm.dll)"]


@pytest.mark.parametrize("install", [torch, tensorflow, lambda pc: torch(pc, None), lambda pc: tensorflow(pc, "2.11.1", False)])  # fmt: skip
def test_no_visual_cpp_runtime(pc, install):
    (pc.system32 / "msvcp140.dll").unlink()
    report = install(pc).doctor()
    assert codes(report)[0] == "system-library-missing" and "Visual C++" in report.findings[0].summary


@pytest.mark.parametrize(("symbol", "found"), [("?now@c10@@YAXXZ", []), ("?once@c10@@YAXXZ", ["package-conflict"])])
def test_an_extension_for_another_pytorch(pc, symbol, found):
    torch(pc).add("quick", "1", {"quick/_C.cp311-win_amd64.pyd": {"needs": [f"c10.dll:{symbol}"], "kernels": "sm_86"}})
    assert codes(pc.doctor()) == found


def test_tensorflow_takes_cuda_from_path(pc):
    tensorflow(pc)
    assert codes(pc.doctor()) == ["cuda-library-missing"]
    home = pc.toolkit("11.2", *(f"{name}.dll" for name in CUDA_11))
    assert f"in {home}/bin (not on its search path)" in report_text(pc.doctor())
    pc.path.append(home / "bin")
    assert codes(pc.doctor()) == ["cudnn-missing"]
    dll(home / "bin/cudnn64_8.dll", version="8.0.5.39")
    assert codes(pc.doctor()) == ["cudnn-version-mismatch"]
    dll(home / "bin/cudnn64_8.dll", version="8.1.1.33")
    assert (codes(pc.doctor()), pc.doctor().verdict) == ([], "ready")


@pytest.mark.parametrize(("bits", "found"), [(64, []), (32, ["system-library-missing"])])
def test_the_zlib_that_cudnn_8_links(pc, bits, found):
    folder = pc.toolkit("11.2", *(f"{name}.dll" for name in CUDA_11)) / "bin"
    dll(folder / "cudnn64_8.dll", text="cudnn_ops_infer64_8.dll")
    for part in ("ops_infer", "ops_train", "cnn_infer", "cnn_train"):
        dll(folder / f"cudnn_{part}64_8.dll", ["zlibwapi.dll"] if part == "cnn_infer" else [])
    pc.path += [folder, dll(pc.root / "zlib/zlibwapi.dll", bits=bits).parent]
    report = tensorflow(pc).doctor()
    assert codes(report) == found and ("zlibwapi.dll" in report_text(report)) == bool(found)


def test_cupy_follows_cuda_path_and_not_path(pc):
    right, wrong = pc.toolkit("12.4", "cublas64_12.dll", "nvrtc64_120_0.dll"), pc.toolkit("11.8", "cublas64_11.dll", "nvrtc64_112_0.dll")  # fmt: skip
    cupy(pc).path.append(right / "bin")
    pc.settings["CUDA_PATH"] = str(wrong)
    report = pc.doctor()
    assert codes(report) == ["cuda-version-mismatch"] and "on PATH, which this Python does not" in report_text(report)
    pc.settings["CUDA_PATH"] = str(right)
    assert codes(pc.doctor()) == []


def test_cudnn_of_another_cuda_is_not_offered(pc):
    provider = {"needs": ["cudart64_12.dll", "cudnn64_9.dll"], "kernels": "sm_86"}
    pc.add("onnxruntime-gpu", "1.22.0", {"onnxruntime/__init__.py": "", "onnxruntime/capi/onnxruntime_providers_cuda.dll": provider})  # fmt: skip
    pc.path.append(pc.toolkit("12.4", "cudart64_12.dll") / "bin")
    dll(pc.root / "Program Files/NVIDIA/CUDNN/v9.12/bin/13.0/cudnn64_9.dll")
    assert [type(action).__name__ for action in pc.doctor().findings[0].remedy.actions] == ["AddLibraries"]
    dll(pc.root / "Program Files/NVIDIA/CUDNN/v9.12/bin/12.9/cudnn64_9.dll")
    assert [type(action).__name__ for action in pc.doctor().findings[0].remedy.actions] == ["MakeFindable"]


@pytest.mark.parametrize(
    ("name", "version", "files"),
    [
        ("jax", "0.6.0", {"jax/__init__.py": ""}),
        ("vllm", "0.8.0", {"vllm/__init__.py": ""}),
        ("tensorflow", "2.11.1", None),
    ],
)
def test_what_has_no_gpu_build_for_windows(pc, name, version, files):
    pc.add(name, version, files).add("jaxlib", version, {}) if files else tensorflow(pc, version, gpu=False)
    report = pc.doctor(name)
    assert codes(report) == ["unsupported-platform"] and "WSL2" in report.findings[0].remedy.text
    assert ("tensorflow==2.10.*" in report.findings[0].remedy.text) == (name == "tensorflow")


def test_an_old_driver_is_named_by_windows_own_numbers(pc):
    report = diagnose(torch(pc).snapshot(msgspec.structs.replace(RTX_3060, version="472.12", cuda="11.4")))
    assert codes(report) == ["driver-too-old"] and "driver 527.41 or newer" in report.findings[0].summary


ABSENT, NO_DEVICE = (
    Driver(libcuda=Answer("absent"), nvml=Answer("absent")),
    Driver("581.29", libcuda=Answer("failed", 100)),
)


@pytest.mark.parametrize(
    ("pci", "driver", "code", "words"),
    [
        (None, ABSENT, "driver-missing", "No NVIDIA driver"),
        ([], ABSENT, "no-gpu", "no NVIDIA GPU"),
        ([PciCard("2504", "BasicDisplay")], ABSENT, "driver-missing", "RTX 3060"),
        ([PciCard("2504", "BasicDisplay")], NO_DEVICE, "driver-missing", "RTX 3060"),
        ([PciCard("2504", "nvlddmkm", 22)], NO_DEVICE, "gpu-hidden", "disabled"),
        ([PciCard("2504", "nvlddmkm", 43)], NO_DEVICE, "driver-fault", "code 43"),
        ([PciCard("2504", "nvlddmkm")], Driver(libcuda=Answer("failed", 999)), "driver-fault", "Restart Windows"),
        (None, Driver(libcuda=Answer("hung")), "driver-fault", "does not answer"),
        (None, Driver(libcuda=Answer("failed", 803)), "driver-library-mismatch", "Restart Windows"),
        (None, Driver(libcuda=Answer("failed", 999), nvml=Answer("failed", 15)), "driver-fault", "off the bus"),
        (None, Driver(libcuda=Answer("ok"), cards=[Card("A", ordinal=0, health=Health(recovery="reset"))]), "driver-fault", "Reboot"),
        (None, Driver(libcuda=Answer("ok"), cards=[Card("A", ordinal=0, mode="prohibited")]), "gpu-busy", "administrator"),
    ],
)  # fmt: skip
def test_why_windows_offers_no_gpu(pci, driver, code, words):
    snapshot = Snapshot(1, Host("Windows", "AMD64", pci=pci), driver, Environment("", "", system="Windows"))
    (finding,) = machine_findings(snapshot)
    text = json.dumps(msgspec.to_builtins(finding))
    assert finding.code == code and words in text and not FOR_LINUX.search(text)


def bundle(root, python, application, marks):
    dll(root / python / "python.exe").with_name("python311._pth").touch()
    for name in marks:
        (root / application / name).mkdir(parents=True)
    return root / python / "python.exe"


@pytest.mark.parametrize("here", [".", "ComfyUI", "ComfyUI/custom_nodes/node"])
def test_comfyuis_portable_python_comes_before_condas_base(pc, here):
    python = bundle(pc.root / "portable", "python_embeded", "ComfyUI", ["main.py", "comfy", "custom_nodes/node"])
    pc.settings |= {"CONDA_PREFIX": str(dll(pc.root / "conda/python.exe").parent), "CONDA_DEFAULT_ENV": "base"}
    pc.here = pc.root / "portable" / here
    assert choose(None, pc)[0] == python == choose(pc.root / "portable", pc)[0]
    pc.settings["VIRTUAL_ENV"] = str(pc.prefix)
    assert choose(None, pc)[0] == pc.python


@pytest.mark.parametrize(
    ("setting", "venv"), [("", "venv"), ("set VENV_DIR=", "venv"), ('set "VENV_DIR=my env"', "my env")]
)
def test_the_venv_of_stable_diffusion_webui(pc, setting, venv):
    for name, text in (
        ("launch.py", ""),
        ("webui.py", ""),
        ("webui-user.bat", f"@echo off\r\n{setting}\r\ncall webui.bat"),
    ):
        (pc.here / name).write_text(text)
    python = dll(pc.here / venv / "Scripts/python.exe")
    assert choose(None, pc) == (python, f"that of Stable Diffusion WebUI in {pc.here}")


def test_webuis_own_portable_package(pc):
    python = bundle(pc.here, "system/python", "webui", ["launch.py", "webui.py"])
    assert choose(None, pc)[0] == choose(pc.here / "webui", pc)[0] == python


@pytest.mark.parametrize(
    ("words", "line"),
    [
        ([r"C:\env\python.exe", "-m", "pip", "install", "numpy<2"], r'C:\env\python.exe -m pip install "numpy<2"'),
        ([r"C:\My Env\python.exe", "-V"], r'C:\"My Env\python.exe" -V'),
        (["ongpu", "fix", "--python", "D:\\Jos\xe9 & co\\"], 'ongpu fix --python "D:\\Jos\xe9 & co\\\\"'),
        (["ongpu", "fix", "--python", r"D:\$(x)"], r'ongpu fix --python "D:\`$(x)"'),
        (["ongpu", "setup", "tensorflow==2.10.*"], 'ongpu setup "tensorflow==2.10.*"'),
        (["ls", "/my $HOME"], "ls '/my $HOME'"),
    ],
)
def test_commands_are_quoted_for_the_readers_shell(words, line):
    assert " ".join(quoted(words)) == line


def test_a_program_with_a_space_in_its_path_is_started_from_its_folder():
    lines = command_lines([[r"C:\My Env\python.exe", "-m", "pip", "install", "numpy<2"], [r"C:\env\python.exe", "-V"]])
    assert lines == [r'pushd "C:\My Env"', r'.\python.exe -m pip install "numpy<2"', "popd", r"C:\env\python.exe -V"]
