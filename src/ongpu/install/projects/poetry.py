"""Poetry's projects: pins in the standard lists or in its own tables, and an explicit source."""

from pathlib import Path
from typing import Any

import tomlkit
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from ongpu.install.indexes import Index
from ongpu.install.projects import documents, locks, standard
from ongpu.install.projects.documents import TomlTable, list_at, made_table, table_at
from ongpu.install.projects.locks import LockedPackages, Relocked
from ongpu.install.projects.markers import both
from ongpu.install.projects.pins import Dependency, ProjectFix, name_among, public_url
from ongpu.install.projects.poetry_entries import DIRECT, Entry, applies, dependency_of, entries_in, tables_in
from ongpu.install.projects.poetry_lock import locked_packages
from ongpu.install.projects.scratch import ScratchCopy
from ongpu.model.projects import Project
from ongpu.model.snapshot import Environment
from ongpu.model.versions import numbers

_MAIN = ("tool", "poetry", "dependencies")


def edit(project: Project, fix: ProjectFix) -> dict[Path, str]:
    """Return the new text of pyproject.toml."""
    document = documents.read_toml(project.manifest)
    lists = standard.lists_in(document)
    # Where a standard list declares a package, Poetry's table for that group only says where it comes from.
    listed = {
        (_keys_for(one), declared.name) for one in lists for declared in standard.declared_in(one.lines, fix.scope)
    }
    declaring = [one for one in lists if standard.revise_list(one.lines, fix)]
    own_tables = []
    for keys, table in tables_in(document).items():
        for key in [key for key in table if fix.concerns(canonicalize_name(key))]:
            is_detail = (keys, canonicalize_name(key)) in listed
            _revise_entries(document, table, key, fix, is_detail)
            if not is_detail:
                own_tables.append(table)
    missing = fix.take_undeclared()
    if missing and not declaring and not own_tables and _uses_standard_list(document):
        declaring = [standard.RequirementList("main", "", list_at(document, "project", "dependencies"))]
    for pin in missing:
        if declaring:
            standard.add_pin(declaring[0].lines, pin, fix)
        else:
            table = own_tables[0] if own_tables else made_table(document, *_MAIN)
            others = [{"version": "*", "markers": fix.scope.elsewhere}] if fix.is_indirect(pin) else []
            table[pin.name] = _value([*others, _entry(document, pin) | {"markers": fix.scope.here}])
    for one in declaring:
        for declared in standard.declared_in(one.lines, fix.scope):
            if declared.name in fix.pins:
                _add_detail(document, _keys_for(one), fix.pins[declared.name], fix)
    return {project.manifest: documents.dumped(document, documents.read_text(project.manifest))}


def lines_for(pins: list[Dependency], python: str, marker: str) -> str:
    """Return the tables of a pyproject.toml, in the form that Poetry 1 and 2 both read."""
    document = tomlkit.document()
    made_table(document, *_MAIN)["python"] = f"~{python}"
    for pin in pins:
        entry = _entry(document, pin)
        if pin.own_index:
            entry["markers"] = marker
        made_table(document, *_MAIN)[pin.name] = _value([entry])
    return documents.dumped(document)


def program() -> str | None:
    return locks.find_program("poetry")


def relock(poetry: str, project: Project, copy: ScratchCopy, fix: ProjectFix, environment: Environment) -> Relocked:
    assert project.lock
    # Poetry wants an environment even to lock. Given the user's as the active one, it makes none and changes nothing.
    variables = {"VIRTUAL_ENV": environment.prefix, "POETRY_VIRTUALENVS_CREATE": "false"}
    variables |= locks.login_variables(fix.index, "POETRY_HTTP_BASIC")
    command = [poetry, "lock", "--no-interaction", "--directory", str(copy.path(project.root))]
    if numbers(locks.run_manager([poetry, "--version"], copy).rpartition("version ")[2]) < (2,):
        command.append("--no-update")  # from 2.0 that is the default, and the option is gone
    locks.run_manager(command, copy, variables)
    text = copy.read_lock(project.lock)
    old = locked(project, fix, environment)
    return Relocked(text, old, locked_packages(documents.read_toml(copy.path(project.manifest)), text, fix.scope))


def locked(project: Project, fix: ProjectFix, _: Environment) -> LockedPackages:
    """Return what the lock gives the interpreter as it stands."""
    assert project.lock
    return locked_packages(documents.read_toml(project.manifest), documents.read_text(project.lock), fix.scope)


def _keys_for(requirements: standard.RequirementList) -> tuple[str, ...]:
    """Return where Poetry's own table for a standard list is."""
    return ("tool", "poetry", "group", requirements.name, "dependencies") if requirements.kind == "group" else _MAIN


def _uses_standard_list(document: TomlTable) -> bool:
    if list_at(document, "project", "dependencies"):
        return True
    return not set(table_at(document, *_MAIN)) - {"python"} and standard.main_list(document) is not None


def _revise_entries(document: TomlTable, table: TomlTable, key: str, fix: ProjectFix, is_detail: bool) -> None:
    """Edit one package of one of Poetry's tables. On other machines, its entries keep their meaning."""
    old, new = entries_in(table[key]), []
    for entry in old:
        if not applies(entry, fix.scope):
            new.append(entry)
            continue
        name, revised = _revised_entry(document, key, entry, fix, is_detail)
        if revised == entry and name == canonicalize_name(key):
            new.append(entry)
            continue
        if not entry.get("platform") and fix.scope.is_shared(entry.get("markers")):
            new.append(entry | {"markers": both(entry.get("markers"), fix.scope.elsewhere)})
            if revised is not None:
                revised["markers"] = both(entry.get("markers"), fix.scope.here)
        if revised is not None and name == canonicalize_name(key):
            new.append(revised)
        elif revised is not None:
            table[name] = _value([revised])
            _join_extras(document, key, name)
    if not new:
        del table[key]
    elif new != old:
        table[key] = _value(new)


def _revised_entry(
    document: TomlTable, key: str, entry: Entry, fix: ProjectFix, is_detail: bool
) -> tuple[str, Entry | None]:
    """Return the name and the entry for this machine, or None for an entry that goes."""
    declared = dependency_of(key, entry, fix)
    if is_detail and declared.name in fix.dropped:
        return declared.name, entry
    revised: Dependency | None = declared
    if not is_detail or fix.conflicts(declared):
        revised = fix.revised(declared, f"{key} {declared.url or entry.get('version', '*')}")
    if not revised:
        return declared.name, None
    new = dict(entry)
    if revised != declared:
        others = {name: value for name, value in entry.items() if name not in ("version", "extras", *DIRECT)}
        new = _entry(document, revised._replace(own_index=None)) | others
    if fix.moves(revised.name):
        index, before = fix.pins[revised.name].own_index, new.pop("source", None)
        if index:
            new["source"] = _source_in(document, index)
        if before and before != new.get("source") and before.lower() != "pypi":
            fix.note(f"Your source for {key}, `{before}`, is the fault here, so this machine no longer uses it.")
    return revised.name, new


def _add_detail(document: TomlTable, keys: tuple[str, ...], pin: Dependency, fix: ProjectFix) -> None:
    """Give a source to a package of a standard list. Poetry would drop it on machines that no entry is for."""
    table = table_at(document, *keys)
    key = next((key for key in table if canonicalize_name(key) == pin.name), pin.name)
    entries = entries_in(table.get(key))
    if not pin.own_index or any(applies(entry, fix.scope) for entry in entries):
        return
    entries = entries or [{"version": "*", "markers": fix.scope.elsewhere}]
    entries.append({"source": _source_in(document, pin.own_index), "markers": fix.scope.here})
    made_table(document, *keys)[key] = _value(entries)


def _join_extras(document: TomlTable, old: str, new: str) -> None:
    """Put a package in each of Poetry's extras that has the one which it replaces."""
    for names in table_at(document, "tool", "poetry", "extras").values():
        if canonicalize_name(old) in map(canonicalize_name, names):
            names.append(new)


def _entry(document: TomlTable, pin: Dependency) -> Entry:
    entry: Entry = {"url": pin.url} if pin.url else {"version": _constraint(pin)}
    if pin.extras:
        entry["extras"] = sorted(pin.extras)
    if pin.own_index:
        entry["source"] = _source_in(document, pin.own_index)
    return entry


def _constraint(pin: Dependency) -> str:
    if pin.specifier == SpecifierSet(f"=={pin.version or 0}"):
        return pin.version or "0"
    return pin.range_text or "*"


def _value(entries: list[Entry]) -> Any:
    if len(entries) == 1 and set(entries[0]) == {"version"}:
        return entries[0]["version"]
    return documents.inline_tables(entries)


def _source_in(document: TomlTable, index: Index) -> str:
    """Return the name of the index among the project's sources, which gain it if need be."""
    known = list_at(document, "tool", "poetry", "source")
    name, is_new = name_among(known, index)
    if is_new:
        # An explicit source serves only the packages that name it.
        source = {"name": name, "url": public_url(index.url), "priority": "explicit"}
        documents.append_table(made_table(document, "tool", "poetry"), "source", source)
    return name
