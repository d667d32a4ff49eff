"""The newest builds that fit card, driver, Python, glibc and processor together."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from ongpu.catalog import cuda, drivers
from ongpu.catalog.builds import Release, index_label
from ongpu.checks.cards import judged_cards
from ongpu.frameworks import FRAMEWORKS, releases
from ongpu.model.fit import RUNS, Needs, Offer, fit
from ongpu.model.snapshot import Snapshot
from ongpu.model.systems import conventions_of
from ongpu.model.versions import numbers, older, short


class Platform(NamedTuple):
    """The machine to plan for."""

    offers: tuple[Offer, ...]  # one for each card
    names: tuple[str, ...]
    machine: str = "x86_64"
    glibc: str | None = None
    python: str | None = None  # when the environment has one already
    own_index: bool = True  # whether a framework's own index can be used
    system: str = "Linux"


def platform_of(snapshot: Snapshot, python: str | None = None) -> Platform:
    """Return the machine with its present driver or, where there is none, the one that its cards should get."""
    cards, driver = judged_cards(snapshot), snapshot.driver
    version = driver.version or snapshot.host.module_version
    if not version and not driver.cuda:
        version = drivers.choose(card.capability for card in cards).branch
    offers = tuple(cuda.offer(card.capability, version, driver.highest_cuda) for card in cards)
    machine = snapshot.host.machine if snapshot.host.system == "Linux" else "x86_64"
    names, system = tuple(card.name for card in cards), conventions_of(snapshot.host.system).name
    return Platform(offers, names, machine, snapshot.host.glibc, python, system=system)


def matching(
    framework: str, specifier: SpecifierSet, extra: Sequence[Release] = (), system: str = "Linux"
) -> list[Release]:
    """Return the builds, newest first. Of one release, the default wheel comes first, then the newest CUDA."""
    rows = [*releases(framework, system), *(row for row in extra if row.framework == framework)]

    def meets(row: Release) -> bool:
        label = f"+{index_label(row.cuda)}" if FRAMEWORKS[framework].packaging.own_index else ""
        return specifier.contains(row.version + label)

    def rank(row: Release) -> tuple[Version, bool, tuple[int, ...]]:
        return Version(row.version), not row.index or row.preferred, numbers(row.cuda)

    return sorted(filter(meets, rows), key=rank, reverse=True)


def why_unfit(release: Release, platform: Platform) -> str | None:
    """Return an outcome of the rule of fit, or `processor`, `glibc`, `python` or `index`; None if the build fits."""
    if release.machine != platform.machine:
        return "processor"
    for offer in platform.offers:
        outcome = fit(release.needs, offer)
        if outcome not in (*RUNS, "unknown"):
            return outcome
        if fit(Needs(lowest=cuda.lowest_card_of_cudnn(release.cudnn)), offer) == "gpu-too-old":
            return "gpu-too-old"
        # A build that compiles at run time still needs a CUDA that knows the card.
        if (
            not release.targets
            and fit(Needs(targets=cuda.possible_targets(release.cuda)), offer) == "gpu-too-new"
            and "." in release.cuda
        ):
            return "gpu-too-new"
    if older(platform.glibc, release.glibc):
        return "glibc"
    if platform.python and platform.python not in release.pythons:
        return "python"
    return "index" if release.index and not platform.own_index else None


def choose(wanted: dict[str, list[Release]], platform: Platform) -> list[Release] | None:
    """Return one build of each framework, or None. Those named first get their newest first."""
    fitting = [[row for row in rows if not why_unfit(row, platform)] for rows in wanted.values()]
    return next(_combinations(fitting, []), None)


def _combinations(fitting: list[list[Release]], chosen: list[Release]) -> Iterator[list[Release]]:
    if not fitting:
        yield chosen
        return
    tried = set()
    for row in fitting[0]:
        # NVIDIA's wheels for different majors overwrite each other, so one environment has one.
        kind = (short(row.cuda, 1), tuple(row.pythons))
        if (
            kind not in tried
            and all(short(other.cuda, 1) == kind[0] for other in chosen)
            and common_pythons([*chosen, row])
        ):
            tried.add(kind)
            yield from _combinations(fitting[1:], [*chosen, row])


def common_pythons(releases: list[Release]) -> list[str]:
    return sorted(set.intersection(*(set(row.pythons) for row in releases)), key=numbers)


def python_for(releases: list[Release], preferred: str) -> str:
    """Return the Python at hand if it will do, else the nearest one."""
    pythons = common_pythons(releases)
    return min(pythons, key=lambda python: (python[0] != "3", abs(numbers(python)[1] - numbers(preferred)[1])))
