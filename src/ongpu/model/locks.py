"""What a lock file would install, and what is known of a build before it is installed."""

import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple

from ongpu.model.names import normal

# How the indexes of frameworks name a kind of build, in a folder or after the `+` of a version.
BUILD_LABEL = r"cu\d{2,3}|cpu|rocm[\d.]*|xpu"


class LockEntry(NamedTuple):
    """One package of a lock file."""

    name: str  # normalised
    version: str  # empty if the file does not pin it
    origin: Literal["index", "file", "source", "conda"] = "index"  # `file` is a wheel that is named by its address
    address: str = ""  # of the index or the file, where the lock has it
    wheels: tuple[str, ...] | None = None  # the names of its wheels, for all platforms; None if they are not listed
    has_source: bool = False  # an installer compiles it where no wheel suits
    depends: tuple[str, ...] = ()  # names, where the lock has them
    extras: frozenset[str] = frozenset()  # those that a line of a requirements file asks for
    build: str = ""  # conda's build string
    may_be_default: bool = False  # `address` is only one of several indexes

    @property
    def release(self) -> str:
        """Return the version without its label."""
        return self.version.partition("+")[0]

    @property
    def label(self) -> str:
        """Return the kind of build that its version or its address names, such as `cu126`; else ""."""
        return self.version.partition("+")[2].lower() or label_in(self.address)

    @property
    def labelled_cuda(self) -> str | None:
        """Return the CUDA that its label or its name states: 12.6 for `+cu126`, and 12 for `cudf-cu12`."""
        stated = re.search(r"(?:cuda-?|cu)(1\d|[89])(\d)?", self.label or "-".join(self.name.split("-")[1:]))
        return ".".join(filter(None, stated.groups())) if stated else None

    @property
    def is_unpinned(self) -> bool:
        return self.origin == "index" and not self.version

    @property
    def is_published(self) -> bool:
        """Return whether it is a wheel that tables can describe, and not somebody's own build of that version."""
        if self.origin == "file":
            return bool(self.label) or "//files.pythonhosted.org/" in self.address
        return self.origin == "index" and bool(self.version)


class LockPlatform(NamedTuple):
    """The interpreter that a lock file is read for."""

    system: str
    machine: str  # as Linux names it
    python: str  # with three numbers


class LockContents(NamedTuple):
    """What a lock file gives one interpreter."""

    platform: LockPlatform
    entries: Mapping[str, LockEntry]  # by name


class Forecast(NamedTuple):
    """A locked build, as tables describe it. Families are the keys of `catalog.libraries.FAMILIES`."""

    gpu: bool | None = True
    remark: str = ""  # why `gpu` is not True; it continues "it ..."
    version: str | None = None  # when its index gives it a label that the file leaves out
    cuda: str | None = None
    cudnn: str | None = None
    targets: tuple[str, ...] = ()  # empty if no table has its kernels, so that it is never called ready
    ptx_cuda: str | None = None
    needs: tuple[str, ...] = ()  # the families that it cannot do without
    lazy: tuple[str, ...] = ()  # those that only some of its functions load
    finds: tuple[str, ...] = ()  # those that it finds in NVIDIA's wheels without help
    bundles: bool = False  # its own wheel has all of them
    brings: tuple[str, ...] = ()  # what an installer adds if the file leaves that to it, as `name` or `name==version`
    requires: tuple[str, ...] = ()  # its requirements on other builds
    facts: Mapping[str, str] = MappingProxyType({})  # as in a `Blueprint`
    incidental: bool = False


def label_in(address: str) -> str:
    """Return the kind of build that an index's address names, or ""."""
    folders = re.findall(rf"/({BUILD_LABEL})(?=/|$)", address.partition("://")[2].partition("?")[0])
    return folders[-1] if folders else ""


def wheel_entry(address: str) -> LockEntry | None:
    """Return the entry for the address of a wheel, or None if it is something else."""
    file = file_name(address)
    parts = file.split("-")
    if not file.endswith(".whl") or len(parts) < 5:
        return None
    return LockEntry(normal(parts[0]), parts[1], "file", address, (file,))


def conda_entry(address: str) -> LockEntry | None:
    """Return the entry for the address of a conda package, with the name as conda spells it; or None."""
    file = re.fullmatch(r"(.+)-([^-]+)-([^-]+)\.(?:conda|tar\.bz2)", file_name(address))
    return LockEntry(file[1], file[2], "conda", build=file[3]) if file else None


def file_name(address: str) -> str:
    """Return the last part of an address or a path."""
    return re.sub("%2[bB]", "+", re.split(r"[/\\]", re.split("[#?]", address)[0])[-1])
