"""`fix` in a project changes the project too, and takes all of it back. Real uv manages it."""

import json
import os
import re
import shutil
import sys

import pytest

from ongpu.install.journal import Journal
from tests.support.kills import INTERRUPTED
from tests.support.project_files import CASES, PROJECT, SOURCE, TABLES
from tests.support.projects import in_project, manage, prefix_of, publish_cuda_twins, versions
from tests.support.wheels import as_planned, installed, tree, uv_pip


@pytest.fixture
def root(made, machine):
    root = made("uv", CASES["uv"])
    manage("uv", root, "sync")
    in_project(machine, "uv")
    return root


def test_the_fix_outlasts_a_sync_and_undo_needs_no_network(machine, root):
    before, packages = tree(root), installed(root / ".venv")
    shown = machine.ongpu("fix", "--dry-run", cwd=root).stderr
    assert '-    "torch>=2.2",  # why' in shown and "Writes   pyproject.toml and uv.lock" in shown
    assert tree(root) == before
    report = machine.report("fix", "--yes", cwd=root)
    assert report["verdict"] == "ready"
    assert report["plan"]["project"]["files"] == [str(root / "pyproject.toml"), str(root / "uv.lock")]
    assert installed(root / ".venv") == as_planned(packages, report["plan"])
    fixed = tree(root)
    manage("uv", root, "sync", "--locked")
    assert tree(root) == fixed and versions(root / ".venv")["torch"] == "2.14.1+cu126"
    assert machine.set(UV_OFFLINE=1).report("fix", "--undo", cwd=root)["undone"]
    assert tree(root) == before


def test_undo_keeps_the_users_later_edits_and_says_how_to_give_them_up(machine, root):
    before = tree(root)
    machine.report("fix", "--yes", cwd=root)
    with open(root / "pyproject.toml", "a") as file:
        file.write("# mine\n")
    edited = tree(root)
    refused = machine.ongpu("fix", "--undo", cwd=root)
    assert refused.returncode == 2 and "has been changed since that fix" in refused.stderr and tree(root) == edited
    shutil.copy(refused.stderr.split("copy `")[1].partition("`")[0], root / "pyproject.toml")
    assert machine.report("fix", "--undo", cwd=root)["undone"] and tree(root) == before


def test_undo_leaves_no_file_of_a_reinstall(machine, root):
    before = tree(root)
    machine.report("fix", "--yes", cwd=root)
    manage("uv", root, "sync", "--reinstall-package", "torch", "--compile-bytecode")
    (folder,) = root.glob(".venv/lib/*/site-packages/torch-*.dist-info")
    (folder / "of-another-installer.json").write_text("{}")
    assert machine.report("fix", "--undo", cwd=root)["undone"] and tree(root) == before


def test_a_kill_around_the_projects_files_loses_nothing(machine, root):
    before = tree(root)
    machine.report("fix", "--yes", cwd=root)
    (journal,) = Journal.all(root / ".venv")
    moves = len(journal.record.moves)
    assert json.loads((journal.folder / "journal.json").read_text())["version"] == 2
    machine.report("fix", "--undo", cwd=root)
    half_written = 0
    # The last renames: the journal once more, the manifest, the lock, and the journal's end.
    for step in range(moves + 7, moves + 20):
        killed = machine.run(sys.executable, "-c", INTERRUPTED, step, "SIGKILL", "fix", "--yes", cwd=root)
        if killed.returncode == 0:
            break
        changed = [name for name in ("pyproject.toml", "uv.lock") if (root / name).read_bytes() != before[name]]
        half_written += changed == ["pyproject.toml"]
        machine.report("fix", "--undo", cwd=root)
        assert tree(root) == before
    assert half_written == 1


def test_frozen_pins_of_the_old_cuda_follow(machine, made, tmp_path):
    publish_cuda_twins(tmp_path / "indexes")
    pins = '"torch==2.14.1", "nvidia-nccl-cu13==2.29.3", "cuda-bindings==13.0", "helper==1.0"'
    root = made("uv", f"{PROJECT}dependencies = [{pins}]\n")
    manage("uv", root, "sync")
    assert in_project(machine, "uv").report("fix", "--yes", cwd=root)["verdict"] == "ready"
    fixed = tree(root)
    manage("uv", root, "sync", "--locked")
    assert (
        tree(root) == fixed and next(root.glob(".venv/lib/*/site-packages/nvidia/nccl/for.txt")).read_text() == "12.6"
    )
    assert versions(root / ".venv")["cuda-bindings"] == "12.6" and '"helper==1.0"' in fixed["pyproject.toml"].decode()


def test_the_locks_hashes_are_enforced(machine, made, tmp_path):
    root = made("uv", f'{PROJECT}dependencies = ["torch==2.10.0"]\n')
    manage("uv", root, "sync", "--link-mode=copy")
    lock = (root / "uv.lock").read_text()
    (root / "uv.lock").write_text(
        re.sub(r'(torch-2.10.0-py3-none-any.whl")[^}]*', rf'\1, hash = "sha256:{"0" * 64}" ', lock)
    )
    next(root.glob(".venv/lib/*/site-packages/torch/lib/*.so")).unlink()
    before = tree(root)
    report = in_project(machine, "uv").report("fix", "--yes", cwd=root)
    assert "install-failed" in report.errors and "sha256:0000" in json.dumps(report) and tree(root) == before


def test_no_project_leaves_the_files_alone(machine, root):
    files = {name: (root / name).read_bytes() for name in ("pyproject.toml", "uv.lock")}
    report = machine.report("fix", "--yes", "--no-project", cwd=root)
    assert report["verdict"] == "ready" and report["plan"]["project"] is None
    assert {name: (root / name).read_bytes() for name in files} == files


def test_a_project_that_cannot_be_locked_is_left_whole(machine, root):
    with open(root / "pyproject.toml", "a") as file:
        file.write('[tool.uv]\nconstraint-dependencies = ["runtime-cu12>5"]\n')
    before = tree(root)
    report = machine.report("fix", "--yes", cwd=root)
    assert "install-failed" in report.errors and "--no-project" in json.dumps(report) and tree(root) == before


def test_offline_a_dry_run_still_shows_the_edit(machine, root, tmp_path):
    machine.set(UV_OFFLINE=1, UV_CACHE_DIR=tmp_path / "empty", ONGPU_TORCH_INDEX="http://127.0.0.1:1")
    plan = machine.report("fix", "--dry-run", cwd=root)["plan"]
    assert not plan["resolved"] and "torch==2.10.0" in plan["project"]["diff"]


def test_without_its_manager_the_environment_is_fixed_and_the_edit_is_printed(machine, made):
    root = made("uv", TABLES + 'torch = "^2.14"\n' + SOURCE)
    (root / "poetry.lock").write_text("")
    manage("uv", root.parent, "venv", root / ".venv")
    assert uv_pip(root / ".venv", "install", "--default-index", os.environ["UV_DEFAULT_INDEX"], "torch").returncode == 0
    manifest = (root / "pyproject.toml").read_bytes()
    done = in_project(machine, "uv").set(PATH="/nowhere").ongpu("fix", "--yes", cwd=root)
    assert done.returncode == 0 and "the next `poetry install` will undo this fix" in done.stderr
    assert '-torch = "^2.14"' in done.stderr and (root / "pyproject.toml").read_bytes() == manifest
    assert versions(prefix_of(root))["torch"] == "2.14.1+cu126"


def test_a_python_that_is_merely_on_path_is_not_changed_for_a_project(machine, env):
    (machine.home / "pyproject.toml").write_text(PROJECT)
    (machine.home / "uv.lock").write_text("")
    done = machine.set(PATH=env.torch(cuda=None).prefix / "bin").ongpu("fix", "--yes")
    assert done.returncode == 2 and "uv sync" in done.stderr


@pytest.mark.parametrize(
    ("manager", "line"),
    [("uv", "[[tool.uv.index]]"), ("poetry", "[[tool.poetry.source]]"), ("pixi", "linux-64"), ("conda", "- pip:")],
)
def test_emit_writes_each_managers_lines(machine, manager, line):
    done = machine.ongpu("setup", "torch==2.14.1", "torchvision", "--gpu", "T4", "--driver", "535", "--emit", manager)
    assert done.returncode == 0 and line in done.stdout and "cu126" in done.stdout and "0.29.1" in done.stdout


def test_emit_refuses_to_write_a_secret_into_a_project(machine):
    done = machine.ongpu("setup", "torch", "a @ https://me:hunter2@127.0.0.1:1/a-1-py3-none-any.whl", "--emit", "uv")
    assert done.returncode == 2 and "--emit requirements" in done.stderr and "hunter2" not in done.stdout + done.stderr


def test_outside_a_project_a_damaged_labelled_build_comes_from_its_own_index(machine, root):
    machine.report("fix", "--yes", cwd=root)
    next(root.glob(".venv/lib/*/site-packages/torch/lib/*.so")).unlink()
    assert machine.report("fix", "--yes", "--no-project", cwd=root)["verdict"] == "ready"
    assert versions(root / ".venv")["torch"] == "2.14.1+cu126"


def test_the_projects_own_package_is_not_said_to_break(machine, root):
    site = next(root.glob(".venv/lib/*/site-packages"))
    wheel_info = site / "my_app-1.dist-info"
    wheel_info.mkdir()
    (wheel_info / "METADATA").write_text(
        f"Name: My_App\nVersion: 1\nRequires-Dist: torch==={versions(root / '.venv')['torch']}\n"
    )
    plan = machine.report("fix", "--dry-run", cwd=root)["plan"]
    assert plan["resolved"] and plan["warnings"] == []
