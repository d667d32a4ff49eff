"""What every Linux root file system that is not running has in common. No path leads out of it."""

import errno
import os
from abc import abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path

from ongpu.targets.base import PythonLayout, SystemInfo, Target
from ongpu.targets.linux import Linux
from ongpu.targets.linux.glibc import stored_system
from ongpu.targets.linux.python import stored_layout

_MOST_LINKS = 40  # in one path, as in Linux: see path_resolution(7)
_DEFAULTS = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root"}


class StoredRoot(Target):
    """Paths are those that a program would see with these files as its root."""

    def __init__(self, variables: Mapping[str, str] | None = None, working_folder: str = "/") -> None:
        super().__init__()
        self._working_folder = working_folder
        self.variables = {**_DEFAULTS, **(variables or {})}
        self.system = Linux(self)

    @abstractmethod
    def _step(self, path: str, is_last: bool) -> str | None:
        """Return where a link leads, or None for anything else. Its folder is known to hold no link."""

    def info(self) -> SystemInfo:
        return stored_system(self)

    def python_layout(self, python: Path, meanwhile: Callable[[], None] | None = None) -> PythonLayout:
        return stored_layout(self, python)

    def working_folder(self) -> str:
        return self._working_folder

    def expand_user(self, path: str | Path) -> str:
        first, slash, rest = str(path).partition("/")
        return self.variables["HOME"] + slash + rest if first == "~" else str(path)

    def _real_path(self, path: str) -> str:
        return self._resolve(path, follow=True, strict=False)

    def _resolve(self, path: str, follow: bool, strict: bool) -> str:
        """Return the path without links and dots. Unless `strict`, a part that cannot be reached stays as it is."""
        done, links = "", 0
        pending = self.absolute(path).split("/")[::-1]
        while pending:
            name = pending.pop()
            if name in ("", "."):
                continue
            if name == "..":
                done = done.rpartition("/")[0]  # the root is its own parent
                continue
            try:
                link = self._step(f"{done}/{name}", is_last=not pending)
            except OSError:
                if strict:
                    raise
                link = None
            if link is None or not (pending or follow):
                done = f"{done}/{name}"
                continue
            links += 1
            if links > _MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
            if link.startswith("/"):
                done = ""
            pending += link.split("/")[::-1]
        return done or "/"
