"""What Slurm says of its nodes, partitions, reservations and jobs."""

import os
import re
from collections import Counter
from typing import NamedTuple

from ongpu import child
from ongpu.model.errors import InputError
from ongpu.remote.hostlist import names_in

_FORMAT = "%N|%P|%T|%G|%m|%c|%l|%f|%E"  # the fields of SinfoRow


class SinfoRow(NamedTuple):
    """A node in one of its partitions."""

    name: str
    partition: str  # the default one ends in a star
    state: str
    resources: str
    memory: str
    cpus: str
    time_limit: str
    features: str
    reason: str  # why it is out of service

    @property
    def partition_name(self) -> str:
        return self.partition.rstrip("*")


class SlurmSite:
    """Each question may take `limit` seconds."""

    def __init__(self, limit: float) -> None:
        self._limit = limit

    def rows(self, partition: str | None, names: str | None) -> list[SinfoRow]:
        command = ["sinfo", "--Node", "--noheader", "-o", _FORMAT]
        if partition:
            command.append(f"--partition={partition}")
        if names:
            command.append(f"--nodes={names}")
        count = len(SinfoRow._fields)
        split = [line.split("|", count - 1) for line in self._ask(command)]
        return [SinfoRow(*cells) for cells in split if len(cells) == count]

    def hostnames(self, names: str) -> list[str]:
        return self._ask(["scontrol", "show", "hostnames", "--", names])

    def has_overlap(self) -> bool:
        """Return whether srun has --overlap. Before 20.11, steps overlapped without it."""
        version = re.search(r"(\d+)\.(\d+)", " ".join(self._try(["srun", "--version"])))
        return not version or (int(version[1]), int(version[2])) >= (20, 11)

    def memory_limits(self) -> dict[str, dict[str, str]]:
        """Return each partition's MaxMemPerNode or MaxMemPerCPU, which is the cluster's unless it has its own."""

        def limits(text: str) -> dict[str, str]:
            return dict(re.findall(r"\b(MaxMemPer(?:Node|CPU))\s*=\s*([1-9]\d*)", text))

        of_cluster = limits("\n".join(self._try(["scontrol", "show", "config"])))
        lines = self._try(["scontrol", "--all", "--oneliner", "show", "partition"])
        return {_value("PartitionName", line): limits(line) or of_cluster for line in lines}

    def reserved(self, names: str) -> dict[str, str | None]:
        """Return the nodes of these reservations, each with the partition that its reservation is for."""
        lines = self._ask(["scontrol", "--oneliner", "show", "reservation"])
        known = {_value("ReservationName", line): line for line in lines}
        nodes: dict[str, str | None] = {}
        for name in names.split(","):
            if name not in known:
                raise InputError(f"Slurm has no reservation `{name}`", "`scontrol show reservation` lists them.")
            partition = _value("PartitionName", known[name]) or None
            nodes |= dict.fromkeys(names_in(_value("Nodes", known[name])), partition)
        return nodes

    def allocated_gpus(self, job: str) -> dict[str, int]:
        """Return how many GPUs a job holds on each node, where Slurm gives the count."""
        counts: dict[str, int] = {}
        shown = job
        for line in self._try(["scontrol", "--details", "show", "job", job]):
            shown = _value("JobId", line) or shown  # an array's first number shows all of its jobs
            held = re.match(r"\s*Nodes=(\S+) .*\bGRES=(\S*gpu:\S+)", line)
            if shown == job and held and re.search(r"gpu(:[^:,(]+)?:\d+(\(|,|$)", held[2]):
                counts |= dict.fromkeys(names_in(held[1]), gpu_types(held[2]).total())
        return counts

    def _try(self, argv: list[str]) -> list[str]:
        """Return no lines where a site keeps this private. Jobs can start without."""
        try:
            return self._ask(argv)
        except InputError:
            return []

    def _ask(self, argv: list[str]) -> list[str]:
        try:
            result = child.run(argv, self._limit)
        except OSError:
            hint = "Run this on one of the cluster's login nodes."
            raise InputError(f"there is no `{argv[0]}` on PATH", hint) from None
        if result.code != 0:
            last = result.last_error[:300]
            ending = f"{result.ending}: {last}" if last else result.ending
            raise InputError(f"`{argv[0]}` {ending}", "Does `sinfo` work here?")
        return result.out.splitlines()


def allocation() -> tuple[str, str] | None:
    """Return the number and the nodes of the job that this runs in, if any."""
    job, nodes = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_JOB_NODELIST")
    return (job, nodes) if job and nodes else None


def gpu_types(resources: str) -> Counter[str]:
    """Return the GPUs of `gpu:a100:4(S:0-1),gpu:2,shard:16` by type, which is empty for those without."""
    counts: Counter[str] = Counter()
    for entry in re.sub(r"\(.*?\)", "", resources).split(","):
        name, *rest = entry.split(":")
        if name == "gpu":
            count = int(rest.pop()) if rest and rest[-1].isdecimal() else 1
            counts[rest[0].lower() if rest else ""] += count
    return counts


def _value(key: str, line: str) -> str:
    found = re.search(rf"(?<!\S){key}=(\S*)", line)
    return found[1] if found and found[1] != "(null)" else ""
