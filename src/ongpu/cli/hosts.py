"""The options that send a command to other machines. Nothing more is imported unless one is given."""

import functools
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from ongpu.cli import common
from ongpu.cli import slurm as slurm_options

if TYPE_CHECKING:
    from ongpu.model.fleet import GpuRequest, Selection

_NAMES = ("names", "host_files", "slurm", "ray", "nodes", "gpus_per_node", "parallel", "host_timeout")


def options(command: Callable[..., None]) -> Callable[..., None]:
    """Return the command with these options. It gets `remote`: a Selection, or None for this machine."""

    @click.option("--host", "names", multiple=True, metavar="NAME", help="Run on this host, through ssh. Repeatable.")
    @click.option(
        "--hosts", "host_files", multiple=True, type=click.File("rb"), metavar="FILE", help="Run on each host in FILE."
    )
    @click.option("--slurm", is_flag=True, help="Run on each Slurm node, through srun.")
    @slurm_options.options
    @click.option("--ray", metavar="ADDRESS", help="Run on each node of this Ray cluster.")
    @click.option("--nodes", "--nodelist", metavar="LIST", help="With --slurm or --ray: only these, as gpu-[01-16].")
    @click.option(
        "--gpus-per-node", "--gres", "gpus_per_node", metavar="[TYPE:]N", help="Ask Slurm or Ray for this many GPUs."
    )
    @click.option(
        "--parallel", default=32, type=click.IntRange(1, 256), metavar="N", help="Hosts at once. Default: 32."
    )
    @click.option(
        "--host-timeout",
        default=60.0,
        type=common.Amount(0.1, 86400),
        metavar="SECONDS",
        help="Give up on a host that is silent this long. Default: 60.",
    )
    @functools.wraps(command)
    def wrapper(**given: Any) -> None:
        job = {name: given.pop(name) for name in slurm_options.NAMES}
        remote = _selection(job, **{name: given.pop(name) for name in _NAMES})
        if remote:
            common.interrupt_on_termination()  # so that its logins and its queued jobs end with it
            if sys.platform == "win32":
                given |= {name: _with_tilde(given[name]) for name in ("python", "env") if given.get(name)}
        command(remote=remote, **given)

    return wrapper


def _with_tilde(path: str | Path) -> str | Path:
    """Return a host's path as it was typed. On Windows click puts this machine's home for a `~`, quoted or not."""
    home = os.path.expanduser("~")
    if not Path(path).is_relative_to(home):
        return path
    typed = Path("~", Path(path).relative_to(home))
    return typed if isinstance(path, Path) else typed.as_posix()


def _gpu_request(text: str, slurm: bool) -> "GpuRequest":
    """Return the GPUs of `2` or `a100:2`, and of --gres's `gpu`, `gpu:2`, `gpu:a100` or `gpu:a100:2`."""
    from ongpu.model.fleet import GpuRequest

    parts = text.split(":")
    as_gres = parts[0] == "gpu"
    if as_gres and not parts[-1].isdecimal():
        parts.append("1")
    found = re.fullmatch(r"(?:(\w[\w.+-]*):)?(\d{1,4})", ":".join(parts[1:] if as_gres else parts), re.ASCII)
    if not found:
        raise click.BadParameter(
            "give a number, or a type and a number: 2, a100:2, gpu:a100:2", param_hint="--gpus-per-node"
        )
    if found[1] and not slurm:
        raise click.UsageError("a type of GPU in --gpus-per-node needs --slurm")
    return GpuRequest(int(found[2]), found[1] or "")


def _selection(
    job: dict[str, str | None],
    names: tuple[str, ...],
    host_files: tuple[BinaryIO, ...],
    slurm: bool,
    ray: str | None,
    nodes: str | None,
    gpus_per_node: str | None,
    parallel: int,
    host_timeout: float,
) -> "Selection | None":
    over_ssh = {"host": names} if names else {"hosts": host_files}
    common.exclusive(**over_ssh, slurm=slurm, ray=ray is not None)
    scheduled = slurm or ray is not None
    for name, value in job.items():
        if value is not None and not slurm:
            raise click.UsageError(f"{slurm_options.flag(name)} needs --slurm")
    if (nodes is not None or gpus_per_node is not None) and not scheduled:
        option = "--gpus-per-node" if nodes is None else "--nodes"
        raise click.UsageError(f"{option} needs --slurm or --ray")
    # An empty value, as from an unset shell variable, would select the whole cluster.
    if nodes is not None and not nodes.strip(", "):
        raise click.UsageError("--nodes cannot be empty")
    if not (names or host_files or scheduled):
        return None
    from ongpu.model.fleet import Selection, SlurmJob
    from ongpu.workflows.hosts import host_names

    return Selection(
        names=host_names(names, host_files),
        slurm=slurm,
        partition=job.pop("partition"),
        ray=ray,
        nodes=nodes,
        gpus_per_node=None if gpus_per_node is None else _gpu_request(gpus_per_node, slurm),
        parallel=parallel,
        limit=host_timeout,
        job=SlurmJob(**job),
    )
