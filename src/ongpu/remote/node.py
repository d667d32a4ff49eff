"""A machine to ask, and what its scheduler says of it."""

from typing import NamedTuple

from ongpu.model.findings import Report
from ongpu.remote.transport import Transport


class JobSize(NamedTuple):
    """What a command asks of Slurm by default."""

    minutes: int
    mib: int


BRIEF = JobSize(2, 512)  # a snapshot, which starts sooner for being small
USUAL = JobSize(60, 8 << 10)
TRAINING = JobSize(120, 16 << 10)


class Node(NamedTuple):
    transport: Transport
    scheduler: str = ""  # Slurm or Ray
    gpus: int = 0  # as the scheduler counts them
    given: bool = False  # the scheduler is asked for some
    settled: Report | None = None  # its answer, where the scheduler's word makes asking pointless

    @property
    def host(self) -> str:
        return self.transport.host
