"""The nodes that Slurm knows, each reached by an srun of its own, so that a dead one holds up no other."""

import contextlib
import re
from collections.abc import Sequence

from ongpu.model.errors import InputError
from ongpu.model.findings import Report
from ongpu.model.fleet import GpuRequest, Selection
from ongpu.model.words import listed
from ongpu.remote.connection_errors import unreachable
from ongpu.remote.node import JobSize, Node
from ongpu.remote.slurm_options import gres, job_options, srun_variables, step_options
from ongpu.remote.slurm_site import SinfoRow, SlurmSite, allocation, gpu_types
from ongpu.remote.transport import HostError, Tell, through

_OUT_OF_SERVICE = ("down", "drain", "fail", "inval", "future", "reboot")


class Srun:
    def __init__(self, host: str, options: Sequence[str] = ()) -> None:
        self.host, self.options = host, options

    def start(self, command: Sequence[str], feed: bytes, tell: Tell) -> contextlib.AbstractContextManager[object]:
        one = ["--nodes=1", "--ntasks=1", f"--nodelist={self.host}", "--job-name=ongpu", "--mpi=none"]
        return through(["srun", *one, *self.options, *command], feed, tell, env=srun_variables())


def nodes(selection: Selection, gpus: int | None, size: JobSize) -> list[Node]:
    """Return the nodes. `gpus` is the most to ask for on one, None for all."""
    site = SlurmSite(selection.limit)
    if inside := allocation():
        return _steps(site, selection, *inside)
    rows, memory_limits, found = _rows(site, selection, selection.nodes), site.memory_limits(), []
    for row in rows:
        request = _request(selection, row, gpus)
        options = job_options(selection, row, size, memory_limits.get(row.partition_name, {})) + gres(request)
        settled = _settled(row, named=bool(selection.nodes), reserved=bool(selection.job.reservation))
        found.append(
            Node(Srun(row.name, options), "Slurm", gpu_types(row.resources).total(), bool(request.number), settled)
        )
    return found


def _steps(site: SlurmSite, selection: Selection, job: str, of_job: str) -> list[Node]:
    """Return the nodes of an allocation. Each step names its GPUs, or it would want all of the job's on one node."""
    rows, held = _rows(site, selection, selection.nodes or of_job), site.allocated_gpus(job)
    options, found = step_options(selection.job, site.has_overlap()), []
    for row in rows:
        request, asked = GpuRequest(held.get(row.name, 0)), selection.gpus_per_node
        if asked and 0 < asked.number <= request.number:
            request = asked
        settled = _settled(row, named=True, reserved=True)
        found.append(
            Node(Srun(row.name, options + gres(request)), "Slurm", gpu_types(row.resources).total(), False, settled)
        )
    return found


def _rows(site: SlurmSite, selection: Selection, names: str | None) -> list[SinfoRow]:
    """Return a row for each selected node. Of its partitions, the default one is the likeliest to be allowed."""
    job, kind = selection.job, selection.gpus_per_node and selection.gpus_per_node.kind
    rows, conditions = site.rows(selection.partition, names), []
    if selection.partition:
        conditions.append(f"in the partition `{selection.partition}`")
    if job.reservation:
        reserved = site.reserved(job.reservation)
        rows = [row for row in rows if row.name in reserved]
        rows = [row for row in rows if selection.partition or reserved[row.name] in (None, row.partition_name)]
        conditions.append(f"in the reservation `{job.reservation}`")
    if job.constraint:
        rows = [row for row in rows if may_satisfy(row.features, job.constraint)]
        conditions.append(f"with the features `{job.constraint}`")
    if kind:
        rows = [row for row in rows if gpu_types(row.resources)[kind.lower()]]
        conditions.append(f"with GPUs of the type `{kind}`")
    chosen = {row.name: row for row in rows} | {row.name: row for row in rows if row.partition.endswith("*")}
    unknown = [name for name in site.hostnames(selection.nodes) if name not in chosen] if selection.nodes else []
    if unknown or not chosen:
        what = f"node {listed(unknown)}" if unknown else "nodes"
        raise InputError(
            f"Slurm has no {what} {listed(conditions, 4)}".rstrip(), "`sinfo -N -o '%N %P %G %f'` lists them."
        )
    return list(chosen.values())


def may_satisfy(features: str, constraint: str) -> bool:
    """Return whether a node has the features of `a&b` or `a|b`. Any further syntax is left for Slurm to judge."""
    has = set(features.split(","))
    if re.fullmatch(r"[\w.&,-]+", constraint):
        return has.issuperset(re.split("[&,]", constraint))
    if re.fullmatch(r"[\w.|-]+", constraint):
        return not has.isdisjoint(constraint.split("|"))
    return True


def _request(selection: Selection, row: SinfoRow, most: int | None) -> GpuRequest:
    kind = selection.gpus_per_node.kind if selection.gpus_per_node else ""
    types = gpu_types(row.resources)
    count = types[kind.lower()] if kind else types.total()
    return GpuRequest(count if most is None else min(most, count), kind)


def _settled(row: SinfoRow, named: bool, reserved: bool) -> Report | None:
    """Return the answer of a node that is not to be asked, or None. Maintenance is open to its own reservation."""
    state = row.state
    if state.endswith("*") or state.startswith(_OUT_OF_SERVICE) or (state.startswith("maint") and not reserved):
        what = "does not answer Slurm" if state.endswith("*") else "is out of service in Slurm"
        said = f"state {state}" if row.reason == "none" else f"state {state}, because: {row.reason}"
        return unreachable(HostError(what, said, "`--host` examines it through ssh, which needs no scheduler."))
    if state.endswith(("~", "%")) and not named:  # starting it may cost money
        return Report(unknown=["it is powered down, and was left so; name it with `--nodes` to have Slurm start it"])
    return None
