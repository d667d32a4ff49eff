"""Keep a dead mount from hanging the probes.

A call into a dead network or FUSE mount may survive even SIGKILL, and a process with a thread in such a call cannot
end. So a child, the scout, makes each look into such a mount first. Paths on local disks never start it.
"""

import errno
import os
import re
import time

import msgspec

from ongpu.child import OWN_PYTHON, WORKERS, Child
from ongpu.model.time_limits import seconds_in
from ongpu.targets.base import DeadMountError
from ongpu.targets.disk import Operation

LIMIT = 3.0  # for one answer. It halves with each dead mount, since they tend to die together.
_SHORTEST_LIMIT = 0.25
_MOST_DEAD = 8  # after so many, a mount that has not answered yet is not asked
_REMEMBERED = 60  # seconds, so that `--all-envs` waits once and a long-lived program asks again
_START_LIMIT = 5
_LOCAL = (
    "bcachefs", "btrfs", "erofs", "exfat", "ext2", "ext3", "ext4", "f2fs", "iso9660", "nsfs", "ntfs3", "overlay",
    "ramfs", "squashfs", "tmpfs", "vfat", "xfs", "zfs",
)  # fmt: skip
_dead_until: dict[str, float] = {}


class _Place(msgspec.Struct, frozen=True):
    path: str  # without links
    mount: str | None  # None on a local disk


def mount_guard() -> "MountGuard | None":
    """Return a guard for the mounts as they are now. With only local disks, none is needed."""
    mounts, limit = _mounts(), seconds_in(os.environ, "ONGPU_MOUNT_TIMEOUT", LIMIT)
    return MountGuard(mounts, limit) if any(mounts.values()) else None


class MountGuard:
    def __init__(self, mounts: dict[str, str | None], limit: float) -> None:
        self._mounts, self._limit = mounts, limit
        self._folders = {"/": _Place("/", None)}  # ongpu itself runs from there
        self._answered: set[str] = set()
        self._scout: Child | None = None
        self._scout_fails = False

    def check(self, operation: Operation, path: str) -> None:
        """Raise DeadMountError if the path leads into a mount that does not answer, through whatever links."""
        place = self._resolve(path if path.startswith("/") else os.path.join(os.getcwd(), path), operation != "lstat")
        if operation in ("list", "open"):
            self._ask(operation, place)

    def dismiss_scout(self) -> None:
        if self._scout:
            self._scout.__exit__()
        self._scout = None

    def _resolve(self, path: str, follow: bool = True, depth: int = 0) -> _Place:
        """Return where a path leads, walking it as the kernel does. realpath would itself hang."""
        if depth > 200:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        parent, _, name = path.rpartition("/")
        parent = parent or "/"
        if parent not in self._folders:
            self._folders[parent] = self._resolve(parent, depth=depth + 1)
        folder = self._folders[parent]
        if name in ("", "."):
            return folder
        if name == "..":
            return self._resolve(os.path.dirname(folder.path), depth=depth + 1)
        place = self._enter(folder, name)
        self._ask("lstat", place)
        try:
            target = os.readlink(place.path) if follow else None
        except OSError:  # it is no link
            target = None
        return self._resolve(os.path.join(folder.path, target), depth=depth + 1) if target else place

    def _enter(self, folder: _Place, name: str) -> _Place:
        path = os.path.join(folder.path, name)
        if path in self._mounts:
            return _Place(path, path if self._mounts[path] else None)
        # Each name in an automounter's folder becomes a mount of its own.
        return _Place(path, path if self._mounts.get(folder.path) == "autofs" else folder.mount)

    def _ask(self, operation: Operation, place: _Place) -> None:
        if not place.mount:
            return
        dead = [mount for mount, until in list(_dead_until.items()) if until > time.monotonic()]
        if place.mount in dead or (len(dead) >= _MOST_DEAD and place.mount not in self._answered):
            raise DeadMountError(place.mount)
        scout = self._started_scout()
        if not scout:
            return
        limit = max(self._limit / 2 ** len(dead), min(self._limit, _SHORTEST_LIMIT))
        if scout.exchange(_request(operation, place.path), limit).lines:
            self._answered.add(place.mount)
            return
        self.dismiss_scout()
        _dead_until[place.mount] = time.monotonic() + _REMEMBERED
        raise DeadMountError(place.mount)

    def _started_scout(self) -> Child | None:
        """Return None where no child can be started. That says nothing about any mount, so the looks go ahead."""
        if not self._scout and not self._scout_fails:
            try:
                self._scout = Child([*OWN_PYTHON, WORKERS / "scout.py"], 0, {"LD_LIBRARY_PATH": _own_libraries()})
                self._scout_fails = not self._scout.exchange(_request("lstat", "/"), _START_LIMIT).lines
            except OSError:
                self._scout_fails = True
        return None if self._scout_fails else self._scout


def _request(operation: Operation, path: str) -> bytes:
    return f"{operation} {os.fsencode(path).hex()}\n".encode()


def _own_libraries() -> str:
    """Return the folders that this Python has loaded libraries from. A cluster's Python may not start without them."""
    mapped = (line.partition("/")[2] for line in _kernel_table("maps") if ".so" in line)
    return ":".join(dict.fromkeys(os.path.dirname(f"/{path}") for path in mapped))


def _mounts() -> dict[str, str | None]:
    """Return each mount point with its type, or with None where that is a local one. See proc_pid_mountinfo(5)."""
    mounts: dict[str, str | None] = {}
    for line in _kernel_table("mountinfo"):  # a later mount covers an earlier one
        fields, _, source = line.partition(" - ")
        point = re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), fields.split(" ")[4])
        kind = source.partition(" ")[0]
        if point.split("/")[1] not in ("", "proc", "sys", "dev"):
            mounts[point] = None if kind in _LOCAL else kind
    return mounts


def _kernel_table(name: str) -> list[str]:
    try:
        with open(f"/proc/self/{name}", "rb") as file:
            return [os.fsdecode(line.rstrip(b"\n")) for line in file]
    except OSError:
        return []
