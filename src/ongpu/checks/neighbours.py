"""Faults between builds in one process, where the first to load a library of some name loads it for all."""

from ongpu.catalog.libraries import FAMILIES, family, wheel, wheel_folder
from ongpu.checks.copies import is_added_by_fix, library_actions
from ongpu.model import paths
from ongpu.model.actions import Manual
from ongpu.model.findings import Finding, Remedy
from ongpu.model.snapshot import Build, Environment, Library
from ongpu.model.versions import numbers, older, short

# These gain functions from release to release, or check their version, under one file name.
_VERSIONED = ("cudnn", "nccl", "nvJitLink", "cudart", "cublas", "cublasLt", "cusparse")


def neighbour_findings(environment: Environment, builds: list[Build]) -> list[Finding]:
    """Return a warning for each of these builds that another package's libraries can break."""
    findings = []
    for build in builds:
        others = [other for other in environment.builds if other.gpu and _is_independent(build, other)]
        found = [_by_import_order(environment, build, other) for other in others]
        findings += [finding for finding in [*found, _for_other_cuda(environment, build)] if finding][:1]
    return findings


def _is_independent(build: Build, other: Build) -> bool:
    """Return whether `other` can load its own libraries first. An extension comes after its framework, and shares."""
    return other.name != build.name and not other.hosts and not build.hosts


def _by_import_order(environment: Environment, build: Build, other: Build) -> Finding | None:
    theirs = {library.name: library for library in other.libraries if library.path}
    for own in build.libraries:
        key, first = family(own.name), theirs.get(own.name)
        if not key or not first or not _is_too_old(build, own, first):
            continue
        title = FAMILIES[key].title
        summary = f"{build.label} gets an older {title} than its own if {other.title} has loaded that first"
        evidence = [_copy("wants", own, build), _copy("loads", first, other)]
        text = f"Import and use {build.title} before {other.title}, or run them in separate processes."
        remedy = Remedy(text, actions=[*library_actions(environment, other), Manual(text)])
        if key == "cudnn":
            return Finding("cudnn-version-mismatch", "warning", summary, evidence, remedy, build.name)
        return Finding("cuda-version-mismatch", "warning", summary, evidence, remedy, build.name)
    return None


def _is_too_old(build: Build, own: Library, first: Library) -> bool:
    if not own.path or own.path == first.path or family(own.name) not in _VERSIONED:
        return False
    needed = build.cudnn if family(own.name) == "cudnn" and build.cudnn else own.version
    return older(first.version, short(needed or ""))


def _copy(label: str, library: Library, build: Build) -> str:
    return f"{label}: {library.name} {library.version} from {paths.dirname(library.path or '')}, for {build.title}"


def _for_other_cuda(environment: Environment, build: Build) -> Finding | None:
    """Return a warning for a cuDNN or an NCCL of another CUDA major. Their wheels have the same files for each."""
    major = next(iter(numbers(build.cuda)), 0)
    if major < 11 or build.hosts:
        return None
    for library in build.libraries:
        key, path = family(library.name), paths.with_slashes(library.path or "")
        if key not in ("cudnn", "nccl"):
            continue
        if f"/{wheel_folder(key, '12', environment.conventions)}/" not in path or is_added_by_fix(path):
            continue
        prefix = f"nvidia-{FAMILIES[key].wheel}-cu"
        installed = [package.name for package in environment.packages if package.name.startswith(prefix)]
        if len(installed) != 1 or installed[0] == wheel(key, str(major)):
            continue
        other = installed[0].removeprefix(prefix)
        summary = f"{build.label} is for CUDA {major}, and loads a {FAMILIES[key].title} for CUDA {other}"
        evidence = [f"loads: {library.name} of {installed[0]}"]
        remedy = Remedy(f"If it fails there, use its build for CUDA {other}, or give it an environment of its own.")
        return Finding("cuda-version-mismatch", "warning", summary, evidence, remedy, build.name)
    return None
