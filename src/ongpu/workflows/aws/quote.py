"""What `aws run` shows before it asks: the costs, and every step."""

from collections.abc import Iterator
from pathlib import Path

from ongpu.aws import offerings, steps
from ongpu.aws.boot import FOLDER
from ongpu.aws.launch_plan import LaunchPlan
from ongpu.aws.project import ProjectFiles
from ongpu.aws.record import JobSpec
from ongpu.model.aws import AwsRunPlan, dollars
from ongpu.model.words import listed, size
from ongpu.render.text import command_line


def cost_lines(launch: LaunchPlan) -> list[str]:
    """Return the instance and its costs, as lines of a report's context."""
    config, offering = launch.config, launch.candidate.offering
    row, quota = offering.type, offering.quota
    instance = f"{config.instance_type} in {config.region}"
    if row.name == config.instance_type:  # a launch that is sent again keeps its type
        instance += f", {row.gpus} × {row.gpu}, {size(row.gpu_mib)}"
    free = f"{quota.vcpus - quota.used} vCPUs free, {row.vcpus} needed" if quota else "not checked"

    price = f"{dollars(config.usd_per_hour, 3)} an hour" if config.usd_per_hour else "unknown"
    price += ", spot, now" if config.spot and offering.region else ", on demand"
    if not offering.live_price:
        price += f" (prices {offerings.shipped_prices()})"

    most = f"{dollars(config.max_usd)} of compute" if config.max_usd else "unknown"
    most += f", in {config.max_hours:g} hours"
    if config.spot:
        most += " at the on-demand price"

    gib = sum(config.image.disks.values())
    return [
        f"Instance: {instance}",
        f"Quota: {free}",
        f"Price: {price}",
        f"At most: {most}",
        f"Disk: {gib} GiB, {dollars(config.disk_usd_per_month)} a month until it is removed",
        *(f"Unread: {gap}" for gap in launch.gaps),
    ]


def run_plan(
    launch: LaunchPlan, job: JobSpec, files: ProjectFiles, networks: list[str], out: Path, keep: bool
) -> AwsRunPlan:
    config, image = launch.config, launch.config.image
    image_name = f"{image.name} ({image.id})" if image.id else image.name
    return AwsRunPlan(
        type=config.instance_type,
        region=config.region,
        spot=config.spot,
        ami=image.id or None,
        usd_per_hour=config.usd_per_hour,
        max_hours=config.max_hours,
        max_usd=config.max_usd,
        disk_usd_per_month=round(config.disk_usd_per_month, 4),
        files=len(files.files),
        withheld=files.withheld,
        steps=[
            f"Make a new key, and a security group for ssh alone, from {listed(networks) or 'your address'}",
            f"Launch {image_name} with an encrypted disk and IMDSv2",
            f"Have it stop itself after {config.max_hours:g} hours{config.or_when_idle}",
            f"Wait for ssh, verify the host key, and copy ongpu and {files} from {files.top}",
            *_job_steps(job, launch.candidate.judged.builds),
            f"Fetch {listed(job.fetch) or 'all that it wrote in the project'} into a new folder in {out}",
            "Leave the instance up" if keep else "Terminate the instance, and remove its disk, key and security group",
        ],
    )


def _job_steps(job: JobSpec, builds: str) -> Iterator[str]:
    """Yield each command that runs on the instance, with its purpose."""
    install = f"Install {builds or 'the environment'}"
    purposes = {"setup": f"{install}, and verify it" if job.verify else install, "job": "Run", "bench": "Benchmark"}
    for step in steps.steps(job, ["ongpu"], f"~/{FOLDER}"):
        yield f"{purposes[step.name]}: {command_line(step.argv)}"
