"""Launches that go wrong, against a simulated account."""

import pytest

from ongpu.aws import record
from tests.support.aws import Refusal
from tests.support.cloud import RUN, kept

pytestmark = [pytest.mark.stacks, pytest.mark.ci, pytest.mark.usefixtures("launch_only")]


def test_nothing_is_made_without_consent_quota_fit_or_network(user, aws):
    named = ["run", "--instance", "g4dn.xlarge"]
    assert user.ongpu(*named, "torch", "--", "true", answer="n\n").exit_code == 1
    assert user.report("run", "--gpu-memory", 40, "--gpus", 4, *RUN).codes == ["aws-quota"]
    assert user.report("run", "--instance", "g7e.2xlarge", "torch==2.5.1", "--", "true").codes == ["gpu-too-new"]
    assert "Name an image" in user.ongpu(*named, "tensorflow==1.9.0", "--", "true").stderr
    aws.address = "<html>"
    assert "--allow CIDR" in user.report(*named, *RUN).text
    for subnet in aws.ec2.describe_subnets()["Subnets"]:
        aws.ec2.delete_subnet(SubnetId=subnet["SubnetId"])
    refusal = user.report(*named, *RUN)
    assert "no default VPC in us-east-1" in refusal.text
    assert refusal["findings"][0]["remedy"]["commands"] == [
        ["aws", "ec2", "create-default-vpc", "--region", "us-east-1"]
    ]
    assert not aws.made("ec2:ImportKeyPair")


def test_another_zone_when_capacity_is_short(user, aws):
    aws.refuse("ec2:RunInstances", "InsufficientInstanceCapacity", 500, times=2)
    kept(user)
    assert len({call.parameters["NetworkInterface.1.SubnetId"] for call in aws.made("ec2:RunInstances")}) == 3
    aws.refuse("ec2:RunInstances", "InsufficientInstanceCapacity", 500)
    assert user.report("run", "--new", *RUN).codes == ["aws-capacity"] and len(aws.left()) == 4


def test_a_lost_answer_and_a_repeated_command_launch_once(user, aws):
    aws.refuse("ec2:RunInstances", "InternalError", 500, times=1, when="after")
    run = kept(user)
    assert len(aws.made("ec2:RunInstances")) == 2
    forgetful = record.load(run)  # as if killed before the answer came
    forgetful.instance_id = None
    forgetful.save()
    aws.unseen = 3  # nor does EC2 show it yet
    assert kept(user) == run and len(aws.made("ec2:RunInstances")) == 3
    assert kept(user) == run and len(aws.instances()) == 1
    assert "has other options" in user.ongpu("run", "--gpus", 4, *RUN).stderr


def test_spot_can_stop_and_its_request_goes_first(user, aws):
    run = kept(user, "--spot")
    sent = aws.made("ec2:RunInstances")[0].parameters
    options = [
        sent[f"InstanceMarketOptions.SpotOptions.{k}"] for k in ("SpotInstanceType", "InstanceInterruptionBehavior")
    ]
    assert options == ["persistent", "stop"] and aws.instances()[0].placement.zone == "us-east-1b"
    aws.stop("Server.SpotInstanceShutdown")
    assert "Only AWS can start it" in user.report("attach", "--yes").text
    # Terminated by hand, it is replaced by an instance without tags. Nor does this machine remember it.
    aws.instances()[0].terminate()
    heir = aws.ec2.run_instances(ImageId=aws.image(), MinCount=1, MaxCount=1)["Instances"][0]["InstanceId"]
    aws.spot["sir-0"]["instanceId"] = heir
    record.forget(run)
    assert user.report("down", "--yes")["removed"] == [run] and not aws.left()
    actions = [call.action for call in aws.calls]
    assert actions.index("ec2:CancelSpotInstanceRequests") < actions.index("ec2:TerminateInstances")


def test_list_looks_where_this_machine_launched_and_survives_a_bad_record(user, aws):
    run = kept(user, "--region", "us-west-2")
    (record.home() / "0000aaaa").mkdir()
    (record.home() / "0000aaaa/run.json").write_text('{"version": 99}')
    report = user.report("list")
    assert [row["region"] for row in report["aws_runs"]] == ["us-west-2"] and "version 99 record" in report["unknown"][
        0
    ]

    def forbid(call):
        if call.region == "us-west-2":
            raise Refusal("UnauthorizedOperation", 403)

    aws.before["ec2:DescribeInstances"] = forbid
    assert user.report("down", "--yes").errors == ["aws-access"] and record.load(run)
    aws.before.clear()
    assert user.report("down", run, "--yes")["removed"] == [run] and not aws.left("us-west-2")
