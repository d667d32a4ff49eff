"""A plan into the exact packages that come, move and go, given everything that is installed."""

import contextlib
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ongpu.install import engines, portable, shared_files, windows_builds
from ongpu.install.conda_records import Displaced, displaced_by
from ongpu.install.dependencies import DependencyGraph, InstalledRequirement
from ongpu.install.planner import Change
from ongpu.install.project_files import FileEdit
from ongpu.install.records import files_by_distribution, metadata_folders
from ongpu.model.changes import FixPackage, FixSummary, ProjectSummary
from ongpu.model.errors import InputError, InstallError
from ongpu.model.names import required_name
from ongpu.model.projects import Project
from ongpu.model.snapshot import OWN_FOLDER, Environment
from ongpu.model.versions import short
from ongpu.model.words import listed

if TYPE_CHECKING:
    from rattler import RepoDataRecord


class ProjectEdit(NamedTuple):
    project: Project
    files: list[FileEdit]
    summary: ProjectSummary


class ResolvedChange(NamedTuple):
    """All that `apply` does to packages and to their project. It resolves nothing more."""

    add: list[str]  # as `name==version` or `name @ url`
    remove: list[str]  # with those that are added again
    private: dict[str, str]  # by its folder in the environment, a wheel that stays out of site-packages
    conda: "list[RepoDataRecord]"
    packages: list[FixPackage]  # the same, for the user
    warnings: list[str]
    broken: list[str]  # the distributions that the warnings say will stop working
    installed: list[Path]  # the metadata folders that it was resolved against
    pages: list[str]  # where else the wheels are looked for
    displaced: list[Path]  # the records and files of the conda packages that go
    hashes: Mapping[str, Sequence[str]] = {}  # by requirement in `add`, those that a project's lock accepts
    project: ProjectEdit | None = None

    def summary(self, steps: list[str]) -> FixSummary:
        """Return the plan as the user sees it."""
        from_conda = [f"{record.name.normalized}={record.version}" for record in self.conda]
        added = [*self.add, *self.private.values(), *from_conda]
        size = sum(package.download_bytes or 0 for package in self.packages)
        project = self.project.summary if self.project else None
        return FixSummary(
            steps, added, self.remove, size, changes=self.packages, warnings=self.warnings, project=project
        )


class _Solution(NamedTuple):
    added: dict[str, str]  # each one's version
    lines: list[str]  # the same, as requirements
    needed: set[str]  # what is installed, and required by the packages that were asked for
    orphans: list[str]
    broken: list[InstalledRequirement]


def resolve(change: Change, environment: Environment, revised: Collection[str] = ()) -> ResolvedChange:
    """Return the whole change. Raises InstallError if none keeps the other frameworks, or UnreachableError.

    No warning is given for the distributions in `revised`, whose requirements the fix itself rewrites.
    """
    _require_inside(change, environment)
    with _leaving_no_lock(environment):
        return _ChangeResolver(change, environment).resolve(revised)


def toolkit_folder(records: "list[RepoDataRecord]") -> str:
    """Return where the packages from conda-forge go, in the environment."""
    toolkit = next(record for record in records if record.name.normalized == "cudatoolkit")
    return f"{OWN_FOLDER}/cuda-{short(str(toolkit.version))}"


class _ChangeResolver:
    def __init__(self, change: Change, environment: Environment) -> None:
        self._change, self._environment = change, environment
        self._installed = metadata_folders(self._environment.site_folders)
        self._graph = DependencyGraph(environment)
        self._files = files_by_distribution(self._environment.site_folders)
        self._asked = {required_name(line) for line in change.parts.wheels} | set(change.remove)

    def resolve(self, revised: Collection[str]) -> ResolvedChange:
        solution, versions = self._solve(), self._graph.versions
        if self._environment.system == "Windows":
            changed = {name: version for name, version in solution.added.items() if version != versions.get(name)}
            windows_builds.require_cuda_builds(changed)
        removed = sorted({*self._change.remove, *solution.added, *solution.orphans} & self._files.keys())
        restored = shared_files.to_restore(self._environment, self._files, removed, solution.needed)
        for name in shared_files.overwritten(versions, solution.added):  # it would be overwritten again
            restored.pop(name, None)
        add = solution.lines + [f"{name}=={versions[name]}" for name in restored]
        remove = [*removed, *restored]
        pushed = set(removed).intersection(solution.added) - self._asked
        reasons = dict.fromkeys(pushed, "the new packages require it")
        reasons |= dict.fromkeys(solution.orphans, "nothing uses it any more") | restored
        private = self._private()
        conda = engines.conda_solve(self._change.parts.conda, alone=True) if self._change.parts.conda else []
        displaced = displaced_by(remove, Path(self._environment.prefix))
        warnings = self._warnings(solution, removed, revised) + _conda_warnings(displaced)
        if self._change.make_findable:
            warnings += portable.warnings(self._environment)
        return ResolvedChange(
            add=add,
            remove=remove,
            private={package.folder or "": f"{package.name}=={package.new}" for package in private},
            conda=conda,
            packages=[
                *self._wheels(add, remove, reasons),
                *private,
                *_conda_packages(conda),
                *_conda_parts(displaced),
            ],
            warnings=warnings,
            broken=[dependency.dependant for dependency in solution.broken if dependency.name in solution.added],
            installed=self._installed,
            pages=self._change.parts.pages,
            displaced=displaced.paths,
        )

    def _solve(self) -> _Solution:
        """Return a solution that keeps the other frameworks, and each installed requirement that can be kept."""
        frameworks = {
            build.distribution: self._environment.pin(build)
            for build in self._environment.builds
            if build.framework
            and build.distribution not in self._asked
            and self._graph.versions.get(build.distribution)
        }
        constraints, tried = list(frameworks.values()), set[tuple[str, str]]()
        solution = self._solution(constraints)
        # A package's requirements stop counting if it moves, so they are added only as they turn out to break.
        while untried := [
            dependency
            for dependency in solution.broken
            if dependency.name in solution.added and (dependency.dependant, dependency.line) not in tried
        ]:
            dependency = min(untried, key=lambda dependency: dependency.dependant not in frameworks)
            tried.add((dependency.dependant, dependency.line))
            try:
                solution = self._solution([*constraints, dependency.line])
                constraints.append(dependency.line)
            except engines.UnreachableError:
                raise
            except InstallError as error:
                if dependency.dependant in frameworks:
                    message = f"the fix would break {dependency.dependant}, which requires {dependency.line}"
                    raise InstallError(message, error.output) from None
        return solution

    def _solution(self, constraints: list[str]) -> _Solution:
        lines, needed = list[str](), set[str]()
        if self._change.parts.wheels:
            options = [f"--reinstall-package={name}" for name in self._change.remove]
            # With --exact, uv also names all that these packages do not require.
            with engines.constraint_options(constraints) as constrained:
                lines, unneeded = self._uv().changes(self._change.parts.wheels, "--exact", *options, *constrained)
            needed = self._files.keys() - {required_name(name) for name in unneeded}
        by_address = [line for line in lines if " @ " in line]
        added = {required_name(line): line.partition("==")[2] for line in lines if line not in by_address}
        added |= {name: download.version for name, download in self._downloads(by_address).items()}
        leaving = {*self._change.remove, *added}
        old_wheels = shared_files.old_cuda_wheels(self._graph, self._change.of_old_cuda, added)
        candidates = old_wheels.intersection(self._files) - leaving - needed
        orphans = shared_files.orphans(candidates, self._environment, self._graph, self._files, added, leaving)
        return _Solution(added, lines, needed, orphans, self._graph.broken_by(added, [*leaving, *orphans]))

    def _wheels(self, add: list[str], remove: list[str], reasons: dict[str, str]) -> list[FixPackage]:
        downloads, packages = self._downloads(engines.pinned(add)), []
        for name in sorted({*remove, *downloads}):
            old = self._graph.versions.get(name) if name in remove else None
            new, size = downloads.get(name, (None, None))
            packages.append(FixPackage(name, old, new, size, reasons.get(name)))
        return packages

    def _private(self) -> list[FixPackage]:
        reason = "another release of it is in use, and stays"
        return [
            FixPackage(name, None, download.version, download.size, reason, f"{OWN_FOLDER}/{folder}")
            for folder, line in self._change.private.items()
            for name, download in self._downloads([line]).items()
        ]

    def _warnings(self, solution: _Solution, removed: list[str], revised: Collection[str]) -> list[str]:
        warnings = []
        for dependency in solution.broken:
            if dependency.dependant in revised:
                continue
            outcome = "and will need installing again" if dependency.name in solution.added else "which is removed"
            warnings.append(f"{dependency.dependant} requires {dependency.line}, {outcome}")
        for name, twin in shared_files.overwritten(self._graph.versions, solution.added).items():
            if name in self._files and name not in removed:
                warnings.append(f"{twin} overwrites the files of {name}, which another package requires")
        return list(dict.fromkeys(warnings))

    def _downloads(self, lines: list[str]) -> dict[str, engines.Download]:
        return self._uv().downloads(lines) if lines else {}

    def _uv(self) -> engines.Uv:
        parts = self._change.parts
        return engines.Uv(self._environment.python, self._environment.version, parts.index, parts.pages)


def _conda_packages(records: "list[RepoDataRecord]") -> list[FixPackage]:
    return [
        FixPackage(record.name.normalized, None, str(record.version), record.size, folder=toolkit_folder(records))
        for record in records
    ]


def _conda_parts(displaced: Displaced) -> list[FixPackage]:
    """Return the conda packages that go, and have no Python distribution to stand for them in the plan."""
    reason = "conda's part of a package that goes"
    return [FixPackage(part.name, part.version, reason=reason) for part in displaced.packages if not part.distributions]


def _conda_warnings(displaced: Displaced) -> list[str]:
    if not displaced.packages:
        return []
    labels = [f"{record.name} {record.version}" for record in displaced.packages]
    warnings = [f"conda will no longer list {listed(labels, len(labels))}"]
    if displaced.dependants:
        staying, gone = (listed(dict.fromkeys(names)) for names in zip(*displaced.dependants, strict=True))
        warnings.append(f"conda installed {gone} for {staying}, and may bring that back over the fix")
    return warnings


def _require_inside(change: Change, environment: Environment) -> None:
    for package in environment.packages:
        if package.name in change.remove and not package.shadowed and package.location not in environment.site_folders:
            raise InputError(
                f"{package.name} is installed outside this environment, in `{package.location}`",
                "Remove it there, then run this again.",
            )


@contextlib.contextmanager
def _leaving_no_lock(environment: Environment) -> Iterator[None]:
    """uv makes a lock file in the environment even for a dry run."""
    lock = Path(environment.prefix, ".lock")
    was_there = os.path.lexists(lock)
    try:
        yield
    finally:
        if not was_there:
            with contextlib.suppress(OSError):
                lock.unlink()
