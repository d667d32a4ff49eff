"""Why CUDA offers no GPU on Windows."""

from ongpu.checks.cards import pci_cards
from ongpu.checks.driver_errors import (
    CUDA_MISMATCH,
    CUDA_NO_DEVICE,
    NVML_MISMATCH,
    busy,
    card_fault,
    card_names,
    driver_error,
    driver_install,
    hidden,
    lost,
    misfit_driver,
)
from ongpu.model.findings import Finding, Remedy
from ongpu.model.snapshot import Snapshot
from ongpu.model.systems import WINDOWS

# From https://learn.microsoft.com/windows-hardware/drivers/install/device-manager-error-messages.
_DISABLED, _NO_DRIVER = 22, 28
_REINSTALL = "Restart Windows. If that does not help, install the driver again, and choose a clean installation."


def hung(snapshot: Snapshot) -> Finding | None:
    states = (snapshot.driver.libcuda.state, snapshot.driver.nvml.state)
    if "hung" not in states and states[0] != "crashed":
        return None
    summary = "The NVIDIA driver does not answer" if "hung" in states else "The NVIDIA driver crashes when it starts"
    remedy = Remedy(f"{_REINSTALL} Its errors are in the event log, under nvlddmkm.", [list(WINDOWS.kernel_log)])
    return driver_error(snapshot, "driver-fault", summary, remedy)


def mismatch(snapshot: Snapshot) -> Finding | None:
    if snapshot.driver.libcuda.error != CUDA_MISMATCH and snapshot.driver.nvml.error != NVML_MISMATCH:
        return None
    summary = "The driver's DLLs and its running part are different versions"
    return driver_error(snapshot, "driver-library-mismatch", summary, Remedy(_REINSTALL))


def stopped_card(snapshot: Snapshot) -> Finding | None:
    """Return an error for a card that has a driver, and that Windows has not started."""
    for listed, card in zip(snapshot.host.pci or [], pci_cards(snapshot), strict=True):
        evidence = f"Device Manager: code {listed.problem}"
        if listed.problem == _DISABLED:
            remedy = Remedy("Enable it in Device Manager, or leave the laptop's power-saving mode.", [["devmgmt.msc"]])
            return driver_error(snapshot, "gpu-hidden", f"{card.name} is disabled in Windows", remedy, evidence)
        if listed.problem and listed.problem != _NO_DRIVER and listed.bound_to == "nvlddmkm":
            summary = f"Windows has stopped {card.name}"
            return driver_error(snapshot, "driver-fault", summary, Remedy(_REINSTALL), evidence)
    return None


def no_card(snapshot: Snapshot) -> Finding | None:
    driver = snapshot.driver
    none_found = driver.libcuda.state in ("absent", "ok") or driver.libcuda.error == CUDA_NO_DEVICE
    if snapshot.host.pci or driver.cards or not none_found:
        return None
    if snapshot.host.pci is None and driver.libcuda.state == "absent":  # there may be a card all the same
        return None
    remedy = Remedy(
        "Some laptops switch it off to save power. "
        "`ongpu doctor --gpu NAME --driver VERSION` judges this environment for another machine."
    )
    evidence = [] if snapshot.host.pci is None else ["Device Manager: no NVIDIA card"]
    return driver_error(snapshot, "no-gpu", "This machine has no NVIDIA GPU", remedy, *evidence)


def no_driver(snapshot: Snapshot) -> Finding | None:
    services = {card.bound_to for card in snapshot.host.pci or []}
    is_unbound = bool(services) and "nvlddmkm" not in services and not snapshot.driver.cards
    if snapshot.driver.libcuda.state != "absent" and not is_unbound:
        return None
    summary = f"{card_names(snapshot)} has no NVIDIA driver" if services else "No NVIDIA driver is installed"
    if "nvlddmkm" in services or snapshot.driver.cards:
        summary = "The NVIDIA driver is installed without nvcuda.dll"
    return driver_error(snapshot, "driver-missing", summary, driver_install(snapshot))


def failed(snapshot: Snapshot) -> Finding:
    return driver_error(snapshot, "driver-fault", "The driver is there, but CUDA cannot start", Remedy(_REINSTALL))


ALWAYS = (hung, mismatch, lost, hidden)
WITHOUT_A_CARD = (stopped_card, no_card, no_driver, misfit_driver, card_fault, busy, failed)
