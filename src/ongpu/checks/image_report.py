"""What the report of an image adds: the cards and the drivers that it can run on."""

from msgspec.structs import replace

from ongpu.catalog import container_runtime, cuda
from ongpu.checks.card_range import deciding_builds, fitting_capabilities, oldest_driver, range_text
from ongpu.model.diagnosis import Diagnosis, ImageSummary
from ongpu.model.snapshot import Build, Image, Snapshot
from ongpu.model.versions import older
from ongpu.model.words import listed


def with_range(diagnosis: Diagnosis, snapshot: Snapshot, image: Image, framework: str | None) -> Diagnosis:
    """Return the report with what it says of the image itself."""
    environment, host = snapshot.environment, snapshot.host
    builds = deciding_builds(snapshot, framework)
    capabilities = fitting_capabilities(snapshot, builds)
    driver = _oldest_driver(builds, image, capabilities)
    traits = ", ".join(filter(None, [host.distribution, host.machine, host.glibc and f"glibc {host.glibc}"]))
    before = [f"Image: {image.name} ({traits})" if traits else f"Image: {image.name}"]
    if not image.has_variables:
        before.append("Variables: none come with bare files, so PATH is the usual one and LD_LIBRARY_PATH is empty")
    lines = list(diagnosis.context)
    if others := environment.other_pythons:
        lines.insert(1, f"Other Pythons: {listed(others, 4)}")
    lines.append(f"Range: {range_text(builds, capabilities, driver)}")
    summary = ImageSummary(image.name, host.machine, capabilities, driver, image.pythons)
    return replace(diagnosis, context=before + lines, image=summary)


def _oldest_driver(builds: list[Build], image: Image, capabilities: list[str]) -> str | None:
    floor = oldest_driver(builds, capabilities, "Linux")
    if not floor:
        return None
    for release, driver in cuda.DRIVERS.items():
        machine = container_runtime.Machine(driver, release)
        is_let_in = all(container_runtime.is_met(text, machine) for text in image.requirements.values())
        if is_let_in and not older(driver, floor):
            return driver
    return None
