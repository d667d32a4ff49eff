"""Read ld.so.cache, in the three layouts of glibc's sysdeps/generic/dl-cache.h: old, new, and new inside old."""

import struct

import msgspec

_OLD_MAGIC, _NEW_MAGIC = b"ld.so-1.7.0", b"glibc-ld.so.cache1.1"
_OLD_HEADER, _OLD_ENTRY = struct.Struct("<12xI"), struct.Struct("<III")
_NEW_HEADER, _NEW_ENTRY = struct.Struct("<20xI24x"), struct.Struct("<III4xQ")
_LONGEST_PATH = 4096


class CacheEntry(msgspec.Struct, frozen=True):
    name: str
    path: str
    flags: int  # the kind of processor and of libc
    hwcap: int  # not 0 for a library that needs more of the processor


def read_cache(data: bytes) -> list[CacheEntry]:
    """Return the entries in their own order. A damaged cache has none, as the loader sees it."""
    try:
        rows, strings = _rows(data)
    except struct.error:
        return []
    entries = []
    for flags, name_offset, path_offset, hwcap in rows:
        name, path = _string(data, strings + name_offset), _string(data, strings + path_offset)
        if name and path:
            entries.append(CacheEntry(name, path, flags, hwcap))
    return entries


def _string(data: bytes, offset: int) -> str | None:
    end = data.find(b"\0", offset, offset + _LONGEST_PATH)
    return data[offset:end].decode(errors="surrogateescape") if end >= 0 else None


def _rows(data: bytes) -> tuple[list[tuple[int, ...]], int]:
    """Return the rows of the table, and the offset from which their strings are counted."""
    start = 0
    if data.startswith(_OLD_MAGIC):
        end = _OLD_HEADER.size + _OLD_HEADER.unpack_from(data)[0] * _OLD_ENTRY.size
        start = end + -end % 8
        if not data.startswith(_NEW_MAGIC, start):
            return [(*row, 0) for row in _OLD_ENTRY.iter_unpack(data[_OLD_HEADER.size : end])], end
    if not data.startswith(_NEW_MAGIC, start):
        return [], 0
    first = start + _NEW_HEADER.size
    end = first + _NEW_HEADER.unpack_from(data, start)[0] * _NEW_ENTRY.size
    return list(_NEW_ENTRY.iter_unpack(data[first:end])), start
