"""XGBoost is one library with the CUDA runtime inside. Where that finds no GPU, it warns and trains on the CPU."""

from pathlib import Path

from ongpu.formats import fatbin
from ongpu.formats.errors import DamagedError
from ongpu.frameworks._twins import WheelSeries, fitting_wheel, from_conda, of_series
from ongpu.frameworks.base import Blueprint, Edition, Framework, Packaging, Part, Site
from ongpu.model.actions import Manual
from ongpu.model.findings import Remedy
from ongpu.model.installed import Distribution
from ongpu.model.locks import Forecast, LockContents, LockEntry
from ongpu.model.snapshot import Build, Snapshot
from ongpu.model.systems import LINUX, WINDOWS
from ongpu.model.versions import older

LIBRARY = {LINUX: "libxgboost.so", WINDOWS: "xgboost.dll"}
_CONDA_FOLDERS = {LINUX: ("lib",), WINDOWS: ("Library/bin", "Library/mingw-w64/bin")}
GLIBC = "2.28"  # from 2.1, an older system gets a wheel of the same name without CUDA
LAST_RELEASE = "3.5"  # that the table below is known to cover
_ARM = ("x86_64", "aarch64")
_FROM_MAXWELL, _FROM_TURING = "sm_50 sm_60 sm_70 sm_80 sm_90", "sm_75 sm_80 sm_90 sm_100 sm_120 compute_120"
_TO_BLACKWELL = f"{_FROM_MAXWELL} sm_100 sm_120 compute_120"
# The plain name moved to CUDA 12 during 2.1, and to 13 with 3.4. The other names have wheels only for the other major.
PUBLISHED = (
    WheelSeries("xgboost", "3.4", None, "13.3", _FROM_TURING, "3.12", machines=_ARM, has_every_release=True),
    WheelSeries("xgboost-cu12", "3.4", None, "12.9", _FROM_TURING, "3.12", machines=_ARM),
    WheelSeries("xgboost", "3.3", "3.4", "12.9", _FROM_TURING, "3.12", machines=_ARM, has_every_release=True),
    WheelSeries("xgboost", "2.1.4", "3.3", "12.8", _TO_BLACKWELL, "3.8", has_every_release=True),
    WheelSeries("xgboost", "3.1.3", "3.3", "12.9", _FROM_TURING, "3.10", machines=_ARM, has_every_release=True),
    WheelSeries("xgboost-cu13", "3.1", "3.4", "13.0", _FROM_TURING, "3.10", has_every_release=True),
    WheelSeries("xgboost-cu13", "3.1.3", "3.4", "13.0", _FROM_TURING, "3.10", machines=_ARM, has_every_release=True),
    # 2.1.1 has CUDA 11.8 inside, but brings the NCCL of 12.
    WheelSeries("xgboost", "2.1", "2.1.4", "12.0", f"{_FROM_MAXWELL} compute_90", "3.8", has_every_release=True),
    WheelSeries("xgboost", "2.0", "2.1", "11.8", f"{_FROM_MAXWELL} compute_90", "3.8", has_every_release=True),
    # Windows has only the plain name.
    *(
        WheelSeries("xgboost", since, before, release, targets, python, has_every_release=True, system="Windows")
        for since, before, release, targets, python in (
            ("3.4", None, "13.3", _FROM_TURING, "3.12"),
            ("3.3", "3.4", "12.9", _FROM_TURING, "3.12"),
            ("3.2", "3.3", "12.9", _TO_BLACKWELL, "3.10"),
            ("2.1.4", "3.2", "12.5", f"{_FROM_MAXWELL} compute_90", "3.8"),
            ("2.0", "2.1", "11.8", f"{_FROM_MAXWELL} compute_90", "3.8"),
        )
    ),
)


def describe(folder: Path, distribution: Distribution, site: Site) -> Blueprint:
    # In the order of its libpath.py: a wheel's, a checkout's, then conda's.
    name, of_conda = LIBRARY[site.conventions], [site.prefix / own for own in _CONDA_FOLDERS[site.conventions]]
    library = site.first_file([folder / "lib", folder.parent.parent / "lib", *of_conda], name)
    if not library and f"xgboost/lib/{name}" not in distribution.files:
        return Blueprint(None, f"has no {name} in this environment")
    library = library or folder / "lib" / name
    facts = {"origin": "conda"} if library.parent in of_conda else {}
    try:
        with site.target.system.open_library(library) as elf:
            has_kernels = fatbin.SECTION in elf.sections
    except (OSError, DamagedError):  # the examination of this part says what is wrong with it
        return Blueprint(parts=(Part(library, at_import=True),), facts=facts)
    if not has_kernels:
        return Blueprint(False, facts=facts)
    # From 2.1 Linux's wheels open NCCL, from NVIDIA's wheel or else by name, and only for distributed training.
    opens_nccl = site.conventions is LINUX and any(line.startswith("nvidia-nccl") for line in distribution.requires)
    part = Part(library, optional=("libnccl.so.2",) if opens_nccl else (), at_import=True)
    return Blueprint(parts=(part,), preloads="first" if opens_nccl else None, facts=facts)


def gpu_build(snapshot: Snapshot, build: Build) -> Remedy:
    if build.facts.get("origin") == "conda":
        return from_conda(snapshot, "py-xgboost=*=cuda*")
    if older(snapshot.host.glibc, GLIBC):
        text = f'Its wheels with CUDA need glibc {GLIBC}: use "xgboost<2.1", conda-forge\'s build, or a newer system.'
        return Remedy(text, actions=[Manual(text)])
    return fitting_wheel(snapshot, build, FRAMEWORK, PUBLISHED)


def forecast(entry: LockEntry, contents: LockContents) -> Forecast:
    return of_series(entry, contents, PUBLISHED, LAST_RELEASE)


FRAMEWORK = Framework(
    name="xgboost",
    title="XGBoost",
    folders=("xgboost",),
    distributions=r"xgboost(-cpu|-cu\d+)?",
    describe=describe,
    forecast=forecast,
    aliases=("xgb", "py-xgboost", "py-xgboost-gpu"),
    is_library=True,
    role="mostly-cpu",
    gpu_build=gpu_build,
    falls_back_since="2.0",
    checks_card=False,
    has_test_kernels=True,
    packaging=Packaging(editions=(Edition("xgboost"), Edition("xgboost-cu12", "12"), Edition("xgboost-cu13", "13"))),
)
