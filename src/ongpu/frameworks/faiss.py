"""faiss has one import name and many publishers. Its CPU builds lack the GPU classes altogether."""

from pathlib import Path

from ongpu.formats import fatbin
from ongpu.formats.errors import DamagedError
from ongpu.frameworks._forecasts import wheels_of
from ongpu.frameworks._twins import WheelSeries, fitting_wheel, from_conda, of_series
from ongpu.frameworks.base import FOR_ROCM, Blueprint, Edition, Framework, Packaging, Part, Site, links_rocm
from ongpu.model.actions import Install, Manual
from ongpu.model.findings import Finding, Remedy
from ongpu.model.installed import Distribution
from ongpu.model.locks import Forecast, LockContents, LockEntry
from ongpu.model.names import required_name
from ongpu.model.snapshot import Build, Environment, Snapshot
from ongpu.model.systems import WINDOWS
from ongpu.model.versions import older, short
from ongpu.model.words import listed

# faiss-gpu was dormant from 1.7.2, a build for CUDA 10, until its authors took it up with 1.14.3.
PUBLISHED = (
    WheelSeries("faiss-gpu", "1.14.3", None, "12.5", "sm_70 sm_75 sm_80 sm_86 sm_89 sm_90 compute_90", "3.10"),
    WheelSeries("faiss-gpu-cu12", "1.8", None, "12.1", "sm_70 sm_80", "3.8", "3.14"),
    WheelSeries("faiss-gpu-cu11", "1.8", None, "11.8", "sm_70 sm_80", "3.8", "3.14"),
)
LAST_RELEASE = "1.15"  # that those were measured on
NO_PRELOAD = "_FAISS_WHEEL_DISABLE_CUDA_PRELOAD"


def describe(folder: Path, distribution: Distribution, site: Site) -> Blueprint | None:
    if site.target.exists(folder / "_cuvs_build.py") and distribution.name == "faiss-gpu-cuvs":
        return None  # it links the libraries of RAPIDS' packages, which only its binaries show
    module = _module(folder, site)
    if not module:
        recorded = [distribution.location / name for name in distribution.files if "/_swigfaiss" in name]
        if not recorded:
            return Blueprint(None, "has no compiled module for this Python")
        return Blueprint(parts=(Part(recorded[0], at_import=True),))
    is_conda = site.first_file([site.prefix / "conda-meta"], "faiss*.json") and distribution.name == "faiss"
    facts = {"origin": "conda"} if is_conda else {}
    main = Part(module, at_import=True)
    try:
        core, has_kernels, links = _core(module, site)
    except (OSError, DamagedError):  # the examination of this part says what is wrong with it
        return Blueprint(parts=(main,), facts=facts)
    if not has_kernels:
        return Blueprint(False, FOR_ROCM if links_rocm(links) else "", facts=facts)
    required = [line for line in distribution.requires if ";" not in line]
    wheels = [line for line in required if line.startswith("nvidia")] if _loads_wheels(folder, site) else []
    if wheels:
        facts["wheels"] = " ".join(line.replace(" ", "") for line in wheels)
    parts = (main,) if core == module else (main, Part(core))
    return Blueprint(parts=parts, preloads="first" if wheels else None, facts=facts)


def _module(folder: Path, site: Site) -> Path | None:
    """Return the extension that gets imported. A twin's leftover one for AVX2 comes before the plain one."""
    tag = short(site.python).replace(".", "")
    names = [name for name in ("swigfaiss_avx2", "swigfaiss") if site.target.exists(folder / f"{name}.py")]
    suffixes = (f".cpython-{tag}*.so", ".abi3.so", ".so")
    return site.first_file([folder], *(f"_{name}{suffix}" for name in names for suffix in suffixes))


def _core(module: Path, site: Site) -> tuple[Path, bool, list[str]]:
    """Return the libfaiss that a module links, or else the module; whether that has kernels; and what it links."""
    target = site.target
    with target.system.open_library(module) as elf:
        links, has_kernels = elf.needed, fatbin.SECTION in elf.sections
    name = next((name for name in links if name.startswith(("libfaiss", "faiss")) and "callbacks" not in name), None)
    if not name or has_kernels:
        return module, has_kernels, links
    top = module.parent.parent
    bundled = [top / entry for entry in target.names(top) if entry.startswith("faiss") and entry.endswith(".libs")]
    of_conda = site.prefix / site.conventions.conda_library_folder
    system = map(Path, target.system.library_folders())
    core = site.first_file([module.parent, *bundled, of_conda, *system], name)
    if not core:  # only the loader can find it; the module of a GPU build links the CUDA runtime too
        return module, True, links
    with target.system.open_library(core) as elf:
        return core, fatbin.SECTION in elf.sections, elf.needed


def _loads_wheels(folder: Path, site: Site) -> bool:
    """Return whether the import loads NVIDIA's wheels by path, and so fails without them."""
    if site.target.exists(folder / "_preload_library.json"):  # faiss-gpu-cu11 and faiss-gpu-cu12
        return not site.target.variables.get(NO_PRELOAD)
    return site.target.exists(folder / "_gpu_build.py")


def absent_wheels(environment: Environment, build: Build) -> list[Finding]:
    absent = [line for line in build.facts.get("wheels", "").split() if not environment.package(required_name(line))]
    if not absent:
        return []
    names = listed(map(required_name, absent))
    summary = f"{build.label} cannot be imported: it takes CUDA only from NVIDIA's wheels, and lacks {names}"
    remedy = Remedy(f"Install {names}.", actions=[Install(absent, repairs=True)])
    return [Finding("cuda-library-missing", "error", summary, [f"wants: {listed(absent)}"], remedy, build.name)]


def before_ampere(snapshot: Snapshot, build: Build) -> list[Finding]:
    """Return an error for CUDA 10 on a later card. Its PTX fits, but the cuBLAS of that time fails there."""
    card = next(iter(snapshot.driver.offered_cards), None)
    if not card or not older("7.5", card.capability) or not older(build.cuda, "11"):
        return []
    summary = f"{build.label} cannot use the GPU: it is built for CUDA {build.cuda}, which predates {card.name}"
    evidence = ["seen as: a wait of many minutes for the first GPU index, or `cublas failed (13)`"]
    return [Finding("gpu-too-new", "error", summary, evidence, gpu_build(snapshot, build), build.name)]


def gpu_build(snapshot: Snapshot, build: Build) -> Remedy:
    if build.facts.get("origin") == "conda":
        return from_conda(snapshot, "faiss=*=*cuda*")
    if snapshot.environment.conventions is WINDOWS:
        text = "PyPI has no GPU build of it for Windows. Use conda-forge's faiss-gpu in a conda environment, or WSL2."
        return Remedy(text, actions=[Manual(text)])
    return fitting_wheel(snapshot, build, FRAMEWORK, PUBLISHED)


def forecast(entry: LockEntry, contents: LockContents) -> Forecast:
    found = of_series(entry, contents, PUBLISHED, LAST_RELEASE)
    if entry.name == "faiss-gpu" and not older("1.7.2", entry.release) and entry.release:
        return Forecast(cuda="10")
    if not found.targets or not found.cuda:
        return found
    needs = ("cudart", "cublas")
    wheels = wheels_of(needs, found.cuda)
    return found._replace(needs=needs, finds=needs, brings=wheels, facts={"wheels": " ".join(wheels)})


FRAMEWORK = Framework(
    name="faiss",
    title="faiss",
    folders=("faiss",),
    distributions=r"faiss(-cpu|-gpu(-cu\d+|-cuvs)?)?",
    describe=describe,
    forecast=forecast,
    is_library=True,
    gpu_build=gpu_build,
    numpy2_since="1.9",
    conflicts=absent_wheels,
    check=before_ampere,
    has_test_kernels=True,
    packaging=Packaging(
        editions=(Edition("faiss-gpu"), Edition("faiss-gpu-cu12", "12"), Edition("faiss-gpu-cu11", "11")),
        linux_only=True,
        on_windows="Ask for `faiss-cpu`, or take conda-forge's faiss-gpu.",
    ),
)
