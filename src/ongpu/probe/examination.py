"""What is installed for an interpreter: its packages, builds, libraries and tools."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ongpu.catalog.cpu_builds import GPU_NAME
from ongpu.catalog.libraries import wheel_stem
from ongpu.frameworks import KNOWN
from ongpu.frameworks.base import Site
from ongpu.model.installed import Obstacle, reasons
from ongpu.model.names import required_name
from ongpu.model.snapshot import Build, Environment, Package
from ongpu.model.systems import SYSTEMS
from ongpu.probe.builds import BuildFinder
from ongpu.probe.bundles import is_portable
from ongpu.probe.cpu_builds import cpu_builds
from ongpu.probe.gpu_extras import gpu_extras
from ongpu.probe.host_compiler import host_compiler
from ongpu.probe.interpreter import Interpreter
from ongpu.probe.namesakes import namesake_of
from ongpu.probe.numpy_abi import is_for_numpy1
from ongpu.probe.nvcc import with_msvcs, with_nvccs
from ongpu.probe.packages import find_overlaps, missing_files, probe_site
from ongpu.probe.projects import owner_of
from ongpu.probe.sources import source_of
from ongpu.probe.toolkits import Inventory
from ongpu.probe.unfinished import unfinished_commands

# Only the version of these matters, and that is in the name of their metadata's folder.
_VERSION_SUFFICES = ("numpy", "keras")


def examine(interpreter: Interpreter, met: list[Obstacle], script_folder: Path | None) -> Environment:
    """Return the environment of an interpreter. `met` grows with every obstacle, whatever it was that was sought."""
    target, site = interpreter.target, probe_site(interpreter)
    with target.noting() as unread_python:
        resolver = target.system.resolver(interpreter.path)
    inventory = Inventory(site)
    finder = BuildFinder(site, resolver, inventory)
    system = target.info().name
    builds = finder.find() if system in SYSTEMS else []
    builds = [replace(build, namesake=namesake_of(site, build, script_folder)) for build in builds]
    builds = [replace(build, for_numpy1=is_for_numpy1(site, build)) for build in builds]
    without_cuda = cpu_builds(site, builds) if system in SYSTEMS else []
    packages = _packages(site, builds, without_cuda)
    names = {package.name for package in packages}
    with target.noting() as unread_libraries:
        copies = inventory.copies()
        tools, unread_tools = inventory.tools()
    builds, tools = with_nvccs(site, [_with_source(site, build) for build in builds], tools)
    msvcs, tools = with_msvcs(target, builds, tools)
    owner = owner_of(interpreter.prefix, target) if builds else None
    sentences = reasons(met)

    def said(obstacles: Sequence[Obstacle]) -> list[str]:
        return list(dict.fromkeys(sentences[obstacle.culprit] for obstacle in obstacles))

    unknown = said([obstacle for obstacle in met if obstacle.dead]) + finder.unknown
    for found in site.distributions:
        if found.name in names and found.name not in _VERSION_SUFFICES:
            unknown += said(found.unread)
    if builds and not resolver:
        cause = unread_python[0].reason if unread_python else target.system.unknown_loader
        unknown.append(f"{cause}, so its libraries were not examined")
    unread = {"packages": site.unread, "libraries": inventory.unread_wheels + unread_libraries, "tools": unread_tools}
    return Environment(
        python=str(interpreter.path),
        version=interpreter.version,
        prefix=str(interpreter.prefix),
        kind=interpreter.kind,
        chosen=interpreter.chosen,
        managed=interpreter.managed,
        has_pip=site.get("pip") is not None,
        sites=list(map(str, interpreter.sites)),
        packages=packages,
        overlaps=find_overlaps(site, names - set(without_cuda)),  # OpenCV's twins are no matter of the GPU
        builds=builds,
        copies=copies,
        tools=tools,
        msvcs=msvcs,
        unknown=list(dict.fromkeys(unknown)),
        unread={sought: said(obstacles) for sought, obstacles in unread.items() if obstacles},
        unfinished=unfinished_commands(target, interpreter.prefix),
        gpu_extras={} if builds else gpu_extras(site),
        cpu_builds=without_cuda,
        host_compiler=host_compiler(site, builds, tools),
        system=system,
        portable=is_portable(target, interpreter.prefix),
        synced_by=owner.manager_title if owner and owner.lock else "",
    )


def _with_source(site: Site, build: Build) -> Build:
    distribution = None if build.framework else site.get(build.distribution)
    return replace(build, source=source_of(site, distribution)) if distribution else build


def _belongs_in_snapshot(distribution: str) -> bool:
    if distribution.startswith("nvidia-") or distribution in ("cuda-toolkit", "numpy") or GPU_NAME.search(distribution):
        return True
    return any(framework.is_affected_by(distribution) for framework in KNOWN.values())


def _packages(site: Site, builds: list[Build], without_cuda: list[str]) -> list[Package]:
    """Return only the packages that bear on the GPU, since a snapshot gets shared."""
    names = {found.name for found in site.distributions if _belongs_in_snapshot(found.name)}
    names |= {build.distribution for build in builds} | set(without_cuda)
    whole = {name for name in names if wheel_stem(name) or any(one.includes(name) for one in KNOWN.values())}
    whole |= {build.distribution for build in builds}

    def is_wanted(name: str) -> bool:
        return name in names or wheel_stem(name) is not None

    return [
        Package(
            found.name,
            found.version,
            str(found.location),
            [line for line in found.requires if "extra" not in line and is_wanted(required_name(line))],
            shadowed=found.location != (site.get(found.name) or found).location,
            missing=missing_files(site, found) if found.name in whole else [],
        )
        for found in site.distributions
        if found.name in names
    ]
