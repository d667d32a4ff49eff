"""Which GPU architectures a binary has kernels for, from the headers in its .nv_fatbin section."""

import struct
from collections import Counter
from collections.abc import Iterator

import msgspec

from ongpu.catalog.cuda import cuda_of_ptx
from ongpu.formats.errors import DamagedError
from ongpu.formats.library import SharedLibrary
from ongpu.model.fit import capability_of, runs_on

SECTION = ".nv_fatbin"
_MAGIC = 0xBA55ED50
_CONTAINER = struct.Struct("<I2xHQ")  # magic, header size, body size
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")  # kind, header size, payload size, version minor and major, target, flags
_KINDS = {1: "compute", 2: "sm"}
_SPECIFIC, _FAMILY = 0x100000, 0x200000


class KernelEntry(msgspec.Struct, frozen=True):
    target: str
    version: tuple[int, int]  # of the PTX language, or of the format of machine code


class Kernels(msgspec.Struct, frozen=True):
    targets: list[str]
    ptx_cuda: str | None
    containers: int
    code_cuda: str | None = None  # the CUDA major that made its machine code, where that shows


def read_kernels(library: SharedLibrary) -> Kernels:
    found = [entries for entries in containers(library) if entries]
    targets = mostly_held(Counter(frozenset(entry.target for entry in entries) for entries in found))
    ptx = [entry.version for entries in found for entry in entries if entry.target.startswith("compute")]
    return Kernels(targets, cuda_of_ptx(max(ptx)) if ptx else None, len(found), _code_cuda(found[0]) if found else None)


def _code_cuda(entries: list[KernelEntry]) -> str | None:
    """Return "13" for format 1.8 on a card before Blackwell. CUDA 12.8 and 12.9 use it for Blackwell alone."""
    code = [entry for entry in entries if entry.target.startswith("sm")]
    return "13" if any(entry.version == (1, 8) and capability_of(entry.target) < (10, 0) for entry in code) else None


def mostly_held(groups: Counter[frozenset[str]]) -> list[str]:
    """Return the targets on whose cards most of a library runs.

    A few special kernels for one card do not make the rest run there. A library with no such majority,
    like cuBLASLt, keeps separate kernels for each card and picks among them, so all its targets count.
    """

    # Kernels made for one card alone are fast paths, and ONNX Runtime has more of those than of ordinary ones.
    ordinary = {held: count for held, count in groups.items() if not all(target[-1] in "af" for target in held)}
    groups = Counter(ordinary) or groups

    def serving(target: str, among: list[str]) -> set[str]:
        """Return the targets of the same kind, machine code or PTX, that run on this one's card."""
        return {other for other in among if other[0] == target[0] and runs_on(other, capability_of(target))}

    def is_most(targets: set[str]) -> bool:
        return sum(count for held, count in groups.items() if held & targets) * 2 > groups.total()

    every = sorted(set[str]().union(*groups), key=lambda target: (target[0] == "c", capability_of(target), target))
    common = [target for target in every if is_most({target})]
    # A card may also be served by several targets between them, as by sm_90 and sm_90a.
    shared = [target for target in every if not serving(target, common) and is_most(serving(target, every))]
    return [target for target in every if target in common or target in shared] or every


def containers(library: SharedLibrary) -> Iterator[list[KernelEntry]]:
    at, size = library.sections.get(SECTION, (0, 0))
    end = at + size
    while at + _CONTAINER.size <= end:
        magic, header, body = _CONTAINER.unpack(library.read(at, _CONTAINER.size))
        if magic == 0:  # the linker's padding between containers
            padding = library.read(at, min(1 << 16, end - at))
            at += len(padding) - len(padding.lstrip(b"\0"))
            continue
        if magic != _MAGIC or header < _CONTAINER.size or at + header + body > end:
            raise DamagedError("has a damaged kernel section")
        yield list(_entries(library, at + header, at + header + body))
        at += header + body


def _entries(library: SharedLibrary, at: int, end: int) -> Iterator[KernelEntry]:
    while at + _ENTRY.size <= end:
        kind, header, payload, minor, major, number, flags = _ENTRY.unpack(library.read(at, _ENTRY.size))
        at += header + payload
        if header < _ENTRY.size or at > end or (kind in _KINDS and not 10 <= number < 1000):
            raise DamagedError("has a damaged kernel section")
        if kind in _KINDS:  # other kinds are inputs for the linker, which no driver runs
            yield KernelEntry(f"{_KINDS[kind]}_{number}{_variant(flags)}", (major, minor))


def _variant(flags: int) -> str:
    if flags & _SPECIFIC:
        return "a"
    return "f" if flags & _FAMILY else ""
