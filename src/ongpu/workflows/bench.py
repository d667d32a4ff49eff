"""`ongpu bench`: train on the CPU and on each GPU of this machine, and keep the record up to date meanwhile."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol

from ongpu import extras, files
from ongpu.bench.trainers import TRAINERS, title
from ongpu.model.bench import BenchOptions, BenchResult, BenchRun, Pace
from ongpu.model.errors import InputError
from ongpu.workflows.bench_folder import PICTURE, TENSORBOARD, make_folder, save

_SAVE_INTERVAL = 2  # seconds


class BenchOutcome(NamedTuple):
    report: BenchResult
    folder: Path
    saved: list[str]  # the names in that folder
    failed: bool  # a run failed, or there was none. A machine without a GPU is a finding, and no failure


class BenchObserver(Protocol):
    def downloading(self, text: str) -> None:
        """One line about data or weights that have to be downloaded first."""

    def planned(self, context: list[str]) -> None:
        """What will train, and on which data."""

    def began(self) -> None:
        """From here on KeyboardInterrupt keeps the finished epochs, and gives a result."""

    def notice(self, text: str) -> None:
        """One line about ongpu's own doings."""

    def started(self, run: BenchRun, framework_title: str) -> None: ...

    def advanced(self, pace: Pace) -> None:
        """Called several times a second."""

    def ended_epoch(self, run: BenchRun) -> None: ...

    def finished(self, outcome: BenchOutcome) -> None:
        """The outcome, as soon as it is saved. While TensorBoard serves, it is not returned yet."""


def trainer_names() -> list[str]:
    return list(TRAINERS)


def require_extra() -> None:
    extras.require("bench", "benchmarking")


def benchmark(options: BenchOptions, observer: BenchObserver, tensorboard_port: int | None = None) -> BenchOutcome:
    """Return what was measured. With a port, TensorBoard serves the curves until KeyboardInterrupt."""
    require_extra()
    from ongpu.bench import tensorboard_logs
    from ongpu.bench.plan import make_plan

    if tensorboard_port:
        tensorboard_logs.check_port(tensorboard_port)
    plan = make_plan(options, observer.downloading)
    folder = make_folder(options.out)
    observer.planned(plan.context)
    with contextlib.ExitStack() as stack:
        server = None
        if tensorboard_port:
            server = stack.enter_context(tensorboard_logs.serving(folder / TENSORBOARD, tensorboard_port))
            observer.notice(f"TensorBoard is at http://127.0.0.1:{tensorboard_port}/")
        observer.began()
        try:
            plan.carry_out(_SavingListener(observer, folder, plan.report), folder / PICTURE)
        except KeyboardInterrupt:
            observer.notice("Interrupted. The finished epochs are kept.")
        except OSError as error:
            raise InputError(f"cannot write `{error.filename or folder}`: {error.strerror or error}") from None
        report = plan.report()
        save(folder, report)
        outcome = BenchOutcome(report, folder, files.names(folder), failed=bool(plan.session.faults) or not report.runs)
        observer.finished(outcome)
        if server and report.record.finished:
            observer.notice("TensorBoard runs until Ctrl-C.")
            with contextlib.suppress(KeyboardInterrupt):
                while not server.done():
                    time.sleep(0.2)  # on Windows, Ctrl-C cannot end a wait for the result itself
                ended = server.result()
                raise InputError(f"TensorBoard {ended.ending}", ended.last_error)
    return outcome


class _SavingListener:
    """Passes a session's events on to the observer, and saves each epoch."""

    def __init__(self, observer: BenchObserver, folder: Path, report: Callable[[], BenchResult]) -> None:
        self._observer, self._folder, self._report = observer, folder, report
        self._due = 0.0

    def notice(self, text: str) -> None:
        self._observer.notice(text)

    def started(self, run: BenchRun) -> None:
        if self._due:  # the last run's end may have fallen between two savings
            save(self._folder, self._report())
        self._observer.started(run, title(run.framework))

    def advanced(self, pace: Pace) -> None:
        self._observer.advanced(pace)

    def ended_epoch(self, run: BenchRun) -> None:
        from ongpu.bench import tensorboard_logs

        self._observer.ended_epoch(run)
        tensorboard_logs.add_epoch(self._folder / TENSORBOARD, run)
        if time.monotonic() >= self._due:  # not at every short epoch, where it would compete with the worker
            self._due = time.monotonic() + _SAVE_INTERVAL
            save(self._folder, self._report())
