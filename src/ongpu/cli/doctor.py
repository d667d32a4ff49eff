import sys
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NoReturn

import click

from ongpu.cli import common, hosts
from ongpu.model.findings import Report
from ongpu.render.text import paragraphs, report_text
from ongpu.workflows.doctor import DoctorOptions, Examination, doctor

if TYPE_CHECKING:
    from ongpu.model.fleet import FleetResult, Selection


@click.command("doctor")
@common.python_option
@common.framework_option
@click.option("--all-envs", is_flag=True, help="One row for each environment on this machine.")
@common.gpu_option
@common.driver_option
@click.option(
    "--from",
    "sources",
    multiple=True,
    type=click.File("rb"),
    metavar="FILE",
    help="Judge a saved snapshot. Repeatable.",
)
@common.image_options
@click.option("--lock", type=click.Path(path_type=Path), metavar="FILE", help="Judge a lock file, without installing.")
@common.lock_extras_option
@common.lock_python_option
@click.option("-v", "--verbose", is_flag=True, help="Also list each library, the file picked for it, and why.")
@click.option("--strict", is_flag=True, help="Also fail on a warning or an unknown verdict, as in CI.")
@common.json_option
@common.markdown_option
@hosts.options
def command(
    python: str | None,
    framework: str | None,
    all_envs: bool,
    gpus: tuple[str, ...],
    driver: str | None,
    sources: tuple[BinaryIO, ...],
    image: str | None,
    platform: str | None,
    lock: Path | None,
    extras: tuple[str, ...],
    python_version: str | None,
    verbose: bool,
    strict: bool,
    as_json: bool,
    markdown: bool,
    remote: "Selection | None",
) -> None:
    """Say whether an environment can use the GPU, and why not.

    Reads the installed binaries. Imports nothing, changes nothing, and uses the network only to fetch an image.

    \b
    Examples:
      ongpu doctor
      ongpu doctor --python ~/envs/train --markdown
      ongpu doctor --kernel python3
      ongpu doctor --gpu 4090 --driver 535
      ongpu doctor --image trainer.tar --gpu t4 --gpu g6.xlarge --driver 535 --strict
      ongpu doctor --host gpu-1 --host gpu-2
    """
    common.exclusive(python=python, all_envs=all_envs, from_=sources, lock=lock)
    common.exclusive(host=remote, from_=sources, lock=lock, image=image is not None)
    common.exclusive(all_envs=all_envs, image=image is not None)
    if (extras or python_version) and not lock:
        raise click.UsageError("--with and --python-version need --lock")
    common.exclusive(json=as_json, markdown=markdown)
    if remote:
        common.exclusive(all_envs=all_envs, markdown=markdown)
    options = DoctorOptions(python, framework, gpus, driver, redact=markdown)
    if all_envs:
        _finish(*_survey(options, remote, markdown), as_json, strict)
    result: Examination | FleetResult
    if image is not None:
        result = _examine_image(options, image, platform)
    elif lock:
        result = _examine_lock(options, lock, extras, python_version)
    else:
        result = _examine(options, remote, sources)
    if not isinstance(result, Examination):
        _finish(result, "" if as_json else _fleet_text(result, verbose, markdown), as_json, strict)
    text = _text(result, verbose, markdown)
    has_framework = any(build.framework for build in result.snapshot.environment.builds)
    can_verify = has_framework and not (sources or lock or image) and not result.snapshot.driver.assumed
    if can_verify and not verbose and not markdown:
        text += common.next_step(result.diagnosis, "to prove it with real kernels", "verify", python=python)
    _finish(result.diagnosis, text, as_json, strict)


def _finish(report: Report, text: str, as_json: bool, strict: bool) -> NoReturn:
    common.print_report(report, as_json, text)
    if strict and not report.errors and report.has_doubts:
        common.show("Failed by --strict: there is a warning, or the verdict is unknown.", err=True)
        sys.exit(1)
    common.exit_with(report)


# Each function below imports what only it needs, since a plain `ongpu doctor` must start quickly.
def _examine(
    options: DoctorOptions, remote: "Selection | None", sources: tuple[BinaryIO, ...]
) -> "Examination | FleetResult":
    if remote:
        from ongpu.cli.fleet import HostProgress
        from ongpu.workflows.doctor_hosts import doctor_hosts

        return doctor_hosts(options, remote, HostProgress())
    if sources:
        from ongpu.workflows.doctor_saved import doctor_saved

        return doctor_saved(options, sources)
    return doctor(options)


def _examine_image(options: DoctorOptions, image: str, platform: str | None) -> Examination:
    from ongpu.workflows.doctor_image import doctor_image

    common.interrupt_on_termination()  # so that a fetched copy is removed
    return doctor_image(image, options, platform)


def _examine_lock(options: DoctorOptions, lock: Path, extras: tuple[str, ...], python: str | None) -> Examination:
    from ongpu.workflows.doctor_lock import doctor_lock

    return doctor_lock(options, lock, extras, python)


def _text(result: Examination, verbose: bool, markdown: bool) -> str:
    if not markdown and not verbose:
        return report_text(result.diagnosis)
    from ongpu.render.markdown import facts_text, report_markdown

    if markdown:
        return report_markdown(result.diagnosis, result.snapshot)
    return paragraphs(report_text(result.diagnosis), facts_text(result.snapshot))


def _fleet_text(result: "FleetResult", verbose: bool, markdown: bool) -> str:
    from ongpu.render.fleet import fleet_facts_text, fleet_markdown, fleet_text

    if markdown:
        return fleet_markdown(result)
    if verbose:
        return paragraphs(fleet_text(result), fleet_facts_text(result))
    return fleet_text(result)


def _survey(options: DoctorOptions, remote: "Selection | None", markdown: bool) -> tuple[Report, str]:
    """Return the report on every environment, and its text."""
    from ongpu.render.markdown import fenced
    from ongpu.render.survey import survey_text

    if remote:
        from ongpu.cli.fleet import HostProgress
        from ongpu.render.fleet import fleet_text
        from ongpu.workflows.doctor_hosts import survey_hosts

        of_hosts = survey_hosts(options, remote, HostProgress())
        return of_hosts, fleet_text(of_hosts, survey_text)
    from ongpu.workflows.survey import survey

    result = survey(options)
    text = paragraphs(survey_text(result), "For the details of one: ongpu doctor --python ENVIRONMENT")
    return result, fenced(text) if markdown else text
