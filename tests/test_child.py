"""A helper's processes end with it and with ongpu, whatever ends either."""

import json
import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from ongpu import child
from tests.support.namespace import until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="process groups and signals are Linux's here")

# Starts a child that shares its pipes, and leaves both numbers in a file.
SPAWNS = """
import os, subprocess, time
own = subprocess.Popen(["sleep", "600"], start_new_session="DETACHED" in os.environ)
with open("%d.new" % os.getpid(), "w") as file:
    file.write("%d %d" % (os.getpid(), own.pid))
os.rename(file.name, "%d.pids" % os.getpid())
"""
HANGS = SPAWNS + "time.sleep(600)\n"


def spawned(folder):
    return [int(word) for path in folder.glob("*.pids") for word in path.read_text().split()]


def running(pids):
    def runs(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(runs, pids))


def assert_all_end(pids):
    assert pids
    try:
        until(lambda: not running(pids), seconds=10)
    finally:
        for pid in running(pids):
            os.kill(pid, signal.SIGKILL)


def start(machine, *arguments):
    def as_from_a_terminal():
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)

    command = [sys.executable, "-m", "ongpu", *map(str, arguments)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(command, env=machine.env, cwd=machine.home, preexec_fn=as_from_a_terminal, **quiet)


def end(process, number):
    """Send ongpu a signal, and return the processes that were under it."""
    pids = [found.pid for found in psutil.Process(process.pid).children(recursive=True)]
    process.send_signal(number)
    process.wait(30)
    return pids


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGKILL])
def test_verify_takes_its_worker_along(machine, env, number):
    process = start(machine.set(DETACHED=1), "verify", "--device", "cpu", "--python", env.torch(cuda=None, init=HANGS))
    until(lambda: spawned(machine.home))
    assert_all_end(end(process, number))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_collective_takes_every_rank_along(machine, env, number):
    env.torch(cuda=None, init=HANGS)
    process = start(machine.set(DETACHED=1), "verify", "--collective", "--device", "cpu", "--python", env)
    until(lambda: len(spawned(machine.home)) == 4)
    assert_all_end(end(process, number))


@pytest.mark.parametrize(
    ("code", "limit", "words"), [(HANGS, 2, "hung"), (SPAWNS + "os._exit(3)", 9000, "exited with code 3")]
)
def test_a_workers_children_end_with_it(machine, env, code, limit, words):
    env.torch(cuda=None, init=code)
    machine.set(DETACHED=1)
    report = machine.report("verify", "--device", "cpu", "--timeout", limit, "--python", env, timeout=60)
    assert words in report.text
    assert_all_end(spawned(machine.home))


@pytest.mark.parametrize("command", [["doctor"], ["run", "--", "true"]])
def test_children_in_a_hung_driver_end_with_ongpu(machine, tmp_path, command):
    hung = tmp_path / "hung"
    hung.mkdir()
    source = "int pause(void); __attribute__((constructor)) void hang(void) { for (;;) pause(); }"
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        subprocess.run(["cc", "-shared", "-o", hung / name, "-x", "c", "-"], input=source, text=True, check=True)
    machine.driver = hung
    process = start(machine, *command)

    def stuck():
        try:
            helpers = psutil.Process(process.pid).children()
            return sum(any(str(hung) in part.path for part in helper.memory_maps()) for helper in helpers)
        except psutil.Error:
            return 0

    until(lambda: stuck() == (2 if command == ["doctor"] else 3))
    assert_all_end(end(process, signal.SIGKILL))


@pytest.mark.parametrize("kept", [False, True])
@pytest.mark.parametrize(("ending", "code"), [("time.sleep(600)", None), ("exit(5)", 5), ("os.abort()", -6)])
def test_a_childs_children_end_with_it(tmp_path, monkeypatch, kept, ending, code):
    monkeypatch.chdir(tmp_path)
    with child.Child([sys.executable, "-c", SPAWNS + ending], 9000 if code else 0, kept=kept) as helper:
        until(lambda: spawned(tmp_path))
        assert helper.result().code == code
    assert_all_end(spawned(tmp_path))


def test_a_child_outlives_the_thread_that_started_it():
    started = []
    thread = threading.Thread(target=lambda: started.append(child.Child(["cat"], 60)))
    thread.start()
    thread.join()
    with started[0] as helper:
        assert helper.result(b"still here") == (0, "still here", "")


def test_children_of_a_child_that_someone_else_reaped_end_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with child.Child([sys.executable, "-c", SPAWNS], 60) as helper:
        os.waitpid(helper.pids()[0], 0)
    assert_all_end(spawned(tmp_path))


def test_much_input_and_output_pass_whole():
    text = "0123456789" * 100_000
    assert child.run(["cat"], 60, feed=text.encode()) == (0, text, "")
    assert child.run(["true"], 60, feed=text.encode()) == (0, "", "")


@pytest.mark.parametrize("closed", [[0], [1], [2], [0, 1, 2]])
def test_closed_standard_descriptors(tmp_path, closed):
    script = f"""
import contextlib, json, os
from ongpu import child
for number in {closed}:
    os.close(number)
with child.Child(["sh", "-c", "cat; echo err >&2"], 60) as helper:
    for number in (1, 2):
        with contextlib.suppress(OSError):
            os.write(number, b"ongpu's own")
    result = helper.result(b"fed")
installed = child.attached(["sh", "-c", "cat"], b"installed")
with open("result", "w") as file:
    json.dump([result, installed], file)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, timeout=60)
    assert json.loads((tmp_path / "result").read_text()) == [[0, "fed", "err\n"], [0, "installed"]]


def test_an_installers_output_is_masked(capfd):
    script = "echo index https://me:hunter22@example.org/simple; echo HF_TOKEN=hunter22 >&2; exit 4"
    shown = "index https://me:****@example.org/simple\nHF_TOKEN=****\n"
    assert child.attached(["sh", "-c", script]) == (4, shown)
    assert capfd.readouterr() == ("", shown)
