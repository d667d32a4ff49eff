"""What poetry.lock gives one interpreter. Locks before version 2.1 do not say, so the dependencies are followed."""

from typing import Any

import msgspec
from packaging.utils import canonicalize_name

from ongpu.install.projects import locks, ranges, standard
from ongpu.install.projects.documents import TomlTable, list_at
from ongpu.install.projects.locks import LockedPackage, LockedPackages
from ongpu.install.projects.markers import MarkerScope
from ongpu.install.projects.poetry_entries import Entry, applies, entries_in, tables_in


def locked_packages(pyproject: TomlTable, lock: str, scope: MarkerScope) -> LockedPackages:
    """Return the packages of all groups and extras."""
    return needed_packages(pyproject, msgspec.toml.decode(lock).get("package", []), scope)


def needed_packages(pyproject: TomlTable, locked: list[dict[str, Any]], scope: MarkerScope) -> LockedPackages:
    """Return those of a lock's packages that the project's dependencies lead to."""
    candidates: dict[str, list[dict[str, Any]]] = {}
    for package in locked:
        candidates.setdefault(canonicalize_name(package["name"]), []).append(package)
    pending = _declared(pyproject, scope)
    sources = {name: entry["source"] for name, entry in pending if "source" in entry}
    explicit = {
        one.get("name") for one in list_at(pyproject, "tool", "poetry", "source") if one.get("priority") == "explicit"
    }
    chosen: dict[str, dict[str, Any]] = {}
    depends: dict[str, list[str]] = {}
    followed = set()
    # The list grows as it is read, so the project's own constraints choose before those of its dependencies.
    for name, entry in pending:
        if name not in candidates:
            continue
        if name not in chosen:
            chosen[name] = max(candidates[name], key=lambda one: _fit(one, entry, sources.get(name), explicit, scope))
        for extra in ("", *entry.get("extras", [])):
            if (name, extra) not in followed:
                followed.add((name, extra))
                edges = _edges(chosen[name], extra, scope)
                pending += edges
                depends.setdefault(name, []).extend(needed for needed, _ in edges)
    return locks.keyed(_package(name, package, depends[name]) for name, package in chosen.items())


def _declared(pyproject: TomlTable, scope: MarkerScope) -> list[tuple[str, Entry]]:
    declared: list[tuple[str, Entry]] = [
        (one.name, {"version": str(one.specifier), "extras": sorted(one.extras)})
        for requirements in standard.lists_in(pyproject)
        for one in standard.declared_in(requirements.lines, scope)
    ]
    for table in tables_in(pyproject).values():
        for key, value in table.items():
            declared += [(canonicalize_name(key), entry) for entry in entries_in(value) if applies(entry, scope)]
    return declared


def _edges(package: dict[str, Any], extra: str, scope: MarkerScope) -> list[tuple[str, Entry]]:
    """Return what a package needs by itself, or for one of its extras."""
    extras = {canonicalize_name(name): lines for name, lines in package.get("extras", {}).items()}
    lines = extras.get(canonicalize_name(extra), [])
    in_extra = {canonicalize_name(line.replace("[", " ").split()[0]) for line in lines}
    return [
        (canonicalize_name(name), entry)
        for name, value in package.get("dependencies", {}).items()
        for entry in entries_in(value)
        if applies(entry, scope, extra) and (not entry.get("optional") or canonicalize_name(name) in in_extra)
    ]


def _fit(
    package: dict[str, Any], entry: Entry, source: str | None, explicit: set[str], scope: MarkerScope
) -> list[bool]:
    """Return how well one of several locked versions of a package suits, the weightiest test first."""
    markers = package.get("markers")
    markers = list(markers.values()) if isinstance(markers, dict) else [markers]  # one for each group
    reference = package.get("source", {}).get("reference")
    return [
        any(map(scope.applies, markers)),
        reference == source if source and source.lower() != "pypi" else reference not in explicit,
        any(one.contains(package["version"], True) for one in ranges.from_poetry(entry.get("version", "*"))),
    ]


def _package(name: str, package: dict[str, Any], depends: list[str]) -> LockedPackage:
    source = package.get("source", {})
    is_index = source.get("type", "legacy") == "legacy"
    return LockedPackage(
        name=name,
        version=package["version"],
        index_url=source.get("url") if is_index else None,
        url=None if is_index else source.get("url"),
        hashes=tuple(file["hash"] for file in package.get("files", [])),
        depends=tuple(dict.fromkeys(depends)),
    )
