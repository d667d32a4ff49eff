"""The system, the processor and the Python that a lock is judged for."""

import re
import sys
from collections.abc import Iterator, Sequence

from ongpu import files
from ongpu.locks import wheels
from ongpu.locks.base import LockFile
from ongpu.model.errors import InputError
from ongpu.model.locks import LockPlatform
from ongpu.model.versions import PYTHONS, numbers, short

_PYTHONS = ("2.7", *PYTHONS)
_USUAL = (("Linux", "x86_64"), ("Linux", "aarch64"), ("Windows", "x86_64"))
_LATE_PATCH = 99  # stands for the newest release of a series, which is what gets installed


def platform_for(
    lock: LockFile, chosen: Sequence[str], own: tuple[str, str], is_assumed: bool, python: str | None
) -> LockPlatform | None:
    """Return the interpreter, or None if the lock has none for a system with CUDA.

    `own` is this machine's system and processor. For an assumed machine, another will do if the lock is only for that.
    """
    systems = list(dict.fromkeys([own, *_USUAL] if is_assumed else [own]))
    fixed = lock.platforms(chosen)
    if fixed is not None:
        found = next((platform for system in systems for platform in fixed if platform[:2] == system), None)
        if found and python and short(python) != short(found.python):
            raise InputError(f"`{lock.path}` has Python {found.python} there, not {python}")
        return found
    pythons = _pythons(lock, python)
    for system in systems:
        options = [platform for version in pythons if lock.serves(platform := LockPlatform(*system, version))]
        if options:
            if len(options) == 1:
                return options[0]
            return next((platform for platform in options if _has_wheels(lock, chosen, platform)), options[0])
    return None


def _has_wheels(lock: LockFile, chosen: Sequence[str], platform: LockPlatform) -> bool:
    return not any(
        wheels.cannot_be_installed(entry, platform) for entry in lock.contents(platform, chosen).entries.values()
    )


def _pythons(lock: LockFile, asked: str | None) -> list[str]:
    """Return the one that is asked for, else the project's, else all that the lock allows, nearest to ongpu's first."""
    if asked is not None:
        if not re.fullmatch(r"[23]\.\d{1,2}(\.\d{1,2})?", asked):
            raise InputError(f"`{asked}` is not a version of Python", "Give it as in `--python-version 3.12`.")
        if not (allowed := _allowed(lock, asked)):
            raise InputError(f"`{lock.path}` is for Python {lock.requires_python}, not {asked}")
        return [allowed]
    for stated in _of_project(lock):
        if allowed := _allowed(lock, stated):
            return [allowed]
    own = sys.version_info
    nearest = sorted(_PYTHONS, key=lambda one: (one[0] != "3", abs(numbers(one)[1] - own.minor), -numbers(one)[1]))
    return [allowed for one in nearest if (allowed := _allowed(lock, one))] or [f"3.{own.minor}.{_LATE_PATCH}"]


def _of_project(lock: LockFile) -> Iterator[str]:
    """Yield the versions that the lock and the files beside it name."""
    if lock.stated_python:
        yield lock.stated_python
    folder = lock.path.absolute().parent
    for file, start in ((".python-version", r"(?:[a-z]+[-@]?)?"), (".venv/pyvenv.cfg", r"version(?:_info)? *= *")):
        if stated := re.search(rf"^{start}([23]\.\d{{1,2}}(?:\.\d{{1,2}})?)", files.read(folder / file), re.MULTILINE):
            yield stated[1]


def _allowed(lock: LockFile, python: str) -> str | None:
    """Return a release of this Python that the lock allows, with three numbers."""
    from packaging.specifiers import SpecifierSet

    releases = [python]
    if len(numbers(python)) < 3:
        named = re.findall(rf"(?<![\d.]){re.escape(python)}\.\d+", lock.requires_python)
        releases = [f"{python}.{_LATE_PATCH}", *named, f"{python}.0"]
    return next(filter(SpecifierSet(lock.requires_python).contains, releases), None)
