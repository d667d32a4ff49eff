"""Packages that ongpu has no module for: CPU builds, twins, what they compile at run time, and their NumPy."""

import pytest

from ongpu.catalog import cpu_builds
from ongpu.checks.nvrtc import nvrtc_findings
from ongpu.model.snapshot import VERSION, Binary, Build, Card, Driver, Environment, Host, Library, Snapshot
from tests.support.binaries import container, library

GSPLAT = {"gsplat/__init__.py": ""}
GCC = "#!/bin/sh\necho 'g++ (Ubuntu {0}-1ubuntu1) {0}'; echo 'Copyright (C) Free Software Foundation, Inc.'"


def severities(report):
    return [(finding["code"], finding["severity"]) for finding in report["findings"]]


@pytest.mark.parametrize("text", ["Please compile with -DSPEECH_ENABLE_GPU=ON", "Compile with USE_CUDA=1 to enable it"])
def test_a_package_that_says_it_has_no_cuda(machine, env, text):
    env.add("speech", "1.2", {"speech/_core.so": {"text": text}}).add("tables", "2", {"tables/_core.so": {}})
    report = machine.doctor(env)
    assert report.codes == ["cpu-only-build"] and report.text.startswith("speech 1.2 will run on the CPU")
    assert machine.doctor(env.torch()).codes == []


@pytest.mark.parametrize(
    ("name", "alone", "beside_torch"),
    [
        ("qiskit-aer", [("cpu-only-build", "error")], [("cpu-only-build", "note")]),
        ("spconv", [("framework-missing", "error")], [("cpu-only-build", "warning")]),
        ("opencv-python", [("framework-missing", "error"), ("cpu-only-build", "warning")], []),
    ],
)
def test_how_much_a_cpu_build_matters(machine, env, name, alone, beside_torch):
    env.add(name, "1", {"module/_core.so": {}})
    assert severities(machine.doctor(env)) == alone
    assert severities(machine.doctor(env.torch())) == beside_torch
    assert severities(machine.doctor(env, "--framework", name)) == [("cpu-only-build", "error")]
    assert machine.doctor(env, "--framework", "torch").codes == []


@pytest.mark.parametrize("part", ["pennylane-lightning", "pennylane-lightning-gpu", "pennylane-lightning-core"])
def test_cuda_code_in_the_package_or_in_a_part_of_it(machine, env, part):
    env.add(part, "1", {"lightning/_gpu.so": {"kernels": "sm_90"}})
    if part != "pennylane-lightning":
        env.add("pennylane-lightning", "1", {"lightning/_cpu.so": {}})
    assert machine.doctor(env).codes == []


def test_each_row_is_reached_by_its_own_names():
    for row in cpu_builds.ROWS:
        name = row.distributions.replace("(contrib-)?", "").partition("(")[0]
        assert cpu_builds.is_listed(name) and cpu_builds.row_of(name) is row
        assert not cpu_builds.GPU_NAME.search(name)


def test_a_gpu_extra_that_is_no_framework(machine, env):
    env.add("frames", "1", requires=['gpu-frames-cu12; extra == "gpu"'])
    assert machine.doctor(env).text.startswith("frames can use the GPU only through a package such as gpu-frames-cu12")


def test_a_cpu_twin_over_the_gpu_build(machine, env):
    env.torch().add("gemm-cu124", "0.7", {"gemm/core.so": {"kernels": "sm_90"}})
    env.add("gemm", "0.7", {"gemm/core.so": {}})
    report = machine.doctor(env)
    assert severities(report) == [("package-conflict", "error")] and "gemm-cu124==0.7" in report.text


@pytest.mark.parametrize(
    ("uses", "kernels", "nvrtc", "codes"),
    [
        (["nvrtcGetPTX"], "", "12.9.86", ["driver-too-old"]),
        (["nvrtcGetPTX"], "sm_90", "12.9.86", ["driver-too-old?"]),
        (["nvrtcGetPTX"], "", "12.4.127", []),
        (["nvrtcGetPTX", "nvrtcGetCUBIN"], "", "12.9.86", []),
    ],
)
def test_ptx_from_an_nvrtc_that_is_newer_than_the_driver(machine, env, uses, kernels, nvrtc, codes):
    env.nvidia("cuda-nvrtc-cu12", nvrtc, "libnvrtc.so.12", defines=uses)
    plugin = {"needs": ["libnvrtc.so.12"], "uses": uses, "kernels": kernels}
    env.add("dynamics", "8", {"dynamics/plugin.so": plugin}, ["nvidia-cuda-nvrtc-cu12"])
    report = machine.gpu("H100", driver="550.54.15").doctor(env)
    assert report.codes == codes
    assert ("nvidia-cuda-nvrtc-cu12==12.4.*" in str(report["findings"])) == bool(codes)


@pytest.mark.parametrize("assumed", [False, True])
def test_this_machines_driver_commands_are_not_given_for_another(assumed):
    nvrtc = Library("libnvrtc.so.12", "a", "/usr/local/cuda/lib64/libnvrtc.so.12", version="12.9.86")
    build = Build("a", "a", "1", "a", binaries=[Binary("a.so", libraries=[nvrtc])], compiles_ptx=True)
    driver = Driver("550.54.15", "12.4", cards=[Card("H100", "9.0", 0)], assumed=assumed)
    host = Host(family=["ubuntu"], release="24.04")
    [finding] = nvrtc_findings(Snapshot(VERSION, host, driver, Environment("python", "3.12")), build)
    assert bool(finding.remedy.commands) != assumed


@pytest.mark.parametrize(
    ("text", "numpy", "codes"),
    [
        ("numpy.core._multiarray_umath", "2.2.0", ["package-conflict"]),
        ("numpy.core._multiarray_umath", "1.26.4", []),
        ("numpy._core._multiarray_umath numpy.core._multiarray_umath", "2.2.0", []),
    ],
)
def test_a_binary_for_numpy_1(machine, env, text, numpy, codes):
    env.add("numpy", numpy).add("search", "1", {"search/_core.so": {"kernels": "sm_90", "text": text}})
    assert machine.doctor(env).codes == codes


@pytest.mark.parametrize(("version", "codes"), [("24.10.1", []), ("25.2.0", ["package-conflict?"])])
def test_gpu_packages_that_are_released_together(machine, env, version, codes):
    env.add("memory", version, {"memory/_core.so": {"kernels": "sm_90"}})
    env.add("frames", "24.10.0", {"frames/_core.so": {"kernels": "sm_90"}}, ["memory==24.10.*"])
    assert machine.doctor(env).codes == codes


def test_a_package_that_compiles_at_first_use_unless_it_is_prebuilt(machine, env):
    env.torch().add("gsplat", "1.5.3", GSPLAT, ["torch"])
    assert machine.doctor(env).codes == ["toolkit-missing"]
    library(env.site / "gsplat/csrc.so", kernels="sm_90")
    with (env.site / "gsplat-1.5.3.dist-info/RECORD").open("a") as record:
        record.write("gsplat/csrc.so,,\n")
    assert machine.doctor(env).codes == []


@pytest.mark.parametrize(
    ("gcc", "variables", "codes", "words"),
    [
        ("12.3.0", {}, [], ""),
        ("7.5.0", {}, ["compiler-mismatch"], "need GCC 9 or newer, and this is 7.5"),
        ("14.2.0", {}, ["compiler-mismatch"], "accepts GCC up to 13, and this is 14.2"),
        ("14.2.0", {"NVCC_CCBIN": "g++-13"}, [], ""),
        (None, {}, ["build-tools-missing"], "needs g++"),
    ],
)
def test_the_compiler_that_nvcc_would_get(machine, env, gcc, variables, codes, words):
    env.torch().add("gsplat", "1.5.3", GSPLAT | {"torch/include/c10/util/C++17.h": "#if __GNUC__ < 9"}, ["torch"])
    machine.write("usr/local/cuda/bin/nvcc", "#!/bin/sh\necho release 12.4, V12.4.1").chmod(0o755)
    if gcc:
        machine.write("tools/g++", GCC.format(gcc)).chmod(0o755)
    report = machine.set(PATH=machine.root / "tools", **variables).doctor(env)
    assert report.codes == codes and words in str(report["findings"])


def test_vllms_attention_does_not_decide_which_cards_it_runs_on(machine, env):
    files = {"vllm/__init__.py": "", "vllm/_C.abi3.so": {"kernels": "sm_70 sm_75 sm_80"}}
    files["vllm/vllm_flash_attn/_vllm_fa2_C.abi3.so"] = {"kernels": container("sm_80") * 3}
    assert machine.gpu("V100", driver="550.54.15").doctor(env.torch().add("vllm", "0.7.3", files)).codes == []


@pytest.mark.parametrize(("ptx", "codes"), [((8, 7), []), ((9, 0), ["driver-too-old"])])
def test_the_cuda_of_a_binary_with_only_machine_code(machine, env, ptx, codes):
    env.add("trees", "1", {"trees/_core.so": {"kernels": container("sm_90 sm_100", ptx)}})
    assert machine.gpu("H100", driver="570.86.15").doctor(env).codes == codes
