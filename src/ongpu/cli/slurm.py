"""The options of a Slurm job, named and spelt as srun has them."""

import re
from collections.abc import Callable

import click

_NAME = r"[^\s=-][^\s]*"
# For each: its value's name, its help, the form of a value, and that in words.
_OPTIONS = {
    "partition": ("NAME", "only this partition.", _NAME, "a name"),
    "account": ("NAME", "charge this account.", _NAME, "a name"),
    "qos": ("NAME", "this quality of service.", _NAME, "a name"),
    "reservation": ("NAME", "only this reservation's nodes.", _NAME, "a name"),
    "constraint": ("FEATURES", "only nodes with these features.", _NAME, "features such as a100 or 'a100|h100'"),
    "time": (
        "TIME",
        "each job's time limit, as 30 or 2:00:00.",
        r"(\d{1,5}-)?\d{1,7}(:\d{1,7}){0,2}|(?i:unlimited|infinite)",
        "minutes, MM:SS, HH:MM:SS or DAYS-HH[:MM[:SS]]",
    ),
    "mem": (
        "SIZE",
        "each job's memory, as 16G.",
        r"(?i:\d{1,12}([KMGT]B?)?)",
        "a whole number with K, M, G or T, as 16G",
    ),
    "cpus_per_task": ("N", "each job's CPUs.", r"[1-9]\d{0,3}", "a number from 1"),
}
NAMES = tuple(_OPTIONS)


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def options(command: Callable[..., None]) -> Callable[..., None]:
    for name, (metavar, text, _, _) in reversed(_OPTIONS.items()):
        command = click.option(flag(name), metavar=metavar, callback=_checked, help=f"With --slurm: {text}")(command)
    return command


def _checked(_: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    *_shown, form, wanted = _OPTIONS[parameter.name or ""]
    if value is None or (value.strip(",") and re.fullmatch(form, value, re.ASCII)):
        return value
    raise click.BadParameter(f"give {wanted}" if value.strip(", ") else "it cannot be empty")
