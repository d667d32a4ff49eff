"""The published build that should take the place of one that cannot use the GPU."""

from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from ongpu.catalog.builds import Release
from ongpu.catalog.libraries import file_name, name_on
from ongpu.frameworks import FRAMEWORKS, LIBRARIES
from ongpu.frameworks.base import Extensions, Framework
from ongpu.install.choose import Platform, matching, why_unfit
from ongpu.install.parts import Parts, for_release, toolkit_by_hand
from ongpu.model import paths
from ongpu.model.snapshot import Build, Copy, Environment
from ongpu.model.versions import numbers, short


class Replacement(NamedTuple):
    release: Release
    parts: Parts  # with manual steps only if no fitting build can do without
    removed: list[str]  # the distributions that make way for it


def replacement_for(environment: Environment, build: Build, platform: Platform) -> Replacement | None:
    """Return the nearest build that fits, or None. For a framework that stands on another, it is a build of that."""
    if build.name not in FRAMEWORKS or not any(offer.capability for offer in platform.offers):
        return None
    framework = FRAMEWORKS[FRAMEWORKS[build.name].stands_on or build.name]
    if platform.system == "Windows" and framework.packaging.has_none_for_windows(build.version):
        return None  # going back to an old release is for the user to decide
    specifier = _accepted_versions(environment, framework)
    if specifier is None:
        return None
    fitting = [
        row for row in matching(framework.name, specifier, system=platform.system) if not why_unfit(row, platform)
    ]
    leaders = _leaders(environment, framework)
    if leaders and platform.system == "Linux":  # they are compiled for the CUDA of the default wheel
        fitting = [row for row in fitting if not row.index]
    obtainable = [row for row in fitting if _is_obtainable(environment, row, platform)]
    release = _nearest(obtainable or fitting, build.version)
    if not release:
        return None
    parts = for_release(release, platform, platform.python or "")
    if obtainable:
        parts.manual.clear()
    elif runtime := _runtime_of(environment, release):
        found = _toolkit_at_hand(environment, release, runtime)
        parts.manual = [found if step == toolkit_by_hand(release.cuda) else step for step in parts.manual]
    present = [package.name for package in environment.packages if not package.shadowed]
    removed = [name for name in present if framework.includes(name)]
    if framework.extensions:
        companions = [name for name in framework.companions if name in present]
        parts.wheels += [_companion(framework.extensions, name, release) for name in companions]
        removed += companions
    for leader, since in leaders.items():
        if not _requires(environment, leader, release):
            parts.wheels.append(leader_requirement(leader, since))
            removed.append(leader)
    return Replacement(release, parts, removed)


def leader_requirement(distribution: str, since: str) -> str:
    """Return the requirement that lets an application move with the framework that it pins."""
    return f"{distribution}>={since}"


def _companion(extensions: Extensions, name: str, release: Release) -> str:
    """Return the requirement for a companion. On Windows, one without a label would take the CPU build."""
    if release.system == "Windows" and release.index and name in release.companions:
        return release.companion_pin(name)
    return extensions.companion_for(name, release.version)


def _leaders(environment: Environment, framework: Framework) -> dict[str, str]:
    """Return the installed applications that pin this framework, each with its first release that does."""
    return {
        build.distribution: library.leads_since
        for build in environment.builds
        if (library := LIBRARIES.get(build.name)) and library.leads_since and library.extends == framework.name
    }


def _requires(environment: Environment, distribution: str, release: Release) -> bool:
    package = environment.package(distribution)
    lines = [line.partition(";")[0].replace(" ", "") for line in package.requires] if package else []
    return f"{release.distribution}=={release.version}" in lines


def _accepted_versions(environment: Environment, framework: Framework) -> SpecifierSet | None:
    """Return the versions that an installed framework which stands on this one was made for, or None if unknown."""
    for build in environment.builds:
        if build.name in FRAMEWORKS and FRAMEWORKS[build.name].stands_on == framework.name:
            if not numbers(build.version):
                return None
            pairing = FRAMEWORKS[build.name].packaging.pairing(SpecifierSet(f"=={short(build.version, 3)}"))
            return SpecifierSet(pairing.base) if pairing else None
    return SpecifierSet()


def _is_obtainable(environment: Environment, release: Release, platform: Platform) -> bool:
    """Return whether all that it needs can be downloaded, or is a toolkit that the machine has already."""
    if not for_release(release, platform, platform.python or "").manual:
        return True
    return _runtime_of(environment, release) is not None and not release.url and not release.source


def _runtime_of(environment: Environment, release: Release) -> Copy | None:
    """Return this machine's copy of the CUDA runtime that a release needs."""
    name = name_on(environment.conventions, file_name("cudart", release.cuda) or "")
    return next((copy for copy in environment.copies if copy.name == name), None)


def _toolkit_at_hand(environment: Environment, release: Release, runtime: Copy) -> str:
    """Return the manual step for a toolkit that is installed already."""
    home = paths.dirname(paths.dirname(runtime.path))
    text = f"Use the CUDA {release.cuda} that is in {home}"
    compilers = [tool for tool in environment.tools if tool.name == "nvcc"]
    own = [tool for tool in compilers if paths.dirname(paths.dirname(tool.path)) == home]
    if release.source and own and not any(tool.place == "PATH" for tool in compilers):
        text += f", and add {paths.dirname(own[0].path)} to PATH"
    return text


def _nearest(rows: list[Release], version: str) -> Release | None:
    """Return the installed version if it fits, else the newest version built for the closest CUDA that fits."""
    try:
        installed = Version(Version(version).public)
    except ValueError:  # InvalidVersion, or a number too long for `int`
        return next(iter(rows), None)
    same = [row for row in rows if Version(row.version) == installed]
    series = [row for row in rows if numbers(row.version)[:2] == installed.release[:2]]
    newer = [row for row in rows if Version(row.version) > installed]
    if same or series or not newer:
        return next(iter(same or series or rows), None)
    closest = newer[-1]
    return next(row for row in newer if (row.cuda, short(row.version, 1)) == (closest.cuda, short(closest.version, 1)))
