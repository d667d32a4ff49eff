"""llama-cpp-python, LightGBM, XGBoost and faiss: layouts that no registry has, and the choice among their wheels."""

import pytest

from ongpu.frameworks import LIBRARIES, canonical
from ongpu.model.locks import LockContents, LockEntry, LockPlatform
from ongpu.model.snapshot import Build, Card, Driver, Environment, Host, Package, Snapshot
from ongpu.probe.environment import probe_environment
from ongpu.toolchain.choose import private_nvccs
from ongpu.toolchain.needs import needs_of
from ongpu.verify import reference

LLAMA = {"llama_cpp/__init__.py": "", "llama_cpp/llama_cpp.py": 'os.environ.get("LLAMA_CPP_LIB_PATH")'}
TORCH_12 = Build("torch", "PyTorch", "2.6.0", "torch", framework=True, cuda="12.4")


@pytest.mark.parametrize(
    ("libraries", "gpu", "remark"),
    [
        ({"libllama.so": {"kernels": "sm_90"}}, True, ""),
        ({"lib/libllama.so": {"needs": ["libggml.so"]}, "lib/libggml.so": {"kernels": "sm_90"}}, True, ""),
        ({"lib/libllama.so": {}, "lib/libggml-cuda.so": {"kernels": "sm_90"}}, True, ""),
        ({"lib/libllama.so": {"needs": ["libggml-cpu.so"]}, "lib/libggml-cuda.so": "left over"}, False, "without CUDA"),
        ({"lib/libllama.so": {"needs": ["libggml-cpu.so", "libggml-vulkan.so"]}}, None, "Vulkan"),
        ({"libllama.so": {"needs": ["libamdhip64.so.6"]}}, False, "ROCm"),
    ],
)
def test_the_back_end_of_llama_cpp_is_found_in_each_layout(env, libraries, gpu, remark):
    env.add("llama-cpp-python", "0.3.9", LLAMA | {f"llama_cpp/{name}": how for name, how in libraries.items()})
    (build,) = probe_environment(env.python).builds
    assert build.gpu is gpu and remark in build.remark
    assert any(binary.targets for binary in build.binaries) == bool(gpu)


def test_a_variable_that_leads_llama_cpp_astray_is_named(machine, env):
    env.add("llama-cpp-python", "0.3.9", LLAMA | {"llama_cpp/lib/libllama.so": {"kernels": "sm_90"}})
    report = machine.set(LLAMA_CPP_LIB_PATH="/no/such/folder").doctor(env)
    assert report.codes == ["framework-missing"] and "unset LLAMA_CPP_LIB_PATH" in report.text


def test_lightgbm_without_cuda_is_an_error_only_if_opencl_has_no_driver_and_nothing_else_is_there(machine, env):
    library = {"text": "No OpenCL device found"}
    env.add("lightgbm", "4.5.0", {"lightgbm/__init__.py": "", "lightgbm/lib/lib_lightgbm.so": library})
    assert machine.doctor(env).codes == ["cpu-only-build"]
    machine.write("etc/OpenCL/vendors/nvidia.icd", "libnvidia-opencl.so.1\n")
    report = machine.doctor(env)
    assert (report["verdict"], report.codes) == ("ready", ["cpu-only-build?"])
    assert [finding["severity"] for finding in machine.doctor(env.torch())["findings"]] == ["note"]


def test_faiss_twins_that_share_no_binary_still_conflict(machine, env):
    package = {"faiss/__init__.py": "", "faiss/swigfaiss.py": ""}
    env.add("faiss-cpu", "1.12.0", package | {"faiss/swigfaiss_avx2.py": "", "faiss/_swigfaiss_avx2.abi3.so": {}})
    env.add("faiss-gpu-cu12", "1.12.0", package | {"faiss/_swigfaiss.so": {"kernels": "sm_80"}})
    report = machine.gpu("A100").doctor(env)
    assert report.codes == ["package-conflict"] and "a clean faiss-gpu-cu12==1.12.0" in report.text


@pytest.mark.parametrize("content", ["", "\x7fELF and no more"])
@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("xgboost", "xgboost/lib/libxgboost.so"),
        ("lightgbm", "lightgbm/lib/lib_lightgbm.so"),
        ("faiss-cpu", "faiss/_swigfaiss.so"),
        ("llama-cpp-python", "llama_cpp/lib/libllama.so"),
    ],
)
def test_a_damaged_library_is_not_taken_for_a_cpu_build(env, name, file, content):
    top = file.partition("/")[0]
    env.add(name, "1.0", {f"{top}/__init__.py": "", file: content})
    (build,) = probe_environment(env.python).builds
    assert build.gpu and [flaw.kind for flaw in build.flaws] == ["damaged"]


@pytest.mark.parametrize(
    ("installed", "capability", "driver", "python", "others", "wanted"),
    [
        ("xgboost-cpu 3.2.0", "9.0", "580.1", "3.11", [], "xgboost==3.2.0"),
        ("xgboost-cpu 3.4.1", "9.0", "580.1", "3.12", [], "xgboost==3.4.1"),
        ("xgboost-cpu 3.4.1", "9.0", "580.1", "3.12", [TORCH_12], "xgboost-cu12>=3.4,<=3.4.1"),
        ("xgboost 3.5.0", "9.0", "570.1", "3.12", [], "xgboost-cu12>=3.4,<=3.5.0"),
        ("xgboost 3.5.0", "7.0", "580.1", "3.12", [], "xgboost>=2.1.4,<3.3"),
        ("xgboost-cu13 3.2.0", "8.0", "535.1", "3.11", [], "xgboost==3.2.0"),
        ("xgboost 3.2.0", "7.5", "470.1", "3.11", [], "xgboost>=2.0,<2.1"),
        ("faiss-cpu 1.12.0", "8.0", "580.1", "3.11", [], "faiss-gpu-cu12>=1.8,<=1.12.0"),
        ("faiss-gpu-cu12 1.12.0", "9.0", "580.1", "3.11", [], "faiss-gpu>=1.14.3"),
        ("faiss-cpu 1.12.0", "7.5", "470.1", "3.11", [], "faiss-gpu-cu11>=1.8,<=1.12.0"),
        ("faiss-cpu 1.12.0", "9.0", "580.1", "3.9", [], None),
        ("faiss-cpu 1.16.1", "12.0", "580.1", "3.12", [], "faiss-gpu>=1.14.3,<=1.16.1"),
        ("faiss-cpu 1.16.1", "6.1", "580.1", "3.12", [], None),
    ],
)
def test_the_wheel_is_chosen_for_card_driver_python_and_neighbours(
    installed, capability, driver, python, others, wanted
):
    distribution, version = installed.split()
    library = LIBRARIES[canonical(distribution)]
    build = Build(library.name, library.title, version, distribution, gpu=False)
    environment = Environment("python", python, packages=[Package(distribution, version)], builds=[build, *others])
    snapshot = Snapshot(1, Host(), Driver(driver, cards=[Card("card", capability, 0)]), environment)
    (action,) = library.gpu_build(snapshot, build).actions
    if wanted:
        assert (action.requirements, action.replaces) == ([wanted], [distribution])
    else:
        assert "compile it from source" in action.text


def test_trees_that_miss_one_feature_or_one_round_are_wrong():
    right, task = reference.answers()["trees"], reference.inputs()["trees"]
    without_first_feature = [(right[row] + right[row ^ 1]) / 2 for row in range(len(right))]
    share = (1 - task["rate"] ** (task["rounds"] - 1)) / (1 - task["rate"] ** task["rounds"])
    assert reference.error("trees", without_first_feature) > reference.TOLERANCE
    assert reference.error("trees", [value * share for value in right]) > reference.TOLERANCE


@pytest.mark.parametrize(
    ("version", "is_rebuilt", "major"), [("3.3.5", False, "12"), ("4.5.0", True, "12"), ("4.7.0", False, "13")]
)
def test_lightgbm_is_compiled_only_where_that_can_work(version, is_rebuilt, major):
    build = Build("lightgbm", "LightGBM", version, "lightgbm", gpu=False)
    driver = Driver("580.1", "13.0", cards=[Card("H100", "9.0", 0)])
    snapshot = Snapshot(1, Host(), driver, Environment("python", "3.12", "/env", builds=[build]))
    remedy = LIBRARIES["lightgbm"].gpu_build(snapshot, build)
    assert bool(remedy.actions) == is_rebuilt
    assert remedy.commands[0][-1] == f"lightgbm=={version if is_rebuilt else '4.6.0'}"
    assert private_nvccs(needs_of(snapshot, True, (), build))[0].release.startswith(major)


@pytest.mark.parametrize(("version", "gpu"), [("4.6.0", True), ("4.7.0", False)])
def test_lightgbms_wheel_for_windows_has_lost_its_opencl_device(version, gpu):
    contents = LockContents(LockPlatform("Windows", "x86_64", "3.12"), {})
    assert LIBRARIES["lightgbm"].forecast(LockEntry("lightgbm", version), contents).gpu == gpu
