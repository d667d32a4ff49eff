"""A log's facts as a snapshot, for doctor's checks and the planner. What the log leaves out stays unknown."""

import re

from msgspec.structs import replace

from ongpu.catalog import cards
from ongpu.locks.environment import environment_of
from ongpu.locks.forecasts import locked_builds
from ongpu.logs.facts import LABELLED, WITHOUT_CUDA, LogFacts
from ongpu.logs.reader import Reader
from ongpu.model.locks import LockContents, LockEntry, LockPlatform
from ongpu.model.snapshot import VERSION, Binary, Build, Card, Driver, Environment, Host, Snapshot
from ongpu.model.versions import short

UNNAMED = "build"  # the name of a build whose CUDA the log gives, and not its package


def partial_snapshot(facts: LogFacts, reader: Reader) -> Snapshot:
    host = Host(
        system=reader.system or "Linux",
        machine="aarch64" if "arm" in facts else "x86_64",
        container="container" in reader.places,
        wsl=2 if "WSL" in reader.places else None,
    )
    capability = facts.get("capability")
    named = facts.card_with(capability)
    known = [Card(named or f"{cards.UNNAMED} {capability}", capability)] if capability else []
    driver = Driver(facts.get("driver"), short(facts.get("ceiling") or "") or None, cards=known, assumed=True)
    return Snapshot(VERSION, host, driver, _environment(facts, reader, host))


def is_stated(build: Build, facts: LogFacts) -> bool:
    """Return whether the log says what kind of build this is. Else it is only taken to be the default wheel."""
    if build.name in (LABELLED.name, UNNAMED) and (facts.needs.cuda or WITHOUT_CUDA in facts):
        return True
    return build.name == LABELLED.name and bool(re.search(r"\+(cpu|cu\d)", build.version))


def _environment(facts: LogFacts, reader: Reader, host: Host) -> Environment:
    """Return the packages as a lock file of those versions would install them, without their libraries."""
    entries = {name: LockEntry(name, version) for name, version in facts.packages.items()}
    contents = LockContents(LockPlatform(host.system, host.machine, reader.python_version), entries)
    environment = environment_of(contents, locked_builds(contents), Environment("", ""), reader.python)
    builds = [
        replace(build, binaries=[replace(binary, libraries=[]) for binary in build.binaries if binary.targets])
        for build in environment.builds
    ]
    if not environment.build(LABELLED.name) and facts.needs.cuda:
        builds.append(Build(UNNAMED, "The build", "", UNNAMED, framework=True))
    builds = [_as_stated(build, facts) if build.name in (LABELLED.name, UNNAMED) else build for build in builds]
    return replace(environment, builds=builds, sites=[], has_pip=not reader.uses_uv, portable=reader.portable)


def _as_stated(build: Build, facts: LogFacts) -> Build:
    needs = facts.needs
    if "+cpu" in build.version or (WITHOUT_CUDA in facts and not needs.cuda):
        return replace(build, gpu=False, remark="", cuda=None, binaries=[])
    if not needs.cuda:
        return build
    binaries = [Binary(build.label, list(needs.targets))] if needs.targets else []
    return replace(build, gpu=True, remark="", cuda=needs.cuda, cudnn=None, binaries=binaries)
