"""uv's projects: pins in the standard lists, and an explicit index through `tool.uv.sources`."""

import re
from pathlib import Path
from typing import Any

import msgspec
import tomlkit
from packaging.utils import canonicalize_name

from ongpu.install.indexes import Index
from ongpu.install.projects import documents, locks, standard
from ongpu.install.projects.documents import TomlTable, entries_of, list_at, made_table, table_at
from ongpu.install.projects.locks import LockedPackage, LockedPackages, Relocked
from ongpu.install.projects.markers import both
from ongpu.install.projects.pins import Dependency, ProjectFix, name_among, public_url
from ongpu.install.projects.scratch import ScratchCopy, scratch_copy
from ongpu.model.errors import InstallError
from ongpu.model.projects import Project
from ongpu.model.snapshot import Environment

_Choice = tuple[str, str]  # `extra` or `group`, and its name


def edit(project: Project, fix: ProjectFix) -> dict[Path, str]:
    """Return the new text of the workspace's manifests."""
    manifests = {path: documents.read_toml(path) for path in (project.manifest, *project.members)}
    root, beside = manifests[project.manifest], []
    unused = {choice for document in manifests.values() for choice in _unused_choices(document, fix)}
    for document in manifests.values():
        lists = [one.lines for one in standard.lists_in(document) if (one.kind, one.name) not in unused]
        for lines in [*lists, list_at(document, "tool", "uv", "dev-dependencies")]:
            if standard.revise_list(lines, fix):
                beside.append(lines)
    standard.revise_list(list_at(root, "tool", "uv", "constraint-dependencies"), fix, only_conflicts=True)
    standard.revise_list(list_at(root, "tool", "uv", "override-dependencies"), fix)
    if missing := fix.take_undeclared():
        lines = beside[0] if beside else _list_for_new(root)
        for pin in missing:
            standard.add_pin(lines, pin, fix)
    for document in manifests.values():
        for pin in fix.declared_pins():
            _set_source(document, root, pin, fix, unused)
    return {path: documents.dumped(document, documents.read_text(path)) for path, document in manifests.items()}


def lines_for(pins: list[Dependency], python: str, marker: str) -> str:
    """Return the tables of a pyproject.toml."""
    document = tomlkit.document()
    dependencies = tomlkit.array().multiline(True)
    dependencies.extend(pin.line() for pin in pins)
    made_table(document, "project").update({"requires-python": f"=={python}.*", "dependencies": dependencies})
    for pin in pins:
        if pin.own_index:
            source = {"index": _index_in(document, pin.own_index), "marker": marker}
            made_table(document, "tool", "uv", "sources")[pin.name] = documents.inline(source)
    return documents.dumped(document)


def program() -> str:
    """Return the user's uv, else ongpu's own."""
    from uv import find_uv_bin

    return locks.find_program("uv") or find_uv_bin()


def relock(uv: str, project: Project, copy: ScratchCopy, fix: ProjectFix, environment: Environment) -> Relocked:
    """Return the new lock. A frozen export reads the lock alone, so the old one can be asked after the edit."""
    assert project.lock
    old = _exported(uv, project, copy, fix, environment)
    locks.run_manager(
        [uv, "lock", *_where(project, copy, environment)], copy, locks.login_variables(fix.index, "UV_INDEX")
    )
    return Relocked(copy.read_lock(project.lock), old, _exported(uv, project, copy, fix, environment))


def locked(project: Project, fix: ProjectFix, environment: Environment) -> LockedPackages:
    """Return what the lock gives the interpreter as it stands."""
    assert project.lock
    with scratch_copy([project.manifest, *project.members], {project.lock: project.lock.read_bytes()}) as copy:
        return _exported(program(), project, copy, fix, environment)


def _where(project: Project, copy: ScratchCopy, environment: Environment) -> list[str]:
    return ["--directory", str(copy.path(project.root)), "--python", environment.python]


def _exported(
    uv: str, project: Project, copy: ScratchCopy, fix: ProjectFix, environment: Environment
) -> LockedPackages:
    """Return what the copy's lock gives the interpreter."""
    assert project.lock
    manifests = [documents.read_toml(path) for path in (project.manifest, *project.members)]
    unused = [f"--no-{kind}={name}" for document in manifests for kind, name in _unused_choices(document, fix)]
    everything = ["--frozen", "--all-packages", "--all-extras", "--all-groups", "--no-emit-workspace", "--no-hashes"]
    exported = locks.run_manager([uv, "export", *_where(project, copy, environment), *everything, *unused], copy)
    return _packages(exported, copy.read_lock(project.lock), fix)


def _list_for_new(root: TomlTable) -> list[Any]:
    """Return the list for a pin that is declared nowhere. uv locks all lists together, and syncs `dev` by default."""
    lines = standard.main_list(root)
    if lines is None:
        groups = made_table(root, "dependency-groups")
        if "dev" not in groups:
            groups["dev"] = tomlkit.array().multiline(True)
        lines = list_at(groups, "dev")
    return lines


def _set_source(document: TomlTable, root: TomlTable, pin: Dependency, fix: ProjectFix, unused: set[_Choice]) -> None:
    """Tie a package to its index here, or free it from the source that it had. A member's outranks the root's."""
    sources = table_at(document, "tool", "uv", "sources")
    key = next((key for key in sources if canonicalize_name(key) == pin.name), pin.name)
    old = [documents.plain(entry) for entry in entries_of(sources.get(key))]
    if document is not root and not old:
        return
    wanted = _index_in(root, pin.own_index) if pin.own_index else None
    new, choices = [], []
    for source in old:
        choice = {kind: source[kind] for kind in ("extra", "group") if kind in source}
        in_use = fix.scope.applies(source.get("marker")) and unused.isdisjoint(_normalised(choice))
        must_go = fix.moves(pin.name) or ("index" not in source and pin.version)
        if not in_use or not must_go:
            new.append(source)
        elif wanted and source.get("index") == wanted:
            return
        else:
            origin = public_url(str(next(value for kind, value in source.items() if kind not in ("marker", *choice))))
            fix.note(f"Your source for {pin.name}, `{origin}`, is the fault here, so this machine no longer uses it.")
            choices.append(choice)
            if fix.scope.is_shared(source.get("marker")):
                new.append(source | {"marker": both(source.get("marker"), fix.scope.elsewhere)})
    if wanted:
        new += [{"index": wanted, **choice, "marker": fix.scope.here} for choice in choices or [{}]]
    if new and new != old:
        made_table(document, "tool", "uv", "sources")[key] = documents.inline_tables(new)
    elif old and not new:
        del sources[key]


def _index_in(document: TomlTable, index: Index) -> str:
    """Return the name of the index in a project, which gains it if need be."""
    name, is_new = name_among(list_at(document, "tool", "uv", "index"), index)
    if is_new:
        # An explicit index serves only the packages that name it as their source.
        entry = {"name": name, "url": public_url(index.url), "explicit": True}
        documents.append_table(made_table(document, "tool", "uv"), "index", entry)
    return name


def _unused_choices(document: TomlTable, fix: ProjectFix) -> set[_Choice]:
    """Return the extras and groups that conflict with those that the environment was synced with."""
    unused = set()
    for conflict in list_at(document, "tool", "uv", "conflicts"):
        choices = [choice for entry in conflict for choice in _normalised(entry)]
        taken = max(choices, key=lambda choice: _likeness(document, choice, fix), default=None)
        if taken and taken[1] == "cpu" and fix.pins and _likeness(document, taken, fix) > 0:
            others = " or ".join(f"`uv sync --{kind} {name}`" for kind, name in choices if name != "cpu")
            raise InstallError(f"this environment has the project's `cpu` {taken[0]}; for the GPU, run {others}")
        unused |= set(choices) - {taken}
    return unused


def _likeness(document: TomlTable, choice: _Choice, fix: ProjectFix) -> int:
    """Return how well the installed packages agree with an extra or a group."""
    urls = {entry.get("name"): entry.get("url", "") for entry in list_at(document, "tool", "uv", "index")}
    sources = {canonicalize_name(key): value for key, value in table_at(document, "tool", "uv", "sources").items()}
    score = 0
    for lines in (one.lines for one in standard.lists_in(document) if (one.kind, one.name) == choice):
        for declared in standard.declared_in(lines, fix.scope):
            version = fix.installed.get(declared.name, "")
            own = [
                one for one in entries_of(sources.get(canonicalize_name(declared.name))) if choice in _normalised(one)
            ]
            # A framework's index ends in the label of its versions.
            labels = {urls.get(one.get("index"), "").rstrip("/").rpartition("/")[2] for one in own} or {""}
            agrees = version and declared.specifier.contains(version, True) and version.partition("+")[2] in labels
            score += 1 if agrees else -1
    return score


def _normalised(entry: TomlTable) -> list[_Choice]:
    return [(kind, canonicalize_name(entry[kind])) for kind in ("extra", "group") if kind in entry]


def _packages(exported: str, lock: str, fix: ProjectFix) -> LockedPackages:
    """Return the exported packages that hold for the interpreter, with what the lock says of each."""
    entries: dict[str, list[dict[str, Any]]] = {}
    for entry in msgspec.toml.decode(lock).get("package", []):
        entries.setdefault(entry["name"], []).append(entry)
    packages = []
    for declared in standard.declared_in([re.sub(r"(^|\s)#.*", "", line) for line in exported.splitlines()], fix.scope):
        candidates = entries.get(declared.name, [])
        entry = next((one for one in candidates if declared.version in (None, one.get("version"))), None)
        if entry:
            packages.append(_package(entry, declared.url))
    return locks.keyed(packages)


def _package(entry: dict[str, Any], url: str | None) -> LockedPackage:
    edges = [entry.get("dependencies", []), *entry.get("optional-dependencies", {}).values()]
    return LockedPackage(
        name=entry["name"],
        version=entry.get("version", ""),
        index_url=entry["source"].get("registry"),
        url=url,
        hashes=tuple(file["hash"] for file in [*entry.get("wheels", []), entry.get("sdist", {})] if "hash" in file),
        depends=tuple(edge["name"] for group in edges for edge in group),
    )
