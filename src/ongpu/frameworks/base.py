"""What the module of a framework or of another GPU library tells the probes, the checks and the planner."""

import fnmatch
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec

from ongpu.catalog import libraries
from ongpu.catalog.builds import Release
from ongpu.model.findings import Finding, Remedy
from ongpu.model.installed import Distribution, Obstacle
from ongpu.model.locks import Forecast, LockContents, LockEntry
from ongpu.model.snapshot import Build, Environment, Snapshot
from ongpu.model.systems import Conventions
from ongpu.model.versions import older
from ongpu.targets import Target
from ongpu.targets.system import PreloadFolders

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

_NONE: Mapping[str, str] = MappingProxyType({})

# How likely it is that the user wants a package on the GPU, when it lies beside others and they have not named it.
# `checks/roles.py` weighs findings by this. A `Framework` has one of the first three, and a `Blueprint` may give an
# installed build one of the last two.
Role = Literal[
    "main",  # that is why it is installed
    "mostly-cpu",  # it is often there for work on the CPU, so its CPU build is no fault, and `setup` leaves it be
    "bundled",  # every install of its framework brings it, so reports do not list it, and its faults are warnings
    "optional",  # the package that brought it can do without it, so its faults are warnings
    "incidental",  # nothing shows that anyone wants its GPU code, so it is not judged
]


class Site(NamedTuple):
    """The packages of one interpreter, and the target through which their files are read."""

    target: Target
    prefix: Path
    python: str  # its version
    paths: list[Path]  # sys.path without the standard library, then editable checkouts
    distributions: list[Distribution]  # in the order that Python finds them
    unread: Sequence[Obstacle] = ()  # each may hide a package
    frameworks: Mapping[str, Build] = MappingProxyType({})  # the installed ones, when a library is described

    @property
    def conventions(self) -> Conventions:
        return self.target.system.conventions

    def get(self, name: str) -> Distribution | None:
        return next((found for found in self.distributions if found.name == name), None)

    def metadata_of(self, distribution: Distribution, name: str) -> str:
        """Return the text of one of its metadata's files, such as INSTALLER, or "" if it has none."""
        return self.target.read(distribution.metadata / name) if distribution.metadata else ""

    def first_file(self, folders: list[Path], *patterns: str) -> Path | None:
        """Return the first match, by order of pattern and then of folder. Only a last part may have wildcards.

        A library is given as on Linux: `libx.so*` also finds x.dll on Windows, and `_C*.so` finds _C.pyd.
        """
        spelled = [own for pattern in patterns for own in self.target.system.file_patterns(pattern)]
        paths = (path for pattern in spelled for folder in folders for path in self._matches(folder / pattern))
        return next(paths, None)

    def _matches(self, pattern: Path) -> list[Path]:
        if not re.search(r"[*?[]", pattern.name):
            return [pattern] if self.target.exists(pattern) else []
        return [pattern.with_name(name) for name in fnmatch.filter(self.target.names(pattern.parent), pattern.name)]


class Part(NamedTuple):
    """A binary that the framework needs."""

    path: Path
    opens: tuple[str, ...] = ()  # what it opens at run time, which its headers do not show. Linux's names will do
    optional: tuple[str, ...] = ()  # the same, where it does without
    lazy: bool = False  # loaded only when its own functions are called
    at_import: bool = False  # without it the import fails, even in a framework that can fall back on the CPU
    native: bool = False  # compiled code loads it, and Python does not; on Windows, their searches differ


class Blueprint(NamedTuple):
    """An installed build, as its own files describe it."""

    gpu: bool | None = True
    remark: str = ""  # why `gpu` is not True; it continues "it ..."
    version: str | None = None  # when the files know better than the metadata
    cuda: str | None = None
    cudnn: str | None = None
    has_cudnn: bool | None = None
    parts: tuple[Part, ...] = ()
    # When its Python code loads NVIDIA's wheels by path: before the loader searches, or once that has failed.
    preloads: Literal["first", "last"] | None = None
    search: PreloadFolders = PreloadFolders()  # other folders in which it looks by itself, before and after the loader
    tools: tuple[str, ...] = ()
    # Under the root, the only toolkits in which it seeks those unless told; None if it also finds NVIDIA's wheels.
    tool_homes: tuple[str, ...] | None = None
    lacks_package: bool = False  # `gpu` is not True because another package was not found
    variants: tuple[str, ...] = ()  # the CUDA releases that it has a binary for, when it picks by its host's
    facts: Mapping[str, str] = _NONE  # what else its own checks need; a snapshot keeps them
    picks_one: bool = False  # it loads whichever of its parts suits the card
    role: Role | None = None  # where this install has another than its module's


FOR_ROCM = "is built for AMD's ROCm"  # a remark
NO_CPU_PATH = "no CPU path"  # a fact of a build without GPU code that cannot run on the CPU either
NVCC_USE = "nvcc"  # a fact of a build with that tool: "at-import", or "seldom" if most of its kernels are prebuilt
NVCC_MIXES = "nvcc mixes"  # another, where it takes a different minor release than its framework's only among these
NVCC_OVERRIDE = "nvcc override"  # and the variable that makes it take any


class Recipe(msgspec.Struct, frozen=True):
    """How a published build is installed."""

    wheels: list[str]  # the build itself first
    needs: tuple[str, ...] = ()  # the families of NVIDIA's libraries that those do not bring
    manual: tuple[str, ...] = ()  # what a person must see to first


def plain_recipe(release: Release) -> Recipe:
    return Recipe([f"{release.distribution}=={release.label}"])


class OwnIndex(msgspec.Struct, frozen=True):
    """A package index of the framework's own, with a folder for each CUDA release."""

    url: str
    variable: str  # names a mirror
    builds_of: Callable[[Release], list[Release]]  # the other builds of a default wheel's release
    windows_builds_of: Callable[[Release], list[Release]] = lambda default: []  # given its default wheel for Linux
    targets: Callable[[str, str], tuple[str, ...]] = lambda version, cuda: ()  # of a build there, for x86-64
    has_all_builds: Callable[[str], bool] = lambda address: False  # a page that lists those for every CUDA


class Pairing(msgspec.Struct, frozen=True):
    """A release of a framework that stands on another, and the releases of that one which it was made for."""

    wheels: list[str]
    base: str  # a version specifier


class Edition(msgspec.Struct, frozen=True):
    """A name under which a library's GPU build is published, at whatever version."""

    distribution: str
    cuda: str | None = None  # its major; None if that goes by the release, and is read from the wheel
    extras: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()  # the families of NVIDIA's libraries that it does not bring
    source: bool = False  # it is compiled when installed, with the library's `build_variables`
    versions: str = ""  # a specifier, where not every release will do
    imports: tuple[str, ...] = ()  # the packages that it needs and does not require


class Packaging(msgspec.Struct, frozen=True):
    """How a framework is published, for `setup` and `fix`."""

    recipe: Callable[[Release], Recipe] = plain_recipe
    releases: Sequence[Release] = ()  # oldest first; by default, its rows in catalog/builds.json
    own_index: OwnIndex | None = None
    named_as_published: bool = False  # installing its plain name gets the distribution that has its releases
    other_packages: str = ""  # a pattern for those of its aliases and distributions that no release can replace
    pins_libraries: bool = False  # its requirements name the exact NVIDIA wheels
    finds_wheels: bool = False  # it finds all of NVIDIA's wheels without help
    # A requirement that brings all the NVIDIA libraries of an installed build, where there is one.
    with_libraries: Callable[[Environment, Build], str | None] = lambda environment, build: None
    # For one that stands on another: the newest release that the specifier accepts, or None.
    pairing: Callable[["SpecifierSet"], Pairing | None] = lambda specifier: None
    editions: tuple[Edition, ...] = ()  # of a library, in place of releases: `setup` takes the first that fits
    c_compiler_since: str | None = None  # from this release on, it or what it brings calls one at run time
    linux_only: bool = False  # no GPU build of it is published for native Windows
    last_for_windows: str | None = None  # the last series of releases that had one
    on_windows: str = ""  # what can be used there in its place, as a sentence
    searches_path: bool = False  # on Windows it finds DLLs on PATH, which Python 3.8 and later do not do for it

    def has_none_for_windows(self, version: str) -> bool:
        """Return whether this version is known to have no GPU build for native Windows."""
        return self.linux_only or older(self.last_for_windows, version)


class BuildTool(msgspec.Struct, frozen=True):
    """What a framework's own tool for compiling extensions insists on."""

    oldest_gcc: int
    targets: tuple[str, ...]  # all that it knows, if it refuses others
    libraries: tuple[str, ...]  # the families of NVIDIA's whose headers its own include


class Extensions(msgspec.Struct, frozen=True):
    """How other packages are compiled against a framework."""

    libraries: tuple[str, ...]  # the starts of the names of its libraries that they link
    core_library: str | tuple[str, ...]  # a package that brings this one has its own copy, and is no extension
    symbols: re.Pattern[bytes]  # the starts of the symbols that they take from those
    file_for_release: re.Pattern[str]  # in the name of a binary that is meant for one release of it
    # Released in step with it, each with a function that needs the GPU build, or with "".
    companions: Mapping[str, str] = _NONE
    # The requirement for a companion that goes with a version of the framework.
    companion_for: Callable[[str, str], str] = lambda name, version: name
    # The framework's versions that go with those of a companion, as a specifier.
    versions_for: Callable[[str, "SpecifierSet"], str] = lambda name, specifier: ""
    build_tool: Callable[[Target, Path], BuildTool] | None = None  # reads it under the site-packages that has it
    gcc_of_headers: Callable[[Site], str | None] = lambda site: None  # they stop with an error under an older GCC


class Variables(msgspec.Struct, frozen=True):
    """The environment variables through which a framework is steered."""

    read: tuple[str, ...] = ()  # those that a snapshot keeps
    grow_memory: Mapping[str, str] = _NONE  # so that it takes GPU memory only as it needs it
    thread_counts: tuple[str, ...] = ()  # those that set how many CPU threads it starts
    cpu_only: Mapping[str, str] = _NONE
    cap_memory: Callable[[float], Mapping[str, str | None]] = lambda fraction: _NONE  # None unsets one
    # Those that make a build from source compile for these compute capabilities, such as 8.6.
    architectures: Callable[[Sequence[str]], Mapping[str, str]] = lambda capabilities: _NONE
    names_capabilities: str = ""  # the one of those in which users list them so


class Trainer(msgspec.Struct, frozen=True):
    """Its worker for `ongpu bench`."""

    script: str  # workers/bench/train_*.py
    since: str
    halves_since: str | None = None  # mixed precision
    channels_first: bool = False
    workloads: tuple[str, ...] = ("mlp", "cnn", "lenet")
    # Whether it lets fp32 work use TF32, given its version, whether the network has convolutions, and the variables.
    allows_tf32: Callable[[str, bool, Mapping[str, str]], bool] | None = None


class Framework(msgspec.Struct, frozen=True):
    name: str
    title: str
    folders: tuple[str, ...]  # what it installs at the top of site-packages; the first is what one imports
    distributions: str  # a pattern for the names under which it is published
    # Reads an installed build, given the folder that one imports, its distribution, and the site that it lies in.
    # Without it, or where it returns None, a library is judged from its binaries like any other package.
    describe: Callable[[Path, Distribution, Site], Blueprint | None] | None = None
    # Describes a distribution of it that a lock file names, or returns None for one that has none of its files.
    # Without it, only the name and the label count, and the verdict is at best unknown.
    forecast: Callable[[LockEntry, LockContents], Forecast | None] | None = None
    read_facts: Callable[[Distribution, Site], Mapping[str, str]] | None = None  # for one that is judged so
    aliases: tuple[str, ...] = ()  # what else users call it
    applications: tuple[str, ...] = ()  # other packages, whose GPU work is all this one's; they name it too
    parts: str = ""  # a pattern for the other distributions that it is made of
    related: str = ""  # a pattern for other distributions whose versions bear on it
    link_folder: str | None = None  # under site-packages, where it would find a name without a version: libcudnn.so
    library_folders: tuple[str, ...] = ()  # under site-packages, where it may bundle NVIDIA's libraries
    rank: int = 99  # its place in reports, and in bench's choice

    # A library has no catalogue of releases, and its GPU build does not make a framework's CPU build harmless.
    is_library: bool = False
    extends: str | None = None  # the framework that it imports before it loads its own binaries
    # For an application that pins the framework which it extends: the first release to do so. The two move together.
    leads_since: str | None = None
    role: Role = "main"
    ships_kernels: bool = True  # False if it compiles them all, so that a build without CUDA binaries is in order
    # How to get a library's GPU build, in place of its CPU build or of one that does not fit the machine.
    gpu_build: Callable[[Snapshot, Build], Remedy] | None = None
    build_variables: Mapping[str, str] = _NONE  # what a build from source must be told, to use CUDA
    # The same for older releases, by the first release that no longer takes them, oldest first.
    older_build_variables: Mapping[str, Mapping[str, str]] = MappingProxyType({})
    source_links: tuple[str, ...] = ("cudart", "cublas")  # the families that a build from source will load
    seeks_nvcc: Literal["on-path", "anywhere"] | None = None  # for one that calls it at run time
    newest_nvcc: Callable[[str], str | None] = lambda version: None  # the last CUDA major that can compile a release

    numpy2_since: str | None = None  # the first release built against NumPy 2
    plain_stack_since: str | None = None  # the first release that asks for no executable stack
    falls_back_since: str | None = None  # from here on, it runs on the CPU where it used to fail
    checks_card: bool = True  # False if it falls back only where CUDA does not start, and fails without kernels
    compiles_all_but: str | None = None  # it compiles its kernels at run time, except those of these functions
    borrows_libraries: bool = False  # it is commonly left to use those that another package has loaded
    opens_libraries: bool = False  # it opens NVIDIA's by name, requires none of them, and fails without
    stands_on: str | None = None  # the framework that does its GPU work
    cpu_stand_in: str | None = None  # the title of the package that runs its code without a GPU
    has_test_kernels: bool = False  # workers/verify.py has a `run_` function for it, or workers/trials a script
    can_be_tried: Callable[[Build], bool] = lambda build: True  # False for a build that those kernels do not suit
    has_cpu_kernels: Callable[[Build], bool] = lambda build: True  # so that `verify --device cpu` can try it
    runs_collective: bool = False  # `verify --collective` runs in it
    # What a program can do so that this build loads NVIDIA's wheels, as in "call `x()`", or None.
    loads_wheels_on: Callable[[Build], str | None] = lambda build: None

    # Its own checks. Conflicts between packages come first, and one that replaces the build ends its examination.
    conflicts: Callable[[Environment, Build], list[Finding]] = lambda environment, build: []
    check: Callable[[Snapshot, Build], list[Finding]] = lambda snapshot, build: []
    check_when_named: Callable[[Snapshot, Build], list[Finding]] | None = None  # a fuller one, in place of `check`

    packaging: Packaging = Packaging()
    extensions: Extensions | None = None
    variables: Variables = Variables()
    trainer: Trainer | None = None

    def publishes(self, distribution: str) -> bool:
        return re.fullmatch(self.distributions, distribution) is not None

    def includes(self, distribution: str) -> bool:
        """Return whether a distribution is the framework or one of its parts."""
        return self.publishes(distribution) or re.fullmatch(self.parts, distribution) is not None

    def is_affected_by(self, distribution: str) -> bool:
        """Return whether a distribution is the framework, a part of it, or one whose version bears on it."""
        return self.includes(distribution) or re.fullmatch(self.related, distribution) is not None

    @property
    def companions(self) -> Mapping[str, str]:
        return self.extensions.companions if self.extensions else _NONE


def parts_opening(paths: Sequence[Path | None], opens: Sequence[str | None]) -> tuple[Part, ...]:
    """Return a part for each path that was found. The first of them opens these libraries."""
    parts = [Part(path) for path in paths if path]
    if parts:
        parts[0] = parts[0]._replace(opens=tuple(filter(None, opens)))
    return tuple(parts)


def links_rocm(needed: Sequence[str]) -> bool:
    """Return whether a binary that needs these libraries is built for AMD's cards."""
    return any(name.removeprefix("lib").startswith("amdhip64") for name in needed)


def assigned(text: str, name: str) -> str | None:
    """Return the quoted version that a Python or C source gives to a name."""
    match = re.search(rf"""\b{name}\b['"]?(?:: [\w\[\] |]+)?[ =:,]+['"](\d[\w.+]*)['"]""", text)
    return match[1] if match else None


def wheel_floors(distribution: Distribution) -> dict[str, str]:
    """Return the oldest version of each NVIDIA wheel that a distribution accepts, extras included, by wheel stem."""
    floors: dict[str, str] = {}
    for requirement in (line for line in distribution.requires if line.startswith("nvidia")):
        match = re.match(r"([\w.-]+)[^;]*?[>=~]=\s*(\d+(?:\.\d+)*)", requirement)
        if match and (stem := libraries.wheel_stem(match[1].lower().replace("_", "-"))):
            floors.setdefault(stem, match[2])
    return floors
