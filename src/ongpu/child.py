"""The one way to run a child: an argument list, a time limit, and nothing left running."""

import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import msgspec

from ongpu.model import ntstatus

if sys.platform == "win32":
    from ongpu.processes import windows as system
else:
    from ongpu.processes import posix as system

if TYPE_CHECKING:
    from concurrent.futures import Future

WORKERS = Path(__file__).with_name("workers")
OWN_PYTHON = (system.PYTHON, "-I", "-S", "-B")  # bare, and so quick to start
NO_LIMIT = 20 * 86400  # the system's timers end at 24 days
# Workers mark their lines, since frameworks and sitecustomize files print too.
MARK = "ongpu:"


class Result(NamedTuple):
    code: int | None  # None when it ran past its limit
    out: str
    err: str

    @property
    def lines(self) -> list[str]:
        return [line.removeprefix(MARK) for line in self.out.splitlines() if line.startswith(MARK)]

    @property
    def facts(self) -> dict[str, Any]:
        """Return a worker's JSON lines, merged. A line cut by a crash is dropped."""
        merged: dict[str, Any] = {}
        for line in self.lines:
            with contextlib.suppress(msgspec.DecodeError):
                merged.update(msgspec.json.decode(line, type=dict[str, Any]))
        return merged

    @property
    def last_error(self) -> str:
        """Return the last line of its standard error."""
        return self.err.strip().rpartition("\n")[2]

    @property
    def ending(self) -> str:
        if self.code is None:
            return "did not finish in time"
        if self.code < 0:
            return f"was killed by signal {-self.code} ({signal.strsignal(-self.code)})"
        if ntstatus.is_failure(self.code):
            return ntstatus.ending(self.code)
        return f"exited with code {self.code}"


class Child:
    """Starts at once, so that several can run side by side. Use it in a `with` block.

    The child gets a process group of its own, or on Windows a job object. That ends with the child, with the block,
    and with ongpu. `kept` is for the user's own code, which may start daemons: on Linux a keeper then ends those too.
    """

    def __init__(
        self, argv: Sequence[str | Path], limit: float, env: Mapping[str, str] | None = None, kept: bool = False
    ) -> None:
        self._deadline = time.monotonic() + limit
        self._partial = b""
        self._piped = system.PipedProcess(argv, env, [*OWN_PYTHON, WORKERS / "keeper.py"] if kept else [])

    def pids(self) -> list[int]:
        """Return the ids under which it may work. On Windows a venv's python.exe leaves that to a second process."""
        return self._piped.pids()

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self._piped.close()

    def result(self, feed: bytes = b"") -> Result:
        """Return what the child did, once it has ended or run past its limit."""
        out, err = self._piped.communicate(feed, max(self._deadline, time.monotonic() + 0.1))
        code = self._piped.process.poll()
        self._piped.kill()
        return Result(code, system.decode(out), system.decode(err))

    def in_background(self) -> "Future[Result]":
        """Return its result to come. Nothing waits for the thread, since a process stuck in the driver never ends."""
        from concurrent.futures import Future

        future: Future[Result] = Future()
        threading.Thread(target=lambda: future.set_result(self.result()), daemon=True).start()
        return future

    def exchange(self, line: bytes, wait: float) -> Result:
        """Send a line to a worker that answers line by line, and return what has come within `wait` seconds."""
        self._partial += self._piped.exchange(line, time.monotonic() + wait)
        whole, _, self._partial = self._partial.rpartition(b"\n")
        return Result(self._piped.process.poll(), system.decode(whole), "")


def driver_command(worker: Literal["libcuda", "nvml"]) -> list[str]:
    """Return the command for a worker that asks one of the driver's libraries."""
    script = str(WORKERS / f"{worker}.py")
    if worker == "libcuda":
        return [*OWN_PYTHON, script]
    spec = importlib.util.find_spec("pynvml")
    folder = os.path.dirname(spec.origin) if spec and spec.origin else ""
    # uv installs no bytecode, and only this worker imports pynvml. With -B it would compile it every time: 0.1 s.
    python = [word for word in OWN_PYTHON if word != "-B" or sys.dont_write_bytecode]
    return [*python, script, folder]


def run(
    argv: Sequence[str | Path],
    limit: float,
    env: Mapping[str, str] | None = None,
    feed: bytes = b"",
    meanwhile: Callable[[], None] | None = None,
) -> Result:
    """Return what a child did. `meanwhile` is called once it has started."""
    with Child(argv, limit, env) as child:
        if meanwhile:
            meanwhile()
        return child.result(feed)


def attached(
    argv: Sequence[str | Path], feed: bytes | None = b"", env: Mapping[str, str] | None = None
) -> tuple[int, str]:
    """Run an installer in plain view, with no time limit. Return its exit code and, off a terminal, its last words.

    On a terminal it writes there itself, and keeps its progress bars, unless it was given a secret that it may repeat.
    Otherwise its output passes through here, masked. With `feed` None it may ask questions, as sudo does.
    """
    from ongpu.model.secrets import masked

    given = " ".join([*map(str, argv), (feed or b"").decode(errors="replace")])
    watched, tail = system.is_terminal(2) and masked(given) == given, ""
    stdin = None if feed is None else subprocess.PIPE
    stdout = 2 if watched else subprocess.PIPE
    with system.in_foreground(argv, stdin=stdin, stdout=stdout, stderr=subprocess.STDOUT, env=env) as process:
        if process.stdin:
            # Windows has EINVAL as well as EPIPE for a reader that has gone.
            with contextlib.suppress(OSError), process.stdin:
                process.stdin.write(feed or b"")
        for line in process.stdout or ():
            text = masked(system.decode(line))
            with contextlib.suppress(OSError):  # a closed or full log must not stop an install halfway
                system.write_error(text)
            tail = (tail + text)[-16384:]
        return process.wait(), tail
