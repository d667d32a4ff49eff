"""`ongpu bench --host` against a real sshd."""

import json
import signal
import subprocess

import psutil
import pytest

from tests.support.fleet import slow_card
from tests.support.namespace import until
from tests.support.training import bench, with_cupy, write_idx

pytestmark = pytest.mark.stacks


@pytest.mark.parametrize(
    ("hosts", "records", "labels"),
    [
        (["gpu-1"], ["out/record.json"], ["rack"]),
        (["gpu-1", "gpu-2"], ["out/gpu-1/record.json", "out/gpu-2/record.json"], ["rack gpu-1", "rack gpu-2"]),
    ],
)
def test_each_host_gets_a_table_a_label_and_a_folder(client, add_host, env, hosts, records, labels):
    for host in hosts:
        add_host(host, OMP_NUM_THREADS=1)
    options = ["--python", env, "--data", write_idx(client.home / "digits"), "--epochs", "1", "--device", "cpu"]
    done = client.ongpu("bench", *options, "--host", ",".join(hosts), "--label", "rack", "--out", "out")
    assert done.returncode == 0 and "Samples a second" in done.stdout, done.stderr
    assert done.stderr.count("Saved in ") == 1 and ("side by side" in done.stderr) == (len(hosts) > 1)
    rows = client.report("compare", "out")["rows"]
    assert sorted((row["record"], row["machine"]) for row in rows) == list(zip(records, labels, strict=True))


def test_a_quick_benchmark_times_every_card_and_names_the_slow_one(client, add_host, env):
    add_host(
        "gpu-1", "H100", "H100", "H100", OMP_NUM_THREADS=1, **slow_card("os.getenv('CUDA_VISIBLE_DEVICES') == '1'")
    )
    options = ["--python", with_cupy(env), "--data", write_idx(client.home / "digits"), "--device", "gpu"]
    report = bench(client, *options, "--quick", "--host", "gpu-1")
    assert [run["device"] for run in report["runs"]] == ["gpu:0", "gpu:1", "gpu:2"]
    assert [(card["index"], card["how"]) for card in report["odd_cards"]] == [(1, "slower")]
    assert "GPU 1 (NVIDIA H100 80GB HBM3) is 50% slower at `mlp`" in report.text


@pytest.mark.parametrize(("cut", "code"), [("Ctrl-C", 130), ("connection", 1)])
def test_an_interrupted_benchmark_keeps_its_finished_runs(client, add_host, env, cut, code):
    stall = "if os.getenv('CUDA_VISIBLE_DEVICES') == '1': time.sleep(60)"
    add_host("gpu-1", "H100", "H100", OMP_NUM_THREADS=1, BEFORE=stall)
    options = ["--python", with_cupy(env).prefix, "--data", write_idx(client.home / "digits"), "--epochs", "3"]
    command = [*client.program, "bench", *options, "--host", "gpu-1", "--out", "out", "--json"]
    record, pipe = client.home / "out/record.json", subprocess.PIPE
    with subprocess.Popen(command, env=client.env, cwd=client.home, stdout=pipe, stderr=pipe, text=True) as process:
        until(lambda: record.exists() and json.loads(record.read_text())["runs"][0]["finished"])
        if cut == "Ctrl-C":
            process.send_signal(signal.SIGINT)
        else:
            psutil.Process(process.pid).children()[0].kill()
        out, err = process.communicate(timeout=30)
    assert process.returncode == code and "Saved in out" in err, err
    document = json.loads(out)
    assert [(run["device"], len(run["epochs"])) for run in document["runs"]] == [("gpu:0", 3)]
    assert document["verdict"] == ("unknown" if cut == "Ctrl-C" else "problem")
    assert [row["device"] for row in client.report("compare", "out")["rows"]] == ["gpu:0"]
