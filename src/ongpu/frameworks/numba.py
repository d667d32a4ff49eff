"""Numba compiles every kernel at run time, with NVVM and libdevice from a CUDA toolkit that it does not bring.

Its built-in `numba.cuda` never looks in NVIDIA's wheels. The package numba-cuda takes its place, and does.
"""

import re
from pathlib import Path

from ongpu.catalog import cuda
from ongpu.catalog.libraries import wheel_name
from ongpu.frameworks._numba_search import LAYOUTS, ToolkitSearch
from ongpu.frameworks.base import Blueprint, Edition, Framework, Packaging, Site, Variables
from ongpu.model import paths
from ongpu.model.actions import Install, Manual
from ongpu.model.findings import Finding, Remedy
from ongpu.model.installed import Distribution
from ongpu.model.locks import Forecast, LockContents, LockEntry
from ongpu.model.snapshot import Build, Environment, Snapshot
from ongpu.model.versions import numbers, older, short
from ongpu.model.words import listed

SWITCHES = {"NUMBA_DISABLE_CUDA": "turns its CUDA off", "NUMBA_ENABLE_CUDASIM": "makes it run kernels on the CPU"}
OWN_LINKER = "NUMBA_CUDA_ENABLE_MINOR_VERSION_COMPATIBILITY"
LINKS_WITH_WHEELS_SINCE = "0.16"  # of numba-cuda: it finds NVIDIA's wheels, and links with nvJitLink
FOLLOWS_NUMBA_SINCE = "0.30.4"  # it imports beside Numba 0.66 and later
OLDEST_NUMBA = "0.60"  # that numba-cuda accepts
_SAME_PTX = {"12.6": "12.5"}  # a release that brought no new PTX version, and the one before it


def describe(folder: Path, distribution: Distribution, site: Site) -> Blueprint:
    read = site.target.read
    separate = site.first_file(site.paths, "numba_cuda/numba/cuda") if site.get("numba-cuda") else None
    code = separate or folder / "cuda"
    facts = {}
    if limit := re.search(r"needs NumPy (\d+\.\d+) or less", read(folder / "__init__.py")):
        facts["last numpy"] = limit[1]
    if separate and _is_outdated(separate, folder, site):
        facts["outdated"] = "numba-cuda"
    source = read(code / "cuda_paths.py")
    search = ToolkitSearch(site, source)
    # It learns which cards it can compile for from one of these two.
    asks_nvrtc = separate and "def get_supported_ccs" in read(code / "cudadrv/nvrtc.py")
    title, name = ("NVRTC", "nvrtc") if asks_nvrtc else ("the CUDA runtime", "cudart")
    nvvm = search.library("nvvm")
    needed = {"NVVM": nvvm, "libdevice": search.libdevice(), title: search.library(name)}
    if separate and _needs_bindings(code, site):
        needed["cuda-bindings"] = site.first_file(site.paths, "cuda/bindings")
    if missing := [part for part, path in needed.items() if not path]:
        facts["missing"] = listed(missing)
    if stub := search.stub_driver():
        facts["stub"] = str(stub)
    if search.variable:
        facts["variable"] = search.variable
    if nvvm:
        facts |= {"nvvm": str(nvvm), "origin": search.origin(nvvm)} | _linker(separate, search, site)
    release = search.release("nvvm", nvvm) if nvvm else None
    return Blueprint(cuda=release, role=None if separate else "incidental", facts=facts)


def _is_outdated(separate: Path, numba: Path, site: Site) -> bool:
    """Return whether numba-cuda imports something that this Numba has moved. It sets no upper bound on Numba."""
    target = site.target
    if types := target.read(separate / "types/__init__.py"):
        return "NPDatetime" not in types and target.exists(numba / "np/types/datetime.py")
    return not target.exists(numba / "core/removerefctpass.py") and "removerefctpass" in target.read(
        separate / "lowering.py"
    )


def _needs_bindings(code: Path, site: Site) -> bool:
    is_turned_off = site.target.variables.get("NUMBA_CUDA_USE_NVIDIA_BINDING") == "0"
    return not is_turned_off and '"cuda.bindings"' in site.target.read(code / "__init__.py")


def _linker(separate: Path | None, search: ToolkitSearch, site: Site) -> dict[str, str]:
    """Return the facts of what turns its PTX into machine code, or none if the driver does."""
    if site.first_file(site.paths, "pynvjitlink") or _is_on(site.target.variables.get(OWN_LINKER)):
        return {"linker": ""}
    if separate and site.first_file(site.paths, "cuda/core") and (library := search.library("nvJitLink")):
        return {"linker": search.release("nvJitLink", library) or ""}
    return {}


def _is_on(value: str | None) -> bool:
    return any(numbers(value)[:1])  # Numba reads these as integers


def conflicts(environment: Environment, build: Build) -> list[Finding]:
    return _numpy_too_new(environment, build) + _outdated(environment, build)


def _outdated(environment: Environment, build: Build) -> list[Finding]:
    package = environment.package("numba-cuda")
    if not package or "outdated" not in build.facts:
        return []
    summary = f"`numba.cuda` cannot be imported: numba-cuda {package.version} was written for an older Numba"
    update = Install([f"numba-cuda>={FOLLOWS_NUMBA_SINCE}"], repairs=True)
    remedy = Remedy("Update numba-cuda.", actions=[update])
    return [Finding("package-conflict", "error", summary, [f"installed: numba {build.version}"], remedy, build.name)]


def _numpy_too_new(environment: Environment, build: Build) -> list[Finding]:
    numpy, last = environment.package("numpy"), build.facts.get("last numpy")
    if not numpy or not last or not older(last, numpy.version):
        return []
    major, minor = numbers(last)
    summary = f"{build.label} cannot be imported: it needs NumPy {last} or older, and {numpy.version} is installed"
    text = "Update Numba."
    remedy = Remedy(text, actions=[Install([f"numpy<{major}.{minor + 1}"], repairs=True), Manual(text)])
    return [Finding("package-conflict", "error", summary, [], remedy, build.name)]


def check(snapshot: Snapshot, build: Build) -> list[Finding]:
    checks = (_switched_off, _stub_driver, _toolkit_missing, _ptx_too_new)
    return next(filter(None, (one(snapshot, build) for one in checks)), [])


def _stub_driver(snapshot: Snapshot, build: Build) -> list[Finding]:
    if "stub" not in build.facts:
        return []
    summary = f"{build.label} cannot use the GPU: it opens libcuda.so, and that is the toolkit's stub"
    driver = snapshot.driver.libcuda.path or "the driver's libcuda.so.1"
    remedy = Remedy(f"Take the stub off the library path, or set NUMBA_CUDA_DRIVER to {driver}.")
    return [Finding("driver-stub", "error", summary, [f"loads: {build.facts['stub']}"], remedy, build.name)]


def _switched_off(snapshot: Snapshot, build: Build) -> list[Finding]:
    for name, effect in SWITCHES.items():
        if _is_on(snapshot.program_variables.get(name)):
            summary = f"{build.label} cannot use the GPU: {name} {effect}"
            return [Finding("gpu-hidden", "error", summary, [], Remedy(f"Unset {name}."), build.name)]
    return []


def _toolkit_missing(snapshot: Snapshot, build: Build) -> list[Finding]:
    if "missing" not in build.facts:
        return []
    summary = f"{build.label} cannot compile for the GPU: it does not find {build.facts['missing']}"
    if variable := build.facts.get("variable"):
        evidence = [f"looked: in {variable}, which is {snapshot.host.variables.get(variable)}"]
    elif default := LAYOUTS[snapshot.environment.conventions].default_home:
        evidence = [f"looked: in /{default}"]
    else:
        evidence = ["looked: for CUDA_HOME and CUDA_PATH, which are not set"]
    remedy = gpu_build(snapshot, build)
    if unused := next((tool for tool in snapshot.environment.tools if tool.name == "libdevice"), None):
        home = re.split(r"[/\\]nvvm[/\\]", unused.path)[0]
        if "nvvm" not in build.facts:
            evidence.append(f"unused: {paths.join(home, 'nvvm')}")
        if "nvvm" not in build.facts and unused.place != "wheel":
            remedy = Remedy(remedy.text, remedy.commands, actions=[*remedy.actions, Manual(f"Set CUDA_HOME={home}.")])
    return [Finding("toolkit-missing", "error", summary, evidence, remedy, build.name)]


def _ptx_too_new(snapshot: Snapshot, build: Build) -> list[Finding]:
    """Return an error if NVVM writes PTX that nvJitLink or the driver cannot read."""
    ptx, highest, linker = (
        _SAME_PTX.get(build.cuda or "", build.cuda),
        snapshot.driver.highest_cuda,
        build.facts.get("linker"),
    )
    if older(highest, short(build.cuda or "", 1)):  # the rule of fit says so
        return []
    start = f"{build.label} cannot use the GPU: its NVVM writes PTX of CUDA {build.cuda}"
    evidence = [f"loads: {build.facts.get('nvvm')}"]
    if older(linker, ptx):
        summary = f"{start}, which nvJitLink {linker} cannot read"
        return [Finding("cuda-version-mismatch", "error", summary, evidence, gpu_build(snapshot, build), build.name)]
    if linker is None and older(highest, ptx):
        summary = f"{start}, and the driver compiles PTX up to {highest}"
        return [Finding("driver-too-old", "error", summary, evidence, gpu_build(snapshot, build), build.name)]
    return []


def gpu_build(snapshot: Snapshot, build: Build) -> Remedy:
    """Return how to get an NVVM that suits the card, the driver and the CUDA of the other packages."""
    environment, highest = snapshot.environment, snapshot.driver.highest_cuda
    major = _cuda_major(snapshot, build)
    if build.facts.get("origin") == "conda":  # which it would go on preferring to a wheel
        limit = f"cuda-version<={highest}" if short(highest or "", 1) == major else f"cuda-version={major}"
        text = f'Install a CUDA toolkit that suits the card and the driver, with `conda install "{limit}"`.'
        return Remedy(text, actions=[Manual(text)])
    if major == "11":
        text = f"Install a CUDA toolkit from 11.2 to {highest if older(highest, '12') else '11.8'}, and set CUDA_HOME."
        return Remedy(text, actions=[Manual(text)])
    requirements = [f"numba-cuda[cu{major}]>={_oldest_numba_cuda(environment)}"]
    # A framework pins these two, and they must be able to read what NVVM writes.
    wheels = (environment.package(wheel_name(name, major) or "") for name in ("cuda-nvrtc", "nvjitlink"))
    if release := min((short(wheel.version) for wheel in wheels if wheel), key=numbers, default=None):
        requirements.append(f"{wheel_name('cuda-nvcc' if major == '12' else 'nvvm', major)}=={release}.*")
    in_the_way = _wheels_of_cuda_13(environment, build) if major == "12" else []
    # Moving Numba itself, and its LLVM, is more than anyone asked for.
    action = Install(requirements, in_the_way, advice_only=older(build.version, OLDEST_NUMBA))
    return Remedy(f"Install numba-cuda[cu{major}], which brings NVVM and libdevice.", actions=[action])


def _oldest_numba_cuda(environment: Environment) -> str:
    """Return a floor, without which an installer goes back to a release that does not import beside this Numba."""
    installed = environment.package("numba-cuda")
    if installed and numbers(installed.version) >= numbers(LINKS_WITH_WHEELS_SINCE):
        return installed.version
    return LINKS_WITH_WHEELS_SINCE if older(environment.version, "3.10") else FOLLOWS_NUMBA_SINCE


def _wheels_of_cuda_13(environment: Environment, build: Build) -> list[str]:
    """Return those that it would take before CUDA 12's, and that no other build may need."""
    stems = ("nvvm",) if _others_use_cuda_13(environment, build) else ("nvvm", "cuda-nvrtc", "nvjitlink")
    return [name for stem in stems if (name := wheel_name(stem, "13")) and environment.package(name)]


def _others_use_cuda_13(environment: Environment, build: Build) -> bool:
    return any(short(other.cuda or "", 1) == "13" for other in environment.builds if other.name != build.name)


def _cuda_major(snapshot: Snapshot, build: Build) -> str:
    cards, highest = [card.capability for card in snapshot.driver.offered_cards], snapshot.driver.highest_cuda
    uses_13 = short(build.cuda or "", 1) == "13" or _others_use_cuda_13(snapshot.environment, build)
    for major in ("13", "12") if uses_13 else ("12",):
        if not older(highest, major) and not any(older(card, cuda.needs(major).lowest) for card in cards):
            return major
    return "11"


def forecast(entry: LockEntry, contents: LockContents) -> Forecast:
    return Forecast(None, "finds its compiler only as it runs", incidental="numba-cuda" not in contents.entries)


FRAMEWORK = Framework(
    name="numba",
    title="Numba",
    folders=("numba",),
    distributions="numba",
    describe=describe,
    forecast=forecast,
    aliases=("numba-cuda",),
    parts="numba-cuda",
    is_library=True,
    role="mostly-cpu",
    ships_kernels=False,
    gpu_build=gpu_build,
    has_test_kernels=True,
    conflicts=conflicts,
    check=check,
    packaging=Packaging(editions=tuple(Edition("numba-cuda", major, (f"cu{major}",)) for major in ("13", "12"))),
    variables=Variables(read=tuple(SWITCHES)),
)
