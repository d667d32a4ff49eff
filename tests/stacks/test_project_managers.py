"""The real managers judge where their environments are found, and the edits and locks made for them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ongpu.install.indexes import Index
from ongpu.install.projects import change_project, project_lines
from ongpu.model.errors import InstallError
from ongpu.probe.kernels import find_kernel
from ongpu.probe.projects import owner_of
from ongpu.targets import this_machine
from tests.support.managers import program
from tests.support.project_files import (
    CASES,
    PIXI_ONE,
    POETRY,
    PROJECT,
    SOURCE,
    T4,
    TABLES,
    UV_INDEX,
    WORKSPACE,
)
from tests.support.projects import COMMANDS, PYTHON, examined, manage, prefix_of, publish, versions
from tests.support.wheels import tree

pytestmark = pytest.mark.stacks


def cured(manager, root, prefix, *sync, own_index=True):
    """The result, once the manager has accepted it and installed exactly what it foretold."""
    environment, errors, change = examined(prefix, own_index)
    assert errors == ["driver-too-old"]
    before, expected = tree(root.parent), versions(prefix)
    result = change_project(owner_of(prefix), change, environment, T4)
    print(result.diff, *result.notes, sep="\n")
    assert tree(root.parent) == before and versions(prefix) == expected
    for path, data in result.files.items():
        assert result.before[path] == path.read_bytes()
        path.write_bytes(data)
    manage(manager, root, *COMMANDS[manager][1])
    manage(manager, root, *COMMANDS[manager][0], *sync)
    assert {path: path.read_bytes() for path in result.files} == result.files
    expected |= {package.name: package.version for package in result.lock.add}
    for package in result.lock.remove:
        del expected[package.name]
    assert versions(prefix) == expected and not result.lock.outside
    assert expected["torch"] == ("2.14.1+cu126" if own_index else "2.10.0")
    assert examined(prefix)[1] == []
    return result


@pytest.mark.parametrize("own_index", [True, False], ids=["index", "default"])
@pytest.mark.parametrize("case", CASES)
def test_the_cure_survives_the_managers_sync(made, tmp_path, case, own_index):
    manager = case.split()[0]
    root = made(manager, CASES[case])
    manage(manager, root, *COMMANDS[manager][0])
    for name in ("helper", "unrelated"):
        publish(tmp_path / "indexes/simple", name, "2.0")
    prefix = prefix_of(root)
    result = cured(manager, root, prefix, own_index=own_index)
    assert [package.name for package in result.lock.remove] == ["runtime-cu13"]
    assert {package.name for package in result.lock.add} - {"torchvision"} == {"torch", "runtime-cu12"}
    assert versions(prefix)["helper"] == "1.0"
    torch = next(package for package in result.lock.add if package.name == "torch")
    assert torch.index_url.rstrip("/").endswith("/whl/cu126" if own_index else "/simple")
    if manager == "uv":
        options = ["--dry-run", "--python-platform", "macos", "--reinstall"]
        on_mac = subprocess.run([program("uv"), "sync", *options], capture_output=True, text=True).stderr
        assert "+ torch==2.14.1" in on_mac and "+ torch==2.14.1+cu126" not in on_mac
    elif "source" not in case:  # the other platforms keep the build that they had
        lock = owner_of(prefix).lock.read_text()
        assert (manager == "pixi" and "osx" not in lock) or "torch-2.14.1-py3" in lock


def test_of_conflicting_extras_only_the_one_in_use_changes(made):
    text = PROJECT + '[project.optional-dependencies]\nold = ["torch==2.10.0"]\nnew = ["torch>=2.14"]\n\n'
    text += '[tool.uv]\nconflicts = [[{ extra = "old" }, { extra = "new" }]]\n\n[tool.uv.sources]\n'
    root = made("uv", text + 'torch = [{ index = "cu130", extra = "new" }]\n' + UV_INDEX.format("cu130"))
    manage("uv", root, "sync", "--extra", "new")
    cured("uv", root, root / ".venv", "--extra", "new")
    manage("uv", root, "sync", "--locked", "--extra", "old")
    assert versions(root / ".venv")["torch"] == "2.10.0"


def test_a_detached_pixi_environment_changes_alone(made, tmp_path):
    text = PIXI_ONE + '[feature.gpu.pypi-dependencies]\ntrainer = "*"\n\n[environments]\ngpu = ["gpu"]\n'
    root = made("pixi", {"pixi.toml": text, ".pixi/config.toml": f'detached-environments = "{tmp_path}/far"'})
    manage("pixi", root, "install", "--all")
    prefix = Path(manage("pixi", root, "run", "-e", "gpu", "printenv", "CONDA_PREFIX").strip())
    assert prefix_of(root) == prefix.with_name("default")
    os.chdir(tmp_path)
    cured("pixi", root, prefix, "--all")
    assert "torch" not in versions(prefix_of(root)) and len(list((tmp_path / "far").iterdir())) == 1


def test_a_failure_has_the_managers_words_and_no_manager_leaves_the_edit(made, monkeypatch, tmp_path):
    publish(tmp_path / "indexes/simple", "strict", "1.0", ["torch>=2.14"])
    root = made("poetry", TABLES + 'strict = "*"\n' + SOURCE)
    manage("poetry", root, "sync")
    prefix = prefix_of(root)
    environment, _, change = examined(prefix, own_index=False)
    with pytest.raises(InstallError, match="`poetry lock` exited with code 1") as raised:
        change_project(owner_of(prefix), change, environment, T4)
    assert "strict" in raised.value.output
    monkeypatch.setenv("PATH", "/usr/bin")
    result = change_project(owner_of(prefix), change, environment, T4)
    assert result.manager_missing and list(result.files) == [root / "pyproject.toml"] and "2.10.0" in result.diff


@pytest.mark.parametrize("settings", ["", "[virtualenvs]\nin-project = true", "[virtualenvs]\npath = '{cache-dir}/x'"])
def test_poetry_has_its_environment_where_it_is_sought(made, settings):
    root = made("poetry", {"pyproject.toml": PROJECT + POETRY + SOURCE, "poetry.toml": settings})
    manage("poetry", root, "env", "use", str(Path(sys.base_prefix, "bin/python3")))
    assert str(prefix_of(root)) == manage("poetry", root, "env", "info", "--path").strip()


@pytest.mark.parametrize(("manager", "own_index"), [("conda", True), ("micromamba", False)])
def test_an_environment_made_anew_from_the_edited_file_is_cured(made, monkeypatch, tmp_path, manager, own_index):
    text = f"name: train\nchannels: [conda-forge]\ndependencies:\n- python={PYTHON}\n- pip\n- pip:\n  - torch>=2.14  # why\n  - -r more.txt\n"
    root = made(manager, {"environment.yml": text, "more.txt": "torchvision==0.29.1\n"})
    monkeypatch.setenv("CONDA_ENVS_PATH" if manager == "conda" else "MAMBA_ROOT_PREFIX", str(tmp_path / "conda"))
    monkeypatch.setenv("CONDA_PKGS_DIRS", str(tmp_path / "packages"))
    manage(manager, root, "env", "create", "-y", "-f", "environment.yml")
    prefix = prefix_of(root)
    assert str(prefix) in json.loads(manage(manager, root, "env", "list", "--json"))["envs"]
    environment, _, change = examined(prefix, own_index)
    result = change_project(owner_of(prefix), change, environment, T4)
    print(result.diff)
    assert result.lock is None and not result.manager_missing
    for path, data in result.files.items():
        path.write_bytes(data)
    shutil.rmtree(prefix)
    manage(manager, root, "env", "create", "-y", "-f", "environment.yml")
    wanted = {"torch": "2.14.1+cu126", "torchvision": "0.29.1+cu126"} if own_index else {"torchvision": "0.25.0"}
    assert versions(prefix).items() >= (wanted | {"helper": "1.0"}).items() and examined(prefix)[1] == []


@pytest.mark.parametrize("manager", ["uv", "poetry", "pixi", "micromamba"])
def test_lines_from_nothing_install_the_build(made, monkeypatch, tmp_path, manager):
    made(manager, {})
    kind = "conda" if manager == "micromamba" else manager
    text = project_lines(
        kind, ["torch==2.14.1+cu126", "torchvision", "unrelated"], Index("torch", "cu126"), PYTHON, [], "x86_64"
    )
    print(text)
    files = {
        "uv": {"pyproject.toml": text.replace("[project]", '[project]\nname = "a"\nversion = "1"')},
        "poetry": {"pyproject.toml": POETRY + text + SOURCE},
        "pixi": {"pixi.toml": text.replace('channels = ["conda-forge"]\n', WORKSPACE) + '[pypi-options]\nindex-url = "URL/simple"'},
        "conda": {"environment.yml": text},
    }  # fmt: skip
    root = made(manager, files[kind])
    monkeypatch.setenv("MAMBA_ROOT_PREFIX", str(tmp_path / "conda"))
    manage(manager, root, *(COMMANDS[manager][0] if kind != "conda" else ["create", "-y", "-p", "./env", "-f", "environment.yml"]))  # fmt: skip
    wanted = {"torch": "2.14.1+cu126", "torchvision": "0.29.1+cu126", "helper": "1.0", "unrelated": "1.0"}
    assert versions(prefix_of(root)).items() >= wanted.items()


def test_jupyter_starts_what_is_found(made, monkeypatch):
    root, python = made("jupyter", {}), program("jupyter").with_name("python")
    monkeypatch.setenv("OUTER", "/outer")
    install = [python, "-m", "ipykernel", "install", "--user", "--name", "Mine", "--env", "INNER", "${OUTER}/in"]
    subprocess.run(install, check=True, capture_output=True)
    ask = "import sys, jupyter_client as j; m = j.KernelManager(kernel_name=sys.argv[1]); c, o = m.pre_start_kernel(); print(c[0], o['env'].get('INNER'))"
    for name in ("python3", "mine"):
        kernel = find_kernel(this_machine(), name)
        answer = subprocess.run([python, "-c", ask, name], cwd=root, capture_output=True, text=True, check=True).stdout
        assert answer.split() == [kernel.python, str(kernel.variables.get("INNER"))]
