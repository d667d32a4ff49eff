"""Which CUDA release a ptxas is of, and which cards and drivers it can compile for."""

import re
from pathlib import Path

from ongpu.catalog import cuda
from ongpu.formats.errors import DamagedError
from ongpu.model.versions import numbers, older
from ongpu.targets import Target

_BANNER = re.compile(rb"Cuda compilation tools, release (\d+\.\d+)")
_HEAD = 1 << 16  # the banner is among its first constants, of which there are megabytes


def release_of(target: Target, ptxas: str | Path) -> str | None:
    """Return the release that `ptxas --version` would print, or None for a file that does not tell."""
    try:
        with target.system.open_library(ptxas) as elf:
            offset, size = elf.sections.get(".rodata", (0, 0))
            banner = _BANNER.search(elf.read(offset, min(size, _HEAD)))
    except (OSError, DamagedError):
        return None
    return banner[1].decode() if banner else None


def has_dropped(release: str, capability: str) -> bool:
    return older(capability, cuda.LOWEST_CARD.get(numbers(release)[0]))
