"""ongpu's own files on this machine: reading them, the one way to write one whole, and where the cache is."""

import os
import re
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ongpu.model.errors import InputError
from ongpu.targets import this_machine

_ACL = "system.posix_acl_access"
_MOVE_ATTEMPTS = 20 if sys.platform == "win32" else 0  # before the last


def read(path: str | Path) -> str:
    """Return the text of a file, or "" if it cannot be read."""
    return this_machine().read(path)


def names(folder: str | Path) -> list[str]:
    """Return the sorted names in a folder, or none if it cannot be listed."""
    return this_machine().names(folder)


def replace(path: Path, data: bytes, durable: bool = False) -> None:
    with replacing(path, durable) as file:
        file.write(data)


def remove_drafts(path: Path) -> None:
    """Delete the drafts that `replacing` has left of a file, when the program was killed."""
    for name in names(path.parent):
        if re.fullmatch(re.escape(_draft_start(path)) + "[0-9a-f]{12}", name):
            path.with_name(name).unlink()


def _draft_start(path: Path) -> str:
    return f".{path.name[:50]}."


@contextmanager
def replacing(path: Path, durable: bool = False) -> Iterator[BinaryIO]:
    """Give a draft that takes the place and the permissions of `path` when the block ends without an error.

    Whatever ends the program, the file is the old one or the new. `durable` holds that through a power cut.
    """
    draft = path.with_name(_draft_start(path) + os.urandom(6).hex())
    try:
        old = path.stat()
    except FileNotFoundError:
        old = None
    # On Windows a mode says only whether the file is read-only, and such a draft could not be deleted.
    mode = old.st_mode & 0o600 if old and sys.platform != "win32" else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            if old:
                _copy_permissions(path, old, file.fileno())
            if durable:
                os.fsync(file.fileno())
        _move(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _move(draft: Path, path: Path) -> None:
    """Windows refuses while anyone has either file open, as a virus scanner has for a moment."""
    for _ in range(_MOVE_ATTEMPTS):
        with suppress(PermissionError):
            os.replace(draft, path)
            return
        time.sleep(0.05)
    draft.replace(path)


def _copy_permissions(path: Path, old: os.stat_result, draft: int) -> None:
    """Only root may give a file away, and some file systems keep no permissions. The draft then stays more closed."""
    if sys.platform == "win32":  # where a new file takes its folder's
        return
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with suppress(OSError):
            os.fchown(draft, owner, group)
    new, mode = os.fstat(draft), stat.S_IMODE(old.st_mode)
    if new.st_uid != old.st_uid:
        mode &= ~stat.S_ISUID
    if new.st_gid != old.st_gid:  # this group gets no more than everyone had
        mode = mode & ~(stat.S_ISGID | stat.S_IRWXG) | mode & (mode & stat.S_IRWXO) << 3
    if sys.platform == "linux":
        with suppress(OSError):
            os.removexattr(draft, _ACL)  # what it inherited from its folder
        if new.st_gid == old.st_gid:
            with suppress(OSError):
                os.setxattr(draft, _ACL, os.getxattr(path, _ACL))
    with suppress(OSError):
        os.fchmod(draft, mode)


def cache_folder(name: str) -> Path:
    """Return a folder of the cache. On macOS too it is where a Linux host's shell script looks."""
    if sys.platform == "win32" and "LOCALAPPDATA" in os.environ and not os.environ.get("XDG_CACHE_HOME"):
        return Path(os.environ["LOCALAPPDATA"], "ongpu", "Cache", name)
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ongpu", name)
    except RuntimeError:
        hint = "Set HOME or XDG_CACHE_HOME to a folder that you can write to."
        raise InputError("this user has no home folder for ongpu's cache", hint) from None
