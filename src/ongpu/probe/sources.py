"""Whether an installed package was compiled on this machine, and from what."""

import re

from ongpu.frameworks.base import Site
from ongpu.model.installed import Distribution
from ongpu.model.origins import Origin, read_origin
from ongpu.model.secrets import masked
from ongpu.model.snapshot import Source
from ongpu.probe.packages import is_repackaged


def source_of(site: Site, distribution: Distribution) -> Source | None:
    """Return what a package was compiled from, or None if it came ready-made or does not tell."""
    with site.target.unnoted():
        tag = re.search(r"^Tag: .*-(linux|win)_", site.metadata_of(distribution, "WHEEL"), re.MULTILINE)
        if not tag or is_repackaged(site, distribution):
            return None
        if text := site.metadata_of(distribution, "direct_url.json"):
            return _direct_source(site, read_origin(text))
        # No index takes a wheel with the plain tag of the Linux that built it. On Windows, all have the same tag.
        return Source("index") if tag[1] == "linux" else None


def _direct_source(site: Site, origin: Origin | None) -> Source | None:
    if not origin:
        return Source("gone")
    if origin.url.endswith(".whl"):
        return None
    if (origin.path and not site.target.exists(origin.path)) or masked(origin.url) != origin.url:
        return Source("gone", origin.path or "")
    if origin.path and origin.is_editable:
        return Source("editable", origin.path)
    return Source("url", origin.address)
