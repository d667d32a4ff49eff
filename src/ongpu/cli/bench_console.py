"""What `bench` prints while it runs on this machine, and at its end."""

import contextlib

import click

from ongpu.cli import common
from ongpu.cli.recording import LiveLine
from ongpu.model.bench import BenchRun, Pace
from ongpu.model.words import listed
from ongpu.render.bench import bench_text, epoch_lines, progress_bar, run_heading
from ongpu.render.text import aligned, command_line, plain
from ongpu.workflows.bench import BenchOutcome


class BenchConsole:
    """With `--json`, all but the document goes to standard error."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._live = LiveLine(alone=True, first=10)

    def downloading(self, text: str) -> None:
        common.show(plain(text), err=True)

    def planned(self, context: list[str]) -> None:
        self._show("\n".join(aligned(context)))

    def began(self) -> None:
        common.interrupt_on_termination()

    def notice(self, text: str) -> None:
        self._show(plain(text))

    def started(self, run: BenchRun, framework_title: str) -> None:
        self._show(f"\n{run_heading(run, framework_title)}")

    def advanced(self, pace: Pace) -> None:
        self._live.show(progress_bar(pace))

    def ended_epoch(self, run: BenchRun) -> None:
        self._show(epoch_lines(run))

    def finished(self, outcome: BenchOutcome) -> None:
        if self._as_json:
            click.echo(common.json_bytes(outcome.report.to_dict()))
        else:
            self._show(f"\n{bench_text(outcome.report)}\n")
        if common.is_for_agent():  # the folder there is gone by the time that anyone reads of it
            return
        self.notice(f"Saved in {outcome.folder}: {listed(outcome.saved, 9)}")
        if outcome.report.runs and not self._as_json:
            compare = command_line(["ongpu", "compare", outcome.folder.as_posix(), "--published"])
            self.notice(f"Next, to put it beside other machines: {compare}")

    def _show(self, text: str) -> None:
        with contextlib.suppress(OSError):  # a reader that has gone away must not end the benchmark
            self._live.clear()
            common.show(text, err=self._as_json)
