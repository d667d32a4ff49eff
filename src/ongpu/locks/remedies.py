"""A finding's remedy as a change to the project, which is the one that `fix` would plan once the lock is installed."""

from collections.abc import Sequence

from msgspec.structs import replace

from ongpu import extras
from ongpu.frameworks import LIBRARIES, host_of_companion, releases
from ongpu.install.by_hand import alternatives
from ongpu.install.choose import platform_of
from ongpu.install.planner import Change, Step, plan_fix
from ongpu.install.replacement import leader_requirement
from ongpu.locks.base import LockFile
from ongpu.model.errors import InstallError
from ongpu.model.findings import Finding, Remedy
from ongpu.model.names import required_name
from ongpu.model.snapshot import Environment, Snapshot
from ongpu.model.words import listed


def with_remedies(findings: list[Finding], snapshot: Snapshot, lock: LockFile, chosen: Sequence[str]) -> list[Finding]:
    plan, written = plan_fix(snapshot, findings), []
    for _, planned in plan.steps:
        _move_leaders(planned.change, snapshot.environment)
    whole = plan.change
    diff = _diff(whole, snapshot, lock, chosen) if whole.parts.wheels or whole.remove else ""
    is_shown = False
    for finding in findings:
        step = plan.step_for(finding)
        if not step:
            remedy = finding.remedy
        elif not diff or not plan.fixes(finding) or not (step.change.parts.wheels or step.change.remove):
            remedy = _as_requirements(step, finding, lock)
        elif is_shown:
            remedy = Remedy(f"{_sentence(step)} The edit above has that too.{_afterwards(step.change)}")
        else:
            text = f"{_sentence(step)} Make this edit, as `ongpu fix` would, and lock again.{_afterwards(step.change)}"
            remedy = Remedy(text + alternatives(finding.remedy.actions), [list(lock.lock_command)], diff=diff)
            is_shown = True
        written.append(replace(finding, remedy=remedy))
    return written


def _move_leaders(change: Change, environment: Environment) -> None:
    """Rule out the locked release of an application that pins the framework. `fix` learns that from its resolver."""
    for build in environment.builds:
        if build.name in LIBRARIES and build.version and (since := LIBRARIES[build.name].leads_since):
            floor = leader_requirement(build.distribution, since)
            change.parts.wheels = [f"{one},!={build.version}" if one == floor else one for one in change.parts.wheels]


def _diff(change: Change, snapshot: Snapshot, lock: LockFile, chosen: Sequence[str]) -> str:
    """Return the edit of the project's manifest, or "" if there is none to be had."""
    project, environment = lock.project(chosen), snapshot.environment
    if not project or not extras.installed("setup"):
        return ""
    from ongpu.install.projects import change_project

    try:
        return change_project(project, change, environment, platform_of(snapshot, environment.version), lock=False).diff
    except (ValueError, InstallError, OSError):  # the remedy then names the requirements, which serves any project
        return ""


def _as_requirements(step: Step, finding: Finding, lock: LockFile) -> Remedy:
    change, others = step.change, alternatives(finding.remedy.actions)
    wheels, index = [_pinned(line, change.parts.wheels) for line in change.parts.wheels], change.parts.index
    if not wheels and not change.remove:
        return Remedy(f"No lock can do this. Once it is installed, `ongpu fix` {step.description}.{others}")
    gone = [name for name in change.remove if name not in map(required_name, wheels)]
    edits = []
    if gone:
        edits.append(f"drop {listed(gone, len(gone))}")
    if wheels:
        edits.append(f"require {listed((f'`{line}`' for line in wheels), len(wheels))}")
    source = f", from {index.url}" if index else ""
    text = f"{_sentence(step)} For that, {', and '.join(edits)}{source}; then lock again.{_afterwards(change)}"
    return Remedy(text + others, [list(lock.lock_command)] if lock.lock_command else [])


def _pinned(line: str, wheels: list[str]) -> str:
    """Return a companion's requirement with the version that goes with its framework's pin; any other as it is."""
    name = required_name(line)
    host = host_of_companion(name)
    for row in releases(host.name) if host and "==" not in line else []:
        if f"{row.distribution}=={row.label}" in wheels and name in row.companions:
            return row.companion_pin(name)
    return line


def _sentence(step: Step) -> str:
    return f"{step.verb.capitalize()} {step.what}."


def _afterwards(change: Change) -> str:
    """Return what is left to do once the new lock is installed."""
    text = f" First: {'. '.join(change.parts.manual)}." if change.parts.manual else ""
    if change.parts.conda:
        return f"{text} It also needs conda-forge's {listed(change.parts.conda)}, which `ongpu fix` can add."
    if change.parts.library_folders and not change.finds_wheels:
        return f"{text} If it then does not find NVIDIA's wheels, `ongpu fix` makes it."
    return text
