"""The CUDA, the cards and NVIDIA's libraries that a package needs and does not declare. Only its files tell."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from ongpu.catalog import cuda
from ongpu.catalog.libraries import DLL_OPENED_BY_NAME, OPENED_BY_NAME, family, newest_cuda, suffix, wheel
from ongpu.formats.elf import Elf
from ongpu.formats.errors import DamagedError, WrongFormatError
from ongpu.formats.fatbin import Kernels, read_kernels
from ongpu.formats.library import SharedLibrary
from ongpu.frameworks import OPENS_OR_FAILS, module_of
from ongpu.frameworks.base import Blueprint, Edition
from ongpu.install.choose import Platform
from ongpu.install.parts import Parts, cudnn_cap, for_libraries
from ongpu.install.resolver import PackageResolver, ResolvedPackage
from ongpu.model.fit import RUNS, Needs, fit
from ongpu.model.systems import conventions_of
from ongpu.model.versions import short
from ongpu.probe.packages import site_in
from ongpu.targets import this_machine

_OF_WINDOWS = (".dll", ".pyd")


class LibraryUser(NamedTuple):
    label: str  # its name and version
    cuda: str
    cudnn: str | None  # the major, or the release of the libcudnn that it bundles
    families: tuple[str, ...]
    needs: Needs

    def why_unfit(self, platform: Platform) -> str | None:
        """Return the outcome of the rule of fit on a card that cannot run it, or None."""
        outcomes = (fit(self.needs, offer) for offer in platform.offers)
        return next((outcome for outcome in outcomes if outcome not in (*RUNS, "unknown")), None)

    def parts(self, platform: Platform, pinned_by_others: bool) -> Parts:
        """Return what brings its libraries. A framework's own pins on them count for more than our choice."""
        parts = for_libraries(
            self.cuda, self.cudnn and short(self.cudnn, 1), self.families, conventions_of(platform.system)
        )
        if not self.cudnn or parts.conda or pinned_by_others:
            return parts
        if "." in self.cudnn:  # the bundled file loads the rest of its own release
            parts.wheels.append(f"{wheel('cudnn', self.cuda)}=={self.cudnn}.*")
        else:
            parts.wheels += cudnn_cap(self.cuda, self.cudnn, platform)
        return parts


def examine(package: ResolvedPackage, resolver: PackageResolver, edition: Edition | None = None) -> LibraryUser | None:
    """Return what the package needs, or None for a build without CUDA. Its wheel is fetched into uv's cache."""
    label = f"{package.name} {package.version}"
    if edition and edition.cuda and not package.compiled:  # it only requires the packages that have the binaries
        return LibraryUser(label, edition.cuda, None, edition.needs, cuda.needs(edition.cuda))
    with tempfile.TemporaryDirectory() as folder:
        resolver.fetch_exactly([package.line], Path(folder))
        names, kernels = _binaries(Path(folder))
        # A library's module reads only this system's binaries.
        stated = _blueprint(package.name, Path(folder)) if resolver.is_for_this_system else Blueprint()
    of_ptx = short(kernels.ptx_cuda, 1) if kernels and kernels.ptx_cuda else kernels and kernels.code_cuda
    release = stated.cuda or newest_cuda(names) or (edition and edition.cuda) or of_ptx
    if not release or stated.gpu is False:
        return None
    cudnn = max((short(suffix(name), 3) for name in names if family(name) == "cudnn"), key=len, default=None)
    needs = cuda.needs(release, tuple(kernels.targets), kernels.ptx_cuda) if kernels else cuda.needs(release)
    if edition and package.name not in OPENS_OR_FAILS:  # it requires or bundles all the others
        return LibraryUser(label, release, cudnn or short(stated.cudnn or "", 1) or None, edition.needs, needs)
    return LibraryUser(label, release, cudnn, tuple(dict.fromkeys(filter(None, map(family, names)))), needs)


def _binaries(folder: Path) -> tuple[list[str], Kernels | None]:
    """Return NVIDIA's libraries that the binaries in a folder name or bundle, and the kernels of the largest."""
    names: list[str] = []
    kernels = []
    paths = [
        path for path in folder.rglob("*") if (".so" in path.name or path.suffix in _OF_WINDOWS) and path.is_file()
    ]
    for path in sorted(paths, key=lambda path: -path.stat().st_size):
        if family(path.name):  # a bundled libcudnn only dispatches to the rest of its release
            names.append(path.name)
            continue
        try:
            with _opened(path) as library:
                opened = library.constants(DLL_OPENED_BY_NAME if path.suffix in _OF_WINDOWS else OPENED_BY_NAME)
                names += [*filter(family, library.needed), *opened]
                kernels.append(read_kernels(library))
        except (WrongFormatError, DamagedError):
            continue
    return names, next((found for found in kernels if found.targets), None)


def _opened(path: Path) -> SharedLibrary:
    """Return a reader for a wheel's binary. A plan for a Dockerfile has Linux's wheels, even on Windows."""
    return this_machine().system.open_library(path) if path.suffix in _OF_WINDOWS else Elf(path.open("rb"))


def _blueprint(name: str, folder: Path) -> Blueprint:
    """Return what a library's own module reads in its unpacked wheel, which is nothing for any other package."""
    library, site = module_of(name), site_in(folder, this_machine())
    distribution = site.get(name)
    if not library or not library.describe or not distribution or not (folder / library.folders[0]).is_dir():
        return Blueprint()
    return library.describe(folder / library.folders[0], distribution, site) or Blueprint()
