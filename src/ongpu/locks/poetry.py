"""poetry.lock. From version 2.1 each package has its groups and markers; before, the manifest has to tell."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ongpu import extras
from ongpu.install.manifests.versions import from_poetry
from ongpu.locks.base import LockFile
from ongpu.locks.markers import holds
from ongpu.locks.toml_text import TomlLock, pyproject_beside, wheels_matter
from ongpu.model.locks import LockEntry, LockPlatform
from ongpu.model.names import normal, required_name
from ongpu.model.projects import Project
from ongpu.probe.projects.settings import Settings, table

VERSION = 2


class PoetryLock(LockFile):
    kind, install_command, lock_command = "Poetry", "poetry install", ("poetry", "lock")

    def __init__(self, path: Path, toml: TomlLock) -> None:
        super().__init__(path)
        self._toml, self._packages = toml, toml.document.get("package", [])
        self._pyproject = pyproject_beside(path)
        self.requires_python = _as_specifier(toml.document["metadata"].get("python-versions", ""))
        groups = table(self._pyproject, "tool", "poetry", "group")
        self._optional = [normal(name) for name in groups if table(groups, name).get("optional")]
        self._extras = {normal(name): names for name, names in toml.document.get("extras", {}).items()}
        self.choices = {name: f"--with {name}" for name in self._optional} | {
            name: f"--extras {name}" for name in self._extras
        }

    def entries(self, platform: LockPlatform, chosen: Sequence[str]) -> list[LockEntry]:
        if not all("groups" in package for package in self._packages):
            return [self._entry(package) for package in self._followed(platform, chosen)]
        return [self._entry(package) for package in self._packages if self._is_installed(package, platform, chosen)]

    def project(self, chosen: Sequence[str]) -> Project | None:
        return Project("poetry", self.path.with_name("pyproject.toml"), None, None) if self._pyproject else None

    def _is_installed(self, package: Settings, platform: LockPlatform, chosen: Sequence[str]) -> bool:
        markers = package.get("markers")
        for group in package["groups"]:
            marker = markers.get(group) if isinstance(markers, dict) else markers
            if (normal(group) in chosen or normal(group) not in self._optional) and holds(marker, platform, chosen):
                return True
        return False

    def _followed(self, platform: LockPlatform, chosen: Sequence[str]) -> Iterator[Settings]:
        """Yield the packages of an older lock that the project's dependencies lead to."""
        extras.require("setup", "A lock from Poetry 1")
        from ongpu.install.projects.markers import scope_for
        from ongpu.install.projects.poetry_lock import needed_packages

        manifest = {"tool": {"poetry": {"group": self._declared(chosen)}}}
        scope = scope_for(platform.python, system=platform.system, machine=platform.machine)
        found = needed_packages(manifest, self._packages, scope)
        for package in self._packages:
            locked = found.get(("wheel", normal(package["name"])))
            address = package.get("source", {}).get("url")
            if locked and (locked.version, locked.index_url or locked.url) == (package["version"], address):
                yield package

    def _declared(self, chosen: Sequence[str]) -> Settings:
        """Return the dependencies that an install begins with, as Poetry's table of groups."""
        poetry = table(self._pyproject, "tool", "poetry")
        for_extras = {required_name(line) for name in chosen for line in self._extras.get(name, [])}
        main = table(poetry, "dependencies")
        if not main:  # those that nothing depends on must be the project's own
            needed = {normal(name) for package in self._packages for name in package.get("dependencies", {})}
            own = [package for package in self._packages if normal(package["name"]) not in needed]
            # Which extras the project asks of them is not recorded, so all are followed as far as the lock has them.
            main = {
                one["name"]: {"optional": one.get("optional"), "extras": list(one.get("extras", {}))} for one in own
            }
        main = {name: value for name, value in main.items() if normal(name) in for_extras or not _is_optional(value)}
        groups = {"main": {"dependencies": main}, "old-dev": {"dependencies": table(poetry, "dev-dependencies")}}
        others = table(poetry, "group")
        return groups | {
            name: others[name] for name in others if normal(name) in chosen or normal(name) not in self._optional
        }

    def _entry(self, package: Settings) -> LockEntry:
        name, source = normal(package["name"]), package.get("source", {})
        needed = package.get("dependencies", {})
        depends = tuple(normal(other) for other in needed if not _is_optional(needed[other]))
        address = source.get("url", "")
        entry = LockEntry(name, package["version"], address=address, depends=depends)
        if files := self._toml.files(package, "files", wheels_matter(name, depends)):
            wheels = tuple(file for file in files if file.endswith(".whl"))
            entry = entry._replace(wheels=wheels, has_source=wheels != files)
        if source.get("type", "legacy") != "legacy":
            entry = entry._replace(origin="file" if ".whl" in address else "source")
        return entry


def _is_optional(dependency: object) -> bool:
    """Return whether a dependency in Poetry's spelling comes only with an extra."""
    constraints = dependency if isinstance(dependency, list) else [dependency]
    return all(isinstance(one, dict) and one.get("optional") for one in constraints)


def _as_specifier(pythons: str) -> str:
    """Return Poetry's constraint on Python as a standard one, or "" where it has alternatives."""
    try:
        return from_poetry(pythons)
    except ValueError:
        return ""
