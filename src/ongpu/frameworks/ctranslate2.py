"""CTranslate2 links the CUDA runtime statically, opens cuBLAS by name, and requires none of NVIDIA's wheels."""

import re
from pathlib import Path

from ongpu.catalog.libraries import family
from ongpu.formats.errors import DamagedError
from ongpu.frameworks._dll_folders import cuda_path_folders
from ongpu.frameworks.base import FOR_ROCM, Blueprint, Edition, Framework, Packaging, Part, Site, links_rocm
from ongpu.model.actions import Install, Manual
from ongpu.model.findings import Finding, Remedy
from ongpu.model.installed import Distribution
from ongpu.model.locks import Forecast, LockContents, LockEntry
from ongpu.model.snapshot import Build, Snapshot
from ongpu.model.systems import X86_64
from ongpu.model.versions import numbers, older, short
from ongpu.model.words import listed
from ongpu.targets.paths import dirname
from ongpu.targets.system import PreloadFolders

NAME = "ctranslate2"
# From its CHANGELOG.md.
LAST_FOR_CUDA_11, PLAIN_STACK_SINCE, AVOIDS_BLACKWELL_INT8_SINCE = "3.24.0", "4.6.0", "4.6.2"
_TO_AMPERE = "sm_53 sm_60 sm_61 sm_70 sm_75 sm_80 sm_86 compute_86"
# The CUDA, the cuDNN and the kernels of PyPI's wheels from each release on, as read from them.
WHEELS = {
    LAST_FOR_CUDA_11: ("11.2", "8", f"sm_35 sm_50 {_TO_AMPERE}"),
    "4.0": ("12.2", "8", _TO_AMPERE),
    "4.5": ("12.2", "9", _TO_AMPERE),
    "4.6.2": ("12.4", "9", _TO_AMPERE),
    "4.6.3": ("12.8", None, _TO_AMPERE),
    "4.9": ("12.8", None, f"{_TO_AMPERE} sm_100 sm_120"),
}
LAST_RELEASE = "4.9"
# Its specs import PyTorch where that is installed. The newest releases import them only on demand.
_IMPORTS_SPECS = re.compile(r"^from ctranslate2 import .*\bspecs\b", re.MULTILINE)


def describe(folder: Path, distribution: Distribution, site: Site) -> Blueprint:
    module = site.first_file([folder], "_ext*.so")
    library = _library(folder, site) or module
    if not library:
        return Blueprint(None, "has no compiled module")
    parts = [Part(module)] if module and module != library else []
    try:
        with site.target.system.open_library(library) as elf:
            if links_rocm(elf.needed):
                return Blueprint(False, FOR_ROCM)
            links_cublas = any(family(name) == "cublas" for name in elf.needed)
            opens = () if links_cublas else tuple(sorted(elf.constants(site.target.system.opened_by_name)))
    except (OSError, DamagedError):  # examining the part says what is wrong with it
        opens = ()
    search = PreloadFolders(first=_cublas_of_torch(folder, site), added=[str(folder), *cuda_path_folders(site)[:1]])
    return Blueprint(parts=(Part(library, opens), *parts), search=search)


def _library(folder: Path, site: Site) -> Path | None:
    """Return the wheel's own libctranslate2, or else the one that a build from source was linked with."""
    if bundled := site.first_file([folder.with_name(f"{NAME}.libs"), folder], "libctranslate2*.so*"):
        return bundled
    folders = [*map(Path, site.target.system.library_folders()), site.prefix / "lib"]
    registered = (Path(path) for path in site.target.system.registered_libraries() if "/libctranslate2.so." in path)
    return site.first_file(folders, "libctranslate2.so.*") or next(registered, None)


def _cublas_of_torch(folder: Path, site: Site) -> list[str]:
    """Return the folder of the cuBLAS that PyTorch has loaded by the time CTranslate2 first multiplies."""
    torch = site.frameworks.get("torch")
    if not torch or not _IMPORTS_SPECS.search(site.target.read(folder / "__init__.py")):
        return []
    return [dirname(found.path) for found in torch.libraries if found.path and family(found.name) == "cublas"][:1]


def int8_on_blackwell(snapshot: Snapshot, build: Build) -> list[Finding]:
    cards = listed(card.name for card in snapshot.driver.offered_cards if numbers(card.capability)[:1] == (12,))
    if not cards or not older(build.version, AVOIDS_BLACKWELL_INT8_SINCE):
        return []
    summary = f"{build.label} fails with CUBLAS_STATUS_NOT_SUPPORTED on {cards} when it computes in int8"
    text = 'Pass `compute_type="float16"`.'
    remedy = Remedy(text, actions=[Install([f"{NAME}>={AVOIDS_BLACKWELL_INT8_SINCE}"], [NAME]), Manual(text)])
    return [Finding("gpu-too-new", "warning", summary, [], remedy, build.name)]


def gpu_build(snapshot: Snapshot, build: Build) -> Remedy:
    from_source = "Compile CTranslate2 with `cmake -DWITH_CUDA=ON -DCUDA_ARCH_LIST=Auto`, then its Python package."
    if snapshot.host.machine not in X86_64 or build.remark == FOR_ROCM:  # only those wheels have CUDA
        return Remedy(from_source, actions=[Manual(from_source)])
    if not build.gpu:
        return Remedy("Install the wheel from PyPI, which has CUDA.", actions=[Install([NAME], [NAME])])
    if (
        older(snapshot.driver.highest_cuda, "12")
        and not older(build.cuda, "12")
        and older(snapshot.environment.version, "3.13")
    ):
        # Applications such as faster-whisper 1.0 need version 4, so the choice is the user's.
        older_release = Install([f"{NAME}=={LAST_FOR_CUDA_11}"], [NAME], advice_only=True)
        return Remedy(f"Go back to {LAST_FOR_CUDA_11}, the last release for CUDA 11.", actions=[older_release])
    return Remedy(from_source, actions=[Manual(from_source)])


def forecast(entry: LockEntry, contents: LockContents) -> Forecast:
    system, machine, _ = contents.platform
    row = next((row for first, row in reversed(WHEELS.items()) if numbers(entry.release) >= numbers(first)), None)
    if not row or older(LAST_RELEASE, entry.release):
        return Forecast()
    if machine not in X86_64:
        return Forecast(False)
    cuda, cudnn, targets = row
    needs = ("cublas", "cudnn") if cudnn else ("cublas",)
    # Only the wheels for Linux were read.
    kernels = tuple(targets.split()) if system == "Linux" else ()
    return Forecast(cuda=short(cuda, 1), cudnn=cudnn, targets=kernels, ptx_cuda=cuda, needs=needs)


FRAMEWORK = Framework(
    name=NAME,
    title="CTranslate2",
    folders=(NAME,),
    distributions=NAME,
    describe=describe,
    forecast=forecast,
    aliases=("ct2",),
    applications=("faster-whisper",),
    is_library=True,
    gpu_build=gpu_build,
    plain_stack_since=PLAIN_STACK_SINCE,
    opens_libraries=True,
    borrows_libraries=True,
    has_test_kernels=True,
    check=int8_on_blackwell,
    packaging=Packaging(editions=(Edition(NAME, needs=("cublas",)),), searches_path=True),
)
