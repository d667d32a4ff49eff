"""PyTorch links its CUDA libraries, and says in torch/version.py what it was built for."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import msgspec

from ongpu.catalog.builds import Release, index_label
from ongpu.frameworks._dll_folders import cpu_build, toolkit_for
from ongpu.frameworks._torch_extensions import beside_torch, build_tool, gcc_of_headers
from ongpu.frameworks._torch_forecasts import of_torch
from ongpu.frameworks.base import (
    FOR_ROCM,
    Blueprint,
    Extensions,
    Framework,
    OwnIndex,
    Packaging,
    Part,
    Site,
    Trainer,
    Variables,
    assigned,
    wheel_floors,
)
from ongpu.model.findings import Finding, Remedy
from ongpu.model.installed import Distribution
from ongpu.model.snapshot import Build, Environment
from ongpu.model.systems import LINUX
from ongpu.model.versions import numbers, older, short
from ongpu.targets.system import PreloadFolders

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

# The kernels moved twice: 1.0 and 1.1 keep them in libcaffe2_gpu, 1.2 to 1.4 in libtorch.
KERNELS = ("libtorch_cuda_cu.so", "libtorch_cuda.so", "libcaffe2_gpu.so", "libtorch.so")
COMPANIONS = {"torchvision": "nms", "torchaudio": ""}  # compiled for one release and one CUDA
# From PyTorch's release notes and build scripts. For each release: the CUDA of the default wheel, then those on
# PyTorch's own index.
BUILDS = {
    "1.0": ("9.0", "8.0", "10.0"), "1.1": ("9.0", "10.0"), "1.2": ("10.0", "9.2"), "1.3": ("10.1", "9.2", "10.0"),
    "1.4": ("10.1", "9.2", "10.0"), "1.5": ("10.2", "9.2", "10.1"), "1.6": ("10.2", "9.2", "10.1"),
    "1.7": ("10.2", "9.2", "10.1", "11.0"), "1.8": ("10.2", "10.1", "11.1"), "1.9": ("10.2", "11.1"),
    "1.10": ("10.2", "11.1", "11.3"), "1.11": ("10.2", "11.3", "11.5"), "1.12": ("10.2", "11.3", "11.6"),
    "1.13": ("11.7", "11.6"), "2.0": ("11.7", "11.8"), "2.1": ("12.1", "11.8"), "2.2": ("12.1", "11.8"),
    "2.3": ("12.1", "11.8"), "2.4": ("12.1", "11.8", "12.4"), "2.5": ("12.4", "11.8", "12.1"),
    "2.6": ("12.4", "11.8", "12.6"), "2.7": ("12.6", "11.8", "12.8"), "2.8": ("12.8", "12.6", "12.9"),
    "2.9": ("12.8", "12.6", "12.9", "13.0"), "2.10": ("12.8", "12.6", "12.9", "13.0"),
    "2.11": ("13.0", "12.6", "12.8", "12.9"), "2.12": ("13.0", "12.6", "12.9", "13.2"),
    "2.13": ("13.0", "12.6", "12.9", "13.2"), "2.14": ("13.0", "12.6", "13.2"), "2.15": ("13.2",), "2.16": ("13.2",),
}  # fmt: skip
# By the history of the build matrix in pytorch/test-infra, CUDA 12.9 came back only with 2.12.1.
NEVER_BUILT = {("2.12.0", "12.9")}
# Windows has those builds too, all on PyTorch's index, with kernels for at least the same cards. Sources:
# windows/cuda*.bat in pytorch/builder from 1.8 on, .ci/pytorch/windows in pytorch/pytorch, and the build matrix in
# pytorch/test-infra.
FIRST_FOR_WINDOWS = "1.8"
LINUX_ONLY_SINCE = {"10.2": "1.11", "12.9": "2.9"}  # by CUDA release
LINUX_ONLY_PYTHONS = {"1.13": "3.11", "2.5": "3.13"}  # by the wheels that PyPI has
# From these releases on, a companion also works with every later PyTorch.
OPEN_ENDED = {"torchvision": (0, 29), "torchaudio": (2, 11)}
ARCH_LIST = "TORCH_CUDA_ARCH_LIST"


def describe(folder: Path, distribution: Distribution, site: Site) -> Blueprint:
    facts = site.target.read(folder / "version.py")
    version, cuda = assigned(facts, "__version__"), assigned(facts, "cuda")
    folders = [folder / "lib", site.prefix / site.target.system.conventions.conda_library_folder]  # as in conda-forge's
    if assigned(facts, "hip"):
        return Blueprint(False, FOR_ROCM, version)
    if not cuda and not site.first_file(folders[:1], *KERNELS[:3]):
        if not facts:
            return Blueprint(None, "has no readable version.py")
        return cpu_build(site, folder, "lib/torch_python.dll", _dll_search(folder, site, None))._replace(
            version=version
        )
    entry, kernels = site.first_file(folders, "libtorch_python.so"), site.first_file(folders, *KERNELS)
    on_demand = (site.first_file(folders, name) for name in ("libtorch_cuda_linalg.so", "libcaffe2_nvrtc.so"))
    opens, search = tuple(path.name for path in on_demand if path), _dll_search(folder, site, cuda)
    return Blueprint(
        version=version,
        cuda=cuda,
        # Its requirements on NVIDIA's wheels hold for Linux. On Windows it brings a cuDNN of its own choosing.
        cudnn=wheel_floors(distribution).get("cudnn") if site.conventions is LINUX else None,
        parts=tuple(Part(path, opens if path == entry else ()) for path in (entry, kernels) if path),
        preloads=_preloads(site.target.read(folder / "__init__.py")),
        search=search,
    )


def _dll_search(folder: Path, site: Site, cuda: str | None) -> PreloadFolders:
    """Return where `_load_dll_libraries`, in __init__.py, has Windows look."""
    source = site.target.read(folder / "__init__.py")
    added = [folder / "lib", site.prefix / "Library/bin", site.prefix / "bin"]
    if cuda and not site.first_file(added, "cudart64*.dll"):
        added.append(toolkit_for(site, cuda) / "bin")
    # Until it took up cuda-pathfinder, it tried each DLL again with PATH. That looks in NVIDIA's wheels, then on PATH.
    knows_path = "LoadLibraryW" in source or "cuda.pathfinder" in source or "os.environ['PATH']" in source
    return PreloadFolders(added=list(map(str, added)), links="either" if knows_path else "python")


def _preloads(source: str) -> Literal["first", "last"] | None:
    """Return when __init__.py loads the wheels' libraries by path."""
    if "_preload_cuda_deps" not in source:
        return None
    # From 2.6 it does so after a look at what is mapped, and not only once the loader has failed.
    return "first" if "/proc/self/maps" in source else "last"


def conflicts(environment: Environment, torch: Build) -> list[Finding]:
    """Return the findings about extensions that have no binary for PyTorch's CUDA, and no module to say more."""
    from ongpu.frameworks import KNOWN  # which is made from this module

    lacking = [build for build in environment.builds if build.variants and torch.cuda not in build.variants]
    return [_no_variant(environment, build, torch) for build in lacking if torch.cuda and build.name not in KNOWN]


def _no_variant(environment: Environment, build: Build, torch: Build) -> Finding:
    near = any(numbers(release)[:1] == numbers(torch.cuda)[:1] for release in build.variants)
    summary = f"{build.label} has no binary for PyTorch's CUDA {torch.cuda}"
    newest = beside_torch(environment, build, build.distribution, advice_only=True)
    remedy = Remedy("Install a newer release.", actions=[newest])
    evidence = [f"has: CUDA {', '.join(build.variants)}"]
    return Finding("cuda-version-mismatch", "warning" if near else "error", summary, evidence, remedy, build.name)


def has_all_builds(address: str) -> bool:
    return re.search(r"/whl/?$|/whl/torch_stable\.html", address) is not None


def companion_for(name: str, version: str) -> str:
    """Return what to install beside that PyTorch. From 2.11 torchaudio names none, yet needs 2.11."""
    first = ".".join(map(str, OPEN_ENDED["torchaudio"]))
    return f"{name}<{first}" if name == "torchaudio" and older(version, first) else name


def versions_for(companion: str, specifier: "SpecifierSet") -> str:
    """Return the versions of PyTorch that a pinned companion was built for. Their numbers run in step."""
    clauses = []
    for operator, version in _plain_clauses(specifier):
        pinned = numbers(version)
        if len(pinned) < 2 or pinned[:2] < (0, 2):
            continue
        if companion == "torchvision":
            release = (2, pinned[1] - 15) if pinned[1] >= 15 else (1, pinned[1] - 1)
        else:
            release = (pinned[0] or 1, pinned[1])
        if pinned[:2] >= OPEN_ENDED[companion]:
            if operator in ("==", ">="):
                clauses.append(f">={release[0]}.{release[1]}.0")
            continue
        if release >= (2, 1) and len(pinned) > 2:  # their patch numbers agree from 2.1 on
            patch = str(pinned[2])
        elif operator == "<" and any(pinned[2:]):  # an earlier patch of that very series is allowed
            patch = "99"
        else:
            patch = {"==": "*", "<": "0", "<=": "99", ">=": "0"}[operator]
        clauses.append(f"{operator}{release[0]}.{release[1]}.{patch}")
    return ",".join(clauses)


def _plain_clauses(specifier: "SpecifierSet") -> list[tuple[str, str]]:
    """Return operators and versions that allow at least what the specifier does, with only ==, <, <= and >=."""
    clauses = []
    for clause in specifier:
        if clause.operator == "~=":
            clauses += [(">=", clause.version), ("==", clause.version.rpartition(".")[0])]
        elif clause.operator != "!=":
            clauses.append(({"===": "==", ">": ">="}.get(clause.operator, clause.operator), clause.version))
    return clauses


def with_libraries(environment: Environment, build: Build) -> str | None:
    package = environment.package(build.distribution)
    if environment.system == "Windows":  # its wheel has the libraries inside
        return None
    if package and any(line.startswith(("nvidia", "cuda")) for line in package.requires):
        return f"torch=={package.version}"
    return None


def other_builds(default: Release) -> list[Release]:
    """Return the builds of a release that are on PyTorch's index, which labels them from 1.4 on."""
    if default.machine != "x86_64" or older(default.version, "1.4"):
        return []
    return [
        msgspec.structs.replace(
            default,
            cuda=cuda,
            cudnn=None,
            targets=list(targets(default.version, cuda)),
            ptx_cuda=None,
            index=index_label(cuda),
        )
        for cuda in BUILDS.get(short(default.version), ())
        if cuda != default.cuda and (default.version, cuda) not in NEVER_BUILT
    ]


def windows_builds(default: Release) -> list[Release]:
    """Return a release's builds for Windows. The wheel on PyPI is not among them, since it has no CUDA."""
    if default.machine != "x86_64" or older(default.version, FIRST_FOR_WINDOWS):
        return []
    series = short(default.version)
    return [
        Release(
            default.framework,
            default.distribution,
            default.version,
            cuda,
            [python for python in default.pythons if python != LINUX_ONLY_PYTHONS.get(series)],
            targets=list(targets(default.version, cuda)),
            index=index_label(cuda),
            companions=default.companions,
            system="Windows",
            preferred=cuda == default.cuda,  # the companions and other packages are sure to be built for this one
        )
        for cuda in BUILDS.get(series, ())
        if cuda not in LINUX_ONLY_SINCE or older(series, LINUX_ONLY_SINCE[cuda])
    ]


def targets(version: str, cuda: str) -> tuple[str, ...]:
    """Return the machine code of an official x86-64 wheel; empty for one that the table does not have."""
    release, toolkit = numbers(version)[:2], numbers(cuda)[:2]
    if ".".join(map(str, toolkit)) not in BUILDS.get(".".join(map(str, release)), ()):
        return ()
    if toolkit >= (12, 8):
        lowest = 70 if toolkit < (13,) and (2, 8) <= release <= (2, 10) else 75
    elif toolkit >= (12,):
        lowest = 50
    else:
        lowest = 37 if release >= (1, 3) else 35
    since = {80: (11, 0), 86: (11, 1), 90: (11, 8), 100: (12, 8), 120: (12, 8), 75: (10, 0), 70: (9, 0)}
    known = sorted({lowest, 50, 60, *since})
    return tuple(f"sm_{number}" for number in known if number >= lowest and toolkit >= since.get(number, ()))


def _allows_tf32(version: str, has_convolutions: bool, variables: Mapping[str, str]) -> bool:
    """cuDNN may use it from 1.7. So may matrix products until 1.11, and since then only when asked."""
    in_products = older(version, "1.12") or variables.get("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE") == "1"
    return not older(version, "1.7") and (has_convolutions or in_products)


FRAMEWORK = Framework(
    name="torch",
    title="PyTorch",
    folders=("torch",),
    distributions="torch",
    describe=describe,
    forecast=of_torch,
    aliases=("pytorch",),
    related=r"xformers|triton|torch(vision|audio|text|codec)",
    library_folders=("torch/lib",),
    rank=1,
    numpy2_since="2.3",
    runs_collective=True,
    conflicts=conflicts,
    has_test_kernels=True,
    packaging=Packaging(
        own_index=OwnIndex(
            "https://download.pytorch.org/whl",
            "ONGPU_TORCH_INDEX",
            other_builds,
            windows_builds,
            targets,
            has_all_builds,
        ),
        named_as_published=True,
        pins_libraries=True,
        finds_wheels=True,
        c_compiler_since="2",  # through Triton
        with_libraries=with_libraries,
    ),
    extensions=Extensions(
        libraries=("libtorch", "libc10", "c10.dll", "c10_cuda.dll", "torch_cpu.dll", "torch_cuda", "torch_python.dll"),
        core_library=("libc10", "c10.dll"),
        # C++ names in the namespaces c10, at and torch, by g++ and by MSVC, and PyTorch's stable C interface.
        symbols=re.compile(rb"_Z(?:T[VIS])?NK?(?:3c10|2at|5torch)|\?.*@(?:c10|at|torch)@@|aoti_torch_|torch_"),
        file_for_release=re.compile(r"torch[-_]?\d"),
        companions=COMPANIONS,
        companion_for=companion_for,
        versions_for=versions_for,
        build_tool=build_tool,
        gcc_of_headers=gcc_of_headers,
    ),
    variables=Variables(
        architectures=lambda capabilities: {ARCH_LIST: ";".join(capabilities)}, names_capabilities=ARCH_LIST
    ),
    trainer=Trainer(
        "torch",
        "1.2",
        "1.10",
        channels_first=True,
        workloads=("mlp", "cnn", "lenet", "style"),
        allows_tf32=_allows_tf32,
    ),
)
