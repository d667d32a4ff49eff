"""A lock file or an image for `aws pick`, judged for each instance type as `doctor --gpu TYPE` judges it."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ongpu.aws.pick import DoctorVerdict, FixedSoftware
from ongpu.catalog import instances
from ongpu.catalog.instances import InstanceType
from ongpu.diagnosis import diagnose
from ongpu.locks.installs import Installs
from ongpu.locks.reading import open_lock
from ongpu.model.names import normal
from ongpu.model.snapshot import VERSION, Environment, Host, Snapshot
from ongpu.probe.driver import assume_driver
from ongpu.workflows.doctor import DoctorOptions
from ongpu.workflows.doctor_image import snapshot_of_image


def of_lock(path: Path, extras: Sequence[str], python: str | None) -> FixedSoftware:
    """Return a lock file, to be judged as it would be installed on each type."""
    lock, chosen = open_lock(path), list(dict.fromkeys(map(normal, extras)))

    def examine(row: InstanceType) -> DoctorVerdict:
        driver = assume_driver([row.name], None, None)
        machine = Snapshot(VERSION, Host("Linux", row.machine), driver, Environment("", ""))
        install, _ = Installs(lock, machine, python).to_report(chosen)
        notes = [f"--with {name}" for name in install.chosen if name not in chosen]
        if install.platform.system != "Linux":
            notes.append(f"only on {install.platform.system}")
        return DoctorVerdict(install.diagnosis, notes)

    return FixedSoftware("lock", f"Lock: {path} ({lock.kind})", examine)


def of_image(image: str, platform: str | None, python: str | None) -> FixedSoftware:
    """Return an image, which is read once here and then judged for each type."""
    # With both a card and a driver named, this machine's are not asked for.
    options = DoctorOptions(python, gpus=(instances.table().types[0].name,), driver=instances.IMAGE_DRIVER)
    snapshot = snapshot_of_image(image, options, platform)

    def examine(row: InstanceType) -> DoctorVerdict:
        return DoctorVerdict(diagnose(replace(snapshot, driver=assume_driver([row.name], None, None))), [])

    return FixedSoftware("image", f"Image: {image} ({snapshot.host.machine})", examine)
