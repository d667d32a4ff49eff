"""What can be rented, where, and at what price: from the shipped table, or from an account."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from ongpu.aws import prices, quotas, spelling
from ongpu.aws.account import Account, filters
from ongpu.aws.errors import AwsError
from ongpu.catalog import instances
from ongpu.catalog.instances import InstanceType
from ongpu.model.errors import InputError
from ongpu.model.findings import Finding, Remedy

T = TypeVar("T")


class Offering(NamedTuple):
    type: InstanceType
    region: str | None  # None for a row of the shipped table
    usd_per_hour: float | None
    on_demand: float | None  # the most that spot can cost
    live_price: bool = False  # False: the shipped table's price, which is for us-east-1
    quota: quotas.Quota | None = None

    @property
    def within_quota(self) -> bool | None:
        """Return whether the account may launch it, or None if the quota is unknown."""
        return self.quota.allows(self.type) if self.quota else None


class Offerings(NamedTuple):
    offers: list[Offering]
    gaps: list[str]  # what could not be read


def require_rentable(instance_type: str) -> None:
    spelling.require_type_name(instance_type)
    known = instances.by_name(instance_type)
    if known and known.retired:
        raise InputError(f"{instance_type} is retired", f"Its successor is {instances.successor(known).name}.")
    if instances.lacks_gpu(instance_type):
        raise InputError(f"{instance_type} has no NVIDIA GPU", "`ongpu aws pick` lists the types that have one.")


def not_offered(instance_type: str, where: str) -> Finding:
    remedy = Remedy("Look elsewhere with `--all-regions`.")
    return Finding("aws-capacity", "error", f"{instance_type} is not offered {where}", [], remedy)


def unknown_type(instance_type: str, where: str) -> str:
    """Return the line for a type that is neither offered nor in ongpu's table."""
    line = f"the type {instance_type} is unknown: there is none of that name with an NVIDIA card {where}"
    return ". ".join(filter(None, [line, instances.similar_type(instance_type)]))


def shipped_prices() -> str:
    """Return what the prices in ongpu's table are, as a phrase."""
    return f"on demand in {instances.PRICED_REGION} on {instances.table().date}"


def shipped(only: str | None = None, spot: bool = False) -> Offerings:
    """Return the current types in ongpu's table, or the one named, even if it is retired."""
    if only:
        rows = [row for row in instances.table().types if row.name == only]
    else:
        rows = [row for row in instances.table().types if not row.retired]
    priced = [(row, instances.usd_per_hour(row.name)) for row in rows]
    gaps = ["spot prices need an account; on demand is the most that spot can cost"] if spot else []
    return Offerings([Offering(row, None, usd, usd) for row, usd in priced], gaps)


def live(account: Account, only: str | None = None, spot: bool = False) -> Offerings:
    """Return what the account's region offers today. Prices and quotas that cannot be read become gaps."""
    gaps: list[str] = []

    def optional(what: str, ask: Callable[[], T]) -> T | None:
        try:
            return ask()
        except AwsError as error:
            gaps.append(f"{what} could not be read: {error}")
            return None

    rows = offered(account, only, spot)
    names = [row.name for row in rows]
    if not rows:
        return Offerings([], gaps)
    pools = list(dict.fromkeys(filter(None, (quotas.pool_of(name, spot) for name in names))))
    limits = {quota.pool: quota for quota in optional("the quota", lambda: quotas.read(account, pools)) or []}
    listed = optional("prices", lambda: prices.on_demand(account, names)) or {}
    by_zone: dict[str, dict[str, float]] = {}
    if spot:
        by_zone = optional("spot prices", lambda: prices.spot(account, names)) or {}
    offers = []
    for row in rows:
        on_demand = listed.get(row.name) or instances.usd_per_hour(row.name)
        usd = min(by_zone.get(row.name, {}).values(), default=None) if spot else on_demand
        pool = quotas.pool_of(row.name, spot)
        quota = limits.get(pool) if pool else None
        offers.append(Offering(row, account.region, usd, on_demand, row.name in listed, quota))
    return Offerings(offers, gaps)


def offered(account: Account, only: str | None, spot: bool) -> list[InstanceType]:
    """Return the types with NVIDIA cards that the region has."""
    described = account.items(
        "ec2:DescribeInstanceTypes",
        "InstanceTypes",
        Filters=filters({"instance-type": [only] if only else ["g*", "p*"]}),
    )
    usage = "spot" if spot else "on-demand"
    rows = [instances.from_api(row) for row in described if usage in row["SupportedUsageClasses"]]
    current = [row for row in rows if row and not row.retired]
    there = zones(account, [row.name for row in current]) if current else {}
    return [row for row in current if row.name in there]


def zones(account: Account, names: list[str]) -> dict[str, set[str]]:
    """Return the zones that have each type."""
    found: dict[str, set[str]] = {}
    for row in account.items(
        "ec2:DescribeInstanceTypeOfferings",
        "InstanceTypeOfferings",
        LocationType="availability-zone",
        Filters=filters({"instance-type": names}),
    ):
        found.setdefault(row["InstanceType"], set()).add(row["Location"])
    return found
