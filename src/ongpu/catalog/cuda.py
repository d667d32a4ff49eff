"""CUDA releases, the drivers that run them and the cards that they support."""

from functools import lru_cache

import msgspec

from ongpu.model.fit import Needs, Offer, driver_floor
from ongpu.model.versions import numbers, older

# The Linux driver branch that came with each release, from the table "CUDA Toolkit and Corresponding Driver
# Versions" in https://docs.nvidia.com/cuda/cuda-toolkit-release-notes/. 12.7 had a driver and no toolkit.
# From 13.3, the rows follow the CUDA of each driver's compatibility package, in the manifests under
# https://developer.download.nvidia.com/compute/nvidia-driver/redist/, and for 615 the header of its nvidia-smi.
DRIVERS = {
    "7.0": "346", "7.5": "352", "8.0": "367", "9.0": "384", "9.1": "387", "9.2": "396",
    "10.0": "410", "10.1": "418", "10.2": "440",
    "11.0": "450", "11.1": "455", "11.2": "460", "11.3": "465", "11.4": "470", "11.5": "495",
    "11.6": "510", "11.7": "515", "11.8": "520",
    "12.0": "525", "12.1": "530", "12.2": "535", "12.3": "545", "12.4": "550", "12.5": "555",
    "12.6": "560", "12.7": "565", "12.8": "570", "12.9": "575",
    "13.0": "580", "13.1": "590", "13.2": "595", "13.3": "610", "13.4": "615", "13.5": "620",
}  # fmt: skip
# Windows' drivers count on from those branches. From the same notes, and cuDNN's support matrix for 11 and 12.
_WINDOWS_FLOORS = {
    "346": "347.62", "352": "353.66", "367": "369.30", "384": "385.54", "387": "391.29", "396": "397.44",
    "410": "411.31", "418": "418.96", "440": "441.22", "450": "452.39", "525": "527.41",
}  # fmt: skip
_NEWEST_CUDA = max(DRIVERS, key=numbers)
# Recent branches are at least five apart, so a number this far above the last is of an unknown one.
_FIRST_UNKNOWN_DRIVER = str(int(DRIVERS[_NEWEST_CUDA]) + 5)

# The oldest card of each CUDA major, from the "Deprecated or Dropped Features" of the same release notes.
LOWEST_CARD = {7: "2.0", 8: "2.0", 9: "3.0", 10: "3.0", 11: "3.5", 12: "5.0", 13: "7.5"}


class CudnnCut(msgspec.Struct, frozen=True):
    """A release of cuDNN that dropped old cards."""

    first: str
    lowest_card: str  # from that release on
    last_before: str


# Newest first, from NVIDIA's cuDNN support matrix.
CUDNN_CUTS = (CudnnCut("9.11", "7.5", "9.10.2.21"), CudnnCut("9.0", "5.0", "8.9"))

# PTX versions whose CUDA release does not follow from the number, from the release notes of
# https://docs.nvidia.com/cuda/parallel-thread-execution/. From 7.0 on, PTX X.Y is otherwise CUDA (X+4).Y.
_PTX = {
    (4, 2): "7.0", (4, 3): "7.5", (5, 0): "8.0", (6, 0): "9.0", (6, 1): "9.1", (6, 2): "9.2",
    (6, 3): "10.0", (6, 4): "10.1", (6, 5): "10.2", (8, 6): "12.7", (8, 7): "12.8", (8, 8): "12.9",
}  # fmt: skip


class Generation(msgspec.Struct, frozen=True):
    name: str
    lowest: str  # compute capability
    first_cuda: str
    first_driver: str | None
    last_driver: str | None = None


# First releases from the toolkit's release notes; last branches from NVIDIA's legacy driver schedule.
GENERATIONS = (
    Generation("Fermi", "2.0", "7.0", None, "390"),
    Generation("Kepler", "3.0", "7.0", None, "470"),
    Generation("Maxwell", "5.0", "7.0", None, "580"),
    Generation("Pascal", "6.0", "8.0", "361", "580"),
    Generation("Volta", "7.0", "9.0", "384", "580"),
    Generation("Turing", "7.5", "10.0", "410"),
    Generation("Ampere", "8.0", "11.0", "450"),
    Generation("Ampere", "8.6", "11.1", "455"),
    Generation("Ada", "8.9", "11.8", "520"),
    Generation("Hopper", "9.0", "11.8", "520"),
    Generation("Blackwell", "10.0", "12.8", "570"),
)
NEWEST_CAPABILITY = "12.1"
_BRANCHES = sorted({*DRIVERS.values(), *(row.last_driver for row in GENERATIONS if row.last_driver)}, key=numbers)


def generation(capability: str | None) -> Generation | None:
    if not capability or older(NEWEST_CAPABILITY, capability):
        return None
    return next((row for row in reversed(GENERATIONS) if not older(capability, row.lowest)), None)


def _past_the_table(driver: str | None) -> bool:
    return numbers(driver) >= numbers(_FIRST_UNKNOWN_DRIVER)


def _branch(driver: str | None) -> str | None:
    """Return the last branch in the tables at or below this version, or None outside the tables.

    Linux keeps the branch's number, while Windows and WSL2 count on from it: 471 to 475 are 470, and 581 is 580.
    """
    if not driver or _past_the_table(driver):
        return None
    return next((branch for branch in reversed(_BRANCHES) if numbers(driver) >= numbers(branch)), None)


def highest_cuda_of(driver: str | None) -> str | None:
    """Return the newest CUDA that a driver runs, or None for a driver that is newer than the table."""
    if not driver or _past_the_table(driver):
        return None
    return next((cuda for cuda, first in reversed(DRIVERS.items()) if not older(driver, first)), "6.5")


def driver_with(cuda: str) -> str | None:
    """Return the first branch that supports this release."""
    return next((driver for release, driver in DRIVERS.items() if numbers(release) >= numbers(cuda)[:2]), None)


def driver_for(cuda: str, system: str) -> str | None:
    """Return the oldest driver that runs a build for this release: a branch, or Windows' first number in it."""
    branch = driver_with(driver_floor(cuda))
    return _WINDOWS_FLOORS.get(branch or "", branch) if system == "Windows" else branch


def cuda_of_ptx(version: tuple[int, int]) -> str | None:
    return _PTX.get(version) or (f"{version[0] + 4}.{version[1]}" if 7 <= version[0] < 20 else None)


def lowest_card_of_cudnn(version: str | None) -> str | None:
    return next((cut.lowest_card for cut in CUDNN_CUTS if numbers(version) >= numbers(cut.first)), None)


def last_cudnn_for(capability: str | None) -> str | None:
    """Return the last cuDNN that supports a card, or None if the newest does."""
    return next((cut.last_before for cut in reversed(CUDNN_CUTS) if older(capability, cut.lowest_card)), None)


def needs(cuda: str | None, targets: tuple[str, ...] = (), ptx_cuda: str | None = None) -> Needs:
    major = numbers(cuda)[:1]
    return Needs(cuda, targets, ptx_cuda, LOWEST_CARD.get(major[0]) if major else None)


@lru_cache(4096)
def offer(capability: str | None, driver: str | None, cuda: str | None = None) -> Offer:
    """Return what a card offers under a driver. `cuda` is the driver's own answer, which beats the table."""
    row = generation(capability)
    first, last = (row.first_driver, row.last_driver) if row else (None, None)
    # A driver runs all that earlier drivers did.
    at_least = _NEWEST_CUDA if _past_the_table(driver) else None
    return Offer(capability, driver, cuda or highest_cuda_of(driver), first, last, _branch(driver), at_least)


def possible_targets(cuda: str) -> tuple[str, ...]:
    """Return the most that a build for this release can have machine code for."""
    lowest = needs(cuda).lowest
    first = [row.lowest for row in GENERATIONS if not older(cuda, row.first_cuda) and not older(row.lowest, lowest)]
    blackwell = [] if older(cuda, "12.8") else ["12.0"]
    return tuple(
        f"sm_{card.replace('.', '')}" for card in dict.fromkeys([lowest, *first, *blackwell]) if card and lowest
    )
