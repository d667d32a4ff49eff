"""The command line: one thin module for each command, imported only when it is used."""

import atexit
import gc
import sys
from typing import Any, ClassVar

import click

from ongpu.cli import errors, streams
from ongpu.cli.groups import LazyGroup


class Commands(LazyGroup):
    package = "ongpu.cli"
    sections: ClassVar = {
        "Find the cause": ("doctor", "explain", "snapshot"),
        "Make it work": ("fix", "setup", "build"),
        "Prove it": ("verify", "run", "watch"),
        "Measure it": ("bench", "compare"),
        "Rent a GPU": ("aws",),
        "Shell": ("completion",),
    }
    unlisted = ("pre-commit",)
    modules: ClassVar = {"pre-commit": "pre_commit"}
    synonyms: ClassVar = {
        "check": "doctor", "diagnose": "doctor", "info": "doctor", "status": "doctor", "repair": "fix",
        "undo": "fix --undo", "install": "setup", "test": "verify", "monitor": "watch", "benchmark": "bench",
        "ec2": "aws", "help": "--help", "version": "--version",
    }  # fmt: skip

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        no_command = not args or (args[0].startswith("-") and args[0] not in ("-h", "--help", "--version"))
        if no_command and not ctx.resilient_parsing:
            args = ["doctor", *args]
        with errors.reported():
            return super().parse_args(ctx, args)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        # The imported modules hold no garbage, so the collector need not search them as they load, nor at the end.
        # That saves about a fifteenth of doctor's time.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
        streams.fill_closed()
        streams.system.prepare_streams()
        # On Windows click expands wildcards and variables, as no shell there does. A job's words must stay as they are.
        has_job = sys.argv[1:2] in (["run"], ["build"]) or sys.argv[1:3] == ["aws", "run"]
        kwargs.setdefault("windows_expand_args", not has_job)
        try:
            # Also in `parse_args` and `invoke`, since between them and here click takes a closed pipe for exit code 1.
            with errors.reported():
                return super().main(*args, **kwargs)
        finally:
            streams.drop_unwritable()

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with errors.reported():
                return super().invoke(ctx)
        except KeyboardInterrupt:
            if ctx.invoked_subcommand not in ("bench", "aws", "build"):
                raise
            ctx.exit(130)  # as they do once they have started


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="ongpu")
def main() -> None:
    """Get machine-learning software onto an NVIDIA GPU, and prove it.

    With no command, runs `ongpu doctor`. Exit codes: 0 fine, 1 a problem was found, 2 wrong usage or input.
    """
