"""A whole benchmark: each workload on each device, and what the figures come to."""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import msgspec

from ongpu.bench import runner
from ongpu.bench.choose import TrainerChoice, precision_for
from ongpu.bench.jobs import TrainingJob, mnist_job
from ongpu.bench.mnist import MnistData
from ongpu.bench.recipes import RECIPES
from ongpu.bench.tf32 import allows_tf32
from ongpu.bench.trainers import STAND_IN, title
from ongpu.model.bench import BenchOptions, BenchRun, Pace
from ongpu.model.findings import Finding, Remedy
from ongpu.model.snapshot import Card, Snapshot
from ongpu.model.words import duration, rate
from ongpu.probe.processor import Processor

OUT_OF_MEMORY = ("out-of-memory", "host-out-of-memory")
_QUICK_SECONDS = 22  # for all runs; the rest of 30 is for starting and for a last slow step
_QUICK_LEAST, _QUICK_MOST = 0.5, 6.0  # seconds of training in one run
_COMPARABLE = 2.0  # the least for telling one card from another


class TrainingListener(Protocol):
    def notice(self, text: str) -> None: ...
    def started(self, run: BenchRun) -> None: ...
    def advanced(self, pace: Pace) -> None: ...
    def ended_epoch(self, run: BenchRun) -> None: ...


class BenchSession:
    listener: TrainingListener

    def __init__(self, snapshot: Snapshot, processor: Processor, options: BenchOptions) -> None:
        self.snapshot, self.processor, self.options = snapshot, processor, options
        self.faults: list[Finding] = []
        self._groups: list[list[BenchRun]] = []
        # For --quick: the runs that still share its time, and what each spends outside training.
        self._left, self._deadline, self._overhead = 0, time.monotonic() + _QUICK_SECONDS, 3.0

    def start(self, listener: TrainingListener, choices: list[TrainerChoice]) -> None:
        self.listener, self._left = listener, sum(len(self.devices(choice)) for choice in choices)

    @property
    def runs(self) -> list[BenchRun]:
        """Return the last run with a figure on each device, the CPU first for each workload."""
        measured = []
        for group in self._groups:
            latest = {run.device: run for run in group if run.epochs and run.epochs[-1].loss is not None}
            if cpu := latest.pop("cpu", None):
                measured.append(cpu)
                for run in latest.values():
                    run.speedup = cpu.whole_seconds / run.whole_seconds
            measured += latest.values()
        return measured

    @property
    def findings(self) -> list[Finding]:
        return [*self.faults, *(_slower(run) for run in self.runs if (run.speedup or 1) < 1)]

    def devices(self, choice: TrainerChoice) -> list[Card | None]:
        """Return the devices to train on. A quick answer tries one card of each model."""
        if not self.options.quick or self.options.every_card:
            return choice.devices
        first_of_model: dict[str | None, Card | None] = {}
        for card in choice.devices:
            first_of_model.setdefault(card.name if card else None, card)
        return list(first_of_model.values())

    def planned(self, choice: TrainerChoice, **fields: Any) -> list[BenchRun]:
        """Return one run for each device, in a list that this session reports on."""
        group = [
            BenchRun(
                workload=choice.workload,
                framework=choice.framework_on(card),
                device=f"gpu:{card.ordinal}" if card else "cpu",
                device_name=card.name if card else self.processor.description,
                precision=precision_for(choice, card, self.options.precision, self.processor.has_bf16),
                **fields,
            )
            for card in self.devices(choice)
        ]
        self._groups.append(group)
        return group

    def mnist(self, choice: TrainerChoice, data: MnistData) -> None:
        recipe, options = RECIPES[choice.workload], self.options
        epochs = options.epochs or recipe.epochs
        for run in self.planned(
            choice,
            batch_size=options.batch_size or recipe.batch_size,
            planned_epochs=epochs,
            planned_samples=epochs * recipe.trained_on(data.images),
            data=data.name,
            target_accuracy=recipe.target if data.name == "mnist" else None,
        ):
            job = mnist_job(run, data, epochs, recipe)
            fault = self.train(choice, run, job, self.quick_seconds() if options.quick else None)
            if fault and fault.code in OUT_OF_MEMORY:
                fault = msgspec.structs.replace(fault, remedy=Remedy("Free some memory, or lower `--batch-size`."))
            # A framework that doctor found broken may not even import. That is its finding, and the fallback trains.
            broken = {found.subject for found in choice.findings if found.severity == "error"}
            if fault and fault.subject in broken and choice.fallback and not run.framework_version:
                self.listener.notice(
                    f"  {title(choice.framework)} does not start, so {title(STAND_IN)} measures the CPU"
                )
                self.mnist(choice.fallback, data)
            else:
                self.failed(fault)

    def quick_seconds(self) -> float:
        """Return the seconds of training that the next quick run may take."""
        seconds = (self._deadline - time.monotonic()) / max(self._left, 1) - self._overhead
        least = _COMPARABLE if self.options.every_card else _QUICK_LEAST
        return min(max(seconds, least), _QUICK_MOST)

    def failed(self, fault: Finding | None) -> None:
        if fault:
            self.faults.append(fault)
            self.listener.notice(f"  ✗ {fault.summary}")

    def train(
        self,
        choice: TrainerChoice,
        run: BenchRun,
        job: TrainingJob,
        limit: float | None,
        each_epoch: Callable[[Path], None] | None = None,
        silent: bool = False,
    ) -> Finding | None:
        """Fill in the run's figures, and return what went wrong, or None. `limit` is the most seconds of training."""
        progress, start = runner.TrainingProgress(run, job), time.monotonic()

        def tick(ended_epoch: bool) -> None:
            if ended_epoch and each_epoch:
                each_epoch(Path(folder))
            if silent:
                return
            if ended_epoch:
                self.listener.ended_epoch(run)
            else:
                self.listener.advanced(progress.pace)

        if not silent:
            self.listener.started(run)
        with tempfile.TemporaryDirectory(prefix="ongpu-", ignore_cleanup_errors=True) as folder:
            job.write(Path(folder), run, limit)
            result = runner.follow(choice, Path(folder), progress, self.options.timeout, tick, self.processor.quota)
        card = next((card for card in choice.devices if card and run.device == f"gpu:{card.ordinal}"), None)
        run.tf32 = allows_tf32(run, card.capability if card else None, os.environ)
        self._left, self._overhead = self._left - 1, time.monotonic() - start - run.seconds
        return runner.fault(progress, result, self.options.timeout, self.snapshot)


def _slower(run: BenchRun) -> Finding:
    speedup = run.speedup or 1
    summary = f"{run.where} is slower than the CPU at `{run.workload}` in {title(run.framework)}"
    evidence = [
        f"{name}: {rate((run.samples_per_s or 0) / factor)} {run.unit}/s, {duration(run.whole_seconds * factor)} in all"
        for name, factor in (("GPU", 1), ("CPU", speedup))
    ]
    advice = "Do this work on the CPU."
    if run.workload != "style":
        advice += " Small batches leave a card waiting, so try a larger `--batch-size`."
    return Finding("gpu-slower-than-cpu", "warning", summary, evidence, Remedy(advice), run.framework)
