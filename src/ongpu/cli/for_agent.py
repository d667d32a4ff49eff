"""The command line as the agent on a host starts it: what ends it with exit code 2 is also printed as JSON."""

import click

from ongpu.cli import main
from ongpu.cli.common import FOR_AGENT
from ongpu.cli.errors import RefusedExit
from ongpu.model.encoding import encode_json
from ongpu.model.fleet import Refusal

if __name__ == "__main__":
    try:
        main(prog_name="ongpu", obj=FOR_AGENT)
    except RefusedExit as refused:
        click.echo(encode_json(Refusal(refused.message, refused.hint)))
        raise
