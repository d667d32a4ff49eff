"""Read an archive from front to back: by seeking in a plain file, or by decompressing ahead in a thread."""

import bz2
import gzip
import io
import lzma
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import IO, Any

from ongpu.formats.errors import DamagedError
from ongpu.formats.read_ahead import ReadAhead
from ongpu.formats.zstd import INPUT_SIZE, ZstdError, ZstdFrames

CUT_SHORT = "is cut short"
_CHUNK, _CHUNKS_AHEAD, _INPUTS_AHEAD = 4 << 20, 14, 2
_NESTED_CHUNKS_AHEAD = 2  # the archive around it has the rest of the memory
_MAGIC_SIZE = 16
DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5\x2f\xfd": ZstdFrames,
    b"\xfd7zXZ\0": lzma.open,
    b"BZh91AY&SY": bz2.open,
}


class ByteStream(ABC):
    position = 0

    @abstractmethod
    def next_piece(self, most: int) -> bytes | memoryview:
        """Return the next bytes, no more than `most`; none only at the end."""

    def pieces(self, size: int) -> Iterator[bytes | memoryview]:
        """Yield exactly that many bytes. Raises DamagedError if there are fewer."""
        while size > 0:
            piece = self.next_piece(size)
            if not piece:
                raise DamagedError(CUT_SHORT)
            size -= len(piece)
            yield piece

    def read(self, size: int) -> bytes:
        """Return that many bytes, or fewer at the end."""
        data = bytes(self.next_piece(size))
        while len(data) < size and (piece := self.next_piece(size - len(data))):
            data += piece
        return data

    def skip_to(self, position: int) -> None:
        """Raises DamagedError if the stream ends before."""
        for _ in self.pieces(position - self.position):
            pass


class SeekingStream(ByteStream):
    """An uncompressed file, whose contents can be read later where they lie."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._size = file, file.seek(0, io.SEEK_END)

    def next_piece(self, most: int) -> bytes:
        self._file.seek(self.position)
        piece = self._file.read(min(most, _CHUNK))
        self.position += len(piece)
        return piece

    def skip_to(self, position: int) -> None:
        if position > self._size:
            raise DamagedError(CUT_SHORT)
        self.position = position


class OnePassStream(ByteStream):
    """What is gone by cannot be read again."""

    def __init__(self, chunks: ReadAhead) -> None:
        self._chunks, self._chunk, self._used = chunks, memoryview(b""), 0

    def next_piece(self, most: int) -> memoryview:
        if self._used == len(self._chunk):
            self._chunk, self._used = memoryview(self._next_chunk()), 0
        piece = self._chunk[self._used : self._used + most]
        self._used += len(piece)
        self.position += len(piece)
        return piece

    def peek(self) -> bytes:
        """Return the next few bytes, and leave them to be read."""
        while len(self._chunk) - self._used < _MAGIC_SIZE and (following := self._next_chunk()):
            self._chunk, self._used = memoryview(bytes(self._chunk[self._used :]) + following), 0
        return bytes(self._chunk[self._used : self._used + _MAGIC_SIZE])

    def _next_chunk(self) -> bytes:
        try:
            return self._chunks.read()
        except EOFError:
            raise DamagedError(CUT_SHORT) from None
        except (OSError, zlib.error, lzma.LZMAError, ZstdError) as error:
            raise DamagedError(f"is damaged: {error}") from None


class StreamPart(ByteStream):
    """The next bytes of another stream, such as a layer inside a compressed archive."""

    def __init__(self, stream: ByteStream, size: int) -> None:
        self._stream, self._size = stream, size

    def next_piece(self, most: int) -> bytes | memoryview:
        wanted = min(most, self._size - self.position)
        piece = self._stream.next_piece(wanted) if wanted else b""
        if wanted and not piece:
            raise DamagedError(CUT_SHORT)
        self.position += len(piece)
        return piece


class StreamFile(io.RawIOBase):
    """A stream as a file, for a decompressor."""

    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._stream.next_piece(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)


def is_compressed(head: bytes) -> bool:
    return head.startswith(tuple(DECOMPRESSORS))


@contextmanager
def opened_stream(file: io.BufferedReader, is_nested: bool = False) -> Iterator[ByteStream]:
    """Give the bytes of a file from its start, decompressed if need be."""
    head = file.peek(_MAGIC_SIZE)
    decompress = next((function for magic, function in DECOMPRESSORS.items() if head.startswith(magic)), None)
    if not decompress and file.seekable():
        yield SeekingStream(file)
        return
    with ExitStack() as threads:
        source: Any = file
        if decompress is ZstdFrames:  # it is so fast that reading its input would slow it by a seventh
            source = threads.enter_context(closing(ReadAhead(file, INPUT_SIZE, _INPUTS_AHEAD)))
        chunks = ReadAhead(
            decompress(source) if decompress else file, _CHUNK, _NESTED_CHUNKS_AHEAD if is_nested else _CHUNKS_AHEAD
        )
        yield OnePassStream(threads.enter_context(closing(chunks)))
