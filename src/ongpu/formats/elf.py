"""Read the few sections of a 64-bit ELF file that matter here.

An environment holds thousands of these, some over a gigabyte. A general parser takes ten times longer than
the rest of a diagnosis, so this reads single records; the tests hold it against pyelftools.
"""

import re
import struct
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from ongpu.formats.elf_image import ElfImage
from ongpu.formats.errors import DamagedError

_SECTION = struct.Struct("<II16xQQ24x")
_SYMBOL = struct.Struct("<IBxH16x")
_NOBITS, _GLOBAL = 8, 1
_WANTED = (b".dyn", b".gnu.hash", b".rodata\0", b".nv_fatbin")
_CHUNK = 1 << 22


class ElfSection(NamedTuple):
    offset: int
    size: int


_NO_SECTION = ElfSection(0, 0)


class Elf(ElfImage):
    """A whole file. Its section table comes last, so a file that is cut anywhere raises DamagedError at once."""

    def imports(self) -> Iterator[bytes]:
        """Return the symbols that some other file must define."""
        # Undefined symbols are not hashed, so they come before the first hashed one.
        rows = self._symbols(self._hash_header[1] if self._hash_header else self.size)
        wanted = [name for name, info, section in rows if name and not section and info >> 4 == _GLOBAL]
        names = {index: self._name(index) for index in sorted(wanted)}  # in the file's order, a page holds many
        return (names[index] for index in wanted)

    def defines(self, symbol: bytes, digest: int) -> bool:
        """Return whether the file defines a symbol. `digest` is its `gnu_hash`."""
        if not self._hash_header or ".dynsym" not in self.sections:
            return symbol in self._defined
        buckets, first, bloom = self._hash_header
        start = self.sections[".gnu.hash"].offset + 16 + bloom * 8
        index = self._word(start + digest % buckets * 4)
        while index >= first and index:
            chained = self._word(start + (buckets + index - first) * 4)
            entry = self.sections[".dynsym"].offset + index * _SYMBOL.size
            if chained | 1 == digest | 1 and self._name(self._word(entry)) == symbol:
                return True
            index = 0 if chained & 1 else index + 1
        return False

    def constants(self, pattern: re.Pattern[bytes]) -> set[str]:
        """Return the matches of a short pattern in the read-only data."""
        offset, size = self.sections.get(".rodata", _NO_SECTION)
        chunks = (self.read(offset + at, min(_CHUNK + 64, size - at)) for at in range(0, size, _CHUNK))
        return {match.decode() for chunk in chunks for match in pattern.findall(chunk)}

    def _read_headers(self) -> None:
        super()._read_headers()
        self.sections = self._read_sections()

    def _read_sections(self) -> dict[str, ElfSection]:
        header = self.header
        if not header.section_count:
            return {}
        if header.section_size != _SECTION.size or header.section_names >= header.section_count:
            raise DamagedError("has a damaged header")
        rows = list(_SECTION.iter_unpack(self.read(header.sections_offset, header.section_count * _SECTION.size)))
        if any(kind != _NOBITS and start + size > self.size for _, kind, start, size in rows):
            raise DamagedError("is cut short: a section ends past the end of the file")
        _, _, names_offset, names_size = rows[header.section_names]
        names = self.read(names_offset, min(names_size, _CHUNK))
        return {
            names[name : names.find(b"\0", name)].decode(errors="replace"): ElfSection(start, size)
            for name, kind, start, size in rows
            if kind != _NOBITS and names.startswith(_WANTED, name)
        }

    @cached_property
    def _hash_header(self) -> tuple[int, int, int] | None:
        table = self.sections.get(".gnu.hash")
        header = struct.unpack("<III", self.read(table.offset, 12)) if table else None
        return header if header and header[0] else None

    @cached_property
    def _defined(self) -> set[bytes]:
        return {self._name(name) for name, _, section in self._symbols(self.size) if section}

    def _symbols(self, most: int) -> Iterator[tuple[int, int, int]]:
        offset, size = self.sections.get(".dynsym", _NO_SECTION)
        return _SYMBOL.iter_unpack(self.read(offset, min(most, size // _SYMBOL.size) * _SYMBOL.size))

    def _name(self, index: int) -> bytes:
        offset, size = self.sections.get(".dynstr", _NO_SECTION)
        if index >= size:
            raise DamagedError("has a damaged string table")
        return self.string_at(offset + index)

    def _word(self, offset: int) -> int:
        return int.from_bytes(self.read(offset, 4), "little")


def gnu_hash(symbol: bytes) -> int:
    digest = 5381
    for byte in symbol:
        digest = (digest * 33 + byte) & 0xFFFFFFFF
    return digest
