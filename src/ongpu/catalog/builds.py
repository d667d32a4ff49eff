"""Published GPU builds. scripts/refresh_builds.py writes the table from their wheels."""

from functools import cache
from pathlib import Path

import msgspec

from ongpu.catalog import cuda
from ongpu.model.fit import Needs

TABLE = Path(__file__).with_name("builds.json")


class Release(msgspec.Struct, frozen=True, omit_defaults=True):
    framework: str
    distribution: str
    version: str
    cuda: str
    pythons: list[str]
    machine: str = "x86_64"
    glibc: str = "2.5"
    cudnn: str | None = None  # the oldest that it accepts
    targets: list[str] = []  # empty for a build that compiles at run time, or whose binary was not read
    ptx_cuda: str | None = None
    extras: list[str] = []  # those that bring NVIDIA's wheels
    index: str | None = None  # cu126, for a build on the framework's own index
    url: str | None = None  # for a wheel that no index has
    source: bool = False  # it is compiled when installed
    companions: dict[str, str] = {}  # the version of each that was released with it, and has a build for each CUDA
    system: str = "Linux"
    preferred: bool = False  # of the builds of a release that has no default wheel, this one is tried first

    @property
    def needs(self) -> Needs:
        return cuda.needs(self.cuda, tuple(self.targets), self.ptx_cuda)

    @property
    def label(self) -> str:
        """Return its version, with the CUDA that tells it from the other builds of that version."""
        return f"{self.version}+{self.index}" if self.index else self.version

    def companion_pin(self, name: str, version: str | None = None) -> str:
        """Return the requirement for a companion's build for the same CUDA, by default the one released with it."""
        pin = f"{name}=={version or self.companions[name]}"
        return f"{pin}+{self.index}" if self.index else pin


def index_label(cuda_release: str) -> str:
    """Return `cu126` for 12.6: the folder on a framework's own index, and the end of its wheels' versions."""
    return f"cu{cuda_release.replace('.', '')}"


class BuildTable(msgspec.Struct):
    date: str
    releases: list[Release]


def default_wheels(framework: str, system: str = "Linux") -> list[Release]:
    """Return the framework's rows of the table for a system, oldest first."""
    return [row for row in _table().releases if row.framework == framework and row.system == system]


@cache
def _table() -> BuildTable:
    return msgspec.json.decode(TABLE.read_bytes(), type=BuildTable)
