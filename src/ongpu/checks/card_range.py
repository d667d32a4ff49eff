"""The cards and the oldest driver that an environment's builds can run on, whatever the machine has."""

from msgspec.structs import replace

from ongpu.catalog import cards, cuda
from ongpu.catalog.libraries import family
from ongpu.checks.judge import asked_name, selected
from ongpu.checks.kernels import fits
from ongpu.checks.roles import must_fit
from ongpu.model.snapshot import Build, Card, Driver, Snapshot
from ongpu.model.versions import numbers, older
from ongpu.model.words import listed


def deciding_builds(snapshot: Snapshot, framework: str | None) -> list[Build]:
    """Return the GPU builds that must all fit a card."""
    environment = snapshot.environment
    judged = selected(snapshot, asked_name(environment, framework) if framework else None)
    return must_fit(environment, judged)


def fitting_capabilities(snapshot: Snapshot, builds: list[Build]) -> list[str]:
    return [one for one in cards.capabilities() if builds and _runs_on(snapshot, builds, one)]


def oldest_driver(builds: list[Build], capabilities: list[str], system: str) -> str | None:
    floors = [cuda.driver_for(build.cuda, system) for build in builds if build.cuda]
    if not any(floors) or not capabilities:
        return None
    generation = cuda.generation(capabilities[0])
    return max(filter(None, [*floors, generation.first_driver if generation else None]), key=numbers)


def range_text(builds: list[Build], capabilities: list[str], driver: str | None) -> str:
    if not builds:
        return "no card, since nothing here is built for one"
    if not capabilities:
        return "no card suits all of its packages"
    known, runs = cards.capabilities(), list[list[str]]()
    for capability in capabilities:
        if runs and known.index(capability) == known.index(runs[-1][-1]) + 1:
            runs[-1].append(capability)
        else:
            runs.append([capability])
    spans = [run[0] if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs]
    names = dict.fromkeys(row.name for one in (capabilities[0], capabilities[-1]) if (row := cuda.generation(one)))
    text = f"compute capability {listed(spans, len(spans))} ({' to '.join(names)})"
    return f"{text}; driver {driver} or newer" if driver else text


def _runs_on(snapshot: Snapshot, builds: list[Build], capability: str) -> bool:
    with_card = replace(snapshot, driver=Driver(cards=[Card("", capability, 0)], assumed=True))
    cudnns = (one.version for build in builds for one in build.libraries if family(one.name) == "cudnn")
    if any(older(capability, cuda.lowest_card_of_cudnn(version)) for version in cudnns):
        return False
    return not any(result.fails for build in builds for result in fits(with_card, build))
