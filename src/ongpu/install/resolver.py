"""Requirements into the exact packages of an environment, through uv, before there is an environment."""

import os
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import uv

from ongpu import child
from ongpu.install import engines
from ongpu.install.indexes import Index
from ongpu.install.request import is_option
from ongpu.model.errors import InstallError
from ongpu.model.versions import numbers

_PROBE_LIMIT = 8
_OWN_PYTHON = sys.version_info[:2]
_OLD_BUILD_TOOLS = Path(__file__).with_name("old_build_tools.txt")
_UV_PLATFORMS = {"Linux": "x86_64-manylinux_2_36", "Windows": "x86_64-pc-windows-msvc"}  # Debian 12, as in an image
_ON_COMMAND_LINE = ("--pre", "--trusted-host", "--require-hashes", "--prefer-binary", "--use-feature")


class ResolvedPackage(NamedTuple):
    name: str
    version: str  # empty for a folder
    line: str  # the requirement that installs exactly this
    direct: bool  # from a path or an address, not from an index
    compiled: bool
    size: int | None  # of the download
    required_by: list[str]


Resolution = dict[str, ResolvedPackage]


class PackageResolver(engines.Uv):
    """uv for one version of Python, under the options among a request's lines, which outrank the user's settings."""

    def __init__(
        self,
        version: str,
        lines: Sequence[str],
        index: Index | None = None,
        python: str = sys.executable,
        system: str | None = None,
    ) -> None:
        """`system` is the one to resolve for, by default this one."""
        super().__init__(python, version, index)
        self._lines = [line for line in lines if is_option(line) and line.partition(" ")[0] not in _ON_COMMAND_LINE]
        # conda-forge supplies the last patch release of another Python.
        self._other_python = [] if numbers(version) == _OWN_PYTHON else ["--python-version", f"{version}.99"]
        if self._other_python and numbers(version) < (3, 9):
            self._other_python.append(f"--build-constraints={_OLD_BUILD_TOOLS.as_uri()}")
        self.is_for_this_system = not system or (system == "Windows") == (sys.platform == "win32")
        if system and not self.is_for_this_system:
            self._other_python.append(f"--python-platform={_UV_PLATFORMS[system]}")
        for name, _, value in (line.partition(" ") for line in lines):
            if name == "--index-url":  # uv would let the one from pip's settings win
                self._options = [option for option in self._options if not option.startswith("--index-url=")]
            elif name == "--extra-index-url":
                self._add("--index-strategy=unsafe-best-match")  # as pip does
            elif name == "--pre":
                self._add("--prerelease=allow")
            elif name == "--trusted-host":
                self._add(f"--trusted-host={value}")

    def _add(self, option: str) -> None:
        if option not in self._options:
            self._options.append(option)

    def answers(self) -> bool:
        """Return whether the index can supply pip, which every environment gets. One try, and a short one."""
        command = [uv.find_uv_bin(), "pip", "compile", "--no-cache", "--no-deps", *self._options, "-"]
        feed = "\n".join([*self._lines, "pip"]).encode(errors="surrogateescape")
        return child.run(command, _PROBE_LIMIT, {**os.environ, "UV_HTTP_RETRIES": "0"}, feed).code == 0

    def packages(self, lines: Sequence[str], preferred: Mapping[str, str] | None = None) -> Resolution:
        """Return all that the lines need. Earlier lines get their newest first, unless a version is `preferred`."""
        wanted = [*self._lines, *(line for line in lines if not is_option(line))]
        with tempfile.TemporaryDirectory() as folder:
            # uv keeps to the versions in the file that it is about to overwrite.
            pins = Path(folder, "pins.txt")
            pins.write_text("".join(f"{name}=={version}\n" for name, version in (preferred or {}).items()))
            options = ["--no-header", "--annotation-style", "line", "--output-file", str(pins), *self._other_python]
            text = self._ask("compile", [*options, "-"], wanted).out
        rows = [_row(line) for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")]
        exact = engines.pinned([line for line, _ in rows])
        locked = self.resolve([*self._lines, *exact], "--no-deps", *self._other_python) if rows else []
        by_name = {package["name"]: package for package in locked}
        names = _names(exact, by_name)
        return {
            name: _package(by_name[name], line, required_by)
            for name, line, (_, required_by) in zip(names, exact, rows, strict=True)
        }

    def install_exactly(self, lines: Sequence[str], stage: Path) -> None:
        self.install([*self._lines, *lines], "--no-deps", "--prefix", str(stage))

    def fetch_exactly(self, lines: Sequence[str], folder: Path) -> None:
        self.fetch([*self._lines, *lines], "--no-deps", "--target", str(folder), *self._other_python)


def _row(line: str) -> tuple[str, list[str]]:
    """Return the requirement in a line of uv's, and what the comment after it says that it is needed by."""
    requirement, _, needed_by = line.partition(" # via ")
    return requirement.strip(), needed_by.strip().split(", ")


def _names(lines: list[str], locked: dict[str, Any]) -> list[str]:
    """Return the package's name for each line. uv leaves it out for a path, but puts those in order of name."""
    named = [re.match(r"([\w.-]+)(===| @ )", line) for line in lines]
    unnamed = sorted(set(locked) - {match[1] for match in named if match})
    if len(unnamed) != named.count(None):
        raise InstallError("uv gave two different answers for the same requirements")
    editable = iter([name for name in unnamed if locked[name].get("directory", {}).get("editable")])
    plain = iter([name for name in unnamed if not locked[name].get("directory", {}).get("editable")])
    return [
        match[1] if match else next(editable if line.startswith("-e") else plain)
        for line, match in zip(lines, named, strict=True)
    ]


def _package(locked: dict[str, Any], line: str, required_by: list[str]) -> ResolvedPackage:
    files = [*locked.get("wheels", []), *(locked[key] for key in ("sdist", "archive") if key in locked)]
    places = [str(file.get("url") or file.get("path")) for file in files]
    compiled = any(place.endswith(".whl") and not place.endswith("-any.whl") for place in places)
    # uv takes one of the wheels, and the source only if there is none.
    taken = locked.get("wheels") or files
    sizes = [file.get("size") if str(file.get("url")).startswith("http") else 0 for file in taken]
    size = None if None in sizes else max(sizes, default=0)
    direct = not line.startswith(f"{locked['name']}===")
    return ResolvedPackage(locked["name"], locked.get("version", ""), line, direct, compiled, size, required_by)
