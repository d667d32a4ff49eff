"""`ongpu aws list`: the runs on AWS, and their cost so far."""

from datetime import datetime, timezone
from typing import NamedTuple

from ongpu.aws import inventory
from ongpu.aws.account import Account
from ongpu.aws.errors import CloudError
from ongpu.aws.inventory import RunResources
from ongpu.aws.owners import Ownership
from ongpu.aws.record import Ec2Run, load_all
from ongpu.catalog import instances
from ongpu.model.aws import AwsListResult, AwsRunSummary, ResultsState
from ongpu.model.findings import Finding, Remedy, Report, by_severity, extended
from ongpu.model.words import listed


class ListOptions(NamedTuple):
    region: str | None = None
    all_regions: bool = False
    profile: str | None = None


class FoundRun(NamedTuple):
    resources: RunResources
    record: Ec2Run | None  # only on the machine that started it
    ownership: Ownership

    @property
    def results(self) -> ResultsState:
        if not (self.resources.instances or self.resources.volumes or self.resources.images):
            return "none"
        if not self.record:
            return "unknown"
        if self.record.fetched:
            return "fetched"
        return "not fetched" if self.record.started else "none"

    def summary(self) -> AwsRunSummary:
        resources = self.resources
        instance = resources.instances[0] if resources.instances else {}
        usd, at_most = resources.cost(datetime.now(timezone.utc))
        price, running_as = resources.figure("usd-per-hour"), instance.get("InstanceType", "")
        if instances.lacks_gpu(running_as):  # it was started so, to fetch the results
            price = instances.usd_per_hour(running_as)
        return AwsRunSummary(
            id=resources.id,
            region=resources.region,
            type=instance.get("InstanceType"),
            instance_id=instance.get("InstanceId"),
            state=resources.state,
            usd_per_hour=price,
            usd_so_far=None if usd is None else round(usd, 4),
            at_most=at_most,
            results=self.results,
            owner=resources.owner,
            mine=self.ownership == "mine",
            command=self.record.job.command if self.record else None,
            resources=resources.ids,
        )


def list_runs(options: ListOptions) -> AwsListResult:
    """Return every run that ongpu has made in the account, whoever started it."""
    try:
        runs, report = find_runs(Account(options.profile, options.region), options.region, options.all_regions)
    except CloudError as error:
        return AwsListResult([error.finding])
    return extended(report, AwsListResult, aws_runs=[run.summary() for run in runs])


def find_runs(account: Account, region: str | None, all_regions: bool) -> tuple[list[FoundRun], Report]:
    """Return the runs, and a report of where looking was not possible.

    Unless a region is named, it looks in the account's own, and wherever this machine has launched.
    """
    all_records, unknown = load_all()
    records = {record.id: record for record in all_records if record.account == account.number}
    likely = {account.region}
    if not region:
        likely |= {record.config.region for record in records.values()}
    regions = sorted({*likely, *account.regions()} if all_regions else likely)
    known = [record.instance_id for record in records.values()]
    answers, failures = account.survey(regions, lambda there: (there.region, inventory.find(there, known)))
    by_region = dict(answers)
    tagged = [resources for found in by_region.values() for resources in found]

    findings = [_copy_note(name, resources.id) for resources in tagged for name in resources.copies]
    findings += [_other_account_warning(record) for record in all_records if record.id not in records]
    unread = [name for name in regions if name not in by_region]
    for name, failure in zip(unread, failures, strict=True):
        if name in likely:  # a bill may be running there
            findings.append(failure.finding)
        else:
            unknown.append(str(failure))
    where = f"{len(by_region)} regions" if all_regions else listed(by_region, 8)
    report = Report(by_severity(findings), unknown, [f"Account: {account.owner}", f"Regions: {where}"])

    by_run = {resources.id: resources for resources in tagged if resources.ids}
    for record in records.values():
        if record.config.region in by_region:
            by_run.setdefault(record.id, RunResources(record.id, record.config.region))
    runs = [
        FoundRun(resources, records.get(run_id), "mine" if run_id in records else resources.ownership(account))
        for run_id, resources in by_run.items()
    ]
    return runs, report


def _copy_note(instance_id: str, run_id: str) -> Finding:
    summary = f"{instance_id} has the tags of run {run_id}, but ongpu did not launch it and leaves it"
    return Finding("aws-left", "note", summary)


def _other_account_warning(record: Ec2Run) -> Finding:
    command = ["ongpu", "aws", "list", "--profile", record.profile or "default"]
    remedy = Remedy("List it with its credentials.", [command])
    return Finding("aws-left", "warning", f"Run {record.id} is in account {record.account}", [], remedy)
