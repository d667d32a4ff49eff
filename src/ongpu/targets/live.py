"""The machine that ongpu runs on. It is the one target that can start a child, and that can hang on a dead mount."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from ongpu import child
from ongpu.model.errors import InputError
from ongpu.targets.base import DeadMountError, PythonLayout, SystemInfo
from ongpu.targets.disk import DiskTarget, Operation
from ongpu.targets.linux import Linux
from ongpu.targets.mounts import MountGuard, mount_guard
from ongpu.targets.system import System

# What the loader and Python search when a child starts, and what separates the entries.
_SEARCH_PATHS = {"PATH": os.pathsep, "PYTHONPATH": os.pathsep, "LD_LIBRARY_PATH": ":", "LD_PRELOAD": "[: ]"}
PYTHON_LIMIT = 10
_PLAIN_START = 1  # after this, the start is repeated in steps that cannot hang
_MOST_STARTS = 8  # each goes one step further: pyvenv.cfg, the site folders, what their .pth files name


class LiveMachine(DiskTarget):
    is_running = True

    def __init__(self, variables: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self.variables = {**os.environ, **variables} if variables else os.environ
        self.system_root = Path(os.environ.get("ONGPU_SYSROOT") or "/")
        self.system: System = Linux(self)
        self._guard: MountGuard | None = None

    def info(self) -> SystemInfo:
        if sys.platform != "linux":
            import platform

            return SystemInfo(platform.system(), platform.machine())
        uname = os.uname()
        return SystemInfo("Linux", uname.machine, uname.release, _glibc(), len(os.sched_getaffinity(0)))

    def working_folder(self) -> str:
        return os.getcwd()

    def expand_user(self, path: str | Path) -> str:
        return os.path.expanduser(path)

    @contextmanager
    def bounded(self) -> Iterator[None]:
        if self._guard:
            yield
            return
        self._guard = mount_guard()
        try:
            yield
        finally:
            if self._guard:
                self._guard.dismiss_scout()
            self._guard = None

    def answers(self, path: str | Path) -> bool:
        # The kernel may still remember a dead folder, so the question is about a name inside it.
        try:
            self._locate("lstat", os.path.join(path, f"ongpu-{os.getpid()}"))
        except DeadMountError as error:
            self._note(self.obstacle(path, error))
            return False
        except (OSError, ValueError):
            pass
        return True

    def output_of(self, *command: str) -> str:
        try:
            return child.run(command, PYTHON_LIMIT, self._answering_variables("LD_LIBRARY_PATH", "LD_PRELOAD")).out
        except OSError:
            return ""

    def parent_commands(self) -> Iterator[list[str]]:
        import psutil

        with suppress(psutil.Error):
            for parent in psutil.Process().parents():
                yield parent.cmdline()

    def running_commands(self) -> Iterator[list[str]]:
        import psutil

        for process in psutil.process_iter(["cmdline"]):
            yield process.info["cmdline"] or []

    def start_worker(self, name: Literal["libcuda", "nvml"], limit: float, unset: Sequence[str] = ()) -> child.Child:
        # A dead folder on the library path would pass for a hung driver.
        with self.bounded():
            variables = self._answering_variables("LD_LIBRARY_PATH", "LD_PRELOAD")
        kept = {key: value for key, value in variables.items() if key not in unset}
        return child.Child(child.driver_command(name), limit, kept)

    def python_layout(self, python: Path, meanwhile: Callable[[], None] | None = None) -> PythonLayout:
        try:
            result = self._ask_python(python, meanwhile)
        except OSError as error:
            raise InputError(f"cannot run `{python}`: {error.strerror}") from None
        facts = [_values(result, key) for key in ("executable", "version", "prefix", "stdlib")]
        if not all(facts):
            message = f"`{python}` did not answer as Python does: it {result.ending}"
            if result.last_error:
                message += f" ({result.last_error[:300]})"
            raise TimeoutError(message) if result.code is None else InputError(message)
        executable, version, prefix = (values[-1] for values in facts[:3])
        standard = set(map(os.path.normcase, facts[3]))
        paths = [path for path in _values(result, "path") if os.path.normcase(path) not in standard]
        return PythonLayout(executable or str(python), version, prefix, paths, _values(result, "site"))

    def _ask_python(self, python: Path, meanwhile: Callable[[], None] | None) -> child.Result:
        """Return the worker's answer. Python hangs as it starts if a .pth file or a site leads into a dead mount."""
        worker, variables = child.WORKERS / "interpreter.py", self._answering_variables(*_SEARCH_PATHS)
        limit = _PLAIN_START if self._guard else PYTHON_LIMIT
        result = child.run([python, "-B", worker], limit, variables, meanwhile=meanwhile)
        if result.code is not None or not self._guard:
            return result
        answers: dict[str, bool] = {}
        for _ in range(_MOST_STARTS):
            allowed = b"\0".join(os.fsencode(path) for path, answered in answers.items() if answered)
            result = child.run([python, "-B", "-S", worker, "site"], PYTHON_LIMIT, variables, allowed)
            asked = [path for path in _values(result, "asked") if path not in answers]
            if not asked:
                break
            answers |= {path: self.answers(path) for path in asked}
        return result

    def _answering_variables(self, *search_paths: str) -> dict[str, str]:
        """Return all the variables, with the entries on dead mounts taken out of these."""
        variables = dict(self.variables)
        for name in filter(variables.get, search_paths):
            entries = re.split(_SEARCH_PATHS[name], variables[name])
            kept = list(filter(self.answers, entries))
            if kept != entries:
                variables[name] = ":".join(kept)
        return variables

    def _locate(self, operation: Operation, path: str) -> str:
        if self._guard:
            self._guard.check(operation, path)
        return path

    def _real_path(self, path: str) -> str:
        return os.path.realpath(self._locate("stat", path))


def _values(result: child.Result, key: str) -> list[str]:
    """Return what the worker gave for a key. It writes each value in hexadecimal, since a path may hold any byte."""
    matches = (re.fullmatch(r"(\w+)=((?:[0-9a-f]{2})*)", line) for line in result.lines)
    return [os.fsdecode(bytes.fromhex(match[2])) for match in matches if match and match[1] == key]


def _glibc() -> str | None:
    assert sys.platform == "linux"
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")[2] or None
    except (OSError, ValueError):
        return None
