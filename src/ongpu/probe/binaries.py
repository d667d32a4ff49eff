"""Examine one binary: its kernels, the file that each of its libraries resolves to, and what stops it loading."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from ongpu.catalog.libraries import DRIVER_LIBRARIES, REFUSES_EXECUTABLE_STACK, cudnn_parts, family, name_on
from ongpu.formats.errors import DamagedError, WrongClassError
from ongpu.formats.fatbin import read_kernels
from ongpu.frameworks.base import Extensions, Part
from ongpu.model.installed import Obstacle
from ongpu.model.snapshot import Binary, Flaw, Library
from ongpu.model.versions import numbers
from ongpu.probe import symbols
from ongpu.probe.toolkits import Inventory
from ongpu.targets import Target
from ongpu.targets.paths import basename, dirname, join, normpath
from ongpu.targets.system import LibrarySearch, LoadTrace, PreloadFolders, Resolver

_DISPATCH = re.compile(rb"cudnn_(?:ops|graph)")  # in a libcudnn that opens its parts
_HOME = re.compile(r"/root|/home/[^/]+")


class Examiner:
    def __init__(self, target: Target, resolver: Resolver | None, inventory: Inventory) -> None:
        self._target, self._resolver, self._inventory = target, resolver, inventory
        self._cudnn_parts: dict[tuple[str, ...], dict[str, LibrarySearch]] = {}

    def examine(
        self,
        part: Part,
        folders: PreloadFolders,
        loaded: set[str],
        extends: Extensions | None = None,
        arranged: Sequence[str] = (),
    ) -> Binary:
        """Return the facts of one binary. `extends` is for one that is compiled against a framework.

        `loaded` holds the files that earlier parts of the same build load, and gains this one's.
        `arranged` are those of `folders.first` that `ongpu fix` loads from.
        """
        path = str(part.path)
        try:
            with self._target.system.open_library(path) as elf:
                kernels, linked = read_kernels(elf), elf.needed
        except (OSError, DamagedError) as error:
            return Binary(path, flaws=[flaw_of(self._target, path, error)])
        binary = Binary(path, kernels.targets, kernels.ptx_cuda, kernels.containers, code_cuda=kernels.code_cuda)
        if not self._resolver or (normpath(path) in loaded and not part.opens):
            return binary
        system = self._target.system.conventions
        opens, optional = ([name_on(system, name) for name in names] for names in (part.opens, part.optional))
        optional = [name for name in optional if name not in linked]
        try:
            trace = self._trace(path, opens + optional, folders._replace(links="native") if part.native else folders)
        except (OSError, DamagedError) as error:
            return replace(binary, flaws=[Flaw("unreadable", path, flaw_of(self._target, path, error).detail)])
        loaded.update(trace.loaded)
        self._add_cudnn_parts(trace, arranged)
        searches = [search for search in trace.searches.values() if _of_interest(search)]
        missing = [search for search in searches if not search.path]
        flaws = self._loading_flaws(trace, [search.name for search in missing if search.name not in optional], folders)
        if not flaws and not missing:
            importers = [path] if extends else self._importers(path, trace)
            flaws = symbols.undefined(self._target, importers, trace.loaded, extends)
        libraries = [self._library(search, search.name in optional) for search in searches]
        stack = next(filter(self._has_executable_stack, [path, *trace.loaded]), None) if self._is_strict else None
        return replace(
            binary, libraries=libraries, flaws=flaws, searched=self._searched(missing), executable_stack=stack
        )

    @cached_property
    def _is_strict(self) -> bool:
        return numbers(self._target.info().glibc) >= numbers(REFUSES_EXECUTABLE_STACK)

    def _has_executable_stack(self, path: str) -> bool:
        try:
            with self._target.system.open_library(path) as library:
                return library.has_executable_stack
        except (OSError, DamagedError):
            return False

    def _trace(self, path: str, opens: Sequence[str], folders: PreloadFolders) -> LoadTrace:
        """Return the trace with only those of `folders.last` that hold a library which the loader misses."""
        assert self._resolver
        used: list[str] = []
        while True:  # each library that Python supplies may need another
            trace = self._resolver.trace(path, opens, folders._replace(last=used))
            more = [folder for folder in folders.last if folder not in used and self._holds(folder, trace.missing)]
            if not more:
                return trace
            used += more

    def _holds(self, folder: str, names: list[str]) -> bool:
        return any(self._target.exists(join(folder, name)) for name in names)

    def _searched(self, missing: list[LibrarySearch]) -> list[str]:
        """Return the existing folders in which these libraries were sought."""
        folders = dict.fromkeys(dirname(file) for search in missing for file in search.tried)
        return list(dict.fromkeys(normpath(folder) for folder in folders if self._target.is_dir(folder)))

    def _loading_flaws(self, trace: LoadTrace, missing: list[str], folders: PreloadFolders) -> list[Flaw]:
        flaws = list(map(_unreadable, trace.dead))
        flaws += filter(None, map(self._file_flaw, trace.searches.values()))
        flaws += [Flaw("symbol-version", *lack) for lack in trace.lacking]
        if missing and not flaws:
            return list(dict.fromkeys(map(_unreadable, self._hiding(missing[0], trace, folders))))
        return flaws

    def _file_flaw(self, search: LibrarySearch) -> Flaw | None:
        """Return what is wrong with the file that a search ended at, or with one that it had to pass over."""
        if search.damage:
            return flaw_of(self._target, normpath(search.tried[-1]), search.damage)
        if search.path and not family(search.name):
            return None
        for path in [search.path] if search.path else filter(self._target.lexists, dict.fromkeys(search.tried)):
            try:
                with self._target.system.open_library(path):
                    pass
            except WrongClassError:  # the loader passes over it
                continue
            except (OSError, DamagedError) as error:
                return flaw_of(self._target, normpath(path), error)
        return None

    def _hiding(self, name: str, trace: LoadTrace, folders: PreloadFolders) -> list[Obstacle]:
        """Return what kept the loader or Python out of a folder that may hold a missing library."""
        target = self._target
        with target.noting() as on_path:
            for folder in (*target.system.library_folders(), *folders.first, *folders.last):
                target.exists(join(folder, name))
        with target.noting() as elsewhere:
            for file in trace.searches[name].tried:
                target.exists(file)
        # An RPATH often still names the home folder of whoever built the wheel.
        elsewhere = [found for found in elsewhere if found.dead or not _HOME.fullmatch(found.culprit)]
        return [*on_path, *elsewhere, *(self._inventory.unread_wheels if family(name) else ())]

    def _add_cudnn_parts(self, trace: LoadTrace, first: Sequence[str]) -> None:
        for search in list(trace.searches.values()):
            is_link = search.path and search.name == "libcudnn.so"
            names = cudnn_parts(basename(self._target.real_path(search.path or "")) if is_link else search.name)
            if not search.path or not names:
                continue
            key = (search.path, *first)
            if key not in self._cudnn_parts:
                self._cudnn_parts[key] = self._trace_cudnn(search.path, names, trace, first)
            for name, found in self._cudnn_parts[key].items():
                trace.searches.setdefault(name, found)

    def _trace_cudnn(
        self, path: str, names: list[str], trace: LoadTrace, first: Sequence[str]
    ) -> dict[str, LibrarySearch]:
        # A package loads only libcudnn itself by path, and leaves its parts to the loader. `ongpu fix` loads them too.
        known = [dirname(file) for file in trace.loaded if family(basename(file))]
        try:
            with self._target.system.open_library(path) as elf:
                dispatches = elf.constants(_DISPATCH)
            if not dispatches:
                return {}
            return self._trace(path, names, PreloadFolders(first, known)).searches
        except (OSError, DamagedError):
            return {}

    def _importers(self, path: str, trace: LoadTrace) -> list[str]:
        """Return the files whose symbols are worth checking."""
        nvidia = [file for file in trace.loaded if family(basename(file))]
        # A framework has tens of thousands, and was tested with the wheels that it requires.
        if all(map(self._inventory.is_as_required, nvidia)):
            return nvidia
        users = {normpath(search.needed_by) for search in trace.searches.values() if family(search.name)}
        return list(dict.fromkeys([*nvidia, *(file for file in [path, *trace.loaded] if file in users)]))

    def _library(self, search: LibrarySearch, optional: bool) -> Library:
        needed_by = basename(search.needed_by)
        if not search.path:
            return Library(search.name, needed_by, optional=optional)
        # A toolkit's stubs folder holds a libcuda for linking that cannot run anything.
        stub = search.name.startswith(DRIVER_LIBRARIES) and "stubs" in Path(self._target.real_path(search.path)).parts
        version = self._inventory.version_of(search.path)
        return Library(search.name, needed_by, search.path, search.route, version, stub=stub)


def flaw_of(target: Target, path: str, error: OSError | DamagedError) -> Flaw:
    if isinstance(error, DamagedError):
        return Flaw("damaged", path, str(error))
    if isinstance(error, FileNotFoundError):
        link = target.link_target(path)
        return Flaw("damaged", path, f"is a broken link to {link}" if link else "is gone")
    return _unreadable(target.obstacle(path, error))


def _unreadable(obstacle: Obstacle) -> Flaw:
    return Flaw("unreadable", obstacle.culprit, obstacle.cause)


def _of_interest(search: LibrarySearch) -> bool:
    if search.name.startswith(DRIVER_LIBRARIES):  # their absence is the machine's matter
        return search.path is not None
    if search.name.startswith("libpython") or "/" in search.name:  # in the process already, or the user's preload
        return False
    return not search.path or family(search.name) is not None
