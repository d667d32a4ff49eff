"""A plan into the whole change of a project: the edit, its manager's new lock, and the packages that this gives."""

import dataclasses
import os

from ongpu.install.choose import Platform, platform_of
from ongpu.install.engines import UnreachableError
from ongpu.install.planner import Change
from ongpu.install.project_files import FileEdit
from ongpu.install.projects import LockChange, ProjectChange, change_project
from ongpu.install.resolution import ProjectEdit, ResolvedChange, resolve
from ongpu.model.changes import ProjectSummary
from ongpu.model.errors import InputError, InstallError
from ongpu.model.names import normal
from ongpu.model.projects import Project
from ongpu.model.snapshot import Environment, Snapshot
from ongpu.model.versions import short
from ongpu.model.words import listed
from ongpu.probe.projects.settings import read_toml, table
from ongpu.targets import this_machine


def resolve_in_project(project: Project, change: Change, snapshot: Snapshot) -> ResolvedChange:
    """Return the change after which the manager's next sync has nothing to take back.

    Raises InstallError if the project rules the fix out, or UnreachableError.
    """
    environment = snapshot.environment
    whole = _with_consequences(change, environment)
    try:
        edited = change_project(project, whole, environment, platform=_platform(snapshot))
    except InstallError as error:
        raise InstallError(
            f"{project.title} cannot take the fix: {error}; `--no-project` fixes the environment alone", error.output
        ) from None
    if edited.lock:
        hashes = {f"{package.name}=={package.version}": package.hashes for package in edited.lock.add}
        resolved = resolve(_as_locked(change, edited.lock), environment, _packages_of(edited))._replace(hashes=hashes)
    else:
        resolved = resolve(change, environment)
    edits = []
    if not edited.manager_missing:
        edits = [FileEdit(path.resolve(), edited.before[path], data) for path, data in edited.files.items()]
    for edit in edits:
        if not os.access(edit.path, os.W_OK) or not os.access(edit.path.parent, os.W_OK):
            raise InputError(f"this user may not change `{edit.path}`", "`--no-project` fixes the environment alone.")
    return resolved._replace(project=ProjectEdit(project, edits, _summary(project, edited)))


def unlocked_summary(project: Project, change: Change, snapshot: Snapshot) -> ProjectSummary:
    """Return the edit alone, which needs no network."""
    edited = change_project(project, change, snapshot.environment, lock=False, platform=_platform(snapshot))
    return _summary(project, edited)


def _packages_of(edited: ProjectChange) -> list[str]:
    """Return the names of the project's own packages whose pyproject.toml is edited."""
    manifests = [read_toml(this_machine(), path) for path in edited.files if path.name == "pyproject.toml"]
    names = [(table(one, "project") or table(one, "tool", "poetry")).get("name") for one in manifests]
    return [normal(name) for name in names if isinstance(name, str)]


def _platform(snapshot: Snapshot) -> Platform:
    return platform_of(snapshot, short(snapshot.environment.version))


def _with_consequences(change: Change, environment: Environment) -> Change:
    """Return the change with what it removes or moves along the way, since the project may pin those too.

    Raises UnreachableError, which each manager would say in its own words.
    """
    try:
        resolved = resolve(change, environment)
    except UnreachableError:
        raise
    except InstallError:  # the project may have indexes of its own, so its manager decides
        return change
    wheels = [package for package in resolved.packages if package.name in resolved.remove and not package.folder]
    gone = [package.name for package in wheels if package.new is None]
    moved = {package.name: package.new for package in wheels if package.new and package.new != package.old}
    return dataclasses.replace(change, remove=list(dict.fromkeys([*change.remove, *gone])), moved=moved)


def _as_locked(change: Change, lock: LockChange) -> Change:
    """Return the change with the lock's versions in place of the planner's requirements."""
    wheels = [package for package in lock.add if package.kind == "wheel"]
    parts = dataclasses.replace(
        change.parts,
        wheels=[*(package.requirement for package in wheels), *lock.outside],
        pages=[f"{package.index_url.rstrip('/')}/{package.name}/" for package in wheels if package.index_url],
    )
    gone = [package.name for package in lock.remove if package.kind == "wheel"]
    return dataclasses.replace(change, parts=parts, remove=list(dict.fromkeys([*change.remove, *gone])))


def _summary(project: Project, edited: ProjectChange) -> ProjectSummary:
    notes, sync = list(edited.notes), f"`{project.install_command}`"
    if edited.manager_missing and edited.files:
        notes.append(
            f"{project.manager} cannot be found, so the project stays as it is, and the next {sync} will undo this fix."
            " Make this edit yourself, and lock again."
        )
    if edited.lock:
        if edited.lock.outside:
            notes.append(f"The project does not list {listed(edited.lock.outside)}, so {sync} may remove that.")
        if from_conda := [package for package in [*edited.lock.add, *edited.lock.remove] if package.kind == "conda"]:
            names = listed(sorted({package.name for package in from_conda}))
            notes.append(f"The new lock also changes conda packages, which is left to {sync}: {names}.")
    written = [] if edited.manager_missing else list(map(str, edited.files))
    return ProjectSummary(project.manager, str(project.root), written, edited.diff, notes)
