"""`fix` changes a project only where it is the fault, and only the project that the environment belongs to."""

import json
import shutil
from pathlib import Path

import pytest

from ongpu.install.indexes import Index
from ongpu.install.journal import Journal
from ongpu.install.parts import Parts
from ongpu.install.planner import Change
from ongpu.install.project_files import FileEdit
from ongpu.install.projects import change_project
from ongpu.install.request import parse
from ongpu.model.errors import InputError
from ongpu.model.projects import Project
from ongpu.model.snapshot import Environment, Package
from ongpu.probe.projects import owner_of, syncing_project
from ongpu.targets.folder import RootFolder
from ongpu.workflows.undo import undo_fixes
from tests.support.project_files import CASES, PROJECT, T4
from tests.support.projects import in_project, manage, publish, versions
from tests.support.wheels import tree, uv_pip

CU126 = Change(Parts(["torch==2.14.1+cu126"], index=Index("torch", "cu126")), ["torch"])
LLAMA = "https://example.com/llama-cpp-python/whl"
SITE = "lib/python3.11/site-packages"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)


def synced(made, machine, text):
    root = made("uv", text)
    manage("uv", root, "sync")
    in_project(machine, "uv")
    return root


def project_files(root):
    return [(root / name).read_bytes() for name in ("pyproject.toml", "uv.lock")]


def fixed(prefix, *paths):
    prefix.mkdir(parents=True)
    for path in paths:
        write(path.parent, {path.name: "before"})
    journal = Journal.begin(prefix, ["edits"])
    journal.edit_project([FileEdit(path, b"before", b"after") for path in paths], "uv sync")
    journal.finish()


def test_undo_in_a_copied_or_moved_project_changes_that_one(made, machine):
    root = synced(made, machine, CASES["uv"])
    before = project_files(root)
    machine.report("fix", "--yes", cwd=root)
    after = tree(root)
    copy = shutil.copytree(root, root.with_name("copy"), symlinks=True)
    assert machine.report("fix", "--undo", cwd=copy)["undone"]
    assert project_files(copy) == before and tree(root) == after
    moved = root.rename(root.with_name("moved"))
    assert machine.report("fix", "--undo", cwd=moved)["undone"] and project_files(moved) == before


@pytest.mark.parametrize("place", ["envs/train", "app/.venv"])
def test_a_copy_of_the_environment_alone_leaves_the_project_and_says_so(tmp_path, place):
    prefix, manifest = tmp_path / place, tmp_path / "app/pyproject.toml"
    fixed(prefix, manifest)
    lines = undo_fixes(shutil.copytree(prefix, prefix.with_name("spare")), last=True, dry_run=False)
    assert manifest.read_text() == "after" and str(prefix) in lines[1] and "pyproject.toml` stay" in lines[1]
    assert len(undo_fixes(prefix, last=True, dry_run=False)) == 1 and manifest.read_text() == "before"


def test_a_project_that_left_its_environment_is_called_gone(tmp_path):
    fixed(tmp_path / "envs/train", tmp_path / "app/environment.yml")
    (tmp_path / "app").rename(tmp_path / "moved")
    with pytest.raises(InputError, match="is gone"):
        undo_fixes(tmp_path / "envs/train", last=True, dry_run=False)


def test_a_stored_journal_of_version_2(tmp_path):
    stored = (Path(__file__).parent / "fixtures/journal-v2.json").read_text()
    write(tmp_path, {"pyproject.toml": "after", ".venv/bin/added": ""})
    write(tmp_path / ".venv/.ongpu/fix-1-7", {"journal.json": stored, "project/0.before": "before", "project/0.after": "after"})  # fmt: skip
    assert undo_fixes(tmp_path / ".venv", last=True, dry_run=False) == [
        "Undid the fix that adds a file",
        "That fix was made in `/old/app/.venv`, so its edits of `/old/shared.txt` stay",
    ]
    assert (tmp_path / "pyproject.toml").read_text() == "before" and not (tmp_path / ".venv/bin/added").exists()


def test_a_damaged_build_comes_again_from_the_locked_index(made, machine):
    root = synced(made, machine, CASES["uv source"].replace("cu130", "cu126"))
    manifest = root / "pyproject.toml"
    manifest.write_text(manifest.read_text().replace('["torch",', '["unrelated", "torch",'))  # the lock is stale
    before = project_files(root)
    (library,) = root.glob(".venv/lib/*/site-packages/torch/lib/*.so")
    library.unlink()
    assert machine.report("fix", "--yes", cwd=root)["verdict"] == "ready"
    assert library.exists() and versions(root / ".venv")["torch"] == "2.14.1+cu126" and project_files(root) == before


def test_a_healthy_lock_is_not_blamed_for_a_build_installed_by_hand(made, machine):
    root = synced(made, machine, PROJECT + 'dependencies = ["torch==2.10.0"]\n')
    manifest = root / "pyproject.toml"
    manifest.write_text(manifest.read_text().replace("==2.10.0", ""))  # only the lock holds it now
    assert uv_pip(root / ".venv", "install", "torch==2.14.1").returncode == 0
    before = tree(root)
    done = machine.ongpu("fix", "--yes", cwd=root)
    assert (
        done.returncode == 2 and "is out of sync" in done.stderr and "uv sync" in done.stderr and tree(root) == before
    )
    manage("uv", root, "sync")
    assert machine.report("doctor", cwd=root).codes == []


def edited_pip_lines(folder, lines, torch):
    manifest = folder / "environment.yml"
    write(folder, {manifest.name: "dependencies:\n- pip:\n  - -r r.txt\n", "r.txt": "\n".join(lines) + "\n"})
    packages = [Package("torch", torch), Package("llama-cpp-python", "0.3")]
    environment = Environment("python", "3.11.7", str(folder / "env"), packages=packages)
    result = change_project(Project("conda", manifest, None, None), CU126, environment, platform=T4)
    return result.files[folder / "r.txt"].decode().splitlines()


@pytest.mark.parametrize("lines", [["torch==2.10.0"], ["torch<2.11"], ["torch", "torchvision==0.25.0"]])
def test_a_pin_that_fits_is_not_the_fault(tmp_path, lines):
    with pytest.raises(InputError, match="is out of sync") as raised:
        edited_pip_lines(tmp_path, lines, "2.14.1")
    assert "conda env update" in raised.value.hint


@pytest.mark.parametrize("pin", ["torch==2.12.0", "torch==2.10.0+cpu", "torch==2.10.0+cu130"])
def test_a_pin_that_cannot_work_either_is_changed(tmp_path, pin):
    assert edited_pip_lines(tmp_path, [pin], "2.14.1")[-1].startswith("torch==2.14.1+cu126;")


@pytest.mark.parametrize(
    ("torch", "kept", "gone"),
    [
        ("2.14.1", ["https://a.example/whl/cu124", f"{LLAMA}/cpu"], []),
        ("2.14.1+cu130", [f"{LLAMA}/cu130"], []),
        ("2.14.1+cu130", [f"{LLAMA}/cu130"], ["https://a.example/whl/cu130"]),
        ("2.14.1+cu130", ["https://a.example/whl/cu130"], ["https://download.pytorch.org/whl/cu130"]),
        ("2.14.1", ["https://mirror.example/whl-more/cpu"], ["https://mirror.example/whl/cpu/"]),
    ],
)
def test_only_the_frameworks_own_index_goes(tmp_path, monkeypatch, torch, kept, gone):
    monkeypatch.setenv("ONGPU_TORCH_INDEX", "https://me:secret@mirror.example/whl")
    lines = edited_pip_lines(tmp_path, [*(f"--extra-index-url {url}" for url in kept + gone), "torch"], torch)
    assert [line.split()[1] for line in lines if line.startswith("--")] == kept


@pytest.mark.parametrize("label", ["cpu", "cu124"])
def test_another_packages_index_does_not_choose_setups_build(tmp_path, label):
    write(tmp_path, {"r.txt": f"--extra-index-url {LLAMA}/{label}\nllama-cpp-python\ntorch\n"})
    request = parse([], [tmp_path / "r.txt"])
    assert not request.cuda and not request.indexed and f"--extra-index-url {LLAMA}/{label}" in request.others


@pytest.mark.parametrize(
    ("declared", "locked", "origin", "is_owner"),
    [
        ('a = "*"', {"a": "1"}, "file:///other", True),
        ('b = "*"', {"b": "1"}, "file:///other", False),
        ('a = "*"', {"a": "2"}, "file:///other", False),
        ('a = "*"\nb = "*"', {"a": "1", "b": "1"}, "file:///other", False),
        ('b = "*"', {}, "file:///my%20app", True),
    ],
)
def test_an_active_environment_is_a_poetry_projects_only_on_evidence(tmp_path, declared, locked, origin, is_owner):
    lock = "".join(f'[[package]]\nname = "{name}"\nversion = "{version}"\n' for name, version in locked.items())
    write(tmp_path / "my app", {"pyproject.toml": f"[tool.poetry.dependencies]\n{declared}", "poetry.lock": lock})
    metadata = {"INSTALLER": "Poetry 2.1.0", "direct_url.json": json.dumps({"url": origin})}
    write(tmp_path / "e" / SITE / "a-1.dist-info", metadata)
    write(tmp_path, {"e/bin/python": ""})
    assert bool(owner_of("/e", RootFolder(tmp_path, {"VIRTUAL_ENV": "/e"}, "/my app"))) == is_owner


@pytest.mark.parametrize(
    ("conda", "pip", "is_owner"),
    [("conda-forge::numpy=2", "Torch>=2  # why\nmlx; os_name == 'x'", True), ("r-base", "torch", False), ("numpy", "jax", False)],
)  # fmt: skip
def test_a_conda_environment_needs_more_than_the_same_name(tmp_path, conda, pip, is_owner):
    text = f"name: train\ndependencies:\n- python=3.11\n- {conda}\n- pip:\n  - -r r.txt\nchannels:\n- other\n"
    write(tmp_path / "p", {"environment.yml": text, "r.txt": pip})
    contents = ["bin/python", "conda-meta/numpy-2.0-py_0.json", f"{SITE}/torch-2.5.1.dist-info/METADATA"]
    write(tmp_path / "root/.conda/envs/train", dict.fromkeys(contents, ""))
    assert bool(owner_of("/root/.conda/envs/train", RootFolder(tmp_path, {}, "/p"))) == is_owner


@pytest.mark.parametrize(
    ("lock", "prefix", "manager"),
    [("uv.lock", "/p/.venv", "uv"), ("poetry.lock", "/p/.venv", "poetry"), ("uv.lock", "/p/mine", None), ("x", "/p/.venv", None)],
)  # fmt: skip
def test_which_folders_a_manager_will_sync(tmp_path, lock, prefix, manager):
    write(tmp_path / "p", {"pyproject.toml": PROJECT, lock: ""})
    project = syncing_project(Path(prefix), RootFolder(tmp_path, {}, "/"))
    assert (project and project.manager) == manager


def test_setup_warns_that_the_projects_manager_will_undo_it(made, machine, tmp_path):
    publish(tmp_path / "indexes/simple", "pip", "25.0")
    root = made("uv", CASES["uv"])
    manage("uv", root, "lock")
    in_project(machine, "uv")
    for option in ("--dry-run", "--yes"):
        report = machine.report("setup", "-r", "pyproject.toml", "--no-verify", option, cwd=root)
        (warning,) = [finding for finding in report["findings"] if "can undo this setup" in finding["summary"]]
        assert warning["severity"] == "warning" and "--emit uv" in json.dumps(warning) and not report.errors
