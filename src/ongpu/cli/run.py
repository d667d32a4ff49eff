import contextlib
from pathlib import Path

import click

from ongpu.cli import common, recording, streams
from ongpu.model.time_limits import GRACE
from ongpu.render.text import plain
from ongpu.workflows.recorder import Recorder


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("--require-gpu", is_flag=True, help="End the job, and exit 3, if it does no GPU work.")
@click.option(
    "--grace",
    default=GRACE,
    type=common.Amount(0),
    metavar="SECONDS",
    help=f"How long the job may take to start using the GPU. Default: {GRACE:g}.",
)
@click.option(
    "--memory-fraction",
    type=common.Amount(0, 1, min_open=True),
    metavar="F",
    help="Let the framework use this share of each card.",
)
@click.option("--memory-growth", is_flag=True, help="Make the framework take GPU memory only as it needs it.")
@click.option("--live", is_flag=True, help="Print the job's figures every ten seconds.")
@common.python_options("The Python to diagnose, if COMMAND does not name one.", enter=False)
@recording.report_option
@recording.html_option
def command(
    words: tuple[str, ...],
    require_gpu: bool,
    grace: float,
    memory_fraction: float | None,
    memory_growth: bool,
    live: bool,
    python: str | None,
    report_file: Path | None,
    html_file: Path | None,
) -> None:
    """Run a job unchanged, and say whether it really used the GPU.

    Its input, output, signals and exit code stay its own.

    \b
    Examples:
      ongpu run --require-gpu -- python train.py
      ongpu run --memory-fraction 0.8 --html run.html -- python style.py
    """
    common.require_linux_or_windows("run")
    from ongpu.workflows.jobs import CannotStartError
    from ongpu.workflows.run import GuardOptions, guard

    options = GuardOptions(require_gpu, grace, memory_fraction, memory_growth, python)
    recorder = Recorder(report_file, html_file, recording.notice)
    console = recording.Console(recorder, recording.LiveLine(alone=False) if live else None)
    try:
        run = guard(list(words), options, console)
    except CannotStartError as error:
        recording.tell(f"error: cannot run `{plain(words[0])}`: {error}")
        streams.system.exit_as(error.exit_code)
    if run.report:
        recorder.finish(run.report)
        with contextlib.suppress(Exception):  # no fault in the summary may change the job's exit code
            recording.tell(f"\n{console.summary(run.report)}")
    streams.system.exit_as(run.exit_code)
