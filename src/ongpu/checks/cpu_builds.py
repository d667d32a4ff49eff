"""Packages that have a GPU build, and are installed without any CUDA code."""

from ongpu.catalog.cpu_builds import CpuBuild, row_of
from ongpu.checks.roles import main_builds
from ongpu.model.findings import Finding, Remedy, Severity
from ongpu.model.snapshot import Environment


def cpu_build_findings(environment: Environment, asked: str | None, has_gpu: bool) -> list[Finding]:
    findings = []
    for name in environment.cpu_builds:
        row, package = row_of(name), environment.package(name)
        severity = "error" if name == asked else None if asked else _severity(environment, row)
        if not severity or not package:
            continue
        label = f"{name} {package.version}".strip()
        if row.role == "extension":
            summary = f"{label} is installed without CUDA kernels, so its own operators do not run on the GPU"
        else:
            summary = f"{label} will run on the CPU: it is a CPU-only build"
        if not has_gpu:
            severity = "note"
        findings.append(Finding("cpu-only-build", severity, summary, [], Remedy(row.advice), name))
    return findings


def _severity(environment: Environment, row: CpuBuild) -> Severity | None:
    """Return how much a CPU build matters to a user who has not named it; None if it is not worth a word."""
    if row.role == "bystander":
        return None if environment.builds else "warning"
    others = main_builds(environment)
    if row.role == "extension":  # without a framework for the GPU, that is the fault
        return "warning" if any(build.gpu for build in others) else None
    return "note" if others else "error"
