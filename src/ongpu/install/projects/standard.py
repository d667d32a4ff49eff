"""Requirements in pip's spelling, and the lists of them in pyproject.toml that every manager reads."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import tomlkit
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from ongpu.install.projects.documents import TomlTable, list_at, table_at
from ongpu.install.projects.markers import MarkerScope, both
from ongpu.install.projects.pins import Dependency, ProjectFix


class RequirementList(NamedTuple):
    kind: str  # main, extra or group
    name: str  # normalised; empty for main
    lines: list[Any]  # a group may hold tables too


def lists_in(pyproject: TomlTable) -> list[RequirementList]:
    lists = [RequirementList("main", "", list_at(pyproject, "project", "dependencies"))]
    for kind, keys in (("extra", ("project", "optional-dependencies")), ("group", ("dependency-groups",))):
        table = table_at(pyproject, *keys)
        lists += [RequirementList(kind, canonicalize_name(name), list_at(table, name)) for name in table]
    return lists


def parsed(line: object) -> Requirement | None:
    try:
        return Requirement(line) if isinstance(line, str) else None
    except InvalidRequirement:
        return None


def declared_in(lines: list[Any], scope: MarkerScope) -> Iterator[Dependency]:
    """Yield the requirements that hold for the interpreter."""
    for requirement in filter(None, map(parsed, lines)):
        if scope.applies(requirement.marker):
            yield Dependency.of(requirement)


def revised_lines(line: str, fix: ProjectFix, only_conflicts: bool = False, labelled: bool = False) -> list[str]:
    """Return the lines that take a line's place. On other machines, it keeps its meaning.

    `only_conflicts` is for a constraint, which need not say more than it did. `labelled` is for an installer that
    cannot tie a package to an index, and so needs the version's label.
    """
    requirement = parsed(line)
    if not requirement or not fix.scope.applies(requirement.marker):
        return [line]
    declared = Dependency.of(requirement)
    if not fix.concerns(declared.name) or (only_conflicts and not fix.conflicts(declared)):
        return [line]
    head, marker = _split(line, requirement)
    revised = fix.revised(declared, head)
    if revised and labelled:
        revised = with_label(revised._replace(own_index=fix.pins[revised.name].own_index))
    if revised and revised.line() == declared.line():
        return [line]
    if not fix.scope.is_shared(marker):
        return [revised.line(marker)] if revised else []
    kept = f"{head}{' ' if requirement.url else ''}; {both(marker, fix.scope.elsewhere)}"
    return [kept, revised.line(both(marker, fix.scope.here))] if revised else [kept]


def with_label(dependency: Dependency) -> Dependency:
    """Return the dependency with `+cu126` after its exact version, if it comes from such an index."""
    index, version = dependency.own_index, dependency.version
    if not index or not version or "+" in version:
        return dependency
    return dependency._replace(specifier=SpecifierSet(f"=={version}+{index.label}"))


def revise_list(lines: list[Any], fix: ProjectFix, only_conflicts: bool = False) -> set[str]:
    """Edit a TOML array in place. Return the names of the pins that it now declares."""
    for position in reversed(range(len(lines))):
        if not isinstance(lines[position], str):
            continue
        first, *rest = revised_lines(str(lines[position]), fix, only_conflicts) or [""]
        if not first:
            del lines[position]
        elif first != lines[position]:
            lines[position] = first
        for line in rest:
            lines.insert(position + 1, line)
    return {declared.name for declared in declared_in(lines, fix.scope) if declared.name in fix.pins}


def add_pin(lines: list[Any], pin: Dependency, fix: ProjectFix) -> None:
    if fix.is_indirect(pin):
        lines.append(f"{pin.name}; {fix.scope.elsewhere}")
    lines.append(pin.line(fix.scope.here))


def main_list(pyproject: TomlTable) -> list[Any] | None:
    """Return the project's own dependencies, added if need be; or None if the file may not have that list."""
    project = table_at(pyproject, "project")
    if not project or "dependencies" in list_at(project, "dynamic"):
        return None
    if "dependencies" not in project:
        project["dependencies"] = tomlkit.array().multiline(True)
    return list_at(project, "dependencies")


def _split(line: str, requirement: Requirement) -> tuple[str, str]:
    """Return a line's own words before and after the semicolon, which an address may hold too."""
    head, *marker = re.split(r"\s;" if requirement.url else ";", line, maxsplit=1)
    return head.strip(), "".join(marker).strip()
