"""The parts of private toolchains. Each is one folder of conda-forge's packages, which all environments share."""

import contextlib
import hashlib
import platform
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ongpu import files
from ongpu.catalog.libraries import FAMILIES
from ongpu.install import engines
from ongpu.model.errors import InstallError
from ongpu.model.source_build import ToolchainDownload
from ongpu.model.systems import conda_platform
from ongpu.model.words import listed

if TYPE_CHECKING:
    from rattler import RepoDataRecord

# For each family that can be compiled against, one of its headers and its package on conda-forge.
LIBRARIES = {
    "cublas": ("cublas_v2.h", "libcublas-dev"),
    "cufft": ("cufft.h", "libcufft-dev"),
    "curand": ("curand.h", "libcurand-dev"),
    "cusolver": ("cusolverDn.h", "libcusolver-dev"),
    "cusparse": ("cusparse.h", "libcusparse-dev"),
    "nvrtc": ("nvrtc.h", "cuda-nvrtc-dev"),
    "nvjpeg": ("nvjpeg.h", "libnvjpeg-dev"),
    "npp": ("npp.h", "libnpp-dev"),
    "nvml": ("nvml.h", "cuda-nvml-dev"),
}
_WHOLE = ".whole"  # written last
BINUTILS = ("ar", "as", "ld", "nm", "objcopy", "objdump", "ranlib", "readelf", "strip")


class Piece(NamedTuple):
    name: str
    title: str
    specs: tuple[str, ...]
    proof: str  # a pattern for a file that it must have
    finish: Callable[[Path], None] = lambda folder: None

    @property
    def folder(self) -> Path:
        # One home folder may serve machines of several kinds.
        digest = hashlib.sha256(repr((self.specs, platform.machine())).encode()).hexdigest()
        return root() / f"{self.name}-{digest[:8]}"

    @property
    def is_cached(self) -> bool:
        return (self.folder / _WHOLE).exists() and any(self.folder.glob(self.proof))


class PendingPiece(NamedTuple):
    piece: Piece
    records: "list[RepoDataRecord]"

    @property
    def summary(self) -> ToolchainDownload:
        size = sum(record.size or 0 for record in self.records)
        return ToolchainDownload(self.piece.title, str(self.piece.folder), size)


def root() -> Path:
    return files.cache_folder("toolchains")


def nvcc_piece(release: str) -> Piece:
    packages = ("cuda-nvcc-impl", "cuda-cudart-dev", "cuda-driver-dev", "cuda-cccl", "cuda-profiler-api", "ninja")
    return Piece(f"cuda-{release}", f"nvcc {release}", (f"cuda-version={release}", *packages), "bin/nvcc")


def libraries_piece(release: str, families: Sequence[str]) -> Piece:
    titles = [FAMILIES[key].title if key in FAMILIES else key.upper() for key in families]
    title = f"{listed(titles, len(titles))} for CUDA {release}"
    specs = (f"cuda-version={release}", *sorted(LIBRARIES[key][1] for key in families))
    return Piece(f"libraries-{release}", title, specs, "targets/*/include")


def ninja_piece() -> Piece:
    return Piece("ninja", "ninja", ("ninja",), "bin/ninja")


def gcc_piece(major: int, glibc: str | None, static: bool) -> Piece:
    """Return a GCC for a machine with that glibc. With `static`, what it builds carries its own C++ library."""
    subdir = conda_platform("Linux", platform.machine())
    # No CUDA clashes with the headers of glibc 2.28, and PyTorch's wheels are built on it.
    sysroot = "2.17" if re.fullmatch(r"2\.(1\d|2[0-7])", glibc or "") else "2.28"
    specs = (f"gxx_impl_{subdir}={major}", f"sysroot_{subdir}={sysroot}")
    name = f"gcc-{major}-static" if static else f"gcc-{major}"
    return Piece(name, f"GCC {major}", specs, "host/g++", lambda folder: _finish_gcc(folder, static))


def pending(piece: Piece) -> list[PendingPiece]:
    """Return what there is to download for a piece, if anything. Raises InstallError."""
    if piece.is_cached:
        return []
    engines.require()
    return [PendingPiece(piece, engines.conda_solve(piece.specs))]


def fetch(download: PendingPiece, progress: Callable[[str], None]) -> None:
    """Make a piece, unless another build has meanwhile. It cannot be moved, so a mark says that it is whole."""
    piece = download.piece
    with _turn(piece, progress):
        if piece.is_cached:
            return
        progress(f"Downloading {piece.title}.")
        (piece.folder / _WHOLE).unlink(missing_ok=True)
        shutil.rmtree(piece.folder, ignore_errors=True)
        engines.conda_install(download.records, piece.folder)
        piece.finish(piece.folder)
        files.replace(piece.folder / _WHOLE, "\n".join(piece.specs).encode(), durable=True)


@contextlib.contextmanager
def _turn(piece: Piece, progress: Callable[[str], None]) -> Iterator[None]:
    if sys.platform == "win32":
        raise InstallError("no toolchain is downloaded on Windows")
    import fcntl

    root().mkdir(parents=True, exist_ok=True)
    with open(f"{piece.folder}.lock", "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress(f"Waiting for another ongpu, which is downloading {piece.title}.")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _finish_gcc(folder: Path, static: bool) -> None:
    """Give GCC its usual names in `host`, and keep what it builds from depending on this folder."""
    for specs in folder.glob("lib/gcc/*/*/specs"):  # conda's GCC adds its own lib folder to every RPATH
        text = re.sub(rf"-rpath {re.escape(str(folder))}/lib\b", "", specs.read_text())
        files.replace(specs, text.encode())
    triple = next(folder.glob("bin/*-conda-linux-gnu-g++")).name.removesuffix("-g++")
    # The first is GCC's own libstdc++, in place of conda's newest. Debian keeps Python's pyconfig.h under the second.
    options = [f"-L{folder / triple}/lib", "-idirafter", "/usr/include"]
    (folder / "host").mkdir()
    for name in ("gcc", "g++"):
        linking = ["-static-libstdc++", "-static-libgcc"] if static else []
        command = shlex.join([f"{folder}/bin/{triple}-{name}", *options, *linking])
        (folder / "host" / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / "host" / name).chmod(0o755)
    for name in BINUTILS:
        (folder / "host" / name).symlink_to(f"../bin/{triple}-{name}")
