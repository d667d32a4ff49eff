"""Whether `ongpu bench` could train on the GPU with what is to be installed, known before anything is rented."""

from ongpu.bench.trainers import STAND_IN, TRAINERS, title
from ongpu.frameworks import FRAMEWORKS, KNOWN, canonical
from ongpu.install.request import Request, requirement_name
from ongpu.install.setup_plan import wanted_releases
from ongpu.model.versions import older
from ongpu.model.words import listed


def why_not(request: Request) -> str | None:
    """Return why it could not, or None. Packages that ongpu does not know may bring a framework that can."""
    others = [canonical(name) for name in map(requirement_name, request.others) if name]
    named = [KNOWN[name] for name in (*request.frameworks, *others) if name in KNOWN]
    _, wanted = wanted_releases(request)
    reasons = []
    for module in named:
        name = module.extends or module.name
        if name not in TRAINERS:
            reasons.append(f"bench cannot train with {module.title}")
        elif wanted.get(name) and all(older(built.version, TRAINERS[name].since) for built in wanted[name]):
            reasons.append(f"bench needs {FRAMEWORKS[name].title} {TRAINERS[name].since} or newer")
        else:
            return None
    return next(iter(reasons), None)


def trainers() -> str:
    """Return the frameworks that it trains with, as a phrase."""
    return listed((title(name) for name in TRAINERS if name != STAND_IN), 9)
