"""Other machines: which of them the user named, what each answered, and all answers as one result."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from msgspec import Struct, to_builtins

from ongpu.model.findings import Report
from ongpu.model.snapshot import Snapshot


class GpuRequest(NamedTuple):
    number: int
    kind: str = ""  # Slurm's type, such as a100

    def __str__(self) -> str:
        return f"{self.kind}:{self.number}" if self.kind else str(self.number)


class SlurmJob(NamedTuple):
    """Each has the name and the spelling of srun's option."""

    account: str | None = None
    qos: str | None = None
    reservation: str | None = None
    constraint: str | None = None
    time: str | None = None
    mem: str | None = None
    cpus_per_task: str | None = None


class Selection(NamedTuple):
    names: Sequence[str] = ()  # for ssh
    slurm: bool = False
    partition: str | None = None
    ray: str | None = None
    nodes: str | None = None
    gpus_per_node: GpuRequest | None = None
    parallel: int = 32
    limit: float = 60
    job: SlurmJob = SlurmJob()

    @property
    def noun(self) -> str:
        return "host" if self.names else "node"


class Refusal(Struct, frozen=True):
    """The host's ongpu found the request wrong for that machine."""

    message: str
    hint: str = ""


class HostReport(Report, frozen=True, kw_only=True):
    """A command's result from another machine. Its findings are checked; `read_keys` checks any further key."""

    sent: dict[str, Any]  # its further JSON keys, unchanged

    @property
    def own_keys(self) -> dict[str, Any]:
        return self.sent


class HostAnswer(NamedTuple):
    host: str
    report: Report
    snapshot: Snapshot | None = None
    files: Mapping[str, bytes] = MappingProxyType({})
    code: int | None = None  # with which a command that gave its report ended


class HostGroup(NamedTuple):
    """Hosts that gave the same answer."""

    hosts: list[str]
    report: Report  # the first one's


class OddCard(Struct, frozen=True):
    """A card that differs from the others of its model. The figures are degrees, lanes, or samples a second."""

    host: str
    index: int | None
    name: str
    how: Literal["hotter", "narrower", "slower"]
    value: float
    usual: float
    peers: int


class FleetResult(Report, frozen=True, kw_only=True):
    """All hosts' answers, the odd ones first. Each remedy is as it would be typed on this machine."""

    summary: str
    groups: list[HostGroup]
    hosts: list[HostAnswer]
    odd_cards: list[OddCard]

    @property
    def own_keys(self) -> dict[str, Any]:
        """Return the fleet's JSON keys. A single host's own come too, so that scripts read it as a local report."""
        single = self.hosts[0].report.own_keys if len(self.hosts) == 1 else {}
        return single | {
            "summary": self.summary,
            "odd_cards": to_builtins(self.odd_cards),
            "groups": [{"hosts": group.hosts, "verdict": group.report.verdict} for group in self.groups],
            "hosts": [self.row(answer) for answer in self.hosts],
        }

    @property
    def has_doubts(self) -> bool:
        return super().has_doubts or any(answer.report.has_doubts for answer in self.hosts)

    def row(self, answer: HostAnswer) -> dict[str, Any]:
        """Return one host's entry under the key `hosts`."""
        return {"host": answer.host, **answer.report.json_keys}
