import contextlib
import sys

import click

from ongpu.cli import changes, common, streams
from ongpu.render.source_build import build_lines
from ongpu.render.text import plain, report_text

LIBRARIES = ("cublas", "cufft", "curand", "cusolver", "cusparse", "nvrtc", "nvjpeg", "npp", "nvml")


@click.command("build", context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...")
@common.python_option
@common.gpu_option
@common.driver_option
@click.option(
    "--library",
    "libraries",
    multiple=True,
    type=click.Choice(LIBRARIES),
    metavar="NAME",
    help="Also compile against this library of NVIDIA's: cufft, cusparse, nvrtc, ...",
)
@changes.dry_run_option
@changes.yes_option
@common.json_option
def command(
    words: tuple[str, ...],
    python: str | None,
    gpus: tuple[str, ...],
    driver: str | None,
    libraries: tuple[str, ...],
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Compile a package with an nvcc and a C++ compiler that fit.

    Uses the machine's own compilers where they fit the environment's framework, the card and the driver. Otherwise it
    asks, and downloads private ones; no root needed. On Windows it says what to install instead. The command's output
    and exit code stay its own.

    \b
    Examples:
      ongpu build -- pip install --no-build-isolation flash-attn
      ongpu build -- pip install llama-cpp-python
      ongpu build --gpu h100 --dry-run -- python setup.py bdist_wheel
    """
    common.require_linux_or_windows("build")
    from ongpu.workflows.build import BuildOptions, build
    from ongpu.workflows.jobs import CannotStartError

    options = BuildOptions(python, gpus, driver, libraries, dry_run)
    try:
        with changes.asking(yes) as consent, streams.output_kept_for_json(as_json):
            result = build(list(words), options, changes.say, consent)
    except CannotStartError as error:
        changes.say(f"error: cannot run `{words[0]}`: {error}")
        sys.exit(error.exit_code)
    if result.exit_code is None:
        planned = "\n".join(map(plain, build_lines(result.plan, with_variables=True))) if result.plan else None
        common.finish(result, as_json, planned)
    with contextlib.suppress(OSError):  # a closed pipe must not change the command's exit code
        if as_json:
            click.echo(common.json_bytes(result.to_dict()))
        elif text := report_text(result):
            common.show(f"\n{text}", err=True)
    streams.system.exit_as(result.exit_code)
