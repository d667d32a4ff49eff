"""Whether a package that compiles at run time finds an nvcc, and one that fits."""

import posixpath

from ongpu.catalog.cuda import generation
from ongpu.checks.cards import judged_cards
from ongpu.checks.describe import outcome
from ongpu.frameworks import NVCC_USERS, PREBUILT_OR_COMPILED
from ongpu.frameworks.base import NVCC_MIXES, NVCC_OVERRIDE, NVCC_USE
from ongpu.model import paths
from ongpu.model.actions import UseToolchain
from ongpu.model.findings import Finding, Remedy, Severity
from ongpu.model.fit import best_target
from ongpu.model.snapshot import Build, Msvc, Snapshot, Tool
from ongpu.model.versions import numbers, short


def nvcc_findings(snapshot: Snapshot, build: Build) -> list[Finding]:
    hosts = [host for name in build.hosts if (host := snapshot.environment.build(name))]
    if "nvcc" not in build.tools or any(host.gpu is False for host in hosts):  # then it compiles for no GPU
        return []
    host = next((host for host in hosts if host.cuda), None)
    nvcc = nvcc_in_use(snapshot, build)
    if not nvcc:
        return [_not_found(snapshot, build, host.cuda if host else build.cuda)]
    if not nvcc.version:
        return []
    if host and host.cuda and short(nvcc.version, 1) != short(host.cuda, 1):
        reason = f"nvcc is CUDA {nvcc.version}, and {host.label} is built for CUDA {host.cuda}"
        return [_misfit(build, nvcc, reason, f"the CUDA {host.cuda} toolkit")]
    mixes = build.facts.get(NVCC_MIXES, "").split()
    if mixes and host and nvcc.version != host.cuda and not (nvcc.version in mixes and host.cuda in mixes):
        return [_other_minor(build, nvcc, host)]
    from ongpu.catalog.compilers import targets_of

    targets = targets_of(nvcc.version)
    for card in judged_cards(snapshot)[:1]:
        # A card that is newer than the table may well be known to that nvcc.
        if card.capability and generation(card.capability) and not best_target(targets, card.capability):
            reason = f"nvcc is CUDA {nvcc.version}, which cannot compile for {card.name}"
            return [_misfit(build, nvcc, reason, f"a CUDA toolkit for compute capability {card.capability}")]
    from ongpu.checks.host_compiler import host_compiler_findings

    on_linux = host_compiler_findings(snapshot, build, nvcc, _severity(build))
    return on_linux + _msvc_findings(snapshot.environment.msvcs, build, nvcc, nvcc.version)


def _msvc_findings(msvcs: list[Msvc] | None, build: Build, nvcc: Tool, release: str) -> list[Finding]:
    """Return a warning if nvcc on Windows would get no cl.exe, or one that it refuses."""
    if msvcs is None:
        return []
    from ongpu.checks.msvc import install_msvc, msvc_misfit

    # nvcc takes the one on PATH. Failing that, PyTorch's build tool sets up the newest.
    used = next((msvc for msvc in msvcs if msvc.on_path or not _keeps_to_path(build)), None)
    if used:
        reason = msvc_misfit(used, release, nvcc.msvc_limits)
    else:
        reason = f"nvcc needs MSVC's cl.exe, which is {'not on PATH' if msvcs else 'not installed'}"
    if not reason:
        return []
    remedy = install_msvc(release, nvcc.msvc_limits)
    if fitting := [msvc for msvc in msvcs if not msvc_misfit(msvc, release, nvcc.msvc_limits)]:
        remedy = Remedy(f"Start it as `ongpu build -- python SCRIPT`, which sets up MSVC {short(fitting[0].version)}.")
    evidence = [f"calls: {nvcc.path}", *(f"found: {msvc.compiler}" for msvc in msvcs[:3])]
    summary = f"{build.label} cannot compile its kernels: {reason}"
    severity: Severity = "note" if _severity(build) == "note" else "warning"
    return [Finding("compiler-mismatch", severity, summary, evidence, remedy, build.name)]


def nvcc_in_use(snapshot: Snapshot, build: Build) -> Tool | None:
    """Return the nvcc that a build would call. Those that do not keep to PATH search as PyTorch does."""
    nvccs = [tool for tool in snapshot.environment.tools if tool.name == "nvcc"]
    if build.toolchain:
        return next((tool for tool in nvccs if tool.path == f"{build.toolchain}/bin/nvcc"), None)
    places = ["PATH"]
    if not _keeps_to_path(build):
        places = ["variable"] if _named_toolkit(snapshot) else ["PATH", "default"]
    named = _named_toolkit(snapshot) or ""
    found = (tool for place in places for tool in nvccs if tool.place == place)
    return next((tool for tool in found if tool.place != "variable" or _lies_in(tool, named)), None)


def may_get_toolchain(tools: list[Tool], cuda: str | None) -> bool:
    """Return whether an nvcc for that CUDA is on the machine or on conda-forge, as far as a snapshot tells."""
    if not cuda or numbers(cuda) >= (12,):
        return True
    versions = [tool.version for tool in tools if tool.name == "nvcc"]
    return any(not version or short(version, 1) == short(cuda, 1) for version in versions)


def _lies_in(tool: Tool, home: str) -> bool:
    if paths.is_windows_path(home):
        return paths.is_inside(tool.path, home)
    return posixpath.normpath(tool.path) == posixpath.normpath(f"{home}/bin/nvcc")


def _named_toolkit(snapshot: Snapshot) -> str | None:
    variables = snapshot.host.variables
    return variables.get("CUDA_HOME") or variables.get("CUDA_PATH")


def _keeps_to_path(build: Build) -> bool:
    return NVCC_USERS.get(build.name, True)


def _severity(build: Build) -> Severity:
    if _keeps_to_path(build) or build.name in PREBUILT_OR_COMPILED:  # these have only the kernels that they compile
        return "error"
    return "note" if build.facts.get(NVCC_USE) == "seldom" else "warning"


def _not_found(snapshot: Snapshot, build: Build, cuda: str | None) -> Finding:
    other = next((tool for tool in snapshot.environment.tools if tool.name == "nvcc"), None)
    named = None if _keeps_to_path(build) else _named_toolkit(snapshot)
    evidence = [f"found: {other.path}"] if other else []
    reason, text = (
        "which is not installed",
        f"Install the CUDA {cuda} toolkit." if cuda else "Install the CUDA toolkit.",
    )
    if other and named:
        reason = f"which is not in {named}, the toolkit that CUDA_HOME or CUDA_PATH names"
        text = f"Set CUDA_HOME={paths.dirname(paths.dirname(other.path))}."
    elif other:
        reason, text = "which is installed but not on PATH", f"Add {paths.dirname(other.path)} to PATH."
    severity = _severity(build)
    if build.facts.get(NVCC_USE) == "at-import":
        severity, summary = "error", f"{build.label} cannot be imported where there is a GPU: it asks nvcc, {reason}"
    elif severity == "error":
        summary = f"{outcome(build)}: it needs nvcc, {reason}"
    else:
        summary = f"{build.label} compiles some kernels with nvcc, {reason}"
    remedy = Remedy(text, actions=[UseToolchain(build.name)])
    return Finding("toolkit-missing", severity, summary, evidence, remedy, build.name)


def _other_minor(build: Build, nvcc: Tool, host: Build) -> Finding:
    summary = f"{build.label} refuses to compile its kernels with CUDA {nvcc.version} for {host.title}'s {host.cuda}"
    text = f"Set {build.facts[NVCC_OVERRIDE]}, since minor releases mix, or update {build.title}."
    return Finding("cuda-version-mismatch", "warning", summary, [f"calls: {nvcc.path}"], Remedy(text), build.name)


def _misfit(build: Build, nvcc: Tool, reason: str, wanted: str) -> Finding:
    severity = _severity(build)
    start = outcome(build) if severity == "error" else f"{build.label} cannot compile its kernels"
    how = "put its bin folder first on PATH" if _keeps_to_path(build) else "point CUDA_HOME at it"
    remedy = Remedy(f"Install {wanted}, and {how}.", actions=[UseToolchain(build.name)])
    return Finding("cuda-version-mismatch", severity, f"{start}: {reason}", [f"calls: {nvcc.path}"], remedy, build.name)
