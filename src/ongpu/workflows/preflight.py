"""What doctor says before a job starts, or before watching begins."""

import os
import re
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ongpu.checks.health import health_findings
from ongpu.checks.machine import machine_findings
from ongpu.diagnosis import diagnose
from ongpu.model.findings import Finding
from ongpu.model.paths import is_python
from ongpu.model.snapshot import Snapshot
from ongpu.probe.machine import machine_for, take_snapshot
from ongpu.probe.runners import runner_python
from ongpu.targets import Target, this_machine
from ongpu.workflows.kernel import enter_kernel


class Preflight(NamedTuple):
    snapshot: Snapshot | None  # None when no environment was examined
    errors: list[Finding]  # reasons why a job would not use the GPU
    health: list[Finding]  # errors and warnings about cards that it can use all the same


def examine_job(command: list[str], python: str | None) -> Preflight:
    """Return doctor's findings for the interpreter that a command will run in."""
    os.environ.update(_assignments(command))  # for ongpu alone; the job gets the environment as it came
    named = enter_kernel(python) or _interpreter_of(command)
    snapshot = take_snapshot(named, script_folder=_script_folder(command))
    # The job need not be Python at all.
    errors = [found for found in diagnose(snapshot).errors if found.code != "framework-missing" or found.subject]
    incidental = {build.name for build in snapshot.environment.builds if build.incidental}
    errors = [found for found in errors if found.subject not in incidental]
    if not named:
        guess = f"assumed: that the job runs {snapshot.environment.python}; name another with --python"
        errors = [replace(found, evidence=[*found.evidence, guess]) if found.subject else found for found in errors]
    return Preflight(snapshot, *_apart(snapshot, errors))


def examine_machine() -> Preflight:
    snapshot = machine_for([], None)
    errors = [finding for finding in machine_findings(snapshot) if finding.severity == "error"]
    return Preflight(None, *_apart(snapshot, errors))


def _apart(snapshot: Snapshot, errors: list[Finding]) -> tuple[list[Finding], list[Finding]]:
    """Return the errors that are not about a card's health, and the findings that are."""
    health = [finding for finding in health_findings(snapshot) if finding.severity != "note"]
    return [finding for finding in errors if finding not in health], health


def _interpreter_of(command: list[str]) -> str | None:
    """Return the Python behind a command, where its name, its first line or a manager's `run` tells."""
    words = [word for word in command if word != "env" and not re.match(r"\w+=", word)] or command
    machine = this_machine()
    with machine.bounded():
        if managed := runner_python(machine, words):
            return str(managed)
        path = _program(machine, words[0])
        if not path or is_python(path):
            return path
        if path.lower().endswith(".exe"):
            return _python_of_launcher(machine, path)
        try:
            with machine.open(path) as file:
                first = file.readline(512).decode(errors="replace")
        except OSError:
            return None
        named = next(filter(is_python, first[2:].split()), None) if first.startswith("#!") else None
        return named and _program(machine, named)


def _python_of_launcher(machine: Target, path: str) -> str | None:
    """Return the Python of a Windows program such as torchrun.exe: beside it in a venv, else above `Scripts`."""
    folder = Path(path).parent
    if folder.name.lower() != "scripts":
        return None
    return next(filter(machine.is_executable, (str(place / "python.exe") for place in (folder, folder.parent))), None)


def _script_folder(command: list[str]) -> Path | None:
    """Return the folder that Python will search first for this command, where its words tell."""
    if os.environ.get("PYTHONSAFEPATH"):
        return None
    for position, word in enumerate(command):
        if word in ("-I", "-P"):
            return None
        if word in ("-m", "-c") and position and is_python(command[position - 1]):
            return Path()
        if word.endswith(".py"):
            return Path(os.path.realpath(word)).parent
    return None


def _program(machine: Target, name: str) -> str | None:
    """Return the file that a shell would run for this name."""
    if os.path.dirname(name):
        return next(filter(machine.is_executable, (name + suffix for suffix in machine.program_suffixes)), None)
    return machine.which(name)


def _assignments(command: list[str]) -> dict[str, str]:
    """Return the variables that a leading `env` sets."""
    words = takewhile(lambda word: re.match(r"\w+=", word), command[1:] if command[0] == "env" else [])
    return dict(word.partition("=")[::2] for word in words)
