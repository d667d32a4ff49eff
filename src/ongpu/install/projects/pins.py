"""What a change asks of a project, whichever its manager: the pins, and what becomes of each declared dependency."""

import re
import urllib.parse
from pathlib import Path
from typing import Any, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from ongpu import files
from ongpu.frameworks import FRAMEWORKS, framework_of, host_of_companion, released_with, releases
from ongpu.install.conda_records import displaced_by
from ongpu.install.indexes import Index
from ongpu.install.planner import Change
from ongpu.install.projects import ranges
from ongpu.install.projects.markers import python_before, scope_for
from ongpu.model.errors import InstallError
from ongpu.model.names import required_name
from ongpu.model.snapshot import Environment
from ongpu.model.versions import exact_versions, numbers, older


class Dependency(NamedTuple):
    """A dependency in no manager's spelling, as the user declared it or as the fix wants it."""

    name: str  # normalised
    specifier: SpecifierSet
    extras: frozenset[str] = frozenset()
    url: str | None = None  # or a path, in place of a version
    own_index: Index | None = None

    @classmethod
    def of(cls, requirement: Requirement) -> "Dependency":
        name = canonicalize_name(requirement.name)
        return cls(name, requirement.specifier, frozenset(requirement.extras), requirement.url)

    @property
    def version(self) -> str | None:
        """Return the one version that it allows, if so."""
        return next(iter(exact_versions(self.specifier)), None)

    @property
    def range_text(self) -> str:
        """Return the specifier, with lower bounds first."""
        return ",".join(sorted(map(str, self.specifier), key=lambda clause: (clause[0] != ">", clause)))

    def line(self, marker: str = "") -> str:
        """Return it as pip spells it."""
        text = f"{self.name}[{','.join(sorted(self.extras))}]" if self.extras else self.name
        text += f" @ {self.url} " if self.url else self.range_text
        return f"{text}; {marker}" if marker else text.rstrip()


def pins_of(lines: list[str], index: Index | None) -> dict[str, Dependency]:
    """Return the requirements by name. The index goes to its framework's own packages, and stands for their labels."""
    pins: dict[str, Dependency] = {}
    for line in lines:
        try:
            pin = Dependency.of(Requirement(line))
        except InvalidRequirement:
            raise InstallError(f"`{line}` cannot be written into a project") from None
        owner = released_with(pin.name)
        pin = pin._replace(specifier=ranges.without_labels(pin.specifier))
        if index and owner and owner.name == index.framework:
            pin = pin._replace(own_index=index)
        if earlier := pins.get(pin.name):
            pin = pin._replace(specifier=pin.specifier & earlier.specifier, extras=pin.extras | earlier.extras)
        pins[pin.name] = pin
    return pins


def index_name(index: Index) -> str:
    """Return what a project calls the index."""
    return f"{canonicalize_name(FRAMEWORKS[index.framework].title)}-{index.label}"


def name_among(known: list[Any], index: Index) -> tuple[str, bool]:
    """Return what a project with these indexes calls this one, and whether it is new to them."""
    for entry in known:
        if "name" in entry and public_url(entry.get("url", "")).rstrip("/") == public_url(index.url):
            return str(entry["name"]), False
    name = index_name(index)
    while any(entry.get("name") == name for entry in known):
        name += "-2"
    return name, True


def public_url(url: str) -> str:
    """Return the address without its login, since a project's files are shared."""
    parts = urllib.parse.urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


class ProjectFix:
    """One change, for one project. It gathers a sentence for each of the user's choices that it overrules."""

    def __init__(self, change: Change, environment: Environment, pythons: list[SpecifierSet]) -> None:
        """`pythons` are the versions of Python that the project locks for."""
        self.installed = _installed(environment)
        self.conda = change.parts.conda
        self.notes: list[str] = []
        self.overruled: list[Dependency] = []  # the declared dependencies that rule the fix out
        self._met: set[str] = set()
        wanted = pins_of(change.parts.wheels, change.parts.index)
        self.dropped = {str(canonicalize_name(name)) for name in change.remove} - set(wanted)
        self._from_conda = _from_conda(environment, set(wanted) & set(change.remove))
        labels = {required_name(line): _labels(line) for line in change.parts.wheels}
        self.pins = {name: pin for name, pin in wanted.items() if not self._only_reinstalls(pin, labels[name])}
        self.index = next((pin.own_index for pin in self.pins.values() if pin.own_index), None)
        # Companions must follow their framework wherever the project has them, and are not added where it has not.
        self.optional = {name for name, pin in self.pins.items() if self._follows(pin) and not pin.own_index}
        for framework in FRAMEWORKS.values():
            if framework.name in self.pins:
                for name in (name for name in framework.companions if name not in self.pins):
                    self.pins[name] = Dependency(name, SpecifierSet(), own_index=self.pins[framework.name].own_index)
                    self.optional.add(name)
        # What the new packages push to another version concerns the project only where it pins the old one.
        self.followers = change.moved.keys() - self.pins.keys() - self.dropped if self.pins else set()
        for name in self.followers:
            self.pins[name] = Dependency(name, SpecifierSet(f"=={change.moved[name]}"))
            self.optional.add(name)
        # A framework's own index has few builds for other processors.
        self.scope = scope_for(environment.version, bool(self.index), self._oldest_python(pythons), environment.system)

    @property
    def is_empty(self) -> bool:
        """Return whether the change asks nothing of the project, as when it only installs the same builds again."""
        return not (self.pins or self.dropped or self.conda)

    def concerns(self, name: str) -> bool:
        return name in self.pins or name in self.dropped

    def meet(self, name: str) -> None:
        """Record that the project declares this package."""
        self._met.add(name)

    def declared_pins(self) -> list[Dependency]:
        return [pin for name, pin in self.pins.items() if name in self._met]

    def take_undeclared(self) -> list[Dependency]:
        """Return the pins that the project must gain. From now on they count as declared."""
        missing = [pin for name, pin in self.pins.items() if name not in self._met and name not in self.optional]
        self._met.update(pin.name for pin in missing)
        return missing

    def is_indirect(self, pin: Dependency) -> bool:
        """Return whether an undeclared pin is for a framework or a companion that another package has brought.

        Other machines then need a line of their own, or the manager would give them this machine's build too.
        """
        return pin.name in self.installed and bool(released_with(pin.name))

    def revised(self, declared: Dependency, shown: str) -> Dependency | None:
        """Return what takes the place of a declared dependency here: itself if it can stay, or None if it goes."""
        if declared.name in self.dropped:
            successor = self._successor(declared.name)
            if successor:
                self.meet(successor.name)
            self.note(
                f"`{shown}` is the fault here: " + (f"`{successor.line()}` replaces it." if successor else "it goes.")
            )
            return successor
        pin = self.pins[declared.name]
        self.meet(pin.name)
        kept = {extra for extra in declared.extras if not (pin.extras and "cuda" in extra)}
        revised = pin._replace(extras=pin.extras | kept)
        if pin.name in self.followers:
            if not self.conflicts(declared):
                return declared
            self.note(f"The new packages rule out your `{shown}`, so it becomes `{revised.line()}`.")
            return revised
        if self.conflicts(declared):
            self.overruled.append(declared)
            self.note(f"Your `{shown}` is the fault here, so it becomes `{revised.line()}`.")
            return revised
        if ranges.within(declared.specifier, pin.specifier) and not pin.url:
            revised = revised._replace(specifier=declared.specifier, url=declared.url)
        elif not pin.version:
            revised = revised._replace(specifier=declared.specifier & pin.specifier)
        return declared if revised._replace(own_index=None) == declared else revised

    def conflicts(self, declared: Dependency) -> bool:
        """Return whether a declared dependency rules the fix out."""
        pin = self.pins.get(declared.name)
        if not pin:
            return False
        if declared.url:
            return bool(pin.version or pin.own_index or pin.url) and pin.url != declared.url
        labels = _labels(str(declared.specifier))
        if labels - {pin.own_index.label if pin.own_index else ""} or (
            pin.own_index and "===" in str(declared.specifier)
        ):
            return True
        if not ranges.overlap(declared.specifier, pin.specifier):
            return True
        host = host_of_companion(pin.name)
        if host and host.extensions and host.name in self.pins:
            made_for = host.extensions.versions_for(pin.name, ranges.without_labels(declared.specifier))
            return not ranges.overlap(SpecifierSet(made_for), self.pins[host.name].specifier)
        return False

    def moves(self, name: str) -> bool:
        """Return whether a package must leave the index that the project names for it."""
        pin, owner = self.pins.get(name), released_with(name)
        if not pin or not owner or not owner.packaging.own_index:
            return False
        is_default_wheel = "+" not in self.installed.get(owner.name, "") and owner.name not in self._from_conda
        return bool(pin.own_index) or (owner.name in self.pins and not is_default_wheel)

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def _only_reinstalls(self, pin: Dependency, labels: set[str]) -> bool:
        """Return whether a pin is for the installed build. `labels` are those that it was written with."""
        label = pin.own_index.label if pin.own_index else min(labels, default="")
        version = f"{pin.version}+{label}" if label else pin.version
        is_same = bool(pin.version) and not pin.extras and self.installed.get(pin.name) == version
        return is_same and pin.name not in self._from_conda

    def _follows(self, pin: Dependency) -> bool:
        return pin.name in self.installed and not pin.specifier and not pin.extras and not pin.url

    def _successor(self, name: str) -> Dependency | None:
        """Return the pin for another distribution of the same framework, such as its GPU build."""
        framework = framework_of(name)
        return next((pin for pin in self.pins.values() if framework and framework.publishes(pin.name)), None)

    def _oldest_python(self, pythons: list[SpecifierSet]) -> str | None:
        """Return the oldest Python of the pinned releases, if the project also locks for older ones."""
        oldest = "3.1"
        for pin in self.pins.values():
            framework = framework_of(pin.name)
            rows = releases(framework.name) if framework else []
            supported = [python for row in rows if row.version == pin.version for python in row.pythons]
            first = min(supported, key=numbers, default=oldest)
            if older(oldest, first):
                oldest = first
        is_short = oldest != "3.1" and any(
            ranges.overlap(one, SpecifierSet(f"<={python_before(oldest)}")) for one in pythons
        )
        return oldest if is_short else None


def _labels(text: str) -> set[str]:
    """Return the labels of the versions in a requirement, such as cu126."""
    return set(re.findall(r"\+([\w.]+)", text))


def _from_conda(environment: Environment, distributions: set[str]) -> set[str]:
    """Return those that are conda's builds. These have no label, and so the same version as the default wheel."""
    found = {build.distribution for build in environment.builds if build.facts.get("origin") == "conda"}
    if environment.kind == "conda":
        for record in displaced_by(distributions, Path(environment.prefix)).packages:
            found |= record.distributions
    return found & distributions


def _installed(environment: Environment) -> dict[str, str]:
    """Return the version of every distribution. A snapshot has only those that bear on the GPU."""
    names = (name for site in environment.site_folders for name in files.names(site) if name.endswith(".dist-info"))
    pairs = (name.removesuffix(".dist-info").rpartition("-") for name in names)
    installed: dict[str, str] = {canonicalize_name(name): version for name, _, version in pairs}
    return installed | {package.name: package.version for package in environment.packages if not package.shadowed}
