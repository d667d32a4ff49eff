"""The examples in the README, the manual and every --help."""

import re
from pathlib import Path

import click

from ongpu.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands(group=main, path=()):
    for name in group.list_commands(click.Context(group)):
        command = group.get_command(click.Context(group), name)
        yield from commands(command, (*path, name)) if isinstance(command, click.Group) else [((*path, name), command)]


def blocks(language):
    return [block for page in PAGES for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def in_help(command):
    return [line.strip() for line in command.help.partition("Examples:")[2].splitlines() if line.strip()]


def examples():
    lines = [line for block in blocks("sh") for line in block.splitlines()]
    lines += [line for _, command in commands() for line in in_help(command)]
    bare = (line.partition("  #")[0].strip() for line in lines)
    return list(dict.fromkeys(line for line in bare if re.search(r"(^| )ongpu ", line)))


def without_paths(text):
    return re.sub(r"\S*/\S+", "", text).splitlines()


def shown_output(page):
    """The lines of a page's first example of output, after the command."""
    (text,) = [path.read_text() for path in PAGES if path.name == page]
    return without_paths(re.search(r"```text\n\$ .*?\n(.*?)```", text, re.DOTALL)[1])
