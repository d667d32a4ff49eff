"""What the `aws` commands conclude. The fields of each result are its JSON keys."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import UNSET, Struct, UnsetType, field
from msgspec.structs import replace

from ongpu.model.bench import BenchRun
from ongpu.model.findings import Finding, Report, by_severity

REGION = re.compile(r"[a-z]{2,4}(-[a-z]+)+-\d+")
ResultsState = Literal["none", "unknown", "not fetched", "fetched"]


def dollars(usd: float | None, digits: int = 2) -> str:
    return "unknown" if usd is None else f"${usd:,.{digits}f}"


def quota_title(families: str, spot: bool) -> str:
    return f"{families} {'spot' if spot else 'on demand'}"


class InstanceFacts(Struct, frozen=True, kw_only=True):
    type: str
    gpu: str
    usd_per_hour: float | None
    region: str | None
    live_price: bool
    gpus: int
    gpu_memory_mib: int
    capability: str | None
    vcpus: int
    memory_mib: int
    machine: str
    retired: bool
    within_quota: bool | None


class FittingInstance(InstanceFacts, frozen=True, kw_only=True):
    packages: list[str]
    notes: list[str]


class OtherInstance(InstanceFacts, frozen=True, kw_only=True):
    """A type that does not fit, or that could not be judged."""

    unknown: bool
    why: str


class PickResult(Report, frozen=True, kw_only=True):
    instances: list[FittingInstance]  # cheapest first
    others: list[OtherInstance]
    successor: str | None  # of a retired type that was named
    catalogue_date: str


class PickRow(NamedTuple):
    """A type that fits, with what the table shows of it and JSON does not."""

    instance: FittingInstance
    builds: str
    fraction: bool  # it gets a slice of one card
    dated_price: bool  # the region's own price could not be read, so this is the shipped table's


class QuotaRequest(Struct, frozen=True):
    """A request to AWS for a higher quota."""

    vcpus: int
    status: str
    date: str

    def __str__(self) -> str:
        return f"{self.vcpus} vCPUs, asked on {self.date}"


class QuotaSummary(Struct, frozen=True, kw_only=True):
    region: str
    code: str
    families: str
    spot: bool
    vcpus: int
    used: int
    pending: QuotaRequest | None
    would_launch: bool | None  # None if no type was named, or the region does not have it


class QuotaResult(Report, frozen=True, kw_only=True):
    quotas: list[QuotaSummary] = field(default_factory=list)


class AwsRunPlan(Struct, frozen=True, kw_only=True):
    """What `aws run` shows before it asks."""

    type: str
    region: str
    spot: bool
    ami: str | None
    usd_per_hour: float | None
    max_hours: float
    max_usd: float | None
    disk_usd_per_month: float
    files: int
    withheld: dict[str, str]  # the files that are not copied, and why
    steps: list[str]


class AwsRunEnding(Struct, frozen=True, kw_only=True):
    id: str
    region: str
    type: str
    instance_id: str | None
    exit_code: int | None  # of the user's command
    results: str | None  # their folder, once they are fetched
    removed: bool


class AwsRunResult(Report, frozen=True, kw_only=True):
    """Of `aws run` and `aws attach`."""

    plan: AwsRunPlan | None = None  # None for a run that was launched earlier
    aws: AwsRunEnding | None = None  # None if it ended before launching or attaching
    runs: list[BenchRun] | UnsetType = UNSET  # from `--bench`


class AwsRunOutcome(NamedTuple):
    report: AwsRunResult  # about the instance, and ongpu's own steps on it
    job_findings: Sequence[Finding] = ()  # from the guard there, which has printed them in the job's output
    interrupted: bool = False

    @property
    def whole_report(self) -> AwsRunResult:
        """Return the report with the job's findings in it, which is what `--json` prints."""
        if not self.job_findings:
            return self.report
        return replace(self.report, findings=by_severity([*self.job_findings, *self.report.findings]))


class AwsRunSummary(Struct, frozen=True, kw_only=True):
    """A run that is on AWS, or of which this machine has a record."""

    id: str
    region: str
    type: str | None
    instance_id: str | None
    state: str
    usd_per_hour: float | None
    usd_so_far: float | None
    at_most: bool  # `usd_so_far` is only an upper bound
    results: ResultsState
    owner: str | None
    mine: bool
    command: list[str] | None
    resources: list[str]


class AwsListResult(Report, frozen=True, kw_only=True):
    aws_runs: list[AwsRunSummary] = field(default_factory=list)

    @property
    def reached_account(self) -> bool:
        """Return whether AWS answered. If not, having no runs here says nothing."""
        return bool(self.context)


class AwsDownResult(AwsListResult, frozen=True, kw_only=True):
    """`aws_runs` are those chosen for removal."""

    removed: list[str] = field(default_factory=list)
