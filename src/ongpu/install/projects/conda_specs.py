"""What a fix means for the conda packages of a project, under conda or pixi."""

import re

from packaging.utils import canonicalize_name

from ongpu.frameworks import FRAMEWORKS
from ongpu.install.projects import ranges
from ongpu.install.projects.pins import Dependency, ProjectFix

CHANNEL = "conda-forge"  # has the toolkits that the planner asks for


def dependency_of(spec: str) -> Dependency:
    """Return a spec such as `nvidia::cudnn>=8` as a dependency."""
    name, constraint = re.findall(r"([\w.-]*)(.*)", spec.rpartition("::")[2].strip())[0]
    return Dependency(canonicalize_name(name), ranges.from_conda(constraint))


def wanted(specs: list[str]) -> dict[str, Dependency]:
    return {dependency.name: dependency for dependency in map(dependency_of, specs)}


def wheel_for(name: str, fix: ProjectFix) -> str | None:
    """Return the wheel's name for a conda package whose build a wheel replaces, `""` for a part of it, else None."""
    for framework in FRAMEWORKS.values():
        pinned = next((pin for pin in fix.pins if framework.publishes(pin)), None)
        if not pinned:
            continue
        title = canonicalize_name(framework.title)
        if name in framework.companions:
            return name
        if framework.publishes(name) or name == title:
            return pinned
        if framework.includes(name) or re.fullmatch(rf"{title}-(cpu|gpu|cuda|mutex)", name):
            return ""
    return "" if name in fix.dropped else None


def revised(declared: Dependency, shown: str, fix: ProjectFix) -> Dependency:
    """Return what a declared conda package becomes, where it stays one."""
    if toolkit := wanted(fix.conda).get(declared.name):
        if declared.specifier and ranges.within(declared.specifier, toolkit.specifier):
            return declared
        if not ranges.overlap(declared.specifier, toolkit.specifier):
            fix.note(f"Your `{shown}` is the fault here, so it becomes `{toolkit.line()}`.")
        return toolkit
    if declared.name in fix.pins and not fix.pins[declared.name].extras:
        return fix.revised(declared, shown) or declared
    return declared


def note_move(declared: Dependency, shown: str, fix: ProjectFix) -> None:
    installed = fix.installed.get(wheel_for(declared.name, fix) or "")
    if installed and not declared.specifier.contains(installed, prereleases=True):
        fix.note(f"`{shown}` from conda is not what is installed here. It gives way to the build that pip installs.")
    else:
        fix.note(f"`{shown}` from conda is the fault here, so it gives way to the build that pip installs.")
