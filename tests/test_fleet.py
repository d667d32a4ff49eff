"""Naming hosts, checking what they send, and grouping them. No connection is made."""

import contextlib
import io
import json
import sys
from unittest.mock import Mock

import msgspec
import pytest
from click import unstyle

from ongpu.diagnosis import diagnose
from ongpu.model.findings import Finding, Remedy, Report
from ongpu.model.fleet import HostAnswer, HostReport, Selection
from ongpu.model.snapshot import Answer as DriverAnswer
from ongpu.model.snapshot import Driver, PciCard
from ongpu.probe.machine import assuming
from ongpu.remote import bootstrap, hidden_gpus, ray
from ongpu.remote.fleet import combined
from ongpu.remote.hostlist import names_in
from ongpu.remote.node import Node
from ongpu.remote.remedies import from_here
from ongpu.remote.tasks import CommandTask, SnapshotTask
from ongpu.render.fleet import fleet_text, folded
from ongpu.render.text import command_line
from ongpu.store import load
from ongpu.workflows.hosts import ask_nodes
from tests.support.binaries import FIXTURES

STORED = FIXTURES / "snapshot-v1-story-1.json"
SNAPSHOT = load(io.BytesIO(STORED.read_bytes()), "stored")[0].snapshot


def test_folded_names_read_back():
    names = [
        f"{start}{number}{end}"
        for start, end in (("a", ""), ("b-", ".x"))
        for number in ["8", "9", "10", "09", "010", "011", "0"]
    ]
    names += ["a", "c", "10.0.0.1", "10.0.0.2", "10.0.0.3"]
    assert sorted(names_in(folded(names))) == sorted(names)


class Scripted:
    """A host that says this, a few bytes at a time."""

    host = "gpu-1"

    def __init__(self, *lines):
        self.data = b"".join(b"\nongpu-remote:" + line + b"\n" for line in lines)

    def start(self, command, feed, tell):
        for start in range(0, len(self.data), 50):
            tell(("out", self.data[start : start + 50]))
        tell(("end", 0))
        return contextlib.nullcontext()


def answer_of(task, *lines):
    return ask_nodes(Selection(), [[Node(Scripted(*lines))]], task, Mock())[0]


def rendered(answers, selection):
    result = combined(answers, selection)
    return result.to_dict(), fleet_text(result)


GOOD = b'report {"schema": 1, "findings": []}'


@pytest.mark.parametrize(
    "lines",
    [
        [b"report []"],
        [b"report {}"],
        [b'report {"schema": 2, "findings": []}'],
        [b'report {"findings": [{"code": "made-up", "severity": "error", "summary": ""}]}'],
        [b'report {"findings": [], "gpus": 3}'],
        [b"report " + b"[" * 5000],
        [b'report {"findings": [], "x": "\xff"}'],
        [GOOD, b'file {"name": "../outside", "data": ""}'],
        [GOOD, b'file {"name": "/etc/x", "data": ""}'],
        [GOOD, b'file {"name": "C:x", "data": ""}'],
        [b"lacks Linux 3.11-../../x-2.36"],
    ],
)
def test_an_answer_that_is_not_valid_is_a_finding(lines):
    answer = answer_of(CommandTask("verify", [], "verify-failed"), *lines, b"code 0", b"end null")
    assert [finding.code for finding in answer.report.findings] == ["host-unreachable"] and not answer.files


@pytest.mark.parametrize("data", [b"", b"{}", msgspec.json.encode(SNAPSHOT)[:-9], b'{"version": 1, "host": 3}'])
def test_a_snapshot_that_is_not_valid_is_a_finding(data):
    assert answer_of(SnapshotTask(None, diagnose), b"snapshot " + data).report.errors[0].code == "host-unreachable"


def test_a_host_decides_neither_its_verdict_nor_its_name_nor_the_terminal():
    finding = {"code": "no-gpu", "severity": "error", "summary": "a\x1b]0;title\x07\x1b[2Jb"}
    sent = json.dumps({"verdict": "ready", "host": "other", "findings": [finding]}).encode()
    answer = answer_of(CommandTask("verify", [], "verify-failed"), b"report " + sent, b"code 0", b"end null")
    report, text = rendered([answer, HostAnswer("gpu-2", Report())], None)
    assert [(row["host"], row["verdict"]) for row in report["hosts"]] == [
        ("gpu-1", "problem"),
        ("gpu-2", "ready"),
    ]
    assert not {"\x1b", "\x07"} & set(unstyle(text)) and "\x1b[2J" not in text


def test_a_hosts_refusal_is_its_finding():
    said = [b'said "error: from an installer"', b'refused {"message": "it is locked", "hint": "Wait."}']
    (finding,) = answer_of(CommandTask("fix", [], "install-failed"), *said, b"code 2", b"end null").report.findings
    assert (finding.code, finding.summary, finding.remedy.text) == ("install-failed", "It is locked", "Wait.")


@pytest.mark.parametrize(("before", "logins"), [(b"", 2), (b"me@jump: Permission denied (publickey).\n", 1)])
def test_a_busy_sshd_is_tried_again_and_a_refusal_is_not(before, logins, monkeypatch):
    class Busy(Scripted):
        logins = 0

        def start(self, command, feed, tell):
            self.logins += 1
            if self.logins == 1:
                tell(("err", before + b"kex_exchange_identification: Connection closed by remote host"))
                tell(("end", 255))
            return super().start(command, feed, tell)

    monkeypatch.setattr("time.sleep", lambda _: None)
    bootstrap.launch(host := Busy(b"end"), (), [], b"", 5)
    assert host.logins == logins


def node_with(driver="580.65.06", gpus=8, torch="2.5.1"):
    keys = {"driver": {"version": driver}, "gpus": [{"name": "H100"}] * gpus}
    return HostReport(sent=keys | {"builds": [{"name": "torch", "version": torch}]})


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        ({"driver": "535.104.05"}, "gpu-17 has driver 535, the others 580"),
        ({"driver": "580.95.05"}, "gpu-17 has driver 580.95.05, the others 580.65.06"),
        ({"driver": None}, "gpu-17 has no driver, the others 580"),
        ({"gpus": 7}, "gpu-17 has 7 × H100, the others 8 × H100"),
        ({"torch": "2.4.0"}, "gpu-17 has torch 2.4.0, the others 2.5.1"),
    ],
)
def test_the_odd_node_is_named_and_comes_first(odd, words):
    answers = [HostAnswer(f"gpu-{number}", node_with(**odd if number == 17 else {})) for number in range(1, 65)]
    report, text = rendered(answers, Selection(slurm=True))
    assert unstyle(text).split("\n\n")[:2] == [f"64 nodes ready; {words}", "gpu-17"]
    assert "gpu-[1-16,18-64] (63 alike)" in text and report["hosts"][0]["host"] == "gpu-17"


@pytest.mark.parametrize(
    ("selection", "fix", "by_hand"),
    [
        (Selection(["a"]), "ongpu fix --host a", "ssh -t a pip 'x<2'"),
        (Selection(slurm=True), "ongpu fix --slurm --nodes a", "srun --nodelist=a --pty pip x<2"),
        (Selection(ray="auto"), "ongpu fix --ray auto --nodes a", "pip x<2"),
    ],
)
def test_remedies_lead_to_the_host(selection, fix, by_hand):
    remedy = Remedy("Fix.", [["ongpu", "fix"]], Remedy("Install.", [["pip", "x<2"]]))
    moved = from_here(Report([Finding("no-gpu", "error", "", [], remedy)]), ["a"], selection).findings[0].remedy
    assert [" ".join(one.commands[0]) for one in (moved, moved.by_hand)] == [fix, by_hand]
    assert moved.by_hand.text == "On a: Install."


@pytest.mark.parametrize("selection", [Selection(["a"]), Selection(slurm=True)])
def test_a_remedy_that_sets_a_variable_is_typed_in_a_shell_there(selection):
    commands = [["pip", "install", "x"], ["export", "LD_LIBRARY_PATH=/x/lib"]]
    report = Report([Finding("no-gpu", "error", "", [], Remedy("Install.", commands))])
    assert from_here(report, ["a"], selection).findings[0].remedy == Remedy("On a: Install.", commands)


def test_a_hosts_further_keys_pass_through_unchanged():
    further = {"later": {"a": [1, None]}, "sent": 3, "findings_seen": []}
    sent = json.dumps({"findings": [], **further}).encode()
    answer = answer_of(CommandTask("verify", [], "verify-failed"), b"report " + sent, b"code 0", b"end null")
    document = combined([answer], None).to_dict()
    assert further.items() <= document.items() and further.items() <= document["hosts"][0].items()


def test_cards_behind_a_schedulers_cgroup_are_judged_and_not_called_hidden():
    host = msgspec.structs.replace(
        SNAPSHOT.host, pci=[PciCard("13f2", "nvidia")], module_version="418.87", locked_devices=["/dev/nvidia0"]
    )
    driver = Driver("418.87", None, DriverAnswer("failed", 100), DriverAnswer("ok"))
    caged = msgspec.structs.replace(SNAPSHOT, host=host, driver=driver)
    node = Node(Scripted(), "Slurm", gpus=1)

    def codes(snapshot):
        return [finding.code for finding in diagnose(snapshot).findings], diagnose(snapshot).unknown

    assert codes(hidden_gpus.with_pci_cards(caged, node)) == codes(assuming(SNAPSHOT, ["m60"], "418.87"))
    assert codes(hidden_gpus.with_pci_cards(caged, node._replace(given=True)))[0][0] == "gpu-busy"


def test_verify_without_a_gpu_from_the_scheduler_is_unknown():
    report = Report([Finding("gpu-hidden", "error", "")])
    assert hidden_gpus.without_scheduler_faults(report, Node(Scripted(), "Ray"), False).verdict == "unknown"
    assert hidden_gpus.without_scheduler_faults(report, Node(Scripted()), False).verdict == "problem"


def test_a_ray_without_its_client_says_what_to_install(tmp_path, monkeypatch):
    (tmp_path / "ray.py").write_text("raise ValueError('Ray Client requires pip package `ray[client]`.')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(ray, "_python_with_ray", lambda: sys.executable)
    with ray.nodes("ray://127.0.0.1:1", [], 0, 30) as (head,):
        assert "needs `ray[client]`" in head.settled.findings[0].remedy.text


def test_rays_past_nodes_count_only_if_they_were_lost():
    rows = [("a", "1", True, 0), ("a", "1", False, 2), ("idle", "2", False, 4), ("lost", "3", False, 2)]
    members = [ray.RayMember(f"id{name}", name, f"10.0.0.{last}", alive, 1, death) for name, last, alive, death in rows]
    assert {name: member.alive for name, member in ray.by_name(members).items()} == {"a": True, "lost": False}


def test_a_command_for_the_hosts_shell_is_quoted_so_that_windows_shells_pass_it_on():
    remedy = Remedy("Install.", [["pip", "install", "x<2"]])
    moved = from_here(Report([Finding("no-gpu", "error", "", [], remedy)]), ["a"], Selection(["a"])).findings[0]
    assert command_line(moved.remedy.commands[0]) == "ssh -t a pip install \"'x<2'\""
