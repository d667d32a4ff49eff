"""Reaching a host through a real sshd, and putting ongpu there."""

import importlib.metadata
import json
import re
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import ongpu
from ongpu.model.errors import InputError
from ongpu.remote import bootstrap, wheels
from ongpu.remote.ssh import Ssh, shell_line
from ongpu.remote.transport import HostError
from tests.support.sshd import tools

AWKWARD = [
    "",
    "a b",
    "it's",
    '"',
    "$(touch x)",
    "`id`",
    "!!",
    "\\",
    "\\'",
    "a\nb\n",
    "\\n",
    "*",
    "~",
    "%s",
    "=ls",
    "é;",
]


@pytest.mark.parametrize("shell", ["sh", "bash", "zsh", "tcsh", "fish"])
@pytest.mark.parametrize("words", [AWKWARD, [word for word in AWKWARD if "\n" not in word]], ids=["lines", "line"])
def test_arguments_stay_text_in_any_login_shell(shell, words, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    line = shell_line([sys.executable, "-Sc", "import json, sys; print(json.dumps(sys.argv[1:]))", *words])
    env = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
    assert json.loads(subprocess.check_output([shell, "-c", line], cwd=tmp_path, env=env)) == words


def test_no_backslash_is_one_that_git_for_windows_ssh_would_take_for_an_escape():
    assert not re.search(r"""\\[\\"']""", shell_line(AWKWARD) + shell_line(['{"a": "\\""}']))


@pytest.mark.parametrize("name", ["-oProxyCommand=x", "me@-x", "a;b", "$(x)", "a b", "a\nb", ""])
def test_what_is_no_host_name_is_refused(name):
    with pytest.raises(InputError, match="not a host name"):
        Ssh(name)


def test_hosts_that_share_a_home_get_one_private_copy(sshd, tmp_path):
    home = tmp_path / "it's a home"
    for name in "abc":
        sshd.add(name, {"HOME": home})
    with ThreadPoolExecutor() as pool:
        starts = list(pool.map(lambda name: bootstrap.install(Ssh(name, sshd.options)), "abc"))
    cache = home / ".cache/ongpu/remote"
    assert [str(path) for path in cache.iterdir()] == list({start[-2] for start in starts})
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700 and [path.name for path in home.iterdir()] == [".cache"]
    before = sshd.logins("a")
    assert bootstrap.install(Ssh("a", sshd.options)) == starts[0] and sshd.logins("a") == before + 1
    assert b"ongpu, version" in subprocess.check_output(Ssh("a", sshd.options).argv([*starts[0], "--version"]))


def test_a_cache_that_leads_elsewhere_is_not_used(sshd, tmp_path):
    home = sshd.add("a", {"TMPDIR": tmp_path})
    (home / ".cache/ongpu").mkdir(parents=True)
    (home / ".cache/ongpu/remote").symlink_to(home)
    assert bootstrap.install(Ssh("a", sshd.options))[-2].startswith(f"{tmp_path}/ongpu-")


def test_a_failed_unpacking_leaves_nothing(sshd, tmp_path):
    folder = tools(tmp_path / "tools", python3=sys.executable)
    (folder / "gzip").unlink()
    home = sshd.add("a", {"PATH": folder})
    with pytest.raises(HostError, match="could not unpack") as caught:
        bootstrap.install(Ssh("a", sshd.options))
    assert "gzip" in caught.value.output and not list((home / ".cache/ongpu/remote").iterdir())


def test_without_a_python_to_bring_it_says_what_is_needed(sshd, tmp_path, monkeypatch):
    monkeypatch.setattr("ongpu.extras.installed", lambda extra: False)
    sshd.add("a", {"PATH": tools(tmp_path / "tools")})
    with pytest.raises(HostError, match=r"has no Python, and ongpu needs 3\.10 or newer.*`setup` extra"):
        bootstrap.install(Ssh("a", sshd.options))


def test_a_host_gets_every_file_of_ongpu_and_can_import_all_that_it_depends_on(sshd):
    sshd.add("a")
    *_, home, _ = bootstrap.install(Ssh("a", sshd.options))
    source = Path(ongpu.__file__).parent
    own = [path.relative_to(source) for path in source.rglob("*.*") if path.suffix != ".pyc"]
    assert Path("workers/trials/run_xgboost.py") in own
    assert [path for path in own if not Path(home, "ongpu", path).exists()] == []
    there = {canonicalize_name(found.name) for found in importlib.metadata.distributions(path=[home])}
    needs = map(Requirement, importlib.metadata.requires("ongpu"))
    assert {need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})} <= there
    imports = "import sys; sys.path.insert(0, sys.argv[1]); import hyperscan, jiter, psutil, pynvml, ongpu.logs.reading"
    subprocess.run([sys.executable, "-I", "-S", "-c", imports, home], check=True)


def test_compiled_files_go_only_where_they_run():
    own = f"{sys.version_info[0]}.{sys.version_info[1]}"
    assert wheels.installed((), wheels.WheelPlatform(own, "ppc64le", "2.36")) is None
    assert wheels.installed((), wheels.WheelPlatform("3.99", "x86_64", "2.36")) is None
    assert wheels.installed((), wheels.WheelPlatform(own, "x86_64", "2.12")) is None
    assert wheels.WheelPlatform(own, "aarch64", "2.30").for_uv == "aarch64-manylinux_2_28"
