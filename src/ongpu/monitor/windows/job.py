"""Start a job so that it cannot tell, and end its whole tree when asked.

The job shares ongpu's console, so prompts and Ctrl-C reach it directly. It lives on if ongpu is killed.
"""

import sys

assert sys.platform == "win32"

import contextlib
import errno
import os
import subprocess
import time
from collections.abc import Mapping

import psutil

from ongpu.model import ntstatus
from ongpu.monitor.sampler import processes_of
from ongpu.monitor.windows.command import BATCH_SUFFIXES, PERCENT, batch_line, find_program
from ongpu.monitor.windows.output import JobOutput
from ongpu.monitor.windows.signals import Interruptions
from ongpu.processes import TICK, win32

_SURVIVOR_PATIENCE = 1
_END_PATIENCE = 3  # for processes that are ending, by Ctrl-C or by force


class GuardedJob:
    def __init__(self, command: list[str], env: Mapping[str, str]) -> None:
        """Raises OSError when the command cannot be started."""
        self.code: int | None = None
        variables = {name.upper(): value for name, value in env.items()}
        words = [find_program(command[0], variables), *command[1:]]
        argv: str | list[str] = words
        if words[0].lower().endswith(BATCH_SUFFIXES):
            argv = batch_line(os.path.join(os.environ["SYSTEMROOT"], "System32", "cmd.exe"), words)
            if PERCENT in argv:
                variables[PERCENT] = "%"
        self._interruptions = Interruptions()
        self._job = win32.JobObject()
        self.output = JobOutput()
        streams = self.output.streams
        try:
            self._process = self._job.start(
                argv, stdout=streams.get(1), stderr=streams.get(2), env=variables, close_fds=False
            )
        except OSError as error:
            if error.errno == errno.ENOEXEC:  # Windows' own message has an unfilled `%1`
                raise OSError(errno.ENOEXEC, "it is not a program; for a script, name its interpreter first") from None
            raise
        finally:
            self.output.handed_over()

    def tree(self) -> list[psutil.Process]:
        return processes_of(self._job.pids())

    def wait(self, seconds: float) -> bool:
        """Return True once the job has ended.

        After Ctrl-C the job may take its time to save its work, and what it leaves is ended. A second one ends all.
        """
        deadline = time.monotonic() + seconds
        while self.code is None and time.monotonic() < deadline:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.code = self._process.wait(TICK)
            if self._interruptions.count > 1:
                self.stop(ntstatus.CONTROL_C)
            elif self._interruptions.count and self.code is not None:
                self._await_empty(_END_PATIENCE)
                self.stop(ntstatus.CONTROL_C)
        return self.code is not None

    def survivors(self) -> list[int]:
        """Return the ids of the processes that outlive the job, once those that are only ending have had time to."""
        self._await_empty(_SURVIVOR_PATIENCE)
        return self._job.pids()

    def stop(self, code: int = 1) -> None:
        """End the tree at once. Windows has no SIGTERM, and Ctrl-C would reach the user's shell too."""
        self._job.terminate(code)
        self._await_empty(_END_PATIENCE)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.code = self._process.wait(_END_PATIENCE)

    def _await_empty(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._job.pids() and time.monotonic() < deadline:
            time.sleep(TICK)


def original_variables() -> dict[str, str]:
    return dict(os.environ)
