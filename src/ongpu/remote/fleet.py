"""Many hosts' reports as one: identical hosts together, the odd ones first. Pure."""

import re
from collections import Counter
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from ongpu.model.findings import Report, by_severity, extended
from ongpu.model.fleet import FleetResult, HostAnswer, HostGroup, OddCard, Selection
from ongpu.model.versions import short
from ongpu.model.words import listed
from ongpu.remote.messages import KnownKeys
from ongpu.remote.odd_cards import Oddity
from ongpu.remote.remedies import from_here

# The worst first.
_STATES = (
    "with a problem",
    "unreachable",
    "with a faulty card",
    "with a slow card",
    "unknown",
    "without a GPU",
    "ready",
)
_ODD_VALUES = 3  # named for one trait, before the rest are only counted


def combined(answers: Sequence[HostAnswer], selection: Selection | None, odd: Sequence[Oddity] = ()) -> FleetResult:
    """Return the answers as one result. `selection` is None where the way to the hosts is not known."""
    answers, cards = _with_findings(answers, odd), [oddity.card for oddity in odd]
    groups = [HostGroup(hosts, from_here(report, hosts, selection)) for hosts, report in _grouped(answers)]
    by_host = {one.host: one._replace(report=from_here(one.report, [one.host], selection)) for one in answers}
    hosts = [by_host[host] for group in groups for host in group.hosts]
    summary = "; ".join([_summary(groups, selection.noun if selection else "host"), *_odd_phrases(cards)])
    return extended(_of_all(groups), FleetResult, summary=summary, groups=groups, hosts=hosts, odd_cards=cards)


def _of_all(groups: Sequence[HostGroup]) -> Report:
    """Return all findings, each under its hosts' names. A single host's stay as they are."""
    if len(groups) == 1 and len(groups[0].hosts) == 1:
        (host,), report = groups[0]
        return Report(report.findings, report.unknown, [f"Host: {host}", *report.context], report.passed)
    findings, unknown = [], []
    for group in groups:
        names = listed(group.hosts)
        findings += [replace(finding, summary=f"{names}: {finding.summary}") for finding in group.report.findings]
        unknown += [f"{names}: {reason}" for reason in group.report.unknown]
    return Report(by_severity(findings), unknown)


def _with_findings(answers: Sequence[HostAnswer], odd: Sequence[Oddity]) -> list[HostAnswer]:
    by_host = {answer.host: answer for answer in answers}
    for card, finding in odd:
        if finding:
            report = by_host[card.host].report
            findings = by_severity([*report.findings, finding])
            by_host[card.host] = by_host[card.host]._replace(report=replace(report, findings=findings))
    return list(by_host.values())


def _odd_phrases(cards: Sequence[OddCard]) -> list[str]:
    """Return phrases such as `gpu-17's GPU 3 is hotter than its like`."""
    by_difference: dict[str, dict[str, None]] = {}
    for card in cards:
        label = card.name if card.index is None else f"GPU {card.index}"
        by_difference.setdefault(card.how, {})[f"{card.host}'s {label}"] = None
    return [
        f"{listed(names)} is {how} than its like" if len(names) == 1 else f"{listed(names)} are {how} than their like"
        for how, names in by_difference.items()
    ]


def state(report: Report) -> str:
    """Return the few words under which a host is counted."""
    if report.errors:
        return "unreachable" if report.errors[0].code == "host-unreachable" else "with a problem"
    warnings = {finding.code for finding in report.findings if finding.severity == "warning"}
    if "driver-fault" in warnings:
        return "with a faulty card"
    if "gpu-degraded" in warnings:
        return "with a slow card"
    only_lacks_gpu = [(finding.code, finding.severity) for finding in report.findings] == [("no-gpu", "note")]
    return "without a GPU" if only_lacks_gpu and not report.passed else report.verdict


def _grouped(answers: Sequence[HostAnswer]) -> list[HostGroup]:
    """Return the groups, the worst first, and the largest last."""
    groups: dict[bytes, HostGroup] = {}
    for answer in answers:
        groups.setdefault(_group_key(answer), HostGroup([], answer.report)).hosts.append(answer.host)
    ordered = sorted(groups.values(), key=lambda group: (_STATES.index(state(group.report)), len(group.hosts)))
    usual = max(reversed(ordered), key=lambda group: len(group.hosts))
    return [*(group for group in ordered if group is not usual), usual]


def _group_key(answer: HostAnswer) -> bytes:
    """Return what must be equal for two hosts to be shown as one."""
    report, known = answer.report, answer.report.read_keys(KnownKeys)
    findings = [(found.code, found.severity, found.summary, found.remedy) for found in report.findings]
    # Evidence holds passing figures, such as memory in use, so it counts only where it is all that there is.
    evidence = [line for found in report.errors if found.code == "host-unreachable" for line in found.evidence]
    nameless = [re.sub(r"\d+", "", line.replace(answer.host, "")) for line in evidence]
    own = [_traits(known), known.plan, known.environments, known.proposal and known.proposal.digest]
    return msgspec.json.encode([findings, nameless, report.unknown, report.context, report.passed, own])


def _summary(groups: Sequence[HostGroup], noun: str) -> str:
    """Return a line such as `63 nodes ready, 1 with a problem; gpu-17 has driver 535, the others 580`."""
    counts: Counter[str] = Counter()
    hosts_having: dict[str, dict[str, list[str]]] = {}
    for group in groups:
        counts[state(group.report)] += len(group.hosts)
        for trait, value in _traits(group.report.read_keys(KnownKeys)).items():
            hosts_having.setdefault(trait, {}).setdefault(value, []).extend(group.hosts)
    best, *worse = (name for name in reversed(_STATES) if counts[name])
    nouns = noun if counts[best] == 1 else f"{noun}s"
    tally = ", ".join([f"{counts[best]} {nouns} {best}", *(f"{counts[name]} {name}" for name in worse)])
    differences = [_difference(trait, values) for trait, values in hosts_having.items() if len(values) > 1]
    return "; ".join([tally, *differences])


def _traits(known: KnownKeys) -> dict[str, str]:
    """Return what a job across hosts wants the same on all."""
    traits = {}
    if known.driver:
        traits["driver"] = known.driver.version or "none"
    if known.gpus is not None:
        cards = Counter(gpu.name for gpu in known.gpus)
        traits["GPUs"] = " and ".join(f"{count} × {name}" for name, count in cards.items()) or "no GPU"
    if known.python and known.python.version:
        traits["Python"] = short(known.python.version)
    for build in known.builds or []:
        traits[build.name] = build.version or ""
        if build.cuda:
            traits[build.name] += f" for CUDA {build.cuda}"
    return traits


def _difference(trait: str, hosts_by_value: dict[str, list[str]]) -> str:
    """Return a phrase such as `gpu-17 has driver 535, the others 580`."""
    if trait == "driver":
        by_branch = {value.partition(".")[0]: hosts for value, hosts in hosts_by_value.items()}
        if len(by_branch) == len(hosts_by_value):
            hosts_by_value = by_branch
    *odd, (usual, others) = sorted(hosts_by_value.items(), key=lambda item: len(item[1]))
    phrases = [_having(hosts, trait, value) for value, hosts in odd[:_ODD_VALUES]]
    if more := sum(len(hosts) for _, hosts in odd[_ODD_VALUES:]):
        phrases.append(f"{more} more differ")
    rest = "the others" if len(others) > 1 else others[0]
    return ", ".join([*phrases, f"{rest} {usual}"])


def _having(hosts: list[str], trait: str, value: str) -> str:
    subject = f"{hosts[0]} has" if len(hosts) == 1 else f"{listed(hosts)} have"
    if value == "none":
        return f"{subject} no {trait}"
    if trait == "GPUs":
        return f"{subject} {value}"
    return f"{subject} {trait} {value}"
