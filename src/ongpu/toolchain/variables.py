"""What setuptools, PyTorch, CMake, pip and uv must be told. What the user has set stays."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ongpu.frameworks import KNOWN
from ongpu.model.fit import best_target
from ongpu.toolchain.compilers import HOST_VARIABLES, NVCC_VARIABLES
from ongpu.toolchain.plan import Toolchain

COMPILER_VARIABLES = (*NVCC_VARIABLES, *HOST_VARIABLES)
_JOB_VARIABLES = ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL")
_ANY_CAPABILITY = "8.0"  # for which each package has its variable
_OFF = ("0", "off", "no", "false")


class Settings(NamedTuple):
    variables: dict[str, str]  # those that are set or extended
    doubts: dict[str, str]  # for each of the user's own that cannot work, why


def settings(
    toolchain: Toolchain, folder: Path, jobs: int, own: Mapping[str, str], user: Mapping[str, str]
) -> Settings:
    """Return the variables for a toolchain whose links are in `folder`. `own` are those of the package to be built."""
    defaults = _compilers(toolchain, folder) | _architectures(toolchain.architectures)
    # Each job is one compiler, so that the jobs alone decide how much memory it takes.
    given_jobs = next(filter(None, map(user.get, _JOB_VARIABLES)), str(jobs))
    defaults |= dict.fromkeys(_JOB_VARIABLES, given_jobs) | {"NVCC_THREADS": "1", "FORCE_CUDA": "1"}
    # The installers would hand back a wheel that was built earlier, for the CPU or for another card.
    defaults |= {"PIP_NO_CACHE_DIR": "1", "UV_NO_CACHE": "1", "DIST_EXTRA_CONFIG": f"{folder}/setup.cfg", **own}
    variables = {name: value for name, value in defaults.items() if not user.get(name)}
    if "CMAKE_ARGS" in own and user.get("CMAKE_ARGS"):  # of two values for one option, CMake takes the last
        variables["CMAKE_ARGS"] = f"{own['CMAKE_ARGS']} {user['CMAKE_ARGS']}"
    variables |= _search_paths(toolchain, folder, user)
    variables["UV_PYTHON"] = toolchain.environment.python
    return Settings(variables, _doubts(toolchain, jobs, own, user))


def _compilers(toolchain: Toolchain, folder: Path) -> dict[str, str]:
    home, host = toolchain.cuda_home(folder), toolchain.host
    variables = dict.fromkeys(("CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT"), str(home))
    variables["CUDACXX"] = f"{home}/bin/nvcc"
    if host and host.cc and host.cxx and " " not in host.cxx:  # nvcc takes no command, such as `ccache g++`
        variables |= {"CC": host.cc, "CXX": host.cxx, "CUDAHOSTCXX": host.cxx}
    return variables


def _architectures(capabilities: list[str]) -> dict[str, str]:
    plain = [capability.replace(".", "") for capability in capabilities]
    if not plain:
        return {}
    variables = dict.fromkeys(("CUDAARCHS", "TCNN_CUDA_ARCHITECTURES"), ";".join(plain))
    for module in KNOWN.values():
        variables |= module.variables.architectures(capabilities)
    return variables


def _search_paths(toolchain: Toolchain, folder: Path, user: Mapping[str, str]) -> dict[str, str]:
    own_programs = os.path.dirname(toolchain.environment.python)
    programs = [own_programs, f"{toolchain.cuda_home(folder)}/bin"]
    if os.path.exists(f"{own_programs}/nvcc"):
        programs.reverse()
    variables = {"PATH": _joined(f"{folder}/tools", *programs, user.get("PATH"))}
    if toolchain.is_whole:
        return variables
    variables["CPATH"] = _joined(user.get("CPATH"), f"{folder}/include")
    variables["LIBRARY_PATH"] = _joined(user.get("LIBRARY_PATH"), f"{folder}/lib64", f"{folder}/lib64/stubs")
    # For the linker, which follows one library to the next, and for programs that the build runs. The environment's
    # own come first, since the build imports its framework.
    toolkit, *others = toolchain.suppliers
    folders = [str(path) for supplier in [*others, toolkit] for path in supplier.libraries[:1]]
    variables["LD_LIBRARY_PATH"] = _joined(user.get("LD_LIBRARY_PATH"), *folders)
    return variables


def _joined(*folders: str | None) -> str:
    return os.pathsep.join(filter(None, folders))


def _doubts(toolchain: Toolchain, jobs: int, own: Mapping[str, str], user: Mapping[str, str]) -> dict[str, str]:
    doubts = {}
    for name in _architectures([_ANY_CAPABILITY]):
        if why := _architecture_doubt(toolchain, user.get(name, "")):
            doubts[name] = why
    for name in _JOB_VARIABLES:
        if user.get(name, "").isdecimal() and int(user[name]) > 2 * jobs:
            doubts[name] = f"the memory and the cores here are enough for about {jobs}"
    for name in ("FORCE_CUDA", *own):
        if user.get(name, "").lower() in _OFF and own.get(name, "").lower() not in _OFF:
            doubts[name] = "it turns CUDA off"
    options = dict(re.findall(r"-D(\w+)(?::\w+)?=(\S+)", user.get("CMAKE_ARGS", "")))
    if why := _architecture_doubt(toolchain, options.get("CMAKE_CUDA_ARCHITECTURES", "")):
        doubts["CMAKE_ARGS"] = why
    if any(value.lower() in _OFF and f"-D{option}=" in own.get("CMAKE_ARGS", "") for option, value in options.items()):
        doubts["CMAKE_ARGS"] = "it turns CUDA off"
    return doubts


def _architecture_doubt(toolchain: Toolchain, value: str) -> str | None:
    """Return why a list such as `8.6;9.0+PTX` or `86-real;90` cannot work. One with names is not judged."""
    words = re.split(r"[;, ]+", value.strip("'\" ;"))
    matches = [re.fullmatch(r"(\d+)\.?(\d)[af]?(\+PTX|-real|-virtual)?", word) for word in words]
    targets = []
    for match in matches:
        if not match:
            return None
        number = match[1] + match[2]
        if toolchain.nvcc.targets and f"sm_{number}" not in toolchain.nvcc.targets:
            return f"nvcc {toolchain.nvcc.release} cannot compile for {match[1]}.{match[2]}"
        targets.append(f"sm_{number}")
        if match[3] in ("+PTX", "-virtual"):
            targets.append(f"compute_{number}")
    missed = [capability for capability in toolchain.needs.capabilities if not best_target(targets, capability)]
    return f"it has no machine code for the card, whose compute capability is {missed[0]}" if missed else None
