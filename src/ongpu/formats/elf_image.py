"""Read a 64-bit ELF file as the loader does: by its program headers and its dynamic segment. See elf(5)."""

import io
import struct
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import BinaryIO, TypeVar

import msgspec

from ongpu.formats.errors import DamagedError, WrongClassError, WrongFormatError

_HEADER = struct.Struct("<4xBB10xHH12xQQ6xHHHHH")
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")  # type, offset, address, size in the file
_VERSIONS_NEEDED = struct.Struct("<4xIII")  # library, first version, next library
_VERSION_NEEDED = struct.Struct("<4xH2xII")  # flags, name, next version
_VERSION_DEFINED = struct.Struct("<12xII")  # its names, next version
_CLASS_64, _LITTLE_ENDIAN, _SHARED_OBJECT = 2, 1, 3
_LOAD, _DYNAMIC, _INTERP, _STACK = 1, 2, 3, 0x6474E551
_EXECUTABLE = 1  # among a segment's flags
_NEEDED, _STRTAB, _SONAME, _RPATH, _RUNPATH = 1, 5, 14, 15, 29
_FLAGS_1, _VERDEF, _VERNEED = 0x6FFFFFFB, 0x6FFFFFFC, 0x6FFFFFFE
_AUXILIARY, _FILTER = 0x7FFFFFFD, 0x7FFFFFFF
_NODEFLIB, _WEAK = 0x800, 2
_PAGE = 2048
_LONGEST = 1 << 18  # of a string, and of the dynamic segment
_MOST_VERSIONS = 1 << 15  # a symbol names its version in 15 bits

Image = TypeVar("Image", bound="ElfImage")


class ElfHeader(msgspec.Struct, frozen=True):
    word_size: int
    byte_order: int
    type: int
    machine: int
    segments_offset: int
    sections_offset: int
    segment_size: int
    segment_count: int
    section_size: int
    section_count: int
    section_names: int  # the index of the section that holds them


class Links(msgspec.Struct, frozen=True):
    """All that the loader takes from a file to find its libraries."""

    soname: str | None
    needed: list[str]  # with the libraries that it is a filter for
    auxiliary: list[str]  # those of them that it does without
    rpath: str | None  # None also beside a RUNPATH, where the loader ignores it
    runpath: str | None
    skips_default_folders: bool
    needed_versions: list[tuple[str, str]]  # a library and a symbol version, without the weak ones
    defined_versions: frozenset[str]


class ElfImage:
    """Takes an open file, and closes it. Raises DamagedError for anything wrong inside it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._page_offset, self._page = 0, b""
        try:
            self.size = file.seek(0, io.SEEK_END)
            self._read_headers()
        except BaseException:
            file.close()
            raise

    def __enter__(self: Image) -> Image:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def read(self, offset: int, size: int) -> bytes:
        start = offset - self._page_offset
        if start < 0 or start + size > len(self._page):
            self._turn_to(offset, size)
            start = 0
        return self._page[start : start + size]

    @property
    def is_shared_object(self) -> bool:
        return self.header.type == _SHARED_OBJECT

    @property
    def needed(self) -> list[str]:
        return self._tag_texts(_NEEDED)

    @property
    def interpreter(self) -> str | None:
        """Return the loader that a program asks for."""
        return next((_decoded(self.string_at(start)) for kind, start, _, _ in self._segments if kind == _INTERP), None)

    @property
    def has_executable_stack(self) -> bool:
        index = next((index for index, segment in enumerate(self._segments) if segment[0] == _STACK), None)
        if index is None:
            return False
        return bool(self.read(self.header.segments_offset + index * _SEGMENT.size + 4, 1)[0] & _EXECUTABLE)

    def links(self) -> Links:
        self._require(max((start + size for kind, start, _, size in self._segments if kind == _LOAD), default=0))
        wanted = list(islice(self._needed_versions(), _MOST_VERSIONS))
        defined = list(islice(self._defined_versions(), _MOST_VERSIONS))
        runpath = self._tag_text(_RUNPATH)
        return Links(
            soname=self._tag_text(_SONAME),
            needed=self._tag_texts(_NEEDED, _FILTER, _AUXILIARY),
            auxiliary=self._tag_texts(_AUXILIARY),
            rpath=self._tag_text(_RPATH) if runpath is None else None,
            runpath=runpath,
            skips_default_folders=bool(self._tags.get(_FLAGS_1, 0) & _NODEFLIB),
            needed_versions=[(self._text(file), self._text(name)) for file, name, flags in wanted if not flags & _WEAK],
            defined_versions=frozenset(map(self._text, defined)),
        )

    def string_at(self, offset: int) -> bytes:
        """Return the bytes from an offset up to the next null."""
        start = offset - self._page_offset
        if start >= 0 and (end := self._page.find(b"\0", start)) >= 0:
            return self._page[start:end]
        for length in (_PAGE, _LONGEST):
            self._turn_to(offset, max(min(length, self.size - offset), 0))
            if (end := self._page.find(b"\0")) >= 0:
                return self._page[:end]
        raise DamagedError("has a damaged string table")

    def _turn_to(self, offset: int, size: int) -> None:
        """Read at least `size` bytes. Records and strings lie close together, so the rest of the page is kept."""
        self._require(offset + size)
        self._file.seek(offset)
        self._page_offset, self._page = offset, self._file.read(max(size, _PAGE))
        if len(self._page) < size:
            raise DamagedError("was cut short while it was read")

    def _read_headers(self) -> None:
        if not self.size:
            raise WrongFormatError("is empty")
        if self.size < 4 or self.read(0, 4) != b"\x7fELF":
            raise WrongFormatError("is not a shared library")
        self.header = ElfHeader(*_HEADER.unpack(self.read(0, _HEADER.size)))
        if self.header.word_size != _CLASS_64:
            raise WrongClassError("is not a 64-bit library")
        if self.header.byte_order != _LITTLE_ENDIAN:
            raise WrongFormatError("is not a little-endian library")

    def _require(self, size: int) -> None:
        if size > self.size:
            raise DamagedError(f"is cut short: it has {self.size:,} bytes of at least {size:,}")

    @cached_property
    def _segments(self) -> list[tuple[int, int, int, int]]:
        header = self.header
        if header.segment_count and header.segment_size != _SEGMENT.size:
            raise DamagedError("has a damaged header")
        return list(_SEGMENT.iter_unpack(self.read(header.segments_offset, header.segment_count * _SEGMENT.size)))

    def _offset_of(self, address: int) -> int:
        for kind, offset, start, size in self._segments:
            if kind == _LOAD and start <= address < start + size:
                return offset + address - start
        raise DamagedError("has a damaged dynamic section")

    @cached_property
    def _dynamic(self) -> list[tuple[int, int]]:
        """Return the tags and their values, up to the null tag that ends them."""
        entries = []
        for kind, _, address, size in self._segments:
            if kind == _DYNAMIC and size:
                data = self.read(self._offset_of(address), min(size, _LONGEST) // 16 * 16)
                for tag, value in struct.iter_unpack("<QQ", data):
                    if not tag:
                        break
                    entries.append((tag, value))
                break
        return entries

    @cached_property
    def _tags(self) -> dict[int, int]:
        return dict(self._dynamic)

    @cached_property
    def _strings_offset(self) -> int:
        return self._offset_of(self._tags.get(_STRTAB, -1))

    def _text(self, index: int) -> str:
        return _decoded(self.string_at(self._strings_offset + index))

    def _tag_texts(self, *tags: int) -> list[str]:
        return [self._text(value) for tag, value in self._dynamic if tag in tags]

    def _tag_text(self, tag: int) -> str | None:
        return self._text(self._tags[tag]) if tag in self._tags else None

    def _chain(self, offset: int, record: struct.Struct) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Yield the offset and the fields of each record in a list whose last field leads to the next."""
        while True:
            fields = record.unpack(self.read(offset, record.size))
            yield offset, fields
            if not fields[-1]:
                return
            offset += fields[-1]

    def _needed_versions(self) -> Iterator[tuple[int, int, int]]:
        """Yield a library and a version, as indexes of strings, and the flags."""
        if _VERNEED not in self._tags:
            return
        for offset, (file, first, _) in self._chain(self._offset_of(self._tags[_VERNEED]), _VERSIONS_NEEDED):
            for _, (flags, name, _) in self._chain(offset + first, _VERSION_NEEDED):
                yield file, name, flags

    def _defined_versions(self) -> Iterator[int]:
        """Yield the index of each version's string."""
        if _VERDEF not in self._tags:
            return
        for offset, (names, _) in self._chain(self._offset_of(self._tags[_VERDEF]), _VERSION_DEFINED):
            yield int.from_bytes(self.read(offset + names, 4), "little")


def _decoded(name: bytes) -> str:
    return name.decode(errors="surrogateescape")  # a path need not be UTF-8, and must still open
