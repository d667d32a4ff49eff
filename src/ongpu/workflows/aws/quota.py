"""`ongpu aws quota`: the GPU quota and its use, and the request for more."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from ongpu.aws import offerings, quotas
from ongpu.aws.account import Account
from ongpu.aws.errors import CloudError
from ongpu.aws.quotas import Quota, QuotaPool
from ongpu.catalog import instances
from ongpu.catalog.instances import InstanceType
from ongpu.model.aws import QuotaRequest, QuotaResult, QuotaSummary
from ongpu.model.errors import InputError
from ongpu.model.findings import Report, extended
from ongpu.model.words import listed
from ongpu.workflows.consent import Consent, Question, require


class QuotaOptions(NamedTuple):
    instance: str | None = None
    spot: bool = False
    request: bool = False
    region: str | None = None
    all_regions: bool = False
    profile: str | None = None
    dry_run: bool = False


class _QuotaState(NamedTuple):
    quota: Quota
    pending: QuotaRequest | None
    wanted: InstanceType | None  # the type asked about, if the region has it


def check_quota(options: QuotaOptions, planned: Callable[[str], None], consent: Consent) -> QuotaResult:
    """Return the quotas, after asking AWS for more if that is wanted. A dry run gives that step to `planned`."""
    if options.request and not options.instance:
        raise InputError("`--request` needs a type to ask for", "Add one, as in `--instance g5.xlarge`.")
    pools = [pool for pool in quotas.POOLS if pool.spot or not options.spot]
    if options.instance is not None:
        offerings.require_rentable(options.instance)
        pool = quotas.pool_of(options.instance, options.spot)
        if not pool:
            return QuotaResult(unknown=[offerings.unknown_type(options.instance, "in ongpu's table")])
        pools = [pool]
    try:
        account = Account(options.profile, options.region)
        regions = account.regions() if options.all_regions else [account.region]
        answers, failures = account.survey(regions, lambda there: _read(there, pools, options))
        states = [state for answer in answers for state in answer]
        if options.request:
            states[0] = _request(account, states[0], options.dry_run, planned, consent)
    except CloudError as error:
        return QuotaResult([error.finding])
    report = _judge(states, options.instance, options) if options.instance else Report()
    context = [f"Account: {account.owner}", *(f"Unread: {failure}" for failure in failures)]
    return extended(report, QuotaResult, context=context, quotas=[_summary(state) for state in states])


def _read(account: Account, pools: list[QuotaPool], options: QuotaOptions) -> list[_QuotaState]:
    offered = offerings.offered(account, options.instance, options.spot) if options.instance else []
    wanted = next(iter(offered), None)
    return [_QuotaState(quota, quotas.pending(account, quota.pool), wanted) for quota in quotas.read(account, pools)]


def _request(
    account: Account, state: _QuotaState, dry_run: bool, planned: Callable[[str], None], consent: Consent
) -> _QuotaState:
    """Ask for the increase that the type needs, and return the new state. AWS takes one request at a time."""
    quota, pending, wanted = state
    if not wanted or quota.allows(wanted) or pending:
        return state
    needed = quota.needed_for(wanted)
    step = f"Ask AWS to raise `{quota.pool.title}` in {quota.region} from {quota.vcpus} to {needed} vCPUs"
    if dry_run:
        planned(step)
        return state
    require(consent, Question(f"{step}?"))
    return state._replace(pending=quotas.request(account, quota.pool, needed))


def _judge(states: list[_QuotaState], instance: str, options: QuotaOptions) -> Report:
    """Return whether the type would launch in any of the regions."""
    offered = [(quota, pending, wanted) for quota, pending, wanted in states if wanted]
    if allowed := [quota.region for quota, _, wanted in offered if quota.allows(wanted)]:
        return Report(passed=[f"The quota allows {instance} in {listed(allowed, 6)}"])
    if offered:
        requested = [(quota, pending, wanted) for quota, pending, wanted in offered if pending]
        quota, pending, wanted = (requested or offered)[0]
        finding = quotas.shortfall(quota, wanted, options.profile, pending)
        if options.request and pending and pending.vcpus >= quota.needed_for(wanted):
            finding = replace(finding, severity="warning")  # all that `--request` can do is done
        return Report([finding])
    where = listed(state.quota.region for state in states)
    if not instances.by_name(instance):
        return Report(unknown=[offerings.unknown_type(instance, f"in {where}, or in ongpu's table")])
    return Report([offerings.not_offered(instance, f"in {where}")])


def _summary(state: _QuotaState) -> QuotaSummary:
    quota, pending, wanted = state
    return QuotaSummary(
        region=quota.region,
        code=quota.pool.code,
        families=quota.pool.families,
        spot=quota.pool.spot,
        vcpus=quota.vcpus,
        used=quota.used,
        pending=pending,
        would_launch=quota.allows(wanted) if wanted else None,
    )
