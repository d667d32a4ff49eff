"""`ongpu aws pick`: the instance types that a build, a lock file or an image runs on, cheapest first."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ongpu.aws import benchmark, offerings, pick, spelling
from ongpu.aws.account import Account, account_if_any
from ongpu.aws.errors import CloudError
from ongpu.aws.offerings import Offering, Offerings
from ongpu.aws.pick import Candidate, FixedSoftware, InstanceNeeds
from ongpu.catalog import instances
from ongpu.frameworks import DEFAULT, similar_package
from ongpu.install.request import Request, parse
from ongpu.model.aws import FittingInstance, OtherInstance, PickResult, PickRow
from ongpu.model.errors import InputError
from ongpu.model.findings import Finding, Remedy
from ongpu.model.names import required_name

_GAPS_SHOWN = 3


class PickOptions(NamedTuple):
    specs: Sequence[str] = ()
    files: Sequence[Path] = ()  # of requirements
    gpu_memory: float = 0  # GiB
    gpus: int = 1
    instance: str | None = None
    region: str | None = None
    all_regions: bool = False
    spot: bool = False
    offline: bool = False
    profile: str | None = None
    # In place of specs, as for `doctor`
    lock: Path | None = None
    extras: Sequence[str] = ()
    python_version: str | None = None
    image: str | None = None
    platform: str | None = None
    python: str | None = None  # inside the image


class PickOutcome(NamedTuple):
    report: PickResult
    rows: list[PickRow]  # one for each of `report.instances`
    rentable: bool  # `aws run` can take the same options, and needs nothing more
    can_bench: bool  # and so can `aws run --bench`


class _Source(NamedTuple):
    """The offerings to pick from."""

    found: Offerings
    where: str  # as in "in us-east-1"
    context: list[str]


def pick_instances(options: PickOptions) -> PickOutcome:
    """Return the types that fit and those that do not: from the account if there is one, else from ongpu's table."""
    if options.instance is not None:
        spelling.require_type_name(options.instance)
    software = _software(options)
    needs = InstanceNeeds(software, options.gpus, options.gpu_memory)
    source = _source(options)
    candidates = pick.judge(needs, source.found.offers)
    fitting = [candidate for candidate in candidates if candidate.fits]
    if options.instance:
        findings, unknown = _judge_named(options.instance, needs, candidates, source.where)
    else:
        finding = pick.nothing_fits(needs, candidates, source.where)
        findings = [finding] if finding else []
        unknown = [] if fitting or finding else pick.unknowns(candidates)
    if unknown and (suggestion := similar_package(map(required_name, options.specs))):
        unknown[0] += f". {suggestion}"
    findings += pick.over_quota(fitting, options.profile)
    rows = [_row(candidate) for candidate in fitting]
    named = instances.by_name(options.instance) if options.instance else None
    context = [software.context] if isinstance(software, FixedSoftware) else []
    report = PickResult(
        findings,
        unknown,
        [*context, *source.context, *(f"Unread: {gap}" for gap in source.found.gaps)],
        instances=[row.instance for row in rows],
        others=[_other(candidate) for candidate in candidates if not candidate.fits],
        successor=instances.successor(named).name if named and named.retired else None,
        catalogue_date=instances.table().date,
    )
    if isinstance(software, FixedSoftware) or not fitting or findings or fitting[0].judged.by_hand:
        return PickOutcome(report, rows, rentable=False, can_bench=False)
    return PickOutcome(report, rows, rentable=True, can_bench=not benchmark.why_not(software))


def _software(options: PickOptions) -> Request | FixedSoftware:
    if options.lock or options.image:
        from ongpu.workflows.aws import software  # slow to import, and specs do without

        if options.lock:
            return software.of_lock(options.lock, options.extras, options.python_version)
        assert options.image
        return software.of_image(options.image, options.platform, options.python)
    if not options.specs and not options.files:
        hint = f"Name a framework, as in `ongpu aws pick {DEFAULT.name}`, or give `--lock` or `--image`."
        raise InputError("nothing to pick for", hint)
    request = parse(list(options.specs), list(options.files))
    spelling.require_no_slip(options.specs, request)
    return request


def _source(options: PickOptions) -> _Source:
    context = [f"Prices: {offerings.shipped_prices()}"]
    if not options.offline and not _is_known_unrentable(options.instance):
        account, reason = account_if_any(options.profile, options.region)
        if account:
            try:
                return _live_source(account, options)
            except CloudError as error:
                reason = str(error)
        context.append(f"Offline: {reason}, so offerings, prices by region and quota are not checked")
    return _Source(offerings.shipped(options.instance, options.spot), "in ongpu's table", context)


def _is_known_unrentable(instance: str | None) -> bool:
    """Return whether the type is retired or has no card, so that AWS has nothing to add."""
    if not instance:
        return False
    known = instances.by_name(instance)
    return known.retired if known else instances.lacks_gpu(instance)


def _live_source(account: Account, options: PickOptions) -> _Source:
    regions = account.regions() if options.all_regions else [account.region]
    answers, failures = account.survey(regions, lambda there: offerings.live(there, options.instance, options.spot))
    where = f"in {len(answers)} regions" if options.all_regions else f"in {account.region}"
    offers = [offering for answer in answers for offering in answer.offers]
    if options.spot:
        prices = f"Prices: spot, in the cheapest zone, {where}, today"
    else:
        prices = f"Prices: on demand {where}, today"
        if any(offering.usd_per_hour and not offering.live_price for offering in offers):
            prices += f"; those marked ~ are {offerings.shipped_prices()}"
    gaps = [*map(str, failures), *(gap for answer in answers for gap in answer.gaps)]
    if len(gaps) > _GAPS_SHOWN:
        gaps = [*gaps[:_GAPS_SHOWN], f"{len(gaps) - _GAPS_SHOWN} more"]
    return _Source(Offerings(offers, gaps), where, [prices])


def _judge_named(
    instance: str, needs: InstanceNeeds, candidates: list[Candidate], where: str
) -> tuple[list[Finding], list[str]]:
    """Return the findings about the type that the user named, and what is unknown about it."""
    if candidates:
        fits = any(candidate.fits for candidate in candidates)
        return pick.about_one(needs, candidates[0]), [] if fits else pick.unknowns(candidates)
    if instances.lacks_gpu(instance):
        remedy = Remedy("Leave `--instance` out, to see the types that have one.")
        return [Finding("no-gpu", "error", f"{instance} has no NVIDIA GPU", [], remedy)], []
    if instances.by_name(instance):
        return [offerings.not_offered(instance, where)], []
    return [], [offerings.unknown_type(instance, where)]


def _row(candidate: Candidate) -> PickRow:
    offering, judged = candidate
    instance = FittingInstance(**_facts(offering), packages=list(judged.packages), notes=candidate.notes)
    dated = bool(offering.region) and not offering.live_price and offering.usd_per_hour == offering.on_demand
    return PickRow(instance, judged.builds, offering.type.fraction, dated)


def _other(candidate: Candidate) -> OtherInstance:
    offering, judged = candidate
    return OtherInstance(**_facts(offering), unknown=judged.outcome == "unknown", why=judged.why)


def _facts(offering: Offering) -> dict[str, Any]:
    """Return the fields of InstanceFacts."""
    row = offering.type
    return {
        "type": row.name,
        "gpu": row.gpu,
        "usd_per_hour": offering.usd_per_hour,
        "region": offering.region,
        "live_price": offering.live_price,
        "gpus": row.gpus,
        "gpu_memory_mib": row.gpu_mib,
        "capability": row.capability,
        "vcpus": row.vcpus,
        "memory_mib": row.memory_mib,
        "machine": row.machine,
        "retired": row.retired,
        "within_quota": offering.within_quota,
    }
