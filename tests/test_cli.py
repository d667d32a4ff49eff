"""The command line and the Python API."""

import json
import subprocess
import sys
from pathlib import Path

import click
import pytest

import ongpu
from ongpu.cli import main
from tests.support.environments import Environment

ROOT = Path(__file__).parent.parent


def test_which_interpreter_and_why(machine, tmp_path):
    def chosen():
        return machine.report()["context"][0]

    assert "the first on PATH" in machine.set(PATH=Environment(tmp_path / "path").python.parent).report()["context"][0]
    Environment(machine.home / ".venv")
    assert ".venv in this folder" in chosen()
    machine.set(CONDA_PREFIX=Environment(tmp_path / "conda"))
    assert "active conda" in chosen()
    machine.set(VIRTUAL_ENV=Environment(tmp_path / "active"))
    assert f"{tmp_path}/active/bin/python" in chosen()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--python", "nowhere"], "no Python interpreter found"),
        (["--python", "./nowhere"], "No such file"),
        (["--python", "."], "no Python interpreter found"),
        (["--python", "/bin/true"], "did not answer as Python does"),
        (["--python", "./text"], "Permission denied"),
        (["--python", "./link"], "broken link"),
        (["--gpu", "Radeon"], "compute capability instead"),
        (["--driver", "12.4"], "not a driver version"),
        (["--from", "nowhere.json"], "No such file"),
        (["--json", "--markdown"], "cannot be used together"),
        (["snapshot", "-o", "no/folder/s.json"], "cannot write"),
        (["verify", "--timeout", "nan"], "not a number"),
        (["verify", "--device", "tpu"], "use gpu, cpu"),
    ],
)
def test_bad_input(machine, healthy, arguments, words):
    (machine.home / "text").touch()
    (machine.home / "link").symlink_to("gone")
    done = machine.set(VIRTUAL_ENV=healthy).ongpu(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


def test_doctor_imports_nothing_and_writes_nothing(machine, env):
    env.torch(init="open('imported', 'w')").add("chatty", "1", {"sitecustomize.py": "print('hello')"})
    (machine.home / "os.py").write_text("raise SystemExit")
    before = sorted([*env.prefix.rglob("*"), *machine.home.rglob("*")])
    done = machine.run(Path(sys.executable).with_name("ongpu"), "--python", env)
    assert done.returncode == 0, done.stderr
    assert sorted([*env.prefix.rglob("*"), *machine.home.rglob("*")]) == before


def test_terminal_that_cannot_show_the_marks(machine, healthy):
    done = machine.set(PYTHONIOENCODING="latin-1").ongpu("--python", healthy)
    assert "PyTorch 2.5.1 can use the GPU" in done.stdout


def test_verbose_says_which_file_and_why(machine, healthy):
    lines = machine.ongpu("doctor", "-v", "--python", healthy).stdout.splitlines()
    row = next(line for line in lines if "libnvJitLink" in line)
    assert row.split() == [
        "torch",
        "libnvJitLink.so.12",
        "12.4.127",
        "RUNPATH",
        f"{healthy.site}/nvidia/nvjitlink/lib/libnvJitLink.so.12",
    ]


def test_all_environments(machine, tmp_path):
    Environment(machine.home / "code/project/.venv").torch()
    Environment(machine.home / ".virtualenvs/cpu").torch(cuda=None)
    gone = Environment(machine.home / ".virtualenvs/gone")
    gone.python.unlink()
    gone.python.symlink_to("/nonexistent")
    (machine.home / ".conda").mkdir()
    (machine.home / ".conda/environments.txt").write_text(f"{Environment(tmp_path / 'empty')}\n/removed\n")
    report = machine.set(PATH=machine.home).report("doctor", "--all-envs")
    results = {Path(row["prefix"]).name: row["result"] for row in report["environments"]}
    assert "broken link" in results.pop("gone")
    assert results == {".venv": "ready", "cpu": "cpu-only-build", "empty": "no framework"}
    assert "PyTorch 2.5.1  cpu-only-build" in machine.ongpu("doctor", "--all-envs").stdout


def test_python_api(machine, healthy):
    code = f"import json, ongpu; print(json.dumps(ongpu.diagnose({str(healthy)!r}).to_dict()))"
    assert json.loads(machine.run(sys.executable, "-c", code).stdout) == machine.doctor(healthy)
    with pytest.raises(ValueError, match="no Python interpreter"):
        ongpu.diagnose("nowhere")


def test_require_gpu_judges_its_own_interpreter(machine, healthy):
    machine.set(PYTHONPATH=healthy.site)
    command = [sys.executable, "-c", "import ongpu; ongpu.require_gpu('torch'); print('training')"]
    assert machine.run(*command).stdout == "training\n"
    done = machine.gpu("5090").run(*command)
    assert done.stdout == "" and "RuntimeError" in done.stderr and "[gpu-too-new]" in done.stderr


def test_generated_files_are_current():
    done = subprocess.run([sys.executable, ROOT / "scripts/generate.py", "--check"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(("words", "expands"), [("doctor", True), ("run", False), ("build", False), ("aws run", False)])
def test_windows_leaves_a_jobs_words_alone(monkeypatch, words, expands):
    monkeypatch.setattr(sys, "argv", ["ongpu", *words.split(), "--", "*.csv"])
    monkeypatch.setattr(click.Group, "main", lambda self, **options: options["windows_expand_args"])
    assert main.main() == expands
