"""Which library decides the verdict, and packages whose GPU code is absent, optional or outside site-packages."""

import json
import sys

import pytest

from ongpu.install.choose import Platform
from ongpu.install.editions import uncompiled_warnings, with_editions
from ongpu.install.request import parse
from ongpu.probe.cpu_builds import refuses_cuda
from ongpu.probe.packages import site_in
from ongpu.targets import this_machine
from tests.support.binaries import library

CPU_LLAMA = {"llama_cpp/__init__.py": "", "llama_cpp/lib/libllama.so": {}}
XGBOOST = {"xgboost/__init__.py": "", "xgboost/lib/libxgboost.so": {"kernels": "sm_70 sm_80 sm_90"}}
CPU_ORT = {"onnxruntime/__init__.py": "", "onnxruntime/capi/onnxruntime_pybind11_state.so": {}}


def errors_by_subject(report):
    return {finding["subject"]: finding["code"] for finding in report["findings"] if finding["severity"] == "error"}


@pytest.mark.parametrize(("name", "files"), [("xgboost", XGBOOST), ("onnxruntime", CPU_ORT)])
def test_a_library_that_came_along_does_not_excuse_a_cpu_build(machine, env, name, files):
    env.add("llama-cpp-python", "0.3.9", CPU_LLAMA).add(name, "1.20.0", files)
    assert errors_by_subject(machine.doctor(env))["llama-cpp-python"] == "cpu-only-build"
    assert "llama-cpp-python" not in errors_by_subject(machine.doctor(env.torch()))


def test_vllm_without_its_kernels_is_an_error_beside_a_working_pytorch(machine, env):
    env.torch().add("vllm", "0.7.3", {"vllm/__init__.py": ""})
    assert errors_by_subject(machine.doctor(env)) == {"vllm": "cpu-only-build"}


def test_an_applications_pin_overrules_those_of_the_other_extensions(machine, env):
    extension = {"kernels": "sm_90", "needs": ["libtorch_cuda.so"]}
    env.torch().add("vllm", "0.8.5", {"vllm/__init__.py": "", "vllm/_C.abi3.so": extension}, ["torch==2.6.0"])
    env.add("torchvision", "0.21.0", {"torchvision/_C.so": extension}, ["torch==2.6.0"])
    report = machine.doctor(env)
    assert errors_by_subject(report) == {"vllm": "package-conflict"} and "torch==2.6.0" in report.text


def test_an_extension_without_its_framework(machine, env):
    env.add("deepspeed", "0.16.0", {"deepspeed/__init__.py": "import torch"}, ["torch"])
    assert errors_by_subject(machine.doctor(env)) == {"deepspeed": "framework-missing"}


def test_optional_kernels_are_an_error_where_there_are_no_others(machine, env):
    guarded = "try:\n    from . import _C\nexcept ImportError:\n    pass"
    env.add("quick", "1", {"quick/__init__.py": guarded, "quick/_C.so": {"kernels": "sm_80 sm_90"}})
    assert machine.gpu("V100").doctor(env).codes == ["gpu-too-old"]


@pytest.mark.parametrize("name", ["deepspeed", "tensorrt", "vllm", "paddle", "xgboost"])
def test_the_users_own_package_is_not_the_library_of_its_name(machine, healthy, tmp_path, name):
    (tmp_path / "own" / name).mkdir(parents=True)
    (tmp_path / "own" / name / "__init__.py").touch()
    report = machine.set(PYTHONPATH=tmp_path / "own").doctor(healthy)
    assert (report["verdict"], report.codes) == ("ready", [])


@pytest.mark.parametrize(
    ("text", "version", "required", "codes"),
    [
        ("Not compiled with CUDA support", "1", False, ["warning"]),
        ("Detectron2 is not compiled with GPU support!", "1", False, ["warning"]),
        ("", "1+cpu", False, ["warning"]),
        ("", "1+cpu", True, ["note"]),
        ("splits text into words", "1", False, []),
    ],
)
def test_an_extension_that_was_compiled_without_cuda(machine, env, text, version, required, codes):
    env.torch().add("scatter", version, {"scatter/_C.so": {"needs": ["libtorch_cuda.so"], "text": text}})
    env.add("application", "1", requires=["scatter"] if required else [])
    assert [finding["severity"] for finding in machine.doctor(env)["findings"]] == codes
    if codes:
        assert machine.doctor(env, "--framework", "scatter").codes == ["cpu-only-build"]


@pytest.mark.parametrize(("card", "codes"), [("K520", ["gpu-too-old"]), ("K80", [])])
def test_a_conda_package_with_its_cuda_code_in_the_prefix(machine, env, card, codes):
    library(env.prefix / "lib/plugins/libSimCUDA.so", needs=["libcuda.so.1"])
    env.add("Sim", "7.7", {"sim/__init__.py": ""})
    files = ["lib/plugins/libSimCUDA.so", "lib/python3/site-packages/Sim-7.7.dist-info/METADATA"]
    (env.prefix / "conda-meta").mkdir()
    record = {"depends": ["python >=3.9", "cudatoolkit >=11.2,<12"], "files": files}
    (env.prefix / "conda-meta/sim-7.7-0.json").write_text(json.dumps(record, indent=2))
    report = machine.gpu(card, driver="470.141.03").doctor(env)
    assert (report.codes, report["builds"][0]["cuda"]) == (codes, "11.2")


def test_a_packages_cuda_is_that_of_its_own_links(machine, env):
    env.add("solver", "1", {"solver/libsolver.so.1": {"needs": ["libcublas.so.12"], "kernels": "sm_90"}})
    env.add("simulator", "1", {"simulator/_ops.so": {"needs": ["libsolver.so.1", "libcublas.so.11"]}})
    assert {build["name"]: build["cuda"] for build in machine.doctor(env)["builds"]} == {
        "solver": "12",
        "simulator": "11",
    }


def test_a_package_whose_gpu_extra_is_not_installed(machine, env):
    env.add("parser", "3.7", requires=['cupy-cuda12x>=11.5; extra == "cuda12x"'])
    env.add("tables", "2", requires=['torch; extra == "test"'])
    report = machine.doctor(env)
    assert report.codes == ["framework-missing"] and report.text.startswith("parser can use the GPU only through CuPy")


def test_numba_opens_the_stub_that_nothing_else_does(machine, env, tmp_path):
    env.add("numba", "0.60.0", {"numba/__init__.py": "", "numba/cuda/cuda_paths.py": ""})
    assert machine.doctor(env).codes == ["toolkit-missing"]
    machine.path.append(library(tmp_path / "cuda/lib64/stubs/libcuda.so", soname="libcuda.so.1").parent)
    assert machine.doctor(env).codes == ["driver-stub"]


def test_numba_alone_is_no_reason_to_warn_a_job(machine, env):
    env.add("numba", "0.60.0", {"numba/__init__.py": "", "numba/cuda/cuda_paths.py": ""})
    done = machine.set(VIRTUAL_ENV=env.prefix).ongpu("run", "--", "echo", "started")
    assert done.stdout == "started\n" and "Numba" not in done.stderr


@pytest.mark.parametrize(
    ("nvcc", "variables", "codes"),
    [("12.4", {}, []), ("12.1", {}, []), ("12.6", {}, ["cuda-version-mismatch?"]), ("12.6", {"DS_SKIP_CUDA_CHECK": 1}, [])],
)  # fmt: skip
def test_deepspeed_mixes_only_the_minor_releases_that_it_knows(machine, env, nvcc, variables, codes):
    builder = 'cuda_minor_mismatch_ok = {\n    11: ["11.8"],\n    12: ["12.1", "12.4"],\n}'
    env.torch().add(
        "deepspeed", "0.14.0", {"deepspeed/__init__.py": "", "deepspeed/ops/op_builder/builder.py": builder}
    )
    machine.write("usr/local/cuda/bin/nvcc", f"#!/bin/sh\necho release {nvcc}, V{nvcc}.1").chmod(0o755)
    assert machine.set(**variables).doctor(env).codes == codes


@pytest.mark.parametrize(("card", "compiles"), [("T4", False), ("A100", True)])
def test_flash_attn_is_not_compiled_for_a_card_that_it_refuses(machine, env, card, compiles):
    env.torch().add("flash-attn", "2.7.4", {"flash_attn/__init__.py": ""})
    report = machine.gpu(card).doctor(env)
    assert report.codes == ["cpu-only-build"] and ("needs Ampere" not in report.text) == compiles


def test_the_api_looks_for_namesakes_beside_its_script(machine, healthy, tmp_path):
    (machine.home / "torch.py").touch()
    script = tmp_path / "job/train.py"
    script.parent.mkdir()
    script.write_text(f"import ongpu; print(ongpu.diagnose({str(healthy.python)!r}).verdict)")
    assert machine.run(sys.executable, script).stdout == "ready\n"


def test_a_stored_snapshot_may_name_a_library_by_its_distribution(machine, env):
    env.add("faiss-gpu-cu12", "1.12.0", {"faiss/__init__.py": "", "faiss/_swigfaiss.so": {"kernels": "sm_90"}})
    document = json.loads(machine.ongpu("snapshot", "--python", env).stdout)
    document["snapshot"]["environment"]["builds"][0]["name"] = "faiss-gpu-cu12"
    report = machine.report("doctor", "--from", "-", "--framework", "faiss-gpu-cu12", input=json.dumps(document))
    assert report["verdict"] == "ready"


@pytest.mark.parametrize("line", ["faster-whisper==1.0.3", "faiss-gpu-cuvs"])
def test_setup_keeps_a_name_that_only_leads_to_a_library(line):
    assert next(with_editions(parse([line], []), Platform((), ()), True, True)).others == [line]


def test_setup_compiles_only_the_releases_of_lightgbm_that_it_can():
    assert next(with_editions(parse(["lightgbm"], []), Platform((), ()), True, True)).compiled == ["lightgbm<4.7,>=4.0"]


def test_an_emitted_file_warns_of_what_it_does_not_compile():
    request = parse(["torch", "llama-cpp-python", "lightgbm", "xformers"], [])
    assert [finding.subject for finding in uncompiled_warnings(request)] == ["llama-cpp-python"]


@pytest.mark.parametrize(
    ("text", "refuses"),
    [
        ("Not compiled with CUDA support", True),
        ("it was not built with gpu support", True),
        ("Compiled without CUDA", True),
        ("This was built without GPU support", True),
        ("Please install the CUDA version", True),
        ("Please recompile with -DUSE_CUDA=1", True),
        ("Compile with WITH_GPU=ON", True),
        ("get_compiling_cuda_version", True),
        ("NOT COMPILED WITH CUDA", True),
        ("Built Without GPU", True),
        ("Install the CUDA Version", True),
        ("compiled with CUDA", False),
        ("works without GPU", False),
        ("compile with -DUSE_MPI=ON", False),
        ("the CUDA version", False),
    ],
)
def test_the_messages_of_a_build_without_cuda(env, text, refuses):
    site = site_in(env.add("some", "1", {"some/core.so": {"text": text}}).site, this_machine())
    assert refuses_cuda(site, site.get("some")) == refuses
