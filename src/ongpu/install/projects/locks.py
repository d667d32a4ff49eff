"""Running a manager to lock, and what two locks give one interpreter."""

import os
import shutil
import urllib.parse
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from ongpu import child
from ongpu.frameworks import FRAMEWORKS
from ongpu.install.indexes import Index
from ongpu.install.projects.pins import Dependency, ProjectFix, index_name
from ongpu.install.projects.scratch import ScratchCopy
from ongpu.model.errors import InstallError
from ongpu.model.secrets import masked

_LIMIT = 3600  # Poetry downloads whole wheels to learn their hashes
# Where the managers' installers put them. Only an interactive shell may have these on PATH.
_USUAL_FOLDERS = ("~/.local/bin", "~/.pixi/bin", "~/.cargo/bin")
# These would tie the manager to the user's own folder, or forbid a new lock.
_UNSET = (
    "UV_FROZEN", "UV_LOCKED", "UV_PROJECT", "UV_WORKING_DIR", "UV_PROJECT_ENVIRONMENT", "VIRTUAL_ENV",
    "CONDA_DEFAULT_ENV", "PIXI_FROZEN", "PIXI_LOCKED", "PIXI_IN_SHELL", "PIXI_PROJECT_MANIFEST",
)  # fmt: skip


class LockedPackage(NamedTuple):
    name: str
    version: str  # with its label, as in 2.5.1+cu124
    index_url: str | None = None  # None for the manager's default one, or with only `url`
    url: str | None = None  # the one file, where the lock names it
    hashes: tuple[str, ...] = ()  # `sha256:...`, of any of its files
    depends: tuple[str, ...] = ()  # names
    kind: Literal["wheel", "conda"] = "wheel"

    @property
    def requirement(self) -> str:
        """Return a requirement that no other build of a wheel meets."""
        return f"{self.name} @ {self.url}" if self.url and not self.index_url else f"{self.name}==={self.version}"


LockedPackages = dict[tuple[str, str], LockedPackage]  # by kind and name


class Relocked(NamedTuple):
    text: str  # of the new lock file
    old: LockedPackages
    new: LockedPackages


def keyed(packages: Iterable[LockedPackage]) -> LockedPackages:
    return {(package.kind, package.name): package for package in packages}


def find_program(name: str) -> str | None:
    folders = [*os.get_exec_path(), *map(os.path.expanduser, _USUAL_FOLDERS)]
    return shutil.which(name, path=os.pathsep.join(folders))


def run_manager(argv: Sequence[str | Path], copy: ScratchCopy, variables: Mapping[str, str] | None = None) -> str:
    """Return the manager's standard output. Raises InstallError."""
    env = {name: value for name, value in os.environ.items() if name not in _UNSET}
    env |= {"NO_COLOR": "1", "PYTHONDONTWRITEBYTECODE": "1", "GIT_OPTIONAL_LOCKS": "0", **(variables or {})}
    command = f"{Path(argv[0]).name} {argv[1]}"
    try:
        result = child.run(argv, _LIMIT, env)
    except OSError as error:
        raise InstallError(f"`{command}` could not be started: {error.strerror}") from None
    if result.code != 0:
        raise InstallError(f"`{command}` {result.ending}", masked(copy.with_real_paths(result.out + result.err)))
    return result.out


def login_variables(index: Index | None, prefix: str) -> dict[str, str]:
    """Return the login in an index's address as the variables that uv and Poetry take it from."""
    parts = urllib.parse.urlsplit(index.url if index else "")
    if not index or not parts.username:
        return {}
    stem = f"{prefix}_{index_name(index).upper().replace('-', '_')}"
    login = {"USERNAME": parts.username, "PASSWORD": parts.password or ""}
    return {f"{stem}_{part}": urllib.parse.unquote(value) for part, value in login.items()}


def require_pins(packages: LockedPackages, fix: ProjectFix, lock: Path) -> None:
    """Raise InstallError unless the lock gives what was pinned. Other settings of the project may outrank the edit."""
    for pin in (pin for name, pin in fix.pins.items() if name not in fix.followers):
        package = packages.get(("wheel", pin.name)) or packages.get(("conda", pin.name))
        if not package and pin.name not in fix.optional:
            raise InstallError(f"the new {lock.name} does not give this environment `{pin.line()}`")
        if package and not _meets(package, pin, is_optional=pin.name in fix.optional):
            wanted = f"from {pin.own_index.title}" if pin.own_index else "as published by default"
            origin = masked(package.index_url or package.url or "the default index")
            message = f"the new {lock.name} gives {pin.name} {package.version}, not `{pin.line()}` {wanted}"
            raise InstallError(message, f"It comes from {origin}, which another setting of the project prefers.")


def difference(
    relocked: Relocked, fix: ProjectFix, reinstalled: set[str]
) -> tuple[list[LockedPackage], list[LockedPackage]]:
    """Return what to install and what to remove, leaving out the groups and extras that the environment is without."""
    old, new = relocked.old, relocked.new
    changed = {key for key, package in new.items() if key not in old or _build(old[key]) != _build(package)}
    asked = (set(fix.pins) - fix.optional) | reinstalled
    # An environment may be out of sync with the old lock, so what the pins need counts even if that has not changed.
    changed |= {
        key
        for key in _needed(new, asked)
        if key[0] == "wheel" and (key[1] in reinstalled or fix.installed.get(key[1]) != new[key].version)
        if key[1] in asked or key[1] not in fix.installed
    }
    in_use = _needed(new, asked | set(fix.installed))
    add = [new[key] for key in sorted(changed) if key in in_use or key[0] == "conda"]
    gone = [old[key] for key in sorted(set(old) - set(new))]
    return add, [package for package in gone if package.kind == "conda" or package.name in fix.installed]


def _needed(packages: LockedPackages, names: set[str]) -> set[tuple[str, str]]:
    """Return the keys of these wheels and of all that they depend on."""
    pending, needed = list(names), set()
    while pending:
        key = ("wheel", pending.pop())
        if key in packages and key not in needed:
            needed.add(key)
            pending += packages[key].depends
    return needed


def _build(package: LockedPackage) -> str | None:
    return package.url if package.kind == "conda" else package.version


def _meets(package: LockedPackage, pin: Dependency, is_optional: bool) -> bool:
    label = package.version.partition("+")[2]
    if not pin.specifier.contains(package.version, prereleases=True):
        return False
    if pin.own_index:
        return label == pin.own_index.label or (is_optional and not label)
    has_builds = pin.name in FRAMEWORKS and FRAMEWORKS[pin.name].packaging.own_index
    return not (has_builds and label)
