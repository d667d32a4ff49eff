"""Triton, bitsandbytes and PyTorch's extensions, in miniature. tests/stacks holds the same against real wheels."""

import shutil
import sys

import msgspec
import pytest

from ongpu.checks.judge import judge
from ongpu.model.actions import Install, Rebuild
from ongpu.model.snapshot import VERSION, Card, Driver, Host, Snapshot
from ongpu.probe.environment import probe_environment
from ongpu.targets import this_machine
from ongpu.verify import reference
from tests.support.binaries import library
from tests.support.environments import Environment

SECOND_PTXAS = "def get_ptxas(arch):\n    if arch < 90:\n"


@pytest.fixture(scope="module")
def torch(tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("torch") / "env").torch(kernels="sm_60 sm_70 sm_80 sm_90 sm_120")


@pytest.fixture
def env(env, torch):
    shutil.copytree(torch.site, env.site, dirs_exist_ok=True)
    return env


def ptxas(release):
    return {"text": f"Cuda compilation tools, release {release}, V{release}.1"}


def add_triton(env, version="3.2.0", pin="==3.2.0", files=None):
    with next(env.site.glob("torch-*/METADATA")).open("a") as metadata:
        metadata.write(f'Requires-Dist: triton ({pin}) ; platform_system == "Linux"\n')
    own = {"triton/__init__.py": "", "triton/_C/libtriton.so": {}, "triton/backends/nvidia/bin/ptxas": ptxas("12.4")}
    return env.add("triton", version, own | (files or {}))


def snapshot_of(env, capability="9.0", driver="580.65.06", **variables):
    environment = probe_environment(env.python, this_machine({"CC": sys.executable} | variables))
    host = Host(family=["ubuntu", "debian"], variables=variables)
    return Snapshot(VERSION, host, Driver(driver, cards=[Card("the card", capability, 0)], assumed=True), environment)


def on(snapshot, capability, driver="580.65.06"):
    cards = [Card("the card", capability, 0)]
    return msgspec.structs.replace(snapshot, driver=Driver(driver, cards=cards, assumed=True))


def codes(snapshot, asked=None):
    return [found.code + "?" * (found.severity != "error") for found in judge(snapshot, asked).findings]


def test_triton_shows_in_a_report_only_when_named(env):
    snapshot = snapshot_of(add_triton(env).add("setuptools", "80.0"))
    assert codes(snapshot) == codes(snapshot, "triton") == codes(on(snapshot, "6.1")) == []
    assert [build.name for build in judge(snapshot).builds] == ["torch"]
    assert judge(snapshot, "triton").passed[-1] == "Triton 3.2.0 can use the GPU"
    assert codes(on(snapshot, "6.1"), "triton") == ["gpu-too-old"]


def test_triton_without_a_c_compiler(env):
    snapshot = snapshot_of(add_triton(env).add("setuptools", "80.0"), CC="no-such-compiler")
    assert (codes(snapshot), codes(snapshot, "triton")) == (["build-tools-missing?"], ["build-tools-missing"])
    assert "no-such-compiler" in judge(snapshot).findings[0].summary
    assert codes(on(snapshot, "6.1")) == []  # which could not use it anyway
    without_variable = msgspec.structs.replace(snapshot, host=Host(family=["debian"]))
    assert judge(without_variable).findings[0].remedy.commands == [["sudo", "apt-get", "install", "build-essential"]]


def test_triton_without_pythons_headers(tmp_path):
    from ongpu.frameworks._c_compiler import missing_needs
    from ongpu.frameworks.base import Site

    def missing():
        return missing_needs(Site(this_machine({"CC": str(compiler)}), tmp_path, "3.12.1", [], []))

    compiler = tmp_path / "gcc"
    compiler.touch(0o755)
    assert missing() == []  # an installation that is laid out otherwise proves nothing
    for file, needs in (("lib/python3.12/os.py", ["Python.h"]), ("include/python3.12/Python.h", [])):
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).touch()
        assert missing() == needs


def test_setuptools_is_missed_only_where_triton_is_used(env):
    assert codes(snapshot_of(add_triton(env))) == []
    assert codes(snapshot_of(env.add("liger-kernel", "0.5", requires=["triton>=2.3"]))) == ["build-tools-missing?"]


def test_each_card_gets_its_own_ptxas(env, tmp_path):
    files = {"triton/backends/nvidia/bin/ptxas-blackwell": ptxas("13.4")}
    add_triton(env, "3.9.0", "~=3.9.0", files | {"triton/backends/nvidia/compiler.py": SECOND_PTXAS})
    snapshot = snapshot_of(env)
    assert codes(snapshot) == codes(on(snapshot, "8.0", "570.86")) == []
    assert codes(on(snapshot, "9.0", "570.86")) == ["driver-too-old?"]
    other = str(library(tmp_path / "ptxas", **ptxas("12.8")))
    snapshot = snapshot_of(env, driver="570.86", TRITON_PTXAS_BLACKWELL_PATH=other)
    assert (codes(snapshot), codes(on(snapshot, "12.1"))) == ([], ["gpu-too-new?"])


def test_another_triton_is_put_back_unless_a_package_needs_it(env):
    (finding,) = judge(snapshot_of(add_triton(env, "3.4.0"))).findings
    assert (finding.severity, finding.remedy.actions) == ("warning", [Install(["triton==3.2.0"], ["triton"])])
    (finding,) = judge(snapshot_of(env.add("kernels", "1.0", requires=["triton>=3.4"]))).findings
    assert finding.remedy.actions == []


def test_triton_that_pytorch_left_behind_is_no_framework(env):
    add_triton(env).add("setuptools", "80.0")
    for folder in env.site.glob("torch*"):
        shutil.rmtree(folder)
    assert codes(snapshot_of(env)) == ["framework-missing"]


def add_bitsandbytes(env, version, binaries, files=None):
    own = {f"bitsandbytes/libbitsandbytes_cuda{name}.so": {"kernels": kernels} for name, kernels in binaries.items()}
    return env.add("bitsandbytes", version, {"bitsandbytes/__init__.py": "", **own, **(files or {})})


@pytest.mark.parametrize(("version", "expected"), [("0.49.2", ["cuda-version-mismatch"]), ("0.50.0", [])])
def test_only_a_recent_bitsandbytes_takes_the_nearest_binary(env, version, expected):
    add_bitsandbytes(env, version, {"121": "sm_90", "128": "sm_120"})
    assert codes(snapshot_of(env)) == expected
    assert codes(snapshot_of(env, BNB_CUDA_VERSION="128")) == ["gpu-too-old"]


def test_bitsandbytes_has_a_second_binary_for_old_cards(env):
    snapshot = snapshot_of(add_bitsandbytes(env, "0.42.0", {"124": "sm_80 sm_90", "124_nocublaslt": "sm_70"}))
    assert [codes(on(snapshot, card)) for card in ("9.0", "7.0", "6.0")] == [[], [], ["gpu-too-old"]]


def test_bitsandbytes_that_imports_triton_ops_is_replaced_beside_the_same_pytorch(env):
    files = {
        "bitsandbytes/nn/triton_based_modules.py": "from bitsandbytes.triton import int8_matmul_rowwise_dequantize",
        "bitsandbytes/triton/int8_matmul_rowwise_dequantize.py": "from triton.ops import matmul_perf_model",
    }
    add_triton(add_bitsandbytes(env, "0.44.1", {"124": "sm_90"}, files)).add("setuptools", "80.0")
    (finding,) = judge(snapshot_of(env)).findings
    assert finding.remedy.actions == [Install(["bitsandbytes>=0.45.1", "torch==2.5.1"], ["bitsandbytes"])]
    (env.site / "triton/ops").mkdir()
    assert codes(snapshot_of(env)) == []


def extension(symbol="_ZN3c103newEv"):
    return {"kernels": "sm_80 sm_90", "needs": ["libtorch_python.so"], "uses": [symbol]}


def add_flash_attn(env, version="2.8.3", **binary):
    name = f"flash_attn_2_cuda.{sys.implementation.cache_tag}-x86_64-linux-gnu.so"
    return env.add("flash-attn", version, {"flash_attn/__init__.py": ""} | ({name: binary} if binary else {}))


def test_flash_attn_on_an_old_card_is_an_error_unless_it_only_came_along(env):
    snapshot = snapshot_of(add_flash_attn(env, **extension()))
    assert (codes(snapshot), codes(on(snapshot, "7.5"))) == ([], ["gpu-too-old"])
    assert "sdpa" in judge(on(snapshot, "7.5")).findings[0].remedy.text
    assert codes(snapshot_of(env.add("trainer", "1.0", requires=["flash-attn>=2"]), "7.5")) == ["gpu-too-old?"]


def test_flash_attn_names_the_pytorch_of_its_wheel(env):
    add_flash_attn(env, "2.8.3+cu12torch2.8cxx11abiTRUE", **extension("_ZN3c103oldEv"))
    (finding,) = judge(snapshot_of(env)).findings
    assert "built for PyTorch 2.8" in finding.summary and isinstance(finding.remedy.actions[0], Rebuild)


def test_flash_attn_without_its_kernels(env):
    assert codes(snapshot_of(add_flash_attn(env))) == ["cpu-only-build"]


@pytest.mark.parametrize(("indent", "expected"), [(4, ["package-conflict"]), (12, [])])
def test_xformers_refuses_some_releases_of_flash_attn(env, indent, expected):
    bounds = f"{' ' * indent}FLASH_VER_MIN = (2, 7, 1)\n{' ' * indent}FLASH_VER_LAST = (2, 8, 0)\n"
    files = {"xformers/__init__.py": "", "xformers/_C.so": extension(), "xformers/ops/fmha/flash.py": bounds}
    assert codes(snapshot_of(add_flash_attn(env, **extension()).add("xformers", "0.0.31", files))) == expected


def test_xformers_compiled_without_cuda(env):
    files = {"xformers/__init__.py": "", "xformers/_C.so": {}, "xformers/cpp_lib.json": '{"version": {"cuda": null}}'}
    snapshot = snapshot_of(env.add("xformers", "0.0.28", files))
    assert (codes(snapshot), codes(snapshot, "xformers")) == (["cpu-only-build?"], ["cpu-only-build"])


def test_xformers_whose_attention_is_in_mslk(env):
    env.add("xformers", "0.0.36", {"xformers/__init__.py": ""}, ["mslk"]).add("mslk", "0.0.0")
    assert codes(snapshot_of(env)) == ["package-conflict?"]
    (env.site / "mslk/attention").mkdir(parents=True)
    assert codes(snapshot_of(env)) == []


def test_the_new_answers_tell_work_from_none():
    assert 0 < sum(reference.answers()["suppression"]) < 32
    keys = reference.inputs()["b"]
    unweighted = [[sum(column) / len(keys) for column in zip(*keys, strict=True)]] * len(keys)
    assert reference.error("attention", unweighted) > 10 * reference.TOLERANCE


def test_forward_compatibility_counts_for_ptxas(env):
    snapshot = on(snapshot_of(add_triton(env, files={"triton/backends/nvidia/bin/ptxas": ptxas("13.0")})), "8.0", "550")
    assert codes(snapshot) == ["driver-too-old?"]
    raised = msgspec.structs.replace(snapshot.driver, compat_cuda="13.0")
    assert codes(msgspec.structs.replace(snapshot, driver=raised)) == []
