"""Runs on the host: does the request in its one argument, and answers in marked lines."""

import contextlib
import os
import queue
import signal
import sys
import time
from pathlib import Path

import msgspec

from ongpu.model.encoding import encode_json
from ongpu.remote.messages import AgentRequest, FilePiece
from ongpu.remote.transport import MARK, Event, through

_HOME = Path(__file__).parents[1]
_PIECE = 1 << 20
_REFUSED = 2  # the exit code for wrong usage or input


def say(kind: str, value: object = None) -> None:
    line = memoryview(b"\n%s%s %s\n" % (MARK, kind.encode(), encode_json(value)))
    while line:
        line = line[os.write(1, line) :]


def main() -> None:
    request = msgspec.json.decode(sys.argv[1], type=AgentRequest)
    # However the other side ends this, children are stopped and scratch files go.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    if request.unhide == "always" or (
        request.unhide == "blank" and os.getenv("CUDA_VISIBLE_DEVICES") in ("", "NoDevFiles")
    ):
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    with contextlib.suppress(BrokenPipeError, KeyboardInterrupt):
        if request.command:
            _command(request)
        else:
            _snapshot(request)
        say("end")


def _snapshot(request: AgentRequest) -> None:
    from ongpu.workflows.snapshot import snapshot_for_client

    snapshot, refusal = snapshot_for_client(request.python, request.redact)
    if refusal:
        say("refused", refusal)
    say("snapshot", snapshot)


def _command(request: AgentRequest) -> None:
    import tarfile
    import tempfile

    with tempfile.TemporaryDirectory(prefix="job.", dir=_HOME.parent) as scratch:
        inputs, records = Path(scratch, "in"), Path(scratch, "out")
        if request.inputs:
            with tarfile.open(fileobj=sys.stdin.buffer, mode="r|") as tar:
                tar.extraction_filter = getattr(tarfile, "data_filter", None)
                tar.extractall(inputs)
        options = [f"{option}={inputs / name}" for option, name in request.inputs if option]
        if request.output:
            options.append(f"{request.output}={records}")
        draft = _Draft(records / request.draft if request.draft else None)
        _run([request.command, "--json", *options, *request.arguments], request.beat, draft)
        for path in sorted(path for path in records.rglob("*") if path.is_file()):
            data = path.read_bytes()
            for start in range(0, len(data) or 1, _PIECE):
                say("file", FilePiece(path.relative_to(records).as_posix(), data[start : start + _PIECE]))


class _Draft:
    """The report so far, which the command keeps in a file. It is sent as it grows, in case of a cut."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._sent = path, b""

    def send_if_changed(self) -> None:
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
            if self._path and (data := self._path.read_bytes()) != self._sent:
                self._sent = data
                say("draft", msgspec.json.decode(data))


def _run(arguments: list[str], beat: float, draft: _Draft) -> None:
    """Run a command in a child, which can be stopped. Each sign of life also finds out whether anyone listens."""
    from ongpu.remote.bootstrap import start_argv

    events: queue.SimpleQueue[Event] = queue.SimpleQueue()
    out, err, due = b"", b"", 0.0
    command = [*start_argv(sys.executable, str(_HOME), "ongpu.cli.for_agent"), *arguments]
    with through(command, b"", events.put, stop=signal.SIGINT):
        while True:
            if time.monotonic() >= due:
                draft.send_if_changed()
                say("beat")
                due = time.monotonic() + beat
            with contextlib.suppress(queue.Empty):
                event = events.get(timeout=max(due - time.monotonic(), 0))
                if event[0] == "end":
                    break
                if event[0] == "out":
                    out += event[1]
                    continue
                *lines, err = (err + event[1]).split(b"\n")
                draft.send_if_changed()  # before the words that tell of it
                for line in lines:
                    say("said", line.decode(errors="replace"))
    draft.send_if_changed()
    say("code", event[1])
    with contextlib.suppress(msgspec.DecodeError):
        say("refused" if event[1] == _REFUSED else "report", msgspec.json.decode(out))


if __name__ == "__main__":
    main()
