"""Which interpreter a project stands for, and which project owns an environment. The real managers: stacks/."""

import json
from pathlib import Path

import pytest

from ongpu.model.errors import InputError
from ongpu.probe.discovery import find_environments
from ongpu.probe.interpreter import choose
from ongpu.probe.projects import owner_of
from ongpu.targets.folder import RootFolder
from tests.support.environments import Environment

UV = {"p/pyproject.toml": "[project]\nname = 'p'\n", "p/uv.lock": ""}
POETRY = {"p/pyproject.toml": "[tool.poetry]\nname = 'My_App'\n"}
PIXI = {"p/pixi.toml": "[workspace]\n[environments]\ngpu = ['gpu']\n"}
WORKSPACE = {
    "p/pyproject.toml": "[tool.uv.workspace]\nmembers = ['libs/*']\nexclude = ['libs/old']\n",
    "p/libs/a/pyproject.toml": "[tool.uv.sources]\n",
    "p/libs/old/pyproject.toml": "[tool.uv.sources]\n",
}
HASHED = "my-app-ANdLrxTq"  # as Poetry names the environments of My_App in /p
CACHE = "root/.cache/pypoetry/virtualenvs"


def conda_file(text):
    return {"p/environment.yml": f"{text}\ndependencies:\n  - python\n"}


@pytest.fixture
def disk(tmp_path):
    def made(files, prefixes=(), here="/p", **variables):
        files = dict(files)
        for prefix in [*prefixes, "usr"]:
            files[f"{prefix}/bin/python"] = ""
            if "conda" in prefix or "mamba" in prefix or "envs/" in prefix:
                files[f"{prefix}/conda-meta/history"] = ""
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
            (tmp_path / name).chmod(0o755)
        (tmp_path / here[1:]).mkdir(parents=True, exist_ok=True)
        return RootFolder(tmp_path, variables, here)

    return made


@pytest.mark.parametrize(
    ("files", "prefixes", "variables"),
    [
        (UV, ["p/.venv"], {}),
        (UV, ["p/e", "p/.venv"], {"UV_PROJECT_ENVIRONMENT": "e"}),
        (UV, ["srv/e"], {"UV_PROJECT_ENVIRONMENT": "/srv/e"}),
        ({**UV, "p/pyproject.toml": "not [toml"}, ["p/.venv"], {}),
        (UV, ["p/.venv", "conda"], {"CONDA_PREFIX": "/conda", "CONDA_DEFAULT_ENV": "base"}),
        (POETRY, ["p/.venv", f"{CACHE}/{HASHED}-py3.11"], {}),
        (POETRY, [f"{CACHE}/{HASHED}-py3.11", f"{CACHE}/{HASHED}-py3.9", f"{CACHE}/my-app-AAAAAAAA-py3.12"], {}),
        (
            {**POETRY, f"{CACHE}/envs.toml": f"[{HASHED}]\nminor = '3.9'"},
            [f"{CACHE}/{HASHED}-py3.9", f"{CACHE}/{HASHED}-py3.11"],
            {},
        ),
        (
            {**POETRY, "p/poetry.toml": "[virtualenvs]\nin-project = false\npath = '{cache-dir}/v'"},
            [f"c/v/{HASHED}-py3.11", "p/.venv"],
            {"POETRY_CACHE_DIR": "/c"},
        ),
        ({**POETRY, "root/.config/pypoetry/config.toml": "virtualenvs.path = '~/v'"}, [f"root/v/{HASHED}-py3.11"], {}),
        (PIXI, ["p/.pixi/envs/default", "p/.pixi/envs/gpu"], {}),
        (PIXI, ["p/.pixi/envs/gpu", "p/.pixi/envs/gone"], {}),
        ({"p/pyproject.toml": "\ufeff[tool.pixi.workspace]\r\n"}, ["p/.pixi/envs/default"], {}),
        (conda_file("name: train # ours\nprefix: /old/envs/x"), ["root/miniforge3/envs/train", "old/envs/x"], {}),
        (conda_file('\ufeff"name": "train"\r'), ["mamba/envs/train"], {"MAMBA_ROOT_PREFIX": "/mamba"}),
        (conda_file("name: train"), ["c/envs/train", "root/.conda/envs/train"], {"CONDA_EXE": "/c/bin/conda"}),
        (conda_file("name: t") | {"root/.condarc": "envs_dirs:\n# big\n- $BIG/conda\n"}, ["b/conda/t"], {"BIG": "/b"}),
        (conda_file("name: t") | {"root/.conda/environments.txt": "/x/envs/t\n"}, ["x/envs/t"], {}),
        (conda_file("name: null\nprefix: ./conda"), ["p/conda"], {}),
        (conda_file("name: train"), ["p/.conda"], {}),
        ({**UV, **conda_file("name: t")}, ["root/.conda/envs/t"], {}),
    ],
)
def test_the_projects_environment_is_chosen_owned_and_surveyed(disk, files, prefixes, variables):
    python = f"/{prefixes[0]}/bin/python"
    target = disk(files, prefixes, "/p/src/deep", **variables)
    path, reason = choose(None, target)
    assert str(path) == python and "project in /p" in reason
    assert str(owner_of(f"/{prefixes[0]}", target).root) == "/p"
    assert owner_of("/usr", target) is None
    assert python in map(str, find_environments(target))
    path, reason = choose("/p", disk(files, prefixes, "/elsewhere", **variables))
    assert str(path) == python and reason.startswith("as asked: ")


def test_a_member_of_a_workspace_has_the_roots_environment(disk):
    target = disk(WORKSPACE, ["p/.venv"], "/p/libs/a")
    assert str(choose(None, target)[0]) == "/p/.venv/bin/python"
    assert list(map(str, owner_of("/p/.venv", target).members)) == ["/p/libs/a/pyproject.toml"]
    with pytest.raises(InputError, match="the uv project in /p/libs/old has no environment yet"):
        choose("/p/libs/old", target)


@pytest.mark.parametrize("variable", ["VIRTUAL_ENV", "CONDA_PREFIX"])
def test_an_activated_environment_wins_and_the_projects_is_named(disk, variable):
    target = disk(UV, ["p/.venv", "other"], **{variable: "/other"})
    path, reason = choose(None, target)
    assert str(path) == "/other/bin/python" and reason.endswith("the uv project in /p has its own: --python /p")
    assert owner_of("/other", target) is None
    assert ";" not in choose(None, disk(UV, **{variable: "/p/.venv"}))[1]


@pytest.mark.parametrize(
    ("files", "command"),
    [(UV, "uv sync"), (POETRY, "poetry install"), (PIXI, "pixi install"), (conda_file("name: t"), "conda env create")],
)
def test_a_project_without_an_environment(disk, files, command):
    path, reason = choose(None, disk(files))
    assert str(path) == "/usr/bin/python" and f"has no environment yet: run `{command}" in reason
    for given, target in (("/p", disk(files)), (None, disk(files, PATH="/none"))):
        with pytest.raises(InputError, match="has no environment yet") as raised:
            choose(given, target)
        assert command in raised.value.hint


def test_a_venv_that_no_manager_keeps_is_found_and_has_no_owner(disk):
    target = disk({"p/pyproject.toml": "[tool.uv.pip]\n", "p/environment.yml": "stage: 1"}, ["p/.venv"], "/p/src")
    assert str(choose(None, target)[0]) == str(choose("/p", target)[0]) == "/p/.venv/bin/python"
    assert owner_of("/p/.venv", target) is None


def test_a_nearer_venv_comes_before_a_project_above(disk):
    assert choose(None, disk(UV, ["p/.venv", "p/try/.venv"], "/p/try"))[1].startswith(".venv in this folder")


def test_a_folder_named_venv_is_taken_when_its_parent_is_named(disk):
    target = disk({}, ["p/venv", "q/venv", "q/.venv"])
    assert choose("/p", target)[0] == Path("/p/venv/bin/python")
    assert choose("/q", target)[0] == Path("/q/.venv/bin/python")


def test_no_interpreter_is_taken_from_a_folder_that_anyone_may_write_to(disk, tmp_path):
    target = disk(UV, ["p/.venv"], "/p/mine")
    (tmp_path / "p").chmod(0o1777)
    assert choose(None, target)[1] == "the first on PATH"


@pytest.mark.parametrize(("settings", "manager"), [("uv = 0.9\n", "uv"), ("virtualenv = 20\n", "poetry")])
def test_of_two_managers_the_one_that_made_the_environment_owns_it(disk, settings, manager):
    target = disk({**UV, "p/poetry.lock": "", "p/.venv/pyvenv.cfg": settings}, ["p/.venv"], "/elsewhere")
    assert owner_of("/p/.venv", target).manager == manager


def test_the_owner_of_an_environment_that_lies_elsewhere(disk, tmp_path):
    hashed = f"{CACHE}/{HASHED}-py3.11"
    files = {**POETRY, f"{hashed}/lib/python3.11/site-packages/my_app.pth": "/p\n", "q/.pixi/x": ""}
    files |= {"q/pixi.toml": PIXI["p/pixi.toml"]}
    files |= {"far/envs/gpu/conda-meta/pixi": json.dumps({"manifest_path": "/q/pixi.toml"})}
    target = disk(files, [hashed, "far/envs/gpu", "far/envs/default"], "/elsewhere")
    (tmp_path / "q/.pixi/envs").symlink_to("/far/envs")
    assert owner_of(f"/{hashed}", target).manager == "poetry"
    owner = owner_of("/far/envs/gpu", target)
    assert (str(owner.lock), owner.environment) == ("/q/pixi.lock", "gpu")


@pytest.mark.parametrize("library", ["lib/python3.11", "Lib"])
@pytest.mark.parametrize(("installer", "owned"), [("Poetry 2.1.0", True), ("pip", False)])
def test_an_active_environment_is_poetrys_once_it_has_installed_there(disk, installer, owned, library):
    files = {**POETRY, f"e/{library}/site-packages/a-1.dist-info/INSTALLER": installer}
    files["p/poetry.lock"] = "[[package]]\nname = 'a'\nversion = '1'\n"
    assert bool(owner_of("/e", disk(files, ["e"], VIRTUAL_ENV="/e"))) == owned


def test_doctor_and_run_in_a_project(machine, healthy):
    root = machine.home / "p"
    Environment(root / ".venv").torch(cuda=None)
    for name, text in UV.items():
        (machine.home / name).write_text(text)
    (root / "src").mkdir()
    report = machine.report("doctor", cwd=root / "src")
    assert report.codes == ["cpu-only-build"] and f"of the uv project in {root}" in report["context"][0]
    (root / "uv").write_text("#!/bin/sh\n")
    (root / "uv").chmod(0o755)
    done = machine.set(VIRTUAL_ENV=healthy).ongpu("run", "--", "./uv", "run", "train.py", cwd=root)
    assert "cpu-only-build" in done.stderr and "assumed" not in done.stderr


def test_a_folder_named_venv_is_pointed_out_and_not_taken(machine):
    Environment(machine.home / "venv").torch()
    report = machine.report("doctor")
    assert report["python"]["path"].startswith("/usr/bin/") and "--python venv" in report["context"][0]


def test_commands_by_hand_say_that_a_projects_sync_undoes_them(machine):
    root = machine.home / "p"
    inside, outside = (Environment(folder).torch(cuda=None) for folder in (root / ".venv", machine.home / "other"))
    for name, text in UV.items():
        (machine.home / name).write_text(text)
    for asked, is_said in (([], True), (["--python", inside.python], True), (["--python", outside.python], False)):
        remedy = machine.report("doctor", *asked, cwd=root)["findings"][0]["remedy"]
        assert ("uv's next sync undoes it" in remedy["by_hand"]["text"]) == is_said
