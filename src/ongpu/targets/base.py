"""The one interface through which probes see what they examine.

A look that fails gives an empty answer. Where the path is not simply absent, `noting` also tells what was in the way.
"""

import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO, Literal, TypeVar

import msgspec

from ongpu.child import Child
from ongpu.model.installed import Obstacle
from ongpu.model.snapshot import PciCard
from ongpu.targets.system import System

T = TypeVar("T")
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.EINVAL)


class DeadMountError(OSError):
    def __init__(self, mount: str) -> None:
        super().__init__(errno.ETIMEDOUT, f"the mount at {mount} does not answer")
        self.mount = mount


class FileStatus(msgspec.Struct, frozen=True):
    kind: Literal["file", "folder", "link", "other"]
    size: int
    identity: Hashable  # equal for two paths to one file
    public: bool = False  # a folder such as /tmp, where any user may put files


class SystemInfo(msgspec.Struct, frozen=True):
    name: str  # as platform.system() gives it
    machine: str
    kernel: str = ""
    glibc: str | None = None
    cores: int | None = None  # that a process may use
    release: str = ""  # of Windows


class PythonLayout(msgspec.Struct, frozen=True):
    """Where an interpreter looks for packages."""

    executable: str
    version: str
    prefix: str
    paths: list[str]  # sys.path after .pth files and the user site, without the standard library
    sites: list[str]  # the folders for packages that `site` asks for, whether or not they exist


class Target(ABC):
    """A subclass gives the attributes and the abstract methods. Its methods on files raise OSError."""

    system: System
    variables: Mapping[str, str]
    system_root = Path("/")  # where /sys, /proc, /dev, /etc and the toolkits are read from
    is_running = False  # False for files alone, which have no driver and can start no child
    program_suffixes: Sequence[str] = ("",)

    def __init__(self) -> None:
        self._notes: list[list[Obstacle]] = []

    @abstractmethod
    def info(self) -> SystemInfo: ...

    @abstractmethod
    def python_layout(self, python: Path, meanwhile: Callable[[], None] | None = None) -> PythonLayout:
        """Return the layout of an interpreter. Raises InputError if it is none, and TimeoutError if it hangs.

        A target that has to wait for the interpreter calls `meanwhile` first.
        """

    @abstractmethod
    def working_folder(self) -> str: ...

    @abstractmethod
    def expand_user(self, path: str | Path) -> str:
        """Return the path with the home folder in place of a leading `~`."""

    @abstractmethod
    def _status(self, path: str, follow: bool) -> FileStatus: ...

    @abstractmethod
    def _names(self, path: str) -> list[str]: ...

    @abstractmethod
    def _children(self, path: str) -> dict[str, bool]: ...

    @abstractmethod
    def _open(self, path: str) -> BinaryIO:
        """Return the open file. Anything but a regular file is empty."""

    @abstractmethod
    def _link_target(self, path: str) -> str: ...

    @abstractmethod
    def _real_path(self, path: str) -> str:
        """Return the path without links, as far as they can be followed."""

    @abstractmethod
    def _allows(self, path: str, mode: int) -> bool:
        """Return whether the user has the rights that `mode` names, as for os.access."""

    def bounded(self) -> AbstractContextManager[None]:
        """Return a block within which no look waits long for a dead mount."""
        return nullcontext()

    def answers(self, path: str | Path) -> bool:
        """Return whether this folder can be searched, or this file opened, without hanging. It need not exist."""
        return True

    def pci_cards(self) -> list[PciCard] | None:
        """Return NVIDIA's cards, where the system lists them by a call and not in files. None is unknown."""
        return None

    def gpu_vendor_ids(self) -> list[str]:
        """Return the PCI vendor of each display controller, where the system lists them by a call."""
        return []

    def processor_and_memory(self) -> tuple[str, int] | None:
        """Return the CPU's name and the bytes of memory, where the system gives them by a call and not in files."""
        return None

    def registered_pythons(self) -> list[str]:
        """Return the prefixes of the interpreters that the system has a register of."""
        return []

    def output_of(self, *command: str) -> str:
        """Return what a program prints, or "" if it fails or the target is not running."""
        return ""

    def parent_commands(self) -> Iterator[list[str]]:
        """Yield the command line of each process above ongpu, the nearest first."""
        yield from ()

    def running_commands(self) -> Iterator[list[str]]:
        """Yield the command line of each process that this user may see."""
        yield from ()

    def start_worker(self, name: Literal["libcuda", "nvml"], limit: float, unset: Sequence[str] = ()) -> Child:
        """Return a child that asks the driver, without the variables in `unset`. Only for a running target."""
        raise TypeError(f"a {type(self).__name__} cannot start a child")

    @contextmanager
    def noting(self) -> Iterator[list[Obstacle]]:
        """Give a list that gains each obstacle met in the block. The lists of enclosing blocks gain it too."""
        self._notes.append([])
        try:
            yield self._notes[-1]
        finally:
            self._notes.pop()

    @contextmanager
    def unnoted(self) -> Iterator[None]:
        """Keep the obstacles met in the block from the enclosing blocks, for looks that no verdict rests on."""
        notes, self._notes = self._notes, []
        try:
            yield
        finally:
            self._notes = notes

    def open(self, path: str | Path) -> BinaryIO:
        """Return the open file. Unlike the other looks, this raises OSError."""
        return self._look(self._open, path)

    def read_bytes(self, path: str | Path) -> bytes:
        def content(name: str) -> bytes:
            with self._open(name) as file:
                return file.read() or b""  # None from a file in /proc that would block

        return self._attempt(content, path) or b""

    def read(self, path: str | Path) -> str:
        text = self.read_bytes(path).decode(errors="replace")
        return text.replace("\r\n", "\n") if "\r" in text else text  # the search for one character is far quicker

    def read_paths(self, path: str | Path) -> list[str]:
        """Return the lines of a file that names paths, which need not be UTF-8."""
        return [line.decode(errors="surrogateescape") for line in self.read_bytes(path).splitlines()]

    def pth_folders(self, site: str | Path) -> list[str]:
        """Return the existing paths that the .pth files in a folder add to sys.path."""
        files = [os.path.join(site, name) for name in self.names(site) if name.endswith(".pth")]
        lines = [line.rstrip() for file in files for line in self.read_paths(file)]
        named = [line for line in lines if line and not line.startswith(("#", "import ", "import\t"))]
        return [path for line in named if self.exists(path := os.path.normpath(os.path.join(site, line)))]

    def children(self, folder: str | Path) -> dict[str, bool]:
        """Return each name in a folder, and whether it is a folder itself. A link to one is not."""
        return self._attempt(self._children, folder) or {}

    def names(self, folder: str | Path) -> list[str]:
        return sorted(self._attempt(self._names, folder) or [])

    def status(self, path: str | Path, follow: bool = True) -> FileStatus | None:
        return self._attempt(lambda name: self._status(name, follow), path)

    def exists(self, path: str | Path) -> bool:
        return self.status(path) is not None

    def lexists(self, path: str | Path) -> bool:
        """Return whether something is there, be it a broken link."""
        return self.status(path, follow=False) is not None

    def is_absent(self, path: str | Path) -> bool:
        """Return whether it is certain that nothing is there."""
        with self.noting() as met:
            return not self.lexists(path) and not met

    def is_dir(self, path: str | Path) -> bool:
        status = self.status(path)
        return status is not None and status.kind == "folder"

    def is_file(self, path: str | Path) -> bool:
        return self.size(path) is not None

    def is_executable(self, path: str | Path) -> bool:
        return self.is_file(path) and self._allows(str(path), os.X_OK)

    def may_read_and_write(self, path: str | Path) -> bool:
        return self._allows(str(path), os.R_OK | os.W_OK)

    def size(self, path: str | Path) -> int | None:
        """Return the size of a regular file, else None."""
        status = self.status(path)
        return status.size if status and status.kind == "file" else None

    def link_target(self, path: str | Path) -> str | None:
        status = self.status(path, follow=False)
        return self._attempt(self._link_target, path) if status and status.kind == "link" else None

    def absolute(self, path: str | Path) -> str:
        """Return the path from the root. `..` stays, since it may follow a link."""
        return str(path) if os.path.isabs(path) else os.path.join(self.working_folder(), path)

    def real_path(self, path: str | Path) -> str:
        return self._attempt(self._real_path, path) or os.path.normpath(self.absolute(path))

    def entries_of(self, variable: str) -> list[str]:
        """Return the folders in a variable such as PYTHONPATH."""
        return [entry for entry in self.variables.get(variable, "").split(os.pathsep) if entry]

    def program_folders(self) -> list[str]:
        return os.get_exec_path(self.variables)

    def which(self, program: str) -> str | None:
        """Return the first program of that name on PATH."""
        names = [program + suffix for suffix in self.program_suffixes]
        paths = (os.path.join(folder, name) for folder in self.program_folders() for name in names)
        return next(filter(self.is_executable, paths), None)

    def obstacle(self, path: str | Path, error: OSError) -> Obstacle:
        """Return what stood in the way of a failed look: the path itself, a folder above it, or a mount."""
        if isinstance(error, DeadMountError):
            return Obstacle(os.path.normpath(path), error.mount, "does not answer", dead=True)
        with self.unnoted():  # the looks that follow fail too
            culprit = self._first_unreachable(os.path.normpath(self.absolute(path)))
            if self.link_target(culprit):
                culprit = self._first_unreachable(self.real_path(culprit))
        return Obstacle(os.path.normpath(path), culprit, f"cannot be read: {error.strerror}")

    def _first_unreachable(self, path: str) -> str:
        parent = os.path.dirname(path)
        if self.lexists(path) or parent == path:
            return path
        # Where its folder may be searched, the path is a mount that fails or that is another user's.
        return path if self._allows(parent, os.X_OK) else self._first_unreachable(parent)

    def _look(self, function: Callable[[str], T], path: str | Path) -> T:
        try:
            return function(str(path))
        except OSError as error:
            if error.errno not in _ABSENT and self._notes:
                self._note(self.obstacle(path, error))
            raise

    def _attempt(self, function: Callable[[str], T], path: str | Path) -> T | None:
        try:
            return self._look(function, path)
        except (OSError, ValueError):  # a damaged record may put a null byte in a path
            return None

    def _note(self, obstacle: Obstacle) -> None:
        for met in self._notes:
            met.append(obstacle)
