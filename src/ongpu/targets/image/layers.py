"""Tar archives, read once each, from which any file can then be opened."""

import io
import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import IO, BinaryIO, cast

from ongpu.formats import tar
from ongpu.formats.errors import DamagedError
from ongpu.formats.streams import (
    ByteStream,
    OnePassStream,
    SeekingStream,
    StreamFile,
    StreamPart,
    is_compressed,
    opened_stream,
)
from ongpu.model.errors import InputError
from ongpu.targets.image.excerpts import LARGEST_TEXT, Excerpts, Extent, PartialFile, packed, unpacked
from ongpu.targets.image.index import MOST_BYTES, IndexedFile, LayerIndex

Opener = Callable[[], IO[bytes]]
# What docker, podman, skopeo and crane call a layer or a manifest in an archive.
_BLOB = re.compile(rb"(?:blobs/\w+/|sha256:)?[0-9a-f]{64,128}(?:/layer\.tar|\.tar(?:\.\w+)?)?")
_MOST_AFTER_END = 64 << 20  # tar fills its last record, and zstd may add a table of contents


class Layers:
    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup, self.index, self._excerpts = cleanup, LayerIndex(), Excerpts()
        cleanup.callback(self.index.close)
        cleanup.callback(self._excerpts.close)
        self._openers: list[Opener] = []
        self._plain: dict[int, IO[bytes]] = {}  # the layers that are read where they lie
        self._completed: dict[tuple[int, int], Extent] = {}
        self._unpacked = 0
        # The layers inside a compressed archive, which go by before its manifest says which are wanted.
        self.nested: dict[bytes, int | DamagedError] = {}

    def add(self, opener: Opener, is_outer: bool = False) -> int:
        """Read an archive, and return its number. An outer one holds the layers. Raises DamagedError."""
        file = self._cleanup.enter_context(_buffered(opener()))
        return self._read(file, opener, is_outer)

    def end_listing(self) -> None:
        """Free what only `add` needs."""
        self._excerpts.end_listing()

    def open(self, file: IndexedFile) -> BinaryIO:
        if file.layer in self._plain:
            opened = PartialFile(self._plain[file.layer], file.size, [Extent(0, file.size, file.offset)])
        else:
            opened = PartialFile(self._excerpts.file, file.size, unpacked(file.extents), lambda: self._complete(file))
        return cast(BinaryIO, opened)

    def _read(self, file: io.BufferedReader, opener: Opener, is_outer: bool, is_nested: bool = False) -> int:
        with opened_stream(file, is_nested) as stream:
            if isinstance(stream, SeekingStream):
                self._plain[len(self._openers)] = file
            return self._list(stream, opener, is_outer)

    def _list(self, stream: ByteStream, opener: Opener, is_outer: bool) -> int:
        layer = len(self._openers)
        self._openers.append(opener)
        for entry in tar.entries(stream, needs_end=is_outer):
            is_blob = is_outer and _BLOB.fullmatch(entry.path) is not None
            self._count(entry.size, is_blob)
            extents = []
            if entry.kind == "file" and layer not in self._plain:
                extents = self._blob(layer, entry, stream) if is_blob else self._excerpts.take(entry, stream)
            self.index.add(layer, entry, packed(extents))
        if layer not in self._plain:
            _read_to_checksum(stream)
        return layer

    def _count(self, size: int, is_blob: bool) -> None:
        if self._unpacked + size > MOST_BYTES:
            raise InputError(f"it unpacks to more than {MOST_BYTES >> 30} GB, which is ongpu's limit")
        if not is_blob:  # its own files are counted
            self._unpacked += size

    def _blob(self, layer: int, entry: tar.TarEntry, stream: ByteStream) -> list[Extent]:
        """Keep a manifest, or read a layer, as it goes by in a compressed archive."""
        assert isinstance(stream, OnePassStream)
        head, part = stream.peek()[: entry.size], StreamPart(stream, entry.size)
        if head.startswith(b"{") and entry.size <= LARGEST_TEXT:
            return [self._excerpts.keep(part.pieces(entry.size))]
        opener = partial(self.open, IndexedFile(layer, "file", entry.size, entry.offset))
        try:
            if is_compressed(head):
                file = _buffered(cast(IO[bytes], StreamFile(part)))
                self.nested[entry.path] = self._read(file, opener, is_outer=False, is_nested=True)
            else:
                self.nested[entry.path] = self._list(part, opener, is_outer=False)
        except DamagedError as error:  # it may be a signature, or another platform's
            self.nested[entry.path] = error
        return []

    def _complete(self, file: IndexedFile) -> Extent:
        """Return a whole file, for which its layer is decompressed again."""
        key = file.layer, file.offset
        if key not in self._completed:
            source = self._openers[file.layer]()
            source.read(1)  # this completes a nested layer, before another thread reads it
            source.seek(0)
            with _buffered(source) as layer, opened_stream(layer) as stream:
                stream.skip_to(file.offset)
                self._completed[key] = self._excerpts.keep(stream.pieces(file.size))
        return self._completed[key]


def _buffered(file: IO[bytes]) -> io.BufferedReader:
    return io.BufferedReader(cast(io.RawIOBase, file))


def _read_to_checksum(stream: ByteStream) -> None:
    """Read what follows the last entry. Only at its end does a compressed stream show that it was whole."""
    end = stream.position + _MOST_AFTER_END
    while stream.next_piece(_MOST_AFTER_END):
        if stream.position > end:
            raise DamagedError("goes on long after its last entry")
