"""What an earlier setup left in an environment, and how a new plan differs from that."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from ongpu.catalog.libraries import FAMILIES, wheel_stem
from ongpu.files import read
from ongpu.frameworks import FRAMEWORKS, OPENS_OR_FAILS, stands_for
from ongpu.install.records import metadata_folders, name_of, owned_files
from ongpu.install.request import requirement_name
from ongpu.install.reversal import exists
from ongpu.model.installed import Distribution
from ongpu.model.setup_summary import MovedPackage
from ongpu.probe.interpreter import probe_interpreter
from ongpu.probe.packages import probe_site

if TYPE_CHECKING:
    from ongpu.install.resolver import Resolution, ResolvedPackage

_LIBRARY_WHEELS = {family.wheel for family in FAMILIES.values()} | {"cuda-nvcc"}
_FIRST_UNSUFFIXED = "13"  # from this CUDA on, the toolkit's wheels have no major in their names


class Contents(NamedTuple):
    installed: Mapping[str, Distribution] = MappingProxyType({})

    @classmethod
    def of(cls, python: Path, prefix: Path) -> "Contents":
        found = probe_site(probe_interpreter(python)).distributions
        return cls({one.name: one for one in found if one.version and one.location.is_relative_to(prefix)})

    @property
    def versions(self) -> dict[str, str]:
        return {name: one.version for name, one in self.installed.items() if not _is_direct(one)}

    @property
    def frameworks(self) -> dict[str, str]:
        """Return the version of each framework that setup would have chosen a build of."""
        found = {}
        for name, version in self.versions.items():
            framework = stands_for(name)
            if framework and framework.publishes(name) and (framework.role == "main" or name != framework.name):
                found[framework.name] = version
        return found

    @property
    def followers(self) -> list[str]:
        """Return the packages that must move with a framework or with NVIDIA's libraries."""
        hosts = {name for name, framework in FRAMEWORKS.items() if framework.extensions}
        companions = {name for framework in FRAMEWORKS.values() for name in framework.companions}

        def follows(one: Distribution) -> bool:
            required = {requirement_name(line) for line in one.requires if "extra" not in line}
            return one.name in companions or one.name in OPENS_OR_FAILS or bool(hosts & required)

        return [name for name in self.versions if follows(self.installed[name])]


class PackageChanges(NamedTuple):
    add: list[str]
    move: list[MovedPackage]
    remove: list[str]
    fetch: "list[ResolvedPackage]"  # what is added, moved or installed again
    leaving: list[Distribution]  # what is removed, moved or installed again


def changes(contents: Contents, packages: "Resolution") -> PackageChanges:
    """Return what turns the contents into these packages. The user's other packages stay."""
    installed = contents.installed
    removed = [one for name, one in installed.items() if name not in packages and _is_superseded(one, packages)]
    kept = [installed[name] for name in packages if name in installed]
    moved = [one for one in kept if packages[one.name].direct or packages[one.name].version != one.version]
    lost = {file for one in [*removed, *moved] for file in one.files}
    damaged = [one for one in kept if one not in moved and (not lost.isdisjoint(one.files) or _lacks_files(one))]
    again = {one.name for one in [*moved, *damaged]}
    return PackageChanges(
        [f"{name}=={one.version}" if one.version else name for name, one in packages.items() if name not in installed],
        [MovedPackage(one.name, one.version, packages[one.name].version or one.version) for one in [*moved, *damaged]],
        [f"{one.name}=={one.version}" for one in removed],
        [one for name, one in packages.items() if name not in installed or name in again],
        [*removed, *moved, *damaged],
    )


def files_of(distributions: Sequence[Distribution], prefix: Path) -> list[Path]:
    """Return all that these distributions put into the environment."""
    paths = [Path(path) for one in distributions for folder in _metadata_folders(one) for path in owned_files(folder)]
    return [path for path in paths if prefix in path.parents and not path.is_dir()]


def _is_superseded(one: Distribution, packages: "Resolution") -> bool:
    """Return whether a package that the plan does not need is for another CUDA, or another build of a framework."""
    if major := _cuda_major(one.name):
        planned = set(map(_cuda_major, packages)) - {None}
        return bool(planned) and major not in planned
    return any(
        framework.includes(one.name) and any(map(framework.publishes, packages)) for framework in FRAMEWORKS.values()
    )


def _cuda_major(name: str) -> str | None:
    """Return the CUDA major of one of NVIDIA's library wheels, or None for any other package."""
    if wheel_stem(name) not in _LIBRARY_WHEELS:
        return None
    in_name = re.search(r"-cu(\d+)$", name)
    return in_name[1] if in_name else _FIRST_UNSUFFIXED


def _lacks_files(one: Distribution) -> bool:
    return not all(exists(one.location / file) for file in one.files)


def _is_direct(one: Distribution) -> bool:
    """Return whether it came from a path or an address. conda's own packages say so too, of where they were built."""
    folders = _metadata_folders(one)
    return any((path / "direct_url.json").exists() and "conda" not in read(path / "INSTALLER") for path in folders)


def _metadata_folders(one: Distribution) -> list[Path]:
    return [folder for folder in metadata_folders([one.location]) if name_of(folder) == one.name]
