"""Whether a card is faulty or slow, from NVML's figures. A figure that the card does not give is never a finding.

What each flag means, and what to do about it, follows the nvidia-smi manual and
https://docs.nvidia.com/deploy/a100-gpu-mem-error-mgmt/.
"""

from collections.abc import Collection

import msgspec

from ongpu.model.findings import Finding, Remedy, Severity, by_severity
from ongpu.model.snapshot import Card, ClockLimit, Health, Snapshot
from ongpu.model.systems import Conventions

_HAND_BACK = "If the machine is rented, hand it back and take another."
# For each reason to slow down: its name in a sentence, and what to do.
SLOWDOWNS = {
    "heat": ("heat", Remedy(f"Cool it: check its fans, dust and the airflow around it. {_HAND_BACK}")),
    "power-brake": (
        "a power brake",
        Remedy(f"The machine's power supply is holding it back: check that, and reseat the cables. {_HAND_BACK}"),
    ),
    "hardware": ("its hardware protection", Remedy(f"Check its cooling and its power supply. {_HAND_BACK}")),
}
NARROW = 2  # lanes


def lost_remedy(system: Conventions) -> Remedy:
    text = "Power the machine off and on. If it happens again, reseat the card and check its power and cooling."
    return Remedy(f"{text} {_HAND_BACK}", [list(system.kernel_log)])


def reset_remedy(system: Conventions, index: int | None = None) -> Remedy:
    if not system.resets_cards:
        return Remedy(f"Reboot the machine. {_HAND_BACK}")
    command = [*system.as_root, "nvidia-smi", "--gpu-reset"]
    if index is not None:
        command.append(f"--id={index}")
    return Remedy(f"End every program on the card and reset it, or reboot. {_HAND_BACK}", [command])


def card_label(index: int | None, name: str) -> str:
    return name if index is None else f"GPU {index} ({name})"


def health_findings(snapshot: Snapshot) -> list[Finding]:
    """Return the findings of every card. One that is hidden from CUDA gets only notes."""
    visible = {card.index for card in snapshot.driver.cards if card.ordinal is not None}
    findings: list[Finding] = []
    for card in snapshot.driver.cards if visible else []:
        for finding in card_health(card, snapshot.environment.conventions):
            if card.ordinal is None:
                evidence = [*finding.evidence, "hidden: CUDA does not offer this card here"]
                finding = msgspec.structs.replace(finding, severity="note", evidence=evidence)
            if finding not in findings:  # MIG slices share their card's health
                findings.append(finding)
    return by_severity(findings)


def card_health(card: Card, system: Conventions) -> list[Finding]:
    """Return one card's faults and slowdowns. It is numbered as nvidia-smi does, since that is what resets it."""
    index = card.ordinal if card.index is None else card.index
    label, health = card_label(index, card.name), card.health or Health()
    return lasting_findings(card.index, label, health, card.ecc_errors, system) + _slowdowns(label, health)


def lasting_findings(
    index: int | None, label: str, health: Health, ecc_errors: int | None, system: Conventions
) -> list[Finding]:
    """Return the findings about a card that do not come and go with its load."""
    fault = _card_fault(label, health, ecc_errors, reset_remedy(system, index))
    findings = [fault, _fabric(label, health), _narrow_link(label, health)]
    return [finding for finding in findings if finding]


def slowdown_reasons(limits: Collection[ClockLimit]) -> list[str]:
    """Return the keys of SLOWDOWNS that hold. Idleness and a power cap are ordinary."""
    reasons = []
    if "software-thermal" in limits or "hardware-thermal" in limits:
        reasons.append("heat")
    if "power-brake" in limits:
        reasons.append("power-brake")
    if "hardware" in limits and not reasons:
        reasons.append("hardware")
    return reasons


def _card_fault(label: str, health: Health, ecc_errors: int | None, reset: Remedy) -> Finding | None:
    """Return the gravest of a card's faults, with the rest as evidence: one memory error sets off several."""
    evidence = []
    if ecc_errors:
        evidence.append(f"ECC: {ecc_errors:,} uncorrectable since the driver was loaded")
    if health.remap_failed or health.remap_pending:
        evidence.append(f"row remapping: {'failed' if health.remap_failed else 'pending'}")
    if health.retirement_pending:
        evidence.append("page retirement: pending")

    def fault(severity: Severity, what: str, remedy: Remedy) -> Finding:
        return Finding("driver-fault", severity, f"{label} {what}", evidence, remedy)

    if health.remap_failed:
        remedy = Remedy(f"No reset fixes this: have the card replaced. {_HAND_BACK}")
        return fault("error", "has bad memory, and its row remapping has failed", remedy)
    if health.recovery == "reboot":
        return fault("error", "has had a fault that needs a reboot", Remedy(f"Reboot the machine. {_HAND_BACK}"))
    if health.recovery == "reset":
        return fault("error", "needs a reset before it can be used", reset)
    if health.remap_pending:
        return fault("warning", "has a row remap pending, which needs a reset", reset)
    if health.retirement_pending:
        return fault("warning", "has bad memory pages that stay in use until a reset", reset)
    if health.recovery == "reset-when-idle":
        return fault("warning", "has had a fault, and needs a reset to work in full", reset)
    if ecc_errors:
        remedy = Remedy(f"{reset.text} If the errors return, the card is failing.", reset.commands)
        return fault("warning", "has had uncorrectable memory errors", remedy)
    return None


def _fabric(label: str, health: Health) -> Finding | None:
    log = ["sudo", "journalctl", "--unit=nvidia-fabricmanager"]
    if health.fabric == "failed":
        remedy = Remedy(f"Read Fabric Manager's log, then reset the cards or reboot. {_HAND_BACK}", [log])
        return Finding("driver-fault", "error", f"The NVLink fabric of {label} is broken", [], remedy)
    if health.recovery == "imex":
        remedy = Remedy(f"Restart nvidia-imex on the nodes of its NVLink domain. {_HAND_BACK}")
        return Finding(
            "driver-fault", "warning", f"The NVLink fabric of {label} needs its IMEX domain back", [], remedy
        )
    if health.fabric == "waiting":
        remedy = Remedy(
            f"Start Fabric Manager, or wait if the machine has just booted. {_HAND_BACK}",
            [["sudo", "systemctl", "enable", "--now", "nvidia-fabricmanager"]],
        )
        return Finding("driver-fault", "warning", f"{label} has not joined its NVLink fabric", [], remedy)
    if health.fabric == "slow":
        remedy = Remedy(f"Look for links that are down. {_HAND_BACK}", [["nvidia-smi", "nvlink", "--status"]])
        return Finding("gpu-degraded", "warning", f"The NVLink fabric of {label} has reduced bandwidth", [], remedy)
    return None


def _narrow_link(label: str, health: Health) -> Finding | None:
    width, most = health.link_width, health.max_link_width
    if not width or width > NARROW:
        return None
    summary = f"{label} has a PCIe link of x{width}, so copies to and from it are slow"
    if most and most <= width:
        remedy = Remedy(f"Move it to a wider slot, if the card has more lanes. {_HAND_BACK}")
        return Finding("gpu-degraded", "note", summary, [f"link: x{width}, all that this card and slot allow"], remedy)
    evidence = [f"link: x{width} of x{most}" if most else f"link: x{width}"]
    if "idle" in (health.clock_limits or []):
        evidence.append("note: some cards narrow the link when idle; `ongpu run` measures it under load")
    remedy = Remedy(f"Power the machine off and reseat the card, in a full slot and without a riser. {_HAND_BACK}")
    return Finding("gpu-degraded", "warning", summary, evidence, remedy)


def _slowdowns(label: str, health: Health) -> list[Finding]:
    limits = health.clock_limits or []
    findings = []
    for reason in slowdown_reasons(limits):
        cause, remedy = SLOWDOWNS[reason]
        # NVML also shows `hardware` while clocks change, and a soft limit costs an idle card nothing yet.
        passing = reason == "hardware" or (reason == "heat" and "idle" in limits and "hardware-thermal" not in limits)
        evidence = [f"throttle reasons: {', '.join(limits)}"]
        if health.celsius is not None:
            evidence.append(f"temperature: {health.celsius} C")
        severity: Severity = "note" if passing else "warning"
        findings.append(Finding("gpu-degraded", severity, f"{label} is throttled by {cause}", evidence, remedy))
    return findings
