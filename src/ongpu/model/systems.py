"""What checks and plans must know of an operating system. How its files are read is in `targets`."""

from typing import Literal

import msgspec


class Conventions(msgspec.Struct, frozen=True):
    name: str  # as platform.system() gives it
    library_path: Literal["LD_LIBRARY_PATH", "PATH"]  # the variable that lists the user's folders of libraries
    library_folder: str  # in one of NVIDIA's wheels
    conda_library_folder: str  # in a conda environment
    toolkit_folder: str  # in the CUDA Toolkit
    cuda_driver: str  # what its users call the driver's library
    as_root: tuple[str, ...]  # starts a command that needs root. Windows has a terminal for administrators instead
    kernel_log: tuple[str, ...]  # the command that shows the driver's errors
    resets_cards: bool  # nvidia-smi can, with no reboot
    finding_a_package: str  # continues advice about a library that is not NVIDIA's
    wheels_since: str = "12"  # from this CUDA on, libraries come from NVIDIA's wheels, and before it from conda-forge
    no_root_needed: str = "no root needed"


LINUX = Conventions(
    name="Linux",
    library_path="LD_LIBRARY_PATH",
    library_folder="lib",
    conda_library_folder="lib",
    toolkit_folder="lib64",
    cuda_driver="libcuda",
    as_root=("sudo",),
    kernel_log=("sudo", "dmesg", "--level=err,warn"),
    resets_cards=True,
    finding_a_package="`apt-file search` or `dnf provides` names it",
)
WINDOWS = Conventions(
    name="Windows",
    library_path="PATH",
    library_folder="bin",
    conda_library_folder="Library/bin",
    toolkit_folder="bin",
    cuda_driver="nvcuda.dll",
    as_root=(),
    kernel_log=("eventvwr", "/c:System"),
    resets_cards=False,
    finding_a_package="the package's own installation notes name it",
    wheels_since="11.2",  # the wheels for CUDA 11 are of 11.8, whose files have the names of 11.2's
    no_root_needed="no administrator needed",
)
X86_64 = ("x86_64", "AMD64")  # what Linux and Windows call that processor
SYSTEMS = {system.name: system for system in (LINUX, WINDOWS)}  # those whose driver and binaries ongpu examines


def conventions_of(system: str) -> Conventions:
    return SYSTEMS.get(system, LINUX)


def conda_platform(system: str, machine: str) -> str:
    """Return conda's name for a system on a processor, such as `linux-64`."""
    return f"{'win' if system == 'Windows' else 'linux'}-{'64' if machine in X86_64 else machine}"
