"""A build against each card and the driver, by the rule of fit."""

import msgspec

from ongpu.catalog import cuda, drivers
from ongpu.catalog.libraries import binary_cuda
from ongpu.checks.cards import judged_cards
from ongpu.checks.describe import compiles, deciding_binaries, describe_targets, framework_for, outcome
from ongpu.model import paths
from ongpu.model.actions import Action, InstallDriver, Manual, ReplaceBuild
from ongpu.model.codes import NO_KERNELS, Code
from ongpu.model.findings import Finding, Remedy, Severity
from ongpu.model.fit import RUNS, Needs, Offer, Outcome, best_target, capability_of, fit
from ongpu.model.snapshot import Binary, Build, Card, Snapshot
from ongpu.model.versions import numbers, older
from ongpu.model.words import listed

_BEST_FIRST: tuple[Outcome, ...] = ("native", "ptx", "unknown", "driver-too-old", "driver-too-old-for-ptx")

_FEW_KERNELS = 10  # containers; the driver compiles their PTX in a moment


class Fit(msgspec.Struct, frozen=True):
    card: Card | None  # None when only the driver is known
    outcome: Outcome
    needs: Needs
    offer: Offer
    binary: Binary | None
    partly: bool = False  # what it compiles runs, and what it ships does not

    @property
    def fails(self) -> bool:
        return self.outcome not in (*RUNS, "unknown")


def fits(snapshot: Snapshot, build: Build) -> list[Fit]:
    """Return how the build fits each card."""
    driver, results = snapshot.driver, []
    binaries: list[Binary | None] = [*deciding_binaries(build)] or [None]
    cards: list[Card | None] = [*judged_cards(snapshot)] or [None]
    wants = [(needs_of(build, binary), binary) for binary in binaries]
    for card in cards:
        offer = cuda.offer(card.capability if card else None, driver.version, driver.highest_cuda)
        options = [Fit(card, fit(needs, offer), needs, offer, binary) for needs, binary in wants]
        best = min(options, key=lambda option: (*_BEST_FIRST, option.outcome).index(option.outcome))
        results.append(_compiled(best) if best.outcome == "gpu-too-old" and compiles(build) else best)
    return results


def _compiled(shipped: Fit) -> Fit:
    """Return the fit of a build that compiles its kernels, and so has them for any card that its CUDA knows."""
    capability, lowest = shipped.offer.capability, shipped.needs.lowest
    if not capability or not lowest or older(capability, lowest):
        return shipped
    needs = shipped.needs._replace(targets=(f"sm_{capability.replace('.', '')}",))
    return Fit(shipped.card, fit(needs, shipped.offer), needs, shipped.offer, shipped.binary, partly=True)


def needs_of(build: Build, binary: Binary | None) -> Needs:
    if not binary:
        return cuda.needs(build.cuda)
    release = build.cuda if build.needs_all_binaries and build.cuda else binary_cuda([binary]) or build.cuda
    return cuda.needs(release, tuple(binary.targets), binary.ptx_cuda)


def fit_findings(snapshot: Snapshot, build: Build) -> list[Finding]:
    results = fits(snapshot, build)
    usable = [result.card for result in results if result.card and not result.fails]
    few_kernels = not build.framework and all(binary.containers < _FEW_KERNELS for binary in build.binaries)
    groups: dict[tuple[Outcome, str | None], list[Fit]] = {}  # of cards that share one finding
    for result in results:
        if result.fails or (result.outcome == "ptx" and not compiles(build) and not few_kernels):
            capability = None if result.outcome == "driver-too-old" else result.offer.capability
            groups.setdefault((result.outcome, capability), []).append(result)
    findings = [_misfit(snapshot, build, group, usable, has_first=results[0] in group) for group in groups.values()]
    return findings + _shipped_kernels(build, results)


def _misfit(snapshot: Snapshot, build: Build, group: list[Fit], usable: list[Card], has_first: bool) -> Finding:
    result = group[0]
    code, reason, remedy = _explain(snapshot, result, listed(one.card.name for one in group if one.card))
    severity: Severity = "warning"
    if not result.fails:
        start = f"{build.label} starts slowly"
    else:
        lacks_kernels = result.outcome in (*NO_KERNELS, "driver-too-old-for-ptx")
        start = f"{build.label} cannot use every card" if usable else outcome(build, lacks_kernels)
        if ordinals := ",".join(str(card.ordinal) for card in usable if card.ordinal is not None):
            text = f"Set CUDA_VISIBLE_DEVICES={ordinals} to use {listed(card.name for card in usable)} alone."
            remedy = Remedy(text, actions=[Manual(text)])
        # Jobs take the first card unless told otherwise, so a misfit further down is only a risk.
        if has_first or not usable:
            severity = "error"
    if severity == "error" and build.framework:
        actions: list[Action] = [ReplaceBuild(build.name), *remedy.actions]
        remedy = Remedy(remedy.text, remedy.commands, actions=actions)
    elif severity == "error" and (library := framework_for(build)) and library.gpu_build:
        other_build = library.gpu_build(snapshot, build)
        is_advice = other_build.actions and all(isinstance(action, Manual) for action in other_build.actions)
        actions = [*other_build.actions, *remedy.actions]
        if other_build.commands and not actions:
            remedy = other_build
        else:
            remedy = Remedy(other_build.text if is_advice else remedy.text, remedy.commands, actions=actions)
    return Finding(code, severity, f"{start}: {reason}", _evidence(result), remedy, build.name)


def _shipped_kernels(build: Build, results: list[Fit]) -> list[Finding]:
    """Return a warning for the cards on which only the kernels that it compiles will run."""
    cards = listed(result.card.name for result in results if result.card and result.partly and not result.fails)
    framework = framework_for(build)
    if not cards or not framework:
        return []
    summary = f"{build.label} cannot run {framework.compiles_all_but} on {cards}: their kernels are for later cards"
    return [
        Finding(
            "gpu-too-old",
            "warning",
            summary,
            [],
            Remedy("If you need them, use a build for an older CUDA."),
            build.name,
        )
    ]


def fine(snapshot: Snapshot, build: Build) -> list[str]:
    """Return a phrase for each part of the fit that is in order."""
    phrases = []
    for result in fits(snapshot, build):
        if result.card and result.card.capability and result.outcome in RUNS:
            target = best_target(result.needs.targets, result.card.capability)
            phrases.append(f"{result.card.name} has {'kernels' if result.outcome == 'native' else 'PTX'} ({target})")
        if result.outcome in RUNS and result.offer.driver and build.cuda:
            # Without this, it would seem to contradict the highest CUDA version that nvidia-smi shows.
            how = " by minor version compatibility" if older(result.offer.cuda, result.needs.cuda) else ""
            phrases.append(f"driver {result.offer.driver} supports CUDA {result.needs.cuda}{how}")
    return sorted(dict.fromkeys(phrases), key=lambda phrase: phrase.startswith("driver"))


def _explain(snapshot: Snapshot, result: Fit, cards: str) -> tuple[Code, str, Remedy]:
    needs, offer = result.needs, result.offer
    row, driver = cuda.generation(offer.capability), f"driver {offer.driver}" if offer.driver else "the driver"
    newer = f"Install a build with kernels for {cards}" + (
        f": CUDA {row.first_cuda} or newer." if row and older(needs.cuda, row.first_cuda) else ", or compile one."
    )
    if result.outcome == "ptx":
        beyond = all(capability_of(target) < numbers(offer.capability) for target in needs.targets)
        return (
            "gpu-too-new" if beyond else "arch-mismatch",
            f"it has no machine code for {cards}, so the driver compiles its PTX first",
            Remedy(f"It works, after a wait that can be minutes. {newer}"),
        )
    if result.outcome == "gpu-too-old":
        lowest = ".".join(map(str, min(map(capability_of, needs.targets)))) if needs.targets else needs.lowest
        reason = f"it needs compute capability {lowest}, and {cards} has {offer.capability}"
        return (
            "gpu-too-old",
            reason,
            Remedy(f"Use a card of {lowest} or more, or an older build with kernels for this one."),
        )
    if result.outcome == "gpu-too-new":
        return "gpu-too-new", f"{cards} is newer than any of its kernels", Remedy(newer)
    if result.outcome == "arch-mismatch":
        remedy = Remedy(f"Install or compile a build with kernels for capability {offer.capability}.")
        return "arch-mismatch", f"it has no kernels for {cards}", remedy
    if result.outcome == "driver-dropped-card":
        return "gpu-too-old", f"{driver} no longer supports {cards}", driver_remedy(snapshot, [offer.capability], None)
    if result.outcome == "driver-predates-card":
        return (
            "driver-too-old",
            f"{cards} needs driver {offer.first_driver} or newer, not {offer.driver}",
            driver_remedy(snapshot, [offer.capability], None),
        )
    if result.outcome == "driver-too-old-for-ptx":
        release = needs.ptx_cuda or needs.cuda or ""
        reason = f"it has only CUDA {release} PTX for {cards}, and {driver} compiles PTX up to {offer.cuda}"
        return "driver-too-old", reason, driver_remedy(snapshot, [offer.capability], cuda.driver_with(release))
    wanted = cuda.driver_for(needs.cuda or "", snapshot.host.system)
    floor = f"driver {wanted} or newer" if wanted else "a newer driver"
    reason = f"CUDA {needs.cuda} needs {floor}, and this is {offer.driver or 'older'}"
    return (
        "driver-too-old",
        reason,
        driver_remedy(snapshot, [offer.capability], wanted) if wanted else Remedy("Install NVIDIA's newest driver."),
    )


def driver_remedy(snapshot: Snapshot, capabilities: list[str | None], at_least: str | None) -> Remedy:
    """Return how to get a driver for these cards. For an assumed machine, this one's commands would be wrong."""
    choice = drivers.choose(capabilities, at_least)
    if snapshot.driver.assumed:
        driver = drivers.described(snapshot.host, choice)
        return Remedy(f"That machine needs {driver}.", actions=[InstallDriver(driver)])
    return drivers.install(snapshot.host, choice)


def _evidence(result: Fit) -> list[str]:
    lines = []
    if result.outcome.startswith("driver") and result.offer.cuda:
        lines.append(f"driver: {result.offer.driver or 'of unknown version'}, runs CUDA up to {result.offer.cuda}")
    if result.card and result.card.capability:
        lines.append(f"card: {result.card.name}, sm_{result.card.capability.replace('.', '')}")
    if result.binary:
        lines.append(f"kernels: {describe_targets(result.binary.targets)} (in {paths.basename(result.binary.path)})")
    return lines
