"""Ask other machines side by side. One host's failure is that host's finding."""

from collections.abc import Iterable, Sequence
from concurrent import futures
from typing import BinaryIO, Protocol

from ongpu.model.fleet import HostAnswer, Selection
from ongpu.probe.driver import assume_driver
from ongpu.remote import fleet, hidden_gpus, transport
from ongpu.remote.connection_errors import unreachable
from ongpu.remote.hostlist import names_in, read_hosts
from ongpu.remote.node import BRIEF, USUAL, Node
from ongpu.remote.selection import connect
from ongpu.remote.tasks import SnapshotTask, Task


class FleetObserver(Protocol):
    """Hears what happens meanwhile, from any thread."""

    def started(self, hosts: list[str]) -> None:
        """These are asked now. A command may ask more than once."""

    def said(self, host: str, line: str) -> None:
        """A line of the host's own progress."""

    def answered(self, host: str, state: str) -> None:
        """`state` is a few words, such as "ready" or "unreachable"."""


class FleetInterrupt(KeyboardInterrupt):
    """Ctrl-C, with the answers that had come by then."""

    def __init__(self, answers: dict[str, HostAnswer]) -> None:
        super().__init__()
        self.answers = answers


def host_names(texts: Iterable[str], files: Iterable[BinaryIO]) -> list[str]:
    """Return each host that `--host` and `--hosts` name, once."""
    names = []
    for text in texts:
        # A name with a space in it stays whole, and is refused when ssh is to get it.
        found = names_in(text) if len(text.split()) == 1 else []
        names += found or [text]
    for file in files:
        names += read_hosts(file)
    return list(dict.fromkeys(names))


def require_known_hardware(gpus: Sequence[str], driver: str | None) -> None:
    """Refuse a misspelt card or driver before any login."""
    assume_driver(list(gpus), driver, None)


def ask_all(selection: Selection, task: Task, observer: FleetObserver, gpus: int | None = 0) -> list[HostAnswer]:
    """Return each selected host's answer. `gpus` is what the task wants from a scheduler, None for all."""
    with connect(selection, gpus, BRIEF if isinstance(task, SnapshotTask) else USUAL) as nodes:
        return ask_nodes(selection, [[node] for node in nodes], task, observer)


def ask_nodes(
    selection: Selection, lanes: Sequence[Sequence[Node]], task: Task, observer: FleetObserver, quiet: bool = False
) -> list[HostAnswer]:
    """Return each node's answer. Lanes run side by side, and the nodes of one lane in turn."""
    nodes = [node for lane in lanes for node in lane]
    cluster_has_gpus = any(node.gpus for node in nodes)

    answers: dict[str, HostAnswer] = {}

    def ask(node: Node) -> None:
        def say(line: str) -> None:
            if not quiet:
                observer.said(node.host, line)

        try:
            answer = HostAnswer(node.host, node.settled) if node.settled else task(node, selection.limit, say)
        except transport.HostError as error:
            answer = HostAnswer(node.host, unreachable(error))
        report = hidden_gpus.without_scheduler_faults(answer.report, node, cluster_has_gpus)
        answers[node.host] = answer._replace(report=report)
        observer.answered(node.host, fleet.state(report))

    def ask_in_turn(lane: Sequence[Node]) -> None:
        for node in lane:
            ask(node)

    observer.started([node.host for node in nodes])
    transport.interrupted.clear()
    with futures.ThreadPoolExecutor(selection.parallel) as pool:
        try:
            for asking in [pool.submit(ask_in_turn, lane) for lane in lanes]:
                while not asking.done():
                    futures.wait([asking], 0.2)  # on Windows, Ctrl-C cannot end a wait without a limit
                asking.result()
        except BaseException as error:
            transport.interrupted.set()
            if isinstance(error, KeyboardInterrupt):
                raise FleetInterrupt(dict(answers)) from None
            raise
    return [answers[node.host] for node in nodes]
