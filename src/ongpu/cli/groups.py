"""A group of commands that are each imported only when they are used."""

import importlib
from collections.abc import Mapping, Sequence
from typing import ClassVar

import click

from ongpu.model.words import closest


class LazyGroup(click.Group):
    package: ClassVar[str]  # holds a module for each command
    sections: ClassVar[Mapping[str, Sequence[str]]]  # the commands under each heading of --help
    unlisted: ClassVar[Sequence[str]] = ()
    modules: ClassVar[Mapping[str, str]] = {}  # for the commands whose module has another name
    synonyms: ClassVar[Mapping[str, str]] = {}  # what other tools call a command

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in self.sections.values() for name in names]

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in (*self.list_commands(ctx), *self.unlisted):
            return None
        command: click.Command = importlib.import_module(f"{self.package}.{self.modules.get(name, name)}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        is_unknown = not ctx.resilient_parsing and not self.get_command(ctx, args[0])
        if is_unknown and (match := closest(args[0], [*self.list_commands(ctx), *self.synonyms])):
            ctx.fail(f"No such command {args[0]!r}. Did you mean `{self.synonyms.get(match, match)}`?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.list_commands(ctx)))
        for heading, names in self.sections.items():
            commands = ((name, self.get_command(ctx, name)) for name in names)
            rows = [(name.ljust(width), command.get_short_help_str(100)) for name, command in commands if command]
            with formatter.section(heading):
                formatter.write_dl(rows)
