"""`ongpu doctor --image` and `ongpu snapshot --image`: a container image, judged without running it."""

import os
import re

from ongpu.formats.oci import PROCESSORS
from ongpu.model.errors import InputError
from ongpu.model.snapshot import Snapshot
from ongpu.probe.image import image_snapshot
from ongpu.probe.machine import machine_for
from ongpu.targets.image import open_image
from ongpu.workflows.doctor import DoctorOptions, Examination, examine


def doctor_image(image: str, options: DoctorOptions, platform: str | None = None) -> Examination:
    """Return what is found in an image, for this machine or for the cards that the options name."""
    return examine(snapshot_of_image(image, options, platform), options)


def snapshot_of_image(image: str, options: DoctorOptions, platform: str | None = None) -> Snapshot:
    machine = machine_for(list(options.gpus), options.driver)  # first, so that a wrong --gpu costs no download
    with open_image(image, _platform(platform)) as (root, stored):
        name = os.path.basename(os.path.abspath(image)) if os.path.exists(image) else image
        return image_snapshot(root, stored, name, options.python, machine)


def _platform(given: str | None) -> str:
    """Return the platform as an image's manifest spells it, or "" if any will do."""
    if given is None:
        return ""
    match = re.fullmatch(r"(?:linux/)?(\w+)(?:/v\d+)?", given)
    if not match:
        raise InputError(f"`{given}` is not a platform", "Give it as linux/amd64 or linux/arm64.")
    in_images = {on_linux: name for name, on_linux in PROCESSORS.items()}
    return f"linux/{in_images.get(match[1], match[1])}"
