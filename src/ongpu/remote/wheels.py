"""ongpu's dependencies for another machine: the installed files where they fit, else wheels through uv."""

import importlib.metadata
import platform
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from packaging import tags
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ongpu import extras as own_extras
from ongpu.model.errors import InstallError
from ongpu.model.markers import marker_facts
from ongpu.model.versions import numbers

# The oldest glibc of each manylinux that uv knows.
_UV_MANYLINUX = (40, 39, 38, 37, 36, 35, 34, 33, 32, 31, 28, 17)
_LEGACY = {5: "manylinux1", 12: "manylinux2010", 17: "manylinux2014"}  # PEP 600


class WheelPlatform(NamedTuple):
    python: str
    machine: str
    glibc: str

    @property
    def markers(self) -> dict[str, str]:
        return marker_facts("Linux", self.machine, self.python)

    @property
    def tags(self) -> set[tags.Tag]:
        version = numbers(self.python)
        minors = range(5, numbers(self.glibc)[1] + 1) if self.glibc else ()
        names = [name for minor in minors for name in (f"manylinux_2_{minor}", _LEGACY.get(minor)) if name]
        platforms = [f"{name}_{self.machine}" for name in names or ("musllinux_1_1", "musllinux_1_2")]
        abi = f"cp{version[0]}{version[1]}"
        return {*tags.cpython_tags(version, [abi], platforms), *tags.compatible_tags(version, abi, platforms)}

    @property
    def for_uv(self) -> str:
        if not self.glibc:
            return f"{self.machine}-unknown-linux-musl"
        minor = next((minor for minor in _UV_MANYLINUX if minor <= numbers(self.glibc)[1]), 17)
        return f"{self.machine}-manylinux_2_{minor}"


def versions(extras: tuple[str, ...]) -> list[tuple[str, str]]:
    """Return the name and version of each dependency that is installed here."""
    here = WheelPlatform(".".join(platform.python_version_tuple()[:2]), platform.machine(), "")
    return sorted((name, found.version) for name, found in _closure(extras, here).items() if found)


def installed(extras: tuple[str, ...], target: WheelPlatform) -> dict[str, Path] | None:
    """Return the files of every dependency, by name in the archive, or None unless all are here and run there."""
    files, fitting = {}, target.tags
    for found in _closure(extras, target).values():
        if not found or not found.files or not _runs(found, target, fitting):
            return None
        for file in found.files:
            path = Path(str(found.locate_file(file)))
            if file.parts[0] != ".." and "__pycache__" not in file.parts and path.is_file():
                files[file.as_posix()] = path
            elif file.parts[-2:] == ("bin", "uv"):  # the one program; the other scripts name this machine's Python
                files["bin/uv"] = path
    return files


def fetch(extras: tuple[str, ...], target: WheelPlatform, folder: Path) -> Path:
    """Return `folder`, with the newest wheels that run there and are not newer than those in use here."""
    if not own_extras.installed("setup"):
        raise InstallError("this ongpu lacks the `setup` extra, which fetches them")
    from ongpu.install.engines import Uv

    caps = dict(versions(extras))
    wanted = [
        f"{need.name}{need.specifier & (f'<={caps[name]}' if name in caps else '')}"
        for need in _needs("ongpu", extras, target)
        if (name := canonicalize_name(need.name))
    ]
    options = ["--python-version", target.python, "--python-platform", target.for_uv, "--only-binary", ":all:"]
    Uv(sys.executable, target.python).fetch(wanted, "--target", str(folder), *options)
    for script in (folder / "bin").glob("*"):
        if script.name != "uv":
            script.unlink()
    return folder


def _runs(found: importlib.metadata.Distribution, target: WheelPlatform, fitting: set[tags.Tag]) -> bool:
    lines = (found.read_text("WHEEL") or "").splitlines()
    own = {tag for line in lines if line.startswith("Tag:") for tag in tags.parse_tag(line[4:].strip())}
    pythons = Requirement(f"python{found.metadata.get_all('Requires-Python', [''])[0]}").specifier
    return bool(own & fitting) and pythons.contains(target.python)


def _closure(extras: tuple[str, ...], target: WheelPlatform) -> dict[str, importlib.metadata.Distribution | None]:
    """Return all that ongpu needs there, each with its installation here."""
    found: dict[str, importlib.metadata.Distribution | None] = {}
    waiting, seen = list(_needs("ongpu", extras, target)), set()
    while waiting:
        need = waiting.pop()
        name, wanted = canonicalize_name(need.name), tuple(sorted(need.extras))
        if (name, wanted) not in seen:
            seen.add((name, wanted))
            found[name] = next(iter(importlib.metadata.distributions(name=name)), None)
            if found[name]:
                waiting += _needs(name, wanted, target)
    return found


def _needs(name: str, extras: tuple[str, ...], target: WheelPlatform) -> Iterator[Requirement]:
    for need in map(Requirement, importlib.metadata.requires(name) or []):
        if not need.marker or any(need.marker.evaluate(target.markers | {"extra": extra}) for extra in ("", *extras)):
            yield need
