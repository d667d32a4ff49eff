"""One folder of links that looks like a whole CUDA toolkit, whatever its parts come from.

Builds expect `bin`, `include` and `lib64` side by side, and libraries under the names that the linker seeks. conda's
packages and NVIDIA's wheels have neither. The folder has no library under the name that the loader seeks, so an RPATH
that names it leads nowhere.
"""

import hashlib
import os
import shlex
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ongpu.catalog.libraries import family, stem, wheel_home
from ongpu.files import names
from ongpu.model.snapshot import Environment
from ongpu.model.versions import numbers
from ongpu.toolchain.compilers import header_folders, library_folders

# nvcc reads this beside the name that it was called by, be that a link.
_PROFILE = """\
TOP = $(_HERE_)/..
CICC_PATH = $(TOP)/nvvm/bin
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(CICC_PATH):$(_HERE_):
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
SYSTEM_INCLUDES += "-isystem" "$(TOP)/include/cccl" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64/stubs" "-L$(TOP)/lib64"
CUDAFE_FLAGS +=
PTXAS_FLAGS +=
"""
_PROGRAMS = (
    "nvcc", "ptxas", "cudafe++", "fatbinary", "nvlink", "bin2c", "crt", "__nvcc_device_query",
    "cuobjdump", "nvdisasm", "nvprune", "cu++filt", "tileiras",
)  # fmt: skip


class Script(NamedTuple):
    text: str


Layout = dict[str, Path | Script | str]  # by relative path: what a link leads to, a program, or a plain file's text


class Supplier(NamedTuple):
    """A toolkit or a wheel, with headers and libraries."""

    headers: Path
    libraries: list[Path]

    def has(self, header: str) -> bool:
        return (self.headers / header).exists()


def toolkit_supplier(home: Path) -> Supplier:
    return Supplier(header_folders(home)[0], library_folders(home))


def wheel_suppliers(environment: Environment, release: str) -> list[Supplier]:
    """Return NVIDIA's wheels for this CUDA major. From 13, the toolkit's share one folder."""
    major = numbers(release)[0]
    suppliers = {}
    for package in environment.packages:
        name, _, suffix = package.name.removeprefix("nvidia-").rpartition("-cu")
        if not package.name.startswith("nvidia-") or package.shadowed:
            continue
        if suffix == str(major):
            folder = Path(package.location, wheel_home(name))
        else:
            folder = Path(package.location, "nvidia", f"cu{major}")
        if folder.is_dir():
            suppliers[folder] = Supplier(folder / "include", [folder / "lib"])
    return list(suppliers.values())


def can_be_linked(home: Path) -> bool:
    """Return whether a toolkit's nvcc also works through a link. Debian's, which is spread over /usr, does not."""
    return (home / "nvvm/bin").is_dir() and (home / "bin/nvcc.profile").exists()


def is_conventional(home: Path) -> bool:
    return (home / "include/cuda_runtime.h").exists() and (home / "lib64/libcudart.so").exists()


def toolkit_layout(home: Path, suppliers: Iterable[Supplier]) -> Layout:
    """Return the links to a toolkit's programs, and to the first supplier's copy of each header and library."""
    layout: Layout = {}
    if can_be_linked(home):
        layout |= {f"bin/{name}": home / "bin" / name for name in _PROGRAMS if (home / "bin" / name).exists()}
        layout |= {"bin/nvcc.profile": _PROFILE, "nvvm": home / "nvvm"}
    for supplier in suppliers:
        for name in names(supplier.headers):
            if not name.startswith("__"):
                layout.setdefault(f"include/{name}", supplier.headers / name)
        for folder in supplier.libraries:
            for name, path in _link_names(folder).items():
                layout.setdefault(f"lib64/{name}", path)
            for name in ("stubs/libcuda.so", "stubs/libnvidia-ml.so"):  # the driver's, for the linker alone
                if (folder / name).exists():
                    layout.setdefault(f"lib64/{name}", folder / name)
    if any(name.startswith("lib64/") for name in layout):
        layout["lib"] = Path("lib64")
    return layout


def _link_names(folder: Path) -> dict[str, Path]:
    """Return NVIDIA's libraries in a folder, by the name that the linker seeks. Wheels have only libcublas.so.12."""
    found: dict[str, Path] = {}
    for name in names(folder):
        if name.endswith(".a") and name.startswith(("libcu", "libnv")):
            found[name] = folder / name
        elif family(name):
            found.setdefault(f"{stem(name)}.so", folder / name)
    return found


def runs(*command: str) -> Script:
    """Return a program that runs this command with its own arguments."""
    return Script(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')


def write(layout: Layout, folder: Path) -> None:
    for name, content in layout.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            path.symlink_to(content)
        elif isinstance(content, Script):
            path.write_text(content.text)
            path.chmod(0o755)
        else:
            path.write_text(content)


def shared_folder(layout: Layout, parent: Path) -> Path:
    """Return where a layout goes. The same one gets the same place, since CMake and ninja remember their compilers."""
    return parent / hashlib.sha256(repr(sorted(layout.items())).encode()).hexdigest()[:12]


def share(layout: Layout, folder: Path) -> None:
    """Write a layout whole or not at all. Another build may be doing the same."""
    if all(os.path.lexists(folder / name) for name in layout):
        return
    shutil.rmtree(folder, ignore_errors=True)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        write(layout, Path(scratch, "draft"))
        try:
            os.rename(Path(scratch, "draft"), folder)
        except OSError:
            if not folder.is_dir():
                raise
