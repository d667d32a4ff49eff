"""bitsandbytes has a binary for each CUDA release, and loads the one for PyTorch's with ctypes."""

import re
from pathlib import Path

from ongpu.frameworks._torch_extensions import beside_torch, without_cuda
from ongpu.frameworks.base import Blueprint, Edition, Framework, Packaging, Part, Site, Variables
from ongpu.frameworks.triton import LOWEST_CARD, PORTS
from ongpu.model.actions import Install, Manual
from ongpu.model.findings import Finding, Remedy
from ongpu.model.installed import Distribution
from ongpu.model.shells import shell_of
from ongpu.model.snapshot import Build, Environment, Snapshot
from ongpu.model.systems import LINUX, WINDOWS
from ongpu.model.versions import numbers, older, short

OVERRIDE = "BNB_CUDA_VERSION"
TAKES_NEAREST_SINCE = "0.50"  # earlier releases insist on PyTorch's exact CUDA
WITHOUT_TRITON_OPS_SINCE = "0.45.1"
# Up to 0.44, a second binary without cuBLASLt serves cards below compute capability 7.5.
_BINARY = re.compile(r"libbitsandbytes_cuda(\d\d)(\d)(?:_nocublaslt)?(\.so|\.dll)")
_SUFFIX = {LINUX: ".so", WINDOWS: ".dll"}
FOR_WINDOWS_SINCE = "0.43"  # earlier wheels install anywhere, with binaries for Linux


def describe(folder: Path, distribution: Distribution, site: Site) -> Blueprint:
    facts = _import_faults(folder, distribution, site)
    if no_cuda := without_cuda(site):
        return no_cuda._replace(facts=facts)
    binaries: dict[str, list[Path]] = {}
    matches = list(filter(None, map(_BINARY.fullmatch, site.target.names(folder))))
    for match in matches:
        if match[3] == _SUFFIX[site.conventions]:
            binaries.setdefault(f"{match[1]}.{match[2]}", []).append(folder / match[0])
    if matches and not binaries:
        return Blueprint(False, facts={**facts, "for another system": "yes"})
    if not binaries:
        return Blueprint(False, facts=facts)
    releases, torch = sorted(binaries, key=numbers), site.frameworks.get("torch")
    chosen = _nearest(releases, torch.cuda if torch else None) or releases[-1]
    if (named := site.target.variables.get(OVERRIDE)) is not None and _obeys(distribution.version, named):
        facts["override"] = named
        chosen = _release_named(named, releases) or chosen
    parts = tuple(map(Part, binaries[chosen]))
    return Blueprint(cuda=chosen, parts=parts, variants=tuple(releases), facts=facts, picks_one=True)


def _obeys(version: str, value: str) -> bool:
    """Return whether a release heeds this value of the variable. The newest ones refuse an empty value."""
    return not older(version, "0.41") and (bool(value) or not older(version, TAKES_NEAREST_SINCE))


def _release_named(value: str, releases: list[str]) -> str | None:
    return next((release for release in releases if release.replace(".", "") == value), None)


def _nearest(releases: list[str], cuda: str | None) -> str | None:
    """Return the last release of this major that is not later, else the first of this major."""
    same_major = [release for release in releases if cuda and short(release, 1) == short(cuda, 1)]
    earlier = [release for release in same_major if not older(cuda, release)]
    return next(iter(earlier[-1:] or same_major), None)


def _import_faults(folder: Path, distribution: Distribution, site: Site) -> dict[str, str]:
    """Return whether `import bitsandbytes` imports Triton, and the modules that it needs and would not find."""
    target, facts, absent = site.target, {}, []
    triton = site.first_file(site.paths, "triton/__init__.py")
    if triton and "bitsandbytes.triton" in target.read(folder / "nn/triton_based_modules.py"):
        is_careful = "has_triton" in target.read(folder / "triton/triton_utils.py")
        facts["imports triton"] = "if usable" if is_careful else "always"
        kernel = target.read(folder / "triton/int8_matmul_rowwise_dequantize.py")
        if "from triton.ops" in kernel and not target.exists(triton.with_name("ops")):
            absent.append("triton.ops")
    may_need_scipy = older(distribution.version, "0.42") and not site.first_file(site.paths, "scipy")
    if may_need_scipy and "\nfrom scipy" in target.read(folder / "functional.py"):
        absent.append("scipy")
    return facts | {"cannot import": " ".join(absent)} if absent else facts


def conflicts(environment: Environment, build: Build) -> list[Finding]:
    torch = environment.build("torch")
    if not torch:
        return []
    if "for another system" in build.facts:
        return [_for_another_system(environment, build)]
    replaced = _triton_ops(environment, build) or _no_binary(environment, build, torch)
    return _override(environment, build) + (replaced or _imports(environment, build))


def _for_another_system(environment: Environment, build: Build) -> Finding:
    summary = f"{build.label} cannot use the GPU: it has no binary for {environment.system}"
    newer = beside_torch(environment, build, f"bitsandbytes>={FOR_WINDOWS_SINCE}")
    remedy = Remedy(f"Install bitsandbytes {FOR_WINDOWS_SINCE} or newer.", actions=[newer])
    return Finding("unsupported-platform", "error", summary, [], remedy, build.name)


def _triton_ops(environment: Environment, build: Build) -> list[Finding]:
    if "triton.ops" not in build.facts.get("cannot import", ""):
        return []
    triton = environment.build("triton")
    other = triton.label if triton else "the installed Triton"
    summary = f"{build.label} cannot be imported: it needs `triton.ops`, which {other} no longer has"
    newer = beside_torch(environment, build, f"bitsandbytes>={WITHOUT_TRITON_OPS_SINCE}")
    remedy = Remedy(f"Install bitsandbytes {WITHOUT_TRITON_OPS_SINCE} or newer.", actions=[newer])
    return [Finding("package-conflict", "error", summary, [], remedy, build.name)]


def _imports(environment: Environment, build: Build) -> list[Finding]:
    """Return an error if it misses a package that it imports, or that the Triton which it imports does."""
    missing = build.facts.get("cannot import", "").split()
    triton = environment.build("triton")
    if build.facts.get("imports triton") == "always" and triton and "lacks_setuptools" in triton.facts:
        missing.append("setuptools")
    if not missing:
        return []
    summary = f"{build.label} cannot be imported: it needs {' and '.join(missing)}, and does not say so"
    remedy = Remedy(f"Install {' and '.join(missing)}.", actions=[Install(missing)])
    return [Finding("package-conflict", "error", summary, [], remedy, build.name)]


def _override(environment: Environment, build: Build) -> list[Finding]:
    named = build.facts.get("override")
    if named is None or _release_named(named, build.variants):
        return []
    summary = f"{build.label} cannot use the GPU: it has no binary for {OVERRIDE}={named}"
    return [Finding("cuda-version-mismatch", "error", summary, [_has(build)], _unset(environment), build.name)]


def _unset(environment: Environment) -> Remedy:
    commands = shell_of(environment).unset_variable(OVERRIDE)
    return Remedy(f"Unset {OVERRIDE}, so that it follows PyTorch's CUDA.", commands)


def _no_binary(environment: Environment, build: Build, torch: Build) -> list[Finding]:
    if not torch.cuda or not build.variants or torch.cuda in build.variants or "override" in build.facts:
        return []
    near, is_old = _nearest(build.variants, torch.cuda), older(build.version, TAKES_NEAREST_SINCE)
    if near and not is_old:
        return []
    # A recent release that lacks this CUDA may well be the newest.
    remedy = _newer_release(environment, build, advice_only=not is_old)
    if near and _obeys(build.version, near):
        remedy = Remedy(remedy.text, actions=[*remedy.actions, Manual(f"Set {OVERRIDE}={near.replace('.', '')}.")])
    summary = f"{build.label} has no binary for PyTorch's CUDA {torch.cuda}"
    return [Finding("cuda-version-mismatch", "error", summary, [_has(build)], remedy, build.name)]


def check(snapshot: Snapshot, build: Build) -> list[Finding]:
    return _other_major(snapshot, build) + _no_compiler(snapshot, build)


def _no_compiler(snapshot: Snapshot, build: Build) -> list[Finding]:
    """Return an error if importing it makes Triton compile C, and that cannot work.

    It defines tuned kernels as it is imported, for which Triton 3.2 and 3.3 set up the driver at once.
    """
    triton, how = snapshot.environment.build("triton"), build.facts.get("imports triton")
    if not how or not triton or "missing" not in triton.facts or short(triton.version) not in ("3.2", "3.3"):
        return []
    too_old = all(older(card.capability, LOWEST_CARD) for card in snapshot.driver.offered_cards)
    if how == "if usable" and (too_old or "lacks_setuptools" in triton.facts):
        return []
    needs = triton.facts["missing"].split(", ")
    summary = f"{build.label} cannot be imported: it starts {triton.label}, which needs {' and '.join(needs)}"
    remedy = PORTS[snapshot.environment.conventions].how_to_get(snapshot, needs)
    return [Finding("build-tools-missing", "error", summary, [], remedy, build.name)]


def _other_major(snapshot: Snapshot, build: Build) -> list[Finding]:
    """Return an error if the variable picks a binary of another CUDA major, whose libraries are not there."""
    torch = snapshot.environment.build("torch")
    if "override" not in build.facts or not torch or short(torch.cuda or "", 1) == short(build.cuda or "", 1):
        return []
    if all(library.path for library in build.libraries):
        return []
    summary = f"{build.label} is told to use CUDA {build.cuda} by {OVERRIDE}, and PyTorch has CUDA {torch.cuda}"
    return [Finding("cuda-version-mismatch", "error", summary, [], _unset(snapshot.environment), build.name)]


def _has(build: Build) -> str:
    return f"has: CUDA {', '.join(build.variants)}"


def _newer_release(environment: Environment, build: Build, advice_only: bool) -> Remedy:
    requirement = "bitsandbytes" if advice_only else f"bitsandbytes>{short(build.version, 3)}"
    return Remedy("Install a newer release.", actions=[beside_torch(environment, build, requirement, advice_only)])


def gpu_build(snapshot: Snapshot, build: Build) -> Remedy:
    """Return how to get PyPI's wheel, which has every CUDA. There is no source package to compile."""
    environment = snapshot.environment
    torch = environment.build("torch")
    if not torch or not torch.gpu:
        return Remedy("Install a CUDA build of PyTorch; bitsandbytes follows it.")
    if build.gpu is False:
        return Remedy("Install its wheel from PyPI.", actions=[beside_torch(environment, build, "bitsandbytes")])
    return _newer_release(environment, build, advice_only=True)


FRAMEWORK = Framework(
    name="bitsandbytes",
    title="bitsandbytes",
    folders=("bitsandbytes",),
    distributions="bitsandbytes",
    describe=describe,
    aliases=("bnb",),
    is_library=True,
    extends="torch",
    gpu_build=gpu_build,
    has_test_kernels=True,
    has_cpu_kernels=lambda build: not older(build.version, "0.46"),
    conflicts=conflicts,
    check=check,
    packaging=Packaging(editions=(Edition("bitsandbytes"),)),
    variables=Variables(read=(OVERRIDE,)),
)
