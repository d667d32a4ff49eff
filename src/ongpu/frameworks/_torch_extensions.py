"""What the modules of PyTorch's extensions share."""

import re
from pathlib import Path

from ongpu.catalog.builds import index_label
from ongpu.frameworks.base import FOR_ROCM, Blueprint, BuildTool, Site
from ongpu.model.actions import Install, same_release_for
from ongpu.model.findings import Finding, Remedy
from ongpu.model.installed import Distribution
from ongpu.model.names import required_name
from ongpu.model.snapshot import Build, Environment
from ongpu.targets import Target

_GCC_FOR_STANDARD = {"c++20": 11, "c++17": 9}
_GCC_FOR_CPP14 = 5


def without_cuda(site: Site) -> Blueprint | None:
    """Return the blueprint of an extension beside a PyTorch that has no CUDA, which then has none either."""
    torch = site.frameworks.get("torch")
    if not torch or torch.gpu is not False:
        return None
    return Blueprint(False, FOR_ROCM if torch.remark == FOR_ROCM else "stands on a CPU-only PyTorch")


def came_along(distribution: Distribution, site: Site) -> bool:
    """Return whether another package requires it, and nothing shows that the user asked for it too."""
    start = distribution.name.partition("-")[0]
    lines = [line for found in site.distributions for line in found.requires if line.startswith(start)]
    if not any(required_name(line) == distribution.name and "extra" not in line for line in lines):
        return False
    # Only pip tells: uv and conda mark every package as requested.
    if not distribution.metadata or site.metadata_of(distribution, "INSTALLER").strip() != "pip":
        return True
    return not site.target.exists(distribution.metadata / "REQUESTED")


def beside_torch(environment: Environment, build: Build, requirement: str, advice_only: bool = False) -> Install:
    """Return the action that replaces an extension. Naming PyTorch keeps the new release from moving it."""
    torch = environment.build("torch")
    kept = [environment.pin(torch)] if torch else []
    return Install([requirement, *kept], [build.distribution], advice_only=advice_only)


def for_other_cuda(build: Build, cuda: str, torch: Build, action: Install | None = None) -> Finding:
    """Return the error for a companion that refuses to import beside a PyTorch for another CUDA.

    Unless `action` says otherwise, the remedy is the same release from PyTorch's index.
    """
    action = action or same_release_for(build.name, build.version, index_label(torch.cuda or ""))
    summary = f"{build.label} was built for CUDA {cuda}, and PyTorch for CUDA {torch.cuda}"
    remedy = Remedy("Install the build for that CUDA.", actions=[action])
    return Finding("package-conflict", "error", summary, [], remedy, build.name)


def build_tool(target: Target, location: Path) -> BuildTool:
    """Return what torch.utils.cpp_extension insists on."""
    source = target.read(location / "torch/utils/cpp_extension.py")
    table = re.search(r"supported_arches = \[(.*?)\]", source, re.DOTALL)
    capabilities = re.findall(r"(\d+)\.(\d)['\"]", table[1] if table else "")
    oldest_gcc = next((gcc for standard, gcc in _GCC_FOR_STANDARD.items() if standard in source), _GCC_FOR_CPP14)
    targets = tuple(f"sm_{major}{minor}" for major, minor in capabilities)
    return BuildTool(oldest_gcc, targets, ("cublas", "cusparse", "cusolver"))


def gcc_of_headers(site: Site) -> str | None:
    header = site.first_file(site.paths, "torch/include/c10/util/C++17.h")
    floor = re.search(r"__GNUC__ < (\d\d?)\b", site.target.read(header)) if header else None
    return floor[1] if floor else None
