"""Read a file in a thread, ahead of its reader. Reading and decompressing both leave the interpreter free."""

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import IO


class ReadAhead:
    def __init__(self, file: IO[bytes], chunk_size: int, chunks: int) -> None:
        self._file, self._chunk_size, self._thread = file, chunk_size, ThreadPoolExecutor(1)
        self._coming = deque(self._thread.submit(file.read, chunk_size) for _ in range(chunks))

    def read(self, _size: int = -1) -> bytes:
        """Return the next chunk, whatever its size, and nothing at the end. Raises what the file has raised."""
        chunk = self._coming[0].result()
        self._coming.popleft()
        self._coming.append(self._thread.submit(self._file.read, self._chunk_size))
        return chunk

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
