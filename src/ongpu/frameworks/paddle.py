"""PaddlePaddle links none of NVIDIA's libraries. It opens them when first used.

Before 3.0, it does so on Linux by names without a version.
"""

import re
from pathlib import Path

from ongpu.catalog import cuda
from ongpu.catalog.libraries import FAMILIES, family, file_name, stem, versioned
from ongpu.frameworks._dll_folders import cpu_build
from ongpu.frameworks._forecasts import by_label
from ongpu.frameworks.base import FOR_ROCM, Blueprint, Edition, Framework, Packaging, Part, Site, assigned
from ongpu.model.actions import Action, AddLibraries, Install, MakeFindable, Manual
from ongpu.model.codes import Code
from ongpu.model.findings import Finding, Remedy
from ongpu.model.installed import Distribution
from ongpu.model.locks import Forecast, LockContents, LockEntry
from ongpu.model.shells import shell_of
from ongpu.model.snapshot import Build, Copy, Snapshot
from ongpu.model.systems import WINDOWS, X86_64
from ongpu.model.versions import numbers, older, short
from ongpu.model.words import listed
from ongpu.targets.system import PreloadFolders

CPU_TWIN, GPU_TWIN = "paddlepaddle", "paddlepaddle-gpu"
OWN_INDEX = "https://www.paddlepaddle.org.cn/packages/stable/{}/"
# PyPI's GPU wheels end with this release, for CUDA 11.8. They have kernels for these cards, and no PTX.
LAST_ON_PYPI, PYPI_CARDS = "2.6.2", ("6.1", "8.9")
# The order is that in which it misses them. Only some operators use the others.
NEEDED, SOMETIMES_USED = ("cudnn", "cublas"), ("cublasLt", "curand", "cusolver", "cusparse", "cufft")


def describe(folder: Path, distribution: Distribution, site: Site) -> Blueprint:
    text = site.target.read(folder / "version/__init__.py") or site.target.read(folder / "version.py")
    version, release = assigned(text, "full_version"), assigned(text, "cuda_version")
    version = None if version == "0.0.0" else version  # a nightly build, whose metadata says more
    if not text:
        return Blueprint(None, "has no version file")
    search = PreloadFolders(added=[str(folder / "libs")])
    if not release:
        is_rocm = assigned(text, "hip_version") or "rocm" in distribution.name
        blueprint = cpu_build(site, folder, "base/libpaddle.pyd", search)
        return blueprint._replace(remark=FOR_ROCM if is_rocm else "", version=version)
    module = site.first_file([folder / "base", folder / "fluid"], "libpaddle.so", "core_avx.so")
    kernels = site.first_file([folder / "libs"], "libphi_gpu.so", "libphi_kernel_gpu.so", "libphi.so") or module
    cudnn = short(assigned(text, "cudnn_version") or "", 1) or None  # it only warns of an older minor release
    parts = [Part(module, at_import=True)] if module and module != kernels else []
    facts = {} if _has_setuptools(folder, site) else {"setuptools": "missing"}
    blueprint = Blueprint(version=version, cuda=release, cudnn=cudnn, facts=facts, search=search)
    if not kernels:
        return blueprint
    needed = tuple(filter(None, (cudnn and f"libcudnn.so.{cudnn}", file_name("cublas", release))))
    if re.search(r"^with_pip_cuda_libraries\s*=\s*'ON'", text, re.MULTILINE):
        return blueprint._replace(parts=(Part(kernels, needed), *parts), preloads="first")
    if site.conventions is WINDOWS:  # there it has always asked for names with a version
        others = tuple(filter(None, (file_name(key, release) for key in SOMETIMES_USED)))
        return blueprint._replace(parts=(Part(kernels, needed, others), *parts))
    # `check` says what it cannot do without: the advice for these names is not the usual one.
    part = Part(kernels, optional=tuple(f"lib{key}.so" for key in (*NEEDED, *SOMETIMES_USED)))
    toolkit = str(site.target.system_root / "usr/local/cuda/lib64")
    return blueprint._replace(parts=(part, *parts), search=PreloadFolders(last=[toolkit]))


def _has_setuptools(folder: Path, site: Site) -> bool:
    """Return False if it imports setuptools, which it does not require and a new environment may lack."""
    if site.first_file(site.paths, "setuptools") or site.get("setuptools"):
        return True
    return "\nimport setuptools" not in site.target.read(folder / "utils/cpp_extension/cpp_extension.py")


def check(snapshot: Snapshot, build: Build) -> list[Finding]:
    findings = _unversioned(snapshot, build)
    if "setuptools" in build.facts:
        summary = f"{build.label} cannot be imported: it needs setuptools, which is not installed"
        remedy = Remedy("Install setuptools.", actions=[Install(["setuptools"])])
        findings.append(Finding("build-tools-missing", "error", summary, [], remedy, build.name))
    return findings


def _unversioned(snapshot: Snapshot, build: Build) -> list[Finding]:
    """Return an error if it does not find libcudnn.so or libcublas.so."""
    missing = [library.name for library in build.libraries if library.optional and not library.path]
    needed = [name for name in missing if family(name) in NEEDED]
    if not needed or build.flaws:
        return []
    name = needed[0]
    key, wanted, copies = family(name) or "", versioned(name, build), snapshot.environment.copies
    title = f"cuDNN {build.cudnn}" if key == "cudnn" else f"{FAMILIES[key].title} of CUDA {short(build.cuda or '', 1)}"
    evidence = [f"wants: {listed(needed)}"]
    if same := next((copy for copy in copies if copy.name == wanted), None):
        reason = f"{title} is installed, but it does not find it under the name {name}"
        evidence.append(f"unused: {same.path}")
    else:
        reason = f"it needs {title}, which is not installed"
        evidence += [f"found: {copy.path}, another release" for copy in copies if stem(copy.name) == stem(name)][:1]
    text = f"Install {title} from NVIDIA, and add the folder that has {name} to LD_LIBRARY_PATH."
    remedy = Remedy(text, actions=[_supply(build, missing, copies)])
    code: Code = "cudnn-missing" if key == "cudnn" else "cuda-library-missing"
    return [Finding(code, "error", f"{build.label} cannot use the GPU: {reason}", evidence, remedy, build.name)]


def _supply(build: Build, missing: list[str], copies: list[Copy]) -> Action:
    present = {copy.name for copy in copies}
    absent = [name for name in (versioned(name, build) for name in missing) if name not in present]
    return AddLibraries(build.name, absent) if absent else MakeFindable(build.name)


def gpu_build(snapshot: Snapshot, build: Build) -> Remedy:
    cards = [card.capability for card in snapshot.driver.offered_cards if card.capability]
    installed = [name for name in (CPU_TWIN, GPU_TWIN) if snapshot.environment.package(name)]
    fits = all(not older(card, PYPI_CARDS[0]) and not older(PYPI_CARDS[1], card) for card in cards)
    is_on_pypi = snapshot.host.machine in X86_64 and not older(LAST_ON_PYPI, build.version)
    if fits and is_on_pypi and build.remark != FOR_ROCM and (not build.gpu or len(installed) > 1):
        twin = f"{GPU_TWIN}=={short(build.version, 3)}"
        return Remedy(f"Replace {CPU_TWIN} with {twin}.", actions=[Install([twin], installed)])
    # Going back from 3 to PyPI's 2.6 would break what needs it, such as PaddleOCR 3.
    environment, index = snapshot.environment, OWN_INDEX.format(_index_label(snapshot.driver.highest_cuda, cards))
    text = f"Uninstall {listed(installed or [CPU_TWIN])}, then install {GPU_TWIN} from PaddlePaddle's index at {index}"
    if not environment.prefix:  # as of a lock file, which has no installer to run
        return Remedy(text, actions=[Manual(text)])
    shell, confirmed = shell_of(environment), ["-y"] if environment.has_pip else []
    commands = shell.pip("uninstall", *confirmed, *(installed or [CPU_TWIN]))
    commands += shell.pip("install", GPU_TWIN, "--index-url", index)
    return Remedy(text, commands, actions=[Manual(text)])


def _index_label(highest_cuda: str | None, cards: list[str]) -> str:
    """Return the folder of its index for the oldest CUDA that the driver runs and that knows every card."""
    if older(highest_cuda, "12"):
        return "cu118"
    first = [row.first_cuda for row in map(cuda.generation, cards) if row]
    return "cu129" if any(numbers(release) > (12, 6) for release in first) else "cu126"


def forecast(entry: LockEntry, contents: LockContents) -> Forecast:
    return Forecast(False) if entry.name == CPU_TWIN else by_label(entry)


FRAMEWORK = Framework(
    name="paddle",
    title="PaddlePaddle",
    folders=("paddle",),
    distributions=r"paddlepaddle(-(gpu|rocm))?",
    describe=describe,
    forecast=forecast,
    link_folder="paddle/libs",
    is_library=True,
    gpu_build=gpu_build,
    has_test_kernels=True,
    check=check,
    packaging=Packaging(
        editions=(Edition(GPU_TWIN, "11", needs=(*NEEDED, *SOMETIMES_USED), imports=("setuptools",)),),
        searches_path=True,
    ),
)
