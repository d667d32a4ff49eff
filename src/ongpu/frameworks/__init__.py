"""One module for each framework and each other GPU library, with all that is particular to it. See `base.Framework`."""

import importlib
import os
import re
from collections.abc import Iterable
from functools import cache

from ongpu.catalog import builds
from ongpu.catalog.builds import Release
from ongpu.frameworks.base import Framework
from ongpu.model.words import closest


def _discover() -> dict[str, Framework]:
    """Return every Framework in a module of this folder, so that adding one edits no list."""
    found: list[Framework] = []
    for file in sorted(os.listdir(__path__[0])):
        if file.endswith(".py") and not file.startswith("_"):
            module = importlib.import_module(f"{__name__}.{file.removesuffix('.py')}")
            found += [value for value in vars(module).values() if isinstance(value, Framework)]
    return {framework.name: framework for framework in sorted(found, key=lambda framework: framework.rank)}


KNOWN = _discover()
FRAMEWORKS = {name: one for name, one in KNOWN.items() if not one.is_library}
LIBRARIES = {name: one for name, one in KNOWN.items() if one.is_library}
DEFAULT = next(iter(FRAMEWORKS.values()))  # the one to suggest when the user has named none
_ALIASES = {
    alias: framework.name for framework in KNOWN.values() for alias in (*framework.aliases, *framework.applications)
}

GROWTH = {name: value for one in FRAMEWORKS.values() for name, value in one.variables.grow_memory.items()}
CPU_ONLY = {name: value for one in FRAMEWORKS.values() for name, value in one.variables.cpu_only.items()}
CPU_ONLY["CUDA_VISIBLE_DEVICES"] = "-1"
THREAD_COUNTS = ("OMP_NUM_THREADS", *(name for one in FRAMEWORKS.values() for name in one.variables.thread_counts))
# Packages that call nvcc at run time, and whether they seek it on PATH alone.
NVCC_USERS = {"pycuda": True, "flashinfer-python": False, "gsplat": False, "exllamav2": False}
NVCC_USERS |= {name: one.seeks_nvcc == "on-path" for name, one in LIBRARIES.items() if one.seeks_nvcc}
# Those of them that compile all their kernels at first use, unless the wheel brings them.
PREBUILT_OR_COMPILED = ("gsplat", "exllamav2")
OPENS_OR_FAILS = tuple(name for name, one in LIBRARIES.items() if one.opens_libraries)


def framework_of(distribution: str) -> Framework | None:
    """Return the framework that is published under this name."""
    return next((framework for framework in FRAMEWORKS.values() if framework.publishes(distribution)), None)


@cache
def module_of(distribution: str) -> Framework | None:
    """Return the framework or the library that this distribution is, or is a part of."""
    return next((one for one in KNOWN.values() if one.includes(distribution)), None)


def host_of_companion(distribution: str) -> Framework | None:
    """Return the framework that this package is released in step with."""
    return next((framework for framework in FRAMEWORKS.values() if distribution in framework.companions), None)


def released_with(distribution: str) -> Framework | None:
    """Return the framework that this distribution is, or is a companion of."""
    return framework_of(distribution) or host_of_companion(distribution)


def canonical(name: str) -> str:
    """Return the name of a build, from what a user may type: an alias, a distribution, or a module's spelling."""
    name = name.strip().lower().replace("_", "-")
    name = _ALIASES.get(name, name)
    return next((one.name for one in KNOWN.values() if one.publishes(name)), name)


def likely_meant(name: str) -> str | None:
    """Return the framework or the library that an unknown name is probably a slip for."""
    match = None if canonical(name) in KNOWN else closest(name, [*KNOWN, *_ALIASES])
    return canonical(match) if match else None


def similar_package(names: Iterable[str]) -> str:
    """Return a question about the first of these names that is probably a slip for a known one, or ""."""
    for name in names:
        if not module_of(name) and (meant := likely_meant(name)):
            return f"Did you mean `{meant}` for `{name}`?"
    return ""


def stands_for(requirement_name: str) -> Framework | None:
    """Return the framework whose build `setup` chooses for this name. Any other name is installed as it is."""
    framework = FRAMEWORKS.get(canonical(requirement_name))
    if framework and re.fullmatch(framework.packaging.other_packages, requirement_name):
        return None
    return framework


@cache
def releases(name: str, system: str = "Linux") -> list[Release]:
    """Return a framework's published GPU builds: the default wheels, oldest first, then those on its own index."""
    packaging = FRAMEWORKS[name].packaging
    defaults = list(packaging.releases or builds.default_wheels(name))
    index = packaging.own_index
    if system == "Windows":
        on_index = [other for default in defaults if index for other in index.windows_builds_of(default)]
        return builds.default_wheels(name, system) + on_index
    return defaults + [other for default in defaults if index for other in index.builds_of(default)]
