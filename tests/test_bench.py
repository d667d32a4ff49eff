"""bench from end to end. NumPy trains for real, also as a stand-in for CuPy; real frameworks run in tests/stacks."""

import json
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request

import psutil
import pytest

from ongpu.bench import choose as choosing
from ongpu.bench import mnist, runner
from ongpu.bench.choose import TrainerChoice, choose, precision_for
from ongpu.bench.jobs import mnist_job
from ongpu.bench.recipes import RECIPES
from ongpu.model.bench import WORKLOADS, BenchRun
from ongpu.model.errors import InputError
from ongpu.model.snapshot import Card
from ongpu.probe.processor import probe_processor
from ongpu.store import load
from tests.support.training import arrays, bench, with_cupy, write_idx


@pytest.fixture
def small(machine):
    return ["--data", write_idx(machine.home / "digits"), "--epochs", "2", "--out", "out"]


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def start(machine, *arguments):
    command = [sys.executable, "-m", "ongpu", "bench", *map(str, arguments)]
    env = machine.set(OMP_NUM_THREADS=1).env
    return subprocess.Popen(command, env=env, cwd=machine.home, stdout=subprocess.PIPE, text=True)


def test_quick_without_a_gpu_or_a_framework_measures_the_cpu_and_says_why(bare, env):
    report = bench(bare, "--quick", "--epochs", "1", "--python", env)
    (run,) = report["runs"]
    assert report.codes == ["no-gpu"]
    assert (run["workload"], run["framework"], run["device"], run["parameters"]) == ("mlp", "numpy", "cpu", 1_796_010)
    assert run["projected_seconds"] == pytest.approx(60_000 / run["samples_per_s"])
    assert run["test_accuracy"] > 0.7 and run["seconds_to_target"] is None
    (folder,) = (bare.home / "ongpu-bench").iterdir()
    assert json.loads((folder / "record.json").read_text()) == report
    assert "(projected)" in (folder / "report.html").read_text()


def test_each_card_does_the_cpus_sums_and_one_that_loses_is_named(machine, env, small):
    machine.gpu("H100", "H100").set(SIM_STATE=machine.home / "state", CUDA_VISIBLE_DEVICES="1,0")
    (machine.home / "state").write_text("0 0 1")
    held = "open('state', 'w').write('90 700 2 %d:700:90' % os.getpid())"
    seen = "open('seen', 'a').write(os.environ['CUDA_VISIBLE_DEVICES'])"
    machine.set(BEFORE=f"{held}; {seen}", EACH_STEP="time.sleep(0.25)")
    report = bench(machine, "--python", with_cupy(env), *small, "--label", "<script>")
    cpu, first, second = report["runs"]
    assert [(run["framework"], run["device"]) for run in report["runs"]] == [
        ("numpy", "cpu"),
        ("cupy", "gpu:0"),
        ("cupy", "gpu:1"),
    ]
    assert (machine.home / "seen").read_text() == "10"
    assert [epoch["loss"] for epoch in second["epochs"]] == pytest.approx([epoch["loss"] for epoch in cpu["epochs"]])
    assert report.codes == ["gpu-slower-than-cpu?"] * 2
    assert first["speedup"] == pytest.approx(cpu["seconds"] / first["seconds"]) and cpu["speedup"] is None
    assert first["ms_per_batch"] > 250 and first["warmup_seconds"] > 0.5 and first["projected_seconds"] is None
    assert first["peak_gpu_mib"] == 700 == first["gpu_memory"][-1][1] and cpu["peak_gpu_mib"] is None
    page = (machine.home / "out/report.html").read_text()
    assert "GPU memory, by time" in page and "&lt;script&gt;" in page and "<script" not in page and "http" not in page


@pytest.mark.parametrize(
    ("variables", "code", "words"),
    [
        ({"STAYS_ON_CPU": 1}, "cpu-fallback", "did not train on GPU 0"),
        ({"BEFORE": "os.kill(os.getpid(), signal.SIGKILL)"}, "host-out-of-memory", "--batch-size"),
        ({"BEFORE": "sys.exit('cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 9 bytes')"}, "out-of-memory", "--batch-size"),
        ({"BEFORE": "raise KeyError('odd \\x1b[2J')"}, "bench-failed", "KeyError"),
        ({"BEFORE": "numpy.exp = lambda x: x * numpy.nan"}, "wrong-results", "no longer a number"),
    ],
)  # fmt: skip
def test_a_failed_run_is_an_error_and_never_a_figure(machine, env, small, variables, code, words):
    report = bench(machine.set(**variables), "--python", with_cupy(env), *small, "--device", "gpu", code=1)
    assert (report.codes, report["runs"]) == ([code], [])
    assert words in report.text


def test_numpy_measures_the_cpu_for_a_framework_that_cannot_be_imported(machine, env, small):
    env.torch(init="raise ImportError('libcudnn.so.9: cannot open shared object file')")
    shutil.rmtree(env.site / "nvidia/cudnn")
    report = bench(machine, "--python", env, *small)
    assert (report.codes, [run["framework"] for run in report["runs"]]) == (["cudnn-missing"], ["numpy"])


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({"cpu.max": "50000 100000", "memory.max": str(512 << 20)}, 1),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000", "memory/memory.limit_in_bytes": str(512 << 20)}, 1),
        ({"cpu.max": "max 100000", "memory.max": "max", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)  # fmt: skip
def test_a_containers_limits_are_the_cpus(machine, monkeypatch, files, quota):
    monkeypatch.setenv("ONGPU_SYSROOT", str(machine.root))
    for name, text in files.items():
        machine.write(f"sys/fs/cgroup/{name}", text)
    found = probe_processor()
    assert (found.quota, found.memory_mib == 512) == (quota, bool(quota))


def test_a_hung_worker_is_stopped(machine, env, small):
    machine.set(BEFORE="time.sleep(600)")
    report = bench(machine, "--python", with_cupy(env), *small, "--device", "0", "--timeout", "0.5", code=1)
    assert report.codes == ["bench-failed"] and "no progress" in report.text


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_keeps_its_epochs_and_leaves_no_worker(machine, env, small, number):
    machine.set(TMPDIR=machine.home)
    with start(machine, "--python", env, *small, "--epochs", "1000") as process:
        until((machine.home / "out/report.html").exists)
        workers = psutil.Process(process.pid).children()
        process.send_signal(number)
        out = process.communicate()[0]
    until(lambda: not any(worker.is_running() and worker.status() != "zombie" for worker in workers))
    document = json.loads((machine.home / "out/record.json").read_text())
    (run,) = document["runs"]
    assert run["epochs"] and not run["finished"] and not document["record"]["finished"]
    assert run["projected_seconds"] > run["seconds"]
    if number != signal.SIGKILL:
        assert process.returncode == 130 and "Time for 1000 epochs" in out


def test_real_tensorboard_serves_the_curves_on_loopback(machine, env, small):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refused = machine.ongpu("bench", "--python", env, *small, "--tensorboard", "--port", port)
    assert refused.returncode == 2 and f"port {port}" in refused.stderr

    def losses():
        address = f"http://127.0.0.1:{port}/data/plugin/scalars/scalars?run=mlp-numpy-cpu&tag=mlp/loss"
        try:
            points = json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address))
        except OSError:
            return None
        return points[1:] and [value for _, _, value in points]

    with start(machine, "--python", env, *small, "--tensorboard", "--port", port) as process:
        try:
            next(line for line in process.stdout if "until Ctrl-C" in line)
            served, (server,) = until(losses), psutil.Process(process.pid).children()
            assert {link.laddr.ip for link in server.net_connections()} == {"127.0.0.1"}
        finally:
            process.send_signal(signal.SIGINT)
    (run,) = json.loads((machine.home / "out/record.json").read_text())["runs"]
    assert served == pytest.approx([epoch["loss"] for epoch in run["epochs"]])
    assert process.returncode == 0 and not server.is_running()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["cnn", "--quick"], "PyTorch, TensorFlow, JAX and Chainer"),
        (["style"], "--content and --style"),
        (["mlp", "--steps", "5"], "--steps is not for mlp"),
        (["--quick", "--precision", "bf16"], "no `bf16`"),
        (["--quick", "--out", "."], "already holds a benchmark"),
    ],
)
def test_wrong_usage_is_refused_before_anything_is_written(machine, env, arguments, words):
    (machine.home / "record.json").write_text("kept")
    done = machine.ongpu("bench", "--python", env, *arguments)
    assert done.returncode == 2 and words in done.stderr
    assert [path.read_text() for path in machine.home.iterdir()] == ["kept"]


def snapshot_of(machine, env):
    machine.ongpu("snapshot", "--python", env, "-o", "snapshot.json")
    with open(machine.home / "snapshot.json", "rb") as file:
        return load(file, "snapshot")[0].snapshot


def test_the_framework_that_can_use_the_card_is_preferred_and_only_fitting_cards_train(machine, env):
    snapshot = snapshot_of(machine.gpu("H100", "5090"), with_cupy(env.torch(cuda=None)))
    mlp, cnn = choose(snapshot, ["mlp", "cnn"], None, "all")
    assert mlp.framework == "cupy"
    assert (cnn.framework, cnn.devices, [finding.code for finding in cnn.findings]) == (
        "torch",
        [None],
        ["cpu-only-build"],
    )
    with pytest.raises(InputError, match="has no JAX"):
        choose(snapshot, ["mlp"], "jax", "all")


def test_mixed_precision_is_the_half_that_the_device_has_hardware_for(machine, healthy):
    (choice,) = choose(snapshot_of(machine.gpu("H100", "5090"), healthy), ["mlp"], "pytorch", "all")
    assert [card and card.ordinal for card in choice.devices] == [0, None]
    assert [finding.code for finding in choice.findings] == ["gpu-too-new"]
    cards = [Card("", capability) for capability in ("6.1", "7.5", "8.0")]
    assert [precision_for(choice, card, "mixed", True) for card in cards] == ["fp32", "fp16", "bf16"]
    assert [precision_for(choice, None, "mixed", native) for native in (False, True)] == ["fp32", "bf16"]


def test_each_framework_is_diagnosed_once_for_all_workloads(machine, healthy, monkeypatch):
    snapshot, asked, diagnose = snapshot_of(machine.gpu("H100"), healthy), [], choosing.diagnose
    monkeypatch.setattr(choosing, "diagnose", lambda snapshot, name: asked.append(name) or diagnose(snapshot, name))
    choices = choose(snapshot, WORKLOADS, None, "all")
    assert [choice.workload for choice in choices] == [*RECIPES, "style"] and asked == ["torch"]


def test_a_run_on_the_cpu_does_not_ask_the_driver(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "Sampler", lambda _: pytest.fail("the sampler was started"))
    run = BenchRun(workload="mlp", framework="numpy", device="cpu", batch_size=100, planned_samples=100)
    job = mnist_job(run, mnist.MnistData(*arrays(100, 10), "", 100, ""), 1, RECIPES["mlp"])
    job.write(tmp_path, run, None)
    choice = TrainerChoice("mlp", "numpy", None, [None], False, [])
    runner.follow(choice, tmp_path, runner.TrainingProgress(run, job), 120, lambda _: None)
    assert run.finished and run.samples == 100 and run.gpu_memory == []


def test_an_event_that_is_half_written_waits_for_its_end(tmp_path):
    with open(tmp_path / "events", "wb", buffering=0) as worker, open(tmp_path / "events", "rb") as reader:
        worker.write(b'{"placed": true}\n{"stretch": [1')
        assert list(runner._new_events(reader)) == [{"placed": True}]
        worker.write(b"00, 0.5]}\n")
        assert list(runner._new_events(reader)) == [{"stretch": [100, 0.5]}]
        assert list(runner._new_events(reader)) == []
