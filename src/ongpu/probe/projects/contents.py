"""What an environment holds, as far as that tells whose it is."""

import re
from pathlib import Path

import msgspec

from ongpu.model.names import normal
from ongpu.probe.prefixes import sites_in
from ongpu.targets import Target


class MetadataFolder(msgspec.Struct, frozen=True):
    name: str  # normalised
    version: str
    path: Path


def metadata_in(target: Target, prefix: Path) -> list[MetadataFolder]:
    """Return the metadata of each Python distribution."""
    return [
        MetadataFolder(normal(match[1]), match[2], site / name)
        for site in sites_in(target, prefix)
        for name in target.names(site)
        if (match := re.fullmatch(r"([^-]+)-([^-]+)(-.*)?\.(dist|egg)-info", name))
    ]


def conda_names(target: Target, prefix: Path) -> set[str]:
    """Return the normalised names of the conda packages."""
    records = (name for name in target.names(prefix / "conda-meta") if name.endswith(".json"))
    return {normal(name.rsplit("-", 2)[0]) for name in records}
