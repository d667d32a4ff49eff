"""The options and the ending that all commands share."""

import functools
import math
import os
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import click
import msgspec

from ongpu.cli import streams
from ongpu.model.encoding import encode_json
from ongpu.model.errors import InputError
from ongpu.model.findings import Report
from ongpu.model.projects import KERNEL_MARK, KernelPython
from ongpu.render.text import command_line, report_text
from ongpu.workflows.kernel import enter_kernel
from ongpu.workflows.output import write as write

FOR_AGENT = "for the agent"  # the object of the context, on a host
_Command = Callable[..., None]
_OTHER_MACHINES = ("names", "host_files", "slurm", "ray")  # the options of `hosts` that select some


class Amount(click.FloatRange):
    """click's ranges let `nan` through, and no limit would hold against that."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail("nan is not a number.", param, ctx)
        return number


def framework_names(_: click.Context, __: click.Parameter, start: str) -> list[str]:
    from ongpu.frameworks import KNOWN

    return [name for name in KNOWN if name.startswith(start)]


def python_options(help_text: str, enter: bool = True) -> Callable[[_Command], _Command]:
    """Return a decorator that adds --python and --kernel. The command gets either as `python`.

    With `enter`, the rest of the command runs under the kernel's variables. A host does that for itself.
    """

    def decorate(command: _Command) -> _Command:
        # As a type, click.Path would look at the path, which may be on a dead mount.
        @click.option("--python", metavar="PATH", shell_complete=click.Path().shell_complete, help=help_text)
        @click.option("--kernel", metavar="NAME", help="Instead, this Jupyter kernel, with its variables.")
        @functools.wraps(command)
        def wrapper(python: str | None, kernel: str | None, **given: Any) -> None:
            exclusive(python=python is not None, kernel=kernel is not None)
            if kernel is not None:
                exclusive(kernel=True, all_envs=given.get("all_envs"), from_=given.get("sources"))
                exclusive(kernel=True, image=given.get("image") is not None)
                python = KERNEL_MARK + kernel
            if enter and not any(given.get(name) for name in _OTHER_MACHINES):
                python = enter_kernel(python)
            command(python=python, **given)

        return wrapper

    return decorate


def image_options(command: _Command) -> _Command:
    """Add --image and --platform."""

    @click.option(
        "--image",
        metavar="IMAGE",
        shell_complete=click.Path().shell_complete,
        help="Examine a container image: an archive, a folder or a name. --python is then a path inside it.",
    )
    @click.option("--platform", metavar="OS/ARCH", help="With --image: this one of several, such as linux/arm64.")
    @functools.wraps(command)
    def wrapper(image: str | None, platform: str | None, **given: Any) -> None:
        if platform and image is None:
            raise click.UsageError("--platform needs --image")
        if image == "":  # as from a variable that is not set
            raise click.BadParameter("it is empty", param_hint="--image")
        command(image=image, platform=platform, **given)

    return wrapper


python_option = python_options(
    "An interpreter, environment or project. Default: the active environment, else this project's, else `python`."
)
framework_option = click.option(
    "--framework", metavar="NAME", shell_complete=framework_names, help="Only this framework or package."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
markdown_option = click.option("--markdown", is_flag=True, help="Print Markdown for a bug report.")
gpu_option = click.option(
    "--gpu", "gpus", metavar="NAME", multiple=True, help="Assume this card: 4090, h100, 8.6, g5.xlarge."
)
driver_option = click.option("--driver", metavar="VERSION", help="Assume this driver: 535, 580.65.06.")
lock_extras_option = click.option(
    "--with", "extras", multiple=True, metavar="NAME", help="With --lock: this extra, group or pixi environment."
)
lock_python_option = click.option(
    "--python-version", metavar="X.Y", help="With --lock: for this Python. Default: the project's."
)
requirement_option = click.option(
    "-r",
    "--requirement",
    "files",
    multiple=True,
    type=click.Path(path_type=Path),
    help="Read requirements from this file.",
)


def exclusive(**options: object) -> None:
    given = [f"--{name.strip('_').replace('_', '-')}" for name, value in options.items() if value]
    if len(given) > 1:
        raise click.UsageError(f"{given[0]} and {given[1]} cannot be used together")


def device(text: str, *also: str) -> str:
    """Return `cpu`, `gpu`, a card's number or one of `also`, from any of the usual spellings."""
    number = re.fullmatch(r"(?:(?:gpu|cuda):)?(\d{1,3})", text.lower())
    name = str(int(number[1])) if number else text.lower().replace("cuda", "gpu")
    if not number and name not in ("cpu", "gpu", *also):
        raise click.BadParameter(f"use {', '.join([*also, 'gpu', 'cpu'])} or a card's number", param_hint="--device")
    return name


def require_linux(what: str) -> None:
    if sys.platform != "linux":
        raise InputError(f"{what} works only on Linux, WSL2 included")


def require_linux_or_windows(what: str) -> None:
    if sys.platform not in ("linux", "win32"):
        raise InputError(f"{what} works only on Linux and Windows")


def json_bytes(document: dict[str, Any]) -> bytes:
    return streams.system.portable_json(msgspec.json.format(encode_json(document), indent=2))


def interrupt_on_termination() -> None:
    """`kill` and a closed terminal then end the command as Ctrl-C does. nohup still holds."""
    for number in streams.system.TERMINATIONS:
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def next_step(report: Report, purpose: str, *arguments: str, python: str | None = None) -> str:
    """Return the end of a text report that found all in order. A problem has its remedy instead."""
    if report.verdict != "ready":
        return ""
    command = ["ongpu", *arguments]
    if isinstance(python, KernelPython):
        command += ["--kernel", python.kernel]
    elif python:
        command += ["--python", python]
    return f"\n\nNext, {purpose}: {click.style(command_line(command), fg='cyan')}"


def show(text: str, err: bool = False) -> None:
    stream = sys.stderr if err else sys.stdout
    encoding = stream.encoding or "utf-8"
    text = streams.with_symbols_for(stream, text)
    color = False if os.environ.get("NO_COLOR") else None
    click.echo(text.encode(encoding, "replace").decode(encoding), err=err, color=color)


def finish(report: Report, as_json: bool, text: str | None = None, err: bool = False) -> NoReturn:
    """Print a report, as `text` if the command has its own layout, and exit with its verdict."""
    print_report(report, as_json, text, err)
    exit_with(report)


def print_report(report: Report, as_json: bool, text: str | None = None, err: bool = False) -> None:
    if as_json:
        click.echo(json_bytes(report.to_dict()))
    else:
        show(report_text(report) if text is None else text, err)


def exit_with(report: Report) -> NoReturn:
    sys.exit(1 if report.errors else 0)


def is_for_agent() -> bool:
    """Return whether the command runs on a host, for the user of another machine."""
    return click.get_current_context().obj is FOR_AGENT
