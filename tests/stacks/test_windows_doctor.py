"""doctor on real Windows wheels under Wine, each verdict against what the library then does."""

import asyncio
import json
import re

import pytest

from tests.support.dll_cases import FOUND, PLACES
from tests.support.dlls import dll
from tests.support.stacks import TF_LISTS_GPU
from tests.support.wine import Recipe, environment, fresh, libraries, python_of, pythons
from tests.support.wine.cache import cached, link, link_tree

pytestmark = pytest.mark.stacks
FOR_LINUX = re.compile(r"sudo|export |LD_LIBRARY_PATH|apt-|\.so\b|dmesg")
# A model that adds its input to itself.
ORT_SESSION = r"""
import onnxruntime
value = lambda name: b"\n\x01" + name + b"\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x01"
graph = b"\n\x0e\n\x01x\n\x01x\x12\x01y\"\x03Add\x12\x01gZ\x0f" + value(b"x") + b"b\x0f" + value(b"y")
onnxruntime.InferenceSession(b"\x08\x07:" + bytes([len(graph)]) + graph + b"B\x02\x10\r", providers=["CUDAExecutionProvider"])
"""
LOADS = """
import ctypes, os, sys
kernel32 = ctypes.WinDLL("kernel32")
if sys.argv[1] == "python":
    os.add_dll_directory(os.path.abspath("../added"))
for path in sys.argv[2:]:
    try:
        ctypes.CDLL(path, winmode={"python": None, "native": 8, "by name": 0}[sys.argv[1]])
    except OSError:
        continue
    print(path.rpartition("-")[2].removesuffix(".dll"))
"""


def doctor(windows, folder, *arguments):
    report = windows.doctor(python_of(folder), *arguments)
    assert not FOR_LINUX.search(json.dumps(report["findings"])), report["findings"]
    return report


def python(windows, folder, code):
    done = windows.run(python_of(folder), "-c", code)
    return done.stdout + done.stderr.replace("\0", "")  # ONNX Runtime logs in UTF-16


def lists_gpu(windows, folder):
    return windows.run(python_of(folder), "-c", TF_LISTS_GPU).stdout.strip() == "True"


@pytest.mark.parametrize("caller", FOUND)
def test_the_real_loader_finds_a_dll_in_the_same_places(windows, tmp_path, caller):
    base = fresh(Recipe(pip=False), tmp_path / "python", "plain")
    folders = {place: tmp_path / place for place in PLACES} | {"system": windows.system32}
    windows.path.append(folders["path"])
    for place, folder in folders.items():
        dll(folder / f"IN-{place}.DLL")
    modules = [dll(folders["beside"] / f"needs-{place}.dll", [f"in-{place}.dll"]) for place in PLACES]
    wanted = [f"in-{place}.dll" for place in PLACES] if caller == "by name" else modules
    done = windows.run(python_of(base), "-c", LOADS, caller, *wanted, cwd=folders["working"])
    assert set(done.stdout.split()) == FOUND[caller], done.stderr


@pytest.mark.parametrize("kind", ["venv", "plain", "conda", "portable"])
def test_cpu_only_pytorch(windows, kind):
    folder = environment("torch-cpu", kind)
    report = doctor(windows, folder)
    assert (report.codes, report["python"]["kind"]) == (["cpu-only-build"], kind if kind in ("venv", "conda") else "system")  # fmt: skip
    assert "+cu1" in report.text
    assert python(windows, folder, "import torch; print(torch.version.cuda)") == "None\n"


def test_tensorflow_2_10_step_by_step(windows):
    folder = environment("tf-2.10")
    report = doctor(windows, folder)
    assert report.codes == ["cuda-library-missing"] and "cudart64_110.dll" in report.text
    assert "Could not load dynamic library 'cudart64_110.dll'" in python(windows, folder, TF_LISTS_GPU)
    windows.install_toolkit("12.4")
    assert (doctor(windows, folder).codes, lists_gpu(windows, folder)) == (["cuda-version-mismatch"], False)
    home = windows.install_toolkit("11.8")
    assert (doctor(windows, folder).codes, lists_gpu(windows, folder)) == (["cudnn-missing"], False)
    link_tree(libraries.toolkit("cudnn-8"), home)
    report = doctor(windows, folder)
    assert (report["verdict"], report.codes, lists_gpu(windows, folder)) == ("ready", [], True)
    assert "cuDNN 8.9.5" in report["passed"][0]
    windows.gpu("1060", driver="472.12")
    assert (doctor(windows, folder)["verdict"], lists_gpu(windows, folder)) == ("ready", True)
    windows.set(CUDA_VISIBLE_DEVICES=-1)
    assert (doctor(windows, folder).codes, lists_gpu(windows, folder)) == (["gpu-hidden"], False)
    del windows.variables["CUDA_VISIBLE_DEVICES"]
    assert (doctor(windows.no_driver(), folder).codes, lists_gpu(windows, folder)) == (["driver-missing"], False)


def test_tensorflow_2_11(windows):
    folder = environment("tf-2.11")
    windows.install_toolkit("11.8", "cudnn-8")
    report = doctor(windows, folder)
    assert (report.codes, lists_gpu(windows, folder)) == (["unsupported-platform"], False)
    assert "WSL2" in report.text and "2.10" in report.text


def test_onnx_runtime_takes_cuda_from_path_and_not_from_cuda_path(windows):
    folder = environment("ort")
    home = windows.install_toolkit("12.4", "cudnn-9", variables=False)
    report = doctor(windows.set(CUDA_PATH=home), folder)
    assert report.codes == ["cuda-library-missing"] and "installed, but not where it looks" in report.text
    assert "126" in python(windows, folder, ORT_SESSION)
    windows.path.append(home / "bin")
    assert doctor(windows, folder).codes == []
    # Every DLL is found. The provider then fails as it starts, since it wants a real driver.
    assert not re.search(r"[Ee]rror:? 126|which is missing", python(windows, folder, ORT_SESSION))
    report = doctor(windows.gpu("1060", driver="472.12"), folder)
    assert report.codes == ["driver-too-old"] and "527.41" in report.text
    count = "import ctypes as c; print(c.CDLL('cudart64_12', winmode=0).cudaGetDeviceCount(c.byref(c.c_int())))"
    assert python(windows, folder, count) == "35\n"  # cudaErrorInsufficientDriver


def test_cupy_takes_cuda_from_cuda_path_and_not_from_path(windows):
    folder, code = environment("cupy"), "from cupy_backends.cuda.libs import cublas, nvrtc; print(nvrtc.getVersion())"
    code = f"import cupy; {code}"
    right = windows.install_toolkit("12.4")
    windows.set(CUDA_PATH=windows.install_toolkit("11.8", variables=False))
    report = doctor(windows, folder)
    assert report.errors == ["cuda-version-mismatch"] and "CUDA_PATH=" in report.text
    assert "DLL load failed" in python(windows, folder, code)
    windows.set(CUDA_PATH=right).path.clear()
    assert (doctor(windows, folder).errors, python(windows, folder, code)) == ([], "(12, 4)\n")


def test_condas_python_finds_dlls_in_its_library_folder_unactivated(windows, tmp_path):
    folder, code = (
        fresh("cupy", tmp_path / "env", "conda"),
        "import cupy, cupy_backends.cuda.libs.cublas; print('loaded')",
    )
    assert doctor(windows, folder).errors and "DLL load failed" in python(windows, folder, code)
    link_tree(libraries.toolkit("12.4") / "bin", folder / "Library/bin")
    assert (doctor(windows, folder).errors, "loaded" in python(windows, folder, code)) == ([], True)


def test_ctranslate2_opens_cublas_and_cudnns_parts_later(windows):
    folder = environment("ctranslate2")
    # As its C++ code and its cuDNN do: by name. The first computation would need a real card.
    code = "import ctranslate2, ctypes; [ctypes.CDLL(name, winmode=0) for name in ('cublas64_12', 'cudnn_ops64_9')]; print('ok')"
    report = doctor(windows, folder)
    assert report.codes == ["cuda-library-missing"] and "cublas64_12" in python(windows, folder, code)
    home = windows.install_toolkit("12.4")
    report = doctor(windows, folder)
    assert report.codes == ["cudnn-missing"] and "cudnn_ops64_9" in python(windows, folder, code)
    link_tree(libraries.toolkit("cudnn-9"), home)
    assert (doctor(windows, folder).codes, python(windows, folder, code)) == ([], "ok\n")


@pytest.mark.parametrize(
    ("name", "module"), [("torch-cpu", "torch"), ("tf-2.10", "tensorflow"), ("ort", "onnxruntime")]
)
def test_no_visual_cpp_runtime(windows, name, module):
    report = doctor(windows.no_runtime(), environment(name))
    assert report.codes[0] == "system-library-missing" and "msvcp140" in report.text
    assert windows.run(python_of(environment(name)), "-c", f"import {module}").returncode == 1


@pytest.mark.parametrize(("release", "is_too_old"), [("14.29", True), ("14.38", False)])
def test_an_old_visual_cpp_runtime(windows, tmp_path, release, is_too_old):
    async def download(folder):
        from rattler import Subdir, install, solve

        records = await solve(["conda-forge"], [f"vc14_runtime {release}.*"], platforms=["win-64"])
        await install(records, folder, platform=Subdir("win-64"), show_progress=False)

    folder = fresh(Recipe(wheels="torch==2.9.1 numpy"), tmp_path / "env")
    assert (doctor(windows, folder).codes, python(windows, folder, "import torch")) == (["cpu-only-build"], "")
    old = cached(f"vc-{release}", 1, lambda folder: asyncio.run(download(folder)))
    (windows.system32 / "msvcp140.dll").unlink()
    link(old / "msvcp140.dll", windows.system32 / "msvcp140.dll")
    assert ("WinError" in python(windows, folder, "import torch")) == is_too_old
    assert ("is too old" in doctor(windows, folder).text) == is_too_old


def test_the_dll_behind_pytorch_2_4s_error_126(windows, tmp_path):
    folder = fresh(Recipe(wheels="torch==2.4.0 numpy"), tmp_path / "env")
    assert "libomp140.x86_64.dll (for fbgemm.dll)" in doctor(windows, folder).text
    assert "WinError 126" in python(windows, folder, "import torch")


def test_a_hung_driver(windows):
    report = doctor(windows.hung_driver().set(ONGPU_DRIVER_TIMEOUT=3), environment("ort"))
    assert report.codes[0] == "driver-fault" and "does not answer" in report.text


def test_device_manager_names_a_card_that_has_no_driver(windows):
    key = r"HKLM\SYSTEM\CurrentControlSet\Enum\PCI\{}\3&1&0&00"
    for device, kind in (("VEN_8086&DEV_4680", "0300"), ("VEN_10DE&DEV_228E", "0403"), ("VEN_10DE&DEV_2504", "0300")):
        assert doctor(windows.no_driver(), environment("empty")).codes[0] == ("no-gpu" if "10DE" in device else "driver-missing")  # fmt: skip
        ids = rf"PCI\{device}\0PCI\{device}&CC_{kind}"
        windows.run("reg", "add", key.format(device), "/v", "HardwareID", "/t", "REG_MULTI_SZ", "/d", ids, check=True)
        windows.run("reg", "add", key.format(device), "/v", "ClassGUID", "/d", "{4d36e968-e325-11ce-bfc1-08002be10318}")
    assert "RTX 3060" in doctor(windows, environment("empty"))["findings"][0]["summary"]


def test_comfyuis_folder_and_its_snapshot_judged_on_linux(windows, machine):
    bundle = fresh(Recipe(wheels="ctranslate2==4.9.5", pip=False), windows.home / "Mes outils é", "portable")
    (bundle / "ComfyUI/comfy").mkdir(parents=True)
    (bundle / "ComfyUI/main.py").touch()
    report = windows.report("doctor", cwd=bundle / "ComfyUI")
    assert windows.linux_path(report["python"]["path"]) == python_of(bundle)
    assert report.codes == ["cuda-library-missing"] and "cublas64_12.dll" in report.text
    windows.ongpu("snapshot", "-o", "shared.json", cwd=bundle)
    assert not re.search(r"(?i)users\\+user", (bundle / "shared.json").read_text())
    elsewhere = machine.report("doctor", "--from", bundle / "shared.json")
    assert elsewhere["findings"][0]["summary"] == report["findings"][0]["summary"]
    assert r"~\Mes outils é\python_embeded" in elsewhere.text and not FOR_LINUX.search(elsewhere.text)


def test_the_py_launcher_behind_the_stores_advertisement(windows):
    base = fresh("ort", windows.drive_c / "Tools/Python311", "plain")
    key = r"HKCU\Software\Python\PythonCore\3.11\InstallPath"
    windows.run("reg", "add", key, "/ve", "/d", base, check=True)
    launcher, alias = (
        windows.drive_c / "Launcher/py.exe",
        windows.home / "AppData/Local/Microsoft/WindowsApps/python.exe",
    )
    for file in (launcher, alias):
        file.parent.mkdir(parents=True)
    link(windows.system32 / "hostname.exe", alias)
    # conda-forge has no py.exe. A venv's launcher does the same: it starts another Python, which then speaks for itself.
    link(pythons.plain("3.11") / "Lib/venv/scripts/nt/python.exe", launcher)
    (launcher.parent / "pyvenv.cfg").write_text(f"home = {windows.path_of(base)}\n")
    windows.path += [alias.parent, launcher.parent]
    assert windows.report("doctor")["python"]["version"].startswith("3.11")
    listed = windows.ongpu("doctor", "--all-envs").stdout
    assert r"C:\Tools\Python311" in listed and "ONNX Runtime 1.22.0" in listed


def test_a_kernel_that_the_user_has_installed(windows):
    folder = environment("torch-cpu")
    roaming = windows.linux_path(python(windows, folder, "import os; print(os.environ['APPDATA'])").strip())
    (roaming / "jupyter/kernels/mine").mkdir(parents=True)
    argv = [windows.path_of(python_of(folder)), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (roaming / "jupyter/kernels/mine/kernel.json").write_text(json.dumps({"argv": argv}))
    windows.set(VIRTUAL_ENV=environment("torch-cpu", "plain"))
    report = windows.report("doctor", "--kernel", "mine")
    assert (report.codes, report["python"]["path"]) == (["cpu-only-build"], argv[0])
