"""Getting at the disk of a stopped instance, even when AWS will not start it as it was.

Fetching needs no GPU. So the instance is started as an ordinary type; failing that, its disk is copied to a new
instance. Neither changes or gives up the disk. See "Change the instance type" and "Behavior of Spot Instance
interruptions" in EC2's user guide.
"""

import contextlib
from collections.abc import Callable

from msgspec.structs import replace

from ongpu.aws import inventory, launch, waiting
from ongpu.aws.account import Account, Json
from ongpu.aws.boot import FOLDER
from ongpu.aws.errors import CAPACITY, AwsError, CloudError, cloud_error
from ongpu.aws.record import Ec2Run, new_id
from ongpu.catalog import instances
from ongpu.model.findings import Finding, Remedy

# Like every current GPU type they are built on Nitro, so the same disk boots. They count against the quota for
# standard instances, whose default of 5 vCPUs allows one.
ORDINARY_TYPES = {
    "x86_64": ("m6i.large", "m5.large", "m6a.large", "c6i.large"),
    "arm64": ("m6g.large", "m7g.large", "c6g.large"),
}


def spot_interrupted(instance: Json) -> bool:
    return bool(instance.get("StateReason", {}).get("Code") == "Server.SpotInstanceShutdown")


def ordinary_price(instance: Json) -> float:
    """Return the most that an hour of a type without a GPU costs, by ongpu's table."""
    return max(instances.usd_per_hour(name) or 0 for name in ORDINARY_TYPES[instance["Architecture"]])


def start_again(account: Account, record: Ec2Run, say: Callable[[str], None]) -> CloudError | None:
    """Start the instance, as an ordinary type if need be. Return AWS's refusal if it does not start as any."""
    instance = _once_stopped(account, record, say)
    if not instance or instance["State"]["Name"] not in ("stopping", "stopped"):
        return None
    if instance["State"]["Name"] == "stopping":
        return cloud_error("aws-failed", f"{record.instance_id} is stuck in the state `stopping`", "")
    current = instance["InstanceType"]
    usual = current if record.original_id else record.config.instance_type
    types = [usual]
    if record.started and (record.original_id or not record.config.spot):  # a spot instance keeps its type
        types += [name for name in ORDINARY_TYPES[instance["Architecture"]] if name != usual]
    refusal: CloudError | None = None
    for name in types:
        if refusal:
            say(f"{refusal}; trying {name}, which has no GPU, to fetch the results")
        try:
            if name != current:
                _change_type(account, record, name)
                current = name
            refusal = _start(account, record)
        except AwsError as error:
            if not error.is_refusal:
                raise
            refusal = error
            if error.is_denial:  # it would be denied for every type
                break
        if not refusal:
            return None
    if current != usual:
        with contextlib.suppress(AwsError):  # the next attempt sets it too
            _change_type(account, record, usual)
    return refusal


def launch_copy(account: Account, record: Ec2Run, instance: Json, say: Callable[[str], None]) -> None:
    """Launch an ordinary instance, in any zone, from a copy of the disk. The run goes on with that one."""
    copy = _copy_of_disk(account, record, instance, say)
    disks = {disk["DeviceName"]: disk["Ebs"]["VolumeSize"] for disk in copy["BlockDeviceMappings"] if "Ebs" in disk}
    image = replace(record.config.image, id=copy["ImageId"], disks=disks)
    group = launch.security_group(account, record)
    refusal = None
    for name in ORDINARY_TYPES[instance["Architecture"]]:
        for subnet in record.config.subnets:
            config = replace(record.config, instance_type=name, spot=False, image=image)
            token = f"{record.name}-copy-{new_id()}"
            try:
                copy_id = launch.run_instance(account, record, config, subnet, group["GroupId"], token)
            except AwsError as error:
                if error.code not in CAPACITY:
                    raise
                refusal = error
                continue
            record.original_id, record.instance_id = record.original_id or record.instance_id, copy_id
            record.save()
            say(f"Launched {copy_id}, a {name} with the copy, to fetch the results")
            return
    assert refusal
    raise refusal


def out_of_reach(account: Account, record: Ec2Run, instance: Json, refusals: list[CloudError]) -> CloudError:
    """Return the error that says where the results are, and how to get them by hand."""
    devices = {device["DeviceName"]: device["Ebs"]["VolumeId"] for device in instance["BlockDeviceMappings"]}
    volume = devices.get(record.config.image.root_device)
    evidence = [line for refusal in refusals for line in (f"cause: {refusal}", *refusal.finding.evidence)]
    evidence.append(f"results: in ~{record.config.image.user}/{FOLDER}/project, on {volume or 'its root disk'}")
    commands = [record.command("attach")]
    if volume:
        commands.append(account.command("ec2", "create-snapshot", "--volume-id", volume))
    advice = (
        "Attach again later. Or take a snapshot of the disk, make a volume from that, and mount it on any instance. "
        "Do not detach the disk, terminate the instance or cancel its spot request."
    )
    summary = f"{record.instance_id} cannot be started now; its disk and the results on it are kept"
    code = refusals[-1].finding.code
    return CloudError(Finding(code, "error", summary, evidence, Remedy(advice, commands)))


def _once_stopped(account: Account, record: Ec2Run, say: Callable[[str], None]) -> Json | None:
    """Return the instance when it is no longer stopping, or the time is up. One with cards can take minutes."""
    instance = None
    for spent in waiting.attempts(waiting.limit()):
        instance = launch.describe(account, record)
        if not instance or instance["State"]["Name"] != "stopping":
            break
        if not spent:
            say(f"Waiting for {record.instance_id} to finish stopping")
    return instance


def _change_type(account: Account, record: Ec2Run, name: str) -> None:
    change = {"InstanceId": record.instance_id, "InstanceType": {"Value": name}}
    waiting.despite(["IncorrectInstanceState"], lambda: account.call("ec2:ModifyInstanceAttribute", **change))


def _start(account: Account, record: Ec2Run) -> CloudError | None:
    """Start the instance. Return an error if EC2 accepts that, and then stops it again before it runs."""
    # A spot request learns of the stop a little after its instance.
    waiting.despite(
        ["IncorrectInstanceState", "IncorrectSpotRequestState"],
        lambda: account.call("ec2:StartInstances", InstanceIds=[record.instance_id]),
    )
    was_pending = False
    for spent in waiting.attempts(waiting.limit()):
        instance = launch.describe(account, record)
        if not instance or instance["State"]["Name"] not in ("pending", "stopping", "stopped"):
            break
        if instance["State"]["Name"] != "stopped":
            was_pending = True
        elif was_pending or spent >= waiting.lag():  # before that, EC2 may only be showing the old state
            said = instance.get("StateReason", {}).get("Message") or "no reason given"
            return cloud_error("aws-capacity", f"{record.instance_id} stopped again before it ran", "", f"AWS: {said}")
    return None


def _copy_of_disk(account: Account, record: Ec2Run, instance: Json, say: Callable[[str], None]) -> Json:
    """Return an image of the instance, once that can be launched."""
    # With the time of the last start in its name, an earlier attempt's image is taken only if the disk is unchanged.
    name = f"{record.name}-{instance['InstanceId']}-{instance['LaunchTime']:%Y%m%d%H%M%S}"

    def described() -> Json | None:
        images = inventory.images(account, record.id)
        return next((image for image in images if image["Name"] == name), None)

    if not described():
        try:
            tags = launch.tagged(account, record, "image", "snapshot")
            account.call(
                "ec2:CreateImage", InstanceId=instance["InstanceId"], Name=name, NoReboot=True, TagSpecifications=tags
            )
        except AwsError as error:
            if error.code != "InvalidAMIName.Duplicate":  # the answer to boto3's first attempt was lost
                raise
    say("Copying the disk, which can take many minutes")
    for _ in waiting.attempts(waiting.limit()):
        image = described()
        if image and image["State"] == "available":
            return image
        if image and image["State"] in ("invalid", "failed", "error"):
            inventory.delete_image(account, image)  # so that the next attempt makes another
            raise cloud_error("aws-failed", f"The copy of the disk ended in the state `{image['State']}`", "")
    raise cloud_error("aws-failed", "The copy of the disk is not ready yet; the next `attach` goes on with it", "")
