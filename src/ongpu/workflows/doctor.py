"""`ongpu doctor` for one environment. It must start quickly, so it imports only what every run needs."""

from pathlib import Path
from typing import NamedTuple

import msgspec

from ongpu.model.diagnosis import Diagnosis
from ongpu.model.snapshot import Snapshot
from ongpu.probe.machine import snapshot_for


class DoctorOptions(NamedTuple):
    python: str | None = None
    framework: str | None = None
    gpus: tuple[str, ...] = ()  # to assume, in place of the machine's
    driver: str | None = None
    redact: bool = False  # the result is to be shared
    script_folder: Path | None = Path()  # the one that Python will search first


class Examination(msgspec.Struct, frozen=True):
    diagnosis: Diagnosis
    snapshot: Snapshot  # the facts that were judged


def doctor(options: DoctorOptions) -> Examination:
    """Return what is found in an environment on this machine."""
    return examine(snapshot_for(options.python, list(options.gpus), options.driver, options.script_folder), options)


def examine(snapshot: Snapshot, options: DoctorOptions) -> Examination:
    """Return what is found in a snapshot that has any assumed cards and driver already."""
    from ongpu.diagnosis import diagnose  # not before the driver's children have started

    if options.redact:
        from ongpu.store import redact

        snapshot = redact(snapshot)
    return Examination(diagnose(snapshot, options.framework), snapshot)
