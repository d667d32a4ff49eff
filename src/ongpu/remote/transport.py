"""A way to run a command on a host with bytes on its standard input, and the time limit that holds for all of them."""

import contextlib
import queue
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Literal, NamedTuple, Protocol

from ongpu.model.errors import InputError, InstallError

# Ours are the lines that start so. A banner, a profile or a scheduler may print anything around them.
MARK = b"ongpu-remote:"
LARGEST = 512 << 20  # of all that one host may send
_LINGER = 2.0  # seconds after its last line, for a job to end by itself and not count as cancelled
_TAIL = 16384
_BLOCK = 1 << 16

# Output, the news that more of the input was taken, or the exit code.
Event = tuple[Literal["out", "err", "fed"], bytes] | tuple[Literal["end"], int]
Tell = Callable[[Event], None]
# Only the main thread hears Ctrl-C. It sets this, to end what the others are running.
interrupted = threading.Event()


class Transport(Protocol):
    host: str

    def start(self, command: Sequence[str], feed: bytes, tell: Tell) -> contextlib.AbstractContextManager[object]:
        """Run an argument list there, and tell what happens, from any thread. Leaving the block stops it."""


class HostError(InstallError):
    """A host did not do what was asked. `output` is what it, or the way to it, said."""

    def __init__(self, message: str, output: str = "", hint: str = "", late: bool = False) -> None:
        super().__init__(message, output)
        self.hint, self.late = hint, late


class Reply(NamedTuple):
    code: int
    said: list[tuple[str, bytes]]  # our lines, each as its first word and the rest
    noise: str  # the end of standard error

    def last(self, kind: str) -> bytes | None:
        return next((rest for word, rest in reversed(self.said) if word == kind), None)

    def all(self, kind: str) -> list[bytes]:
        return [rest for word, rest in self.said if word == kind]


def run(
    transport: Transport,
    command: Sequence[str],
    feed: bytes,
    limit: float,
    listen: Callable[[str, bytes], None] = lambda kind, rest: None,
) -> Reply:
    """Return the reply. `limit` is the seconds between signs of life: one of our lines, or input taken."""
    events: queue.SimpleQueue[Event] = queue.SimpleQueue()
    said: list[tuple[str, bytes]] = []
    line, noise, received, deadline = bytearray(), b"", 0, time.monotonic() + limit
    if interrupted.is_set():
        raise KeyboardInterrupt
    with transport.start(command, feed, events.put):
        while (left := deadline - time.monotonic()) > 0:
            if interrupted.is_set():
                raise KeyboardInterrupt
            try:
                event = events.get(timeout=min(left, 0.2))
            except queue.Empty:
                continue
            if event[0] == "end":
                return Reply(event[1], said, noise.decode(errors="replace"))
            received += len(event[1])
            if received > LARGEST:
                raise HostError(f"sent more than {LARGEST >> 20} MiB")
            if event[0] == "err":
                noise = (noise + event[1])[-_TAIL:]
            heard = list(_marked(line, event[1])) if event[0] == "out" else []
            if heard or event[0] == "fed":
                deadline = time.monotonic() + limit
            for kind, rest in heard:
                if kind == "draft":  # each replaces the last, for as long as a command runs
                    received -= len(rest)
                else:
                    said.append((kind, rest))
                listen(kind, rest)
                if kind == "end":
                    deadline = time.monotonic() + _LINGER
    if said and said[-1][0] == "end":  # what a profile left in the background may hold the connection open for good
        return Reply(0, said, noise.decode(errors="replace"))
    raise HostError(f"did not answer in {limit:g} s", noise.decode(errors="replace"), late=True)


def _marked(line: bytearray, data: bytes) -> Iterator[tuple[str, bytes]]:
    """Yield those of our lines that `data` completes. `line` keeps the unfinished one."""
    *ends, start = data.split(b"\n")
    for end in ends:
        line += end
        if line.startswith(MARK):
            kind, _, rest = bytes(line[len(MARK) :]).rstrip(b"\r").partition(b" ")
            yield kind.decode(errors="replace"), rest
        line.clear()
    line += start
    if not line.startswith(MARK):
        del line[len(MARK) :]


@contextlib.contextmanager
def through(
    argv: Sequence[str],
    feed: bytes,
    tell: Tell,
    terminal: bool = False,
    stop: int = signal.SIGTERM,
    env: Mapping[str, str] | None = None,
) -> Iterator[None]:
    """`Transport.start` for a local program that leads to the host. With `terminal` it may ask the user."""
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            argv, 0, stdin=pipe, stdout=pipe, stderr=pipe, env=env, start_new_session=not terminal
        )
    except FileNotFoundError:
        raise InputError(f"there is no `{argv[0]}` on PATH") from None
    except OSError as error:
        raise HostError(f"was not tried, as `{argv[0]}` cannot be started: {error.strerror}") from None
    assert process.stdin and process.stdout and process.stderr

    def finish(readers: list[threading.Thread]) -> None:
        code = process.wait()
        for reader in readers:
            reader.join(1)  # a shared ssh connection keeps the pipes open after its client has gone
        tell(("end", code))

    # Threads, since Windows cannot wait on pipes.
    _thread(_write, process.stdin, feed, tell)
    _thread(finish, [_thread(_read, process.stdout, "out", tell), _thread(_read, process.stderr, "err", tell)])
    try:
        yield
    finally:
        # srun gives up its job on SIGTERM, and would leave it in the queue on SIGKILL.
        process.send_signal(stop)
        try:
            process.wait(2)
        except subprocess.TimeoutExpired:
            process.kill()


def _thread(target: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread


def _write(pipe: IO[bytes], feed: bytes, tell: Tell) -> None:
    with contextlib.suppress(OSError), pipe:
        view = memoryview(feed)
        while view:
            view = view[pipe.write(view[:_BLOCK]) :]
            tell(("fed", b""))


def _read(pipe: IO[bytes], stream: Literal["out", "err"], tell: Tell) -> None:
    with pipe:
        while data := pipe.read(_BLOCK):
            tell((stream, data))
