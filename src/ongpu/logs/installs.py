"""The commands that install a fitting build or a missing library, for the Python and the machine in a log."""

from msgspec.structs import replace

from ongpu.catalog import cuda, libraries
from ongpu.checks.kernels import fits
from ongpu.frameworks import FRAMEWORKS, releases
from ongpu.install.by_hand import spell
from ongpu.install.choose import platform_of
from ongpu.install.parts import for_libraries
from ongpu.install.planner import plan_fix
from ongpu.install.replacement import replacement_for
from ongpu.logs.facts import LogFacts
from ongpu.logs.partial import partial_snapshot
from ongpu.logs.reader import Reader
from ongpu.model.actions import Action, ReplaceBuild
from ongpu.model.findings import Finding, Remedy
from ongpu.model.fit import best_target
from ongpu.model.snapshot import Build, Card, Package, Snapshot
from ongpu.model.systems import conventions_of
from ongpu.model.versions import numbers, older, short

# Where the log names no card, the build must run on these: Turing, and Blackwell for a release that can.
_OLDEST_USUAL, _NEWEST_USUAL = Card("RTX 20", "7.5"), Card("RTX 50", "12.0")
_USUAL_CUDA = "12"


def installer(reader: Reader) -> list[str]:
    """Return the words that start a pip command for the log's Python."""
    if reader.uses_uv:
        return ["uv", "pip"]
    return [reader.python, *(["-s"] if reader.portable else []), "-m", "pip"]


def is_known_to_fit(name: str, facts: LogFacts, reader: Reader) -> bool:
    snapshot = partial_snapshot(facts, reader)
    build = snapshot.environment.build(name)
    if not build or not build.binaries or not snapshot.driver.cards:
        return False
    return not any(result.fails for result in fits(snapshot, build))


def fitting_build(name: str, facts: LogFacts, reader: Reader) -> Remedy | None:
    """Return how to install the framework's nearest build that fits, or None if no published one does."""
    if not FRAMEWORKS[name].packaging.finds_wheels:  # it also needs folders that the log does not show
        return None
    snapshot = _with_framework(partial_snapshot(facts, reader), name, reader)
    assumption = ""
    if not snapshot.driver.cards:
        cards = [_OLDEST_USUAL]
        if _has_build_for_newest(name, facts):
            cards.append(_NEWEST_USUAL)
        snapshot = replace(snapshot, driver=replace(snapshot.driver, cards=cards))
        assumption = " The log does not name the card; add the output of `nvidia-smi` to be sure that this build fits."
    environment, build = snapshot.environment, snapshot.environment.build(name)
    replacement = build and replacement_for(environment, build, platform_of(snapshot, environment.version))
    remedy = _spelled(snapshot, [ReplaceBuild(name)], name)
    if not replacement or not remedy:
        return None
    release = replacement.release
    new = f"{FRAMEWORKS[release.framework].title} {release.version} for CUDA {release.cuda}"
    floors = cuda.driver_for(release.cuda, reader.system or "Linux"), facts.offer.first_driver
    floor = max(filter(None, floors), key=numbers, default=None)
    if floor and not facts.offer.cuda:
        new += f", which needs driver {floor} or newer"
    elif facts.offer.cuda and older(facts.offer.cuda, release.cuda):
        new += f", which this driver runs too, as it does every CUDA {short(release.cuda, 1)}"
    return Remedy(f"These commands install {new}.{assumption}", remedy.commands)


def planned(actions: list[Action], name: str | None, facts: LogFacts, reader: Reader) -> Remedy | None:
    """Return the actions of one of doctor's checks as text and commands, or None if they cannot be planned."""
    return _spelled(partial_snapshot(facts, reader), actions, name)


def library_wheels(names: list[str], facts: LogFacts, reader: Reader) -> Remedy | None:
    """Return how to get these of NVIDIA's libraries from its wheels, or None if those do not have them."""
    system = conventions_of("Windows" if names[0].endswith(".dll") else "Linux")
    keys = tuple(dict.fromkeys(filter(None, map(libraries.family, names))))
    cudnn = next((short(libraries.suffix(name), 1) for name in names if libraries.family(name) == "cudnn"), None)
    release = libraries.newest_cuda(names) or facts.needs.cuda or (_USUAL_CUDA if cudnn in ("8", "9") else None)
    if not keys or not release or cudnn == "":
        return None
    parts = for_libraries(release, cudnn, keys, system)
    if not parts.wheels or parts.manual or parts.conda:
        return None
    folders = " and ".join(f"site-packages/{folder}" for folder in parts.library_folders)
    text = f"Or use NVIDIA's wheels for CUDA {short(release, 1)}, and put {folders} on {system.library_path}."
    return Remedy(text, [[*installer(reader), "install", *parts.wheels]])


def _has_build_for_newest(name: str, facts: LogFacts) -> bool:
    """Return whether the framework's own index serves the newest cards, by the log's release and under its driver."""
    return any(
        best_target(release.targets, _NEWEST_USUAL.capability or "")
        for release in releases(name)
        if release.index and not older(facts.get(name), release.version) and not older(facts.offer.cuda, release.cuda)
    )


def _with_framework(snapshot: Snapshot, name: str, reader: Reader) -> Snapshot:
    """Return the snapshot with that framework and its usual companions, whether or not the log lists them."""
    environment, host = snapshot.environment, snapshot.host
    builds = list(environment.builds)
    if not environment.build(name):
        builds.append(Build(name, FRAMEWORKS[name].title, "", name, framework=True))
    wanted = [name, *list(FRAMEWORKS[name].companions)[:1]]
    if reader.application and reader.application.framework == name:
        wanted += reader.application.companions
    unlisted = [Package(one, "") for one in dict.fromkeys(wanted) if not environment.package(one)]
    environment = replace(environment, builds=builds, packages=environment.packages + unlisted)
    if not reader.system and FRAMEWORKS[name].packaging.own_index:  # the builds on its index serve both systems
        host, environment = replace(host, system="Windows"), replace(environment, system="Windows")
    return replace(snapshot, host=host, environment=environment)


def _spelled(snapshot: Snapshot, actions: list[Action], name: str | None) -> Remedy | None:
    finding = Finding("cpu-only-build", "error", "", [], Remedy(actions=actions), name)
    step = plan_fix(snapshot, [finding]).step_for(finding)
    if not step or step.change.parts.manual or step.change.parts.conda:
        return None
    # The log does not show where the packages lie, so no folder can be put on the library path.
    step.change.parts.library_folders.clear()
    return spell(step, snapshot, [])
