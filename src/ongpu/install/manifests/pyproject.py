"""`pyproject.toml` and `pixi.toml`: the standard table, and those of uv, Poetry and pixi."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from ongpu.install.manifests import conda
from ongpu.install.manifests.lines import PYTHON, left_out, option, unreadable, with_marker
from ongpu.install.manifests.versions import from_poetry
from ongpu.model.errors import InputError
from ongpu.model.locks import LockPlatform
from ongpu.model.markers import marker_facts
from ongpu.model.systems import conda_platform
from ongpu.model.versions import numbers

Table = dict[str, Any]


class _DependencyTable(msgspec.Struct, rename="kebab"):
    """A dependency written as a table. The three managers use nearly the same keys."""

    version: str = "*"
    extras: list[str] = []
    git: str | None = None
    rev: str | None = None
    tag: str | None = None
    branch: str | None = None
    subdirectory: str | None = None
    url: str | None = None
    path: str | None = None
    editable: bool = False
    develop: bool = False
    workspace: bool = False
    index: str | None = None
    source: str | None = None
    marker: str = ""
    markers: str = ""
    env_markers: str = ""
    python: str = ""
    platform: str = ""
    optional: bool = False
    extra: str | None = None
    group: str | None = None
    build: str | None = None


class _Index(msgspec.Struct):
    name: str = ""
    url: str = ""
    explicit: bool = False
    default: bool = False
    priority: str = ""
    format: str = ""


Dependencies = dict[str, str | _DependencyTable | list[_DependencyTable]]


class _Project(msgspec.Struct, rename="kebab"):
    dependencies: list[str] | None = None
    requires_python: str = ""
    optional_dependencies: Table = {}
    dynamic: list[str] = []


class _UvTable(msgspec.Struct, rename="kebab"):
    sources: dict[str, _DependencyTable | list[_DependencyTable]] = {}
    index: list[_Index] = []
    index_url: str = ""
    extra_index_url: list[str] = []
    find_links: list[str] = []
    constraint_dependencies: list[str] = []
    override_dependencies: list[str] = []
    dev_dependencies: list[str] = []
    exclude_newer: Any = None


class _PoetryTable(msgspec.Struct, rename="kebab"):
    dependencies: Dependencies = {}
    dev_dependencies: Table = {}
    group: Table = {}
    source: list[_Index] = []


class _PixiIndexes(msgspec.Struct, rename="kebab"):
    index_url: str = ""
    extra_index_urls: list[str] = []
    find_links: list[_DependencyTable] = []


class _PixiTable(msgspec.Struct, rename="kebab"):
    dependencies: dict[str, str | _DependencyTable] = {}
    pypi_dependencies: dict[str, str | _DependencyTable] = {}
    pypi_options: _PixiIndexes = msgspec.field(default_factory=_PixiIndexes)
    target: "dict[str, _PixiTable]" = {}
    feature: Table = {}


class _Tools(msgspec.Struct):
    uv: _UvTable = msgspec.field(default_factory=_UvTable)
    poetry: _PoetryTable = msgspec.field(default_factory=_PoetryTable)
    pixi: _PixiTable = msgspec.field(default_factory=_PixiTable)


class _ProjectFile(msgspec.Struct, rename="kebab"):
    project: _Project = msgspec.field(default_factory=_Project)
    tool: _Tools = msgspec.field(default_factory=_Tools)
    dependency_groups: Table = {}


def project_lines(file: Path, text: str, planned: LockPlatform) -> list[str]:
    """Return the lines for the project's main dependencies. The project itself is not among them."""
    try:
        if file.name == "pixi.toml":
            return list(_pixi(file, msgspec.toml.decode(text, type=_PixiTable), planned))
        return list(_ProjectReader(file, msgspec.toml.decode(text, type=_ProjectFile), planned).lines())
    except InputError:
        raise
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise unreadable(file, error) from None


class _ProjectReader:
    def __init__(self, file: Path, document: _ProjectFile, planned: LockPlatform) -> None:
        self._file, self._document, self._planned = file, document, planned
        self._uv, self._poetry = document.tool.uv, document.tool.poetry
        self._indexes = {index.name: index for index in [*self._uv.index, *self._poetry.source]}

    def lines(self) -> Iterator[str]:
        project = self._document.project
        if project.requires_python:
            yield option(PYTHON, project.requires_python)
        yield from self._general_indexes()
        for line in project.dependencies or []:
            yield from self._standard(line)
        yield from self._poetry_dependencies()
        yield from _pixi(self._file, self._document.tool.pixi, self._planned)
        yield from (left_out(self._file, what) for what in self._not_followed())

    def _general_indexes(self) -> Iterator[str]:
        if self._uv.index_url:
            yield option("--index-url", self._uv.index_url)
        yield from (option("--extra-index-url", url) for url in self._uv.extra_index_url)
        yield from (option("--find-links", url) for url in self._uv.find_links)
        # One of Poetry's primary sources turns its default index off, as uv's `default` does.
        primary = [index for index in self._poetry.source if index.priority in ("", "primary", "default")]
        has_default = any(not index.url for index in self._poetry.source)
        for index in [*self._uv.index, *self._poetry.source]:
            if index.url and not index.explicit and index.priority != "explicit":
                yield _index_line(index, index.default or (not has_default and index in primary[:1]))

    def _standard(self, line: str) -> Iterator[str]:
        """Yield a standard dependency, from the source that uv's or Poetry's table gives it."""
        try:
            wanted = Requirement(line)
        except InvalidRequirement:
            yield line  # for `request.py` to refuse
            return
        tables: Dependencies = {**self._poetry.dependencies, **self._uv.sources}
        named = [entry for name, entry in tables.items() if canonicalize_name(name) == canonicalize_name(wanted.name)]
        sources = [source for entry in named for source in _sources(entry) if not source.extra and not source.group]
        source = next((source for source in sources if _holds_on(self._planned, _markers(source))), None)
        if not source or wanted.url:
            yield line
            return
        source = msgspec.structs.replace(source, extras=sorted({*wanted.extras, *source.extras}))
        versions = ",".join(filter(None, [str(wanted.specifier), from_poetry(source.version)]))
        yield from self._dependency(wanted.name, versions, source, [str(wanted.marker or "")])

    def _poetry_dependencies(self) -> Iterator[str]:
        for name, entry in self._poetry.dependencies.items():
            # Beside the standard list, Poetry's table only adds to what that names.
            if name != "python" and self._document.project.dependencies is not None:
                continue
            for source in _sources(entry):
                try:
                    versions = from_poetry(source.version)
                except ValueError as error:
                    versions = ""
                    yield left_out(self._file, f"any version of {name} is taken, not `{source.version}`: {error}")
                if name == "python":
                    yield option(PYTHON, versions)
                elif source.optional:
                    yield left_out(self._file, f"{name} is optional, and is not installed")
                elif _holds_on(self._planned, [marker for marker in _markers(source) if "python" not in marker]):
                    yield from self._dependency(name, versions, source, _markers(source))

    def _dependency(self, name: str, versions: str, source: _DependencyTable, markers: list[str]) -> Iterator[str]:
        if source.workspace:
            yield left_out(self._file, f"{name} is a member of the workspace, and is not installed")
            return
        index_name = source.index or source.source
        if index_name and index_name.lower() != "pypi":
            if index_name not in self._indexes:
                raise InputError(f"{self._file}: {name} is to come from `{index_name}`, which the file does not define")
            yield from _package_index(name, self._indexes[index_name])
        yield with_marker(_requirement(self._file, name, versions, source), *markers)

    def _not_followed(self) -> Iterator[str]:
        project, uv, poetry = self._document.project, self._uv, self._poetry
        if "dependencies" in project.dynamic and not poetry.dependencies:
            yield "its dependencies are dynamic; name the project's folder too, to install it with them"
        groups = [*project.optional_dependencies, *self._document.dependency_groups, *poetry.group]
        if uv.dev_dependencies or poetry.dev_dependencies:
            groups.append("dev")
        if groups:
            yield f"extras and groups are not installed: {', '.join(dict.fromkeys(groups))}"
        for key in ("constraint_dependencies", "override_dependencies", "exclude_newer"):
            if getattr(uv, key):
                yield f"`tool.uv.{key.replace('_', '-')}` is not applied"


def pixi_targets(platform: str) -> list[str]:
    """Return the names of the `target` tables that apply on one of conda's platforms, the most general first."""
    return ["win", platform] if platform.startswith("win") else ["unix", "linux", platform]


def _pixi(file: Path, table: _PixiTable, planned: LockPlatform) -> Iterator[str]:
    """Yield the lines for pixi's default environment on a system. A target's entry replaces the general one."""
    targets = pixi_targets(conda_platform(planned.system, planned.machine))
    tables = [table, *(table.target[name] for name in targets if name in table.target)]
    packages = {name: _sources(entry)[0] for one in tables for name, entry in one.dependencies.items()}
    specs = [f"{name} {source.version} {source.build or ''}".strip() for name, source in packages.items()]
    if specs:
        yield from conda.package_lines(file, specs)
    if table.pypi_options.index_url:
        yield option("--index-url", table.pypi_options.index_url)
    yield from (option("--extra-index-url", url) for url in table.pypi_options.extra_index_urls)
    yield from (option("--find-links", link.url or link.path or "") for link in table.pypi_options.find_links)
    wheels = {name: _sources(entry)[0] for one in tables for name, entry in one.pypi_dependencies.items()}
    for name, source in wheels.items():
        if source.index:
            yield from _package_index(name, _Index(url=source.index))
        yield with_marker(_requirement(file, name, from_poetry(source.version), source), source.env_markers)
    if table.feature:
        yield left_out(file, f"pixi's features are not installed: {', '.join(table.feature)}")


def _sources(entry: str | _DependencyTable | list[_DependencyTable]) -> list[_DependencyTable]:
    if isinstance(entry, str):
        return [_DependencyTable(entry)]
    return entry if isinstance(entry, list) else [entry]


def _markers(source: _DependencyTable) -> list[str]:
    markers = [source.marker, source.markers]
    if source.platform:
        markers.append(f'sys_platform == "{source.platform}"')
    if source.python:
        alternatives = [SpecifierSet(from_poetry(part)) for part in re.split(r"\|+", source.python)]
        markers.append(" or ".join(filter(None, map(_python_marker, alternatives))))
    return [marker for marker in markers if marker]


def _python_marker(versions: SpecifierSet) -> str:
    tests = []
    for clause in sorted(versions, key=str):
        variable = "python_full_version" if len(numbers(clause.version)) > 2 else "python_version"
        tests.append(f'{variable} {clause.operator} "{clause.version}"')
    return " and ".join(tests)


def _holds_on(planned: LockPlatform, markers: list[str]) -> bool:
    marker = Requirement(with_marker("any", *markers)).marker
    return not marker or marker.evaluate(marker_facts(*planned))


def _index_line(index: _Index, default: bool) -> str:
    if index.format == "flat":
        return option("--find-links", index.url)
    return option("--index-url" if default else "--extra-index-url", index.url)


def _package_index(name: str, index: _Index) -> Iterator[str]:
    """Yield the option that offers this one package from an index: a link to its page there."""
    if index.format == "flat":
        yield _index_line(index, default=False)
    elif index.url:
        yield option("--find-links", f"{index.url.rstrip('/')}/{canonicalize_name(name)}/")


def _requirement(file: Path, name: str, versions: str, source: _DependencyTable) -> str:
    extras = f"[{','.join(source.extras)}]" if source.extras else ""
    subdirectory = f"#subdirectory={source.subdirectory}" if source.subdirectory else ""
    if source.git:
        address = re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", source.git.removeprefix("git+"))
        revision = source.rev or source.tag or source.branch
        return f"{name}{extras} @ git+{address}{f'@{revision}' if revision else ''}{subdirectory}"
    if source.path:
        editable = "-e " if source.editable or source.develop else ""
        return f"{editable}{name}{extras} @ {(file.parent / source.path).resolve().as_uri()}{subdirectory}"
    return f"{name}{extras} @ {source.url}{subdirectory}" if source.url else f"{name}{extras}{versions}"
