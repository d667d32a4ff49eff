"""What srun is told, on a scripted site. tests/stacks/test_clusters.py has a real one."""

import math
import os

import pytest
from click.testing import CliRunner

from ongpu.cli import main
from ongpu.model.errors import InputError
from ongpu.model.findings import Finding, Remedy, Report
from ongpu.model.fleet import GpuRequest, Selection, SlurmJob
from ongpu.remote import slurm
from ongpu.remote.connection_errors import unreachable
from ongpu.remote.node import BRIEF, TRAINING
from ongpu.remote.remedies import from_here
from ongpu.remote.slurm_options import minutes
from ongpu.remote.slurm_site import SlurmSite, gpu_types
from ongpu.remote.transport import HostError


@pytest.fixture
def site(monkeypatch):
    """What each question is answered with, by its last word."""
    rows = [
        "a|gpu*|idle|gpu:a100:4(S:0-1),gpu:t4:1|512000|64|1-00:00:00|ib,fast|none",
        "b|debug|idle|gpu:2|64000|8|30:00|ib|none",
        "c|debug|idle|(null)|1|8|infinite|(null)|none",
    ]
    answers = {
        "sinfo": rows,
        "config": [],
        "partition": ["PartitionName=debug MaxMemPerCPU=1000", "PartitionName=gpu MaxMemPerNode=UNLIMITED"],
    }
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(SlurmSite, "_ask", lambda _, argv: answers["sinfo" if argv[0] == "sinfo" else argv[-1]])
    return answers


def options(size=TRAINING, gpus=None, **selected):
    found = slurm.nodes(Selection(slurm=True, **selected), gpus, size)
    return {node.host: " ".join(node.transport.options) for node in found}


def test_defaults_stay_within_each_partitions_limits(site):
    assert options() == {
        "a": "--partition=gpu --time=120 --mem=16384 --gres=gpu:5",
        "b": "--partition=debug --time=30 --mem=4000 --gres=gpu:2",
        "c": "--partition=debug --time=120",
    }
    site["config"] = ["MaxMemPerNode           = 9000"]
    assert "--mem=9000" in options()["a"] and "--mem=4000" in options()["b"]


def test_a_users_own_variables_outrank_the_defaults_of_a_long_job(site, monkeypatch):
    monkeypatch.setenv("SLURM_TIMELIMIT", "5:00:00")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "4G")
    assert options(gpus=0)["a"] == "--partition=gpu"
    assert options(BRIEF, 0)["a"] == "--partition=gpu --time=2 --mem=512"


def test_a_type_and_a_constraint_select_nodes(site):
    assert options(BRIEF, 8, gpus_per_node=GpuRequest(8, "a100")) == {
        "a": "--partition=gpu --time=2 --mem=512 --gres=gpu:a100:4"
    }
    for constraint, names in {"ib": "ab", "ib&fast": "a", "fast|slow": "a", "[ib|x]": "abc"}.items():
        assert list(options(job=SlurmJob(constraint=constraint))) == list(names)
    with pytest.raises(InputError, match="no nodes with GPUs of the type `h100`"):
        options(gpus_per_node=GpuRequest(1, "h100"))


@pytest.mark.parametrize(("version", "overlap"), [("slurm 20.02.7", ""), ("slurm-wlm 20.11.4", "--overlap ")])
def test_a_step_overlaps_only_where_slurm_knows_how(site, monkeypatch, version, overlap):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_JOB_NODELIST", "a")
    held = "  Nodes=a CPU_IDs=0 Mem=0 GRES=gpu:a100:{}(IDX:0-2)"
    site |= {"--version": [version], "7": ["JobId=7 ArrayJobId=7", held.format(3), "JobId=8", held.format(1)]}
    assert options(job=SlurmJob(account="lab"))["a"] == f"{overlap}--mem=0 --gres=gpu:3"


def test_sruns_forms_of_a_time():
    forms = ["90", "1:01", "2:00:00", "1-2", "1-0:30", "0-1:01:01", "0", "infinite"]
    assert list(map(minutes, forms)) == [90, 2, 120, 1560, 1470, 62, math.inf, math.inf]


@pytest.mark.parametrize(("text", "count"), [("(null)", 0), ("gpu:8(S:0,1)", 8), ("gpu:a100:4,gpu:t4:2,shard:9", 6)])
def test_slurms_count_of_gpus(text, count):
    assert gpu_types(text).total() == count


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--account lab", "--account needs --slurm"),
        ("--ray auto --mem 1G", "--mem needs --slurm"),
        ("--slurm --time 2h", "HH:MM:SS"),
        ("--slurm --mem 1.5G", "whole number"),
        ("--slurm --qos=", "cannot be empty"),
        ("--slurm --partition ,", "cannot be empty"),
        ("--slurm --gpus-per-node a100", "a100:2"),
        ("--ray auto --gres gpu:a100", "type of GPU"),
    ],
)
def test_a_wrong_option_says_what_is_wanted(arguments, words):
    result = CliRunner().invoke(main, ["doctor", *arguments.split()])
    assert result.exit_code == 2 and words in result.output


def test_a_by_hand_remedy_keeps_the_sites_options():
    selection = Selection(slurm=True, partition="p", gpus_per_node=GpuRequest(1, "t4"), job=SlurmJob("lab", "high"))
    report = from_here(Report([Finding("no-gpu", "error", "", [], Remedy("", [["pip"]]))]), ["a"], selection)
    (command,) = report.findings[0].remedy.commands
    assert " ".join(command) == "srun --partition=p --account=lab --qos=high --gres=gpu:t4:1 --nodelist=a --pty pip"


@pytest.mark.parametrize(
    ("said", "option"),
    [
        ("slurmstepd: error: *** STEP 5.0 ON a CANCELLED AT 2025-01-01T00:00:00 DUE TO TIME LIMIT ***", "--time"),
        ("srun: error: a: task 0: Out Of Memory", "--mem"),
    ],
)
def test_a_job_that_slurm_ended_names_the_option(said, option):
    assert unreachable(HostError("gave no answer", said)).findings[0].remedy.text == f"Ask for more with `{option}`."
