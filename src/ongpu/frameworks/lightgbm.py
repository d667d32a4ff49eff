"""LightGBM has two GPU devices: `cuda`, which PyPI's wheels lack, and `gpu`, which goes through OpenCL."""

import re
from pathlib import Path

from ongpu.formats import fatbin
from ongpu.formats.errors import DamagedError
from ongpu.frameworks._twins import from_conda
from ongpu.frameworks.base import FOR_ROCM, Blueprint, Edition, Framework, Packaging, Part, Site, links_rocm
from ongpu.model.actions import Action, Install, Manual, Rebuild
from ongpu.model.findings import Finding, Remedy, Severity
from ongpu.model.installed import Distribution
from ongpu.model.locks import Forecast, LockContents, LockEntry
from ongpu.model.shells import shell_of
from ongpu.model.snapshot import Build, Snapshot
from ongpu.model.systems import LINUX, WINDOWS
from ongpu.model.versions import older

LIBRARY = {LINUX: "lib_lightgbm.so", WINDOWS: "lib_lightgbm.dll"}
OPENCL_DRIVER, VENDORS = "libnvidia-opencl.so.1", "etc/OpenCL/vendors"
_HAS_OPENCL = re.compile(rb"No OpenCL device found")  # of Boost.Compute, which only that device uses
# From 4.0 CMake builds today's CUDA device. Before 4.7 it insists on sm_60, and from then on it links NCCL.
FIRST_WITH_CUDA, LAST_WITHOUT_NCCL, FIRST_WITH_NCCL = "4.0", "4.6.0", "4.7"
OPENCL_ON_WINDOWS = "4.6.0"  # its wheel has that device, and the one of 4.7.0 does not
_CUDA_NEEDS_LINUX = 'LightGBM has `device="cuda"` only on Linux, as in WSL2.'


def describe(folder: Path, distribution: Distribution, site: Site) -> Blueprint:
    file, of_conda = LIBRARY[site.conventions], site.prefix / site.conventions.conda_library_folder
    folders = [folder, folder.parent, folder / "bin", folder / "lib", of_conda]
    recorded = (distribution.location / name for name in distribution.files if name.endswith(file))
    library = site.first_file(folders, file) or next(recorded, None)
    if not library:
        return Blueprint(None, f"has no {file} in this environment")
    facts = {"origin": "conda"} if _is_conda(site) else {}
    parts = (Part(library, at_import=True),)
    try:
        with site.target.system.open_library(library) as elf:
            if fatbin.SECTION in elf.sections:
                return Blueprint(parts=parts, facts=facts)
            links, has_opencl = elf.needed, bool(elf.constants(_HAS_OPENCL))
    except (OSError, DamagedError):  # the examination of this part says what is wrong with it
        return Blueprint(parts=parts, facts=facts)
    if links_rocm(links):
        return Blueprint(False, FOR_ROCM, facts=facts)
    if not has_opencl:
        return Blueprint(False, facts=facts)
    if site.conventions is WINDOWS:  # NVIDIA's driver brings OpenCL, and registers it
        return Blueprint(parts=parts, facts={**facts, "device": "gpu"})
    # conda's OpenCL loader has a list of its own, and PyPI's wheel has a loader inside that reads the system's.
    own_loader = any(name.startswith("libOpenCL") and site.target.exists(site.prefix / "lib" / name) for name in links)
    vendors = (site.prefix if own_loader else site.target.system_root) / VENDORS
    if _lists_nvidia(site, vendors):
        return Blueprint(parts=parts, facts={**facts, "device": "gpu"})
    remark = "has no CUDA code, and its OpenCL device finds no NVIDIA driver"
    return Blueprint(False, remark, facts={**facts, "vendors": str(vendors)})


def _is_conda(site: Site) -> bool:
    return site.first_file([site.prefix / "conda-meta"], "lightgbm-[0-9]*.json") is not None


def _lists_nvidia(site: Site, vendors: Path) -> bool:
    """Return whether the OpenCL loader is told of NVIDIA's driver. Its list may have one folder that is a link."""
    target = site.target
    told = Path(target.absolute(target.variables.get("OCL_ICD_VENDORS") or vendors))
    folders = [told, told / "ocl-icd-system"]
    files = [told, *(folder / name for folder in folders for name in target.names(folder) if name.endswith(".icd"))]
    drivers = [target.variables.get("OCL_ICD_FILENAMES", ""), *map(target.read, filter(target.is_file, files))]
    return any("nvidia-opencl" in driver for driver in drivers)


def only_opencl(snapshot: Snapshot, build: Build) -> list[Finding]:
    if build.facts.get("device") != "gpu":
        return []
    summary = f'{build.label} has no CUDA code: `device="cuda"` fails, and `device="gpu"` goes through OpenCL'
    if snapshot.environment.conventions is WINDOWS:  # no build does better there
        remedy = Remedy(f'Use `device="gpu"`. {_CUDA_NEEDS_LINUX}')
        return [Finding("cpu-only-build", "note", summary, [], remedy, build.name)]
    others = [other for other in snapshot.environment.builds if other.framework or other.gpu]
    severity: Severity = "warning" if others == [build] else "note"
    # It works as it is, so `fix` has nothing to do.
    remedy = gpu_build(snapshot, build)
    text = f'Use `device="gpu"`. For `device="cuda"`: {remedy.text}'
    return [Finding("cpu-only-build", severity, summary, [], Remedy(text, remedy.commands), build.name)]


def gpu_build(snapshot: Snapshot, build: Build) -> Remedy:
    return _with_opencl(build) if snapshot.environment.conventions is WINDOWS else _with_cuda(snapshot, build)


def _with_opencl(build: Build) -> Remedy:
    wheel = f"lightgbm=={OPENCL_ON_WINDOWS}"
    text = f'Install the wheel {wheel}, which has OpenCL, and use `device="gpu"`. {_CUDA_NEEDS_LINUX}'
    if build.facts.get("origin") == "conda":  # a wheel would overwrite conda's files
        return Remedy(f"Remove conda's LightGBM. {text}")
    return Remedy(text, actions=[Install([wheel], [build.distribution])])


def _with_cuda(snapshot: Snapshot, build: Build) -> Remedy:
    vendors = build.facts.get("vendors")
    opencl = f'For `device="gpu"`, have NVIDIA\'s OpenCL driver, and a file {vendors}/nvidia.icd with {OPENCL_DRIVER}.'
    others = [opencl] if vendors else []
    if build.facts.get("origin") == "conda":
        remedy = from_conda(snapshot, "lightgbm=*=cuda*")
        return Remedy(" ".join([remedy.text, *others]), remedy.commands)
    environment = snapshot.environment
    can_stay = older(build.version, FIRST_WITH_NCCL) and not older(build.version, FIRST_WITH_CUDA)
    version = build.version if can_stay else LAST_WITHOUT_NCCL
    text = f"Compile LightGBM {version} with CUDA, or take conda-forge's `lightgbm=*=cuda*`."
    if not older(build.version, FIRST_WITH_NCCL):
        text += f" From {FIRST_WITH_NCCL}, compiling it also needs NCCL's header and static library."
    install = ["pip", "install", "--force-reinstall", "--no-deps", "--no-binary=lightgbm", f"lightgbm=={version}"]
    commands = shell_of(environment).run("ongpu", "build", "--python", environment.prefix, "--", *install)
    actions: list[Action] = []
    if can_stay and build.remark != FOR_ROCM:
        actions = [Rebuild(build.name, "with CUDA"), *map(Manual, others)]
    return Remedy(" ".join([text, *others]), commands if environment.prefix else [], actions=actions)


def newest_nvcc(version: str) -> str | None:
    return "12" if older(version, FIRST_WITH_NCCL) else None


def forecast(entry: LockEntry, contents: LockContents) -> Forecast:
    """Return that of PyPI's wheels. Whether their OpenCL device works depends on the machine."""
    if contents.platform.system == "Windows" and entry.release and not older(OPENCL_ON_WINDOWS, entry.release):
        return Forecast(facts={"device": "gpu"})
    return Forecast(False, "has no CUDA code in its wheel")


FRAMEWORK = Framework(
    name="lightgbm",
    title="LightGBM",
    folders=("lightgbm",),
    distributions="lightgbm",
    describe=describe,
    forecast=forecast,
    aliases=("lgbm", "lgb"),
    is_library=True,
    role="mostly-cpu",
    ships_kernels=False,  # the OpenCL device compiles its own
    gpu_build=gpu_build,
    build_variables={"CMAKE_ARGS": "-DUSE_CUDA=ON"},
    source_links=(),  # the CUDA runtime is inside
    newest_nvcc=newest_nvcc,
    check=only_opencl,
    has_test_kernels=True,
    packaging=Packaging(
        editions=(Edition("lightgbm", source=True, versions=f">={FIRST_WITH_CUDA},<{FIRST_WITH_NCCL}"),),
        linux_only=True,
        on_windows=f"Install the wheel of {OPENCL_ON_WINDOWS}, which reaches the GPU through OpenCL with `device=gpu`.",
    ),
)
