"""Markers that keep a fix to machines like this one, so that a project's other platforms stay as they are."""

from collections.abc import Mapping
from typing import NamedTuple

from packaging.markers import InvalidMarker, Marker, UndefinedComparison, UndefinedEnvironmentName, default_environment

from ongpu.model.markers import marker_facts
from ongpu.model.versions import numbers, short

_MACOS = {"sys_platform": "darwin", "platform_system": "Darwin"}
_OTHER_PROCESSORS = {"x86_64": "aarch64", "AMD64": "ARM64"}


class MarkerScope(NamedTuple):
    """The machines that a fix is for."""

    here: str  # true on those
    elsewhere: str  # true on all others
    values: Mapping[str, str]  # of the markers' variables, for the interpreter that is fixed
    others: tuple[Mapping[str, str], ...]  # how each kind of other machine differs

    def applies(self, marker: object, extra: str = "") -> bool:
        """Return whether a marker holds for the interpreter. So does none."""
        return _holds(marker, {**self.values, "extra": extra})

    def is_shared(self, marker: object) -> bool:
        """Return whether a marker also holds on a machine that the fix is not for."""
        return any(_holds(marker, {**self.values, "extra": "", **other}) for other in self.others)


def scope_for(
    python: str,
    one_processor: bool = False,
    oldest_python: str | None = None,
    system: str = "Linux",
    machine: str | None = None,
) -> MarkerScope:
    """Return a system; if asked, only with its processor, or only from a version of Python on.

    Without a `machine`, Linux has the processor that ongpu runs on.
    """
    values = {key: str(value) for key, value in default_environment().items()}
    if system == "Windows":
        values |= marker_facts("Windows", machine or "x86_64", python)
    else:
        values |= marker_facts("Linux", machine or values["platform_machine"], python)
    here, elsewhere = [f"sys_platform == '{values['sys_platform']}'"], [f"sys_platform != '{values['sys_platform']}'"]
    other = marker_facts("Linux" if system == "Windows" else "Windows", "x86_64", python)
    others = [_MACOS, _MACOS | {"platform_machine": "arm64"}, other]
    if one_processor:
        processor = values["platform_machine"]
        here.append(f"platform_machine == '{processor}'")
        elsewhere.append(f"platform_machine != '{processor}'")
        others.append({"platform_machine": _OTHER_PROCESSORS.get(processor, "x86_64")})
    if oldest_python:
        here.append(f"python_version >= '{oldest_python}'")
        elsewhere.append(f"python_version < '{oldest_python}'")
        others.append(_python_values(python_before(oldest_python)))
    return MarkerScope(" and ".join(here), " or ".join(elsewhere), values, tuple(others))


def python_before(version: str) -> str:
    major, minor = numbers(version)[:2]
    return f"{major}.{max(minor - 1, 0)}.99"


def both(one: object, other: str) -> str:
    """Return a marker that holds where these two do. The first may be none."""
    if not one:
        return other
    return " and ".join(f"({marker})" if " or " in marker else marker for marker in (str(one), other))


def _python_values(version: str) -> dict[str, str]:
    return {"python_version": short(version), "python_full_version": version}


def _holds(marker: object, values: dict[str, str]) -> bool:
    try:
        return not marker or Marker(str(marker)).evaluate(values)
    except (InvalidMarker, UndefinedComparison, UndefinedEnvironmentName):
        return True  # the manager will say what is wrong with it
