"""What an environment, its cards and its driver ask of a toolchain."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ongpu.checks.cards import judged_cards
from ongpu.checks.describe import extension_hosts
from ongpu.frameworks import FRAMEWORKS, module_of
from ongpu.model.snapshot import Build, Environment, Snapshot
from ongpu.model.versions import numbers, short
from ongpu.targets import this_machine

_USUAL_LIBRARIES = ("cublas", "curand", "nvml")  # those that CUDA programs mostly link
_OLDEST_GCC = 8  # for C++17


class ToolchainNeeds(NamedTuple):
    capabilities: tuple[str, ...]
    framework: str | None = None  # the label of the build whose CUDA major is binding
    cuda: str | None = None  # that build's release
    usual_cuda: str | None = None  # without a framework, the release of the environment's other CUDA packages
    driver: str | None = None
    driver_cuda: str | None = None  # the highest that it supports
    oldest_gcc: int = _OLDEST_GCC
    accepted_targets: tuple[str, ...] = ()  # all that the framework's build tools know, if they refuse others
    libraries: tuple[str, ...] = _USUAL_LIBRARIES  # the families that are compiled against
    ninja: bool = True
    newest_cuda: str | None = None  # the last major that can compile the source


def needs_of(
    snapshot: Snapshot, isolated: bool, libraries: Sequence[str], subject: Build | None = None
) -> ToolchainNeeds:
    """Return the needs of a build in this environment. `subject` is the installed package that is to be compiled.

    An `isolated` build cannot import the framework, and so is no extension of it.
    """
    environment, driver = snapshot.environment, snapshot.driver
    capabilities = sorted({card.capability for card in judged_cards(snapshot) if card.capability}, key=numbers)
    hosts = [build for build in extension_hosts(environment) if build.gpu and build.cuda]
    with_cuda = [build for build in environment.builds if build.gpu and build.cuda]
    framework = next(iter(hosts + [build for build in with_cuda if build.framework]), None)
    if subject and subject.framework and subject in with_cuda:
        framework = subject
    needs = ToolchainNeeds(
        capabilities=tuple(capabilities),
        framework=framework.label if framework else None,
        cuda=framework.cuda if framework else None,
        usual_cuda=with_cuda[0].cuda if with_cuda else None,
        driver=driver.version,
        driver_cuda=driver.cuda,
        newest_cuda=newest_cuda_for({subject.distribution: subject.version} if subject else {}),
    )
    if framework and framework in hosts and not isolated:
        needs = _for_extension(needs, environment, framework)
    return needs._replace(libraries=tuple(dict.fromkeys([*needs.libraries, *libraries])))


def newest_cuda_for(packages: Mapping[str, str]) -> str | None:
    """Return the last CUDA major that can compile all these packages at these versions, or None if any can."""
    limits = (module.newest_nvcc(version) for name, version in packages.items() if (module := module_of(name)))
    return min(filter(None, limits), key=numbers, default=None)


def _for_extension(needs: ToolchainNeeds, environment: Environment, host: Build) -> ToolchainNeeds:
    """Return the needs with what the framework's own build tool insists on."""
    extensions, package = FRAMEWORKS[host.name].extensions, environment.package(host.distribution)
    if not extensions or not extensions.build_tool or not package:
        return needs
    tool = extensions.build_tool(this_machine(), Path(package.location))
    return needs._replace(oldest_gcc=tool.oldest_gcc, accepted_targets=tool.targets, libraries=tool.libraries)


def named_capabilities(variables: Mapping[str, str]) -> tuple[str, ...]:
    """Return the compute capabilities that the user's variables name, for a machine that has no card."""
    lists = [variables.get(framework.variables.names_capabilities, "") for framework in FRAMEWORKS.values()]
    dotted = re.findall(r"\d{1,2}\.\d", " ".join(lists))
    plain = re.findall(r"(\d{1,2})(\d)", variables.get("CUDAARCHS", ""))
    return tuple(sorted({*map(short, dotted), *map(".".join, plain)}, key=numbers))
