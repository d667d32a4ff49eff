"""`ongpu aws`. Each subcommand is imported only when it is used, since `ongpu --help` loads this module."""

from typing import ClassVar

import click

from ongpu.cli.groups import LazyGroup


class Subcommands(LazyGroup):
    package = "ongpu.cli.aws"
    sections: ClassVar = {"Before you rent": ("pick", "quota"), "Runs": ("run", "attach", "list", "down")}
    modules: ClassVar = {"list": "listing"}  # as a module, `list` would hide the built-in here
    synonyms: ClassVar = {"launch": "run", "up": "run", "ls": "list", "stop": "down", "terminate": "down"}


@click.group("aws", cls=Subcommands)
def command() -> None:
    """The right EC2 instance, from quota to teardown.

    Uses your ordinary AWS credentials, profiles and regions. `pick` also answers without an account.

    \b
    Examples:
      ongpu aws pick torch --gpu-memory 20
      ongpu aws quota --instance g5.xlarge --request
      ongpu aws run torch -- python train.py
      ongpu aws list
    """
