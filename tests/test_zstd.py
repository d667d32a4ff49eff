"""The reader of zstd frames, against the library's own reader of single frames."""

import io
import random

import pytest
import zstandard

from ongpu.formats.zstd import ZstdFrames

SKIPPABLE = b"\x5e\x2a\x4d\x18\x02\0\0\0{}"


class Trickle(io.BytesIO):
    def read(self, size):
        return super().read(5)


def read_all(file, size):
    """Return the bytes, and whether the file was whole."""
    frames, data = ZstdFrames(file), b""
    try:
        while piece := frames.read(size):
            data += piece
    except EOFError:
        return data, False
    return data, True


@pytest.mark.parametrize("kind", [io.BytesIO, Trickle])
def test_a_file_is_whole_only_at_the_end_of_a_frame(kind):
    texts = [b"", bytes(300_000), random.Random(0).randbytes(40), b"step 1 done\n" * 30]
    frames = [
        zstandard.ZstdCompressor(write_checksum=checksum, write_content_size=checksum).compress(text)
        for text in texts
        for checksum in (False, True)
    ]
    frames.insert(3, SKIPPABLE)
    packed = b"".join(frames)
    ends = {len(b"".join(frames[:count])) for count in range(len(frames) + 1)}
    assert {end for end in range(len(packed) + 1) if read_all(kind(packed[:end]), 1 << 20)[1]} == ends
    assert read_all(kind(packed), 1 << 20)[0] == b"".join(text * 2 for text in texts)


def test_all_that_a_killed_program_had_flushed():
    packer, text = zstandard.ZstdCompressor().compressobj(), b"step done\n" * 5000 + b"CUDA error\n"
    packed = packer.compress(text) + packer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    assert read_all(io.BytesIO(packed), 4096) == (text, False)
