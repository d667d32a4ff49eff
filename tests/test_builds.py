"""Builds against cards and drivers, and packages against each other."""

import json
import sysconfig
from pathlib import Path

import pytest

from ongpu.checks.neighbours import _for_other_cuda
from ongpu.frameworks.jax import told_to_use_cpu
from ongpu.model.paths import basename
from ongpu.model.snapshot import Binary, Build, Driver, Host, Image, Library, Package, Snapshot
from ongpu.model.snapshot import Environment as EnvironmentFacts
from tests.support.binaries import container, library
from tests.support.environments import CU124, MODERN, toolkit


@pytest.mark.parametrize(
    ("cuda", "kernels", "card", "version", "codes"),
    [
        ("13.0", MODERN, "T4", "535.104.05", ["driver-too-old"]),
        ("12.8", MODERN, "T4", "525.60.13", []),  # any driver of the same major
        ("12.8", MODERN, "4090", "570.86", []),  # sm_86 runs on 8.9
        ("13.0", MODERN, "1080 Ti", "535.104.05", ["gpu-too-old"]),  # no driver would help
        ("12.4", "sm_80 sm_90", "5090", "580.65.06", ["gpu-too-new"]),
        ("12.4", "sm_80 compute_80", "5090", "580.65.06", ["gpu-too-new?"]),
        ("12.4", "sm_80 compute_80", "H100", "535.104.05", ["driver-too-old"]),  # PTX needs its own release
        ("12.4", "sm_75 sm_90", "A100", "580.65.06", ["arch-mismatch"]),
        ("12.4", "sm_90a", "H100", "580.65.06", []),
        ("12.4", "sm_90a compute_90a", "5090", "580.65.06", ["gpu-too-new"]),
    ],
)
def test_kernels_and_driver(machine, env, cuda, kernels, card, version, codes):
    assert machine.gpu(card, driver=version).doctor(env.torch(cuda, kernels)).codes == codes


def test_a_few_special_kernels_do_not_make_a_library_fit(machine, env):
    env.torch(kernels=container("sm_80 sm_90") * 5 + container("sm_80 sm_90 sm_120"))
    assert machine.gpu("5090").doctor(env).codes == ["gpu-too-new"]


def test_other_package_needs_one_library_that_fits(machine, env):
    env.add("attention", "2.7", {"flash/hopper.so": {"kernels": "sm_90a"}, "flash/main.so": {"kernels": "sm_80"}})
    assert machine.gpu("A100").doctor(env)["verdict"] == "ready"
    report = machine.gpu("T4").doctor(env)
    assert (report.codes, report["findings"][0]["subject"]) == (["gpu-too-old"], "attention")


def test_nvidia_library_for_newer_cards_is_no_fault(machine, env):
    env.torch().nvidia("cusparselt-cu12", "0.6.2", "libcusparseLt.so.0", kernels="sm_80 sm_90")
    assert machine.gpu("T4").doctor(env).codes == []


def test_extension_in_a_checkout_on_a_pth_file(machine, env, tmp_path):
    library(tmp_path / "project/mine/_ops.so", kernels="sm_75")
    (tmp_path / "project/mine/__init__.py").touch()
    (env.site / "mine.pth").write_text(str(tmp_path / "project"))
    assert "mine cannot use the GPU" in machine.doctor(env).text


def test_extension_behind_an_editable_finder(machine, env, tmp_path):
    library(tmp_path / "project/mine/_ops.so", kernels="sm_75")
    finder = f"MAPPING: dict[str, str] = {{'mine': '{tmp_path}/project/mine'}}\n"
    env.add("mine", "0.1", {"__editable___mine_0_1_finder.py": finder})
    assert machine.doctor(env).codes == ["gpu-too-new"]


def test_user_site_counts_where_python_uses_it(machine, env):
    site = Path(sysconfig.get_path("purelib", "posix_user", {"userbase": str(machine.home / ".local")}))
    env.torch(cuda=None, site=site)
    assert machine.doctor(env).codes == ["framework-missing"]
    settings = env.prefix / "pyvenv.cfg"
    settings.write_text(settings.read_text().replace("site-packages = false", "site-packages = true"))
    assert machine.doctor(env, "--framework", "torch").codes == ["cpu-only-build"]


def test_outer_copy_that_hides_the_environments_own(machine, env, tmp_path):
    env.torch().torch(cuda=None, version="2.1.0", site=tmp_path / "outer")
    assert machine.set(PYTHONPATH=tmp_path / "outer").doctor(env).codes == ["cpu-only-build", "package-conflict?"]


def test_cpu_build_is_a_note_beside_a_ready_framework(machine, env):
    env.tensorflow("2.18.0", "tensorflow-cpu", gpu=False)
    assert machine.doctor(env).codes == ["cpu-only-build"]
    env.torch()
    assert machine.doctor(env).codes == ["cpu-only-build?"]
    assert machine.doctor(env, "--framework", "TensorFlow").codes == ["cpu-only-build"]
    assert machine.doctor(env, "--framework", "pytorch").codes == []
    assert machine.doctor(env, "--framework", "jax").codes == ["framework-missing"]


def test_a_ready_side_package_does_not_excuse_a_cpu_pytorch(machine, env):
    env.torch(cuda=None).add("xgboost", "3.0", {"xgboost/libxgboost.so": {"kernels": "sm_90"}})
    assert machine.doctor(env).codes == ["cpu-only-build"]


def test_two_distributions_in_one_folder(machine, env):
    env.tensorflow("1.8.0").tensorflow("1.9.0", "tensorflow", gpu=False)
    assert machine.doctor(env).codes == ["package-conflict"]
    assert machine.gpu().doctor(env).codes == ["package-conflict", "no-gpu"], "the import fails on any machine"


def test_overlap_that_has_nothing_to_do_with_the_gpu(machine, env):
    env.torch().add("opencv-python", "4", {"cv2/cv2.so": {}}).add("opencv-headless", "4", {"cv2/cv2.so": {"text": "x"}})
    assert machine.doctor(env).codes == []


def test_framework_half_removed_by_its_rival(machine, env):
    (env.tensorflow().site / "tensorflow/__init__.py").unlink()
    assert machine.doctor(env).codes == ["framework-missing"]


@pytest.mark.parametrize(
    ("requires", "codes"),
    [
        ("torch (==2.5.1)", []),
        ("torch==2.5.1+cu124", []),
        ("torch>=2.4,<3", []),
        ("torch==2.5.*", []),
        ("torch==2.5.0", ["package-conflict?"]),
        ("torch==2.4.1", ["package-conflict"]),
        ("torch>=2.6", ["package-conflict"]),
    ],
)
def test_companion_versions(machine, env, requires, codes):
    assert machine.doctor(env.torch().add("torchvision", "0.20.1", requires=[requires])).codes == codes


@pytest.mark.parametrize(("symbol", "codes"), [("_ZN3c103newEv", []), ("_ZN3c103oldEv", ["package-conflict"])])
def test_extension_built_for_another_pytorch(machine, env, symbol, codes):
    extension = {"kernels": "sm_90", "needs": ["libtorch_python.so", "libcudart.so.12"], "uses": [symbol]}
    assert machine.doctor(env.torch().add("flash-attn", "2.7", {"flash_cuda.so": extension})).codes == codes


def test_cuda_extension_beside_a_cpu_pytorch_is_one_problem(machine, env):
    extension = {"kernels": "sm_90", "needs": ["libtorch_cuda.so"]}
    env.torch(cuda=None).add("torchvision", "0.20.1", {"torchvision/_C.so": extension}, ["torch"])
    assert machine.doctor(env).codes == ["cpu-only-build"]


@pytest.mark.parametrize(
    ("name", "symbol", "codes"),
    [
        ("torchtext", "_ZN3c103newEv", []),
        ("torchtext", "_ZN3c103oldEv", ["package-conflict"]),
        ("torchvision", "_ZN3c103newEv", ["cpu-only-build?"]),
    ],
)
def test_extension_without_cuda_code(machine, env, name, symbol, codes):
    files = {f"{name}/_C.so": {"needs": ["libtorch_python.so"], "uses": [symbol]}}
    report = machine.doctor(env.torch().add(name, "0.18.0", files))
    assert report.codes == codes and len(report["passed"]) == 1


def test_what_comes_along_with_a_large_package_raises_no_alarm(machine, env):
    addon = {"needs": ["libtorch_python.so"], "uses": ["_ZN3c103oldEv"]}
    env.torch().add("dlpack-ext", "0.1", {"dlpack_ext/libaddon_torch24-cpu.so": addon})
    env.add("codec", "3.0", {"codec/_codec.so": {"kernels": "sm_60 compute_60"}})
    video = {"kernels": CU124, "needs": ["libavutil.so.1"]}
    env.add("video", "1.0", {"video/core.so": video, "video/image.so": {"kernels": "sm_90"}})
    inner = {"dsl/packages/tool/__init__.py": "", "dsl/packages/tool/inject.so": {"needs": ["libcuda.so.1"]}}
    report = machine.doctor(
        env.add("nvidia-dsl", "4.0", inner | {"dsl.pth": f"import sys; sys.path.insert(0, '{env.site}/dsl/packages')"})
    )
    assert [(found["code"], found["severity"]) for found in report["findings"]] == [("system-library-missing", "note")]
    assert [build["name"] for build in report["builds"]] == ["torch", "codec", "video"]


@pytest.mark.parametrize(
    ("version", "codes"), [("12.3.0", ["cuda-library-missing"]), ("13.6.0", ["cuda-library-missing?"])]
)
def test_cupy_from_13_needs_curand_only_for_random_numbers(machine, env, version, codes):
    files = {"cupy/__init__.py": "", "cupy/cuda/thrust.so": {"kernels": "sm_90"}, "cupy/cuda/cudnn.so": {}}
    files |= {"cupy/cuda/cublas.so": {}, "cupy_backends/cuda/libs/curand.so": {"needs": ["libcurand.so.99"]}}
    env.add("cupy", version, files)
    assert machine.doctor(env).codes == codes


@pytest.mark.parametrize(("card", "codes"), [("K80", ["gpu-too-old?"]), ("K520", ["gpu-too-old"]), ("T4", [])])
def test_cupy_compiles_for_a_card_that_its_few_shipped_kernels_lack(machine, env, card, codes):
    files = {"cupy/__init__.py": "", "cupy/cuda/thrust.so": {"kernels": "sm_60 sm_75"}, "cupy/cuda/cudnn.so": {}}
    assert machine.gpu(card, driver="470.256.02").doctor(env.add("cupy-cuda110", "7.8.0", files)).codes == codes


def test_torchaudio_that_names_no_pytorch_goes_back_to_one_that_does(machine, env):
    files = {"torchaudio/_C.so": {"kernels": "sm_90", "needs": ["libcudart.so.13"]}}
    assert "torchaudio<2.11 torch==2.5.1" in machine.doctor(env.torch().add("torchaudio", "2.11.0", files)).text


ORT = {"onnxruntime/__init__.py": "", "onnxruntime/capi/onnxruntime_pybind11_state.so": {}}


@pytest.mark.parametrize(("order", "codes"), [(1, ["package-conflict?"]), (-1, ["package-conflict"])])
def test_onnx_runtime_works_only_if_its_gpu_build_was_installed_last(machine, env, order, codes):
    gpu = {
        "onnxruntime/capi/onnxruntime_pybind11_state.so": {"kernels": "sm_90"},
        "onnxruntime/capi/libonnxruntime_providers_cuda.so": {"kernels": CU124},
    }
    for name, files in [("onnxruntime", ORT), ("onnxruntime-gpu", ORT | gpu)][::order]:
        env.add(name, "1.22.0", files)
    assert machine.doctor(env).codes == codes


def test_onnx_runtime_on_the_side_never_hides_the_real_fault(machine, env):
    files = {"ctranslate2/_ext.so": {"kernels": "sm_90", "needs": ["libcudnn.so.8"]}}
    env.add("onnxruntime", "1.22.0", ORT).add("ctranslate2", "4.4.0", files)
    assert machine.doctor(env).codes == ["cudnn-missing", "cpu-only-build?"]


def test_torchvision_for_another_cuda(machine, env):
    files = {"torchvision/_C.so": {"kernels": "sm_90", "needs": ["libcudart.so.11.0"]}}
    assert "built for CUDA 11" in machine.doctor(env.torch().add("torchvision", "0.20.1", files)).text


@pytest.mark.parametrize(
    ("torch", "numpy", "codes"),
    [("2.2.2", "2.1.0", ["package-conflict"]), ("2.2.2", "1.26.4", []), ("2.3.0", "2.1.0", [])],
)
def test_numpy_abi(machine, env, torch, numpy, codes):
    assert machine.doctor(env.torch(version=torch).add("numpy", numpy)).codes == codes


def test_jax_and_its_parts(machine, env):
    env.add("jax", "0.5.0", {"jax/__init__.py": ""}, ["jaxlib<=0.5.0,>=0.5.0"])
    assert machine.doctor(env).codes == ["framework-missing"]
    env.add("jaxlib", "0.5.0")
    assert machine.doctor(env).codes == ["cpu-only-build"]
    plugin = {
        "jax_plugins/xla_cuda12/__init__.py": "",
        "jax_plugins/xla_cuda12/xla_cuda_plugin.so": {"kernels": "sm_90"},
    }
    env.add("jax-cuda12-pjrt", "0.4.38", plugin)
    assert "without jax-cuda12-plugin" in machine.doctor(env).text
    env.add("jax-cuda12-plugin", "0.5.0")
    assert "will not use jax-cuda12-pjrt 0.4.38" in machine.doctor(env).text


def test_story_3_nvcc_off_the_path_and_cupy_without_cudnn(machine, env):
    machine.gpu("K80", driver="375.66").path.append(toolkit(machine.root / "usr/local/cuda/lib64", "7.5", None))
    env.add("chainer", "2.0.1", {"chainer/__init__.py": ""})
    assert machine.doctor(env).codes == ["cpu-only-build"]
    env.add("cupy", "1.0.1", {"cupy/__init__.py": "", "cupy/cuda/cublas.so": {"needs": ["libcublas.so.7.5"]}})
    nvcc = machine.write("usr/local/cuda/bin/nvcc")
    nvcc.chmod(0o755)
    report = machine.set(PATH=machine.home).doctor(env)
    assert report.codes == ["toolkit-missing", "cudnn-missing?"]
    assert f"Add {nvcc.parent} to PATH" in report.text
    library(env.site / "cupy/cuda/cudnn.so")
    report = machine.set(PATH=nvcc.parent).doctor(env)
    assert (report["verdict"], report.codes, len(report["passed"])) == ("ready", [], 2)


def test_a_toolkit_that_is_there_is_not_to_be_installed_again(machine, env):
    toolkit(machine.root / "usr/local/cuda/lib64", "7.5", None)
    nvcc = machine.write("usr/local/cuda/bin/nvcc")
    nvcc.chmod(0o755)
    env.add("chainer", "2.0.1", {"chainer/__init__.py": ""})
    machine.gpu("K80", driver="352.99").set(PATH=machine.home).ongpu("snapshot", "--python", env, "-o", "saved.json")
    saved = json.loads((machine.home / "saved.json").read_text())
    saved["snapshot"]["environment"]["version"] = "3.6.15"  # CuPy 1 is for no later Python
    (machine.home / "saved.json").write_text(json.dumps(saved))
    advice = machine.report("doctor", "--from", "saved.json").text
    assert "/usr/local/cuda/bin to PATH" in advice and "Install cuDNN 5.1" in advice
    assert "Install CUDA" not in advice


def test_a_cpu_build_says_if_its_cuda_build_would_fail_too(machine, env):
    env.tensorflow("1.9.0", "tensorflow", gpu=False)
    assert "1.9.0 needs compute capability 3.5" in machine.gpu("K520", driver="418.87.01").doctor(env).text
    assert "with CUDA:" not in machine.gpu("K80", driver="418.87.01").doctor(env).text


def test_nvcc_off_the_path_matters_only_where_it_is_needed(machine, healthy):
    machine.write("usr/local/cuda/bin/nvcc")
    assert machine.doctor(healthy).codes == []


@pytest.mark.parametrize(
    ("arguments", "verdict", "codes"),
    [
        (["--gpu", "4090", "--driver", "535"], "ready", []),
        (["--gpu", "RTX 5090", "--driver", "580"], "problem", ["gpu-too-new"]),
        (["--gpu", "Tesla V100", "--driver", "470.57.02"], "problem", ["driver-too-old"]),
        (["--gpu", "Tesla V100", "--driver", "595"], "problem", ["gpu-too-old"]),
        (["--gpu", "h100"], "unknown", []),
        (["--driver", "580"], "unknown", []),
        (["--driver", "470"], "problem", ["driver-too-old"]),
    ],
)
def test_judging_for_another_machine(bare, healthy, arguments, verdict, codes):
    report = bare.doctor(healthy, *arguments)
    assert (report["verdict"], report.codes) == (verdict, codes)


def test_asking_for_an_extension_judges_its_framework_too(machine, env):
    env.torch().add("mine", "1", {"mine/ops.so": {"kernels": "sm_75"}}, ["torch"])
    assert machine.gpu("T4", driver="470.57").doctor(env, "--framework", "mine").codes == ["driver-too-old"]


def test_binaries_for_another_python_do_not_count(machine, env):
    env.add("mine", "1", {"mine/ops.cpython-34-x86_64-linux-gnu.so": {"kernels": "sm_90"}})
    assert "built for another Python" in machine.doctor(env).text


def test_package_that_compiles_everything_at_run_time_is_unknown(machine, env):
    report = machine.doctor(env.add("numba-cuda", "0.20"))
    assert (report["verdict"], report.codes) == ("unknown", [])


def test_of_two_nvidia_wheels_the_builds_own_is_kept(machine, env):
    env.torch().nvidia("nccl-cu12", "2.21", "libnccl.so.2").nvidia("nccl-cu11", "2.21", "libnccl.so.2", text="x" * 9000)
    report = machine.doctor(env, "--framework", "torch")
    assert report["findings"][0]["remedy"]["by_hand"]["commands"][1][-1] == "nvidia-nccl-cu12==2.21"


@pytest.mark.parametrize(("nvcc", "errors"), [("12.6.85", []), ("12.9.86", ["package-conflict"])])
def test_jax_that_shipped_with_an_older_jaxlib(machine, env, nvcc, errors):
    plugin = {
        "jax_plugins/xla_cuda12/__init__.py": "",
        "jax_plugins/xla_cuda12/xla_cuda_plugin.so": {"kernels": "sm_90"},
    }
    env.add("jax", "0.4.35", {"jax/__init__.py": ""}).add("jaxlib", "0.4.34").add("jax-cuda12-pjrt", "0.4.35", plugin)
    env.add("nvidia-cuda-nvcc-cu12", nvcc).add("jax-cuda12-plugin", "0.4.35")
    machine.path.append(toolkit(machine.home, "12", None, ["cudart", "cupti", "cublas", "cusparse"]))
    toolkit(machine.home, "11", None, ["cufft"])
    assert machine.doctor(env).errors == errors


def test_a_later_minor_version_than_the_driver_shows_is_explained(machine, healthy):
    old, new = (machine.gpu("T4", driver=driver).doctor(healthy)["passed"][0] for driver in ("535.104.05", "550.54"))
    assert "supports CUDA 12.4 by minor version compatibility" in old and "minor version" not in new


def test_an_instance_types_driver_is_named_as_the_images(machine, healthy):
    assert "(as in AWS's Deep Learning Base AMI)" in machine.doctor(healthy, "--gpu", "g5.xlarge")["context"][2]


@pytest.mark.parametrize(("image", "found"), [(Image("app"), ["gpu-hidden"]), (None, [])])
def test_for_a_named_card_only_an_images_variables_count(image, found):
    host, environment = Host(variables={"JAX_PLATFORMS": "cpu"}), EnvironmentFacts("python", "3.12", image=image)
    snapshot = Snapshot(1, host, Driver("580", assumed=True), environment)
    assert [one.code for one in told_to_use_cpu(snapshot, Build("jax", "JAX", "0.10.2", "jax"))] == found


@pytest.mark.parametrize(
    ("system", "path"),
    [("Linux", "/e/nvidia/cudnn/lib/libcudnn.so.9"), ("Windows", r"C:\e\nvidia\cudnn\bin\cudnn64_9.dll")],
)
def test_a_cudnn_for_another_cuda_on_either_system(system, path):
    binary = Binary("core", libraries=[Library(basename(path), "core", path)])
    build = Build("old", "old", "1", "old", cuda="11.8", binaries=[binary])
    environment = EnvironmentFacts("python", "3.12", packages=[Package("nvidia-cudnn-cu12", "9.1")], system=system)
    assert _for_other_cuda(environment, build).summary == "old 1 is for CUDA 11, and loads a cuDNN for CUDA 12"
