"""Take a snapshot: host, driver and one environment."""

from contextlib import nullcontext
from pathlib import Path

import msgspec

from ongpu.model.installed import Obstacle, reasons
from ongpu.model.snapshot import VERSION, Driver, Environment, Snapshot
from ongpu.probe.driver import asking_driver, assume_driver
from ongpu.targets import Target, this_machine
from ongpu.targets.paths import basename, join


def take_snapshot(
    python: str | Path | None,
    driver: Driver | None = None,
    target: Target | None = None,
    script_folder: Path | None = Path(),
) -> Snapshot:
    """Return a snapshot of this machine, or of `target`. `driver` stands in for one that is known or not wanted.

    `script_folder` is the one that Python puts first on its path, if that matters.
    """
    target = target or this_machine()
    with nullcontext() if driver else asking_driver(target) as answer:
        # The driver takes longest, so its children start before the rest is even imported.
        from ongpu.probe.environment import probe_environment

        environment = probe_environment(python, target, script_folder)
        from ongpu.probe.host import probe_host  # it needs the frameworks, which load while that Python starts

        host = probe_host(target)
        if not answer:
            return Snapshot(VERSION, host, driver or Driver(), environment)
        return _doubting_driver(target, Snapshot(VERSION, host, answer(), environment))


def snapshot_for(
    python: str | None, gpus: list[str], version: str | None, script_folder: Path | None = Path()
) -> Snapshot:
    """Return a snapshot, under what --gpu and --driver say."""
    driver = assume_driver(gpus, version, None) if gpus and version else None
    return assuming(take_snapshot(python, driver, script_folder=script_folder), gpus, version)


def machine_for(gpus: list[str], version: str | None) -> Snapshot:
    """Return a snapshot without an environment, under what --gpu and --driver say."""
    from ongpu.probe.host import probe_host

    target = this_machine()
    environment = Environment("", "", system=target.info().name)
    with nullcontext() if gpus and version else asking_driver(target) as answer:
        snapshot = Snapshot(VERSION, probe_host(target), answer() if answer else Driver(), environment)
    return assuming(_doubting_driver(target, snapshot), gpus, version)


def assuming(snapshot: Snapshot, gpus: list[str], version: str | None) -> Snapshot:
    if not gpus and version is None:
        return snapshot
    return msgspec.structs.replace(snapshot, driver=assume_driver(gpus, version, snapshot.driver))


def _doubting_driver(target: Target, snapshot: Snapshot) -> Snapshot:
    """Return the snapshot with an unknown driver, if that only seems absent or hung for want of its library."""
    host, driver, environment = snapshot.host, snapshot.driver, snapshot.environment
    hung = "hung" in (driver.libcuda.state, driver.nvml.state)
    may_have_driver = host.module_version or host.wsl or host.pci is None or driver.cards
    if not hung and not (driver.libcuda.state == "absent" and may_have_driver):
        return snapshot
    with target.bounded():
        with target.noting() as left_out:
            folders = list(filter(target.answers, target.system.library_folders()))
        met = _hiding_driver(target, folders)
    obstacles = [obstacle for obstacle in met if obstacle.dead] if hung else left_out + met
    if not obstacles:
        return snapshot
    unknown = [f"the driver could not be asked: {reason}" for reason in reasons(obstacles).values()]
    environment = msgspec.structs.replace(environment, unknown=[*unknown, *environment.unknown])
    return Snapshot(VERSION, host, Driver(), environment)


def _hiding_driver(target: Target, folders: list[str]) -> list[Obstacle]:
    """Return what stands in the way of the driver's libraries, in these folders and among the system's."""
    with target.noting() as met:
        for name in target.system.driver_libraries:
            paths = [join(folder, name) for folder in folders]
            paths += [path for path in target.system.registered_libraries() if basename(path) == name]
            for path in paths:
                try:
                    target.open(path).close()
                except OSError:
                    continue
                break  # the loader stops at the first
    return met
