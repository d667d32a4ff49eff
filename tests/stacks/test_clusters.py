"""A real Slurm, a real Ray and real all-reduces, in a network namespace with loopback only."""

import json
import os
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import namespace as namespaces
from tests.support import ray, slurm
from tests.support.environments import MODERN, Environment
from tests.support.fleet import NARROW_THIRD_CARD, assert_new_abilities, slow_card
from tests.support.machine import Machine
from tests.support.namespace import until
from tests.support.stacks import stack
from tests.support.training import bench, with_cupy, write_idx

pytestmark = pytest.mark.stacks
ONGPU = Path(sys.executable).with_name("ongpu")


class Client(Machine):
    """A machine whose commands run in the namespace."""

    def __init__(self, folder, namespace, env):
        super().__init__(folder, None)
        self.namespace = namespace
        self.set(**env)

    def run(self, *command, **options):
        return super().run(*self.namespace.inside(*command), **options)


@pytest.fixture(scope="module")
def short_folder():
    """For Ray's sockets. The namespace asks for it, so that it goes only after every process there."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture(scope="module")
def namespace(short_folder):
    if reason := namespaces.missing():
        pytest.skip(reason)
    with namespaces.Namespace() as made:
        yield made


@pytest.fixture(scope="module")
def cuda13(tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("cuda13") / "env").torch("13.0", MODERN, "2.14.1")


@pytest.fixture(scope="module")
def machines(tmp_path_factory, driver):
    def make(*names):
        return {name: Machine(tmp_path_factory.mktemp(name), driver) for name in names}

    return make


@pytest.fixture(scope="module")
def cluster(namespace, machines, tmp_path_factory):
    if reason := namespaces.missing(*slurm.PROGRAMS):
        pytest.skip(reason)
    nodes = machines("gpu1", "gpu2", "gpu3", "caged", "cpu", "dead", "drained", "hung", "sick")
    nodes["sick"].set(**NARROW_THIRD_CARD)
    for name in ("gpu1", "gpu2"):
        nodes[name].gpu("H100", "H100")
    nodes["gpu3"].gpu("H100", "H100", driver="535.104.05")
    nodes["caged"].gpu().pci("2330", "nvidia")  # as a cgroup shows it, though root is locked out of no file
    nodes["cpu"].gpu()
    made = slurm.Slurm(namespace, tmp_path_factory.mktemp("slurm"), {name: nodes[name].env for name in nodes}, ["cpu"])
    made.kill("dead")
    made.hang("hung")
    made.run("scontrol", "update", "NodeName=drained", "State=DRAIN", "Reason=bad fan")
    return made


@pytest.fixture
def login(cluster, namespace, tmp_path):
    # A login node's own setting must not count against the compute nodes.
    return Client(tmp_path, namespace, cluster.env | {"CUDA_VISIBLE_DEVICES": ""})


def by_host(report):
    return {row["host"]: [finding["code"] for finding in row["findings"]] or row["verdict"] for row in report["hosts"]}


@pytest.mark.ci
def test_slurm_names_the_odd_node_beside_dead_and_hung_ones(login, cuda13):
    report = login.doctor(cuda13, "--slurm", "--host-timeout", "10")
    assert by_host(report) == {
        "gpu1": "ready", "gpu2": "ready", "gpu3": ["driver-too-old"], "caged": "unknown", "cpu": ["no-gpu"],
        "dead": ["host-unreachable"], "drained": ["host-unreachable"], "hung": ["host-unreachable"],
        "sick": ["gpu-degraded"],
    }  # fmt: skip
    rows = {row["host"]: row for row in report["hosts"]}
    assert rows["cpu"]["verdict"] == "ready" and "bad fan" in json.dumps(rows["drained"])
    assert "H100" in rows["caged"]["gpus"][0]["name"]
    assert "gpu3 has driver 535, the others 580" in report["summary"]
    assert report["hosts"][0]["host"] == "gpu3" and report["groups"][-1]["hosts"] == ["gpu1", "gpu2"]


def test_slurm_partition_node_list_and_allocation(login, cuda13):
    assert by_host(login.doctor(cuda13, "--slurm", "--partition", "pair")) == {"gpu1": "ready", "gpu2": "ready"}
    done = login.ongpu("doctor", "--slurm", "--nodes", "gpu[3-4]")
    assert done.returncode == 2 and "no node gpu4" in done.stderr
    inside = login.run("salloc", "-w", "gpu2", ONGPU, "doctor", "--slurm", "--python", cuda13, "--json")
    assert by_host(json.loads(inside.stdout)) == {"gpu2": "ready"}


def last_job(cluster):
    return cluster.run("scontrol", "--oneliner", "--details", "show", "job").splitlines()[-1]


def test_a_job_has_the_sites_options_and_its_remedy_repeats_them(login, cluster, cuda13):
    site = ["--account", "lab", "--constraint", "gpu3&even", "--time", "0:07:00", "--mem", "1G", "--cpus-per-task", "2"]
    report = login.doctor(cuda13, "--slurm", *site, "--gres", "gpu:h100:1")
    assert by_host(report) == {"gpu3": ["driver-too-old"]}, report.text
    wanted = (
        "Account=lab Features=gpu3&even TimeLimit=00:07:00 MinMemoryNode=1G CPUs/Task=2 TresPerNode=gres:gpu:h100:1"
    )
    assert set(wanted.split()) <= set(last_job(cluster).split())
    (command,) = report["findings"][0]["remedy"]["commands"]
    assert command[command.index("--slurm") + 1 :] == [*site, "--gpus-per-node", "h100:1", "--nodes", "gpu3"]


def test_a_long_job_stays_within_its_partitions_limits(login, cluster, cuda13):
    where = ["--python", cuda13, "--slurm", "--partition", "short", "--nodes", "gpu1"]
    assert login.report("verify", *where)["trials"]
    assert {"TimeLimit=00:10:00", "MinMemoryNode=700M"} <= set(last_job(cluster).split())
    done = login.ongpu("verify", *where, "--time", "11")
    assert done.returncode == 2 and "over the limit of the partition `short`, 10:00" in done.stderr


def test_a_reservation_selects_its_nodes_even_for_maintenance(login, cluster, cuda13):
    reservation = ["ReservationName=repair", "StartTime=now", "Duration=5", "Users=root", "Nodes=gpu1", "Flags=MAINT"]
    cluster.run("scontrol", "create", "reservation", *reservation)
    try:
        assert by_host(login.doctor(cuda13, "--slurm", "--reservation", "repair")) == {"gpu1": "ready"}
        assert "no reservation `other`" in login.ongpu("doctor", "--slurm", "--reservation", "other").stderr
    finally:
        cluster.run("scontrol", "delete", "ReservationName=repair")


def test_another_jobs_variables_do_not_reach_ours(login, cuda13):
    verify = [ONGPU, "verify", "--slurm", "--python", cuda13, "--json", "--host-timeout", "20"]
    for gpus in (["--gpus=4"], ["--gpus-per-task=1", "--ntasks-per-node=2"]):
        inside = json.loads(login.run("salloc", "-N2", "-w", "gpu[1-2]", *gpus, *verify).stdout)
        assert [len(row.get("trials", ())) for row in inside["hosts"]] == [2, 2], inside["findings"]
    login.set(SLURM_GPUS=16, SLURM_LABELIO=1, SLURM_NTASKS_PER_NODE=8)
    assert by_host(login.doctor(cuda13, "--slurm", "--nodes", "gpu1")) == {"gpu1": "ready"}


def test_health_libraries_and_strict_through_slurm(login, tmp_path):
    assert_new_abilities(login, tmp_path, "--slurm", "--nodes", "sick")


def test_bench_names_the_slow_card_of_a_slurm_cluster(login, env):
    login.set(**slow_card("(os.getenv('SLURMD_NODENAME'), os.getenv('CUDA_VISIBLE_DEVICES')) == ('gpu2', '1')"))
    options = ["--python", with_cupy(env), "--data", write_idx(login.home / "digits"), "--device", "gpu", "--quick"]
    report = bench(login, *options, "--slurm", "--partition", "pair")
    assert len(report["runs"]) == 4 and report["summary"].endswith("gpu2's GPU 1 is slower than its like")


def test_verify_runs_on_the_gpus_that_slurm_gave(login, cuda13):
    def tried(*options):
        report = login.report("verify", "--python", cuda13, "--slurm", "--nodes", "gpu1", *options)
        return [trial["device"] for trial in report["trials"]]

    assert (tried(), tried("--gpus-per-node", "1")) == (["gpu:0", "gpu:1"], ["gpu:0"])


def test_a_busy_slurm_node_is_left_with_no_job_in_the_queue(login, cluster, cuda13):
    job = cluster.run("sbatch", "--parsable", "-w", "gpu2", "--exclusive", "-o", os.devnull, "--wrap", "/bin/sleep 60")
    until(lambda: cluster.run("squeue", "-h", "-w", "gpu2", "-o", "%T").split() == ["RUNNING"])
    report = login.doctor(cuda13, "--slurm", "--nodes", "gpu2", "--host-timeout", "2")
    waiting = cluster.run("squeue", "-h", "-t", "PENDING")
    cluster.run("scancel", job.strip())
    assert "was not free in time" in report.text and not waiting


def test_all_reduce_across_nodes_under_srun(login):
    verify = [ONGPU, "verify", "--collective", "--device", "cpu", "--python", stack("torch-cpu"), "--json"]
    done = login.set(GLOO_SOCKET_IFNAME="lo").run("srun", "-N2", "-w", "gpu[1-2]", *verify)
    record = json.loads(done.stdout)["collective"]
    assert (done.returncode, record["passed"], record["ranks"], len(record["tasks"])) == (0, True, 2, 2)


@pytest.fixture(scope="module")
def head(namespace, machines, short_folder):
    nodes = machines("head", "worker", "dead", "hung")
    nodes["head"].set(**NARROW_THIRD_CARD)
    nodes["worker"].gpu("T4", driver="535.104.05")
    made = ray.Ray(namespace, stack("ray"), short_folder, {name: nodes[name].env for name in nodes})
    (dead := made.raylet("dead")).terminate()
    dead.wait(30)
    made.raylet("hung").suspend()
    return made


def test_ray_names_the_odd_node_beside_dead_and_hung_ones(head, namespace, tmp_path, cuda13):
    report = Client(tmp_path, namespace, head.env).doctor(cuda13, "--ray", ray.ADDRESS, "--host-timeout", "12")
    assert by_host(report) == {
        "head": ["gpu-degraded"], "worker": ["driver-too-old"], "dead": ["host-unreachable"], "hung": ["host-unreachable"],
    }  # fmt: skip
    summaries = {row["host"]: row["findings"][0]["summary"] for row in report["hosts"] if row["findings"]}
    assert "is dead" in summaries["dead"] and "did not answer in 12 s" in summaries["hung"]


def test_health_libraries_and_strict_through_ray(head, namespace, tmp_path):
    assert_new_abilities(Client(tmp_path, namespace, head.env), tmp_path, "--ray", ray.ADDRESS, "--nodes", "head")


def test_bench_gets_rays_gpu(head, namespace, tmp_path, env):
    options = ["--python", with_cupy(env), "--data", write_idx(tmp_path / "digits"), "--device", "gpu", "--epochs", "1"]
    report = bench(Client(tmp_path, namespace, head.env), *options, "--ray", ray.ADDRESS, "--nodes", "head")
    assert [run["device"] for run in report["runs"]] == ["gpu:0"]


def test_ray_client_examines_the_workers_own_python(head, namespace, tmp_path):
    report = Client(tmp_path, namespace, head.env).report("doctor", "--ray", ray.CLIENT, "--nodes", "worker")
    assert report.codes == ["framework-missing"], report.text
    assert report["python"]["path"].startswith(str(stack("ray"))) and report["gpus"][0]["name"] == "Tesla T4"


def test_verify_waits_for_rays_gpu_and_doctor_does_not(head, namespace, tmp_path, cuda13):
    client, where = Client(tmp_path, namespace, head.env), ["--ray", ray.ADDRESS, "--nodes", "head", "--python", cuda13]
    assert [trial["device"] for trial in client.report("verify", *where)["trials"]] == ["gpu:0"]
    hold = "import ray, time; ray.init('auto'); ray.get(ray.util.placement_group([{'GPU': 1, 'node:__internal_head__': 0.01}]).ready()); print('held', flush=True); time.sleep(99)"
    holder = namespace.start("python", "-c", hold, env=client.env, log=tmp_path / "log")
    until(lambda: "held" in (tmp_path / "log").read_text(), lambda: [tmp_path / "log"])
    busy, looked = client.report("verify", *where, "--host-timeout", "5"), client.report("doctor", *where)
    holder()[0].terminate()
    assert "was not free in time" in busy.text and looked["verdict"] == "ready"


def test_a_ray_head_that_is_not_there(namespace, tmp_path):
    client = Client(tmp_path, namespace, {"PATH": f"{stack('ray')}/bin", "RAY_TMPDIR": tmp_path})
    assert client.report("doctor", "--ray", "127.0.0.1:1", "--host-timeout", "3").codes == ["host-unreachable"]


# Runs in every Python on PYTHONPATH, and spoils the all-reduce of the collective's second rank.
SABOTAGE = """
import os, signal, sys, time
if sys.argv[0].endswith("collective.py"):
    import torch.distributed as dist
    real = dist.all_reduce
    def all_reduce(values):
        if dist.get_rank() == 1:
            exec(os.environ["SABOTAGE"])
        real(values)
    dist.all_reduce = all_reduce
"""


@pytest.fixture
def collective(namespace, tmp_path):
    client = Client(tmp_path, namespace, {"PYTHONPATH": tmp_path, "GLOO_SOCKET_IFNAME": "lo"})
    (tmp_path / "sitecustomize.py").write_text(SABOTAGE)
    return client.set(VIRTUAL_ENV=stack("torch-cpu"), SABOTAGE="")


@pytest.mark.ci
def test_two_gloo_processes_sum_rightly(collective):
    report = collective.report("verify", "--collective")
    record = report["collective"]
    assert (report.codes, record["backend"], record["ranks"], record["passed"]) == (["no-gpu?"], "gloo", 2, True)
    assert record["bus_gb_per_s"] == pytest.approx(record["bytes"] / record["seconds"] / 1e9)


@pytest.mark.parametrize(
    ("sabotage", "code", "words"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", "nccl-failure", "Rank 1 was killed by signal 9"),
        ("values[100] += 1", "wrong-results", "a wrong sum"),
    ],
)
@pytest.mark.ci
def test_a_rank_that_dies_or_miscounts_is_a_finding(collective, sabotage, code, words):
    report = collective.set(SABOTAGE=sabotage).report("verify", "--collective", "--device", "cpu")
    assert report.codes == [code] and words in report.text


def test_under_torchrun_a_dead_rank_ends_in_one_report(collective):
    torchrun = [stack("torch-cpu") / "bin/python", "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    command = [*torchrun, "--master-addr=127.0.0.1", ONGPU, "verify", "--collective", "--device", "cpu", "--json"]
    done = collective.set(SABOTAGE="os.kill(os.getpid(), signal.SIGKILL)").run(*command)
    document = json.loads(done.stdout)
    assert (document["verdict"], document["collective"]["ranks"]) == ("problem", 2)
    assert "Rank 1 was killed by signal 9" in done.stderr
