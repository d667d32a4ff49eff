"""The compilers that a build calls at run time, and whether it finds them."""

import re

from ongpu.catalog.libraries import wheel_name
from ongpu.model import paths
from ongpu.model.actions import Action, Install, MakeToolsFindable, Manual
from ongpu.model.findings import Finding, Remedy
from ongpu.model.snapshot import Build, Environment, Tool


def tool_findings(environment: Environment, build: Build) -> list[Finding]:
    findings = []
    for name in missing_tools(environment, build):
        copies = [tool for tool in environment.tools if tool.name == name]
        reason, evidence, remedy = _off_path(environment, build, copies[0]) if copies else _not_installed(build, name)
        summary = f"{build.label} compiles some kernels with {name}, {reason}"
        findings.append(Finding("toolkit-missing", "warning", summary, evidence, remedy, build.name))
    return findings


def missing_tools(environment: Environment, build: Build) -> list[str]:
    """Return the names of the tools that the build needs and does not find. nvcc has checks of its own."""
    found = {tool.name for tool in environment.tools if _is_found(environment, build, tool)}
    return [name for name in build.tools if name not in found and name != "nvcc"]


def tool_wheel(build: Build, name: str) -> str | None:
    """Return the wheel that brings a tool. NVIDIA's has ptxas and libdevice, but no nvcc."""
    return wheel_name("cuda-nvcc", build.cuda) if build.cuda else None


def unused_tool_home(environment: Environment, build: Build) -> str | None:
    """Return the folder of an installed wheel with the libdevice that the build misses, and would not look in."""
    if build.tool_homes is None or "libdevice" not in missing_tools(environment, build):
        return None
    in_wheels = (tool for tool in environment.tools if tool.name == "libdevice" and tool.place == "wheel")
    return next(map(_home, in_wheels), None)


def _home(libdevice: Tool) -> str:
    return re.sub(r"[/\\]nvvm[/\\]libdevice$", "", paths.dirname(libdevice.path))


def _is_found(environment: Environment, build: Build, tool: Tool) -> bool:
    if build.tool_homes is not None:
        return any(paths.is_inside(tool.path, home) for home in build.tool_homes)
    if tool.name == "libdevice" and any(other.place == "PATH" for other in environment.tools):
        return True  # XLA also seeks it beside the ptxas on PATH
    return tool.place != "toolkit"


def _off_path(environment: Environment, build: Build, tool: Tool) -> tuple[str, list[str], Remedy]:
    """Return the reason, the evidence and the remedy."""
    evidence = [f"found: {tool.path}"]
    if tool.name != "libdevice":
        return "which is installed but not on PATH", evidence, Remedy(f"Add {paths.dirname(tool.path)} to PATH.")
    text = f"Set XLA_FLAGS=--xla_gpu_cuda_data_dir={_home(tool)}."
    actions: list[Action] = []
    if unused_tool_home(environment, build):
        actions = [MakeToolsFindable(build.name)]
    elif build.tool_homes is not None and (wheel := tool_wheel(build, tool.name)):
        actions = [Install([wheel]), Manual(text)]  # the copy outside may be of a CUDA that the build cannot use
    return "which is installed but not where XLA looks", evidence, Remedy(text, actions=actions)


def _not_installed(build: Build, name: str) -> tuple[str, list[str], Remedy]:
    """Return the reason, the evidence and the remedy."""
    wheel = tool_wheel(build, name)
    text = f"Install the CUDA {build.cuda} toolkit." if build.cuda else "Install the CUDA toolkit."
    return "which is not installed", [], Remedy(text, actions=[Install([wheel])] if wheel else [])
