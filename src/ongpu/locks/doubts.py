"""What a lock leaves unknown. doctor's checks take a build that nothing is wrong with for ready; here it may not be."""

from msgspec.structs import replace

from ongpu.catalog import cuda
from ongpu.catalog.libraries import family, suffix
from ongpu.checks import overview
from ongpu.checks.cards import judged_cards
from ongpu.checks.describe import base_of
from ongpu.checks.judge import judge
from ongpu.checks.unknowns import why_unknown
from ongpu.frameworks import KNOWN
from ongpu.locks.forecasts import LockedBuild
from ongpu.model.diagnosis import Diagnosis
from ongpu.model.findings import Verdict
from ongpu.model.snapshot import Build, Snapshot
from ongpu.model.versions import numbers, older
from ongpu.model.words import listed

_UNREAD = "is in no table"


def with_doubts(found: Diagnosis, snapshot: Snapshot, locked: list[LockedBuild], framework: str | None) -> Diagnosis:
    """Return the diagnosis with each build unknown that has no error, and cannot be called ready either."""
    environment, failing = snapshot.environment, {finding.subject for finding in found.errors}
    builds, doubted = [], set()
    for build, source in zip(environment.builds, locked, strict=True):
        if build.name not in failing and (reason := _doubt(snapshot, build, source)):
            build = replace(build, gpu=None, remark=reason)
            doubted.add(build.name)
        builds.append(build)
    again = judge(replace(snapshot, environment=replace(environment, builds=builds)), framework) if doubted else found
    later = {summary.name: summary.verdict for summary in again.builds}
    verdicts: dict[str, Verdict] = {}
    for summary in found.builds:
        verdicts[summary.name] = "problem" if summary.name in failing else summary.verdict
        if summary.verdict == "ready" and summary.name not in failing:
            verdicts[summary.name] = later.get(summary.name, "unknown")
        elif summary.name in doubted and not failing:
            verdicts[summary.name] = "unknown"
    ready = [build for build in environment.builds if verdicts.get(build.name) == "ready"]
    return replace(
        found,
        unknown=_joined(again.unknown, builds),
        passed=overview.passed(snapshot, ready, found.findings, machine_fails=False) if found.passed else [],
        builds=[replace(summary, verdict=verdicts[summary.name]) for summary in found.builds],
    )


def _joined(reasons: list[str], builds: list[Build]) -> list[str]:
    """Return the reasons, with one for all the builds of which nothing more can be said."""
    unread = {why_unknown(build): build.label for build in builds if build.remark == _UNREAD}
    labels, others = [unread[one] for one in reasons if one in unread], [one for one in reasons if one not in unread]
    if not labels:
        return others
    return [*others, f"no table has the kernels of {listed(labels, 8)}; `ongpu doctor` reads them after installing"]


def _doubt(snapshot: Snapshot, build: Build, locked: LockedBuild) -> str | None:
    """Return why a build cannot be called ready, in words that follow its name."""
    entry, module = locked.entry, locked.module
    if not build.gpu or base_of(snapshot.environment, build):
        return None
    if entry.is_unpinned:
        return "may be any build"
    if module and module.extends and not snapshot.environment.build(module.extends):
        return f"needs {KNOWN[module.extends].title}, which the file does not pin"
    if entry.origin == "source":
        flags = module and module.build_variables.get("CMAKE_ARGS")
        condition = f'has CUDA only with CMAKE_ARGS="{flags}"' if flags else "what comes of it depends on that machine"
        return f"is built as it is installed, and {condition}"
    if not locked.forecast.targets:
        return _UNREAD
    if module and not module.packaging.pins_libraries and (card := _dropped_by_cudnn(snapshot, build)):
        return f"gets a cuDNN that the file does not pin, and the newest no longer supports {card}"
    return None


def _dropped_by_cudnn(snapshot: Snapshot, build: Build) -> str | None:
    """Return a card that the newest cuDNN of the build's major has dropped, if its release is left open."""
    for library in build.libraries:
        if family(library.name) == "cudnn" and library.path and not library.version:
            major = numbers(suffix(library.name))[:1]
            lowest = next((cut.lowest_card for cut in cuda.CUDNN_CUTS if numbers(cut.first)[:1] == major), None)
            return next((card.name for card in judged_cards(snapshot) if older(card.capability, lowest)), None)
    return None
