"""ongpu on Windows, under Wine, drives a Linux host behind a real sshd."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ongpu.remote import wheels
from tests.support.environments import Environment, toolkit
from tests.support.namespace import until
from tests.support.wine.cache import cached
from tests.support.wine.environments import CHECKOUT, SOURCE_LINK
from tests.support.wine.ssh import relayed_ssh

pytestmark = pytest.mark.stacks


def linux_wheels():
    """What the package index would give for the host."""
    pins = [f"{name}=={version}" for name, version in wheels.versions(("setup",))]
    download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary=:all:", *pins, "--dest"]
    return cached("linux-wheels", pins, lambda folder: subprocess.run([*download, folder], check=True))


@pytest.fixture
def logins(windows, sshd):
    """The laptop has no GPU, and its ongpu is from a checkout in which git has put Windows' line ends."""
    source = windows.drive_c / SOURCE_LINK
    source.unlink()
    shutil.copytree(CHECKOUT / "src", source, ignore=shutil.ignore_patterns("__pycache__"))
    for file in (file for pattern in ("*.sh", "*.py", "*.toml") for file in source.rglob(pattern)):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    with relayed_ssh(windows.no_driver().offline(linux_wheels()), sshd) as made:
        yield made


def test_doctor_snapshot_verify_and_fix(windows, logins, add_host):
    host = add_host("gpu-1", "M60", version="418.87")
    env = Environment(host.home / "envs/it's é").tensorflow()
    toolkit(host.root / "usr/local/cuda-10.0/lib64", "10.0")
    (windows.home / "hosts.txt").write_bytes("gpu-1:8\r\n".encode("utf-16"))
    where = ["--hosts", "~/hosts.txt", "--python", "~/envs/it's é"]
    report = windows.report("doctor", *where)
    assert report.codes == host.doctor(env).codes == ["cuda-library-missing"], report.text
    assert not any("Control" in word for login in logins for word in login[:-1])  # Windows' OpenSSH cannot share
    assert windows.ongpu("snapshot", *where, "-o", "gpu-1.json").returncode == 0
    assert windows.report("doctor", "--from", "gpu-1.json").codes == report.codes
    assert windows.report("verify", *where)["verdict"] == "problem"
    fixed = windows.report("fix", *where, "--yes")
    assert fixed["verdict"] == host.doctor(env)["verdict"] == "ready", fixed.text
    (uv,) = Path(host.env["XDG_CACHE_HOME"]).glob("ongpu/remote/*/bin/uv")
    assert subprocess.check_output([uv, "--version"]).startswith(b"uv ")


def test_ctrl_c_ends_a_wait_for_a_hung_host(windows, logins, sshd):
    sshd.add_hung("hung")
    console = windows.in_console(*windows.program, "doctor", "--host", "hung", "--host-timeout", "600")
    until(lambda: logins)
    console.ctrl_c()
    assert console.wait() != 0 and "Traceback" not in console.text
