"""Which framework trains a workload, on which devices, and what doctor says about those that are left out."""

import functools
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from ongpu.bench.trainers import STAND_IN, STOOD_IN_FOR, TRAINERS, title
from ongpu.checks.cards import not_offered
from ongpu.diagnosis import diagnose
from ongpu.failures import require_python
from ongpu.frameworks import DEFAULT, canonical, likely_meant
from ongpu.model.bench import Precision
from ongpu.model.diagnosis import Diagnosis
from ongpu.model.errors import InputError
from ongpu.model.findings import Finding, Remedy
from ongpu.model.snapshot import Card, Snapshot
from ongpu.model.versions import older
from ongpu.model.words import did_you_mean, listed

_Diagnose = Callable[[str | None], Diagnosis]  # for one framework, or None for all


class TrainerChoice(NamedTuple):
    workload: str
    framework: str
    python: str | None  # None: ongpu's own, since the environment has nothing to train with
    devices: list[Card | None]  # None is the CPU, which comes last since it takes longest
    has_half_precision: bool
    findings: list[Finding]
    fallback: "TrainerChoice | None" = None  # for the CPU, should the framework not start

    def framework_on(self, card: Card | None) -> str:
        return STAND_IN if self.framework == STOOD_IN_FOR and not card else self.framework


def choose(snapshot: Snapshot, workloads: Iterable[str], framework: str | None, device: str) -> list[TrainerChoice]:
    """Return what trains each workload. `device` is `all`, `cpu`, `gpu` or a card's number."""
    asked = canonical(framework) if framework else None
    if asked and asked not in TRAINERS:
        hint = f"{did_you_mean(likely_meant(asked) or asked, TRAINERS)} It has {listed(TRAINERS, 9)}."
        raise InputError(f"bench has no worker for `{framework}`", hint.strip())
    require_python(snapshot, "bench")
    diagnosis_of = functools.cache(functools.partial(diagnose, snapshot))
    return [_best(snapshot, diagnosis_of, workload, asked, device) for workload in workloads]


def _best(snapshot: Snapshot, diagnosis_of: _Diagnose, workload: str, asked: str | None, device: str) -> TrainerChoice:
    """Return the first framework that can use a card, else the first that can train at all."""
    names = [asked] if asked else list(TRAINERS)
    able = [name for name in names if not _why_not(snapshot, name, workload)]
    if not able:
        raise _nothing_trains(snapshot, workload, asked)
    choices = []
    for name in able:
        choice = _choice(snapshot, diagnosis_of, workload, name, device, asked)
        if any(choice.devices):
            return choice
        choices.append(choice)
    first, last = choices[0], choices[-1]
    if last is not first and last.framework == STAND_IN:
        return first._replace(fallback=last._replace(python=None))
    return first


def _why_not(snapshot: Snapshot, name: str, workload: str) -> str | None:
    """Return why a framework cannot train a workload in this environment, or None if it can."""
    build, trainer = snapshot.environment.build(name), TRAINERS[name]
    if workload not in trainer.workloads:
        return f"{title(name)} has no worker for `{workload}`"
    if name == STAND_IN:  # ongpu has its own
        return None
    if not build:
        return f"{snapshot.environment.python} has no {title(name)}"
    if older(build.version, trainer.since):
        return f"bench needs {title(name)} {trainer.since} or newer, and this is {build.label}"
    return None


def _nothing_trains(snapshot: Snapshot, workload: str, asked: str | None) -> InputError:
    environment = snapshot.environment
    name = asked or next(filter(environment.build, TRAINERS), None)
    reason = _why_not(snapshot, name, workload) if name else None
    able = listed((title(name) for name, trainer in TRAINERS.items() if workload in trainer.workloads), 9)
    return InputError(
        reason or f"nothing in {environment.python} can train `{workload}`",
        f"`{workload}` runs in {able}. "
        f"Name another environment with `--python`, or make one: `ongpu setup {DEFAULT.name}`.",
    )


def _choice(
    snapshot: Snapshot, diagnosis_of: _Diagnose, workload: str, name: str, device: str, asked: str | None
) -> TrainerChoice:
    environment = snapshot.environment
    build = environment.build(name)
    diagnosis = diagnosis_of(name if build else None)
    cards = _usable_cards(snapshot, diagnosis, name, device) if build else []
    if device == "cpu" or (asked == STAND_IN and device == "all"):
        findings = []
    elif cards:
        findings = [finding for finding in diagnosis.findings if finding.severity != "note"]
    else:  # only the root cause, which is why there is no other column
        findings = diagnosis.errors[:1] or [_no_card(snapshot, name, workload, device)]
    devices: list[Card | None] = [*cards]
    if device in ("all", "cpu"):
        devices.append(None)
    python = environment.python if build or environment.package(STAND_IN) else None
    halves_since = TRAINERS[name].halves_since
    has_half_precision = bool(build and halves_since and not older(build.version, halves_since))
    return TrainerChoice(workload, name, python, devices, has_half_precision, findings)


def _usable_cards(snapshot: Snapshot, diagnosis: Diagnosis, name: str, device: str) -> list[Card]:
    """Return the cards that were asked for and that this build can use."""
    if any(build.verdict == "problem" for build in diagnosis.builds if build.name == name):
        return []
    usable = {gpu.index for gpu in diagnosis.gpus if gpu.index is not None and gpu.verdict != "problem"}
    wanted = [card for card in snapshot.driver.cards if device in ("all", "gpu", str(card.ordinal))]
    return [card for card in wanted if card.ordinal in usable]


def _no_card(snapshot: Snapshot, name: str, workload: str, device: str) -> Finding:
    if name != STAND_IN:
        return not_offered(device)
    installed = [build.name for build in snapshot.environment.builds if build.name in TRAINERS]
    evidence = [f"not used: {reason}" for other in installed if (reason := _why_not(snapshot, other, workload))]
    remedy = Remedy("Make an environment with a framework that can.", [["ongpu", "setup", DEFAULT.name]])
    return Finding("framework-missing", "error", f"{title(name)} cannot use a GPU", evidence, remedy)


def precision_for(
    choice: TrainerChoice, card: Card | None, asked: Precision | Literal["mixed"], cpu_has_bf16: bool
) -> Precision:
    """Return the precision to train in on a card, or on the CPU.

    `mixed` is the half that the device has hardware for: emulating one would flatter the other device.
    """
    if asked != "mixed":
        if asked != "fp32" and not choice.has_half_precision:
            message = f"bench has no `{asked}` for this {title(choice.framework)}"
            raise InputError(message, "`--precision mixed` uses it only where it exists.")
        return asked
    if not choice.has_half_precision:
        return "fp32"
    if not card:
        return "bf16" if cpu_has_bf16 else "fp32"
    if not card.capability or older(card.capability, "7.0"):
        return "fp32"
    return "fp16" if older(card.capability, "8.0") else "bf16"
