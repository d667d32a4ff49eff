"""Whose a run is under a new login, and the credentials of `aws login`."""

import pytest

from ongpu.aws import owners, record
from ongpu.aws.account import Account
from tests.support.cloud import kept

ROLE = "arn:aws:sts::123456789012:assumed-role/"
USER = "arn:aws:iam::123456789012:user/"
HERE = owners.local_user()


@pytest.mark.parametrize(
    ("caller", "owner", "started_by", "whose"),
    [
        (f"{ROLE}ml/botocore-session-2", f"{ROLE}ml/botocore-session-1", HERE, "mine"),
        (f"{ROLE}ml/botocore-session-2", f"{ROLE}ml/botocore-session-1", "elsewhere", "same role"),
        (f"{ROLE}ml/botocore-session-2", f"{ROLE}ml/botocore-session-1", None, "same role"),
        (f"{ROLE}ml/team", f"{ROLE}ml/team", "elsewhere", "same role"),
        (f"{ROLE}ml/ann", f"{ROLE}ml/ann", None, "mine"),
        (f"{ROLE}ml/ann", f"{ROLE}web/ann", HERE, "other"),
        (f"{ROLE}AWSReservedSSO_ML_1a/ann@x.org", f"{ROLE}AWSReservedSSO_ML_2b/ann@x.org", "elsewhere", "mine"),
        (f"{ROLE}AWSReservedSSO_ML_1a/ann@x.org", f"{ROLE}AWSReservedSSO_ML_1a/bob@x.org", None, "other"),
        (f"{ROLE}AWSReservedSSO_ML_1a/ann@x.org", f"{ROLE}AWSReservedSSO_ML_1a/ann@old.org", HERE, "mine"),
        (f"{USER}ann", f"{USER}ann", "elsewhere", "mine"),
        (f"{USER}ann", f"{USER}bob", HERE, "other"),
        (f"{ROLE}ml/ann", None, None, "other"),
    ],
)
def test_whose_a_run_is(caller, owner, started_by, whose):
    assert owners.ownership(caller, owner, started_by) == whose


@pytest.mark.usefixtures("launch_only")
def test_down_under_a_new_login_to_a_shared_role(user, aws):
    aws.identity = f"{ROLE}ml/botocore-session-1"
    user.set("LOGNAME", "ann")
    mine = kept(user)
    user.set("LOGNAME", "a colleague")
    theirs = kept(user, "--new")
    user.set("LOGNAME", "ann")
    aws.identity = f"{ROLE}ml/botocore-session-2"
    assert user.report("attach", mine, code=130)["aws"]["id"] == mine
    record.forget(mine)
    record.forget(theirs)
    report = user.report("down", "--yes")
    assert (report["removed"], report.codes) == ([mine], ["aws-left?"]) and len(aws.left()) == 4
    assert f"ongpu aws down {theirs} --region" in report.text


@pytest.mark.usefixtures("launch_only")
def test_a_launch_whose_answer_was_lost_is_found_under_a_new_login(user, aws):
    aws.identity = f"{ROLE}ml/botocore-session-1"
    run = record.load(kept(user))
    run.instance_id = None
    run.save()
    aws.identity, aws.unseen = f"{ROLE}ml/botocore-session-2", 3
    assert kept(user) == run.id and len(aws.made("ec2:RunInstances")) == 2 and len(aws.instances()) == 1


def test_aws_login_without_awscrt_names_the_cure(laptop, monkeypatch):
    (laptop.home / ".aws").mkdir()
    (laptop.home / ".aws/config").write_text(f"[default]\nlogin_session = {USER}ann\n")
    monkeypatch.setattr("botocore.credentials.EC", None)
    report = laptop.report("list")
    assert report.codes == ["aws-access"] and "boto3[crt]" in report.text and "ongpu[aws]" in report.text


def test_a_printed_command_names_the_profile():
    account = Account.__new__(Account)
    account.region, account.profile = "eu-west-1", "work"
    assert account.command("ec2", "create-default-vpc")[3:] == ["--region", "eu-west-1", "--profile", "work"]
