"""pixi's workspaces: pins in the features of one environment, for this platform alone."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomlkit
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from ongpu.install.manifests.pyproject import pixi_targets
from ongpu.install.projects import conda_specs, documents, locks, ranges, standard
from ongpu.install.projects.documents import TomlTable, list_at, made_table, table_at
from ongpu.install.projects.locks import LockedPackages, Relocked
from ongpu.install.projects.pins import Dependency, ProjectFix, public_url
from ongpu.install.projects.pixi_lock import locked_packages
from ongpu.install.projects.scratch import ScratchCopy
from ongpu.model.errors import InstallError
from ongpu.model.projects import Project
from ongpu.model.snapshot import Environment
from ongpu.model.systems import conda_platform

_WHEELS, _CONDA = "pypi-dependencies", "dependencies"
_Keys = tuple[str, ...]


def edit(project: Project, fix: ProjectFix) -> dict[Path, str]:
    """Return the new text of the manifest."""
    document = documents.read_toml(project.manifest)
    _PixiEditor(document, project, fix).edit()
    return {project.manifest: documents.dumped(document, documents.read_text(project.manifest))}


def lines_for(pins: list[Dependency], conda: list[Dependency], python: str, platform: str) -> str:
    """Return a pixi.toml."""
    document = tomlkit.document()
    made_table(document, "workspace").update({"channels": [conda_specs.CHANNEL], "platforms": [platform]})
    made_table(document, _CONDA).update({"python": f"{python}.*"} | {one.name: one.range_text or "*" for one in conda})
    for pin in pins:
        made_table(document, _WHEELS)[pin.name] = _value(_entry(pin))
    return documents.dumped(document)


def _platform(fix: ProjectFix) -> str:
    return conda_platform(fix.scope.values["platform_system"], fix.scope.values["platform_machine"])


def program() -> str | None:
    return locks.find_program("pixi")


def relock(pixi: str, project: Project, copy: ScratchCopy, fix: ProjectFix, environment: Environment) -> Relocked:
    assert project.lock
    # pixi makes an environment where it must build a package's metadata. A detached one would outlive the copy.
    path = project.root / ".pixi/config.toml"
    settings = documents.read_toml(path) if path.is_file() else tomlkit.document()
    settings["detached-environments"] = False
    (copy.path(project.root) / ".pixi").mkdir()
    (copy.path(project.root) / ".pixi/config.toml").write_text(tomlkit.dumps(settings), "utf-8")
    locks.run_manager([pixi, "lock", "--manifest-path", copy.path(project.manifest)], copy)
    text = copy.read_lock(project.lock)
    return Relocked(text, locked(project, fix, environment), _packages(text, project, fix))


def locked(project: Project, fix: ProjectFix, _: Environment) -> LockedPackages:
    """Return what the lock gives the environment as it stands."""
    assert project.lock
    return _packages(documents.read_text(project.lock), project, fix)


def _packages(lock: str, project: Project, fix: ProjectFix) -> LockedPackages:
    return locked_packages(lock, project.environment, _platform(fix))


class _PixiEditor:
    def __init__(self, document: TomlTable, project: Project, fix: ProjectFix) -> None:
        self._document, self._fix, self._platform = (
            document,
            fix,
            _platform(fix),
        )
        self._top: _Keys = ("tool", "pixi") if project.manifest.name == "pyproject.toml" else ()
        manifest = table_at(document, *self._top)
        self._workspace = table_at(manifest, "workspace") or table_at(manifest, "project")
        self._features = _features(table_at(manifest, "environments").get(project.environment, []))
        self._declaring: list[str] = []  # the features that have a pin
        self._toolkits = conda_specs.wanted(fix.conda)

    def edit(self) -> None:
        for feature in self._features:
            for selector, key in self._declared(feature, _CONDA):
                self._revise_conda(feature, selector, key)
            for selector, key in self._declared(feature, _WHEELS):
                self._revise_wheel(feature, selector, key)
            if self._top:
                self._revise_lists(feature)
        # The environment's own feature bears on the fewest other environments.
        feature = (self._declaring or self._features)[0]
        for pin in self._fix.take_undeclared():
            self._own_table(feature, _WHEELS)[pin.name] = _value(_entry(pin))
        for toolkit in self._toolkits.values():
            self._own_table(feature, _CONDA)[toolkit.name] = toolkit.range_text or "*"
        channels = list_at(self._workspace, "channels")
        if self._fix.conda and conda_specs.CHANNEL not in str(channels):
            channels.append(conda_specs.CHANNEL)

    def _revise_conda(self, feature: str, selector: str, key: str) -> None:
        entry = _as_entry(self._table(feature, selector, _CONDA)[key])
        declared = Dependency(canonicalize_name(key), ranges.from_conda(entry.get("version", "*")))
        shown = f"{key} {entry.get('version', '*')}"
        wheel = conda_specs.wheel_for(declared.name, self._fix)
        if wheel is not None:
            conda_specs.note_move(declared, shown, self._fix)
            self._remove(feature, _CONDA, key)
            self._declaring.append(feature)
            self._fix.optional.discard(wheel)
            return
        revised = conda_specs.revised(declared, shown, self._fix)
        self._toolkits.pop(declared.name, None)
        if revised != declared:
            kept = {name: value for name, value in entry.items() if name == "channel"}
            self._replace(feature, selector, _CONDA, key, {"version": revised.range_text or "*"} | kept)

    def _revise_wheel(self, feature: str, selector: str, key: str) -> None:
        fix, name = self._fix, canonicalize_name(key)
        if not fix.concerns(name):
            return
        entry = _as_entry(self._table(feature, selector, _WHEELS)[key])
        url = entry.get("url") or entry.get("path") or entry.get("git")
        declared = Dependency(name, _specifier(key, entry), frozenset(entry.get("extras", [])), url)
        revised = fix.revised(declared, f"{key} {url or entry.get('version', '*')}")
        self._declaring.append(feature)
        if not revised or revised.name != name:
            self._remove(feature, _WHEELS, key)
            if revised:
                self._own_table(feature, _WHEELS)[revised.name] = _value(_entry(revised))
            return
        new = dict(entry) if revised == declared else _entry(revised)
        new.pop("index", None)
        index = fix.pins[name].own_index
        if index:
            new["index"] = public_url(index.url)
        elif "index" in entry and not fix.moves(name):
            new["index"] = entry["index"]
        if "index" in entry and entry["index"].rstrip("/") != new.get("index", "").rstrip("/"):
            before = public_url(entry["index"])
            fix.note(f"Your index for {key}, `{before}`, is the fault here, so this machine no longer uses it.")
        if new != entry:
            self._replace(feature, selector, _WHEELS, key, new)

    def _revise_lists(self, feature: str) -> None:
        """Edit a feature's standard lists. An index can be named only in pixi's own table."""
        for lines in _lists_of(self._document, feature):
            if standard.revise_list(lines, self._fix):
                self._declaring.append(feature)
            own = {canonicalize_name(key) for _, key in self._declared(feature, _WHEELS)}
            for declared in standard.declared_in(lines, self._fix.scope):
                pin = self._fix.pins.get(declared.name)
                if pin and pin.own_index and pin.name not in own:
                    self._own_table(feature, _WHEELS)[pin.name] = _value(
                        _entry(declared._replace(own_index=pin.own_index))
                    )

    def _declared(self, feature: str, kind: str) -> list[tuple[str, str]]:
        """Return the selector and the key of each entry that counts on this platform. The narrowest one does."""
        entries = {
            canonicalize_name(key): (selector, key)
            for selector in self._selectors
            for key in self._table(feature, selector, kind)
        }
        return list(entries.values())

    def _replace(self, feature: str, selector: str, kind: str, key: str, entry: dict[str, Any]) -> None:
        shared = self._other_platforms(feature, selector)
        table = self._own_table(feature, kind) if shared else self._table(feature, selector, kind)
        table[key] = _value(entry)

    def _remove(self, feature: str, kind: str, key: str) -> None:
        """Take a package off this platform. A target cannot do that, so the other platforms each get the entry."""
        for selector in reversed(self._selectors):
            table = self._table(feature, selector, kind)
            if key not in table:
                continue
            for platform in self._other_platforms(feature, selector):
                other = made_table(self._document, *self._keys(feature, platform), kind)
                if key not in other:
                    other[key] = _value(_as_entry(table[key]))
            del table[key]

    @property
    def _selectors(self) -> list[str]:
        return ["", *pixi_targets(self._platform)]

    def _other_platforms(self, feature: str, selector: str) -> list[str]:
        """Return the other platforms that a feature's table for this selector serves."""
        own = list_at(self._document, *self._keys(feature, ""), "platforms") if feature else []
        entries = own or list_at(self._workspace, "platforms")
        names = [str(one.get("platform", "") if isinstance(one, dict) else one) for one in entries]
        starts = {"": ("",), "unix": ("linux", "osx")}.get(selector, (selector,))
        return [name for name in dict.fromkeys(names) if name != self._platform and name.startswith(starts)]

    def _own_table(self, feature: str, kind: str) -> TomlTable:
        """Return the feature's table that serves this platform and no other."""
        selector = self._platform if self._other_platforms(feature, "") else ""
        return made_table(self._document, *self._keys(feature, selector), kind)

    def _table(self, feature: str, selector: str, kind: str) -> TomlTable:
        return table_at(self._document, *self._keys(feature, selector), kind)

    def _keys(self, feature: str, selector: str) -> _Keys:
        keys = (*self._top, "feature", feature) if feature else self._top
        return (*keys, "target", selector) if selector else keys


def _features(environment: Any) -> list[str]:
    """Return an environment's features. The default one has the empty name, and comes last."""
    settings = environment if isinstance(environment, dict) else {"features": environment}
    features = [str(name) for name in settings.get("features", [])]
    return features if settings.get("no-default-feature") and features else [*features, ""]


def _lists_of(pyproject: TomlTable, feature: str) -> Iterator[list[Any]]:
    """Yield the standard lists that a feature stands for: an extra or a group, and those that it includes."""
    own = canonicalize_name(table_at(pyproject, "project").get("name", ""))
    names = [str(canonicalize_name(feature))]
    for name in names:  # it grows as it is read
        for lines in (one.lines for one in standard.lists_in(pyproject) if one.name == name):
            yield lines
            included = [line["include-group"] for line in lines if isinstance(line, dict) and "include-group" in line]
            for requirement in filter(None, map(standard.parsed, lines)):
                if canonicalize_name(requirement.name) == own:
                    included += sorted(requirement.extras)
            names += [one for one in map(canonicalize_name, included) if one not in names]


def _specifier(key: str, entry: dict[str, Any]) -> SpecifierSet:
    version = entry.get("version", "*")
    try:
        return SpecifierSet("" if version == "*" else version)
    except InvalidSpecifier:
        raise InstallError(f"`{version}` is not a version that pixi takes for {key}") from None


def _as_entry(value: Any) -> dict[str, Any]:
    return dict(documents.plain(value)) if isinstance(value, dict) else {"version": str(value)}


def _entry(pin: Dependency) -> dict[str, Any]:
    entry: dict[str, Any] = {"url": pin.url} if pin.url else {"version": pin.range_text or "*"}
    if pin.extras:
        entry["extras"] = sorted(pin.extras)
    if pin.own_index:
        entry["index"] = public_url(pin.own_index.url)
    return entry


def _value(entry: dict[str, Any]) -> Any:
    return entry["version"] if set(entry) == {"version"} else documents.inline(entry)
