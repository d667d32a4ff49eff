"""Environments whose packages are in lib64, or whose path is not UTF-8."""

import os
import zipfile
from pathlib import Path

import pytest
from msgspec.structs import replace

from ongpu.model.snapshot import Image
from ongpu.probe.environment import probe_environment
from ongpu.targets.folder import RootFolder
from tests.support.binaries import library
from tests.support.environments import CU124, MODERN, Environment
from tests.support.wheels import torch_wheel, tree

IMPORT = "import ctypes, os; ctypes.CDLL(os.path.join(os.path.dirname(__file__), 'lib/libtorch_python.so'))"


@pytest.fixture(params=["link", "separate"])
def lib64(request, env):
    """As a Python built with --with-platlibdir=lib64 has it: lib64 first on sys.path, and as the platlib."""
    pure, platlib = env.site, env.prefix / "lib64" / env.site.relative_to(env.prefix / "lib")
    (env.prefix / "lib64").unlink(missing_ok=True)
    if request.param == "link":
        (env.prefix / "lib64").symlink_to("lib")
    platlib.mkdir(parents=True, exist_ok=True)
    (pure / "platlibdir.pth").write_text(
        f"import sys; sys.platlibdir = 'lib64'; sys.path.insert(1, {str(platlib)!r})\n"
    )
    env.site = platlib
    env.sites = [str(pure)] if request.param == "link" else [str(pure), str(platlib)]
    return env


def compiled_torch_wheel(folder, version, cuda, kernels):
    """Like PyTorch's own, it is not pure, so it is installed in the platlib."""
    torch_wheel(folder, version, cuda, kernels)
    path = folder / f"torch-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in contents.items():
            archive.writestr(name, data.replace(b"Root-Is-Purelib: true", b"Root-Is-Purelib: false"))


def fixes_and_undoes(machine, env, code, check):
    before = tree(env.prefix)
    assert machine.doctor(env).codes == [code]
    assert machine.report("fix", "--python", env, "--yes")["verdict"] == "ready"
    assert machine.doctor(env).codes == []
    assert machine.run(env.python, "-c", check).returncode == 0
    assert machine.report("fix", "--python", env, "--yes", "--undo")["undone"]
    assert tree(env.prefix) == before and machine.doctor(env).codes == [code]


def test_a_healthy_environment_in_lib64(machine, lib64):
    assert machine.doctor(lib64.torch())["verdict"] == "ready"
    environment = probe_environment(lib64.python)
    assert environment.sites == lib64.sites
    assert [package.name for package in environment.packages].count("torch") == 1
    assert {package.location for package in environment.packages} == {lib64.sites[-1]}


@pytest.mark.parametrize("lib64", ["separate"], indirect=True)
@pytest.mark.parametrize(("init", "codes"), [("# _preload_cuda_deps", []), ("", ["cuda-library-missing"])])
def test_pure_wheels_of_libraries_are_out_of_reach_of_an_rpath_in_lib64(machine, lib64, init, codes):
    for path in lib64.torch(init=init).site.glob("nvidia*"):
        path.rename(Path(lib64.sites[0], path.name))
    assert machine.doctor(lib64).codes == codes


def test_a_build_in_lib64_is_replaced(machine, lib64, tmp_path):
    compiled_torch_wheel(tmp_path / "wheels", "2.5.1", "12.4", CU124)
    machine.offline(tmp_path / "wheels")
    lib64.torch(cuda=None)
    check = "import torch.version; assert torch.version.cuda == '12.4' and 'lib64' in torch.__file__"
    fixes_and_undoes(machine, lib64, "cpu-only-build", check)


def test_a_library_in_lib64_is_made_findable(machine, lib64, tmp_path):
    machine.path.append(library(tmp_path / "cuda/libnvJitLink.so.12").parent)
    fixes_and_undoes(machine, lib64.torch(init=IMPORT), "cuda-version-mismatch", "import torch")


@pytest.fixture(params=[b"caf\xe9", b"two\nlines"])
def odd(request, tmp_path):
    made = Environment(tmp_path / "plain/env").torch(init=IMPORT, kernels=MODERN)
    folder = made.prefix.parent.rename(tmp_path / os.fsdecode(request.param))
    made.prefix, made.python = folder / "env", folder / "env/bin/python"
    made.site = folder / made.site.relative_to(tmp_path / "plain")
    return made


def test_a_folder_with_an_odd_name(machine, odd):
    assert machine.run(odd.python, "-c", "import torch").returncode == 0
    assert machine.doctor(odd)["verdict"] == "ready"
    for command in (["doctor"], ["doctor", "-v"], ["doctor", "--markdown"], ["snapshot"]):
        done = machine.ongpu(*command, "--python", odd, errors="replace")
        assert done.returncode == 0 and "2.5.1" in done.stdout
    assert machine.gpu("V100").doctor(odd).codes == ["gpu-too-old"]


def test_a_fault_in_such_a_folder_is_fixed(machine, odd, tmp_path):
    machine.path.append(library(tmp_path / "cuda/libnvJitLink.so.12").parent)
    fixes_and_undoes(machine, odd, "cuda-version-mismatch", "import torch")


def test_pip_installs_into_usr_local_for_debians_own_python(tmp_path):
    files = {"usr/bin/python3.11": "", "usr/lib/python3.11/os.py": "", "usr/lib/python3.11/site.py": "dist-packages"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    environment = probe_environment("/usr/bin/python3.11", RootFolder(tmp_path))
    assert environment.site_folders == ["/usr/local/lib/python3.11/dist-packages"]
    image = Image("app", pythons=["/bin/python3", "/opt/env/bin/python", "/usr/local/bin/python"])
    assert replace(environment, python="/usr/local/bin/python", image=image).other_pythons == ["/opt/env/bin/python"]
