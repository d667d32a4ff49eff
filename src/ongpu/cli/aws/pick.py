from pathlib import Path
from typing import Any

import click

from ongpu.cli import common
from ongpu.cli.aws import options
from ongpu.model.arguments import as_flags
from ongpu.render.aws import pick_text
from ongpu.workflows.aws.pick import PickOptions, pick_instances


@click.command("pick")
@click.argument("specs", nargs=-1, metavar="SPEC...")
@common.requirement_option
@click.option("--lock", type=click.Path(path_type=Path), metavar="FILE", help="Instead, what a lock file installs.")
@common.lock_extras_option
@common.lock_python_option
@common.image_options
@click.option("--python", metavar="PATH", help="With --image: this interpreter inside it.")
@options.gpu_memory_option
@options.gpus_option
@options.instance_option("Judge this one type, even a retired one.")
@options.region_option
@options.all_regions_option
@options.spot_option
@click.option("--all", "every_size", is_flag=True, help="Show every size and region, not only the cheapest of a kind.")
@click.option("--offline", is_flag=True, help="Answer from ongpu's own table, and do not ask AWS.")
@options.profile_option
@common.json_option
def command(every_size: bool, as_json: bool, **given: Any) -> None:
    """List the instance types that a build, a lock or an image runs on, cheapest first.

    With credentials, it uses today's offerings, prices and your quota. Without, it answers from a dated table.

    \b
    Examples:
      ongpu aws pick torch --gpu-memory 40
      ongpu aws pick jax --gpus 4 --spot --all-regions
      ongpu aws pick --lock requirements.txt
      ongpu aws pick --image trainer.tar --gpu-memory 20
      ongpu aws pick tensorflow==1.9.0 --instance g2.2xlarge
    """
    asked = PickOptions(**given)
    common.exclusive(region=asked.region, all_regions=asked.all_regions)
    if sum(map(bool, [asked.specs or asked.files, asked.lock, asked.image])) > 1:
        raise click.UsageError("packages, --lock and --image cannot be used together")
    if (asked.extras or asked.python_version) and not asked.lock:
        raise click.UsageError("--with and --python-version need --lock")
    if asked.python is not None and not asked.image:
        raise click.UsageError("--python needs --image")
    if asked.image:
        common.interrupt_on_termination()  # so that a fetched copy is removed
    report, rows, rentable, can_bench = pick_instances(asked)
    text = pick_text(report, rows, every_size, named_type=bool(asked.instance))
    if rentable:
        text += common.next_step(report, "to see what a run would cost", *_dry_run_arguments(asked, can_bench))
    common.finish(report, as_json, text)


def _dry_run_arguments(asked: PickOptions, can_bench: bool) -> list[str]:
    """Return the arguments of an `aws run` for the same request."""
    same_options = as_flags(
        instance=asked.instance,
        gpu_memory=asked.gpu_memory or None,
        gpus=asked.gpus if asked.gpus > 1 else None,
        spot=asked.spot,
        region=asked.region,
        profile=asked.profile,
    )
    job = ["--bench", "--dry-run"] if can_bench else ["--dry-run", "--", "python", "train.py"]
    return ["aws", "run", *asked.specs, *(f"-r{file}" for file in asked.files), *same_options, *job]
