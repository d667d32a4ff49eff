"""`ongpu verify`: real kernels in each framework, or an all-reduce over all GPUs."""

import os
from collections.abc import Callable
from typing import NamedTuple

from ongpu.frameworks import canonical
from ongpu.model.arguments import as_flags
from ongpu.model.errors import InputError
from ongpu.model.fleet import FleetResult, Selection
from ongpu.model.snapshot import Driver, Snapshot
from ongpu.model.verification import CollectiveVerification, Verification
from ongpu.probe.machine import take_snapshot
from ongpu.remote.fleet import combined
from ongpu.remote.tasks import CommandTask
from ongpu.verify import collective, trials
from ongpu.verify.launch import launch_of
from ongpu.workflows.hosts import FleetObserver, ask_all

_TRIAL_LIMIT, _COLLECTIVE_LIMIT = 300, 120


class VerifyOptions(NamedTuple):
    """Each has the name of its flag, under which a host gets it."""

    python: str | None = None
    framework: str | None = None
    device: str = "gpu"  # `cpu`, `gpu` or a card's number
    collective: bool = False
    processes: int | None = None
    timeout: float | None = None


class CollectiveTask(NamedTuple):
    """This process's part in an all-reduce. Of several tasks, number 0 speaks for all."""

    number: int
    result: CollectiveVerification


def verify(options: VerifyOptions, progress: Callable[[str], None]) -> Verification:
    """Return how each framework's test kernels ran on each device."""
    limit = options.timeout or _TRIAL_LIMIT
    return trials.run_trials(_snapshot(options), options.framework, options.device, limit, progress)


def verify_collective(
    options: VerifyOptions, progress: Callable[[str], None], stopped: Callable[[], bool]
) -> CollectiveTask:
    """Return how an all-reduce ran. `stopped` tells of SIGTERM, with which a launcher ends all once one task fails."""
    _require_collective_options(options)
    snapshot, launch, limit = _snapshot(options), launch_of(os.environ), options.timeout or _COLLECTIVE_LIMIT
    result = collective.run_all_reduce(snapshot, options.device, options.processes, launch, limit, progress, stopped)
    return CollectiveTask(launch.task, result)


def verify_hosts(options: VerifyOptions, selection: Selection, observer: FleetObserver) -> FleetResult:
    """Return each host's own verification."""
    if options.collective:
        _require_collective_options(options)
    task = CommandTask("verify", as_flags(**options._asdict()), "verify-failed")
    gpus = 0 if options.device == "cpu" else None
    return combined(ask_all(selection, task, observer, gpus), selection)


def _require_collective_options(options: VerifyOptions) -> None:
    framework = collective.FRAMEWORK
    if options.device.isdigit() or canonical(options.framework or framework.name) != framework.name:
        raise InputError(
            f"--collective runs in {framework.title}, on the CPU or on all that CUDA_VISIBLE_DEVICES leaves"
        )


def _snapshot(options: VerifyOptions) -> Snapshot:
    return take_snapshot(options.python, Driver() if options.device == "cpu" else None)
