"""What srun is told for one node: the user's options, defaults within the partition's limits, and its variables."""

import math
import os
import re
from collections.abc import Mapping

from ongpu.model.arguments import as_flags
from ongpu.model.errors import InputError
from ongpu.model.fleet import GpuRequest, Selection, SlurmJob
from ongpu.remote.node import BRIEF, JobSize
from ongpu.remote.slurm_site import SinfoRow

# srun reads these as options, and salloc and sbatch set many of them. They describe another job's tasks and GPUs, or
# would take the standard streams from us. An account, a QOS and the like stay.
_OF_ANOTHER_JOB = re.compile(
    r"SLURM_(GPUS|GPUS_PER_\w+|GPU_BIND|GRES|GRES_FLAGS|TRES_PER_TASK|TRES_BIND|CPUS_PER_GPU|MEM_PER_GPU|NTASKS_PER_\w+"
    r"|CPU_BIND\w*|MEM_BIND\w*|DISTRIBUTION|HOSTFILE|ARBITRARY_NODELIST|SRUN_MULTI|LABELIO|STD(IN|OUT|ERR)MODE"
    r"|EXPORT_ENV)|SRUN_(INPUT|OUTPUT|ERROR|EXPORT_ENV)"
)


def srun_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _OF_ANOTHER_JOB.fullmatch(name)}


def gres(gpus: GpuRequest) -> list[str]:
    """Return the option for these GPUs. Every site takes --gres; --gpus-per-node needs select/cons_tres."""
    return [f"--gres=gpu:{gpus}"] if gpus.number else []


def job_options(selection: Selection, row: SinfoRow, size: JobSize, memory_limits: Mapping[str, str]) -> list[str]:
    """Return the options of a job of its own on this node, but for its GPUs."""
    job = selection.job
    time = job.time or _default_time(row, size, selection.limit)
    mem = job.mem or _default_memory(row, size, memory_limits)
    _require_within_limit(job, row)
    return as_flags(partition=row.partition_name, **job._replace(time=time, mem=mem)._asdict())


def step_options(job: SlurmJob, has_overlap: bool) -> list[str]:
    """Return the options of a step beside the job's own. With `--mem=0` it shares the job's memory, and holds none."""
    return as_flags(overlap=has_overlap, time=job.time, mem=job.mem or "0", cpus_per_task=job.cpus_per_task)


def minutes(time: str) -> float:
    """Return a time in one of srun's six forms as minutes. Anything else, and 0, is no limit."""
    found = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", time)
    if not found:
        return math.inf
    parts = [int(part) for part in found[2].split(":")]
    seconds_in = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    seconds = int(found[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, seconds_in, strict=False))
    return math.ceil(seconds / 60) or math.inf


def _default_time(row: SinfoRow, size: JobSize, silence: float) -> str | None:
    if size != BRIEF and os.environ.get("SLURM_TIMELIMIT"):
        return None
    wanted = max(size.minutes, math.ceil(silence / 60) + 1)
    return str(int(min(wanted, minutes(row.time_limit))))


def _default_memory(row: SinfoRow, size: JobSize, limits: Mapping[str, str]) -> str | None:
    of_node = _number(row.memory)
    if of_node <= 1:  # the site has not told Slurm
        return None
    if size != BRIEF and (os.environ.get("SLURM_MEM_PER_NODE") or os.environ.get("SLURM_MEM_PER_CPU")):
        return None
    allowed = [size.mib, of_node * 3 // 4]  # a site may keep some back, and sinfo does not say how much
    if "MaxMemPerNode" in limits:
        allowed.append(int(limits["MaxMemPerNode"]))
    if "MaxMemPerCPU" in limits:  # Slurm adds CPUs to make up the sum
        allowed.append(int(limits["MaxMemPerCPU"]) * max(_number(row.cpus) // 2, 1))
    return str(min(allowed))


def _require_within_limit(job: SlurmJob, row: SinfoRow) -> None:
    """Refuse a time with which the job would wait for ever. A QOS or a reservation may lift the limit."""
    if not job.time or job.qos or job.reservation:
        return
    if minutes(row.time_limit) < minutes(job.time) < math.inf:
        message = f"`--time {job.time}` is over the limit of the partition `{row.partition_name}`, {row.time_limit}"
        raise InputError(message, "Ask for less, or name another with `--partition`.")


def _number(text: str) -> int:
    """Return the number in `2000+`, or 0."""
    return int(re.sub(r"\D", "", text) or 0)
