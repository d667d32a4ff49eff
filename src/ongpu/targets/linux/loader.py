"""Find libraries as glibc's loader would, from the files alone. The tests hold it against the real loader.

The rules are those of elf/dl-load.c (the search), elf/dl-deps.c (breadth first) and elf/dl-version.c.
"""

import errno
import os
import re
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ongpu.formats.elf_image import ElfImage, Links
from ongpu.formats.errors import DamagedError, WrongClassError
from ongpu.model.installed import Obstacle
from ongpu.model.snapshot import BY_LD_PRELOAD, BY_RUNPATH, SYSTEM_LIBRARIES
from ongpu.targets.base import DeadMountError, Target
from ongpu.targets.linux.glibc import PROCESSORS, Glibc
from ongpu.targets.system import PRELOADED, LibrarySearch, LoadTrace, PreloadFolders

_TOKEN = re.compile(r"\$(?:(ORIGIN|LIB|PLATFORM)\b|\{(ORIGIN|LIB|PLATFORM)\})", re.ASCII)
# After any error but these and a missing file, the loader leaves out the rest of that list of folders.
_PASSED_OVER = (errno.EACCES, errno.ENOTDIR)


class SharedObject(NamedTuple):
    """A file that the loader has taken."""

    path: str  # for people: without `..`, where that is the same file
    origin: str  # its folder, as the loader reached it
    identity: Hashable
    links: Links
    inherited: tuple[list[str], ...] = ()  # the RPATHs of the files that led to it, nearest first


class _Process:
    """What one process has loaded so far."""

    def __init__(self) -> None:
        self.objects: dict[Hashable, SharedObject] = {}  # in the order of loading
        self.by_name: dict[str, SharedObject] = {}
        self.searches: dict[str, LibrarySearch] = {}
        self.dead: dict[str, Obstacle] = {}

    def copy(self) -> "_Process":
        other = _Process()
        other.objects, other.by_name = dict(self.objects), dict(self.by_name)
        other.searches, other.dead = dict(self.searches), dict(self.dead)
        return other

    def add(self, name: str, found: SharedObject) -> bool:
        """Return whether the file is new. One that is loaded already only gains a name."""
        is_new = found.identity not in self.objects
        found = self.objects.setdefault(found.identity, found)
        self.by_name.setdefault(name, found)
        if found.links.soname:
            self.by_name.setdefault(found.links.soname, found)
        return is_new

    def lacking_versions(self) -> Iterator[tuple[str, str, str]]:
        for user in self.objects.values():
            for name, version in user.links.needed_versions:
                provider = self.by_name.get(name)
                # A library with no versions at all satisfies any.
                if provider and provider.links.defined_versions and version not in provider.links.defined_versions:
                    yield user.path, version, provider.path


class GlibcResolver:
    """The loader of one Python interpreter."""

    def __init__(self, target: Target, executable: str, loader: str, machine: int, links: Links) -> None:
        self._target, self._machine = target, machine
        self._glibc = Glibc(target, loader, PROCESSORS[machine])
        self._links: dict[Hashable, Links | None] = {}  # by the identity of the file
        self._absent: set[str] = set()
        self._variants: dict[str, list[str]] = {}
        self._python = SharedObject(executable, os.path.dirname(executable), executable, links)
        self._python_rpath = self._folders(links.rpath, self._python)
        self._library_path = self._folders(target.variables.get("LD_LIBRARY_PATH", "").replace(";", ":"), self._python)
        self._started = self._start(loader)

    @classmethod
    def of(cls, target: Target, python: Path) -> "GlibcResolver | None":
        """Return None unless the interpreter uses glibc's loader. musl's follows other rules."""
        executable = target.real_path(python)
        try:
            with ElfImage(target.open(executable)) as elf:
                loader, machine, links = elf.interpreter, elf.header.machine, elf.links()
            if not loader or "musl" in loader or machine not in PROCESSORS:
                return None
            return cls(target, executable, loader, machine, links)
        except (OSError, DamagedError):
            return None

    def trace(self, path: str, opens: Sequence[str], folders: PreloadFolders) -> LoadTrace:
        binary = self._read(path)
        if not binary:
            raise DamagedError("is built for another kind of processor")
        process = self._started.copy()
        process.add(path, binary)
        # When it opens each library is not known, so those count as links, and as its first.
        self._load(process, binary, [*opens, *binary.links.needed], folders, any_order=bool(opens))
        return LoadTrace(process.searches, list(process.lacking_versions()), list(process.dead.values()))

    def _start(self, loader: str) -> _Process:
        """Return the process as it is before Python imports anything."""
        process = _Process()
        process.add(self._python.path, self._python)
        if itself := self._read(loader):
            process.add(loader, itself)
        listed = [line.partition("#")[0] for line in self._target.read_paths(self._glibc.preload_list)]
        preloads = re.findall(r"[^:\s]+", " ".join([self._target.variables.get("LD_PRELOAD", ""), *listed]))
        self._load(process, self._python, [*preloads, *self._python.links.needed], PreloadFolders())
        for name in preloads:
            if name in process.searches and not process.searches[name].path:
                del process.searches[name]  # the loader only warns
        return process

    def _load(
        self, process: _Process, root: SharedObject, names: list[str], folders: PreloadFolders, any_order: bool = False
    ) -> None:
        """Load `names` for `root`, then what those need, breadth first.

        A library that one file misses ends the real loading, even if a later file would find it; unless `any_order`.
        """
        queue = [(root, names)]
        for user, needed in queue:  # it grows
            rpaths = self._rpaths(user)
            for name in needed:
                if name in process.by_name:
                    continue
                search, found = self._search(process, name, user, folders)
                if not found and name in user.links.auxiliary:
                    continue
                if any_order or not found or name not in process.searches:
                    process.searches[name] = search
                if found and process.add(name, found):
                    queue.append((found._replace(inherited=rpaths), found.links.needed))

    def _search(
        self, process: _Process, name: str, user: SharedObject, folders: PreloadFolders
    ) -> tuple[LibrarySearch, SharedObject | None]:
        tried: list[str] = []
        for route, paths in self._candidates(name, user, folders):
            for path in paths:
                tried.append(path)
                if path in self._absent:
                    continue
                try:
                    found = self._read(path)
                except DeadMountError as error:
                    process.dead.setdefault(error.mount, self._target.obstacle(path, error))
                    continue
                except FileNotFoundError:
                    self._absent.add(path)
                    continue
                except OSError as error:
                    if error.errno in _PASSED_OVER or not self._target.is_dir(os.path.dirname(path)):
                        continue
                    break
                except DamagedError as error:
                    return LibrarySearch(name, user.path, tried, damage=error), None
                if found:
                    return LibrarySearch(name, user.path, tried, found.path, route), found
        return LibrarySearch(name, user.path, tried), None

    def _candidates(
        self, name: str, user: SharedObject, folders: PreloadFolders
    ) -> Iterator[tuple[str, Iterator[str]]]:
        """Yield each route in the order of the search, with the files that it offers."""
        if "/" in name:
            route = BY_LD_PRELOAD if user is self._python else "its path"
            yield route, iter([self._expand(name, user)])
            return
        uses_rpaths = user.links.runpath is None
        if uses_rpaths:
            for rpath in self._rpaths(user):
                yield "RPATH", self._files(rpath, name)
        yield PRELOADED, self._files(folders.first, name)
        if uses_rpaths:
            yield "Python's RPATH", self._files(self._python_rpath, name)
        yield "LD_LIBRARY_PATH", self._files(self._library_path, name)
        yield PRELOADED, self._files(folders.last, name)
        yield BY_RUNPATH, self._files(self._folders(user.links.runpath, user), name)
        yield SYSTEM_LIBRARIES, self._registered(name, user)
        if not user.links.skips_default_folders:
            yield SYSTEM_LIBRARIES, self._files(self._glibc.default_folders, name)

    def _registered(self, name: str, user: SharedObject) -> Iterator[str]:
        cached = self._glibc.cached(name)
        defaults = tuple(f"{folder}/" for folder in self._glibc.default_folders)
        for path in [cached] if cached else self._files(self._glibc.uncached_folders, name):
            if not (user.links.skips_default_folders and path.startswith(defaults)):
                yield path

    def _files(self, folders: Sequence[str], name: str) -> Iterator[str]:
        for folder in folders:
            if folder not in self._variants:
                self._variants[folder] = self._glibc.variants_of(folder) if self._target.is_dir(folder) else [folder]
            for variant in self._variants[folder]:
                yield os.path.join(variant, name)

    def _rpaths(self, user: SharedObject) -> tuple[list[str], ...]:
        """Return the file's own RPATH, and those that it inherits. Python's is a route of its own."""
        if user is self._python or not user.links.rpath:
            return user.inherited
        return (self._folders(user.links.rpath, user), *user.inherited)

    def _folders(self, text: str | None, owner: SharedObject) -> list[str]:
        """Return the folders of a search path. An empty entry is the working folder."""
        return [self._expand(entry, owner) or "." for entry in text.split(":")] if text else []

    def _expand(self, text: str, owner: SharedObject) -> str:
        def value(match: re.Match[str]) -> str:
            token = match[1] or match[2]
            if token == "ORIGIN":
                return owner.origin
            return self._glibc.lib if token == "LIB" else self._glibc.platform

        return _TOKEN.sub(value, text)

    def _read(self, path: str) -> SharedObject | None:
        """Return the file at `path`, or None for one of another class or processor, which the loader passes over."""
        with self._target.open(path) as file:
            status = self._target.status(path)
            identity = status.identity if status else path
            if identity not in self._links:
                self._links[identity] = self._read_links(file)
        links = self._links[identity]
        if not links:
            return None
        path = self._target.absolute(path)
        tidy = os.path.normpath(path)
        if tidy != path and self._target.status(tidy) != status:  # `..` followed a link
            tidy = path
        return SharedObject(tidy, os.path.dirname(path), identity, links)

    def _read_links(self, file: BinaryIO) -> Links | None:
        try:
            elf = ElfImage(file)
        except WrongClassError:
            return None
        if elf.header.machine != self._machine:
            return None
        if not elf.is_shared_object:
            raise DamagedError("is not a shared library")
        return elf.links()
