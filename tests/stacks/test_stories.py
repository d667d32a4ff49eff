"""Five users' ways from a rented or bought card to a trained model, each on the stack of its day and on today's.

Where ongpu names the next command, that very command is the one that runs.
"""

import json
import shutil

import pytest
from PIL import Image

from tests.support.jobs import run
from tests.support.manual import shown_output, without_paths
from tests.support.stacks import TF_LISTS_GPU, fresh, stack
from tests.support.training import bench

pytestmark = pytest.mark.stacks
BUSY = "import tensorflow as tf\nwhile True: tf.matmul(tf.ones((300, 300)), tf.ones((300, 300)))"


@pytest.fixture
def prefix(machine):
    yield machine.home / "envs/project"
    shutil.rmtree(machine.home / "envs", ignore_errors=True)


def as_told(machine, report, *more):
    program, *arguments = report["findings"][0]["remedy"]["commands"][0]
    assert program == "ongpu"
    return machine.report(*arguments, *more)


def python(machine, prefix, script):
    return machine.run(prefix / "bin/python", "-c", script)


def explained(machine, log, *options):
    return machine.report("explain", *options, input=log)


def steps(report):
    return "\n".join(report["plan"]["steps"])


@pytest.mark.ci
def test_1_a_training_that_silently_ran_on_the_cpu(machine, prefix):
    machine.online().gpu("M60", driver="418.87.01").path.append(stack("cuda-10.1") / "lib")
    log = python(machine, fresh("tf-2.0", prefix), TF_LISTS_GPU)
    assert log.stdout == "False\n"
    assert "needs CUDA 10.0, and this machine has 10.1" in explained(machine, log.stderr, "--python", prefix).text

    shown, seen = shown_output("doctor.md"), machine.ongpu("doctor", "--python", prefix).stdout
    assert without_paths(seen) == shown

    done, guarded = run(machine, "--require-gpu --grace 5", [prefix / "bin/python", "-c", BUSY])
    assert (done.returncode, guarded.codes) == (3, ["cuda-version-mismatch", "cpu-fallback"])
    measured = bench(machine, "cnn", "--quick", "--python", prefix, "--label", "mine")
    assert [row["device"] for row in measured["runs"]] == ["cpu"] and measured.codes == ["cuda-version-mismatch"]
    rows = machine.report("compare", "ongpu-bench", "--published")["rows"]
    machines = [row["machine"] for row in rows if row["workload"] == "cnn" and row["comparable"]]
    assert sorted(machines) == ["a desktop", "c4.large", "g3s.xlarge", "g3s.xlarge", "mine"]

    assert as_told(machine, measured, "--yes")["verdict"] == "ready"
    assert python(machine, prefix, TF_LISTS_GPU).stdout == "True\n"
    machine.report("fix", "--python", prefix, "--undo")
    assert python(machine, prefix, TF_LISTS_GPU).stdout == "False\n"

    today = machine.report("aws", "pick", "tensorflow", "--instance", "g3s.xlarge", "--offline")
    assert today["successor"] == "g4dn.xlarge"


def test_2_no_quota_and_a_stack_that_had_to_be_built_by_hand(machine, prefix, user, aws):
    then = machine.report("setup", "tensorflow==0.10.0", "--gpu", "K520", "--driver", "352.99", "--dry-run")
    assert then["plan"]["python"] == "3.5" and "cuDNN 5.1 for CUDA 7.5" in steps(then)

    aws.quotas = {}
    cheapest = user.report("pick", "tensorflow", "--instance", "g4dn.xlarge", "--all-regions")["instances"]
    assert [row["region"] for row in cheapest] == ["us-west-2", "us-east-1", "ap-northeast-1"]
    refused = user.report("run", "tensorflow", "--instance", "g4dn.xlarge", "--yes", "--bench")
    assert refused.errors == ["aws-quota"] and not aws.made("ec2:RunInstances")
    user.report(*refused["findings"][0]["remedy"]["commands"][0][2:], "--yes")
    assert [call.parameters["DesiredValue"] for call in aws.made("servicequotas:RequestServiceQuotaIncrease")] == [4]

    machine.online().gpu("T4").report("setup", "tensorflow", "--env", prefix, "--yes", "--no-verify")
    assert python(machine, prefix, TF_LISTS_GPU).stdout == "True\n"
    (proof,) = bench(machine, "lenet", "--quick", "--device", "cpu", "--python", prefix)["runs"]
    assert (proof["framework"], proof["batch_size"]) == ("tensorflow", 64) and proof["ms_per_batch"]


def test_3_chainer_with_a_toolkit_off_the_path(machine, prefix):
    machine.gpu("K80", driver="352.99")
    then = machine.doctor(stack("chainer-2"))
    assert then.errors == ["cpu-only-build"] and "cupy==1.0.3" in then.text
    plan = machine.online().report("setup", "chainer==2.0.1", "--dry-run")
    assert "cupy==1.0.3" in plan["plan"]["packages"] and "CUDA 7.5" in steps(plan) and "nvcc on PATH" in steps(plan)
    nvcc = machine.write("usr/local/cuda/bin/nvcc")
    nvcc.chmod(0o755)
    missing = explained(machine, "OSError: [Errno 2] No such file or directory: 'nvcc'", "--python", stack("chainer-2"))
    assert "toolkit-missing" in missing.errors and str(nvcc.parent) in json.dumps(missing["findings"])
    (old,) = bench(machine, "--quick", "--python", stack("chainer-2"))["runs"]

    machine.online().gpu("K80", driver="470.256.02")
    assert machine.report("setup", "chainer", "--env", prefix, "--yes", "--no-verify")["verdict"] == "ready"
    (new,) = bench(machine, "--quick", "--device", "cpu", "--python", prefix)["runs"]
    assert (old["framework_version"], new["framework_version"][0]) == ("2.0.1", "7")
    assert min(old["test_accuracy"], new["test_accuracy"]) > 0.8


def test_4_a_card_that_could_never_work_and_a_mixed_install(machine, prefix):
    before = machine.report("aws", "pick", "tensorflow==1.9.0", "--instance", "g2.2xlarge", "--offline")
    assert before.errors == ["gpu-too-old"] and "p2.xlarge" in before.text and "g4dn.xlarge" in before.text

    machine.gpu("K80", driver="418.87.01")
    fresh("tf-mixed", prefix)
    (machine.home / ".conda").mkdir()
    (machine.home / ".conda/environments.txt").write_text(f"{prefix}\n{stack('tf-1.9-cpu')}\n")
    survey = {row["prefix"]: row["result"] for row in machine.report("doctor", "--all-envs")["environments"]}
    assert (survey[str(prefix)], survey[str(stack("tf-1.9-cpu"))]) == ("package-conflict", "cpu-only-build")

    log = python(machine, prefix, TF_LISTS_GPU).stderr
    assert "cannot import name 'abs'" in log and explained(machine, log).errors == ["package-conflict"]
    assert as_told(machine.online(), machine.doctor(prefix), "--yes")["verdict"] == "ready"
    assert python(machine, prefix, TF_LISTS_GPU).stdout == "True\n"
    assert machine.gpu("K520", driver="418.87.01").doctor(prefix).errors == ["gpu-too-old"]


def test_5_a_small_card_at_home(machine):
    old, library = stack("tf-1.1"), machine.driver
    machine.driver = None
    new_card = machine.pci("128b").doctor(old)
    assert new_card.errors[0] == "driver-missing" and "470" in new_card.text

    machine.driver = library
    then = machine.gpu("GT 710", driver="375.66").doctor(old)
    assert then.errors == ["cuda-library-missing"] and "CUDA 8.0 and cuDNN 5.1" in then.text
    assert "libcublas.so.8.0" in python(machine, old, "import tensorflow").stderr
    assert "needs Python 3.6" in machine.ongpu("bench", "--python", old).stderr

    fraction = "import tensorflow as tf; print(tf.Session()._config.gpu_options.per_process_gpu_memory_fraction)"
    command = [stack("tf-1.9-cpu") / "bin/python", "-c", fraction]
    done, _ = run(machine, "--memory-fraction 0.8 --html run.html", command)
    assert done.stdout == "0.8\n" and "GPU memory" in (machine.home / "run.html").read_text()

    for name in ("photo.jpg", "painting.png"):
        Image.effect_noise((160, 120), 50).save(machine.home / name)
    style = ["--content", "photo.jpg", "--style", "painting.png", "--backbone", "resnet18", "--size", "128", "--quick"]
    (painted,) = bench(machine.online(), "style", *style, "--python", stack("torch-cpu"))["runs"]
    assert painted["projected_seconds"] == pytest.approx(1000 / painted["samples_per_s"])
