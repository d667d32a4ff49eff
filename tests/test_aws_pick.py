"""`ongpu aws pick` and `quota`, without an account and against a simulated one."""

import subprocess
import sys

import pytest

from ongpu.aws import quotas
from ongpu.catalog import instances
from tests.support.aws import Refusal


def types(report):
    return [row["type"] for row in report["instances"]]


def test_story_4_offline_and_without_boto3(laptop):
    command = [sys.executable, "-X", "importtime", "-m", "ongpu"]
    done = subprocess.run(
        [*command, "aws", "pick", "tensorflow==1.9.0", "--instance", "g2.2xlarge"], capture_output=True, text=True
    )
    assert done.returncode == 1 and "boto" not in done.stderr
    for words in (
        "needs compute capability 3.5, and the K520 has 3.0",
        "[gpu-too-old]",
        "p2.xlarge (K80)",
        "g4dn.xlarge",
    ):
        assert words in done.stdout


def test_help_does_not_import_boto3():
    code = (
        "import sys, ongpu.cli; ongpu.cli.main(sys.argv[1:], standalone_mode=False); sys.exit('boto3' in sys.modules)"
    )
    for words in (["--help"], ["aws", "--help"]):
        assert subprocess.run([sys.executable, "-c", code, *words], capture_output=True).returncode == 0


def test_offline_list_is_cheapest_first_and_says_why_not(laptop):
    report = laptop.report("pick", "torch==2.5.1")
    prices = [row["usd_per_hour"] for row in report["instances"]]
    assert prices == sorted(filter(None, prices)) + [None] * prices.count(None) and None in prices
    assert "g4dn.xlarge" in types(report) and not any(row["retired"] for row in report["instances"])
    others = {row["type"]: row for row in report["others"]}
    assert "no kernels for a card as new as the B200" in others["p6-b200.48xlarge"]["why"]
    assert others["p7-rubin.48xlarge"]["unknown"] and report["verdict"] == "ready"
    text = laptop.ongpu("pick", "torch==2.5.1").stdout
    assert "No AWS credentials were found" in text and "  p6-b200: No build of PyTorch" in text


def test_cards_and_their_memory(laptop):
    assert types(laptop.report("pick", "jax", "--gpu-memory", 40))[0] == "g6e.xlarge"
    assert types(laptop.report("pick", "jax", "--gpu-memory", 20, "--gpus", 4))[0] == "g6.12xlarge"


@pytest.mark.parametrize(
    ("arguments", "verdict", "codes"),
    [
        ("tensorflow==2.0.0 --instance g3s.xlarge", "ready", ["aws-capacity?"]),
        ("torch --instance g6f.large", "ready", ["driver-missing?"]),
        ("torch --instance g99.xlarge", "unknown", []),
        ("torch --instance p7-rubin.48xlarge", "unknown", []),
        ("torch==2.99", "unknown", []),
        ("vllm", "unknown", []),
        ("torchx ngboost tensorly", "unknown", []),
        ("torch --instance c4.large", "problem", ["no-gpu"]),
        ("torch --instance g4dn.xlarge --gpu-memory 40", "problem", ["out-of-memory"]),
        ("torch --gpus 99", "problem", ["no-gpu"]),
        ("torch==2.5.1 --gpu-memory 170", "problem", ["gpu-too-new"]),
    ],
)
def test_verdicts(laptop, arguments, verdict, codes):
    report = laptop.report("pick", *arguments.split())
    assert (report["verdict"], report.codes) == (verdict, codes)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("pick", "Name a framework"),
        ("pick torch==0.0.1", "no GPU build of PyTorch matches"),
        ("pick torch --instance xlarge", "give it as g5.xlarge"),
        ("pick torhc", "Did you mean `torch`?"),
        ("pick tensorflo==2.20", "Did you mean `tensorflow`?"),
        ("run jxa --instance g5.xlarge -- true", "Did you mean `jax`?"),
        ("pick torch --instance g5.xlrage", "Did you mean `g5.xlarge`?"),
        ("pick torch --instance A10G", "Did you mean `g5.xlarge`?"),
        ("quota --instance g5", "Did you mean `g5.xlarge`?"),
        ("pick g5.xlarge", "is hardware, not a package"),
        ("run onnxruntime-gpu numpy --bench", "bench cannot train with ONNX Runtime"),
        ("run xgboost --instance g5.xlarge --bench", "bench cannot train with XGBoost"),
        ("run tensorflow==1.15.0 --bench", "bench needs TensorFlow 2.0 or newer"),
        ("pick torch --lock uv.lock", "cannot be used together"),
        ("pick torch --with gpu", "need --lock"),
        ("pick torch --python /usr/bin/python3", "needs --image"),
        ("pick --lock nowhere.lock", "nowhere.lock"),
        ("pick --image ./nowhere.tar", "nowhere.tar"),
        ("pick torch --region Tokyo", "give it as us-east-1"),
        ("pick torch --region us-east-1 --all-regions", "cannot be used together"),
        ("pick torch --profile nobody", "could not be found"),
        ("quota --request", "needs a type"),
        ("quota --instance p2.xlarge", "Its successor is g4dn.xlarge"),
        ("run torch python train.py", "after `--`"),
        ("run -- python train.py", "nothing to install"),
        ("run torch --max-hours nan -- true", "not a number"),
        ("run torch --idle-minutes 6 --grace 600 -- true", "no less than --grace"),
        ("run torch --allow everyone -- true", "not an IPv4 address"),
        ("run torch --out train.py/x -- true", "cannot write"),
        ("attach", "has started no run"),
        ("down ../x", "not the ID of a run"),
    ],
)
def test_bad_input(laptop, arguments, words):
    done = laptop.ongpu(*arguments.split())
    assert (done.exit_code, done.stdout) == (2, "") and words in done.stderr


def test_a_name_that_may_be_real_is_unknown_with_a_suggestion(laptop):
    assert "Did you mean `vllm`" in laptop.report("pick", "vlml")["unknown"][0]
    assert "Did you mean `g4dn.xlarge`" in laptop.report("pick", "torch", "--instance", "g4nd.xlarge")["unknown"][0]


def test_bench_is_offered_and_allowed_only_where_it_can_train(laptop):
    assert "--bench" not in laptop.ongpu("pick", "onnxruntime-gpu").stdout
    for specs in (["onnxruntime-gpu", "torch"], ["vllm"], ["lightning"]):
        assert laptop.report("run", *specs, "--instance", "g5.xlarge", "--bench", "--dry-run")["plan"]


def test_live_prices_by_region_through_pages_and_a_forbidden_region(user, aws):
    def forbid(call):
        if call.region == "us-east-1":
            raise Refusal("UnauthorizedOperation", 403)

    aws.paged, aws.before["ec2:DescribeInstanceTypes"] = True, forbid
    report = user.report("pick", "torch", "--instance", "g5.xlarge", "--all-regions")
    rows = [(row["region"], round(row["usd_per_hour"], 4), row["within_quota"]) for row in report["instances"]]
    assert rows == [("us-west-2", 0.9054, True), ("ap-northeast-1", 1.509, True)]
    assert "denied ec2:DescribeInstanceTypes in us-east-1" in report["context"][1]


def test_live_offerings_and_quota(user, aws):
    aws.quotas.clear()
    report = user.report("pick", "torch", "--region", "ap-northeast-1")
    assert report.codes == ["aws-quota?"] and "--instance g4dn.xlarge --region ap-northeast-1 --request" in report.text
    assert all(row["live_price"] for row in report["instances"] if row["usd_per_hour"])
    assert len(types(report)) < len(types(user.report("pick", "torch", "--offline")))


def test_spot_prices_and_denied_price_list(user, aws):
    aws.refuse("pricing:GetProducts", "AccessDeniedException")
    assert user.report("pick", "torch", "--instance", "g5.xlarge", "--spot")["instances"][0]["usd_per_hour"] == 0.2
    text = user.ongpu("pick", "torch", "--instance", "g5.xlarge").stdout
    assert "~1.006" in text and "denied pricing:GetProducts" in text


def test_credentials_without_a_network_fall_back_to_the_table(user):
    user.set("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    report = user.report("pick", "torch")
    assert "g4dn.xlarge" in types(report) and "AWS cannot be reached" in report["context"][1]


def test_quota_counts_running_vcpus_and_outlasts_throttling(user, aws):
    aws.ec2.run_instances(ImageId=aws.image(), InstanceType="g5.2xlarge", MinCount=1, MaxCount=1)
    aws.refuse("servicequotas:GetServiceQuota", "TooManyRequestsException", times=1)
    rows = {row["code"]: (row["vcpus"], row["used"]) for row in user.report("quota")["quotas"]}
    assert (rows["L-DB2E81BA"], rows["L-3819A6DF"], rows["L-417A185B"], len(rows)) == ((8, 8), (8, 0), (0, 0), 4)
    report = user.report("quota", "--instance", "g4dn.xlarge")
    assert report.codes == ["aws-quota"] and "Ask AWS for 12 vCPUs" in report.text
    assert user.report("quota", "--instance", "g4dn.xlarge", "--spot")["quotas"][0]["would_launch"]


def test_each_type_counts_against_the_quota_that_aws_lists_for_its_letter():
    codes = {"g": ["L-DB2E81BA", "L-3819A6DF"], "p": ["L-417A185B", "L-7212CCBC"]}
    for row in instances.table().types:
        assert [quotas.pool_of(row.name, spot).code for spot in (False, True)] == codes[row.name[0]], row.name


def test_an_increase_is_asked_for_once(user, aws):
    ask = ["quota", "--instance", "p5.4xlarge", "--request"]
    aws.requests.append({"QuotaCode": "L-417A185B", "DesiredValue": 99, "Status": "CASE_CLOSED", "Created": 0})
    assert (
        user.ongpu(*ask, answer="n\n").exit_code == 1 and "from 0 to 16 vCPUs" in user.ongpu(*ask, "--dry-run").stderr
    )
    assert len(aws.requests) == 1
    for _ in range(2):
        report = user.report(*ask, "--yes")
        assert report.codes == ["aws-quota?"] and report["quotas"][0]["pending"]["vcpus"] == 16
    assert len(aws.made("servicequotas:RequestServiceQuotaIncrease")) == 1
    assert "too small" in user.report("quota", "--instance", "p5.48xlarge", "--request", "--yes").text


@pytest.mark.parametrize(
    ("action", "code", "words"),
    [
        ("sts:GetCallerIdentity", "ExpiredToken", "credentials have expired"),
        ("sts:GetCallerIdentity", "InvalidClientTokenId", "does not accept your credentials"),
        ("servicequotas:GetServiceQuota", "AccessDeniedException", "denied servicequotas:GetServiceQuota in us-east-1"),
    ],
)
def test_failures_name_their_cause(user, aws, action, code, words):
    aws.refuse(action, code, 403)
    report = user.report("quota")
    assert report.codes == ["aws-access"] and words in report.text


def test_no_credentials(laptop):
    assert "No AWS credentials were found" in laptop.report("list").text
