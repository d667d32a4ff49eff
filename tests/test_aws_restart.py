"""A stopped instance that AWS will not start as it was. tests/stacks/test_aws_lifecycle.py fetches from one."""

import pytest

from ongpu.aws import record, restart
from ongpu.catalog import instances
from tests.support.cloud import kept

pytestmark = pytest.mark.usefixtures("launch_only")
ORDINARY = restart.ORDINARY_TYPES["x86_64"]


def stopped(user, aws, *options, reason="Client.InstanceInitiatedShutdown"):
    """The ID of a run whose job has begun, and whose instance has stopped."""
    run = record.load(kept(user, *options))
    run.started, run.keep = True, False
    run.save()
    aws.stop(reason)
    aws.full = {"g4dn.xlarge"}
    return run.id


def states(aws):
    return [(instance.instance_type, instance.state) for instance in aws.instances()]


def test_the_ordinary_types_are_priced_and_have_no_card():
    assert all(instances.lacks_gpu(name) for names in restart.ORDINARY_TYPES.values() for name in names)


def test_it_starts_as_an_ordinary_type_and_later_as_its_own(user, aws, monkeypatch):
    def interrupt(runner, files, stop):
        starts_no_step.append(stop)
        raise KeyboardInterrupt

    starts_no_step = []
    stopped(user, aws)
    monkeypatch.setattr("ongpu.aws.job_runner.JobRunner.run", interrupt)
    aws.refuse("ec2:StartInstances", "VcpuLimitExceeded", times=1)
    aws.full.add(ORDINARY[0])
    assert "started without a GPU" in user.ongpu("attach", "--yes").stderr
    assert states(aws) == [(ORDINARY[1], "running")] and len(aws.made("ec2:StartInstances")) == 3
    assert user.report("list")["aws_runs"][0]["usd_per_hour"] == instances.usd_per_hour(ORDINARY[1])
    aws.stop()
    aws.full.clear()
    user.report("attach", "--yes", code=130)
    assert states(aws) == [("g4dn.xlarge", "running")] and starts_no_step == [True, False]


def test_a_start_that_ec2_takes_back(user, aws):
    def stop_again(call):
        if states(aws) == [("g4dn.xlarge", "running")]:
            aws.stop("Server.InsufficientInstanceCapacity")

    stopped(user, aws)
    aws.full.clear()
    aws.after["ec2:StartInstances"] = stop_again
    user.set("ONGPU_AWS_TIMEOUT", "0")
    user.report("attach", "--yes", code=130)
    assert states(aws) == [(ORDINARY[0], "running")]


def test_when_all_fails_the_disk_is_named_and_kept(user, aws):
    stopped(user, aws)
    aws.refuse("ec2:ModifyInstanceAttribute", "UnauthorizedOperation", 403)  # as under the released policy
    declined = user.ongpu("attach", answer="y\nn\n")
    assert declined.exit_code == 1 and "create-snapshot" in declined.stderr and not aws.made("ec2:CreateImage")
    aws.before.clear()
    aws.full |= set(ORDINARY)
    aws.refuse("ec2:RunInstances", "VcpuLimitExceeded")
    report = user.report("attach", "--yes")
    (volume,) = [name for name in aws.left() if name.startswith("vol-")]
    assert report.codes == ["aws-quota", "aws-left?"] and f"create-snapshot --volume-id {volume}" in report.text
    assert states(aws) == [("g4dn.xlarge", "stopped")]
    assert "fetches the results first" in user.ongpu("down", "--yes").stderr and not aws.left()
    assert aws.made("ec2:DeregisterImage")[0].parameters["DeleteAssociatedSnapshots"] == "true"


def test_a_spot_instance_is_copied_and_outlives_its_copy(user, aws):
    run = stopped(user, aws, "--spot", reason="Server.SpotInstanceShutdown")
    aws.refuse("ec2:RunInstances", "InsufficientInstanceCapacity", 500, times=1)
    user.report("attach", "--yes", code=130)
    assert states(aws) == [("g4dn.xlarge", "stopped"), (ORDINARY[0], "running")] and len(aws.spot) == 1
    assert user.report("list")["aws_runs"][0]["instance_id"] == record.load(run).instance_id == aws.instances()[1].id
    aws.instances()[1].terminate()
    user.report("attach", "--yes", code=130)
    assert states(aws)[1] == (ORDINARY[0], "running") and len(aws.made("ec2:CreateImage")) == 1
    assert not aws.made("ec2:CancelSpotInstanceRequests") and not aws.made("ec2:StartInstances")
    assert user.report("down", "--yes")["removed"] == [run] and not aws.left()
