"""Hosts behind a real sshd that take time: one hangs, or needs an extra, other wheels or a Python brought to it."""

import ctypes.util
import json
import os
import sys
from pathlib import Path

import pytest

from tests.support.environments import CU124, MODERN, Environment, toolkit
from tests.support.fleet import NARROW_THIRD_CARD, assert_new_abilities, with_xgboost
from tests.support.sshd import CHATTY, tools
from tests.support.stacks import stack
from tests.support.training import bench, write_idx
from tests.support.wheels import torch_wheel, tree, wheel

pytestmark = pytest.mark.stacks


@pytest.fixture
def online(client):
    """With this user's settings for the registries."""
    kept = {name: client.variables[name] for name in ("XDG_CACHE_HOME",)}
    cache = os.path.expanduser("~/.cache")
    return client.online().set(UV_CACHE_DIR=f"{cache}/uv", RATTLER_CACHE_DIR=f"{cache}/rattler/cache", **kept)


@pytest.mark.ci
def test_a_fleet_with_an_odd_a_dead_and_a_hung_host(client, sshd, add_host, tmp_path):
    env = Environment(tmp_path / "it's $(an) env").torch("13.0", MODERN, "2.14.1")
    first = add_host("gpu-1", profile=CHATTY)
    add_host("gpu-2")
    odd = add_host("gpu-17", version="535.104.05")
    sshd.add_dead("dead")
    sshd.add_hung("hung")
    (client.home / "hosts").write_bytes("# rack 1\r\ngpu-[1-2]\r\ngpu-17 slots=8\r\ndead\r\n".encode("utf-16"))
    report = client.doctor(env, "--hosts", "hosts", "--host", "hung", "--host", "gpu-1", "--host-timeout", "8")
    assert report["summary"] == "2 hosts ready, 2 unreachable, 1 with a problem; gpu-17 has driver 535, the others 580"
    assert [group["hosts"] for group in report["groups"]] == [["gpu-17"], ["hung"], ["dead"], ["gpu-1", "gpu-2"]]
    assert report.codes == ["driver-too-old", "host-unreachable", "host-unreachable"]
    assert "Connection refused" in json.dumps(report["hosts"][2])
    local = odd.doctor(env)["findings"][0]
    there = report["hosts"][0]["findings"][0]
    assert (there["summary"], there["evidence"]) == (local["summary"], local["evidence"])
    assert there["remedy"]["commands"] == [[*local["remedy"]["commands"][0], "--host", "gpu-17"]]
    assert not list(first.home.iterdir())


def test_health_libraries_and_strict_through_ssh(client, add_host, tmp_path):
    add_host("gpu-1", **NARROW_THIRD_CARD)
    assert_new_abilities(client, tmp_path, "--host", "gpu-1")


def test_a_saved_fleet_still_names_its_odd_card_and_judges_its_libraries(client, add_host, tmp_path):
    for name, celsius in (("gpu-1", 33), ("gpu-2", 71), ("gpu-3", 36)):
        add_host(name, SIM_GPU0=f"celsius={celsius}")
    add_host("gpu-4", **NARROW_THIRD_CARD)
    env = with_xgboost(Environment(tmp_path / "env"))
    assert client.ongpu("snapshot", "--host", "gpu-[1-4]", "--python", env, "-o", "all.json").returncode == 0
    report = client.report("doctor", "--from", "all.json")
    assert [(card["host"], card["how"]) for card in report["odd_cards"]] == [("gpu-4", "narrower"), ("gpu-2", "hotter")]
    assert {build["name"] for host in report["hosts"] for build in host["builds"]} == {"xgboost"}
    shared = client.ongpu("doctor", "--from", "all.json", "--markdown", "--strict")
    assert shared.returncode == 1 and "'s GPU 0 is hotter than its like" in shared.stdout
    assert "gpu-2" not in shared.stdout


def test_a_python_is_brought_and_the_hosts_own_is_examined(online, add_host, tmp_path):
    old = stack("python-3.6") / "bin/python"
    add_host("old", PATH=tools(tmp_path / "old-bin", python3=old))
    report = online.report("doctor", "--host", "old")
    assert (report["python"]["version"][:3], report.codes) == ("3.6", ["framework-missing"])
    assert report["driver"]["version"] == "580.65.06"


def test_another_python_gets_its_own_wheels(online, add_host, tmp_path, healthy):
    other = stack("python-3.13" if sys.version_info[:2] == (3, 10) else "python-3.10") / "bin/python"
    add_host("other", PATH=tools(tmp_path / "other-bin", python3=other))
    assert online.doctor(healthy, "--host", "other")["verdict"] == "ready"


@pytest.mark.ci
def test_fix_asks_once_mends_a_shared_folder_once_and_undoes_it_once(client, add_host, env):
    for name in ("a", "b"):
        host = add_host(name, "M60", version="418.87", ONGPU_SYSROOT=client.root)
    toolkit(client.root / "usr/local/cuda-10.0/lib64", "10.0")
    before, fix = tree(env.tensorflow().prefix), ["fix", "--host", "a,b", "--python", env]
    declined = client.ongpu(*fix, input="n\n")
    assert declined.returncode == 1 and tree(env.prefix) == before
    assert declined.stderr.count("this fix") == 1 and "Go ahead on a and b?" in declined.stderr
    assert client.report(*fix, "--yes")["summary"] == "2 hosts ready" and host.doctor(env)["verdict"] == "ready"
    assert [row["undone"] for row in client.report(*fix, "--undo", "--yes")["hosts"]] == [True, True]
    assert tree(env.prefix) == before


def test_setup_takes_its_requirements_along_and_plans_for_each_host(client, add_host, tmp_path):
    wheels = tmp_path / "wheels"
    torch_wheel(wheels, "2.5.1", "12.4", CU124)
    for name, version in (("pip", "24"), ("helper", "1"), ("helper", "2")):
        wheel(wheels, name, version)
    offline = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": wheels, "UV_OFFLINE": 1}
    fits, too_new = add_host("fits", **offline), add_host("too-new", "5090", **offline)
    for name, text in (("r.txt", "torch==2.5.1\n-r more.txt"), ("more.txt", "helper\n-c c.txt"), ("c.txt", "helper<2")):
        (client.home / name).write_text(text)
    setup = ["setup", "-r", "r.txt", "--env", "~/my env", "--host", "fits,too-new", "--no-verify"]
    report = client.report(*setup, "--yes")
    assert {row["host"]: row["verdict"] for row in report["hosts"]} == {"fits": "ready", "too-new": "problem"}, (
        report.text
    )
    assert list(fits.home.glob("my env/lib/*/site-packages/helper-1.dist-info"))
    assert not (too_new.home / "my env").exists()
    assert "torch==2.5.1" in client.ongpu("setup", "torch==2.5.1", "--host", "fits", "--emit", "requirements").stdout


def test_a_driver_is_installed_on_a_host_only_after_asking(client, add_host, tmp_path):
    if ctypes.util.find_library("cuda"):
        pytest.skip("this machine has a real driver, which cannot be hidden")
    (tmp_path / "installer").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/ran\n')
    (tmp_path / "installer").chmod(0o755)
    stand_ins = {"apt-get": tmp_path / "installer", "sudo": tmp_path / "installer", "python3": sys.executable}
    host = add_host("bare", PATH=tools(tmp_path / "bin", **stand_ins), LD_LIBRARY_PATH="", PIP_NO_INDEX=1, UV_OFFLINE=1)
    host.pci("1b06")
    setup = ["setup", "torch", "--system", "--host", "bare"]
    assert "As root" in client.ongpu(*setup, input="n\n").stderr and not (tmp_path / "ran").exists()
    assert "Reboot" in client.report(*setup, "--yes").text and "nvidia-driver-580" in (tmp_path / "ran").read_text()


def test_bench_takes_its_data_along_and_the_records_come_back(client, sshd, add_host, env):
    host = add_host("gpu-1", OMP_NUM_THREADS=1)
    sshd.add_dead("dead")
    options = ["--python", env, "--data", write_idx(client.home / "my digits"), "--epochs", "1", "--device", "cpu"]
    report = bench(client, *options, "--host", "gpu-1,dead", "--out", "out", code=1)
    assert report.codes == ["host-unreachable"] and [run["host"] for run in report["runs"]] == ["gpu-1"]
    folder = client.home / "out/gpu-1"
    assert (folder / "report.html").exists() and list(folder.glob("tensorboard/*/events.*"))
    assert [row["machine"] for row in client.report("compare", "out")["rows"]] == ["gpu-1"]
    assert not list(host.home.iterdir()) and not list(Path(host.env["XDG_CACHE_HOME"]).glob("ongpu/remote/job.*"))
