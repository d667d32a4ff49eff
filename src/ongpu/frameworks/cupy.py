"""CuPy has one small extension for each CUDA library, and compiles its kernels at run time."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ongpu.catalog import libraries
from ongpu.catalog.builds import Release
from ongpu.catalog.cuda import possible_targets
from ongpu.frameworks._dll_folders import cuda_path_folders
from ongpu.frameworks._forecasts import by_label, default_row, wheels_of
from ongpu.frameworks.base import (
    FOR_ROCM,
    Blueprint,
    Framework,
    Packaging,
    Part,
    Recipe,
    Site,
    Trainer,
    Variables,
    assigned,
)
from ongpu.model.actions import Action, Rebuild
from ongpu.model.findings import Finding, Remedy
from ongpu.model.installed import Distribution
from ongpu.model.locks import Forecast, LockContents, LockEntry
from ongpu.model.snapshot import Build, Snapshot
from ongpu.model.versions import numbers, older
from ongpu.targets.system import PreloadFolders

# From this release on, it loads these only when they are called, and opens NVRTC by name.
LAZY_SINCE, LAZY = "13", ("curand", "cusparse", "cusolver", "cufft")
# The extensions that everyday array code loads. cuDNN, NCCL and cuTENSOR are extras.
MODULES = ("cublas", "runtime", "nvrtc", "curand", "cusparse", "cusolver", "cufft", "thrust")


def describe(folder: Path, distribution: Distribution, site: Site) -> Blueprint:
    if "rocm" in distribution.name:
        return Blueprint(False, FOR_ROCM)
    backends = folder.with_name("cupy_backends") / "cuda"
    folders = [backends / "libs", backends / "api", folder / "cuda"]
    paths = [path for name in MODULES if (path := site.first_file(folders, f"{name}.*so"))]
    release, cuda = numbers(distribution.version), _cuda(folder, distribution, site)
    nvrtc = libraries.file_name("nvrtc", cuda) if cuda and release >= numbers(LAZY_SINCE) else None
    lazy = LAZY if release >= numbers(LAZY_SINCE) else ()
    parts = [Part(path, lazy=path.name.startswith(lazy)) for path in paths]
    if parts and nvrtc:
        parts[0] = parts[0]._replace(opens=(nvrtc,))
    return Blueprint(
        cuda=cuda,
        has_cudnn=bool(site.first_file(folders, "cudnn.*so")) if release < (14,) else None,  # 14 dropped cuDNN
        parts=tuple(parts),
        preloads="first" if "pathfinder" in site.target.read(folder / "_environment.py") else None,
        search=PreloadFolders(added=_dll_folders(folder, site)),
        tools=("nvcc",) if release < (2,) else (),  # 2.0 moved to NVRTC
    )


def _dll_folders(folder: Path, site: Site) -> list[str]:
    """Return what `_setup_win32_dll_directory` adds: the toolkit of CUDA_PATH, or else of the nvcc on PATH."""
    toolkit = cuda_path_folders(site)
    if not toolkit and (nvcc := site.target.which("nvcc")):
        toolkit = [str(Path(nvcc).parent), str(Path(nvcc).parent / "x64")]
    if site.target.is_dir(site.prefix / "conda-meta"):  # it opens NVRTC through ctypes, which sees what conda adds
        toolkit.append(str(site.prefix / "Library/bin"))
    return [*toolkit, str(folder / ".data/lib")]


def _cuda(folder: Path, distribution: Distribution, site: Site) -> str | None:
    """Return the CUDA release in the wheel's name, else the one that the wheel records. `12.x` is `12`."""
    if named := re.fullmatch(r"cupy-cuda(\d\d?)(\d|x)", distribution.name):
        return ".".join(named.groups()).removesuffix(".x")
    recorded = assigned(site.target.read(folder / ".data/_wheel.json"), "cuda")
    return recorded.removesuffix(".x") if recorded else None


def without_cudnn(snapshot: Snapshot, cupy: Build) -> list[Finding]:
    if cupy.has_cudnn is not False:
        return []
    environment = snapshot.environment
    has_cudnn = any(libraries.stem(copy.name) == "libcudnn" for copy in environment.copies)
    has_nvcc = any(tool.name == "nvcc" for tool in environment.tools)
    actions: list[Action] = []
    if cupy.distribution == "cupy" and has_cudnn and has_nvcc:
        actions.append(Rebuild(cupy.name, "now with cuDNN"))
    remedy = Remedy(
        "Install cuDNN with its header, then build CuPy again: it looks for cuDNN only then.", actions=actions
    )
    summary = f"{cupy.label} was built without cuDNN"
    if environment.build("chainer"):
        return [
            Finding("cudnn-missing", "warning", f"{summary}, so Chainer's convolutions are slow", [], remedy, cupy.name)
        ]
    return [Finding("cudnn-missing", "note", summary, [], remedy, cupy.name)]


def recipe(release: Release) -> Recipe:
    if numbers(release.version) >= (14,):
        return Recipe([f"{release.distribution}[ctk]=={release.version}"])
    wheels = [f"{release.distribution}=={release.version}"]
    needs = ("cudart", "cublas", "cufft", "curand", "cusolver", "cusparse", "nvrtc")
    if not release.source:
        return Recipe(wheels, needs)
    manual = "CuPy compiles as it installs: it needs g++, nvcc on PATH, and cuDNN's header in place first"
    return Recipe(wheels, (*needs, "cudnn"), (manual,))


def forecast(entry: LockEntry, contents: LockContents) -> Forecast:
    row = default_row("cupy", entry.name, entry.release, contents.platform)
    if not row or row.source:
        return by_label(entry)
    release = entry.labelled_cuda or row.cuda
    # It compiles for any card that its CUDA knows, and has PTX for later ones.
    targets = possible_targets(release)
    targets += tuple(target.replace("sm", "compute") for target in targets[-1:])
    needs: tuple[str, ...] = ("cublas", "nvrtc")
    lazy: tuple[str, ...] = LAZY
    if older(row.version, LAZY_SINCE):
        needs, lazy = ("cudart", *needs, *lazy), ()
    finds = () if older(row.version, "14") else (*needs, *lazy)
    brings = wheels_of(finds, release) if "ctk" in entry.extras else ()
    return Forecast(cuda=release, targets=targets, needs=needs, lazy=lazy, finds=finds, brings=brings)


def _allows_tf32(version: str, has_convolutions: bool, variables: Mapping[str, str]) -> bool:
    return variables.get("CUPY_TF32", "0") != "0"


def architecture_variables(capabilities: Sequence[str]) -> dict[str, str]:
    plain = [capability.replace(".", "") for capability in capabilities]
    return {"CUPY_NVCC_GENERATE_CODE": ";".join(f"arch=compute_{number},code=sm_{number}" for number in plain)}


FRAMEWORK = Framework(
    name="cupy",
    title="CuPy",
    folders=("cupy",),
    distributions=r"cupy(-(cuda|rocm).*)?",
    describe=describe,
    forecast=forecast,
    rank=4,
    numpy2_since="13.2",
    compiles_all_but="`sort` and `argsort`",
    borrows_libraries=True,
    cpu_stand_in="NumPy",
    check=without_cudnn,
    has_test_kernels=True,
    packaging=Packaging(recipe),
    variables=Variables(
        cap_memory=lambda fraction: {"CUPY_GPU_MEMORY_LIMIT": f"{fraction * 100:g}%"},
        architectures=architecture_variables,
    ),
    trainer=Trainer("arrays", "1.0", workloads=("mlp",), allows_tf32=_allows_tf32),
)
