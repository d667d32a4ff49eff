"""A package that compiles PTX at run time, with an NVRTC that is newer than the driver."""

from ongpu.catalog import cuda
from ongpu.catalog.libraries import family, wheel
from ongpu.checks.cards import judged_cards
from ongpu.checks.describe import deciding_binaries, outcome
from ongpu.checks.kernels import driver_remedy
from ongpu.model import paths
from ongpu.model.actions import Install
from ongpu.model.findings import Finding, Remedy
from ongpu.model.shells import shell_of
from ongpu.model.snapshot import Build, Snapshot
from ongpu.model.versions import older, short


def nvrtc_findings(snapshot: Snapshot, build: Build) -> list[Finding]:
    """Minor releases of CUDA mix for machine code only: a driver refuses the PTX of any later one."""
    highest = snapshot.driver.highest_cuda
    nvrtc = next((one for one in build.libraries if family(one.name) == "nvrtc" and one.version), None)
    release = short(nvrtc.version or "") if nvrtc else None
    if not build.compiles_ptx or not nvrtc or not highest or not release or not older(highest, release):
        return []
    if short(highest, 1) != short(release, 1):  # the driver is too old for all of it
        return []
    reason = f"its NVRTC writes the PTX of CUDA {release}, and the driver reads PTX up to {highest}"
    evidence = [f"loads: {nvrtc.name} {nvrtc.version} from {paths.dirname(nvrtc.path or '')}"]
    remedy = _older_nvrtc(snapshot, nvrtc.path or "", highest, release)
    if deciding_binaries(build):
        summary = f"{build.label} cannot run the kernels that it compiles: {reason}"
        return [Finding("driver-too-old", "warning", summary, evidence, remedy, build.name)]
    return [Finding("driver-too-old", "error", f"{outcome(build)}: {reason}", evidence, remedy, build.name)]


def _older_nvrtc(snapshot: Snapshot, path: str, highest: str, release: str) -> Remedy:
    environment, text = snapshot.environment, f"Use the NVRTC of CUDA {highest}, or a driver for CUDA {release}."
    name = wheel("nvrtc", release)
    if name and environment.package(name) and "/nvidia/" in paths.with_slashes(path):
        return Remedy(text, actions=[Install([f"{name}=={highest}.*"])])
    if environment.kind == "conda" and paths.is_inside(path, environment.prefix):
        return Remedy(text, shell_of(environment).conda_install(f"cuda-version={highest}"))
    capabilities = [card.capability for card in judged_cards(snapshot)]
    return driver_remedy(snapshot, capabilities, cuda.driver_with(release))
