"""A file of zstd frames. `zstd.open` feeds its decompressor 8 KB at a time, and takes a fifth longer for it."""

import sys
from typing import IO

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ZstdError = zstd.ZstdError
_INPUT_SIZE = 512 << 10


class ZstdFrames:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._frame = file, zstd.ZstdDecompressor()

    def read(self, most: int) -> bytes:
        """Return the next bytes, and none only at the end. Raises EOFError if the file ends within a frame."""
        while True:
            compressed = b""
            if self._frame.eof:
                compressed = self._frame.unused_data or self._file.read(_INPUT_SIZE)
                if not compressed:
                    return b""
                self._frame = zstd.ZstdDecompressor()
            elif self._frame.needs_input:
                compressed = self._file.read(_INPUT_SIZE)
                if not compressed:
                    raise EOFError
            data: bytes = self._frame.decompress(compressed, most)
            if data:
                return data

    read1 = read
