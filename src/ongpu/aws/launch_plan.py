"""From what the user asked for to the machine that would be launched. It only reads, and spends nothing."""

import contextlib
from typing import NamedTuple

from msgspec.structs import replace

from ongpu.aws import offerings, pick, prices, quotas
from ongpu.aws.account import Account, filters
from ongpu.aws.errors import AwsError, CloudError, cloud_error
from ongpu.aws.pick import Candidate, InstanceNeeds
from ongpu.aws.record import InstanceConfig, MachineImage
from ongpu.catalog import instances
from ongpu.catalog.instances import InstanceType
from ongpu.model.errors import InputError
from ongpu.model.findings import Finding

_ROOM = 50  # GiB beyond the image, for the environment and the results
_UNREAD_IMAGE = MachineImage("", "the Deep Learning Base AMI", "ubuntu", "root", "", {"root": 75})
_USERS = {"amazon linux": "ec2-user", "amzn": "ec2-user", "al2023": "ec2-user", "rhel": "ec2-user", "debian": "admin"}


class LaunchOptions(NamedTuple):
    instance: str | None
    spot: bool
    ami: str | None
    user: str | None
    subnet: str | None
    disk: int | None  # GiB
    max_hours: float
    idle_minutes: float


class LaunchPlan(NamedTuple):
    config: InstanceConfig
    candidate: Candidate
    warnings: list[Finding]
    gaps: list[str]


def plan_launch(account: Account | None, region: str, needs: InstanceNeeds, options: LaunchOptions) -> LaunchPlan:
    """Return what would be launched. Without an account it comes from the shipped table, and can only be shown."""
    if account:
        found, where = offerings.live(account, options.instance, options.spot), f"in {region}"
    else:
        found, where = offerings.shipped(options.instance, options.spot), "in ongpu's table"
    candidate, warnings = _choose(needs, found.offers, options, where)
    offering, row = candidate.offering, candidate.offering.type
    disk_price, vpc, subnets = None, "", list[str]()
    image = replace(_UNREAD_IMAGE, name=options.ami or _UNREAD_IMAGE.name)
    if account:
        _require_quota(account, offering)
        image = _image(account, row, options)
        vpc, subnets = _network(account, row, options)
        with contextlib.suppress(AwsError):  # `gaps` has it already, if prices cannot be read
            disk_price = prices.disk(account)
    disks = _disks(image, options.disk)
    config = InstanceConfig(
        region=region,
        instance_type=row.name,
        spot=options.spot,
        image=replace(image, user=options.user or image.user, disks=disks),
        vpc=vpc,
        subnets=subnets,
        public=not options.subnet,
        max_hours=options.max_hours,
        idle_minutes=options.idle_minutes,
        usd_per_hour=offering.usd_per_hour,
        most_usd_per_hour=offering.on_demand,
        disk_usd_per_month=sum(disks.values()) * (disk_price or instances.DISK_USD_PER_GIB_MONTH),
    )
    return LaunchPlan(config, candidate, warnings, found.gaps)


def _disks(image: MachineImage, root_gib: int | None) -> dict[str, int]:
    """Return the GiB for each device: as the image has them, with a larger root."""
    least = image.disks[image.root_device]
    if root_gib and root_gib < least:
        raise InputError(f"`--disk {root_gib}` is too small: the image alone takes {least} GiB")
    return {**image.disks, image.root_device: root_gib or least + _ROOM}


def _require_quota(account: Account, offering: offerings.Offering) -> None:
    quota = offering.quota
    if quota and not quota.allows(offering.type):
        pending = None
        with contextlib.suppress(AwsError):
            pending = quotas.pending(account, quota.pool)
        raise CloudError(quotas.shortfall(quota, offering.type, account.profile, pending))


def _choose(
    needs: InstanceNeeds, offers: list[offerings.Offering], options: LaunchOptions, where: str
) -> tuple[Candidate, list[Finding]]:
    """Return the type to launch, and the warnings about it.

    The quota does not steer the choice: `--yes` must never land on a far dearer type.
    """
    candidates = pick.judge(needs, offers)
    if not candidates:
        summary = f"No {options.instance or 'instance'} with an NVIDIA card is offered {where}"
        advice = "`ongpu aws pick SPEC --all-regions` lists what there is."
        if options.instance and not instances.by_name(options.instance):
            advice = f"{instances.similar_type(options.instance) or 'Check the spelling.'} {advice}"
        raise cloud_error("aws-capacity", summary, advice)
    candidate = candidates[0] if options.instance else _cheapest(needs, candidates, where)
    findings = pick.about_one(needs, candidate)
    if candidate.judged.outcome == "misfit":
        raise CloudError(findings[0])
    if not options.ami:
        _require_base_image_suffices(candidate)
    # Either the Base AMI has all that these two would warn of, or the user has named an image for it.
    return candidate, [found for found in findings if found.code not in ("driver-missing", "cuda-library-missing")]


def _cheapest(needs: InstanceNeeds, candidates: list[Candidate], where: str) -> Candidate:
    if candidate := pick.default(candidates):
        return candidate
    if finding := pick.nothing_fits(needs, candidates, where):
        raise CloudError(finding)
    some_fit = any(other.fits for other in candidates)
    why = "Only types with ARM, or that need `--ami`, fit" if some_fit else pick.unknowns(candidates)[0]
    raise InputError("ongpu cannot choose an instance type", f"{why}. Name one with `--instance`.")


def _require_base_image_suffices(candidate: Candidate) -> None:
    row = candidate.offering.type
    if row.own_image:
        raise InputError(
            f"the Deep Learning Base AMI cannot drive {row.name}: {row.own_image}", "Name an image with `--ami`."
        )
    if by_hand := candidate.judged.by_hand:
        raise InputError(
            f"the Deep Learning Base AMI lacks what no package index has: {'; '.join(by_hand)}",
            "Name an image that has it with `--ami`, or ask for a newer release.",
        )


def _image(account: Account, row: InstanceType, options: LaunchOptions) -> MachineImage:
    architecture = next(name for name, machine in instances.MACHINES.items() if machine == row.machine)
    try:
        image_id = options.ami or _base_image_id(account, architecture)
        described = account.items("ec2:DescribeImages", "Images", ImageIds=[image_id])
    except AwsError as error:
        if error.code != "ParameterNotFound" and not error.code.startswith("InvalidAMIID"):
            raise
        described = []
    if not described:
        summary = f"{account.region} has no image {options.ami or 'called the Deep Learning Base AMI'}"
        raise cloud_error("aws-failed", summary, "Name one with `--ami`. An image's id differs from region to region.")
    image = described[0]
    if image["Architecture"] != architecture or image.get("Platform"):
        raise InputError(f"{image_id} is not a Linux image for {architecture}, which {row.name} needs")
    disks = {disk["DeviceName"]: disk["Ebs"] for disk in image["BlockDeviceMappings"] if "Ebs" in disk}
    if image.get("RootDeviceName") not in disks:
        raise InputError(f"{image_id} has no EBS root disk, so its instance could not stop and keep the results")
    name, root = image.get("Name", image_id), image["RootDeviceName"]
    user = next((user for word, user in _USERS.items() if word in name.lower()), "ubuntu")
    sizes = {device: disk["VolumeSize"] for device, disk in disks.items()}
    return MachineImage(image_id, name, user, root, disks[root].get("SnapshotId", ""), sizes)


def _base_image_id(account: Account, architecture: str) -> str:
    answer = account.call("ssm:GetParameter", Name=instances.IMAGE_PARAMETER.format(architecture))
    return str(answer["Parameter"]["Value"])


def _network(account: Account, row: InstanceType, options: LaunchOptions) -> tuple[str, list[str]]:
    """Return the VPC, and the subnets whose zones have the type: for spot, the cheapest first."""
    which = {"subnet-id": [options.subnet]} if options.subnet else {"default-for-az": ["true"]}
    subnets = account.items("ec2:DescribeSubnets", "Subnets", Filters=filters(which))
    if not subnets and options.subnet:
        raise InputError(f"there is no {options.subnet} in {account.region}")
    if not subnets:
        raise cloud_error(
            "aws-failed",
            f"The account has no default VPC in {account.region}, or none with a subnet",
            "Name a subnet that you can reach with `--subnet`, or make the default VPC.",
            command=account.command("ec2", "create-default-vpc"),
        )
    zones = offerings.zones(account, [row.name]).get(row.name, set())
    by_price: dict[str, float] = {}
    if options.spot:
        with contextlib.suppress(AwsError):
            by_price = prices.spot(account, [row.name]).get(row.name, {})
    usable = sorted(
        (subnet for subnet in subnets if subnet["AvailabilityZone"] in zones),
        key=lambda subnet: (by_price.get(subnet["AvailabilityZone"], float("inf")), subnet["AvailabilityZone"]),
    )
    if not usable:
        summary = f"{row.name} is not offered in the zone of any such subnet"
        raise cloud_error("aws-capacity", summary, f"Name a subnet in {' or '.join(sorted(zones))} with `--subnet`.")
    return usable[0]["VpcId"], [subnet["SubnetId"] for subnet in usable]
