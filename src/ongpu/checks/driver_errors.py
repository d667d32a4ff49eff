"""What the driver's errors mean on any system, and what the checks of each system share."""

from ongpu.catalog import cuda, drivers, instances
from ongpu.checks.cards import hides_all, pci_cards
from ongpu.checks.health import card_health, lost_remedy, reset_remedy
from ongpu.model.codes import Code
from ongpu.model.findings import Finding, Remedy
from ongpu.model.fit import Needs, fit
from ongpu.model.snapshot import Snapshot
from ongpu.model.words import listed

# From CUresult in cuda.h and nvmlReturn_t in nvml.h.
CUDA_STUB, CUDA_BUSY, CUDA_NO_DEVICE, CUDA_BAD_DEVICE, CUDA_ECC = 34, 46, 100, 101, 214
CUDA_NOT_READY, CUDA_MISMATCH, CUDA_COMPAT, CUDA_UNKNOWN = 802, 803, 804, 999
NVML_NO_PERMISSION, NVML_NOT_LOADED, NVML_GPU_LOST, NVML_BLOCKED, NVML_MISMATCH, NVML_UNKNOWN = 4, 9, 15, 17, 18, 999
NVML_NO_POWER, NVML_RESET_REQUIRED = 8, 16


def driver_error(snapshot: Snapshot, code: Code, summary: str, remedy: Remedy, *evidence: str) -> Finding:
    """Return a finding that ends with what the driver's libraries said."""
    said, cuda_name = [], snapshot.environment.conventions.cuda_driver
    for name, answer in ((cuda_name, snapshot.driver.libcuda), ("NVML", snapshot.driver.nvml)):
        if answer.state == "absent" and name == cuda_name:
            said.append(f"{name}: {answer.detail}")
        elif answer.state not in ("ok", "absent", "unasked") or (answer.error and answer.state == "ok"):
            number = f"error {answer.error}" if answer.error is not None else ""
            said.append(f"{name}: {', '.join(filter(None, [number, answer.detail]))}")
    return Finding(code, "error", summary, [*evidence, *said], remedy)


def card_names(snapshot: Snapshot) -> str:
    return listed(card.name for card in snapshot.driver.cards or pci_cards(snapshot)) or "the GPU"


def driver_install(snapshot: Snapshot) -> Remedy:
    host = snapshot.host
    remedy = drivers.install(host, drivers.choose(card.capability for card in pci_cards(snapshot)))
    rented = instances.by_name(host.instance_type) if host.instance_type and not host.container else None
    if rented and rented.fraction:
        return Remedy(f"Install AWS's GRID driver, then reboot: {rented.name} has a slice of a card, and needs it.")
    if rented and not rented.own_image:
        return Remedy(
            f"{remedy.text} Or start from the Deep Learning Base AMI, which has one.",
            remedy.commands,
            actions=remedy.actions,
        )
    return remedy


def lost(snapshot: Snapshot) -> Finding | None:
    error, system = snapshot.driver.nvml.error, snapshot.environment.conventions
    if error == NVML_GPU_LOST:
        return driver_error(snapshot, "driver-fault", "A GPU has fallen off the bus", lost_remedy(system))
    if error == NVML_RESET_REQUIRED:
        return driver_error(snapshot, "driver-fault", "A GPU needs a reset before it can be used", reset_remedy(system))
    if error == NVML_NO_POWER:
        remedy = Remedy("Power the machine off, and reseat the card's power cables. If it is rented, hand it back.")
        return driver_error(snapshot, "driver-fault", "A GPU's power cables are not properly attached", remedy)
    return None


def hidden(snapshot: Snapshot) -> Finding | None:
    driver, value = snapshot.driver, snapshot.host.variables.get("CUDA_VISIBLE_DEVICES")
    refused = driver.libcuda.error in (CUDA_NO_DEVICE, CUDA_BAD_DEVICE)
    works = driver.libcuda.state == "ok"
    # Without NVML the hidden cards cannot be counted, so only a value that hides any number of them decides.
    uncounted = driver.nvml.state == "absent" and refused and hides_all(value, 0)
    if value is None or not (
        uncounted or (driver.cards and (refused or (works and hides_all(value, len(driver.cards)))))
    ):
        return None
    if any(card.mig for card in driver.cards) and not hides_all(value, len(driver.cards)):
        return None
    count = len(driver.cards)
    choice = "0" if count <= 1 else f"a number from 0 to {count - 1}"
    remedy = Remedy(f"Unset CUDA_VISIBLE_DEVICES, or set it to {choice}. Under a scheduler, ask it for a GPU.")
    summary = f"CUDA_VISIBLE_DEVICES hides {card_names(snapshot)}"
    return Finding("gpu-hidden", "error", summary, [f"set: CUDA_VISIBLE_DEVICES={value!r}"], remedy)


def mig(snapshot: Snapshot) -> Finding | None:
    if snapshot.driver.libcuda.error != CUDA_NO_DEVICE or not any(card.mig for card in snapshot.driver.cards):
        return None
    remedy = Remedy(
        "Create a MIG instance and name it in CUDA_VISIBLE_DEVICES, or turn MIG off.", [["nvidia-smi", "-L"]]
    )
    return driver_error(
        snapshot, "gpu-hidden", f"{card_names(snapshot)} is in MIG mode, with no instance for this process", remedy
    )


def card_fault(snapshot: Snapshot) -> Finding | None:
    """Return a card's own fault, which explains better than CUDA's error number why CUDA cannot start."""
    if snapshot.driver.libcuda.error == CUDA_NOT_READY:
        return None
    faults = (
        found
        for card in snapshot.driver.cards
        for found in card_health(card, snapshot.environment.conventions)
        if found.severity == "error"
    )
    fault = next(faults, None)
    return fault and driver_error(snapshot, fault.code, fault.summary, fault.remedy, *fault.evidence)


def misfit_driver(snapshot: Snapshot) -> Finding | None:
    """Return an error if the driver lists no card because it is too old or too new for the one on the PCI bus."""
    version = snapshot.host.module_version or snapshot.driver.version
    for card in [] if snapshot.driver.cards else pci_cards(snapshot):
        outcome, remedy = fit(Needs(), cuda.offer(card.capability, version)), driver_install(snapshot)
        if outcome == "driver-predates-card":
            return driver_error(snapshot, "driver-too-old", f"Driver {version} is older than {card.name}", remedy)
        if outcome == "driver-dropped-card":
            return driver_error(snapshot, "gpu-too-old", f"Driver {version} no longer supports {card.name}", remedy)
    return None


def busy(snapshot: Snapshot) -> Finding | None:
    if snapshot.driver.libcuda.error != CUDA_BUSY:
        return None
    remedy = Remedy("See which process holds it.", [["nvidia-smi"]])
    return driver_error(snapshot, "gpu-busy", f"{card_names(snapshot)} is busy or unavailable", remedy)
