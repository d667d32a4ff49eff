"""The account's GPU quotas. EC2 counts running vCPUs, for each region and group of families."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from ongpu.aws.account import Account, Json, instances
from ongpu.aws.errors import AwsError
from ongpu.catalog.instances import InstanceType, by_name
from ongpu.model.aws import QuotaRequest, quota_title
from ongpu.model.findings import Finding, Remedy


class QuotaPool(NamedTuple):
    code: str
    families: str
    spot: bool
    pattern: str  # the start of its types' names

    @property
    def title(self) -> str:
        return quota_title(self.families, self.spot)


# From https://docs.aws.amazon.com/ec2/latest/instancetypes/ec2-instance-quotas.html and
# https://docs.aws.amazon.com/AWSEC2/latest/UserGuide/using-spot-limits.html. P5 no longer has a spot quota of its own.
POOLS = (
    QuotaPool("L-DB2E81BA", "G and VT", False, r"(gr?|vt)\d"),
    QuotaPool("L-417A185B", "P", False, r"p\d"),
    QuotaPool("L-3819A6DF", "G and VT", True, r"(gr?|vt)\d"),
    QuotaPool("L-7212CCBC", "P", True, r"p\d"),
)


class Quota(NamedTuple):
    region: str
    pool: QuotaPool
    vcpus: int
    used: int

    def needed_for(self, row: InstanceType) -> int:
        """Return the vCPUs that the quota must have, to launch this type beside what runs already."""
        return self.used + row.vcpus

    def allows(self, row: InstanceType) -> bool:
        return self.needed_for(row) <= self.vcpus


def pool_of(instance_type: str, spot: bool) -> QuotaPool | None:
    return next((pool for pool in POOLS if pool.spot == spot and re.match(pool.pattern, instance_type)), None)


def read(account: Account, pools: Iterable[QuotaPool]) -> list[Quota]:
    used: Counter[QuotaPool | None] = Counter()
    for instance in instances(account, {"instance-state-name": ["pending", "running"]}):
        market = instance.get("InstanceLifecycle")
        if market != "capacity-block":  # those have a quota of their own
            used[pool_of(instance["InstanceType"], market == "spot")] += _vcpus(instance)
    return [Quota(account.region, pool, _limit(account, pool), used[pool]) for pool in pools]


def pending(account: Account, pool: QuotaPool) -> QuotaRequest | None:
    """Return the request for an increase that AWS has not answered yet."""
    history = account.items(
        "servicequotas:ListRequestedServiceQuotaChangeHistoryByQuota",
        "RequestedQuotas",
        ServiceCode="ec2",
        QuotaCode=pool.code,
    )
    return next((_request_from(row) for row in history if row["Status"] in ("PENDING", "CASE_OPENED")), None)


def request(account: Account, pool: QuotaPool, vcpus: int) -> QuotaRequest:
    try:
        answer = account.call(
            "servicequotas:RequestServiceQuotaIncrease", ServiceCode="ec2", QuotaCode=pool.code, DesiredValue=vcpus
        )
    except AwsError as error:
        # An attempt whose answer was lost has filed it already.
        if error.code == "ResourceAlreadyExistsException" and (filed := pending(account, pool)):
            return filed
        raise
    return _request_from(answer["RequestedQuota"])


def shortfall(quota: Quota, row: InstanceType, profile: str | None, waiting: QuotaRequest | None = None) -> Finding:
    """Return the finding that the quota is too low for a type. `waiting` is a request that is pending."""
    summary = (
        f"{row.name} would not launch in {quota.region}: it needs {row.vcpus} vCPUs, "
        f"and the quota leaves {max(quota.vcpus - quota.used, 0)}"
    )
    evidence = [f"quota: {quota.pool.title} ({quota.pool.code}), {quota.vcpus} vCPUs, {quota.used} in use"]
    command = ["ongpu", "aws", "quota", "--instance", row.name, "--region", quota.region]
    if quota.pool.spot:
        command.append("--spot")
    if profile:
        command += ["--profile", profile]
    remedy = Remedy(f"Ask AWS for {quota.needed_for(row)} vCPUs. That can take a day.", [[*command, "--request"]])
    if waiting:
        evidence.append(f"pending: {waiting}")
        advice = "Wait for AWS's answer."
        if waiting.vcpus < quota.needed_for(row):
            advice += " That request is too small, and AWS takes one at a time."
        remedy = Remedy(advice)
    return Finding("aws-quota", "error", summary, evidence, remedy)


def _limit(account: Account, pool: QuotaPool) -> int:
    try:
        answer = account.call("servicequotas:GetServiceQuota", ServiceCode="ec2", QuotaCode=pool.code)
    except AwsError as error:
        if error.code != "NoSuchResourceException":
            raise
        # No value has been applied to this account, so the default holds.
        answer = account.call("servicequotas:GetAWSDefaultServiceQuota", ServiceCode="ec2", QuotaCode=pool.code)
    return int(answer["Quota"]["Value"])


def _vcpus(instance: Json) -> int:
    if row := by_name(instance["InstanceType"]):
        return row.vcpus
    options = instance.get("CpuOptions", {})
    return int(options.get("CoreCount", 0) * options.get("ThreadsPerCore", 1))


def _request_from(row: Json) -> QuotaRequest:
    return QuotaRequest(int(row["DesiredValue"]), row["Status"], f"{row['Created']:%Y-%m-%d}")
