"""Libraries whose CPU and GPU builds are published under several names: which one to install for a machine."""

from collections.abc import Sequence

import msgspec

from ongpu.catalog import cuda
from ongpu.frameworks._forecasts import by_label
from ongpu.frameworks.base import Framework
from ongpu.model.actions import Install, Manual
from ongpu.model.findings import Remedy
from ongpu.model.fit import RUNS, Outcome, fit
from ongpu.model.locks import Forecast, LockContents, LockEntry
from ongpu.model.shells import shell_of
from ongpu.model.snapshot import Build, Snapshot
from ongpu.model.systems import X86_64
from ongpu.model.versions import older, short


class WheelSeries(msgspec.Struct, frozen=True):
    """Releases under one name that were built alike, as measured on their wheels."""

    distribution: str
    since: str
    before: str | None
    cuda: str
    targets: str
    python: str = "3"  # the oldest
    python_before: str | None = None
    machines: tuple[str, ...] = X86_64
    has_every_release: bool = False
    system: str = "Linux"

    def spans(self, version: str) -> bool:
        return bool(version) and not older(version, self.since) and (not self.before or older(version, self.before))

    def requirement(self, version: str) -> str:
        """Return the requirement for this version, or for the nearest that the series has."""
        if not self.spans(version):
            return f"{self.distribution}>={self.since}" + (f",<{self.before}" if self.before else "")
        if self.has_every_release:
            return f"{self.distribution}=={short(version, 3)}"
        return f"{self.distribution}>={self.since},<={short(version, 3)}"


def fitting_wheel(snapshot: Snapshot, build: Build, library: Framework, published: Sequence[WheelSeries]) -> Remedy:
    """Return how to put a published GPU build in the place of all the installed names. The best series come first."""
    # Under two CUDA majors, NVIDIA's wheels of NCCL write the same files.
    majors = {short(other.cuda, 1) for other in snapshot.environment.builds if other.cuda and other.framework}
    options = [(series, _outcomes(snapshot, series)) for series in published if _is_installable(snapshot, series)]
    usable = [(series, outcomes) for series, outcomes in options if set(outcomes) <= {*RUNS, "unknown"}]
    if not usable:
        text = f"No wheel of {build.title} fits this card, driver and Python; compile it from source."
        return Remedy(text, actions=[Manual(text)])

    packages = snapshot.environment.packages
    twins = {one.name: one.version for one in packages if library.publishes(one.name) and not one.shadowed}

    def is_installed(series: WheelSeries) -> bool:
        return series.spans(twins.get(series.distribution, ""))

    def distance(option: tuple[WheelSeries, list[Outcome]]) -> tuple[bool, ...]:
        series, outcomes = option
        is_other_cuda = bool(majors) and short(series.cuda, 1) not in majors
        return is_other_cuda, "ptx" in outcomes, not is_installed(series), not series.spans(build.version)

    best = min(usable, key=distance)[0]
    # Of two names that overwrote each other, the GPU build is the one that the user chose.
    is_overwritten = len(twins) > 1 and is_installed(best)
    name = best.distribution
    requirement = f"{name}=={twins[name]}" if is_overwritten else best.requirement(build.version)
    return Remedy(f"Install {requirement} in its place.", actions=[Install([requirement], list(twins))])


def of_series(entry: LockEntry, contents: LockContents, published: Sequence[WheelSeries], last: str) -> Forecast:
    """Return the forecast for a locked wheel. `last` is the newest release that the series are known to cover."""
    system, machine, _ = contents.platform
    is_covered = not older(last, entry.release) and "." in entry.release and not entry.label
    for series in published if is_covered else ():
        is_for_here = series.system == system and machine in series.machines
        if series.distribution == entry.name and is_for_here and series.spans(entry.release):
            return Forecast(cuda=series.cuda, targets=tuple(series.targets.split()))
    return by_label(entry)


def from_conda(snapshot: Snapshot, specification: str) -> Remedy:
    """Return how to get the CUDA build of a library that conda installed. A wheel would overwrite conda's files."""
    return Remedy("Install conda-forge's CUDA build.", shell_of(snapshot.environment).conda_install(specification))


def _is_installable(snapshot: Snapshot, series: WheelSeries) -> bool:
    python = snapshot.environment.version
    has_python = not older(python, series.python) and (not series.python_before or older(python, series.python_before))
    return has_python and snapshot.host.machine in series.machines and snapshot.environment.system == series.system


def _outcomes(snapshot: Snapshot, series: WheelSeries) -> list[Outcome]:
    """Return how the series fits each card that a job would get."""
    driver = snapshot.driver
    cards = driver.offered_cards
    needs = cuda.needs(series.cuda, tuple(series.targets.split()))
    capabilities = [card.capability for card in cards] or [None]
    return [fit(needs, cuda.offer(capability, driver.version, driver.highest_cuda)) for capability in capabilities]
