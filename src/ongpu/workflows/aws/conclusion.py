"""The report of an EC2 run: how its steps ended, what was fetched, and what is still on AWS."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from ongpu.aws import access
from ongpu.aws.boot import FOLDER
from ongpu.aws.job_client import JobStatus
from ongpu.aws.record import Ec2Run
from ongpu.aws.steps import LOGS, RUN_REPORT, SETUP_REPORT
from ongpu.bench import records
from ongpu.files import read
from ongpu.model.aws import AwsRunEnding, AwsRunOutcome, AwsRunPlan, AwsRunResult, dollars
from ongpu.model.bench import BenchRun, StoredBenchmark
from ongpu.model.findings import Finding, Remedy, Report, by_severity
from ongpu.render.text import command_line

_STOP_REASONS = {"deadline": "it reached --max-hours", "idle": "its GPU was idle"}


@dataclass
class RunProgress:
    """How far a run got."""

    status: JobStatus | None = None  # once the job is over
    fetched: list[str] | None = None  # the results' names, once all are here
    only_fetches: bool = False  # the instance has no GPU now, so no step is started on it
    removed: bool = False
    gone: bool = False  # something else has terminated the instance
    interrupted: bool = False
    findings: list[Finding] = field(default_factory=list)

    def interrupt(self, summary: str) -> None:
        self.interrupted = True
        self.findings.append(Finding("aws-interrupted", "error", summary))

    def may_lose_results(self, record: Ec2Run) -> bool:
        """Return whether the instance may hold results that are not here."""
        return record.started and self.fetched is None


def conclude(record: Ec2Run, progress: RunProgress, plan: AwsRunPlan | None) -> AwsRunOutcome:
    """Return a run's outcome, from its progress and from the reports that were fetched with its results."""
    logs = record.results / LOGS
    setup = _fetched_report(logs / SETUP_REPORT)
    findings = [*map(_with_remedy_for_here, setup.findings), *_step_failure(progress.status, setup, logs)]
    if progress.only_fetches and progress.status and progress.status.phase == "new":
        findings.append(Finding("aws-interrupted", "error", "The instance stopped before the job began"))
    findings += progress.findings
    if not progress.removed and not progress.gone:
        findings.append(_still_on_aws(record, progress))
    passed = list(setup.passed)
    if progress.fetched:
        passed.append(f"Fetched {len(progress.fetched)} files into {record.results}")
    if progress.removed:
        passed.append("Nothing of this run is left on AWS")
    ending = AwsRunEnding(
        id=record.id,
        region=record.config.region,
        type=record.config.instance_type,
        instance_id=record.instance_id,
        exit_code=_command_exit_code(record, progress.status),
        results=None if progress.fetched is None else str(record.results),
        removed=progress.removed,
    )
    report = AwsRunResult(
        by_severity(findings),
        context=[f"Job: failed, with exit code {ending.exit_code}"] if ending.exit_code else [],
        passed=passed,
        plan=plan,
        aws=ending,
        runs=_bench_runs(logs / records.NAME),
    )
    return AwsRunOutcome(report, _fetched_report(logs / RUN_REPORT).findings, progress.interrupted)


def _command_exit_code(record: Ec2Run, status: JobStatus | None) -> int | None:
    if not status or not record.job.command:
        return None
    if status.step == "bench":  # it starts only once the command has ended well
        return 0
    return status.code if status.step == "job" else None


def _with_remedy_for_here(finding: Finding) -> Finding:
    """Return a finding of setup's, without the advice to go on with an instance that is being removed."""
    if finding.code == "install-failed":
        return replace(finding, remedy=Remedy("Fix that, and run the same command again."))
    return finding


def _step_failure(status: JobStatus | None, setup: Report, logs: Path) -> list[Finding]:
    """Return a finding if a step was cut short, or if one of ongpu's own failed and no other finding says so."""
    if not status:
        return []
    if status.phase == "cut":
        summary = f"The {status.step} was cut short"
        if status.stopped_for in _STOP_REASONS:
            summary += f": the instance stopped because {_STOP_REASONS[status.stopped_for]}"
        return [Finding("aws-interrupted", "error", summary)]
    if status.code and status.step != "job" and not setup.errors:
        summary = f"`ongpu {status.step}` ended with code {status.code} there"
        return [Finding("aws-failed", "error", summary, [], Remedy(f"Its output is in {logs}."))]
    return []


def _still_on_aws(record: Ec2Run, progress: RunProgress) -> Finding:
    config, has_results = record.config, progress.may_lose_results(record)
    evidence = [
        f"costs: {dollars(config.usd_per_hour, 3)} an hour while it runs, "
        f"and {dollars(config.disk_usd_per_month)} a month for the disk until it is removed",
        f"stops: by itself after {config.max_hours:g} hours of running{config.or_when_idle}",
    ]
    if progress.only_fetches:
        evidence.append(f"type: it was started without a GPU, which costs less than {config.instance_type}")
    if (record.keep or has_results) and access.config_file(record).exists():
        shell, tunnel = map(command_line, access.login_commands(record))
        evidence += [f"ssh: {shell}", f"TensorBoard: {tunnel}", f"files: ~/{FOLDER}/project, run with ~/{FOLDER}/env"]
    if has_results:
        commands = [record.command("attach"), record.command("down")]
        remedy = Remedy("Attach to fetch the results, or give them up.", commands)
    else:
        remedy = Remedy("Remove it when you are done.", [record.command("down")])
    return Finding("aws-left", "warning", f"Run {record.id} is still on AWS, in {config.region}", evidence, remedy)


def _bench_runs(path: Path) -> list[BenchRun] | UnsetType:
    try:
        return msgspec.json.decode(read(path), type=StoredBenchmark).runs
    except msgspec.MsgspecError:
        return UNSET


def _fetched_report(path: Path) -> Report:
    """Return the report in a file, or an empty one if its step never wrote it."""
    try:
        return msgspec.json.decode(read(path), type=Report)
    except msgspec.MsgspecError:
        return Report()
