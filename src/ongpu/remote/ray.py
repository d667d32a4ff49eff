"""The nodes of a Ray cluster, reached through one child that is its driver.

Ray wants the cluster's own Python and Ray versions on this side too, so that child runs in the user's interpreter.
"""

import contextlib
import hashlib
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent import futures
from pathlib import Path

import msgspec

from ongpu import child, extras
from ongpu.model.errors import InputError
from ongpu.model.words import listed
from ongpu.probe.interpreter import choose, python_in
from ongpu.remote.connection_errors import unreachable
from ongpu.remote.node import Node
from ongpu.remote.transport import HostError, Tell

_SCALED_DOWN = (3, 4)  # NodeDeathInfo.Reason: the autoscaler's drain of a preempted or an idle node


class RayMember(msgspec.Struct):
    id: str
    name: str
    address: str
    alive: bool
    gpus: int
    death: int = 0
    why: str = ""


class _BridgeMessage(msgspec.Struct):
    members: list[RayMember] | None = None
    ticket: int = -1
    out: bytes = b""
    err: bytes = b""
    code: int | None = None


class Bridge:
    """Speaks to workers/ray_bridge.py in JSON lines."""

    def __init__(self, address: str, scratch: Path) -> None:
        self.members: futures.Future[list[RayMember]] = futures.Future()
        self.log, self._scratch = scratch / "log", scratch
        self._tickets, self._lock = itertools.count(), threading.Lock()
        self._listeners: dict[int, Tell] = {}
        with self.log.open("wb") as log:
            argv, pipe = [_python_with_ray(), str(child.WORKERS / "ray_bridge.py"), address], subprocess.PIPE
            self._process = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=log, start_new_session=True)
        threading.Thread(target=self._listen, daemon=True).start()

    @contextlib.contextmanager
    def run(self, node: str, gpus: int, command: Sequence[str], feed: bytes, tell: Tell) -> Iterator[None]:
        # As a file, so that Ray stores one archive once for all nodes.
        path = self._scratch / hashlib.sha256(feed).hexdigest()
        with self._lock:
            if not path.exists():
                path.write_bytes(feed)
            ticket = next(self._tickets)
            self._listeners[ticket] = tell
        if not self._send(ticket=ticket, node=node, gpus=gpus, argv=command, feed=str(path)):
            raise HostError("was not tried: the connection to Ray has ended", self.log.read_text(errors="replace"))
        try:
            yield
        finally:
            self._send(ticket=ticket, stop=True)

    def close(self) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            self._process.stdin.close()
            self._process.wait(5 if self.members.done() else 0)
        self._process.kill()
        self._process.wait()

    def _send(self, **request: object) -> bool:
        assert self._process.stdin
        with self._lock, contextlib.suppress(OSError):
            self._process.stdin.write(msgspec.json.encode(request) + b"\n")
            self._process.stdin.flush()
            return True
        return False

    def _listen(self) -> None:
        for line in self._process.stdout or ():
            with contextlib.suppress(msgspec.DecodeError):
                message = msgspec.json.decode(line, type=_BridgeMessage)
                if message.members is not None:
                    self.members.set_result(message.members)
                elif tell := self._listeners.get(message.ticket):
                    tell(("out", message.out))
                    tell(("err", message.err))
                    if message.code is not None:
                        tell(("end", message.code))
        self.members.cancel()
        for tell in list(self._listeners.values()):
            tell(("end", 255))


class RayNode:
    def __init__(self, host: str, bridge: Bridge, node: str, gpus: int) -> None:
        self.host, self._bridge, self._node, self._gpus = host, bridge, node, gpus

    def start(self, command: Sequence[str], feed: bytes, tell: Tell) -> contextlib.AbstractContextManager[object]:
        return self._bridge.run(self._node, self._gpus, command, feed, tell)


@contextlib.contextmanager
def nodes(address: str, named: Sequence[str], gpus: int | None, limit: float) -> Iterator[list[Node]]:
    """Yield the nodes, or only the head if it cannot be joined. `gpus` is the most to ask for on one, None for all."""
    hint = "Give the head as `auto` or HOST:6379 on one of its nodes, or as ray://HOST:10001 from elsewhere."
    if address in ("", "local") or address.startswith("http"):
        raise InputError(f"`{address}` is not the address of a Ray cluster's head", hint)
    with (
        tempfile.TemporaryDirectory(prefix="ongpu-") as scratch,
        contextlib.closing(Bridge(address, Path(scratch))) as bridge,
    ):
        try:
            members = by_name(bridge.members.result(limit))
        except futures.TimeoutError:
            found = [_unreachable_head(address, bridge, f"did not answer in {limit:g} s", hint)]
        except futures.CancelledError:
            hint += " The active environment needs the cluster's versions of Python and Ray."
            if "ray[client]" in bridge.log.read_text(errors="replace"):
                hint = "A ray:// address needs `ray[client]`, in the cluster's version. Install it beside that Ray."
            found = [_unreachable_head(address, bridge, "could not be joined", hint)]
        else:
            if unknown := [name for name in named if name not in members]:
                raise InputError(f"this Ray cluster has no node {listed(unknown)}", f"It has {listed(members, 8)}.")
            found = [_node(name, members[name], bridge, gpus) for name in named or members]
        yield found


def _unreachable_head(address: str, bridge: Bridge, what: str, hint: str) -> Node:
    error = HostError(what, bridge.log.read_text(errors="replace"), hint)
    return Node(RayNode(address, bridge, "", 0), settled=unreachable(error))


def by_name(members: list[RayMember]) -> dict[str, RayMember]:
    """Return the nodes that count. Ray remembers all that it had; one scaled down or started again is no loss."""
    living = {member.address for member in members if member.alive and not member.address.startswith("127.")}
    kept = [one for one in members if one.alive or not (one.death in _SCALED_DOWN or one.address in living)]
    counts = Counter(member.name for member in kept)
    names = {}
    for member in kept:
        name = f"{member.name}-{member.id[:8]}" if counts[member.name] > 1 else member.name
        names[name] = member
    return dict(sorted(names.items()))


def _node(name: str, member: RayMember, bridge: Bridge, gpus: int | None) -> Node:
    asking = member.gpus if gpus is None else min(gpus, member.gpus)
    dead = HostError("is dead, says Ray", member.why, "`--host` examines it through ssh, which needs no scheduler.")
    settled = None if member.alive else unreachable(dead)
    return Node(RayNode(name, bridge, member.id, asking), "Ray", member.gpus, bool(asking), settled)


def _python_with_ray() -> str:
    """Return the Python of the user's environment, else the one that has the `ray` command, else ongpu's own."""
    candidates = []
    with contextlib.suppress(InputError):
        candidates.append(choose(None)[0])
    if (program := shutil.which("ray")) and (python := python_in(Path(os.path.realpath(program)).parent.parent)):
        candidates.append(python)
    for python in candidates:
        with contextlib.suppress(OSError):
            question = "import importlib.util as u, sys; sys.path.remove(''); sys.exit(not u.find_spec('ray'))"
            if child.run([python, "-c", question], 10).code == 0:
                return str(python)
    extras.require("ray", "`--ray`, outside an environment that has Ray,")
    return sys.executable
