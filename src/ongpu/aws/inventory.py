"""What ongpu has made in a region, found by its tags; what that has cost; and removing it."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime, timezone

from ongpu.aws import owners, waiting
from ongpu.aws.account import Account, Json, filters, instances
from ongpu.aws.errors import AwsError, cloud_error
from ongpu.aws.record import ID, Ec2Run, name_of
from ongpu.model.words import listed

RUN_TAG = "ongpu:run"
_HOURS_A_MONTH = 730
_LIVE = ["pending", "running", "stopping", "stopped", "shutting-down"]


@dataclass
class RunResources:
    """The resources of one run."""

    id: str
    region: str
    instances: list[Json] = field(default_factory=list)
    requests: list[Json] = field(default_factory=list)  # for spot, and able to launch again
    volumes: list[Json] = field(default_factory=list)
    groups: list[Json] = field(default_factory=list)
    keys: list[Json] = field(default_factory=list)
    images: list[Json] = field(default_factory=list)  # of its disk, made to get at the results
    copies: list[str] = field(default_factory=list)  # instances that carry its tags, and that ongpu did not launch

    @property
    def ids(self) -> list[str]:
        kinds = {
            "InstanceId": self.instances, "SpotInstanceRequestId": self.requests, "VolumeId": self.volumes,
            "GroupId": self.groups, "KeyPairId": self.keys, "ImageId": self.images,
        }  # fmt: skip
        return [resource[key] for key, found in kinds.items() for resource in found]

    @property
    def tags(self) -> dict[str, str]:
        """Return the tags of the first resource that has any."""
        for resource in (*self.instances, *self.requests, *self.groups, *self.keys, *self.volumes, *self.images):
            if found := _tags(resource):
                return found
        return {}

    @property
    def owner(self) -> str | None:
        return self.tags.get("ongpu:owner")

    def ownership(self, account: Account) -> owners.Ownership:
        return owners.ownership(account.owner, self.owner, self.tags.get("ongpu:user"))

    @property
    def state(self) -> str:
        return str(self.instances[0]["State"]["Name"]) if self.instances else "no instance"

    def figure(self, name: str) -> float | None:
        """Return the number in one of ongpu's tags."""
        text = self.tags.get(f"ongpu:{name}", "")
        return float(text) if re.fullmatch(r"\d{1,9}(\.\d+)?", text) else None

    def cost(self, now: datetime) -> tuple[float | None, bool]:
        """Return the cost so far in USD, and whether it is only an upper bound, as when the stop time is unknown."""
        made = min((volume["CreateTime"] for volume in self.volumes), default=now)
        disks = max(len(self.instances), 1) + len(self.images)
        disk = disks * (self.figure("disk-usd-per-month") or 0) * _hours(made, now) / _HOURS_A_MONTH
        if not self.instances:
            return disk, False
        instance, most = self.instances[0], self.figure("max-hours") or float("inf")
        began, price = instance["LaunchTime"], self.figure("usd-per-hour")  # LaunchTime is that of the last start
        stop = re.search(r"\((\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) \w+\)", instance.get("StateTransitionReason", ""))
        hours, bound = _hours(began, now), disks > 1
        if self.state == "stopped" and stop:
            hours = _hours(began, datetime.fromisoformat(stop[1]).replace(tzinfo=timezone.utc))
        elif self.state == "stopped":
            hours, bound = min(hours, most), True
        if (earlier := _hours(made, began)) > 0.05:  # the disk is older than this start, so it has run before
            hours, bound = hours + min(earlier, most), True
        if price is None:
            return None, bound
        return price * hours + disk, bound


def tags(record: Ec2Run, owner: str) -> list[Json]:
    """Return the tags for a run's resources. The figures let `list` price a run from any machine."""
    config = record.config
    figures = {
        "usd-per-hour": config.usd_per_hour or config.most_usd_per_hour,
        "disk-usd-per-month": config.disk_usd_per_month,
        "max-hours": config.max_hours,
    }
    named = {
        "Name": record.name,
        RUN_TAG: record.id,
        "ongpu:owner": owner[:256],
        "ongpu:user": owners.local_user(),
        "ongpu:snapshot": config.image.snapshot,
    }
    named |= {f"ongpu:{name}": f"{figure:.4f}" for name, figure in figures.items() if figure}
    return [{"Key": key, "Value": value} for key, value in named.items()]


def find(account: Account, known: Collection[str | None] = (), run_id: str | None = None) -> list[RunResources]:
    """Return the resources of each run in the region, or of one. `known` are the instances recorded on this machine.

    Tags get copied, as by "Launch more like this" or a backup, so each resource must also show its origin.
    """
    search = _TagSearch(account, run_id)
    _add_instances(search, known)
    for resources, volume in search.described("ec2:DescribeVolumes", "Volumes"):
        if volume["State"] not in ("deleting", "deleted") and _is_own_volume(volume, resources):
            resources.volumes.append(volume)
    for resources, group in search.described("ec2:DescribeSecurityGroups", "SecurityGroups"):
        if group["GroupName"] == name_of(resources.id):
            resources.groups.append(group)
    for resources, key in search.described("ec2:DescribeKeyPairs", "KeyPairs"):
        if key["KeyName"] == name_of(resources.id):
            resources.keys.append(key)
    for resources, image in search.own_images():
        resources.images.append(image)
    for resources in search.by_run.values():  # one that runs stands for the run, since it costs the most
        resources.instances.sort(key=lambda instance: instance["State"]["Name"] not in ("pending", "running"))
    return [resources for resources in search.by_run.values() if resources.ids or resources.copies]


def images(account: Account, run_id: str) -> list[Json]:
    """Return the images that ongpu has made of a run's disk."""
    return [image for _, image in _TagSearch(account, run_id).own_images()]


class _TagSearch:
    """Finds what has ongpu's tag, and pairs each resource with the run that its tag names."""

    def __init__(self, account: Account, run_id: str | None) -> None:
        self.account, self._run_id = account, run_id
        self._filter = {f"tag:{RUN_TAG}": [run_id]} if run_id else {"tag-key": [RUN_TAG]}
        self.by_run: dict[str, RunResources] = {}

    def described(self, action: str, key: str, **which: list[str]) -> list[tuple[RunResources, Json]]:
        return self._paired(self.account.items(action, key, Filters=filters(self._filter), **which))

    def own_images(self) -> list[tuple[RunResources, Json]]:
        """Return those that are named for the instance they were made from. A user's copy of one has no such source."""
        return [
            (resources, image)
            for resources, image in self.described("ec2:DescribeImages", "Images", Owners=["self"])
            if image.get("Name", "").startswith(f"{name_of(resources.id)}-{image.get('SourceInstanceId')}-")
            and image["State"] != "deregistered"
        ]

    def live_instances(self) -> list[tuple[RunResources, Json]]:
        return self._paired(instances(self.account, {**self._filter, "instance-state-name": _LIVE}))

    def _paired(self, found: list[Json]) -> list[tuple[RunResources, Json]]:
        pairs = []
        for resource in found:
            run_id = _tags(resource).get(RUN_TAG, "")
            if ID.fullmatch(run_id) and self._run_id in (None, run_id):
                pairs.append((self.by_run.setdefault(run_id, RunResources(run_id, self.account.region)), resource))
        return pairs


def _add_instances(search: _TagSearch, known: Collection[str | None]) -> None:
    """Add each run's spot requests and instances."""
    from_spot_request: dict[str, RunResources] = {}
    for resources, request in search.described("ec2:DescribeSpotInstanceRequests", "SpotInstanceRequests"):
        if request["State"] in ("open", "active", "disabled"):
            resources.requests.append(request)
        if request.get("InstanceId"):
            from_spot_request[request["InstanceId"]] = resources
    for resources, instance in search.live_instances():
        name = instance["InstanceId"]
        has_our_token = instance.get("ClientToken", "").startswith(name_of(resources.id))
        if from_spot_request.pop(name, None) or name in known or has_our_token:
            resources.instances.append(instance)
        else:
            resources.copies.append(name)
    # When its instance is terminated by hand, a spot request launches another, without tags.
    if from_spot_request:
        untagged = {"instance-id": list(from_spot_request), "instance-state-name": _LIVE}
        for instance in instances(search.account, untagged):
            from_spot_request[instance["InstanceId"]].instances.append(instance)


def _is_own_volume(volume: Json, resources: RunResources) -> bool:
    """Return whether it is attached to the run's instance, or is detached and was made from the run's image."""
    attached_to = {attachment["InstanceId"] for attachment in volume["Attachments"]}
    if attached_to:
        return any(instance["InstanceId"] in attached_to for instance in resources.instances)
    snapshot = volume.get("SnapshotId")
    return bool(snapshot) and snapshot == _tags(volume).get("ongpu:snapshot")


def of_run(account: Account, run_id: str, instance_id: str | None) -> RunResources:
    return next(iter(find(account, [instance_id], run_id)), RunResources(run_id, account.region))


def terminate(account: Account, resources: RunResources) -> None:
    if resources.requests:  # first, or terminating its instance would launch another
        wanted = [request["SpotInstanceRequestId"] for request in resources.requests]
        account.call("ec2:CancelSpotInstanceRequests", SpotInstanceRequestIds=wanted)
    for instance in resources.instances:
        if instance["State"]["Name"] != "shutting-down":
            account.call("ec2:TerminateInstances", InstanceIds=[instance["InstanceId"]])


def remove(account: Account, run_id: str, instance_id: str | None, say: Callable[[str], None]) -> None:
    """Look and remove until nothing is left.

    A launch that EC2 does not show yet cannot slip through: it holds the security group, which goes last.
    """
    told, last_seen, refusal = False, 0.0, list[str]()
    for spent in waiting.attempts(waiting.limit()):
        resources = of_run(account, run_id, instance_id)
        if not resources.ids:
            return
        terminate(account, resources)
        if resources.state == "shutting-down" and not told:
            told = True
            say(f"The instance of {run_id} is shutting down, and no longer billed; waiting to remove the rest")
        if resources.instances:
            last_seen = spent
            continue
        refusal = _delete_the_rest(account, resources) or refusal
        if spent - last_seen > waiting.lag():
            break
    if left := of_run(account, run_id, instance_id).ids:
        advice = "Free what something else still uses, or wait, and try again."
        summary = f"{listed(left, 5)} could not be removed yet"
        raise cloud_error("aws-failed", summary, advice, *refusal, command=["ongpu", "aws", "down", run_id])


def delete_image(account: Account, image: Json) -> None:
    """Delete an image and its snapshots."""
    try:
        answer = account.call("ec2:DeregisterImage", ImageId=image["ImageId"], DeleteAssociatedSnapshots=True)
    except AwsError as error:
        if error.code.startswith("InvalidAMIID"):  # it is gone already, or `remove` finds it again
            return
        raise
    for result in answer.get("DeleteSnapshotResults", []):
        if result["ReturnCode"] not in ("success", "skipped"):  # skipped: another image uses it
            snapshot = result["SnapshotId"]
            command = account.command("ec2", "delete-snapshot", "--snapshot-id", snapshot)
            summary = f"The snapshot {snapshot} could not be removed, and costs money"
            raise cloud_error("aws-failed", summary, "Remove it.", f"AWS: {result['ReturnCode']}", command=command)


def _delete_the_rest(account: Account, resources: RunResources) -> list[str]:
    """Delete all but instances. Return AWS's words for the last deletion that has to be tried again."""
    for image in resources.images:
        delete_image(account, image)
    deletions = [
        *(("ec2:DeleteKeyPair", {"KeyName": key["KeyName"]}) for key in resources.keys),
        *(("ec2:DeleteVolume", {"VolumeId": volume["VolumeId"]}) for volume in resources.volumes),
        *(("ec2:DeleteSecurityGroup", {"GroupId": group["GroupId"]}) for group in resources.groups),
    ]
    refusal = []
    for action, which in deletions:
        try:
            account.call(action, **which)
        except AwsError as error:
            if error.code not in ("DependencyViolation", "VolumeInUse") and not error.code.endswith(".NotFound"):
                raise
            refusal = error.finding.evidence
    return refusal


def _tags(resource: Json) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in resource.get("Tags", [])}


def _hours(start: datetime, end: datetime) -> float:
    return max((end - start).total_seconds(), 0) / 3600
