"""pixi.lock, through rattler, which pixi itself reads it with. A YAML parser in Python would take seconds."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ongpu import extras
from ongpu.locks.base import LockFile
from ongpu.model.errors import InputError
from ongpu.model.locks import LockEntry, LockPlatform, conda_entry, wheel_entry
from ongpu.model.names import normal, required_name
from ongpu.model.projects import Project
from ongpu.model.systems import conda_platform
from ongpu.model.versions import numbers, short

DEFAULT = "default"
_PLATFORMS = {conda_platform(*one): one for one in [("Linux", "x86_64"), ("Linux", "aarch64"), ("Windows", "x86_64")]}


class PixiLock(LockFile):
    kind, install_command, lock_command = "pixi", "pixi install", ("pixi", "lock")
    about_cpu_builds = ("note: pixi takes most of conda's CUDA builds only where `[system-requirements]` has `cuda`",)

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        extras.require("setup", "A lock from pixi")
        import rattler
        from rattler.exceptions import ParseCondaLockError

        try:
            environments = rattler.LockFile.from_path(path).environments()
        except ParseCondaLockError as error:
            raise ValueError(str(error).partition("\n")[0]) from None
        self._environments = {normal(name): (name, environment) for name, environment in environments}
        self.choices = {key: f"-e {name}" for key, (name, _) in sorted(self._environments.items())}
        self._read: dict[str, dict[LockPlatform, list[LockEntry]]] = {}

    def entries(self, platform: LockPlatform, chosen: Sequence[str]) -> list[LockEntry]:
        return self._by_platform(chosen)[platform]

    def platforms(self, chosen: Sequence[str]) -> list[LockPlatform]:
        return list(self._by_platform(chosen))

    def project(self, chosen: Sequence[str]) -> Project | None:
        manifests = (self.path.with_name(name) for name in ("pixi.toml", "pyproject.toml"))
        manifest = next(filter(Path.is_file, manifests), None)
        return Project("pixi", manifest, None, None, self._environments[_one(chosen)][0]) if manifest else None

    def _by_platform(self, chosen: Sequence[str]) -> dict[LockPlatform, list[LockEntry]]:
        key = _one(chosen)
        if key not in self._read and key in self._environments:
            environment, self._read[key] = self._environments[key][1], {}
            for platform in sorted(environment.platforms(), key=_variant_rank):
                if machine := _PLATFORMS.get(str(platform.subdir)):
                    entries = list(map(_entry, environment.packages(platform) or []))
                    python = next((short(entry.version, 3) for entry in entries if entry.name == "python"), "")
                    self._read[key].setdefault(LockPlatform(*machine, python), entries)
        return self._read.get(key, {})


def _one(chosen: Sequence[str]) -> str:
    if len(chosen) > 1:
        raise InputError("pixi's environments are judged one at a time", "Give `--with` once.")
    return chosen[0] if chosen else DEFAULT


def _variant_rank(platform: Any) -> tuple[bool, tuple[int, ...], str]:
    """Return the order of a platform's variants. The first is that for the oldest CUDA, which most GPU machines get."""
    cuda = re.search(r"__cuda=([\d.]+)", " ".join(map(str, platform.virtual_packages)))
    return not cuda, numbers(cuda and cuda[1]), str(platform.name)


def _entry(package: Any) -> LockEntry:
    address = str(package.location)
    if not hasattr(type(package), "requires_dist"):
        entry = conda_entry(address) or LockEntry(package.name, "", "source")  # which pixi builds
        return entry._replace(name=normal(entry.name))
    name, wheel = normal(package.name), wheel_entry(address)
    depends = tuple(required_name(line) for line in package.requires_dist if "extra" not in line)
    if not wheel:
        return LockEntry(name, package.version or "", "source", depends=depends)
    # It was resolved for this platform, so its wheel is known to suit. An address that the user gave says `direct+`.
    is_direct = address.startswith("direct+") or not address.startswith("http")
    return wheel._replace(origin="file" if is_direct else "index", depends=depends)
