"""A file of zstd frames.

`zstandard` writes straight into the bytes that it returns, where Python's own module copies them once more and takes a
fifth longer. But it takes a cut file for a whole one, so the headers are followed here. See RFC 8878.
"""

from typing import IO

import zstandard

ZstdError = zstandard.ZstdError
INPUT_SIZE = 4 << 20
_SKIPPABLE = b"\x2a\x4d\x18"  # the last three bytes of its magic number
_FRAME_START, _BLOCK_HEADER, _CHECKSUM = 8, 3, 4  # sizes
_HAS_CHECKSUM, _ONE_BYTE_REPEATED = 4, 1  # a flag of a frame, and a type of block


class ZstdFrames:
    def __init__(self, file: IO[bytes]) -> None:
        self._input = _Input(file)
        self._reader = zstandard.ZstdDecompressor().stream_reader(self._input, INPUT_SIZE, read_across_frames=True)  # type: ignore[arg-type]

    def read(self, most: int) -> bytes:
        """Return the next bytes, and none only at the end. Raises EOFError if the file ends within a frame."""
        data = self._reader.read(most)
        if not data and not self._input.is_between_frames:
            raise EOFError
        return data

    read1 = read


class _Input:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._in_frame, self._checksum_size = file, False, 0
        self._to_next_header, self._header_start = 0, b""

    @property
    def is_between_frames(self) -> bool:
        return not (self._in_frame or self._to_next_header or self._header_start)

    def read(self, size: int) -> bytes:
        chunk = self._file.read(size)
        if not chunk and self._in_frame and not (self._to_next_header or self._header_start):
            chunk = b"\0"  # only with more input does it give the rest of a last block, which may end a log
        data, at = self._header_start + chunk, self._to_next_header
        while len(data) - at >= (_BLOCK_HEADER if self._in_frame else _FRAME_START):
            header = data[at : at + _FRAME_START]
            at += self._pass_block(header) if self._in_frame else self._pass_frame_header(header)
        self._to_next_header, self._header_start = max(at - len(data), 0), data[at:]
        return chunk

    def _pass_frame_header(self, header: bytes) -> int:
        """Return the distance to the next header."""
        if header[1:4] == _SKIPPABLE:
            return _FRAME_START + int.from_bytes(header[4:], "little")
        self._in_frame, self._checksum_size = True, _CHECKSUM if header[4] & _HAS_CHECKSUM else 0
        return zstandard.frame_header_size(header)

    def _pass_block(self, header: bytes) -> int:
        """Return the distance to the next header."""
        fields = int.from_bytes(header[:_BLOCK_HEADER], "little")
        is_last, kind, size = fields & 1, fields >> 1 & 3, fields >> 3
        length = _BLOCK_HEADER + (1 if kind == _ONE_BYTE_REPEATED else size)
        if is_last:
            self._in_frame = False
            return length + self._checksum_size
        return length
