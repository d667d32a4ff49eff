"""What is kept of a compressed layer as it goes by: the small files that probes read, and the headers of binaries.

This choice only saves time. A read of anything else decompresses its layer once more.
"""

import errno
import io
import os
import re
import tempfile
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable
from contextlib import suppress
from threading import Thread
from typing import IO, Any, NamedTuple, cast

from ongpu.catalog.libraries import family
from ongpu.formats import fatbin
from ongpu.formats.elf import Elf
from ongpu.formats.errors import DamagedError
from ongpu.formats.streams import ByteStream
from ongpu.formats.tar import TarEntry

LARGEST_TEXT = 32 << 20  # a conda package's record can have 10 MB
_TEXT_ENDINGS = (
    b".py", b".pth", b".cfg", b".conf", b".json", b".toml", b".yaml", b".yml", b".txt", b".icd", b".egg-link",
    b".egg-info", b".cache",
)  # fmt: skip
_TEXT_NAMES = re.compile(
    rb"METADATA|RECORD|PKG-INFO|INSTALLER|WHEEL|os-release|passwd|version|oci-layout"
    rb"|(?:cudnn|cudnn_version|patchlevel|C\+\+17)\.h|ld-.*|libc\.so\.6|libc-[\d.]+\.so"
)
_LIBRARY = re.compile(rb"\.so(?:\.[\w.]+)?$")
_SMALL_BINARY = 64 << 10
_LARGEST_CONSTANTS = 8 << 20  # of NVIDIA's libraries, which keep kernels there
_MARGIN = 4096  # the readers read ahead


class Extent(NamedTuple):
    start: int  # in the file
    size: int
    at: int  # in what holds it


class PartialFile(io.RawIOBase):
    """A file whose parts lie in another. `complete` gives the whole, when a read meets a part that is not there."""

    def __init__(
        self, holder: IO[bytes], size: int, extents: list[Extent], complete: Callable[[], Extent] | None = None
    ) -> None:
        self._holder, self._size, self._extents, self._complete = holder, size, extents, complete
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(self._size - self._position, 0)
        if size < 0 and left > LARGEST_TEXT:
            raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
        wanted = left if size < 0 else min(size, left)
        if not wanted:
            return b""
        extent = self._holding(self._position, wanted)
        self._holder.seek(extent.at + self._position - extent.start)
        data = self._holder.read(wanted)
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _holding(self, start: int, size: int) -> Extent:
        after = bisect_right(self._extents, start, key=lambda extent: extent.start)
        if after and start + size <= (extent := self._extents[after - 1]).start + extent.size:
            return extent
        assert self._complete
        self._extents = [self._complete()]
        return self._extents[0]


class _Watched(PartialFile):
    """A whole file that notes which parts of it are read."""

    def __init__(self, holder: IO[bytes], size: int) -> None:
        super().__init__(holder, size, [Extent(0, size, 0)])
        self.ranges: list[tuple[int, int]] = []

    def _holding(self, start: int, size: int) -> Extent:
        self.ranges.append((start, size))
        return self._extents[0]


class Excerpts:
    """Two temporary files without names: one for all that is kept, and one for the binary that is going by."""

    def __init__(self) -> None:
        self.file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        self._binary: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        self._size = 0

    def close(self) -> None:
        _close(self.file)
        _close(self._binary)

    def end_listing(self) -> None:
        """Close the file for binaries in a thread, since freeing a gigabyte takes as long as the probes do."""
        Thread(target=_close, args=[self._binary]).start()

    def take(self, entry: TarEntry, stream: ByteStream) -> list[Extent]:
        """Keep what is worth keeping of the file that the stream is at."""
        folder, _, name = entry.path.rpartition(b"/")
        if (name.endswith(_TEXT_ENDINGS) or _TEXT_NAMES.fullmatch(name)) and entry.size <= LARGEST_TEXT:
            return [self.keep(stream.pieces(entry.size))]
        if not _LIBRARY.search(name) and folder.rpartition(b"/")[2] != b"bin":
            return []
        if entry.size <= _SMALL_BINARY:
            return [self.keep(stream.pieces(entry.size))]
        # A binary says at its very end where its sections lie.
        self._binary.seek(0)
        self._binary.writelines(stream.pieces(entry.size))
        ranges = _wanted_ranges(_Watched(self._binary, entry.size), os.fsdecode(name))
        return [self.keep(self._pieces(start, end), start) for start, end in _joined(ranges, entry.size)]

    def keep(self, pieces: Iterable[bytes | memoryview], start: int = 0) -> Extent:
        at = self._size
        for piece in pieces:
            if self.file.tell() != self._size:  # something has been read since
                self.file.seek(self._size)
            self._size += self.file.write(piece)
        return Extent(start, self._size - at, at)

    def _pieces(self, start: int, end: int) -> Iterable[bytes]:
        self._binary.seek(start)
        return (self._binary.read(min(1 << 20, end - at)) for at in range(start, end, 1 << 20))


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # a full disk has been reported already
        file.close()


def packed(extents: list[Extent]) -> bytes:
    return array("q", [number for extent in extents for number in extent]).tobytes() if extents else b""


def unpacked(data: bytes) -> list[Extent]:
    numbers = array("q", data)
    return [Extent(*numbers[at : at + 3]) for at in range(0, len(numbers), 3)]


def _wanted_ranges(file: _Watched, name: str) -> list[tuple[int, int]]:
    """Return the start and the size of each part that the probes read of a binary, found by reading it as they do."""
    is_nvidias, sections = family(name) is not None, []
    with suppress(DamagedError), Elf(cast("io.BufferedReader", file)) as elf:
        for section, (start, size) in elf.sections.items():
            if section != fatbin.SECTION and not (is_nvidias and section == ".rodata" and size > _LARGEST_CONSTANTS):
                sections.append((start, size))
        _ = elf.interpreter, elf.links()
        for _container in () if is_nvidias else fatbin.containers(elf):
            pass
    return [*file.ranges, *sections]


def _joined(ranges: list[tuple[int, int]], size: int) -> list[tuple[int, int]]:
    """Return the start and the end of each run of ranges, with their margins."""
    runs: list[tuple[int, int]] = []
    for start, length in sorted(ranges):
        end = min(start + length + _MARGIN, size)
        if runs and start <= runs[-1][1]:
            runs[-1] = runs[-1][0], max(runs[-1][1], end)
        else:
            runs.append((start, end))
    return runs
