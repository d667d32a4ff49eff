"""What differs between operating systems, as the probes ask for it. Each system has a module beside this one."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import msgspec

from ongpu.formats.errors import DamagedError
from ongpu.formats.library import SharedLibrary
from ongpu.model.installed import Obstacle
from ongpu.model.systems import Conventions

PRELOADED = "loaded by path from Python"  # a route to a library


class PreloadFolders(NamedTuple):
    """Where Python code loads libraries from by path: before the loader searches, and once that has failed."""

    first: Sequence[str] = ()
    last: Sequence[str] = ()
    # These two count on Windows alone.
    added: Sequence[str] = ()  # to the search for DLLs, as by os.add_dll_directory
    # What loads the binary. For what it links, PATH counts unless that is Python.
    links: Literal["python", "native", "either"] = "python"


class ToolkitHome(msgspec.Struct, frozen=True):
    path: Path
    is_default: bool  # programs look there unless told otherwise


class LibrarySearch(msgspec.Struct, frozen=True):
    """The search for one library."""

    name: str
    needed_by: str
    tried: list[str]
    path: str | None = None
    route: str | None = None  # why that file
    damage: DamagedError | None = None  # of the last file tried, at which the loader gives up


class LoadTrace(msgspec.Struct, frozen=True):
    """What loading a binary would do."""

    searches: dict[str, LibrarySearch]
    lacking: list[tuple[str, str, str]]  # a file, a symbol version that it needs, the library that lacks it
    dead: list[Obstacle]  # on its search path, where the real program would hang

    @property
    def loaded(self) -> list[str]:
        return [search.path for search in self.searches.values() if search.path]

    @property
    def missing(self) -> list[str]:
        return [search.name for search in self.searches.values() if not search.path]


class Resolver(Protocol):
    """Finds libraries as the loader of one interpreter would. It runs nothing."""

    def trace(self, path: str, opens: Sequence[str], folders: PreloadFolders) -> LoadTrace:
        """Return what happens when Python loads `path`, which opens `opens` by name.

        Raises OSError or DamagedError if `path` itself cannot be loaded.
        """


class System(Protocol):
    """One target's operating system."""

    conventions: Conventions
    driver_libraries: tuple[str, str]  # CUDA's, then NVML's
    program_suffix: str
    opened_by_name: re.Pattern[bytes]  # among the constants of a binary that opens cuBLAS at run time
    unknown_loader: str  # why an interpreter has no resolver

    @property
    def library_marks(self) -> tuple[str, ...]:
        """Return texts of which one is in the name of every shared library."""

    def is_library(self, name: str) -> bool:
        """Return whether a file name is that of a shared library or a compiled module."""

    def file_patterns(self, pattern: str) -> list[str]:
        """Return this system's patterns for a file that is given by its pattern on Linux."""

    def open_library(self, path: str | Path) -> SharedLibrary:
        """Return a reader. Raises OSError when the file cannot be read, and DamagedError."""

    def stated_version(self, path: str) -> str | None:
        """Return the whole version of one of NVIDIA's libraries, if the file itself tells it."""

    def library_folders(self) -> list[str]:
        """Return the folders on the user's library path."""

    def registered_libraries(self) -> list[str]:
        """Return the files that the system knows by name."""

    def wheel_folders(self, wheel: Path) -> list[Path]:
        """Return where a folder under site-packages/nvidia may keep its libraries."""

    def toolkit_homes(self) -> list[ToolkitHome]:
        """Return the usual places of CUDA toolkits and of cuDNN, whether or not they exist."""

    def toolkit_folders(self, home: Path) -> list[Path]:
        """Return where a CUDA toolkit keeps its libraries."""

    def resolver(self, python: Path) -> Resolver | None:
        """Return the resolver for an interpreter, or None if its loader is not one that ongpu knows."""
