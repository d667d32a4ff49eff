"""doctor's checks on one install of a lock."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ongpu.checks.judge import judge
from ongpu.checks.several_machines import each_machine, merged
from ongpu.frameworks import KNOWN, canonical
from ongpu.locks import wheels
from ongpu.locks.base import LockFile
from ongpu.locks.doubts import with_doubts
from ongpu.locks.environment import environment_of
from ongpu.locks.forecasts import LockedBuild, locked_builds
from ongpu.model.diagnosis import Diagnosis, PythonSummary
from ongpu.model.findings import Finding, Remedy
from ongpu.model.locks import LockContents, LockEntry, LockPlatform
from ongpu.model.snapshot import Snapshot
from ongpu.model.versions import short
from ongpu.model.words import listed


class JudgedInstall(NamedTuple):
    platform: LockPlatform
    snapshot: Snapshot
    diagnosis: Diagnosis  # its findings have their actions, and no remedies for the project yet
    builds: list[LockedBuild]
    chosen: Sequence[str] = ()  # its extras and groups, or its environment

    @property
    def has_builds(self) -> bool:
        """Return whether anything was judged that someone must have wanted for the GPU."""
        judged = {summary.name for summary in self.diagnosis.builds}
        return any(build.name in judged and not build.forecast.incidental for build in self.builds)


def judge_install(
    lock: LockFile, contents: LockContents, machine: Snapshot, framework: str | None, redact: bool
) -> JudgedInstall:
    """Return what is found in the environment that these contents would make. `machine` has only its own libraries."""
    platform, builds = contents.platform, locked_builds(contents)
    unpinned = [entry.name for entry in contents.entries.values() if entry.is_unpinned]
    if not lock.lists_everything:
        contents = _with_dependencies(contents, builds)
        builds = locked_builds(contents)
    host = replace(machine.host, system=platform.system, machine=platform.machine)
    environment = environment_of(contents, builds, machine.environment, str(lock.path), host.glibc)
    snapshot = replace(machine, host=host, environment=environment)
    if redact:
        from ongpu import store

        snapshot = store.redact(snapshot)
    found = merged([_diagnosis(lock, one, platform, builds, unpinned, framework) for one in each_machine(snapshot)])
    return JudgedInstall(platform, snapshot, found, builds)


def _diagnosis(
    lock: LockFile,
    snapshot: Snapshot,
    platform: LockPlatform,
    builds: list[LockedBuild],
    unpinned: list[str],
    framework: str | None,
) -> Diagnosis:
    found, place = judge(snapshot, framework), snapshot.environment.python
    findings = []
    for finding in found.findings:
        if finding.code != "framework-missing":
            findings.append(finding)
        elif not finding.subject and not unpinned:  # or it may come with one of those
            findings.append(_nothing_locked(lock, framework))
        elif finding.subject and lock.lists_everything:
            findings.append(replace(finding, remedy=replace(finding.remedy, text="Lock that too.", commands=[])))
    judged = {summary.name for summary in found.builds}
    findings = [
        _no_wheel(one, platform) for one in builds if one.name in judged and _lacks_wheel(one, platform)
    ] or findings
    found = with_doubts(replace(found, findings=findings), snapshot, builds, framework)
    unknown = [*_not_pinned(unpinned), *found.unknown]
    if not (unknown or found.passed or found.errors):  # such as Triton with no framework
        unknown.append("none of its packages is known to use the GPU by itself; name one with `--framework`")
    gpus = [replace(gpu, verdict="unknown") if unknown and gpu.verdict == "ready" else gpu for gpu in found.gpus]
    return replace(found, unknown=unknown, gpus=gpus, python=PythonSummary(place, found.python.version, "lock"))


def _with_dependencies(contents: LockContents, builds: list[LockedBuild]) -> LockContents:
    """Return the contents with what an installer would add for these builds."""
    entries = dict(contents.entries)
    for build in builds:
        for line in build.forecast.brings:
            name, is_pinned, version = line.partition("==")
            # Of cuDNN, only the major is known. The others have theirs in their names.
            entries.setdefault(name, LockEntry(name, version if is_pinned else short(build.forecast.cudnn or "", 1)))
    return contents._replace(entries=entries)


def _not_pinned(names: list[str]) -> list[str]:
    if not names:
        return []
    return [f"the file does not pin {listed(names, 5)}; judge what `uv pip compile` or `pip freeze` makes of it"]


def _nothing_locked(lock: LockFile, framework: str | None) -> Finding:
    what = "framework or other package that is known to have CUDA code"
    if name := framework and canonical(framework):
        what = KNOWN[name].title if name in KNOWN else f"package `{name}` that is known to have CUDA code"
    evidence = [] if lock.lists_everything else ["unseen: the dependencies that the file does not list"]
    remedy = Remedy("Add one to the project, or name another lock file.")
    return Finding("framework-missing", "error", f"{lock.path.name} has no {what}", evidence, remedy)


def _lacks_wheel(build: LockedBuild, platform: LockPlatform) -> bool:
    return wheels.cannot_be_installed(build.entry, platform)


def _no_wheel(build: LockedBuild, platform: LockPlatform) -> Finding:
    entry, where = build.entry, f"{platform.system} {platform.machine} with Python {short(platform.python)}"
    summary = f"{entry.name} {entry.version} cannot be installed: the lock has no wheel of it for {where}"
    tags = ("-".join(name.removesuffix(".whl").split("-")[-3::2]) for name in entry.wheels or ())
    remedy = Remedy("Lock a release that has one, or name another Python with `--python-version`.")
    return Finding("unsupported-platform", "error", summary, [f"has: {listed(tags, 5)}"], remedy, build.name)
