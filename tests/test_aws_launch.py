"""Launching, listing and removing, against a simulated account. The slower cases, and ssh, are in tests/stacks."""

import json
import re
from datetime import datetime, timedelta, timezone
from pathlib import Path

import botocore.session
import pytest

import ongpu
from ongpu.aws import record
from ongpu.aws.inventory import RunResources
from tests.support.aws import ADDRESS
from tests.support.cloud import RUN, kept

pytestmark = pytest.mark.usefixtures("launch_only")


def test_dry_run_shows_every_step_and_makes_nothing(user, aws):
    (user.project / ".env").write_text("TOKEN=1")
    done = user.ongpu("run", "--dry-run", "--max-hours", 2, "--grace", 30, "--region", "us-west-2", *RUN)
    for words in ("$0.473 an hour", "$0.95 of compute", "a month", "--require-gpu --grace 30", ".env: named like"):
        assert words in done.stdout
    assert done.exit_code == 0 and not record.home().exists()
    assert all(re.search(":(Describe|Get)", call.action) for call in aws.calls)


def test_dry_run_needs_no_account(laptop):
    plan = laptop.report("run", "--dry-run", "torch", "--bench")["plan"]
    assert (plan["type"], plan["max_usd"]) == ("g4dn.xlarge", 2.104) and "ongpu bench" in plan["steps"][-3]


def test_a_launch_is_safe_by_default_listed_and_removed(user, aws):
    aws.paged = True
    run = kept(user)
    sent = aws.made("ec2:RunInstances")[0].parameters
    expected = {
        "MetadataOptions.HttpTokens": "required", "BlockDeviceMapping.1.Ebs.Encrypted": "true",
        "BlockDeviceMapping.1.Ebs.DeleteOnTermination": "true", "InstanceInitiatedShutdownBehavior": "stop",
    }  # fmt: skip
    assert expected.items() <= sent.items() and not any(key.startswith("IamInstanceProfile") for key in sent)
    (group,) = aws.ec2.describe_security_groups(GroupNames=[f"ongpu-{run}"])["SecurityGroups"]
    (rule,) = group["IpPermissions"]
    assert (rule["FromPort"], rule["ToPort"], [r["CidrIp"] for r in rule["IpRanges"]]) == (22, 22, [f"{ADDRESS}/32"])
    folder = record.home() / run
    assert [path.stat().st_mode & 0o777 for path in (folder, folder / "key")] == [0o700, 0o600]
    assert aws.user_data()["ssh_keys"]["ed25519_private"] == (folder / "host_key").read_text()
    assert (folder / "key").read_text().splitlines()[3] not in json.dumps([aws.user_data(), aws.calls])
    (row,) = user.report("list")["aws_runs"]
    assert (row["id"], row["state"], row["usd_per_hour"], len(row["resources"])) == (run, "running", 0.526, 4)
    assert user.ongpu("down", answer="n\n").exit_code == 1 and len(aws.left()) == 4
    assert user.report("down", "--yes")["removed"] == [run] and not aws.left() and not folder.exists()


def test_down_spares_what_is_not_ours(user, aws):
    mine, theirs = kept(user), kept(user, "--new")
    record.forget(theirs)
    tagged = aws.ec2.describe_tags(Filters=[{"Name": "value", "Values": [theirs]}])["Tags"]
    colleague = [{"Key": "ongpu:owner", "Value": "arn:aws:iam::123456789012:user/colleague"}]
    aws.ec2.create_tags(Resources=[tag["ResourceId"] for tag in tagged], Tags=colleague)
    copied = [{"Key": "ongpu:run", "Value": mine}, {"Key": "Name", "Value": f"ongpu-{mine}"}]
    before = set(aws.left())
    for tags in (copied, copied[1:]):
        specifications = [{"ResourceType": kind, "Tags": tags} for kind in ("instance", "volume")]
        aws.ec2.run_instances(ImageId=aws.image(), MinCount=1, MaxCount=1, TagSpecifications=specifications)
    aws.ec2.create_volume(
        AvailabilityZone="us-east-1a", Size=1, TagSpecifications=[{"ResourceType": "volume", "Tags": copied}]
    )
    strangers = set(aws.left()) - before
    assert user.report("down", "--yes")["removed"] == [mine] and len(aws.left()) == len(strangers) + 4
    assert user.report("down", theirs, "--yes")["removed"] == [theirs] and set(aws.left()) == strangers


@pytest.mark.parametrize(
    ("state", "reason", "started", "usd", "bound"),
    [
        ("running", "", 10, 21, False),
        ("stopped", "User initiated (2026-01-01 05:00:00 GMT)", 10, 7, False),
        ("stopped", "User initiated", 10, 9, True),
        ("running", "", 1, 11, True),
    ],
)
def test_cost_so_far(state, reason, started, usd, bound):
    now = datetime(2026, 1, 1, 12, tzinfo=timezone.utc)
    tags = {"ongpu:usd-per-hour": "2", "ongpu:disk-usd-per-month": "73", "ongpu:max-hours": "4"}
    instance = {"State": {"Name": state}, "StateTransitionReason": reason, "LaunchTime": now - timedelta(hours=started)}
    instance["Tags"] = [{"Key": key, "Value": value} for key, value in tags.items()]
    resources = RunResources("id", "region", [instance], volumes=[{"CreateTime": now - timedelta(hours=10)}])
    assert resources.cost(now) == (pytest.approx(usd), bound)


def test_the_documented_policy_is_what_the_code_calls():
    source = "".join(path.read_text() for path in Path(ongpu.__file__).parent.glob("**/aws/*.py"))
    called = set(re.findall(r'"((?:ec2|ssm|sts|pricing|servicequotas):[A-Z]\w+)"', source))
    # Every call goes through Account, which takes it by such a name.
    assert source.count("import boto3") == 1 and source.count(".client(") == 1
    session = botocore.session.get_session()
    for service, _, operation in (action.partition(":") for action in called):
        assert operation in session.get_service_model(service.replace("quotas", "-quotas")).operation_names
    page = (Path(__file__).parent.parent / "docs/aws.md").read_text()
    policy = json.loads(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])
    allowed = {action for statement in policy["Statement"] for action in statement["Action"]}
    # Anyone may ask who they are. Other calls need these permissions, for what they do on the way.
    implied = {"ec2:CreateTags", "ec2:DeleteSnapshot", "iam:CreateServiceLinkedRole"}
    assert allowed == called - {"sts:GetCallerIdentity"} | implied


def test_the_python_that_is_asked_for_decides_what_fits(laptop):
    asked = ["run", "--dry-run", "torch==2.5.1", "--bench", "--python-version"]
    assert laptop.report(*asked, "3.10").codes == []
    assert laptop.report(*asked, "3.14").errors
