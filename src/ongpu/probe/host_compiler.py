"""The C++ compiler that nvcc would call on Linux, for a package that compiles its kernels at run time."""

import re

from ongpu.frameworks import FRAMEWORKS, _c_compiler
from ongpu.frameworks.base import Site
from ongpu.model.snapshot import Build, HostCompiler, Tool
from ongpu.model.systems import LINUX
from ongpu.targets.paths import dirname

# With these, the user has chosen a compiler or lifted nvcc's check, in ways that are not worth following.
_OVERRIDES = ("CXX", "NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "PYTORCH_NVCC", "CC")


def host_compiler(site: Site, builds: list[Build], tools: list[Tool]) -> HostCompiler | None:
    """Return None if no build calls nvcc, or if it cannot be told which compiler that would get."""
    target = site.target
    if site.conventions is not LINUX or not any("nvcc" in build.tools for build in builds):
        return None
    if any(map(target.variables.get, _OVERRIDES)):
        return None
    with target.unnoted():
        # nvcc looks in its own folder first, and activating a conda environment puts that one's first on PATH.
        beside = [dirname(target.real_path(tool.path)) for tool in tools if tool.name == "nvcc"]
        if any(folder != "/usr/bin" and _has_compiler(site, folder) for folder in [f"{site.prefix}/bin", *beside]):
            return None
        path = target.which("g++") or target.which("c++")
        said = target.output_of(path, "--version") if path else ""
        floors = [one.extensions.gcc_of_headers(site) for one in FRAMEWORKS.values() if one.extensions]
    release = re.search(r"\) (\d{1,3}\.\d{1,3})", said) if "Free Software Foundation" in said else None
    return HostCompiler(
        path=path,
        gcc=release[1] if release else None,
        oldest_gcc=next(filter(None, floors), None),
        lacks_python_headers=_c_compiler.PYTHON_HEADERS in _c_compiler.missing_needs(site),
    )


def _has_compiler(site: Site, folder: str) -> bool:
    return any(re.fullmatch(r"(.*-conda.*-)?(gcc|g\+\+)", name) for name in site.target.names(folder))
