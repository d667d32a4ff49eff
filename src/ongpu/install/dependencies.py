"""Every distribution in an environment, and what each requires of the others. A snapshot has only the GPU's."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from ongpu.model.markers import marker_facts
from ongpu.model.names import normal
from ongpu.model.snapshot import Environment
from ongpu.probe.interpreter import probe_interpreter
from ongpu.probe.packages import probe_site

_EXTRA = re.compile(r'extra == "([^"]+)"')


class InstalledRequirement(NamedTuple):
    dependant: str
    name: str
    requirement: Requirement

    @property
    def line(self) -> str:
        """Return the requirement without its extras and its marker."""
        return f"{self.name}{self.requirement.specifier}"

    def is_met(self, versions: Mapping[str, str]) -> bool:
        if self.name not in versions:
            return False
        try:
            return self.requirement.specifier.contains(Version(versions[self.name]), prereleases=True)
        except InvalidVersion:
            return not self.requirement.specifier


class DependencyGraph:
    def __init__(self, environment: Environment) -> None:
        site = probe_site(probe_interpreter(environment.python))
        imported = {found.name: found for found in reversed(site.distributions)}
        self.versions = {name: found.version for name, found in imported.items()}
        system = site.target.info()
        facts = marker_facts(system.name, system.machine, environment.version)
        self._dependencies = {name: self._in_force(name, found.requires, facts) for name, found in imported.items()}

    def closure(self, roots: Iterable[str], without: Collection[str] = ()) -> set[str]:
        """Return these distributions and all that they require, never passing through those in `without`."""
        reached, pending = set[str](), list(roots)
        while pending:
            name = pending.pop()
            if name not in reached and name not in without:
                reached.add(name)
                pending += [dependency.name for dependency in self._dependencies.get(name, [])]
        return reached

    def broken_by(self, added: Mapping[str, str], removed: Collection[str]) -> list[InstalledRequirement]:
        """Return the requirements of untouched distributions that hold now, and would not after this change."""
        after = {name: version for name, version in self.versions.items() if name not in removed} | dict(added)
        return [
            dependency
            for name, dependencies in sorted(self._dependencies.items())
            if name not in removed and name not in added
            for dependency in dependencies
            if not dependency.is_met(after)
            # One that is missing now must not come at a version that its dependant refuses.
            and (
                dependency.is_met(self.versions) or (dependency.name in added and dependency.name not in self.versions)
            )
        ]

    def _in_force(self, dependant: str, lines: list[str], facts: dict[str, str]) -> list[InstalledRequirement]:
        """Return the requirements that apply. Installers do not note extras, so one counts if all of it is there."""
        by_extra = defaultdict[str, list[InstalledRequirement]](list)
        for line in lines:
            try:
                requirement = Requirement(line)
                marker = requirement.marker
                for extra in _EXTRA.findall(str(marker)) or [""]:
                    if not marker or marker.evaluate(facts | {"extra": extra}):
                        by_extra[extra].append(InstalledRequirement(dependant, normal(requirement.name), requirement))
            except (ValueError, KeyError):  # damaged metadata counts for nothing
                continue
        dependencies = by_extra.pop("", [])
        for optional in by_extra.values():
            if all(dependency.is_met(self.versions) for dependency in optional):
                dependencies += optional
        return dependencies
