"""Dependencies in Poetry's own spelling, as its tables and its lock have them."""

from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from ongpu.install.projects import documents, ranges
from ongpu.install.projects.documents import TomlTable, table_at
from ongpu.install.projects.markers import MarkerScope
from ongpu.install.projects.pins import Dependency, ProjectFix

Entry = dict[str, Any]  # one constraint of a package; a package may have several, for different machines
DIRECT = ("url", "path", "git", "branch", "tag", "rev", "subdirectory", "develop")


def tables_in(pyproject: TomlTable) -> dict[tuple[str, ...], TomlTable]:
    """Return Poetry's tables of dependencies, by their keys."""
    groups = [("group", canonicalize_name(name), name) for name in table_at(pyproject, "tool", "poetry", "group")]
    poetry = table_at(pyproject, "tool", "poetry")
    tables: dict[tuple[str, ...], TomlTable] = {
        ("tool", "poetry", key): table_at(poetry, key) for key in ("dependencies", "dev-dependencies")
    }
    for group, normalised, name in groups:
        tables["tool", "poetry", group, normalised, "dependencies"] = table_at(poetry, group, name, "dependencies")
    return tables


def entries_in(value: object) -> list[Entry]:
    entries = map(documents.plain, documents.entries_of(value))
    return [entry if isinstance(entry, dict) else {"version": str(entry)} for entry in entries]


def applies(entry: Entry, scope: MarkerScope, extra: str = "") -> bool:
    """Return whether an entry holds for the interpreter."""
    python = scope.values["python_full_version"]
    return (
        scope.applies(entry.get("markers"), extra)
        and entry.get("platform") in (None, scope.values["sys_platform"])
        and any(one.contains(python, True) for one in ranges.from_poetry(entry.get("python", "*")))
    )


def dependency_of(name: str, entry: Entry, fix: ProjectFix) -> Dependency:
    """Return the entry as a dependency. Of alternatives with `||`, that is the one which the fix can keep."""
    name = canonicalize_name(name)
    wanted = fix.pins[name].specifier if name in fix.pins else SpecifierSet()
    alternatives = ranges.from_poetry(entry.get("version", "*"))
    specifier = next((one for one in alternatives if ranges.overlap(one, wanted)), alternatives[0])
    url = entry.get("url") or entry.get("path") or entry.get("git")
    return Dependency(name, specifier, frozenset(entry.get("extras", [])), url)
