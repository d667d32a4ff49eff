"""The facts that probes gather and checks judge. None always means unknown or not there, never 0.

Users store these records. A new field needs a default; any other change needs a new VERSION and a migration.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from ongpu.model.systems import Conventions, conventions_of
from ongpu.model.versions import short

VERSION = 1
OWN_FOLDER = ".ongpu"  # in an environment: the journals of `fix`, and toolkits from conda-forge
JOURNAL = "journal.json"  # in each OWN_FOLDER/fix-*
SETUP_UNFINISHED = "setup-unfinished"  # an empty file in OWN_FOLDER, until `setup` has made the whole environment
Unfinished = Literal["fix", "setup"]
Vendor = Literal["AMD", "Intel", "Apple"]  # of a GPU that is not NVIDIA's
Number = Annotated[str, Meta(pattern=r"^\d{1,9}(\.\d{1,9})*$")]
Capability = Annotated[str, Meta(pattern=r"^\d{1,3}\.\d$")]
Architecture = Annotated[str, Meta(pattern=r"^(sm|compute)_\d{2,4}[af]?$")]
Count = Annotated[int, Meta(ge=0, le=2**40)]
CopyPlace = Literal["wheel", "environment", "LD_LIBRARY_PATH", "PATH", "system", "toolkit"]
ToolPlace = Literal["PATH", "wheel", "environment", "variable", "default", "toolkit"]
# A "file" or a "link" lies where NVIDIA's container runtime mounts the host's driver.
DriverPlace = Literal["LD_LIBRARY_PATH", "file", "link", "ld.so.conf", "compat"]
# Why a card's clocks are below their highest. `hardware` comes with the last two, and alone on old drivers.
ClockLimit = Literal["idle", "power-cap", "software-thermal", "hardware", "hardware-thermal", "power-brake"]


class Facts(Struct, frozen=True, omit_defaults=True):
    pass


class PciCard(Facts, frozen=True):
    device_id: str  # four hex digits
    bound_to: str | None = None  # the kernel driver that holds it
    problem: Count | None = None  # the code in Windows' Device Manager


class Host(Facts, frozen=True):
    system: str = "Linux"
    machine: str = "x86_64"
    kernel: str = ""
    distribution: str = ""
    family: list[str] = []  # ID and ID_LIKE of os-release
    release: str = ""
    glibc: str | None = None
    container: bool = False
    wsl: int | None = None  # 1 or 2
    secure_boot: bool | None = None
    pci: list[PciCard] | None = None  # NVIDIA display and 3D controllers
    other_gpus: list[Vendor] = []  # the makers of the GPUs on the PCI bus, where none is NVIDIA's
    module_version: str | None = None  # of the loaded kernel module
    module_open: bool | None = None
    module_installed: bool | None = None  # for the running kernel
    locked_devices: list[str] = []  # device nodes that this user may not open
    variables: dict[str, str] = {}
    ec2: bool = False
    instance_type: str | None = None  # of EC2; the old Xen types do not tell theirs
    slurm_job: Literal["with-gpus", "without-gpus"] | None = None


class Health(Facts, frozen=True):
    """What NVML says of a card's condition."""

    link_width: Count | None = None  # PCIe lanes now; None also where PCIe is not the way to the CPU
    max_link_width: Count | None = None  # with this card in this slot
    celsius: Count | None = None
    clock_limits: list[ClockLimit] | None = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    retirement_pending: bool | None = None  # of memory pages, which is what cards before Ampere do
    recovery: Literal["none", "reset", "reset-when-idle", "reboot", "imex"] | None = None
    fabric: Literal["ok", "slow", "waiting", "failed"] | None = None


class Card(Facts, frozen=True):
    name: str
    capability: Capability | None = None
    ordinal: Count | None = None  # as CUDA numbers it; None when CUDA does not list it
    memory_mib: Count | None = None
    used_mib: Count | None = None
    mode: Literal["shared", "exclusive", "prohibited"] | None = None
    processes: Count | None = None
    mig: bool | None = None
    ecc_errors: Count | None = None  # uncorrected, since the driver was loaded
    index: Count | None = None  # as nvidia-smi numbers it
    mps: bool | None = None  # True: only MPS holds it, and shares it out
    persistent: bool | None = None
    health: Health | None = None
    instance_type: str | None = None  # of EC2, where that was named in place of the card


class Answer(Facts, frozen=True):
    """How one of the driver's two libraries answered."""

    state: Literal["ok", "absent", "failed", "hung", "crashed", "unasked"] = "unasked"
    error: int | None = None
    detail: str = ""
    path: str | None = None
    file_version: str | None = None


class Driver(Facts, frozen=True):
    version: Number | None = None
    cuda: Number | None = None  # the highest version that it supports, not an installed toolkit
    libcuda: Answer = Answer()
    nvml: Answer = Answer()
    cards: list[Card] = []
    assumed: bool = False  # named by --gpu and --driver, not seen
    compat_cuda: Number | None = None  # what an image's forward-compatibility package raises `cuda` to

    @property
    def highest_cuda(self) -> str | None:
        """Return the newest CUDA that programs can use here."""
        return self.compat_cuda or self.cuda

    @property
    def offered_cards(self) -> list[Card]:
        """Return the cards that CUDA offers; if it offers none, all that are known."""
        return [card for card in self.cards if card.ordinal is not None] or self.cards


# The routes to a library that checks and remedies tell apart. Reports show them.
SYSTEM_LIBRARIES, BY_LD_PRELOAD, BY_RUNPATH = "the system's libraries", "LD_PRELOAD", "RUNPATH"


class Library(Facts, frozen=True):
    """A library that a binary links or opens, and the file that the loader picks for it."""

    name: str
    needed_by: str
    path: str | None = None
    route: str | None = None  # why that file: RPATH, LD_LIBRARY_PATH, ...
    version: str | None = None
    optional: bool = False
    stub: bool = False


class Flaw(Facts, frozen=True):
    """Why a file that is there will not load."""

    kind: Literal["damaged", "unreadable", "symbol", "symbol-version"]
    path: str
    detail: str  # for damage, any particulars follow a colon
    provider: str | None = None  # the file that should have had the symbol

    @property
    def in_brief(self) -> str:
        return self.detail.partition(":")[0]


class Binary(Facts, frozen=True):
    path: str
    targets: list[Architecture] = []  # what it mostly holds
    ptx_cuda: Number | None = None
    containers: Count = 0
    libraries: list[Library] = []  # NVIDIA's, and any other that is missing
    flaws: list[Flaw] = []
    searched: list[str] = []  # existing folders where a missing library was sought
    lazy: bool = False  # the rest of the framework works without it
    at_import: bool = False  # without it the import fails, even in a framework that can fall back on the CPU
    code_cuda: Number | None = None  # the CUDA major that made its machine code, where that shows
    executable_stack: str | None = None  # a file that it loads which asks for one, where glibc refuses that


class Source(Facts, frozen=True):
    """What a package was compiled from."""

    kind: Literal["index", "url", "editable", "gone"]
    location: str = ""  # a URL as pip takes it; the folder of an editable install, or of a source that is gone


class Build(Facts, frozen=True):
    """An installed framework, or another package with CUDA code."""

    name: str
    title: str
    version: str
    distribution: str
    framework: bool = False  # a framework needs all its binaries; another package, any one
    gpu: bool | None = True
    remark: str = ""  # why `gpu` is False or None
    cuda: Number | None = None
    cudnn: Number | None = None  # the oldest that it accepts
    has_cudnn: bool | None = None  # False: built without it
    binaries: list[Binary] = []
    modules: list[str] = []  # what one imports
    hosts: list[str] = []  # the frameworks that it is an extension of
    variants: list[Number] = []  # the CUDA releases that it has a binary for, when it picks by its host's
    tools: list[str] = []  # what it needs of the CUDA toolkit at run time
    tool_homes: list[str] | None = None  # the only toolkits in which it seeks those; None for the usual places
    toolchain: str | None = None  # the toolkit that `fix` has arranged for it to compile with
    source: Source | None = None  # None if it came ready-made
    described: bool = False  # a library whose module has chosen the binaries, so that it needs them all too
    incidental: bool = False  # nothing shows that anyone wants its GPU code: beside other builds it is not judged
    facts: dict[str, str] = {}  # what its module has read for its own checks
    optional: bool = False  # its Python code goes on without its binaries, if they fail to load
    namesake: str | None = None  # the file or folder that Python imports in its place
    compiles_ptx: bool = False  # it asks NVRTC for PTX and never for machine code
    for_numpy1: bool = False  # its binaries refuse the NumPy 2 that is installed

    @property
    def needs_all_binaries(self) -> bool:
        return self.framework or self.described

    @property
    def label(self) -> str:
        return f"{self.title} {self.version}".strip()

    @property
    def libraries(self) -> list[Library]:
        return [library for binary in self.binaries for library in binary.libraries]

    @property
    def flaws(self) -> list[Flaw]:
        return [flaw for binary in self.binaries for flaw in binary.flaws]


class Copy(Facts, frozen=True):
    """An NVIDIA library on this machine, whether or not anything loads it."""

    name: str
    path: str
    place: CopyPlace
    version: str | None = None


class Tool(Facts, frozen=True):
    name: str  # nvcc, ptxas or libdevice
    path: str
    place: ToolPlace
    version: Number | None = None  # of an nvcc, where a build calls one
    msvc_limits: tuple[Number, ...] = ()  # on Windows, the oldest and the newest MSVC that its headers accept


class Msvc(Facts, frozen=True):
    """One of Visual Studio's C++ toolsets, which nvcc needs on Windows."""

    version: Number  # as its folder has it: 14.44.35207
    compiler: str  # its cl.exe for x64
    oldest_cuda: Number | None = None  # that its standard library accepts
    on_path: bool = False


class HostCompiler(Facts, frozen=True):
    """The C++ compiler that nvcc finds on Linux."""

    path: str | None = None
    gcc: Number | None = None  # its release, if it is GCC
    oldest_gcc: Number | None = None  # that the headers of the framework with extensions accept
    lacks_python_headers: bool = False


class Package(Facts, frozen=True):
    name: str
    version: str
    location: str = ""
    requires: list[str] = []  # only what concerns another package in the snapshot, or one of NVIDIA's wheels
    shadowed: bool = False  # an earlier folder on sys.path has it too
    missing: list[str] = []  # the libraries that its installer recorded and that are gone, relative to `location`


class Overlap(Facts, frozen=True):
    """Distributions that wrote different files to one path."""

    path: str
    owners: list[str]  # name==version
    on_disk: str | None = None  # whose file it is now


class DriverCopy(Facts, frozen=True):
    """One of the driver's libraries inside an image."""

    name: str
    path: str
    place: DriverPlace
    version: Number | None = None
    stub: bool = False  # or an empty file
    compat: bool = False  # of NVIDIA's forward-compatibility package


class Image(Facts, frozen=True):
    """The container image that an environment lies in. The snapshot's host is then the image's system."""

    name: str
    has_variables: bool = True  # False for bare files
    musl: bool = False
    pythons: list[str] = []
    requirements: dict[str, str] = {}  # the NVIDIA_REQUIRE_ variables that are in force
    driver_copies: list[DriverCopy] = []
    machine: Host | None = None  # the one whose driver was asked


class Environment(Facts, frozen=True):
    python: str
    version: str
    prefix: str = ""
    kind: Literal["venv", "uv", "conda", "system"] = "system"
    chosen: str = ""  # why this interpreter
    managed: bool = False  # the distribution's own Python
    has_pip: bool = True
    sites: list[str] = []  # where its own packages are installed: pure ones, then compiled ones if that differs
    packages: list[Package] = []
    overlaps: list[Overlap] = []
    builds: list[Build] = []
    copies: list[Copy] = []
    tools: list[Tool] = []
    unknown: list[str] = []
    # Why some paths could not be searched for "packages", "libraries" or "tools". It matters when one is not found.
    unread: dict[str, list[str]] = {}
    unfinished: list[Unfinished] = []  # the commands that have begun to change it, and have not ended
    gpu_extras: dict[str, str] = {}  # where there is no build: what each package lacks to use the GPU
    cpu_builds: list[str] = []  # packages with no CUDA code that also have a GPU build, other than those in `builds`
    system: str = "Linux"  # the host's
    portable: bool = False  # Windows' embedded Python, whose `._pth` file decides where it looks for packages
    msvcs: list[Msvc] | None = None  # on Windows, where a build calls nvcc; the one on PATH, then the newest
    host_compiler: HostCompiler | None = None  # on Linux, where a build calls nvcc
    image: Image | None = None
    kernel_python: str = ""  # of the notebook that ran ongpu, if that is another environment and none was named
    synced_by: str = ""  # where there is a build: the manager that keeps it to a project's lock

    @property
    def conventions(self) -> Conventions:
        return conventions_of(self.system)

    @property
    def site_folders(self) -> list[str]:
        """Return `sites`, or the usual place for a snapshot that does not have them."""
        return self.sites or [f"{self.prefix}/lib/python{short(self.version)}/site-packages"]

    @property
    def other_pythons(self) -> list[str]:
        """Return the interpreters of its image, other than this environment's."""
        if not self.image or not self.python:
            return []
        own = ("/usr/bin/", "/bin/") if self.prefix == "/usr" else f"{self.prefix}/bin/"
        return [python for python in self.image.pythons if python != self.python and not python.startswith(own)]

    def package(self, name: str) -> Package | None:
        return next((package for package in self.packages if package.name == name), None)

    def pin(self, build: Build) -> str:
        """Return the requirement that the installed build meets. Its files may give a version that no index has."""
        package = self.package(build.distribution)
        return f"{build.distribution}=={package.version if package else build.version}"

    def build(self, name: str) -> Build | None:
        return next((build for build in self.builds if build.name == name), None)


class Snapshot(Struct, frozen=True):
    version: int
    host: Host
    driver: Driver
    environment: Environment

    @property
    def program_variables(self) -> dict[str, str]:
        """Return the variables that a program will get. This machine's say nothing of an assumed one; an image's do."""
        return {} if self.driver.assumed and not self.environment.image else self.host.variables
