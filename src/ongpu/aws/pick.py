"""Which instance types some software runs on. Nothing here asks AWS.

Packages get setup's own plan, made for the card of each type. A lock file or an image gets doctor's verdict.
"""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from msgspec.structs import replace
from packaging.version import Version

from ongpu.aws import quotas
from ongpu.aws.offerings import Offering, shipped
from ongpu.catalog import cuda, drivers, instances
from ongpu.catalog.instances import InstanceType
from ongpu.frameworks import FRAMEWORKS, releases
from ongpu.install.choose import Platform
from ongpu.install.newer_releases import named_versions
from ongpu.install.request import Request
from ongpu.install.setup_plan import make_plan, wanted_releases
from ongpu.model.aws import dollars
from ongpu.model.diagnosis import Diagnosis
from ongpu.model.findings import Finding, Remedy
from ongpu.model.fit import fit
from ongpu.model.words import listed, size

_IMAGE_PYTHON = "3.12"


class DoctorVerdict(NamedTuple):
    diagnosis: Diagnosis
    notes: list[str]


class FixedSoftware(NamedTuple):
    """Software whose builds are already chosen."""

    option: Literal["lock", "image"]  # that gives it to `doctor`
    context: str
    examine: Callable[[InstanceType], DoctorVerdict]


class InstanceNeeds(NamedTuple):
    software: Request | FixedSoftware
    gpus: int = 1
    gpu_gib: float = 0
    python: str | None = None  # that a request must be installed for, such as 3.10

    def too_small(self, row: InstanceType) -> str | None:
        """Return why a type has too few or too small cards, or None."""
        if row.gpus < self.gpus:
            return f"Fewer than {self.gpus} cards"
        if row.gpu_mib < self.gpu_gib * 1024:
            return f"{size(row.gpu_mib)} a card is under {self.gpu_gib:g} GiB"
        return None


class Suitability(NamedTuple):
    """How some software does on a card and a processor."""

    outcome: Literal["fits", "misfit", "unknown"]
    why: str = ""  # unless it fits
    findings: tuple[Finding, ...] = ()  # for a misfit, the cause comes first
    builds: str = ""
    packages: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    by_hand: tuple[str, ...] = ()  # what it needs, and no package index has


class Candidate(NamedTuple):
    offering: Offering
    judged: Suitability

    @property
    def fits(self) -> bool:
        return self.judged.outcome == "fits"

    @property
    def notes(self) -> list[str]:
        row = self.offering.type
        notes = {"ARM": row.machine == "aarch64", "needs --ami": row.own_image and not row.retired}
        return [*(note for note, holds in notes.items() if holds), *self.judged.notes]


def platform_for(row: InstanceType) -> Platform:
    """Return the type's card under the Base AMI's driver, or under the right one where that cannot drive it."""
    driver = drivers.choose([row.capability]).branch if row.own_image else instances.IMAGE_DRIVER
    return Platform((cuda.offer(row.capability, driver),), (f"the {row.gpu}",), row.machine, instances.IMAGE_GLIBC)


def judge(needs: InstanceNeeds, offers: list[Offering]) -> list[Candidate]:
    """Return each offering with its outcome, cheapest first. An unknown price comes last."""
    by_hardware: dict[tuple[str, str, str | None], Suitability] = {}
    candidates = []
    for offering in sorted(offers, key=lambda one: (one.usd_per_hour or math.inf, one.on_demand or math.inf)):
        row = offering.type
        if small := needs.too_small(row):
            judged = Suitability("misfit", small)
        elif isinstance(needs.software, FixedSoftware) and not instances.by_name(row.name):
            judged = Suitability("unknown", "The type is newer than ongpu's table")
        else:
            hardware = (row.gpu, row.machine, row.own_image)
            if hardware not in by_hardware:
                by_hardware[hardware] = _suitability(needs, row)
            judged = by_hardware[hardware]
        candidates.append(Candidate(offering, judged))
    return candidates


def _suitability(needs: InstanceNeeds, row: InstanceType) -> Suitability:
    software = needs.software
    if isinstance(software, FixedSoftware):
        return _by_doctor(software.examine(row), row)
    if unknown_build := _beyond_catalogue(software):
        return Suitability("unknown", unknown_build)
    if not row.capability:
        return _unknown_card(row)
    platform = platform_for(row)._replace(python=needs.python)
    plan, findings = make_plan(software, platform, None, needs.python or _IMAGE_PYTHON)
    if not plan:
        return Suitability("misfit", findings[0].summary, tuple(findings))
    notes = []
    if any(fit(built.needs, platform.offers[0]) == "ptx" for built in plan.releases):
        notes.append("slow first start (PTX)")
    if plan.parts.manual:
        notes.append("CUDA or cuDNN by hand")
    return Suitability(
        "fits",
        findings=tuple(findings),
        builds=", ".join(f"{FRAMEWORKS[built.framework].title} {built.label}" for built in plan.releases),
        packages=tuple(plan.parts.wheels),
        notes=tuple(notes),
        by_hand=tuple(plan.parts.manual),
    )


def _unknown_card(row: InstanceType) -> Suitability:
    return Suitability("unknown", f"The {row.gpu} is newer than ongpu's table of cards")


def _by_doctor(verdict: DoctorVerdict, row: InstanceType) -> Suitability:
    """Return doctor's verdict on one type, in words that hold for every type with the same card and processor."""

    def general(text: str) -> str:
        return text.replace(f" ({row.name})", "").replace(row.name, "It")

    diagnosis = verdict.diagnosis
    findings = tuple(replace(found, summary=general(found.summary)) for found in diagnosis.findings)
    if diagnosis.verdict == "problem":
        return Suitability("misfit", findings[0].summary, findings)
    if diagnosis.verdict == "unknown":
        if row.own_image:
            return Suitability("unknown", f"The driver is unknown without the Base AMI: {row.own_image}")
        if not row.capability:
            return _unknown_card(row)
        return Suitability("unknown", general(diagnosis.unknown[0]))
    warnings = tuple(found for found in findings if found.severity == "warning")
    return Suitability(
        "fits",
        findings=warnings,
        builds=listed(f"{build.name} {build.version}" for build in diagnosis.builds),
        packages=tuple(f"{build.name}=={build.version}" for build in diagnosis.builds),
        notes=(*verdict.notes, *dict.fromkeys(f"warning: {found.code}" for found in warnings)),
    )


def default(candidates: list[Candidate]) -> Candidate | None:
    """Return the first x86-64 type that fits with the Base AMI. Many wheels are not built for ARM."""
    for candidate in candidates:
        row = candidate.offering.type
        if candidate.fits and row.machine == "x86_64" and not row.own_image:
            return candidate
    return None


def unknowns(candidates: list[Candidate]) -> list[str]:
    """Return the reasons why some types could not be judged."""
    return list(dict.fromkeys(one.judged.why for one in candidates if one.judged.outcome == "unknown"))


def nothing_fits(needs: InstanceNeeds, candidates: list[Candidate], where: str) -> Finding | None:
    """Return the finding that no type fits; None when one does, or may."""
    misfits = [one for one in candidates if one.judged.outcome == "misfit" and one.judged.findings]
    # A card that is too new to judge, or that the Base AMI cannot drive, is always there, and gives no hope.
    unjudged = [one.offering.type for one in candidates if one.judged.outcome == "unknown"]
    may_fit = any(not misfits or (row.capability and not row.own_image) for row in unjudged)
    if may_fit or any(candidate.fits for candidate in candidates):
        return None
    summary = f"No instance type {where} fits"
    remedy = Remedy("Ask for fewer or smaller cards, another release, or another region.")
    if not misfits:
        return Finding("no-gpu", "error", summary, [], remedy)
    nearest = min(misfits, key=_unusualness)
    remedy = _ask_doctor(needs, nearest.offering.type) or remedy
    return Finding(nearest.judged.findings[0].code, "error", summary, [], remedy)


def _unusualness(misfit: Candidate) -> tuple[bool, bool, bool]:
    """Return a key that puts first the type whose cause says most about the software."""
    row = misfit.offering.type
    return misfit.judged.findings[0].code == "unsupported-platform", row.machine != "x86_64", bool(row.own_image)


def _ask_doctor(needs: InstanceNeeds, row: InstanceType) -> Remedy | None:
    if isinstance(needs.software, Request):
        return None
    return Remedy(
        f"`ongpu doctor` with the same `--{needs.software.option}` and `--gpu {row.name}` says what to change."
    )


def about_one(needs: InstanceNeeds, candidate: Candidate) -> list[Finding]:
    """Return what to know before renting the type that the user named."""
    row, findings = candidate.offering.type, list(candidate.judged.findings)
    if candidate.judged.outcome == "misfit":
        return [_misfit(needs, candidate)]
    if row.retired:
        summary = f"{row.name} is retired, and can no longer be launched"
        findings.insert(0, Finding("aws-capacity", "warning", summary, _retirement(needs, row)))
    elif row.own_image:
        summary = f"The Deep Learning Base AMI cannot drive {row.name}: {row.own_image}"
        findings.append(Finding("driver-missing", "warning", summary, [], Remedy("Name an image with `--ami`.")))
    return findings


def over_quota(candidates: list[Candidate], profile: str | None) -> list[Finding]:
    """Return a warning if the account may launch none of these."""
    if not candidates or any(candidate.offering.within_quota is not False for candidate in candidates):
        return []
    offering = (default(candidates) or candidates[0]).offering
    assert offering.quota
    return [replace(quotas.shortfall(offering.quota, offering.type, profile), severity="warning")]


def _misfit(needs: InstanceNeeds, candidate: Candidate) -> Finding:
    row = candidate.offering.type
    if candidate.judged.findings:
        cause = candidate.judged.findings[0]
    else:
        cause = Finding("no-gpu" if row.gpus < needs.gpus else "out-of-memory", "error", "")
    candidates = judge(needs, shipped().offers)
    if best := default(candidates) or next((other for other in candidates if other.fits), None):
        remedy = Remedy(f"Rent {_priced(best)}; without `--instance`, all that fit are listed.")
    else:
        remedy = _ask_doctor(needs, row) or Remedy(cause.remedy.text)
    evidence = _retirement(needs, row) if row.retired else []
    return replace(cause, summary=f"{row.name} will not do. {candidate.judged.why}", evidence=evidence, remedy=remedy)


def _retirement(needs: InstanceNeeds, row: InstanceType) -> list[str]:
    """Return lines of evidence: a retired type's successor, and the retired types that would have fitted."""
    (successor,) = judge(needs, shipped(instances.successor(row).name).offers)
    verdict = {"fits": "fits", "misfit": "does not fit either", "unknown": "may fit"}[successor.judged.outcome]
    lines = [f"retired: its successor is {successor.offering.type.name}, which {verdict}"]
    peers = [shipped(other.name).offers[0] for other in instances.table().types if other.retired]
    fitting = [candidate.offering.type for candidate in judge(needs, peers) if candidate.fits]
    if fitting and row not in fitting:
        cheapest = {other.gpu: other for other in reversed(fitting)}
        names = (f"{other.name} ({other.gpu})" for other in fitting if other in cheapest.values())
        lines.append(f"of its day: {listed(names)} would have done")
    return lines


def _priced(candidate: Candidate) -> str:
    row, usd = candidate.offering.type, candidate.offering.usd_per_hour
    facts = [row.gpu]
    if usd:
        facts.append(f"{dollars(usd, 3)} an hour")
    return f"{row.name} ({', '.join([*facts, *candidate.notes])})"


def _beyond_catalogue(request: Request) -> str | None:
    """Return why the request cannot be judged without the package index, or None."""
    if not request.frameworks:
        return "The request names no framework, so the build that it brings is unknown"
    specifiers, wanted = wanted_releases(request)
    for name in (name for name, rows in wanted.items() if not rows):
        last = max(Version(row.version) for row in releases(name))
        if any(version >= last for version in named_versions(specifiers[name])):
            return f"{FRAMEWORKS[name].title} {specifiers[name]} is beyond ongpu's catalogue, which ends at {last}"
    return None
