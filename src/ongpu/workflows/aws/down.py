"""`ongpu aws down`: remove what ongpu has made on AWS, and nothing else."""

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ongpu.aws import inventory
from ongpu.aws.account import Account
from ongpu.aws.errors import CloudError
from ongpu.aws.record import forget, load_all, parse_id
from ongpu.model.arguments import as_flags
from ongpu.model.aws import AwsDownResult, AwsRunSummary
from ongpu.model.errors import InputError
from ongpu.model.findings import Finding, Remedy, by_severity, extended
from ongpu.model.words import listed
from ongpu.workflows.aws.listing import FoundRun, find_runs
from ongpu.workflows.consent import Consent, Question, require


class DownOptions(NamedTuple):
    ids: Sequence[str] = ()  # none: all of the user's own runs
    region: str | None = None
    all_regions: bool = False
    profile: str | None = None
    dry_run: bool = False


def remove_runs(
    options: DownOptions,
    planned: Callable[[list[AwsRunSummary]], None],
    consent: Consent,
    progress: Callable[[str], None],
) -> AwsDownResult:
    """Return the runs that were chosen, and those of them that are removed. `planned` gets them before consent."""
    named = set(map(parse_id, options.ids))
    try:
        account = Account(options.profile or _profile_of(named), options.region)
        found, report = find_runs(account, options.region, options.all_regions)
    except CloudError as error:
        return AwsDownResult([error.finding])
    if absent := named - {run.resources.id for run in found}:
        hint = " ".join([*(f"{reason}." for reason in report.unknown), "See `ongpu aws list --all-regions`."])
        raise InputError(f"no run {listed(sorted(absent))} was found", hint)
    chosen, notes = _choose(found, named, account.profile)
    summaries = [run.summary() for run in chosen]
    result = extended(report, AwsDownResult, findings=by_severity([*report.findings, *notes]), aws_runs=summaries)
    if options.dry_run or not chosen:
        return result
    planned(summaries)
    unfetched = listed(run.id for run in summaries if run.results in ("not fetched", "unknown"))
    question = f"Remove these, and give up any results of {unfetched}?" if unfetched else "Remove these?"
    require(consent, Question(question))
    removed, failures = _remove(account, chosen, progress)
    passed = [f"Removed {listed(removed, 8)}"] if removed else []
    return replace(result, findings=by_severity([*result.findings, *failures]), passed=passed, removed=removed)


def _profile_of(run_ids: set[str]) -> str | None:
    """Return the profile that these runs were started with, if it is the same for all."""
    records, _ = load_all()
    profiles = {record.profile for record in records if record.id in run_ids}
    return profiles.pop() if len(profiles) == 1 else None


def _choose(found: list[FoundRun], named: set[str], profile: str | None) -> tuple[list[FoundRun], list[Finding]]:
    """Return the runs to remove, and findings about those that are spared."""
    if named:
        return [run for run in found if run.resources.id in named], []
    spared = [_maybe_yours(run.resources, profile) for run in found if run.ownership == "same role"]
    if others := listed(run.resources.id for run in found if run.ownership == "other"):
        spared.append(Finding("aws-left", "note", f"Someone else started {others}; only its ID removes such a run"))
    return [run for run in found if run.ownership == "mine"], spared


def _maybe_yours(resources: inventory.RunResources, profile: str | None) -> Finding:
    command = ["ongpu", "aws", "down", resources.id, *as_flags(region=resources.region, profile=profile)]
    summary = f"Run {resources.id} was started under your role, by you on another machine or by a colleague"
    remedy = Remedy("If it is yours, remove it by its ID.", [command])
    return Finding("aws-left", "warning", summary, [f"started by: {resources.owner}"], remedy)


def _remove(account: Account, runs: list[FoundRun], progress: Callable[[str], None]) -> tuple[list[str], list[Finding]]:
    """Return the IDs of the runs that are removed, and why the others are not."""
    for run in runs:  # all stop costing at once, and only then is each waited for
        with contextlib.suppress(CloudError):  # `inventory.remove` meets it again, and reports it
            inventory.terminate(account.at(run.resources.region), run.resources)
    removed, failures = [], []
    for resources, record, _ in runs:
        instance_id = record.instance_id if record else None
        try:
            inventory.remove(account.at(resources.region), resources.id, instance_id, progress)
        except CloudError as error:
            failures.append(error.finding)
        else:
            forget(resources.id)
            removed.append(resources.id)
    return removed, failures
