"""Find DLLs as Windows' loader would, from the files alone.

The orders are those of https://learn.microsoft.com/windows/win32/dlls/dynamic-link-library-search-order. Which one
counts depends on the caller: from 3.8, Python leaves PATH out for what a module links, and C++ code does not.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ongpu.catalog.libraries import family, is_cpp_runtime
from ongpu.formats.errors import DamagedError, WrongClassError
from ongpu.formats.pe import Pe
from ongpu.model.snapshot import SYSTEM_LIBRARIES
from ongpu.model.versions import older
from ongpu.targets.base import Target
from ongpu.targets.system import PRELOADED, LibrarySearch, LoadTrace, PreloadFolders
from ongpu.targets.venv import venv_settings
from ongpu.targets.windows_folders import system32, windows_folder

# API sets, which the loader maps to its own files, and Python, which is in the process already.
_ALWAYS_THERE = re.compile(r"(api|ext)-ms-.*|python\d*t?\.dll")
_PYTHON_DLL = re.compile(r"python(\d)(\d+)t?\.dll")
# From this release of Visual C++, a mutex is no longer set up by the runtime, and an older runtime crashes on it.
# See https://github.com/microsoft/STL/issues/4730.
_NEW_MUTEX = "14.40"
_TAKES_NEW_MUTEX = "14.38"  # the first runtime on which such a wheel loads
Order = list[tuple[str, str]]  # folders, each with its route


class DllResolver:
    def __init__(self, target: Target, home: Path) -> None:
        """`home` is the folder of the python.exe that really runs."""
        self._target, self._home = target, str(home)
        self._listings: dict[str, dict[str, str]] = {}
        self._links: dict[str, list[str] | DamagedError] = {}
        releases = (
            ".".join(match.groups()) for name in self._listing(self._home) if (match := _PYTHON_DLL.match(name))
        )
        self._links_use_path = older(next(releases, None), "3.8")
        self._own: Order = []
        if "conda-meta" in self._listing(self._home):  # conda's Python adds this folder as it starts
            self._own.append((str(home / "Library/bin"), "conda's Library\\bin"))

    @classmethod
    def of(cls, target: Target, python: Path) -> "DllResolver | None":
        """Return the resolver for an interpreter, or None if that is for another processor."""
        base = venv_settings(target, python.parent.parent).get("home")
        # A virtual environment's python.exe only starts the real one.
        home = Path(base) if base and target.is_dir(base) else python.parent
        try:
            with target.system.open_library(python):
                pass
        except WrongClassError:
            return None
        except (OSError, DamagedError):  # such as the Microsoft Store's alias, which cannot be opened
            pass
        return cls(target, home)

    def trace(self, path: str, opens: Sequence[str], folders: PreloadFolders) -> LoadTrace:
        if isinstance(error := self._links_of(path), DamagedError):
            raise error
        first = [(folder, PRELOADED) for folder in folders.first]
        last = [(folder, PRELOADED) for folder in folders.last]
        added = [(folder, "a folder that its package adds") for folder in folders.added]
        searches: dict[str, LibrarySearch] = {}
        self._follow(path, first + self._order_for_links(path, added, folders.links) + last, searches)
        by_name = [*first, (self._home, "Python's folder"), *added, *self._system(), *self._path(), *last]
        for name in opens:
            self._load(name, path, by_name, searches)
        found = {search.name: search for search in searches.values()}
        return LoadTrace(found, self._old_runtime(path, found), [])

    def _order_for_links(self, path: str, added: Order, loaded_by: str) -> Order:
        beside = (str(Path(path).parent), "its own folder")
        if loaded_by == "native" or self._links_use_path:
            return [beside, *added, *self._system(), *self._path()]
        order = [beside, (self._home, "Python's folder"), *added, *self._own, *self._system()]
        return order + self._path() if loaded_by == "either" else order

    def _system(self) -> Order:
        return [(str(system32(self._target)), SYSTEM_LIBRARIES)]

    def _path(self) -> Order:
        """Return the rest of the standard order. A packaged app, as the Microsoft Store's Python is, has none."""
        if "windowsapps" in map(str.lower, Path(self._home).parts):
            return []
        target = self._target
        order = [(str(windows_folder(target)), SYSTEM_LIBRARIES), (target.working_folder(), "the working folder")]
        return order + [(folder, "PATH") for folder in target.system.library_folders()]

    def _follow(self, path: str, order: Order, searches: dict[str, LibrarySearch]) -> None:
        links = self._links_of(path)
        for name in links if isinstance(links, list) else []:
            self._load(name, path, order, searches)

    def _load(self, name: str, needed_by: str, order: Order, searches: dict[str, LibrarySearch]) -> None:
        """Add the search for a DLL and for all that it links. A name that is loaded already is not sought again."""
        key = name.lower()
        if key in searches or _ALWAYS_THERE.fullmatch(key):
            return
        # Python, or the first module with C++ in it, has loaded the runtime from there.
        runtime = [(self._home, "Python's folder")] if is_cpp_runtime(name) else []
        search = searches[key] = self._search(name if family(name) else key, needed_by, runtime + order)
        if search.path and not self._is_windows_own(search.name, search.route):
            self._follow(search.path, order, searches)

    def _search(self, name: str, needed_by: str, order: Order) -> LibrarySearch:
        tried = []
        for folder, route in order:
            file = self._listing(folder).get(name.lower())
            tried.append(str(Path(folder, file or name)))
            if not file:
                continue
            try:
                links = [] if self._is_windows_own(name, route) else self._links_of(tried[-1])
            except OSError:
                continue
            if isinstance(links, WrongClassError):  # the loader passes over it
                continue
            if isinstance(links, DamagedError):
                return LibrarySearch(name, needed_by, tried, damage=links)
            return LibrarySearch(name, needed_by, tried, tried[-1], route)
        return LibrarySearch(name, needed_by, tried)

    def _is_windows_own(self, name: str, route: str | None) -> bool:
        """Return whether a DLL came with Windows or with a driver, so that all it needs is there too."""
        return route == SYSTEM_LIBRARIES and not family(name) and not is_cpp_runtime(name)

    def _old_runtime(self, path: str, searches: dict[str, LibrarySearch]) -> list[tuple[str, str, str]]:
        """Return a row of `LoadTrace.lacking` if the C++ runtime is too old for one of the loaded files."""
        runtime = searches.get("msvcp140.dll")
        if not runtime or not runtime.path:
            return []
        with suppress(OSError, DamagedError):
            with Pe(self._target.open(runtime.path)) as dll:
                if not older(dll.file_version, _TAKES_NEW_MUTEX):
                    return []
            files = [found.path for found in searches.values() if found.path and found.route != SYSTEM_LIBRARIES]
            for file in filter(self._has_new_mutex, [path, *files]):
                return [(file, f"Visual C++ {_NEW_MUTEX}", runtime.path)]
        return []

    def _has_new_mutex(self, path: str) -> bool:
        with Pe(self._target.open(path)) as dll:
            symbols = set() if older(dll.linker_version, _NEW_MUTEX) else set(dll.imports())
        return b"_Mtx_lock" in symbols and b"_Mtx_init_in_situ" not in symbols

    def _links_of(self, path: str) -> list[str] | DamagedError:
        """Return the DLLs that a file links, or what is wrong with it. Raises OSError."""
        if path not in self._links:
            try:
                with self._target.system.open_library(path) as dll:
                    self._links[path] = dll.needed
            except DamagedError as error:
                self._links[path] = error
        return self._links[path]

    def _listing(self, folder: str) -> dict[str, str]:
        """Return the names in a folder by their lower case, which Windows does not tell from any other."""
        if folder not in self._listings:
            with self._target.unnoted():  # PATH often names other users' folders
                self._listings[folder] = {name.lower(): name for name in self._target.names(folder)}
        return self._listings[folder]
