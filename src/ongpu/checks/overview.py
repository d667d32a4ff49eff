"""The calm part of a report: what was examined, what is in order, and the same as data."""

from collections import Counter

from msgspec import UNSET

from ongpu.catalog import cuda
from ongpu.catalog.instances import IMAGE_DRIVER
from ongpu.catalog.libraries import stem
from ongpu.checks.cards import is_taken, judged_cards
from ongpu.checks.describe import base_of, deciding_binaries, describe_targets
from ongpu.checks.health import card_health, health_findings
from ongpu.checks.kernels import Fit, fine, fits
from ongpu.checks.roles import must_fit
from ongpu.model.codes import NO_KERNELS
from ongpu.model.diagnosis import BuildSummary, Diagnosis, DriverSummary, GpuSummary, LibrarySummary, PythonSummary
from ongpu.model.findings import Finding, Verdict, has_error
from ongpu.model.snapshot import Build, Card, Health, Snapshot
from ongpu.model.versions import short
from ongpu.model.words import size


def context(snapshot: Snapshot, builds: list[Build]) -> list[str]:
    """Return what was examined, as `label: text` lines."""
    environment = snapshot.environment
    lines = []
    if environment.python or not environment.image:
        where = f"{environment.python} ({environment.kind}, {environment.chosen})"
        lines.append(f"Python: {environment.version} at {where}")
    lines += machine_lines(snapshot)
    if environment.image:  # its report gives the range of cards and drivers
        return lines
    if not judged_cards(snapshot) or not snapshot.driver.cuda:
        judged = [build for build in builds if build.gpu and (build.cuda or deciding_binaries(build))]
        lines += [f"Needs: {_needs(snapshot, build)}" for build in judged]
    return lines


def machine_lines(snapshot: Snapshot) -> list[str]:
    driver, cards, lines = snapshot.driver, snapshot.driver.cards or judged_cards(snapshot), []
    given = " (as given)" if driver.assumed else ""
    if snapshot.host.ec2 and not driver.assumed:
        lines.append(f"EC2: {snapshot.host.instance_type or 'an instance that does not tell its type'}")
    any_visible = any(card.ordinal is not None for card in cards)
    for text, count in Counter(_card(card, hidden=any_visible and card.ordinal is None) for card in cards).items():
        lines.append(f"GPU: {count} × {text}{given}" if count > 1 else f"GPU: {text}{given}")
    if driver.version or driver.cuda:
        highest = f", runs CUDA up to {driver.cuda}" if driver.cuda and not driver.assumed else ""
        if driver.assumed and driver.version == IMAGE_DRIVER and any(card.instance_type for card in cards):
            given = " (as in AWS's Deep Learning Base AMI)"
        lines.append(f"Driver: {driver.version or 'of unknown version'}{highest}{given}")
    return lines


def passed(snapshot: Snapshot, builds: list[Build], findings: list[Finding], machine_fails: bool) -> list[str]:
    """Return a line for each build that can use the GPU."""
    if machine_fails:
        return []
    lines, warned = [], {finding.subject for finding in findings if finding.severity == "warning"}
    for build in builds:
        if build.optional and build.name in warned:  # its errors count only as warnings
            continue
        if _verdict(snapshot, build, findings) == "ready":
            base = base_of(snapshot.environment, build)
            details = [f"through {base.label}"] if base else fine(snapshot, build) + _cudnn(build)
            line = f"{build.label} can use the GPU"
            lines.append(f"{line}: {'; '.join(details)}" if details else line)
    return lines


def summarise(snapshot: Snapshot, builds: list[Build], findings: list[Finding]) -> Diagnosis:
    """Return these findings with a verdict for each card and each build."""
    environment = snapshot.environment
    machine_fails = has_error(finding for finding in findings if not finding.subject)
    return Diagnosis(
        findings,
        python=PythonSummary(environment.python, environment.version, environment.kind),
        driver=DriverSummary(snapshot.driver.version, snapshot.driver.cuda),
        instance_type=snapshot.host.instance_type,
        gpus=_gpus(snapshot, builds, findings),
        builds=[
            _build(snapshot, build, "problem" if machine_fails else _verdict(snapshot, build, findings))
            for build in builds
        ],
    )


def _gpus(snapshot: Snapshot, builds: list[Build], findings: list[Finding]) -> list[GpuSummary]:
    environment = snapshot.environment
    results = [fits(snapshot, build) for build in must_fit(environment, builds)]
    # A fault of one card's kernels or health is that card's alone; any other error stops them all.
    of_health = health_findings(snapshot)
    all_fail = has_error(finding for finding in findings if finding.code not in NO_KERNELS and finding not in of_health)
    gpus = []
    for position, card in enumerate(judged_cards(snapshot)):
        verdict: Verdict = "ready" if card.capability else "unknown"
        misfit = any(result[position].fails for result in results)
        if all_fail or misfit or is_taken(card) or has_error(card_health(card, environment.conventions)):
            verdict = "problem"
        health = card.health if card.health and card.health != Health() else UNSET
        gpus.append(GpuSummary(card.ordinal, card.name, card.capability, card.memory_mib, verdict, health))
    return gpus


def _build(snapshot: Snapshot, build: Build, verdict: Verdict) -> BuildSummary:
    # Where two binaries need one library, the first one's answer counts.
    libraries = {library.name: library for binary in reversed(build.binaries) for library in binary.libraries}
    return BuildSummary(
        name=build.name,
        version=build.version,
        verdict=verdict,
        cuda=build.cuda,
        min_driver=build.cuda and cuda.driver_for(build.cuda, snapshot.host.system),
        targets=_targets(build),
        libraries=[LibrarySummary(one.name, one.path, one.route, one.version) for one in libraries.values()],
    )


def _verdict(snapshot: Snapshot, build: Build, findings: list[Finding]) -> Verdict:
    failing = {finding.subject for finding in findings if finding.severity == "error"}
    if build.gpu is False or build.name in failing:
        return "problem"
    if base := base_of(snapshot.environment, build):
        return _verdict(snapshot, base, findings)
    results = fits(snapshot, build)
    if all(result.fails for result in results):
        return "problem"
    unread = build.needs_all_binaries and build.flaws
    unasked = not all(result.offer.capability and _driver_is_known(result) for result in results)
    host_fails = not failing.isdisjoint(build.hosts)  # its own error may have been folded under that one
    return "unknown" if build.gpu is None or unread or unasked or host_fails else "ready"


def _driver_is_known(result: Fit) -> bool:
    """Return whether enough is known of the driver. One that is newer than the table runs all that the table has."""
    return bool(result.offer.cuda or (result.offer.cuda_at_least and result.outcome != "unknown"))


def _card(card: Card, hidden: bool) -> str:
    parts = [card.name]
    if card.memory_mib:
        parts.append(size(card.memory_mib))
    if card.capability:
        parts.append(f"compute capability {card.capability}")
    if hidden:
        parts.append("hidden from CUDA")
    return ", ".join(parts)


def _cudnn(build: Build) -> list[str]:
    for library in build.libraries if build.needs_all_binaries else []:
        if library.version and stem(library.name) == "libcudnn":
            return [f"cuDNN {short(library.version, 3)}"]
    return []


def _targets(build: Build) -> list[str]:
    return list(dict.fromkeys(target for binary in deciding_binaries(build) for target in binary.targets))


def _needs(snapshot: Snapshot, build: Build) -> str:
    parts = []
    if build.cuda:
        parts.append(f"CUDA {build.cuda}")
        if driver := cuda.driver_for(build.cuda, snapshot.host.system):
            parts.append(f"driver {driver} or newer")
    if targets := _targets(build):
        parts.append(f"a card for {describe_targets(targets)}")
    return f"{build.label} wants {', '.join(parts)}"
