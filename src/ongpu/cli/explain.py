import sys
from typing import BinaryIO

import click

from ongpu.cli import common
from ongpu.model.errors import InputError
from ongpu.render.markdown import report_markdown
from ongpu.workflows.explain import ExplainOptions, explain_files
from ongpu.workflows.kernel import cell_takes_no_input


@click.command("explain")
@click.argument("files", nargs=-1, type=click.File("rb"), metavar="[FILE... | -]")
@click.option("--here", is_flag=True, help="The log is from this machine: join it with what doctor finds.")
@common.python_option
@common.json_option
@common.markdown_option
def command(files: tuple[BinaryIO, ...], here: bool, python: str | None, as_json: bool, markdown: bool) -> None:
    """Name the root cause in a log or a traceback.

    Reads standard input when given no file. Add the output of nvidia-smi or pip list for a sharper answer.

    \b
    Examples:
      ongpu explain train.log
      python train.py 2>&1 | ongpu explain --here
    """
    common.exclusive(json=as_json, markdown=markdown)
    if not files and cell_takes_no_input():
        raise InputError("nothing can be pasted into a notebook's cell", "Name a file, or call `ongpu.explain(text)`.")
    if not files and sys.stdin.isatty():
        common.show("Paste the log, then press Ctrl-D (on Windows, Ctrl-Z and Enter).", err=True)
    named = [(click.format_filename(getattr(file, "name", "<stdin>")), file) for file in files or [sys.stdin.buffer]]
    report = explain_files(named, ExplainOptions(here, python, redact=markdown))
    common.finish(report, as_json, report_markdown(report) if markdown else None)
