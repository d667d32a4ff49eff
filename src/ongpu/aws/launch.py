"""Make a run's key pair, security group and instance, and start it again. Every step can be repeated."""

from collections.abc import Callable
from typing import Any

from ongpu.aws import access, boot, inventory, waiting
from ongpu.aws.account import Account, Json, instances
from ongpu.aws.errors import CAPACITY, AwsError, cloud_error
from ongpu.aws.record import Ec2Run, InstanceConfig


def launch(account: Account, record: Ec2Run, networks: list[str], say: Callable[[str], None]) -> None:
    record.save()  # before anything exists, so that `list` knows to look in this region
    _import_key(account, record)
    group = security_group(account, record)
    access.admit(account, group, networks)
    subnets, refusals = record.config.subnets, []
    # Only a plain "no room" leads on to the next zone. After any other failure the instance may exist, and a retry
    # asks the same zone with the same token, which EC2 answers with that instance.
    for index in range(record.tried, len(subnets)):
        record.tried = index
        record.save()
        try:
            token = f"{record.name}-{index}"
            record.instance_id = run_instance(account, record, record.config, subnets[index], group["GroupId"], token)
            record.save()
            return
        except AwsError as error:
            # The first attempt got through, under tags that name an earlier login.
            if error.code == "IdempotentParameterMismatch" and (found := _launched_already(account, record)):
                record.instance_id = found
                record.save()
                return
            if error.code not in CAPACITY:
                raise
            refusals += error.finding.evidence
            say(f"No {record.config.instance_type} is free in the zone of {subnets[record.tried]}")
    summary = f"AWS has no {record.config.instance_type} free in any zone of {account.region} that was tried"
    raise cloud_error(
        "aws-capacity", summary, "Try later, or another region or type; see `ongpu aws pick`.", *refusals[-2:]
    )


def describe(account: Account, record: Ec2Run) -> Json | None:
    """Return the run's instance; None just after the launch, and from about an hour after its termination."""
    assert record.instance_id
    return next(iter(instances(account, {"instance-id": [record.instance_id]})), None)


def tagged(account: Account, record: Ec2Run, *kinds: str) -> list[Json]:
    """Return the TagSpecifications for these kinds of resource."""
    return [{"ResourceType": kind, "Tags": inventory.tags(record, account.owner)} for kind in kinds]


def _launched_already(account: Account, record: Ec2Run) -> str | None:
    """Return the ID of the run's instance, once EC2 shows one."""
    for _ in waiting.attempts(waiting.lag()):
        if found := inventory.of_run(account, record.id, None).instances:
            return str(found[0]["InstanceId"])
    return None


def _import_key(account: Account, record: Ec2Run) -> None:
    _, public_key = access.key_pair(record.folder / "key")
    try:
        account.call(
            "ec2:ImportKeyPair",
            KeyName=record.name,
            PublicKeyMaterial=public_key.encode(),
            TagSpecifications=tagged(account, record, "key-pair"),
        )
    except AwsError as error:
        if error.code != "InvalidKeyPair.Duplicate":
            raise


def security_group(account: Account, record: Ec2Run) -> Json:
    """Return the run's security group, made if there is none."""
    if groups := inventory.of_run(account, record.id, None).groups:
        return groups[0]
    try:
        return account.call(
            "ec2:CreateSecurityGroup",
            GroupName=record.name,
            Description="ssh to one run of ongpu",
            VpcId=record.config.vpc,
            TagSpecifications=tagged(account, record, "security-group"),
        )
    except AwsError as error:
        if error.code == "InvalidGroup.Duplicate":  # the answer to boto3's first attempt was lost
            for _ in waiting.attempts(waiting.lag()):
                if groups := inventory.of_run(account, record.id, None).groups:
                    return groups[0]
        raise


def run_instance(
    account: Account, record: Ec2Run, config: InstanceConfig, subnet: str, group_id: str, token: str
) -> str:
    """Launch an instance for the run, and return its ID. The token must start with the run's name."""
    interface = {"DeviceIndex": 0, "SubnetId": subnet, "Groups": [group_id]}
    disk = {"VolumeType": "gp3", "Encrypted": True, "DeleteOnTermination": True}
    if config.public:
        interface["AssociatePublicIpAddress"] = True
    kinds = ["instance", "volume", "network-interface"]
    if config.spot:
        kinds.append("spot-instances-request")
    parameters: dict[str, Any] = {
        "ClientToken": token,
        "ImageId": config.image.id,
        "InstanceType": config.instance_type,
        "MinCount": 1,
        "MaxCount": 1,
        "KeyName": record.name,
        "NetworkInterfaces": [interface],
        "BlockDeviceMappings": [
            {"DeviceName": device, "Ebs": {**disk, "VolumeSize": gib}} for device, gib in config.image.disks.items()
        ],
        "MetadataOptions": {"HttpEndpoint": "enabled", "HttpTokens": "required", "HttpPutResponseHopLimit": 1},
        "InstanceInitiatedShutdownBehavior": "stop",
        "UserData": boot.user_data(record.id, config, *access.key_pair(record.folder / "host_key")),
        "TagSpecifications": tagged(account, record, *kinds),
    }
    if config.spot:
        # Only the instance of a persistent request can stop and keep its disk. Any other would be terminated.
        options = {"SpotInstanceType": "persistent", "InstanceInterruptionBehavior": "stop"}
        parameters["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": options}
    answer = waiting.despite(
        ["InvalidGroup.NotFound", "InvalidSecurityGroupID.NotFound", "InvalidKeyPair.NotFound"],
        lambda: account.call("ec2:RunInstances", **parameters),
    )
    return str(answer["Instances"][0]["InstanceId"])
