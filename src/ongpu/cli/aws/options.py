"""The options that the `aws` commands share."""

import re
from collections.abc import Callable

import click

from ongpu.cli import common
from ongpu.model.aws import REGION


def matching(
    pattern: re.Pattern[str], example: str
) -> Callable[[click.Context, click.Parameter, str | None], str | None]:
    """Return a callback that checks an option's spelling."""

    def check(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
        if value is not None and not pattern.fullmatch(value):
            raise click.BadParameter(f"give it as {example}")
        return value

    return check


profile_option = click.option("--profile", metavar="NAME", help="The AWS profile. Default: AWS_PROFILE, or `default`.")
region_option = click.option(
    "--region", metavar="NAME", callback=matching(REGION, "us-east-1"), help="Default: the profile's, else us-east-1."
)
all_regions_option = click.option("--all-regions", is_flag=True, help="Every region that is enabled for the account.")
spot_option = click.option("--spot", is_flag=True, help="Spot instances: cheaper, and AWS may interrupt them.")
gpus_option = click.option("--gpus", default=1, type=click.IntRange(1), metavar="N", help="At least this many cards.")
gpu_memory_option = click.option(
    "--gpu-memory", default=0.0, type=common.Amount(0), metavar="GIB", help="At least this much on each card."
)
allow_option = click.option(
    "--allow", multiple=True, metavar="CIDR", help="Admit ssh from here. Default: your own address, looked up."
)


def instance_option(text: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option("--instance", metavar="TYPE", help=text)
