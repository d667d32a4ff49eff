"""The whole trip: the simulated AWS, a real sshd as the instance, and the real setup and run on a simulated T4."""

import os
import re
import shlex
import signal
import subprocess
import sys
import threading

import pytest

from ongpu.aws import record
from ongpu.aws.job_client import JobClient
from ongpu.remote import bootstrap
from tests.support import sshd
from tests.support.instance import Instance
from tests.support.wheels import torch_wheel, wheel

pytestmark = [pytest.mark.stacks, pytest.mark.skipif(bool(sshd.missing()), reason=str(sshd.missing()))]

OPTIONS = ["torch==2.9.1", "--instance", "g4dn.xlarge", "--no-verify", "--yes"]
# It works the simulated GPU, writes a checkpoint, and goes on when the test lets it.
TRAIN = """
import os, sys, time, torch
with open(os.environ["SIM_STATE"], "w") as state:
    state.write("90 900 1 %d:900:90" % os.getpid())
os.makedirs("out", exist_ok=True)
with open("out/model.pt", "a") as model:
    model.write("epoch 1\\n")
print("first", sys.argv[1:])
time.sleep(0.7)
while os.path.exists(os.path.expanduser("~/hold")):
    time.sleep(0.05)
print("last", file=sys.stderr)
"""


@pytest.fixture
def instance(user, aws, machine, tmp_path, tmp_path_factory):
    wheel(tmp_path / "wheels", "pip", "99")
    torch_wheel(tmp_path / "wheels", "2.9.1", "12.8", "sm_75")
    cache = tmp_path_factory.getbasetemp() / "cache"  # ongpu is packed and unpacked once for all tests
    (machine.home / "state").write_text("0 0 1")
    machine.gpu("T4").offline(tmp_path / "wheels").set(XDG_CACHE_HOME=cache, SIM_STATE=machine.home / "state")
    machine.set(PATH=f"{os.path.dirname(os.path.realpath(sys.executable))}:/usr/bin:/bin")
    (user.project / "train.py").write_text(TRAIN)
    booted = Instance(aws, machine, tmp_path / "instance")
    user.set("XDG_CACHE_HOME", str(cache))
    user.set("PATH", f"{booted.bin}:{os.environ['PATH']}")
    yield booted
    booted.halt()


def started(instance, *options):
    """A client of its own, whose job has written its checkpoint and waits."""
    (instance.machine.home / "hold").touch()
    command = [sys.executable, "-m", "ongpu", "aws", "run", *OPTIONS, *options, "--", "python", "train.py"]
    client = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert client.stdout.readline() == "first []\n", client.stderr.read()
    return client


def results(user):
    (folder,) = (user.project / "ongpu-results").iterdir()
    return folder


@pytest.mark.ci
def test_from_nothing_to_fetched_results_and_nothing_left(user, aws, instance):
    for name, text in {".gitignore": "data/\n", "data/big": "", ".env": "KEY=1", "lib/it's here.py": ""}.items():
        (user.project / name).parent.mkdir(exist_ok=True)
        (user.project / name).write_text(text)
    done = user.ongpu("run", *OPTIONS, "--", "python", "train.py", "$(touch x); 'a b'", "--yes")
    assert (done.exit_code, done.stdout) == (0, """first ["$(touch x); 'a b'", '--yes']\n"""), done.stderr
    assert "last\n" in done.stderr and "PyTorch 2.9.1 can use the GPU" in done.stderr
    copied = {str(path.relative_to(instance.run / "project")) for path in (instance.run / "project").rglob("*")}
    assert copied == {".gitignore", "train.py", "lib", "lib/it's here.py", "out", "out/model.pt"}
    assert sorted(path.name for path in results(user).iterdir()) == ["_ongpu", "out"]
    assert (results(user) / "out/model.pt").read_text() == "epoch 1\n" and (results(user) / "_ongpu/run.html").exists()
    assert not aws.left() and not list(record.home().iterdir())


@pytest.mark.ci
def test_the_job_outlives_the_connection_and_the_client(user, aws, instance):
    client = started(instance)
    instance.drop_connections()
    assert any("connecting again" in line for line in client.stderr)
    client.send_signal(signal.SIGINT)
    out, err = client.communicate()
    assert (client.returncode, out) == (130, "") and "ongpu aws attach" in err
    assert user.report("list")["aws_runs"][0]["results"] == "not fetched"
    (user.project / "new.py").touch()
    assert "has other files" in user.ongpu("run", *OPTIONS, "--", "python", "train.py").stderr
    (user.project / "new.py").unlink()
    (instance.machine.home / "hold").unlink()
    aws.address = "203.0.113.99"  # the laptop has moved
    report = user.report("run", *OPTIONS, "--", "python", "train.py")
    assert report["aws"]["exit_code"] == 0 and len(aws.made("ec2:RunInstances")) == 1
    changed = [aws.made(f"ec2:{verb}SecurityGroupIngress")[-1].parameters for verb in ("Authorize", "Revoke")]
    assert [sent["IpPermissions.1.IpRanges.1.CidrIp"] for sent in changed] == ["203.0.113.99/32", "203.0.113.7/32"]
    assert (results(user) / "out/model.pt").read_text() == "epoch 1\n" and not aws.left()


@pytest.mark.ci
def test_a_stopped_instance_keeps_its_results_until_they_are_fetched(user, aws, instance):
    client = started(instance)
    instance.kill_runner()  # the job itself lives on, so it is not over
    assert JobClient(record.load_all()[0][0]).ask("status").phase == "running"
    aws.stop()
    instance.drop_connections()
    instance.halt()
    assert "has stopped itself" in client.communicate()[1] and client.returncode == 1
    assert user.ongpu("attach", answer="n\n").exit_code == 1 and aws.instances()[0].state == "stopped"
    (user.project / "ongpu-results").write_text("in the way")
    report = user.report("attach", "--yes")
    assert "aws-left?" in report.codes and report["aws"]["results"] is None and aws.instances()
    (user.project / "ongpu-results").unlink()
    aws.refuse("ec2:TerminateInstances", "RequestExpired", times=1)
    report = user.report("attach")
    assert report.codes == ["aws-interrupted", "aws-access", "aws-left?"] and "The job was cut short" in report.text
    assert (results(user) / "out/model.pt").read_text() == "epoch 1\n"  # and so it did not run again
    assert user.report("down", "--yes")["aws_runs"][0]["results"] == "fetched" and not aws.left()


@pytest.mark.parametrize("spot", [False, True])
def test_results_come_back_from_an_instance_that_cannot_start_again(user, aws, instance, spot):
    client = started(instance, *(["--spot"] if spot else []))
    client.kill()
    client.communicate()
    aws.stop("Server.SpotInstanceShutdown" if spot else "Client.InstanceInitiatedShutdown")
    instance.halt()
    aws.full = {"g4dn.xlarge"}
    report = user.report("attach", "--yes")
    assert report.codes == ["aws-interrupted"] and len(aws.made("ec2:CreateImage")) == spot
    assert (results(user) / "out/model.pt").read_text() == "epoch 1\n" and not aws.left()


def test_keep_stop_and_a_mistyped_fetch(user, aws, instance):
    client = started(instance, "--keep", "--fetch", "otu")
    client.kill()
    client.communicate()
    done = user.ongpu("attach", "--stop")
    assert done.exit_code == 143 and (results(user) / "out/model.pt").exists() and aws.instances()
    assert re.search(r"TensorBoard +ssh .* -L 6006:localhost:6006", done.stderr)
    login = shlex.split(re.search(r"^ +ssh +(ssh .*)", done.stderr, re.MULTILINE)[1])
    assert "model.pt" in subprocess.run([*login, "ls ongpu-run/project/out"], capture_output=True, text=True).stdout


def test_bench_comes_back_where_compare_finds_it(user, aws, instance, tmp_path, monkeypatch):
    """bench cannot train with ONNX Runtime, so it falls back on its own NumPy and needs no real framework."""
    monkeypatch.setattr("ongpu.aws.benchmark.why_not", lambda request: None)
    provider = {
        "onnxruntime/__init__.py": "",
        "onnxruntime/capi/libonnxruntime_providers_cuda.so": {"kernels": "sm_75"},
    }
    wheel(tmp_path / "wheels", "onnxruntime-gpu", "1.22.0", provider)
    instance.machine.set(ONGPU_MNIST_URL="http://127.0.0.1:1").write("sys/class/dmi/id/sys_vendor", "Amazon EC2")
    instance.machine.write("sys/class/dmi/id/product_name", "g4dn.xlarge")
    report = user.report("run", "onnxruntime-gpu==1.22.0", *OPTIONS[1:], "--bench", "--quick")
    assert report["runs"][0]["samples_per_s"] > 0 and not aws.left()
    assert "g4dn.xlarge" in instance.machine.ongpu("compare", user.project / "ongpu-results").stdout


def test_a_job_on_the_cpu_and_a_failed_verify(user, aws, instance):
    report = user.report("run", *OPTIONS, "--grace", 0.5, "--", "sleep", 60, code=3)
    assert report.errors == ["cpu-fallback"] and not aws.left()
    # This instance starts with the last one's disk, as from an image of it. Its verify fails, so no job runs.
    report = user.report("run", *(word for word in OPTIONS if word != "--no-verify"), "--", "python", "train.py")
    assert report.errors == ["verify-failed"] and not (instance.run / "project/out").exists() and not aws.left()


@pytest.mark.ci
@pytest.mark.parametrize(
    ("flaw", "words"), [("genuine", "does not have its host key"), ("guarded", "watchdog did not start")]
)
def test_nothing_is_sent_to_an_instance_that_is_not_safe(user, aws, instance, flaw, words):
    setattr(instance, flaw, False)
    user.set("ONGPU_AWS_TIMEOUT", "1")
    assert words in user.report("run", *OPTIONS, "--", "true").text
    assert not (instance.run / "project").exists() and not aws.left()


@pytest.mark.ci
@pytest.mark.parametrize(
    "step", [(JobClient, "greet"), (JobClient, "upload"), (bootstrap, "install")], ids=lambda step: step[1]
)
def test_ctrl_c_before_the_job_removes_everything(user, aws, instance, monkeypatch, step):
    monkeypatch.setattr(*step, lambda *_: signal.raise_signal(signal.SIGINT))
    assert user.report("run", *OPTIONS, "--", "true", code=130)["aws"]["removed"] and not aws.left()


@pytest.mark.ci
@pytest.mark.parametrize("how", ["denied", "ctrl-c"])
@pytest.mark.parametrize(
    "action", ["ImportKeyPair", "CreateSecurityGroup", "AuthorizeSecurityGroupIngress", "RunInstances"]
)
def test_a_failure_at_each_call_leaves_only_what_down_removes(user, aws, action, how):
    """The call takes effect and the client never hears so. Its own clearing up fails too."""
    if how == "denied":
        aws.refuse(f"ec2:{action}", "UnauthorizedOperation", 403, when="after")
    else:
        aws.after[f"ec2:{action}"] = lambda call: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    for removal in ("TerminateInstances", "DeleteKeyPair"):
        aws.refuse(f"ec2:{removal}", "RequestExpired")
    report = user.report("run", *OPTIONS, "--", "true", code=1 if how == "denied" else 130)
    assert report.codes[-1] == "aws-left?"
    record.forget(report["aws"]["id"])  # nor is the laptop there any more
    assert len(user.report("list")["aws_runs"][0]["resources"]) == len(aws.left()) > 0
    aws.before.clear()
    assert user.report("down", "--yes")["removed"] and not aws.left()
