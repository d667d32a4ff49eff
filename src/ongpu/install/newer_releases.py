"""Releases that the index has and the catalogue does not."""

from collections.abc import Iterator
from contextlib import suppress

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from ongpu.catalog.builds import Release
from ongpu.catalog.libraries import wheel_stem
from ongpu.frameworks import FRAMEWORKS, framework_of, releases
from ongpu.install.resolver import PackageResolver
from ongpu.model.errors import InstallError
from ongpu.model.versions import short


def beyond_catalogue(
    framework: str, specifier: SpecifierSet, machine: str, python: str, resolver: PackageResolver, system: str = "Linux"
) -> list[Release]:
    """Return a release newer than the catalogue, judged by the NVIDIA wheels that its metadata asks for."""
    if system == "Windows" and FRAMEWORKS[framework].packaging.last_for_windows:
        return []
    defaults = [row for row in releases(framework, system) if not row.index and row.machine == machine]
    last = defaults[-1] if defaults else None
    if not last or not _accepts_newer(specifier, last.version):
        return []
    name = FRAMEWORKS[framework].packaging.recipe(last).wheels[0].partition("==")[0]
    try:
        packages = resolver.packages([f"{name}{specifier & f'>{last.version}'}"])
    except InstallError:
        return []
    versions = {wheel_stem(package.name) or package.name: package.version for package in packages.values()}
    version = next(found for key, found in versions.items() if framework_of(key) is FRAMEWORKS[framework])
    release = short(versions.get("cuda-runtime") or versions.get("cuda-nvrtc") or "")
    if FRAMEWORKS[framework].packaging.pins_libraries:
        cuda, cudnn = release or last.cuda, versions.get("cudnn")
    else:  # the newest minor says nothing of the build
        cuda, cudnn = short(release, 1) or last.cuda, last.cudnn
    return [
        Release(
            framework,
            last.distribution,
            version,
            cuda,
            [python],
            machine,
            last.glibc,
            cudnn,
            extras=last.extras,
            system=system,
        )
    ]


def _accepts_newer(specifier: SpecifierSet, version: str) -> bool:
    names_newer = any(named > Version(version) for named in named_versions(specifier))
    has_no_cap = specifier.contains("999")
    return names_newer or has_no_cap


def named_versions(specifier: SpecifierSet) -> Iterator[Version]:
    """Yield the version in each clause."""
    for clause in specifier:
        with suppress(InvalidVersion):  # === takes any text
            yield Version(clause.version.removesuffix(".*"))
