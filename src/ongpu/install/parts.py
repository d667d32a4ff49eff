"""What has to be installed for a build to work: wheels, conda-forge packages, and what only a person can fetch."""

from dataclasses import dataclass, field

from ongpu.catalog import cuda, libraries
from ongpu.catalog.builds import Release
from ongpu.frameworks import FRAMEWORKS
from ongpu.install.choose import Platform
from ongpu.install.indexes import Index
from ongpu.model.systems import LINUX, WINDOWS, Conventions, conventions_of
from ongpu.model.versions import numbers, older, short

ARCHIVE = "https://developer.nvidia.com/cuda-toolkit-archive"
# The releases of conda-forge's cudatoolkit, and its cuDNN for each. cuDNN's builds for 11 serve every 11.x.
_CONDA_TOOLKITS = ("9.2", "10.0", "10.1", "10.2", "11.0", "11.1", "11.2", "11.3", "11.5", "11.6", "11.7", "11.8")
_OLDEST_CONDA_CUDNN = "7.6.5"
_LINUX_ONLY = ("nccl", "cufile", "nvshmem")
_USUAL_LIBRARIES = ("cudart", "cublas", "cufft", "curand", "cusolver", "cusparse", "nvrtc", "cudnn")


@dataclass
class Parts:
    wheels: list[str] = field(default_factory=list)
    conda: list[str] = field(default_factory=list)
    manual: list[str] = field(default_factory=list)
    index: Index | None = None
    library_folders: list[str] = field(default_factory=list)  # under site-packages, once the wheels are installed
    pages: list[str] = field(default_factory=list)  # of a project's own indexes, one for each package that it locks

    def add(self, other: "Parts") -> None:
        self.wheels = list(dict.fromkeys(self.wheels + other.wheels))
        self.conda = list(dict.fromkeys(self.conda + other.conda))
        self.manual = list(dict.fromkeys(self.manual + other.manual))
        self.library_folders = list(dict.fromkeys(self.library_folders + other.library_folders))
        self.pages = list(dict.fromkeys(self.pages + other.pages))
        self.index = self.index or other.index


def for_release(release: Release, platform: Platform, python: str) -> Parts:
    framework, system = FRAMEWORKS[release.framework], conventions_of(release.system)
    recipe = framework.packaging.recipe(release)
    parts = Parts(list(recipe.wheels), index=Index(release.framework, release.index) if release.index else None)
    if not framework.packaging.finds_wheels:
        parts.library_folders = wheel_folders(release.cuda, _USUAL_LIBRARIES, system)
    if older(release.version, framework.numpy2_since) and not older(python, "3.9"):  # NumPy 2 starts at Python 3.9
        parts.wheels.append("numpy<2")
    if recipe.needs:
        parts.add(for_libraries(release.cuda, release.cudnn, recipe.needs, system))
    parts.manual += recipe.manual
    # One that does not pin its cuDNN would accept a release that has dropped this card.
    if not framework.packaging.pins_libraries and release.cudnn and numbers(release.cuda) >= (12,):
        parts.wheels += cudnn_cap(release.cuda, release.cudnn, platform)
    return parts


def cudnn_cap(release: str, cudnn: str, platform: Platform) -> list[str]:
    """Return a pin on the last cuDNN of that major which supports every card, if the newest does not."""
    limits = [last for offer in platform.offers if (last := cuda.last_cudnn_for(offer.capability))]
    last = min(limits, key=numbers, default=None)
    if not last or numbers(last)[:1] != numbers(cudnn)[:1] or len(numbers(last)) < 4:
        return []
    return [f"{libraries.wheel('cudnn', release)}=={last}"]


def wheel_folders(release: str, keys: tuple[str, ...], system: Conventions = LINUX) -> list[str]:
    """Return where NVIDIA's wheels put these families of libraries, under site-packages."""
    if older(release, system.wheels_since):  # we take those from conda-forge
        return []
    return list(dict.fromkeys(filter(None, (libraries.wheel_folder(key, release, system) for key in keys))))


def toolkit_by_hand(release: str) -> str:
    return f"Install CUDA {short(release)} from {ARCHIVE}"


def for_libraries(release: str, cudnn: str | None, keys: tuple[str, ...], system: Conventions = LINUX) -> Parts:
    """Return what brings these families of libraries for a CUDA release."""
    if system is WINDOWS:
        keys = tuple(key for key in keys if key not in _LINUX_ONLY)
    parts, toolkit = Parts(), [key for key in keys if key != "cudnn"]
    cudnn = cudnn if "cudnn" in keys else None
    if not older(release, system.wheels_since):
        parts.library_folders = wheel_folders(release, keys, system)
        for key in toolkit:
            name, file = libraries.wheel(key, release), libraries.file_name(key, release)
            # From CUDA 13 the wheels' names no longer say which major they are for.
            pin = f"=={libraries.suffix(file)}.*" if file and name and "-cu1" not in name else ""
            parts.add(
                Parts([name + pin]) if name else Parts(manual=[f"Install {libraries.FAMILIES[key].title} from NVIDIA"])
            )
        if cudnn:
            parts.wheels.append(f"{libraries.wheel('cudnn', release)}>={cudnn},<{numbers(cudnn)[0] + 1}")
        return parts
    release = "11.8" if release == "11" else short(release)
    on_conda = release in _CONDA_TOOLKITS
    if "nccl" in toolkit:  # which is no part of the toolkit
        toolkit.remove("nccl")
        name = libraries.wheel("nccl", release) if numbers(release) >= (11,) else None
        parts.add(Parts([name]) if name else Parts(manual=[f"Install NCCL for CUDA {release} from NVIDIA"]))
    if toolkit:
        parts.add(Parts(conda=[f"cudatoolkit={release}"]) if on_conda else Parts(manual=[toolkit_by_hand(release)]))
    if cudnn and on_conda and not older(short(cudnn, 1), _OLDEST_CONDA_CUDNN):
        parts.add(Parts(conda=[f"cudatoolkit={release}", f"cudnn>={short(cudnn)},<{numbers(cudnn)[0] + 1}"]))
        if system is WINDOWS and short(cudnn, 1) == "8":  # its older releases link zlibwapi.dll, and do not bring it
            parts.conda.append("libzlib-wapi")
    elif cudnn:
        parts.manual.append(
            f"Install cuDNN {short(cudnn)} for CUDA {release} from https://developer.nvidia.com/rdp/cudnn-archive"
        )
    return parts
