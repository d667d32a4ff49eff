"""What the commands that change a machine share: their options, and asking first."""

import contextlib
import sys
from collections.abc import Iterator
from typing import NoReturn

import click

from ongpu.cli import common
from ongpu.model.errors import InputError
from ongpu.render.changes import plan_text
from ongpu.render.text import plain
from ongpu.workflows.consent import Consent, DeclinedError, Question
from ongpu.workflows.kernel import cell_takes_no_input

yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Show the plan and change nothing.")
system_option = click.option(
    "--system", is_flag=True, help="Also install the NVIDIA driver, if it must be. Needs root; never reboots."
)
agreed_option = click.option("--agreed", hidden=True)  # see workflows/consent.py


def say(*lines: str) -> None:
    common.show("\n".join(map(plain, lines)), err=True)


@contextlib.contextmanager
def asking(yes: bool) -> Iterator[Consent]:
    """Yield a workflow's callback for consent. A no ends the command."""

    def consent(question: Question) -> bool:
        if question.plan:
            common.show(f"{plan_text(question.plan)}\n", err=True)
        return yes or _agrees(plain(question.text))

    try:
        yield consent
    except DeclinedError:
        _decline()


def _agrees(question: str) -> bool:
    hint = "Add `--yes` to go ahead without asking."
    if cell_takes_no_input():
        raise InputError("a notebook's cell cannot answer a question, so nothing was changed", hint)
    try:
        return click.confirm(question, err=True)
    except click.Abort:
        raise InputError("no answer was given, so nothing was changed", hint) from None


def _decline() -> NoReturn:
    say("Nothing was changed.")
    sys.exit(1)
