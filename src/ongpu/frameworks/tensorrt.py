"""TensorRT comes as a metapackage, a front for one CUDA major, its bindings and its libraries."""

import re
from pathlib import Path

import msgspec

from ongpu.catalog import cuda
from ongpu.catalog.libraries import family, wheel_stem
from ongpu.frameworks.base import Blueprint, Edition, Framework, Packaging, Part, Site, assigned
from ongpu.model.actions import Install, Manual, reinstall
from ongpu.model.codes import Code
from ongpu.model.findings import Finding, Remedy, Severity
from ongpu.model.fit import best_target
from ongpu.model.installed import Distribution
from ongpu.model.locks import Forecast, LockContents, LockEntry
from ongpu.model.names import required_name
from ongpu.model.snapshot import Build, Card, Environment, Snapshot
from ongpu.model.systems import LINUX, WINDOWS
from ongpu.model.versions import numbers, older, short
from ongpu.model.words import listed
from ongpu.targets.system import PreloadFolders

NAME = "tensorrt"
FRONTS, PARTS = r"tensorrt(-cu\d+)?|nvidia-tensorrt", r"tensorrt(-cu\d+)?-(libs|bindings)"
_MODULE = {LINUX: "tensorrt.so", WINDOWS: "tensorrt.pyd"}
_RESOURCE = re.compile(r"(?:lib)?nvinfer_builder_resource(?:_(ptx|sm\d+))?(?:\.so[.\d]*|[_\d]*\.dll)")
_CORE = re.compile(r"libnvinfer\.so.*|nvinfer(_\d+)?\.dll")


class CardCut(msgspec.Struct, frozen=True):
    """A release that dropped old cards."""

    first: str
    lowest_card: str  # from that release on
    last_before: str


# Oldest first, from NVIDIA's release notes. Its kernels are in a format of its own, so the files do not tell.
CUTS = (CardCut("8.6", "6.0", "8.5.3.1"), CardCut("10.0", "7.0", "8.6.1.post1"), CardCut("10.5", "7.5", "10.4.0"))
BLACKWELL, BLACKWELL_SINCE = "10.0", "10.8"
LAST_FOR_CUDA_11 = "10.13.0.35"


def describe(folder: Path, distribution: Distribution, site: Site) -> Blueprint:
    bindings, libs = site.first_file(site.paths, "tensorrt_bindings"), site.first_file(site.paths, "tensorrt_libs")
    # Up to 8.5, and in NVIDIA's archives and system packages, there is only the one folder.
    if own := site.first_file([folder], "tensorrt*.so"):
        module, libs = own, folder
    else:
        bindings = bindings or folder.with_name("tensorrt_bindings")
        module = site.first_file([bindings], "tensorrt*.so") or bindings / _MODULE[site.conventions]
    version = assigned(site.target.read(module.with_name("__init__.py")), "__version__")
    supplier = _supplier(libs, site) if libs else None
    facts = {"bindings": version} if version else {}
    if libs and supplier:
        kinds = [match[1] or "all" for name in site.target.names(libs) if (match := _RESOURCE.fullmatch(name))]
        facts |= {"libs": supplier.version, "resources": " ".join(kinds)}
    return Blueprint(
        version=supplier.version if supplier else version,
        cuda=_cuda_major(supplier or distribution),
        parts=(Part(module, at_import=True),),
        preloads="last" if supplier else None,
        # On Windows, its Python code goes through PATH for the DLLs that no wheel has brought.
        search=PreloadFolders(first=[str(libs)] if libs and libs != folder else [], links="either"),
        facts=facts,
    )


def _supplier(libs: Path, site: Site) -> Distribution | None:
    """Return the distribution whose libnvinfer is in this folder. Those for two CUDA majors write the same file."""
    for found in site.distributions:
        for name, file in found.files.items() if NAME in found.name else ():
            path = found.location / name
            if path.parent == libs and _CORE.fullmatch(path.name) and site.target.size(path) == file.size:
                return found
    return None


def _cuda_major(distribution: Distribution) -> str | None:
    """Return the CUDA major in its name, or else in those of the NVIDIA wheels that it requires."""
    names = [distribution.name, *filter(wheel_stem, map(required_name, distribution.requires))]
    return next((match[1] for name in names if (match := re.search(r"-cu(\d\d)\b", name))), None)


def conflicts(environment: Environment, build: Build) -> list[Finding]:
    return _without_libraries(build) or _mixed_releases(environment, build)


def _without_libraries(build: Build) -> list[Finding]:
    """Return an error if only the bindings were installed, as when NVIDIA's own index could not be reached."""
    missing = [found.name for found in build.libraries if not found.path and family(found.name) == "nvinfer"]
    if not missing or "libs" in build.facts or not re.fullmatch(r"tensorrt-cu\d+", build.distribution):
        return []
    wheel = f"{build.distribution}-libs"
    summary = f"{build.label} cannot be imported: it needs {wheel}, which is not installed"
    remedy = Remedy(f"Install {wheel}.", actions=[Install([f"{wheel}=={build.version}"], repairs=True)])
    return [Finding("cuda-library-missing", "error", summary, [f"wants: {listed(missing)}"], remedy, build.name)]


def _mixed_releases(environment: Environment, build: Build) -> list[Finding]:
    bindings, libs = build.facts.get("bindings", ""), build.facts.get("libs", "")
    if not numbers(bindings) or not numbers(libs) or short(bindings) == short(libs):
        return []
    # Within a major release, newer libraries serve older bindings.
    severity: Severity = "warning" if short(bindings, 1) == short(libs, 1) and older(bindings, libs) else "error"
    summary = f"TensorRT's Python bindings are of release {bindings}, and its libraries of {libs}"
    front = f"{NAME}-cu{build.cuda}" if build.cuda and not older(libs, "10") else NAME
    remedy = Remedy("Install both from one release.", actions=[_replacement(environment, f"{front}=={libs}")])
    return [Finding("package-conflict", severity, summary, [], remedy, build.name)]


def check(snapshot: Snapshot, build: Build) -> list[Finding]:
    cards = [card for card in snapshot.driver.offered_cards if card.capability]
    # The rule of fit speaks for the cards that its CUDA has dropped.
    cards = [card for card in cards if not older(card.capability, cuda.needs(build.cuda).lowest)]
    findings = []
    for card in {card.capability: card for card in reversed(cards)}.values():
        # Jobs take the first card unless told otherwise.
        findings += _unsupported(snapshot, build, card, "error" if card is cards[0] else "warning")
    return findings or _lacks_resource(snapshot.environment, build, cards)


def _unsupported(snapshot: Snapshot, build: Build, card: Card, severity: Severity) -> list[Finding]:
    misfit = _misfit(build, card.capability)
    if not misfit:
        return []
    code, reason, _ = misfit
    remedy = gpu_build(snapshot, build) if severity == "error" else Remedy("Hide it with CUDA_VISIBLE_DEVICES.")
    evidence = [f"card: {card.name}, capability {card.capability}"]
    return [Finding(code, severity, f"{build.label} cannot use {card.name}: {reason}", evidence, remedy, build.name)]


def _misfit(build: Build, capability: str | None) -> tuple[Code, str, str] | None:
    """Return why a release cannot use a card, as a cause and in words, and the releases that can."""
    cut = _cut_for(capability)
    if cut and numbers(build.version) >= numbers(cut.first):
        reason = f"from {cut.first} on, it needs compute capability {cut.lowest_card}"
        return "gpu-too-old", reason, f"=={cut.last_before}"
    if capability and not older(capability, BLACKWELL) and older(build.version, BLACKWELL_SINCE):
        return "gpu-too-new", f"that card needs TensorRT {BLACKWELL_SINCE} or newer", f">={BLACKWELL_SINCE},<11"
    return None


def _cut_for(capability: str | None) -> CardCut | None:
    return next((cut for cut in CUTS if older(capability, cut.lowest_card)), None)


def _lacks_resource(environment: Environment, build: Build, cards: list[Card]) -> list[Finding]:
    """Return a warning if the builder's kernels for a card are gone. People delete them, since they are large."""
    kinds = build.facts.get("resources", "all").split()
    if "all" in kinds or older(build.version, "8.2"):  # before that, they were part of libnvinfer
        return []
    targets = [f"sm_{kind[2:]}" for kind in kinds if kind != "ptx"]
    # It may fall back on the PTX, so only a card with neither is certain to fail.
    without = [card.name for card in cards if "ptx" not in kinds and not best_target(targets, card.capability or "")]
    if not without:
        return []
    core = "nvinfer" if environment.conventions is WINDOWS else "libnvinfer"
    summary = f"{build.label} can run engines, but cannot build them for {listed(without)}"
    evidence = [f"wants: {core}_builder_resource, beside {core}"]
    damaged = [package for package in environment.packages if package.missing and FRAMEWORK.includes(package.name)]
    again = [reinstall([package]) for package in damaged[:1]]
    remedy = Remedy("Install its libraries again.", actions=[*again])
    return [Finding("cuda-library-missing", "warning", summary, evidence, remedy, build.name)]


def gpu_build(snapshot: Snapshot, build: Build) -> Remedy:
    """Return the release nearest to the installed one that suits the first card and the driver."""
    environment, highest = snapshot.environment, snapshot.driver.highest_cuda
    card = next((card.capability for card in snapshot.driver.offered_cards if card.capability), None)
    wanted = f"=={build.version}"
    if misfit := _misfit(build, card):
        _, _, wanted = misfit
    elif older(highest, "12") and older(LAST_FOR_CUDA_11, build.version):
        wanted = f"=={LAST_FOR_CUDA_11}"
    if "libs" not in build.facts or older(wanted[2:], "10"):
        # Those releases have no wheel for each CUDA, and a system's TensorRT is not this environment's to replace.
        text = f"Install {NAME}{wanted}, in a build for CUDA {short(highest or '12', 1)} or older."
        return Remedy(text, actions=[Manual(text)])
    major = "11" if older(highest, "12") else "12"
    if build.cuda == "13" and not _cut_for(card) and not older(highest, "13"):
        major = "13"
    requirement = f"{NAME}-cu{major}{wanted}"
    return Remedy(f"Install {requirement} in its place.", actions=[_replacement(environment, requirement)])


def _replacement(environment: Environment, requirement: str) -> Install:
    """Return the action that puts one front in the place of all its packages: the metapackage pins a CUDA major."""
    return Install([requirement], [one.name for one in environment.packages if FRAMEWORK.includes(one.name)])


def forecast(entry: LockEntry, contents: LockContents) -> Forecast | None:
    fronts = [name for name in contents.entries if re.fullmatch(r"tensorrt-cu\d+", name)]
    if fronts and entry.name not in fronts:  # the metapackage
        return None
    return Forecast(cuda=entry.labelled_cuda, facts={"libs": entry.version})


FRAMEWORK = Framework(
    name=NAME,
    title="TensorRT",
    folders=(NAME,),
    distributions=FRONTS,
    describe=describe,
    forecast=forecast,
    aliases=("trt",),
    parts=PARTS,
    library_folders=("tensorrt_libs",),
    is_library=True,
    gpu_build=gpu_build,
    conflicts=conflicts,
    check=check,
    packaging=Packaging(
        editions=tuple(Edition(f"{NAME}-cu{major}", major) for major in ("13", "12", "11")), searches_path=True
    ),
)
