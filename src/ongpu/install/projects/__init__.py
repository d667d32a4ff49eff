"""The back end for projects: a change as an edit of the project's files and a new lock. It needs the `setup` extra.

Nothing here writes to the user's files or environment. `install/project_resolution.py` is its caller.
"""

import os
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from tomlkit.exceptions import TOMLKitError

from ongpu.install.choose import Platform
from ongpu.install.indexes import Index
from ongpu.install.planner import Change
from ongpu.install.projects import conda_specs, documents, locks, out_of_sync, pixi, poetry, ranges, uv
from ongpu.install.projects.locks import LockedPackage, LockedPackages
from ongpu.install.projects.markers import scope_for
from ongpu.install.projects.pins import ProjectFix, pins_of, public_url
from ongpu.install.projects.scratch import scratch_copy
from ongpu.model.errors import InputError
from ongpu.model.names import required_name
from ongpu.model.projects import Manager, Project
from ongpu.model.secrets import masked
from ongpu.model.snapshot import Environment
from ongpu.model.systems import conda_platform

__all__ = ["LockChange", "LockedPackage", "ProjectChange", "change_project", "project_lines"]


def _edit_conda(project: Project, fix: ProjectFix) -> dict[Path, str]:
    from ongpu.install.projects import conda  # its YAML parser is a slow import, and `doctor --lock` comes here too

    return conda.edit(project, fix)


_EDITORS = {"uv": uv.edit, "poetry": poetry.edit, "pixi": pixi.edit, "conda": _edit_conda}
_READERS = {"uv": uv.locked, "poetry": poetry.locked, "pixi": pixi.locked}
_LOCKERS = {
    "uv": (uv.program, uv.relock),
    "poetry": (poetry.program, poetry.relock),
    "pixi": (pixi.program, pixi.relock),
}


class LockChange(NamedTuple):
    """What takes the environment to the new lock. Install it without dependencies: it is complete."""

    add: list[LockedPackage]  # new, moved, or among the change's `remove` and so to be installed again
    remove: list[LockedPackage]  # installed, and locked no longer
    outside: list[str]  # the change's wheels that the project does not have, such as a companion installed by hand


class ProjectChange(NamedTuple):
    files: dict[Path, bytes]  # the new content of each file that changes, the lock included
    before: dict[Path, bytes]  # what those held when they were read
    diff: str  # of all but the lock, with secrets masked
    notes: list[str]  # a sentence for each of the user's choices that is overruled, and for what they must know
    lock: LockChange | None = None  # None if not asked for, if the project has no lock, or if `manager_missing`
    manager_missing: bool = False  # the project has a lock that `files` would leave out of date


def change_project(
    project: Project, change: Change, environment: Environment, platform: Platform, lock: bool = True
) -> ProjectChange:
    """Return the edit that makes a change last and, with `lock`, the lock that the manager makes of it.

    Without `lock` it needs no network. Raises InstallError if the manager fails or the project rules the change out,
    and InputError for a file that cannot be read, or if the fault is that the environment is out of sync with the
    project. That is judged for `platform`.
    """
    fix = ProjectFix(change, environment, _pythons(project))
    try:
        texts = _EDITORS[project.manager](project, fix)
    except (TypeError, AttributeError, TOMLKitError) as error:  # such as a number where a table belongs
        message = f"`{project.manifest}` has its dependencies in a form that ongpu cannot edit ({error})"
        raise InputError(message, f"See whether `{project.install_command}` accepts it.") from error
    before, files = {}, {}
    for path, text in texts.items():
        original = path.read_bytes()
        if (data := documents.encoded_like(original, text)) != original:
            before[path], files[path] = original, data
    names = {path: os.path.relpath(path, project.root) for path in files}
    diff = "".join(documents.unified_diff(names[path], before[path], files[path]) for path in files)
    if fix.index and public_url(fix.index.url) != fix.index.url:
        fix.note(f"The login for {fix.index.title} is not written into the project: give it to {project.manager} too.")
    edit = ProjectChange(files, before, diff, list(map(masked, fix.notes)))
    has_lock = bool(project.lock and project.lock.is_file())
    if files and out_of_sync.replaced_frameworks(fix):
        locked = _READERS[project.manager](project, fix, environment) if has_lock else {}
        out_of_sync.require_faulty_project(project, fix, locked, platform)
    if not lock or not has_lock:
        return edit
    if fix.is_empty:
        return edit._replace(lock=_reinstalled(change, fix, _READERS[project.manager](project, fix, environment)))
    return _with_lock(edit, project, change, fix, environment)


def project_lines(
    manager: Manager,
    wheels: list[str],
    index: Index | None,
    python: str,
    conda_packages: list[str],
    processor: str,
    system: str = "Linux",
) -> str:
    """Return a manager's lines for these requirements, on a system with this processor and Python X.Y.

    For pixi and conda it is a whole file; for uv and Poetry, the tables to put in pyproject.toml, without the conda
    packages. Raises InstallError for a line that is no requirement.
    """
    pins = list(pins_of(wheels, index).values())
    toolkits = list(conda_specs.wanted(conda_packages).values())
    if manager == "conda":
        from ongpu.install.projects import conda

        return conda.lines_for(pins, toolkits, python)
    if manager == "pixi":
        return pixi.lines_for(pins, toolkits, python, conda_platform(system, processor))
    return (uv.lines_for if manager == "uv" else poetry.lines_for)(pins, python, scope_for(python, system=system).here)


def _reinstalled(change: Change, fix: ProjectFix, locked: LockedPackages) -> LockChange:
    """Return the installed builds as the lock has them, with their indexes. It is not made again, even if stale."""
    add, outside = [], []
    for line in change.parts.wheels:
        package = locked.get(("wheel", required_name(line)))
        if package and package.version == fix.installed.get(package.name):
            add.append(package)
        else:
            outside.append(line)
    return LockChange(add, [], outside)


def _with_lock(
    edit: ProjectChange, project: Project, change: Change, fix: ProjectFix, environment: Environment
) -> ProjectChange:
    assert project.lock
    find_program, relock = _LOCKERS[project.manager]
    program = find_program()
    if not program:
        return edit._replace(manager_missing=True)
    original = project.lock.read_bytes()
    with scratch_copy([project.manifest, *project.members], edit.files | {project.lock: original}) as copy:
        relocked = relock(program, project, copy, fix, environment)
    locks.require_pins(relocked.new, fix, project.lock)
    wanted = pins_of(change.parts.wheels, None)
    reinstalled = {str(canonicalize_name(name)) for name in change.remove} - fix.dropped
    add, remove = locks.difference(relocked, fix, reinstalled | (set(wanted) - set(fix.pins)))
    locked = {name for _, name in relocked.new}
    outside = [line for line in change.parts.wheels if locked.isdisjoint(pins_of([line], None))]
    notes = [
        f"The project still needs {name} through another package, so `{project.install_command}` will bring it back."
        for name in sorted(fix.dropped & locked - {package.name for package in add})
    ]
    edit = edit._replace(lock=LockChange(add, remove, outside), notes=edit.notes + notes)
    if relocked.text == documents.read_text(project.lock):
        return edit
    data = relocked.text.replace("\n", documents.line_ending(original)).encode()
    return edit._replace(files=edit.files | {project.lock: data}, before=edit.before | {project.lock: original})


def _pythons(project: Project) -> list[SpecifierSet]:
    """Return the versions of Python that the project's lock must serve, where that is more than the environment's."""
    if project.manager not in ("uv", "poetry"):
        return []
    document = documents.read_toml(project.manifest)
    own = documents.table_at(document, "tool", "poetry", "dependencies").get("python")
    stated = own or documents.table_at(document, "project").get("requires-python")
    return ranges.from_poetry(str(stated)) if stated else []
