"""EC2 instance types, their prices and AWS's image for them. scripts/refresh_instances.py writes the table."""

import math
import re
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from ongpu.catalog import cards
from ongpu.model.versions import older
from ongpu.model.words import closest

TABLE = Path(__file__).with_name("instances.json")
# What can be the name of a type, even of one that is newer than the table.
NAME = re.compile(r"[a-z][a-z0-9-]{0,30}\.(nano|micro|small|medium|large|\d*xlarge|metal[a-z0-9-]{0,20})")
PRICED_REGION = "us-east-1"
DISK_USD_PER_GIB_MONTH = 0.08  # gp3 there, from https://aws.amazon.com/ebs/pricing/

# The Deep Learning Base AMI. Its driver, with the open modules, is from the release notes of 2026-10-08 in
# https://docs.aws.amazon.com/dlami/latest/devguide/; its glibc is that of Ubuntu 24.04.
IMAGE_PARAMETER = "/aws/service/deeplearning/ami/{}/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"
IMAGE_DRIVER, IMAGE_GLIBC = "595", "2.39"

# For each retired family, today's family for the same kind of work.
SUCCESSORS = {"g2": "g4dn", "g3": "g4dn", "g3s": "g4dn", "p2": "g4dn", "p3": "g5"}
MACHINES = {"x86_64": "x86_64", "arm64": "aarch64"}  # EC2's names, and Linux's


class InstanceType(msgspec.Struct, frozen=True, omit_defaults=True):
    """A type with NVIDIA cards."""

    name: str
    gpu: str
    gpus: int
    gpu_mib: int  # of each card
    vcpus: int
    memory_mib: int
    capability: str | None = None
    machine: str = "x86_64"
    fraction: bool = False  # it gets a slice of one card

    @property
    def retired(self) -> bool:
        return family(self.name) in SUCCESSORS

    @property
    def own_image(self) -> str | None:
        """Return why the Base AMI cannot drive it, or None."""
        if self.fraction:
            return "a slice of a card needs the GRID driver"
        if self.capability and older(self.capability, "7.5"):
            return f"the {self.gpu} needs the proprietary driver"
        return None


class InstanceTable(msgspec.Struct):
    date: str  # of the prices
    sources: list[str]
    types: list[InstanceType]
    usd_per_hour: dict[str, float]  # of every type, with a GPU or not


@cache
def table() -> InstanceTable:
    return msgspec.json.decode(TABLE.read_bytes(), type=InstanceTable)


def family(instance_type: str) -> str:
    return instance_type.partition(".")[0]


def by_name(instance_type: str) -> InstanceType | None:
    return next((row for row in table().types if row.name == instance_type), None)


def usd_per_hour(instance_type: str) -> float | None:
    """Return the price on demand, for Linux in us-east-1. A retired type has its last price."""
    return table().usd_per_hour.get(instance_type)


def similar_type(name: str) -> str:
    """Return a question that suggests a type for a slip, for a family or for a card; or ""."""
    # The cheapest comes last, so that it stands for its card and its family.
    rows = sorted(table().types, key=lambda row: -(usd_per_hour(row.name) or math.inf))
    spellings = {spelling: row.name for row in rows for spelling in (row.gpu, family(row.name), row.name)}
    match = closest(name, spellings)
    return f"Did you mean `{spellings[match]}`?" if match else ""


def lacks_gpu(instance_type: str) -> bool:
    """Return whether it is known to have no NVIDIA card."""
    has_cards = any(family(row.name) == family(instance_type) for row in table().types)
    return instance_type in table().usd_per_hour and not has_cards


def successor(retired: InstanceType) -> InstanceType:
    """Return the smallest of today's types with as many cards, or failing that with the most."""
    rows = [row for row in table().types if family(row.name) == SUCCESSORS[family(retired.name)]]
    return min(rows, key=lambda row: (-min(row.gpus, retired.gpus), row.vcpus))


def from_api(description: dict[str, Any]) -> InstanceType | None:
    """Return the type in one answer of DescribeInstanceTypes, or None if it has no NVIDIA cards."""
    gpu = (description.get("GpuInfo", {}).get("Gpus") or [{}])[0]
    machines = [MACHINES[name] for name in description["ProcessorInfo"]["SupportedArchitectures"] if name in MACHINES]
    if gpu.get("Manufacturer") != "NVIDIA" or not machines:
        return None
    model = cards.by_name(gpu["Name"])
    return InstanceType(
        description["InstanceType"],
        gpu["Name"],
        gpu["Count"] or 1,
        gpu["MemoryInfo"]["SizeInMiB"],
        description["VCpuInfo"]["DefaultVCpus"],
        description["MemoryInfo"]["SizeInMiB"],
        model.capability if model else None,
        machines[0],
        fraction=not gpu["Count"],
    )
