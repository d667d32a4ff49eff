"""The entries of a tar archive: ustar, with GNU's long names and pax's. See tar(5).

`tarfile` takes longer to list an image than `tar` takes to unpack it. The tests hold this reader against it.
"""

import zlib
from collections.abc import Iterator
from typing import Literal, NamedTuple

from ongpu.formats.errors import DamagedError, WrongFormatError
from ongpu.formats.streams import CUT_SHORT, ByteStream

EntryKind = Literal["file", "folder", "link", "hard link", "other"]
_BLOCK = 512
_END = bytes(_BLOCK)
_KINDS: dict[bytes, EntryKind] = {
    b"0": "file", b"\0": "file", b"7": "file", b"1": "hard link", b"2": "link", b"5": "folder",
}  # fmt: skip
_WITHOUT_DATA = b"123456"
_LONG_NAME, _LONG_LINK, _PAX, _PAX_FOR_ALL, _SPARSE = b"L", b"K", b"x", b"g", b"S"
_LONGEST_HEADER, _LONGEST_PATH, _MOST_HEADERS = 1 << 20, 4096, 16


class TarEntry(NamedTuple):
    path: bytes  # from the archive's root, without dots or a slash at either end
    kind: EntryKind
    size: int
    offset: int  # of its data in the archive
    mode: int
    link: bytes


def entries(stream: ByteStream, needs_end: bool = False) -> Iterator[TarEntry]:
    """Yield each entry, with the stream at its data. Some tools write layers without the block that ends an archive."""
    stated: dict[bytes, bytes] = {}  # by the headers that come before an entry's own
    headers = 0
    while (header := stream.read(_BLOCK)) != _END:
        if not header and not needs_end and not headers:
            return
        _check(header, is_first=stream.position <= _BLOCK)
        flag, size = header[156:157], _number(header[124:136])
        if flag in (_LONG_NAME, _LONG_LINK, _PAX, _PAX_FOR_ALL):
            headers += 1
            if size > _LONGEST_HEADER or headers > _MOST_HEADERS:
                raise DamagedError("has a damaged header")
            stated |= _stated(flag, b"".join(stream.pieces(size)))
        else:
            entry = _entry(stream, header, size, stated)
            stated, headers = {}, 0
            yield entry
            stream.skip_to(entry.offset + entry.size)
        stream.read(-stream.position % _BLOCK)


def rooted(path: bytes) -> bytes:
    """Return a path without dots. As in a container, `..` ends at the root."""
    if not path.startswith((b"/", b".")) and b"/." not in path and b"//" not in path:
        return path.rstrip(b"/")
    parts: list[bytes] = []
    for part in path.split(b"/"):
        if part == b"..":
            del parts[-1:]
        elif part not in (b"", b"."):
            parts.append(part)
    return b"/".join(parts)


def _check(header: bytes, is_first: bool) -> None:
    try:
        is_whole = _number(header[148:156]) == _checksum(header)
    except DamagedError:
        is_whole = False
    if is_first and not is_whole and header[257:262] != b"ustar":
        raise WrongFormatError("is not a tar archive")
    if len(header) < _BLOCK:
        raise DamagedError(CUT_SHORT)
    if not is_whole:
        raise DamagedError("has a damaged header")


def _checksum(header: bytes) -> int:
    """Return the sum of its bytes, with spaces for the checksum's own."""
    # Over 256 bytes or fewer, the low half of Adler-32 is their sum, which `sum` takes ten times as long for.
    total = (zlib.adler32(header[:256], 0) & 0xFFFF) + (zlib.adler32(header[256:], 0) & 0xFFFF)
    return total - sum(header[148:156]) + 8 * ord(" ")


def _entry(stream: ByteStream, header: bytes, size: int, stated: dict[bytes, bytes]) -> TarEntry:
    flag, name, link = header[156:157], _text(header[:100]), _text(header[157:257])
    if header[345] and header[257:263] == b"ustar\0":
        name = _text(header[345:500]) + b"/" + name
    kind = _KINDS.get(flag, "other")
    if stated:
        name, link = stated.get(b"GNU.sparse.name", stated.get(b"path", name)), stated.get(b"linkpath", link)
        size = _decimal(stated[b"size"]) if b"size" in stated else size
        if any(key.startswith(b"GNU.sparse") for key in stated):
            kind = "other"
    has_more_holes = flag == _SPARSE and header[482]
    while has_more_holes:
        has_more_holes = b"".join(stream.pieces(_BLOCK))[504]
    if len(name) > _LONGEST_PATH or len(link) > _LONGEST_PATH:
        raise DamagedError(f"has a path of more than {_LONGEST_PATH} bytes")
    if kind == "file" and name.endswith(b"/"):  # the oldest format has no flag for folders
        kind = "folder"
    size = 0 if flag in _WITHOUT_DATA else size
    return TarEntry(rooted(name), kind, size, stream.position, _number(header[100:108]) & 0o7777, link)


def _stated(flag: bytes, data: bytes) -> dict[bytes, bytes]:
    if flag != _PAX:
        return {} if flag == _PAX_FOR_ALL else {b"path" if flag == _LONG_NAME else b"linkpath": _text(data)}
    records, at = {}, 0
    while at < len(data) and data[at]:  # each is "LENGTH KEY=VALUE\n"
        space = data.find(b" ", at, at + 20)
        end = at + _decimal(data[at : max(space, at)])
        if not space < end <= len(data):
            raise DamagedError("has a damaged header")
        key, _, value = data[space + 1 : end - 1].partition(b"=")
        records[key], at = value, end
    return records


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _decimal(field: bytes) -> int:
    if not field.isdigit() or len(field) > 18:
        raise DamagedError("has a damaged header")
    return int(field)


def _number(field: bytes) -> int:
    if field[:1] == b"\x80":  # GNU's form for a file of 8 GB or more
        return int.from_bytes(field[1:], "big")
    digits = _text(field).strip()
    if digits.strip(b"01234567"):
        raise DamagedError("has a damaged header")
    return int(digits or b"0", 8)
