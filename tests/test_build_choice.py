"""Which compilers fit, how many may run, and what a command line tells."""

import threading
from pathlib import Path

import pytest

from ongpu.cli.build import LIBRARIES
from ongpu.model.errors import InstallError
from ongpu.toolchain import cache, choose
from ongpu.toolchain.command import interpreter_of, named_packages
from ongpu.toolchain.compilers import Compilers, CxxCompiler
from ongpu.toolchain.jobs import job_count
from ongpu.toolchain.needs import ToolchainNeeds


def needs(card, cuda=None, driver="13.0", **more):
    return ToolchainNeeds((card,), cuda and "PyTorch", cuda, driver_cuda=driver, **more)


@pytest.mark.parametrize(
    ("wanted", "installed", "own", "private"),
    [
        (needs("8.9", "12.4"), ["13.0", "12.8", "12.1", "12.4"], ["12.4", "12.1", "12.8"], "12.4"),
        (needs("8.9", "12.4", driver="12.2"), ["13.0", "11.8"], [], "12.4"),
        (needs("8.9", "11.8"), ["12.4", "11.7"], ["11.7"], None),
        (needs("5.2", "10.0"), ["10.1", "10.0"], ["10.0"], None),
        (needs("12.0", "12"), ["12.4"], [], "12.9"),
        (needs("8.9"), ["13.0", "12.4"], ["13.0", "12.4"], "13.0"),
        (needs("8.9", usual_cuda="12"), [], [], "12.9"),
        (needs("8.9", driver="12.2"), ["13.0", "12.6"], ["12.6"], "12.2"),
        (needs("7.0"), ["13.0"], [], "12.9"),
        (needs("12.0", driver="12.8"), ["12.6"], [], "12.8"),
        (needs("3.7", driver="11.4"), ["12.0", "11.8"], ["11.8"], None),
        (needs("9.0", driver=None), [], [], "12.9"),
    ],
)
def test_the_nvcc_fits_framework_card_and_driver(wanted, installed, own, private):
    machine = Compilers([choose.described(release)._replace(home=Path(release)) for release in installed], [])
    assert [nvcc.release for nvcc in choose.own_nvccs(wanted, machine)] == own
    assert next((nvcc.release for nvcc in choose.private_nvccs(wanted)), None) == private


@pytest.mark.parametrize(
    ("release", "majors", "glibc", "libstdcxx", "expected"),
    [
        ("12.4", [14, 12], "2.39", 14, [(12, True), (13, False)]),
        ("12.8", [14], "2.41", 14, [(14, False)]),
        ("13.0", [14], "2.41", 14, [(14, True), (14, False)]),
        ("12.4", [8], "2.28", 8, [(9, False)]),
        ("12.8", [], "2.31", 10, [(10, False)]),
        ("7.5", [12], "2.36", 12, []),
    ],
)
def test_the_host_compiler_suits_nvcc_glibc_and_libstdcxx(release, majors, glibc, libstdcxx, expected):
    machine = Compilers([], [CxxCompiler(major, "gcc", "g++") for major in majors], glibc, libstdcxx)
    pairs = choose.pairs(needs("8.0", release, oldest_gcc=9), machine, choose.described(release))
    assert [(pair.host.major, bool(pair.host.cxx)) for pair in pairs] == expected


def test_a_card_that_the_tools_do_not_know_gets_the_nearest_code_that_runs():
    assert choose.architectures(needs("8.9"), choose.described("11.7")) == ["8.6"]
    assert choose.architectures(needs("12.1", accepted_targets=("sm_120",)), choose.described("12.9")) == ["12.0"]


def test_jobs_fit_the_memory():
    assert [job_count(64, gib << 10, True) for gib in (2, 16, 1024)] == [1, 3, 64]
    assert job_count(64, 16 << 10, False) == 8


def test_a_command_names_its_packages_and_its_python(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "my_kernels"\n')
    (tmp_path / "more.txt").write_text("lightgbm>=4\n# xgboost\n")
    words = ["llama_cpp_python[server]==0.2.11", "mmcv-2.1.0.tar.gz", str(tmp_path), "-r", str(tmp_path / "more.txt")]
    named = named_packages(["pip", "install", *words])
    assert named["llama-cpp-python"] == "0.2.11" and named["mmcv"].startswith("2.1.0")
    assert named["my-kernels"] == named["lightgbm"] == "" and "xgboost" not in named
    assert interpreter_of(["env/bin/pip", "install"]) == "env/bin/python"
    assert interpreter_of(["uv", "pip", "install", "--python=/a/b"]) == "/a/b"
    assert interpreter_of(["pip", "install", "."]) is None
    assert interpreter_of(["env/bin/python3.13t", "-m", "pip"]) == "env/bin/python3.13t"


def test_the_option_offers_every_library():
    assert set(LIBRARIES) == set(cache.LIBRARIES)


def test_a_piece_is_made_once_and_a_broken_one_again(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    download, calls = cache.PendingPiece(cache.ninja_piece(), []), []

    def install(records, folder):
        calls.append(folder.exists())
        (folder / "bin").mkdir(parents=True)
        (folder / "bin/ninja").touch()
        if len(calls) == 1:
            raise InstallError("the network went away")

    monkeypatch.setattr(cache.engines, "conda_install", install)
    with pytest.raises(InstallError):
        cache.fetch(download, print)
    assert not download.piece.is_cached
    builds = [threading.Thread(target=cache.fetch, args=(download, print)) for _ in range(4)]
    for build in builds:
        build.start()
    for build in builds:
        build.join()
    assert download.piece.is_cached and calls == [False, False]
