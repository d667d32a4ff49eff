"""Packages that have a GPU build, and are installed without any CUDA code."""

import re
from contextlib import suppress

from ongpu.catalog.cpu_builds import GPU_NAME, is_listed
from ongpu.formats.errors import DamagedError
from ongpu.frameworks.base import Site
from ongpu.model.installed import Distribution
from ongpu.model.snapshot import Build

# What they say when they are asked for the GPU. MMCV has only a function.
# Each pattern starts with a character that has no case, and looks back from there, which makes the search much faster.
_REFUSES_CUDA = (
    re.compile(
        rb" (?i:with(?:(?:(?<=not compiled with)|(?<=not built with)) (?:CUDA|GPU)"
        rb"|(?:(?<=compiled with)|(?<=built with))out (?:CUDA|GPU)"
        rb"|(?<=compile with) (?:-D)?\w{0,30}(?:CUDA|GPU)=(?:ON|1))"
        rb"|cuda version(?<=install the cuda version))"
    ),
    re.compile(rb"_(?i:compiling_cuda_version(?<=get_compiling_cuda_version))"),
)
_MOST_SEARCHED = 64 << 20  # bytes of a package's binaries


def cpu_builds(site: Site, builds: list[Build]) -> list[str]:
    """Return their names. Reading every package's messages is slow, and is done only where nothing has CUDA code."""
    with_cuda = {build.distribution for build in builds}
    with_cuda.update(found.name for found in site.distributions if GPU_NAME.search(found.name))
    names = []
    for found in site.distributions:
        # `openmm-cuda-12` is the GPU's part of `openmm`.
        if site.get(found.name) is not found or any(f"{name}-".startswith(f"{found.name}-") for name in with_cuda):
            continue
        if is_listed(found.name) or (not builds and refuses_cuda(site, found)):
            names.append(found.name)
    return [name for name in names if not any(name.startswith(f"{other}-") for other in names)]


def refuses_cuda(site: Site, distribution: Distribution) -> bool:
    """Return whether a package's largest binaries hold a message that they were compiled without CUDA."""
    target, searched = site.target, 0
    with target.unnoted():
        paths = [distribution.location / name for name in distribution.files]
        for size, path in sorted(((target.size(path) or 0, path) for path in paths), reverse=True):
            with suppress(OSError, DamagedError), target.system.open_library(path) as library:
                if any(map(library.constants, _REFUSES_CUDA)):
                    return True
            searched += size
            if searched > _MOST_SEARCHED:
                break
    return False
