"""What `run` and `watch` share: the options for their files, and their words on standard error."""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import click
import msgspec

from ongpu.cli import common, streams
from ongpu.model.findings import Finding, labelled
from ongpu.model.timeline import Point, RunRecord, RunResult
from ongpu.render.run import live_line
from ongpu.render.text import finding_text, plain, report_text
from ongpu.workflows.recorder import Recorder

# click.Path as their type would look at the path, which may be on a dead mount.
_file_option = functools.partial(click.option, type=Path, metavar="FILE", shell_complete=click.Path().shell_complete)
report_option = _file_option("--report", "report_file", help="Write the findings and the timeline here, as JSON.")
html_option = _file_option("--html", "html_file", help="Write a page with charts here.")


def tell(text: str) -> None:
    """A reader that has gone away, or a full disk, must not end the job."""
    with contextlib.suppress(OSError):
        common.show(text, err=True)


def notice(text: str) -> None:
    tell(plain(f"ongpu: {text}"))


class LiveLine:
    """Rewritten in place when ongpu has the terminal to itself; otherwise a new line every ten seconds."""

    def __init__(self, alone: bool, first: float = 0) -> None:
        self._in_place, self._due = alone and streams.system.is_terminal(sys.stderr), time.monotonic() + first

    def show(self, text: str) -> None:
        if self._in_place:
            click.echo(f"\r{text[: (os.get_terminal_size(2).columns or 80) - 1]}\x1b[K", err=True, nl=False)
        elif time.monotonic() >= self._due:
            self._due = time.monotonic() + 10
            tell(f"ongpu: {text.strip()}")

    def clear(self) -> None:
        if self._in_place:
            click.echo("\r\x1b[K", err=True, nl=False)


class Console:
    """The observer of a run on the command line. It prints each finding in full only once."""

    def __init__(self, recorder: Recorder, line: LiveLine | None) -> None:
        self._recorder, self._line = recorder, line
        self._shown: list[Finding] = []

    def notice(self, text: str) -> None:
        notice(text)

    def finding(self, finding: Finding) -> None:
        # In the middle of the job, its own last line may be unfinished.
        start = "\n" if finding.code == "cpu-fallback" else ""
        tell(f"{start}{finding_text(finding)}\n")
        self._shown.append(finding)

    def sampled(self, record: RunRecord, latest: Point | None, report_so_far: Callable[[], RunResult]) -> None:
        self._recorder.keep(report_so_far, record.seconds)
        if self._line and latest:
            self._line.show(live_line(record, latest))

    def summary(self, report: RunResult) -> str:
        """Return the report's text, with one line in place of each finding that was printed before."""
        repeated = [finding for finding in report.findings if self._was_shown(finding)]
        new = [finding for finding in report.findings if finding not in repeated]
        text = report_text(msgspec.structs.replace(report, findings=new))
        reasons = {reason for finding in new for reason in labelled(finding.evidence, "reason")}
        reminders = [plain(f"As said above: {found.summary}") for found in repeated if found.summary not in reasons]
        return "\n\n".join(filter(None, [text, "\n".join(reminders)]))

    def _was_shown(self, finding: Finding) -> bool:
        if finding.code == "cpu-fallback":  # its figures have grown since
            return any(shown.code == finding.code for shown in self._shown)
        return any(shown.summary == finding.summary for shown in self._shown)
