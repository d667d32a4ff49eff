"""Whose work it is, on desktops, in sandboxes, under MPS and MIG, and with unified memory."""

import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ongpu.model.timeline import CardPoint, CardTotal, Point, Reading, RunRecord, RunResult
from ongpu.monitor.attribution import job_share
from ongpu.render.html import run_page
from tests.support.jobs import mps_server, player, run

GUARD = "--require-gpu --grace 1.2"
OTHER, NOBODY = os.getpid(), 4000000  # a process that exists here, and an id from the host
XORG = f"{OTHER}:300:0:G"
DRAWING = f"{OTHER}:300:3:G"
SLICE = "MIG-00000000-0000-4000-8000-00000000000{}"


def guarded(machine, before, state, seconds=2.6):
    with mps_server() as server:
        before, state = (text.replace("SERVER", str(server)) for text in (before, state))
        return run(machine, GUARD, player(machine, f"{seconds} {state}", before=before))


@pytest.mark.parametrize(
    ("before", "state"),
    [
        pytest.param(f"0 300 2 {XORG}", f"3 367 2 {DRAWING} PID:67:0", id="a desktop draws beside an idle context"),
        pytest.param(f"0 300 1 {XORG}", f"3 367 1 {DRAWING} PID:67:0", id="the same without each one's utilisation"),
        pytest.param(f"0 300 2 {XORG}", f"60 367 2 {OTHER}:300:60:G PID:67:0", id="a video beside an idle context"),
        pytest.param("0 300 1 display=1", "3 367 1 display=1", id="Windows draws, and lists nobody"),
        pytest.param("0 0 1", "0 67 1 1:67:0", id="an idle context under gVisor"),
        pytest.param("0 30 1 SERVER:30:0", "0 30 1 SERVER:30:0", id="beside an idle MPS server"),
        pytest.param(f"90 930 2 SERVER:30:90 {OTHER}:900:0:M", f"90 930 2 SERVER:30:90 {OTHER}:900:0:M", id="beside another's client"),
        pytest.param("0 0 1 unified=1", "0 0 1 unified=1", id="with unified memory"),
    ],
)  # fmt: skip
def test_a_job_without_gpu_work_is_stopped(machine, before, state):
    done, report = guarded(machine, before, state, seconds=60)
    assert (done.returncode, report.codes) == (3, ["cpu-fallback"])


@pytest.mark.parametrize(
    ("before", "state", "verdict"),
    [
        pytest.param(f"3 300 2 {DRAWING}", f"5 900 2 {DRAWING} PID:600:2", "ready", id="light work on a desktop"),
        pytest.param(f"3 300 1 {DRAWING}", f"80 900 1 {DRAWING} PID:600:0", "ready", id="work on a desktop"),
        pytest.param(f"3 300 1 {DRAWING}", f"12 900 1 {DRAWING} PID:600:0", "unknown", id="work or drawing"),
        pytest.param(f"0 300 1 {XORG} display=0", f"3 900 1 {XORG} PID:600:0 display=0", "unknown", id="light work beside an X server"),
        pytest.param("0 0 2", "70 900 2 PID:900:70:G", "ready", id="work through Vulkan"),
        pytest.param("0 0 1", "80 900 1 1:900:0", "ready", id="gVisor"),
        pytest.param("0 400 2 1:400:0", "80 400 2 1:400:80", "ready", id="gVisor, with no sign but the id"),
        pytest.param("70 400 2 1:400:70", "70 400 2 1:400:70", "unknown", id="gVisor, beside other work"),
        pytest.param(f"0 300 1 {OTHER}:-1:0", f"80 1200 1 {OTHER}:-1:0", "ready", id="Windows lists only its desktop"),
        pytest.param("0 30 2 SERVER:30:0", "80 930 2 SERVER:930:80", "ready", id="MPS lists only its server"),
        pytest.param("0 0 2", "80 930 2 SERVER:30:80 PID:900:0:M", "ready", id="an MPS server starts for the job"),
        pytest.param(f"50 930 2 SERVER:30:50 {OTHER}:900:0:N", f"90 1830 2 SERVER:30:90 {OTHER}:900:0:N PID:900:0:N", "unknown", id="two clients of MPS"),
        pytest.param("0 0 1 unified=1", "80 0 1 PID:900:0 unified=1", "ready", id="unified memory"),
        pytest.param("0 0 1 unified=1", "80 0 1 unified=1", "ready", id="unified memory, and an empty list"),
    ],
)  # fmt: skip
def test_a_job_that_may_be_working_runs_on(machine, before, state, verdict):
    done, report = guarded(machine, before, state)
    assert (done.returncode, done.stdout, report["verdict"], report.codes) == (0, "finished\n", verdict, [])
    if verdict == "unknown":
        assert "another program's" in report["unknown"][0] and "so it goes on" in done.stderr


def test_work_on_the_second_card_while_another_job_has_the_first(machine):
    busy = f"90 5000 1 {OTHER}:5000:90\n"
    done, report = guarded(machine.gpu("H100", "T4"), f"{busy}0 0 1", f"{busy}80 900 1 PID:900:80", seconds=1.5)
    assert [card["used_by_job"] for card in report["run"]["cards"]] == [False, True]
    assert "GPU 1" in done.stderr and "GPU 0" not in done.stderr and report["verdict"] == "ready"


@pytest.mark.parametrize(("holder", "variables"), [("PID", {}), (NOBODY, {"CUDA_VISIBLE_DEVICES": SLICE.format(2)})])
def test_a_job_on_a_mig_slice_has_that_slices_memory(machine, holder, variables):
    machine.gpu("A100|0|0|0|1").card(slices=3, slice_mib=9856, slice_used=12).set(**variables)
    neighbour = f"{OTHER}:9000:0:C:1"
    before, working = f"0 9036 1 {neighbour}", f"0 9936 1 {neighbour} {holder}:900:0:C:2"
    done, report = run(machine, "", player(machine, f"0.6 {before}", f"1.2 {working}", before=before))
    (card,) = report["run"]["cards"]
    assert (card["memory_mib"], card["peak_mib"], card["job_peak_mib"], card["others"]) == (9856, 912, 900, [])
    assert max(point["cards"][0].get("used_mib") or 0 for point in report["run"]["timeline"]) == 912
    assert (done.returncode, report["verdict"]) == (0, "unknown"), "MIG tells no utilisation"


def test_a_cpu_job_beside_a_busy_mig_slice_is_stopped(machine):
    state = f"0 9036 1 {OTHER}:9000:0:C:1"
    machine.gpu("A100|0|0|0|1").card(slices=3, slice_mib=9856, slice_used=12)
    assert guarded(machine, state, state, seconds=60)[0].returncode == 3


def test_watch_does_not_take_drawing_for_work(machine):
    with subprocess.Popen(
        player(machine, f"60 3 367 1 {DRAWING} PID:67:0", before=f"3 300 1 {DRAWING}"), cwd=machine.home
    ) as job:
        report = machine.report("watch", "--pid", job.pid, "--duration", "2.3")
        job.kill()
    assert report.codes == ["cpu-fallback"]
    player(machine, before=f"45 300 2 {OTHER}:300:45:G")
    assert machine.report("watch", "--duration", "0.5")["passed"] == ["The GPUs were idle"]


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_cpu_job_with_worker_processes_fails(machine, method):
    script = f"import multiprocessing\nif __name__ == '__main__':\n    multiprocessing.get_context({method!r}).Pool(1).map(abs, [1])"
    (machine.home / "job.py").write_text(script)
    done, report = run(machine, "--require-gpu", [sys.executable, "job.py"])
    assert (done.returncode, report.codes) == (3, ["cpu-fallback"]) and "left" not in done.stderr


JOB = 7
pids, sizes = st.sampled_from([1, 5, JOB, 9, NOBODY]), st.none() | st.integers(0, 2000)
rows = st.lists(st.tuples(pids, sizes), max_size=3)
readings = st.builds(
    Reading,
    utilisation=st.none() | st.integers(0, 100),
    used_mib=sizes,
    processes=st.none() | rows,
    shares=st.none() | st.lists(st.tuples(pids, st.integers(0, 100)), max_size=3),
    graphics=rows,
    display_active=st.none() | st.booleans(),
    mps_servers=st.lists(st.just(9), max_size=1),
    mps_clients=rows,
)


@given(readings, st.none() | readings)
def test_any_reading_is_judged_and_a_jobs_own_work_always_counts(now, before):
    share = job_share(now, before, {JOB}, lambda pid: pid != NOBODY)
    assert share.utilisation is None or 0 <= share.utilisation <= 100
    assert (share.evidence == "none") == (share.utilisation is None)
    if own := [level for pid, level in now.shares or [] if pid == JOB and level]:
        assert share.utilisation == max(own)


def test_the_page_numbers_cards_as_nvidia_smi_does():
    point = Point(1, 1, 0, 1, [CardPoint(utilisation=50)])
    record = RunRecord(1, ["train"], "now", [CardTotal("T4", index=3)], [point], seconds=1)
    page = run_page(RunResult([], run=record))
    assert "GPU 3 T4" in page and "GPU 0" not in page
