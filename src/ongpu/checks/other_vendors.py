"""On a machine whose GPU is not NVIDIA's, say what it has and where that vendor's builds are."""

from msgspec.structs import replace

from ongpu.catalog.vendors import advice
from ongpu.frameworks.base import FOR_ROCM
from ongpu.model.codes import NO_NVIDIA_GPU
from ongpu.model.findings import Finding, Remedy
from ongpu.model.snapshot import Snapshot, Vendor
from ongpu.model.words import listed


def for_other_vendor(snapshot: Snapshot, findings: list[Finding]) -> list[Finding]:
    """Return the findings with that vendor's advice in place of NVIDIA's, where no NVIDIA card is in sight."""
    host, driver = snapshot.host, snapshot.driver
    if host.pci or host.module_version or driver.cards or driver.assumed or snapshot.environment.image:
        return findings
    has_rocm = any(build.remark == FOR_ROCM for build in snapshot.environment.builds)
    vendors = _vendors(snapshot, has_rocm)
    if not vendors:
        return findings
    remedy = Remedy(advice(vendors[0], has_rocm and vendors == ["AMD"]))
    return [_advised(finding, snapshot, remedy, has_rocm) for finding in findings]


def _vendors(snapshot: Snapshot, has_rocm: bool) -> list[Vendor]:
    if snapshot.host.system == "Darwin":
        return ["Apple"]
    return ["AMD"] if has_rocm else snapshot.host.other_gpus


def _advised(finding: Finding, snapshot: Snapshot, remedy: Remedy, has_rocm: bool) -> Finding:
    host = snapshot.host
    if finding.code == "cpu-only-build" or (finding.code == "unsupported-platform" and host.system == "Darwin"):
        return replace(finding, remedy=remedy)
    if finding.code not in NO_NVIDIA_GPU:
        return finding
    seen = [f"other GPU: {listed(host.other_gpus)}"] if host.other_gpus else []
    if has_rocm:
        summary = "No NVIDIA GPU is in sight, and this environment is built for AMD's ROCm"
        return Finding("no-gpu", finding.severity, summary, [*seen, *finding.evidence], remedy)
    if finding.code != "no-gpu":  # WSL and containers may hide an NVIDIA card beside this one
        return finding
    # The usual advice stays too: a laptop may have switched its NVIDIA card off, and a login node has none.
    if host.other_gpus == ["Intel"] or host.system == "Windows" or host.slurm_job:
        remedy = Remedy(f"{remedy.text} {finding.remedy.text}")
    return replace(finding, evidence=[*seen, *finding.evidence], remedy=remedy)
