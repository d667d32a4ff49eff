"""`ongpu build`, and what `fix` does with toolchains, on stand-in compilers. tests/stacks has the real ones."""

import json
import signal

import pytest
import rattler

from ongpu.install.engines import conda_solve
from ongpu.model.snapshot import Build, Environment
from ongpu.toolchain.isolation import is_isolated, isolation_warnings
from tests.support.toolchains import fake_compilers, fake_toolkit
from tests.support.wheels import wheel

SHOW = "import json, os, sys; print(json.dumps({**os.environ, 'prefix': sys.prefix})); sys.exit(int(sys.argv[1]))"
# A build back end that hands over the wheel for the architecture that it is told to compile for.
BACKEND = """
import glob, os, shutil
def build_wheel(folder, *_, **__):
    (built,) = glob.glob(os.environ["CUDAARCHS"] + "/*.whl")
    return shutil.copy(built, folder).rpartition("/")[2]
"""


@pytest.fixture
def toolkit(machine):
    """CUDA 12.4 off PATH, beside a default toolkit and a default GCC that are both too new for PyTorch."""
    fake_compilers(machine, 14, 12)
    fake_toolkit(machine.root / "usr/local/cuda", "13.0")
    return fake_toolkit(machine.root / "opt/cuda-12.4", "12.4")


def build(machine, env, *words):
    return machine.ongpu("build", "--python", env, *words)


def test_the_command_gets_the_compilers_that_fit_and_keeps_its_exit_code(machine, healthy, toolkit):
    machine.write("proc/self/cgroup", "0::/slurm/job_7/step_0\n")
    machine.write("sys/fs/cgroup/slurm/job_7/memory.max", f"{3 << 30}\n")
    done = build(machine, healthy, "--", "python", "-c", SHOW, "7", "llama-cpp-python")
    seen = json.loads(done.stdout)
    assert (done.returncode, seen["prefix"], seen["CUDA_HOME"]) == (7, str(healthy), str(toolkit))
    assert (seen["CXX"][-6:], seen["TORCH_CUDA_ARCH_LIST"], seen["MAX_JOBS"]) == ("g++-12", "9.0", "1")
    assert "-DGGML_CUDA=on" in seen["CMAKE_ARGS"]
    assert "is CUDA 13.0, and PyTorch 2.5.1 is built for CUDA 12.4" in done.stderr


def test_what_the_user_has_set_wins_with_a_warning(machine, healthy, toolkit):
    own = {"CUDA_HOME": str(machine.root / "usr/local/cuda"), "TORCH_CUDA_ARCH_LIST": "8.6", "CUDAARCHS": "90-real"}
    done = build(machine.set(**own), healthy, "--", "python", "-c", SHOW, "0")
    assert own.items() <= json.loads(done.stdout).items()
    warned = [line.split()[1].partition("=")[0] for line in done.stderr.splitlines() if line.startswith("Warning")]
    assert warned == ["CUDA_HOME", "TORCH_CUDA_ARCH_LIST"]


def test_a_failure_is_explained_and_a_signal_passed_on(machine, healthy, toolkit):
    log = "import sys; sys.exit('fatal error: Python.h: No such file or directory')"
    assert "[build-tools-missing]" in build(machine, healthy, "--", "python", "-c", log).stderr
    assert build(machine, healthy, "--", "/bin/sh", "-c", "kill -TERM $$").returncode == -signal.SIGTERM


def test_with_no_toolchain_to_be_had_it_names_the_release(machine, env):
    fake_compilers(machine, 11)
    fake_toolkit(machine.root / "usr/local/cuda", "11.8", otherwise="echo 'error: cicc is gone' >&2; exit 1")
    done = build(machine, env.torch("11.8"), "--", "python", "-c", "print('ran')")
    assert done.returncode == 1 and "ran" not in done.stdout.split()
    assert "Install the CUDA 11.8 toolkit" in done.stdout and "cicc is gone" in done.stdout


def test_fix_compiles_a_source_install_again_from_its_folder(machine, env, toolkit, tmp_path):
    source = tmp_path / "source"
    wheel(source / "90", "kernels", "1.0", {"kernels/__init__.py": "", "kernels/_C.so": {"kernels": "sm_90"}})
    (source / "backend.py").write_text(BACKEND)
    (source / "pyproject.toml").write_text(
        "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
    )
    env.torch().add("kernels", "1.0", {"kernels/__init__.py": "", "kernels/_C.so": {"kernels": "sm_61"}})
    (env.site / "kernels-1.0.dist-info/WHEEL").write_text("Tag: cp311-cp311-linux_x86_64\n")
    (env.site / "kernels-1.0.dist-info/direct_url.json").write_text(
        json.dumps({"url": source.as_uri(), "dir_info": {}})
    )
    before = machine.offline(tmp_path).set(CUDAARCHS="61").doctor(env)
    assert before.errors == ["gpu-too-new"] and f"ongpu build --python {env.python} -- pip install" in before.text
    assert machine.report("fix", "--python", env, "--yes")["verdict"] == "ready"
    machine.ongpu("fix", "--python", env, "--undo")
    source.rename(tmp_path / "moved")
    after = machine.doctor(env)
    assert after.errors == ["gpu-too-new"] and "ongpu" not in after.text


def test_fix_gives_deepspeed_the_nvcc_of_its_pytorch(machine, env, toolkit):
    env.torch().add("deepspeed", "0.20.4", {"deepspeed/__init__.py": ""})
    assert machine.doctor(env).codes == ["cuda-version-mismatch?"]
    assert machine.report("fix", "--python", env, "--yes").codes == []
    code = "import deepspeed, os; print(os.environ.get('CUDA_HOME')); os.system('g++')"
    assert machine.run(env.python, "-uc", code).stdout == f"{toolkit}\n#define __GNUC__ 12\n"
    machine.ongpu("fix", "--python", env, "--undo")
    assert machine.run(env.python, "-uc", code).stdout == "None\n#define __GNUC__ 14\n"
    assert not (env.prefix / ".ongpu").exists()


def test_story_3_an_nvcc_off_the_path_is_put_on_it(machine, env):
    fake_compilers(machine.gpu("K80", driver="375.66"), 12)
    fake_toolkit(machine.root / "usr/local/cuda", "7.5")
    env.add("pycuda", "2017.1", {"pycuda/__init__.py": ""})
    assert machine.report("fix", "--python", env, "--yes").codes == []
    assert "release 7.5" in machine.run(env.python, "-c", "import pycuda, os; os.system('nvcc -V')").stdout


@pytest.mark.parametrize(
    ("command", "settings", "isolated", "remedy"),
    [
        ("pip install ./ext", "", True, "add `--no-build-isolation`"),
        ("pip install --no-build-isolation ./ext", "", False, None),
        ("pip install other", "", True, None),
        ("uv add ./ext", "", True, 'no-build-isolation-package = ["ext"]'),
        ("uv sync", "workspace.members = ['ext']", True, "no-build-isolation-package"),
        ("uv sync", "sources.ext.path = 'ext'", True, "no-build-isolation-package"),
        ("uv add ./ext", "extra-build-dependencies.ext = ['torch==2.5.1']", True, None),
        ("uv sync", "no-build-isolation-package = ['ext']", False, None),
    ],
)
def test_an_isolated_build_of_an_extension_is_warned_of(tmp_path, monkeypatch, command, settings, isolated, remedy):
    (tmp_path / "ext").mkdir()
    (tmp_path / "ext/pyproject.toml").write_text("[build-system]\nrequires = ['setuptools', 'torch>=2']\n")
    (tmp_path / "pyproject.toml").write_text(f"[tool.uv]\n{settings}\n")
    monkeypatch.chdir(tmp_path)
    environment = Environment("python", "3.11", builds=[Build("torch", "PyTorch", "2.5.1", "torch", framework=True)])
    assert is_isolated(command.split(), {}) == isolated
    if isolated:
        warnings = isolation_warnings(command.split(), environment)
        assert [remedy in warning for warning in warnings] == ([True] if remedy else [])


def test_the_driver_here_does_not_limit_what_conda_forge_may_supply(monkeypatch):
    async def solve(*_, virtual_packages):
        offered.extend(package.name.normalized for package in virtual_packages)
        return []

    offered, driver = [], rattler.VirtualPackageOverrides(cuda=rattler.Override.string("12.2"))
    detected = rattler.VirtualPackage.detect(driver)
    monkeypatch.setattr(rattler.VirtualPackage, "detect", lambda: detected)
    monkeypatch.setattr(rattler, "solve", solve)
    conda_solve(["cuda-version=13.2"])
    assert "__glibc" in offered and "__cuda" not in offered
