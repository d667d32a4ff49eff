"""CTranslate2, PaddlePaddle, TensorRT and Numba in miniature. tests/stacks has them on real wheels."""

import pytest
from msgspec.structs import replace

from ongpu.catalog import cuda
from ongpu.checks.judge import judge
from ongpu.model.actions import Install
from ongpu.model.snapshot import VERSION, Answer, Card, Driver, Host, Snapshot
from ongpu.probe.environment import probe_environment
from tests.support.binaries import library
from tests.support.environments import toolkit

T4, V100, GTX_1080, RTX_5090 = "7.5", "7.0", "6.1", "12.0"


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("ONGPU_SYSROOT", str(tmp_path / "root"))
    for name in ("CUDA_HOME", "CUDA_PATH", "LD_LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "root"


def snapshot(env, capability=T4, driver="570.86"):
    cards = [Card("the card", capability, 0)]
    working = Driver(driver, cuda.highest_cuda_of(driver), Answer("ok"), Answer("ok"), cards)
    return Snapshot(VERSION, Host(glibc="2.39"), working, probe_environment(env.python))


def codes(facts, framework=None):
    return [found.code + "?" * (found.severity != "error") for found in judge(facts, framework).findings]


def first_install(facts):
    return next(action for action in judge(facts).findings[0].remedy.actions if isinstance(action, Install))


@pytest.mark.parametrize(("version", "remedy"), [("4.5.0", "Update it to 4.6.0"), ("4.6.3", "Use a later release")])
def test_ctranslate2_with_an_executable_stack_on_a_new_glibc(env, monkeypatch, version, remedy):
    binary = {"kernels": "sm_75", "flags": ["-Wl,-z,execstack"]}
    env.add("ctranslate2", version, {"ctranslate2/__init__.py": "", "ctranslate2/_ext.so": binary})
    monkeypatch.setattr("ongpu.targets.live._glibc", lambda: "2.40")
    assert codes(snapshot(env)) == []
    monkeypatch.setattr("ongpu.targets.live._glibc", lambda: "2.41")
    [finding] = judge(replace(snapshot(env), host=Host(glibc="2.41"))).findings
    assert finding.code == "compiler-mismatch" and finding.remedy.text.startswith(remedy)


@pytest.mark.parametrize(("version", "expected"), [("4.6.1", ["gpu-too-new?"]), ("4.6.2", [])])
def test_ctranslate2_and_int8_on_blackwell(env, version, expected):
    env.add("ctranslate2", version, {"ctranslate2/__init__.py": "", "ctranslate2/_ext.so": {"kernels": "sm_120"}})
    assert codes(snapshot(env, RTX_5090)) == expected


def paddle(env, version="2.6.2", release="11.8", cudnn="8.6.0", more=""):
    facts = f"full_version = '{version}'\ncuda_version = '{release}'\ncudnn_version = '{cudnn}'\n{more}"
    files = {"paddle/__init__.py": "", "paddle/version/__init__.py": facts}
    return env.add("paddlepaddle-gpu", version, files | {"paddle/libs/libphi.so": {"kernels": "sm_75"}})


def test_paddle_needs_a_cudnn_without_a_version_in_its_name(env, root):
    folder = toolkit(root / "usr/local/cuda/lib64", "11", "8.6.0", ["cublas"])
    (folder / "libcublas.so").symlink_to("libcublas.so.11")
    (finding,) = judge(snapshot(paddle(env))).findings
    assert finding.code == "cudnn-missing" and "under the name libcudnn.so" in finding.summary
    (folder / "libcudnn.so").symlink_to("libcudnn.so.8")
    assert judge(snapshot(env)).verdict == "ready"


def test_paddle_3_finds_nvidias_wheels(env):
    paddle(env, "3.2.0", "12.6", "9.5.1", "with_pip_cuda_libraries = 'ON'")
    env.nvidia("cublas-cu12", "12.6.4.1", "libcublas.so.12")
    assert codes(snapshot(env)) == ["cudnn-missing"]
    assert codes(snapshot(env.nvidia("cudnn-cu12", "9.5.1.17", "libcudnn.so.9"))) == []


def tensorrt(env, version, major, bindings=None, resources=("",)):
    nvinfer = f"libnvinfer.so.{version.partition('.')[0]}"
    env.add("tensorrt", version, requires=[f"tensorrt-cu{major}=={version}"])
    env.add(f"tensorrt-cu{major}", version, {"tensorrt/__init__.py": ""})
    files = {
        "tensorrt_bindings/__init__.py": f'__version__ = "{bindings or version}"',
        "tensorrt_bindings/tensorrt.so": {"needs": [nvinfer]},
    }
    env.add(f"tensorrt-cu{major}-bindings", bindings or version, files)
    files = {f"tensorrt_libs/libnvinfer_builder_resource{kind}.so.{version}": "" for kind in resources}
    return env.add(f"tensorrt-cu{major}-libs", version, files | {f"tensorrt_libs/{nvinfer}": {}})


def test_tensorrts_metapackage_brings_cuda_13(env):
    tensorrt(env, "10.13.3.9", 13)
    assert codes(snapshot(env, driver="580.65")) == []
    facts = snapshot(env)
    assert codes(facts) == ["driver-too-old"]
    action = first_install(facts)
    assert action.requirements == ["tensorrt-cu12==10.13.3.9"] and len(action.replaces) == 4
    facts = snapshot(env, V100, "580.65")
    assert (codes(facts), first_install(facts).requirements) == (["gpu-too-old"], ["tensorrt-cu12==10.4.0"])


def test_tensorrt_for_cuda_12_over_that_for_13(env):
    tensorrt(env, "10.13.3.9", 13)
    env.add("tensorrt-cu12-libs", "10.13.3.9", {"tensorrt_libs/libnvinfer.so.10": {"text": "x" * 9000}})
    assert codes(snapshot(env)) == ["package-conflict?"]


def test_the_cards_of_a_release_of_tensorrt(env):
    tensorrt(env, "10.4.0", 12)
    verdicts = [codes(snapshot(env, card)) for card in (GTX_1080, V100, RTX_5090)]
    assert verdicts == [["gpu-too-old"], [], ["gpu-too-new"]]


@pytest.mark.parametrize(("bindings", "code"), [("10.9.0.34", "package-conflict"), ("10.3.0", "package-conflict?")])
def test_tensorrts_bindings_of_another_release(env, bindings, code):
    assert codes(snapshot(tensorrt(env, "10.7.0", 12, bindings))) == [code]


def test_tensorrt_without_the_builder_resource_for_the_card(env):
    tensorrt(env, "10.16.1.11", 12, resources=["_sm86", "_win_sm75"])
    assert (codes(snapshot(env, "8.6")), codes(snapshot(env, T4))) == ([], ["cuda-library-missing?"])


def numba(env):
    return env.add("numba", "0.61.0", {"numba/__init__.py": '"Numba needs NumPy 2.1 or less"'})


def test_numba_says_nothing_beside_another_build(env):
    env.add("mine", "1", {"mine/ops.so": {"kernels": "sm_75"}}).add("numpy", "2.2.0")
    facts = snapshot(numba(env))
    assert (codes(facts), [build.name for build in judge(facts).builds]) == ([], ["mine"])
    assert codes(facts, "numba") == ["package-conflict"]


def test_numba_alone_is_called_ready_only_by_name(env, root, monkeypatch):
    home = root / "usr/local/cuda"
    library(home / "nvvm/lib64/libnvvm.so.4")
    library(home / "lib64/libcudart.so.12.6.77")
    (home / "nvvm/libdevice").mkdir()
    (home / "nvvm/libdevice/libdevice.10.bc").touch()
    facts = snapshot(numba(env))
    assert (judge(facts).verdict, judge(facts).passed, judge(facts, "numba").verdict) == ("unknown", [], "ready")
    assert (codes(snapshot(env, driver="555.42")), codes(snapshot(env, driver="550.54"))) == ([], ["driver-too-old"])
    monkeypatch.setenv("CUDA_HOME", str(root))  # it then looks nowhere else
    assert codes(snapshot(env)) == ["toolkit-missing"]
