"""Chainer has no CUDA code of its own. CuPy does its GPU work, and each major was made for one major of CuPy."""

from pathlib import Path
from typing import TYPE_CHECKING

from ongpu.frameworks import cupy
from ongpu.frameworks.base import Blueprint, Framework, Packaging, Pairing, Site, Trainer
from ongpu.model.findings import Finding, Remedy
from ongpu.model.installed import Distribution
from ongpu.model.locks import Forecast, LockContents, LockEntry
from ongpu.model.snapshot import Build, Environment
from ongpu.model.versions import exact_versions, numbers, short

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

# Chainer imports numpy.distutils, which needs an old setuptools, and uses aliases that NumPy 1.24 removed.
CAPS = ("setuptools<60", "numpy<1.24")
LAST_OF_EACH_MAJOR = ("7.8.1", "6.7.0", "5.4.0", "4.5.0", "3.5.0", "2.1.0")


def describe(folder: Path, distribution: Distribution, site: Site) -> Blueprint:
    if any(cupy.FRAMEWORK.publishes(found.name) for found in site.distributions):
        return Blueprint()
    return Blueprint(False, "has no CuPy", lacks_package=True)


def conflicts(environment: Environment, chainer: Build) -> list[Finding]:
    base = environment.build("cupy")
    if not base or numbers(chainer.version) < (4,) or short(base.version, 1) == short(chainer.version, 1):
        return []
    remedy = Remedy(f"Install CuPy {short(chainer.version, 1)}.")
    summary = f"{chainer.label} was not made for {base.label}"
    return [Finding("package-conflict", "warning", summary, [], remedy, chainer.name)]


def pairing(specifier: "SpecifierSet") -> Pairing | None:
    exact = exact_versions(specifier)
    version = next(filter(specifier.contains, exact or LAST_OF_EACH_MAJOR), None)
    major = numbers(version)[0] if numbers(version) else 0
    if not 2 <= major <= 7:
        return None
    cupy_major = major if major >= 4 else major - 1  # CuPy skipped 3 to catch up
    return Pairing([f"chainer=={version}", *CAPS], f"=={cupy_major}.*")


def forecast(entry: LockEntry, contents: LockContents) -> Forecast:
    return Forecast() if any(map(cupy.FRAMEWORK.publishes, contents.entries)) else Forecast(False, "has no CuPy")


FRAMEWORK = Framework(
    name="chainer",
    title="Chainer",
    folders=("chainer",),
    distributions="chainer",
    describe=describe,
    forecast=forecast,
    rank=5,
    stands_on="cupy",
    conflicts=conflicts,
    has_test_kernels=True,
    packaging=Packaging(pairing=pairing),
    trainer=Trainer("chainer", "2.0", channels_first=True),
)
