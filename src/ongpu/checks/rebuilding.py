"""The faults that compiling a package again fixes, if it was compiled on this machine in the first place."""

from msgspec.structs import replace

from ongpu.frameworks import host_of_companion
from ongpu.model.actions import InstallDriver, Manual, Rebuild
from ongpu.model.codes import NO_KERNELS
from ongpu.model.findings import Finding
from ongpu.model.snapshot import Build


def with_rebuild(build: Build, finding: Finding) -> Finding:
    """Return the finding with a Rebuild, if that would help and its check knows nothing better."""
    has_better = not all(isinstance(action, InstallDriver | Manual) for action in finding.remedy.actions)
    # A companion's wheels have the tag of a local build, and no source on the index.
    if not build.source or build.framework or has_better or finding.severity != "error":
        return finding
    if build.source.kind == "index" and host_of_companion(build.name):
        return finding
    if finding.code in NO_KERNELS and not any(isinstance(one, InstallDriver) for one in finding.remedy.actions):
        purpose = "for this card"
    elif finding.code == "package-conflict" and build.hosts and any(flaw.kind == "symbol" for flaw in build.flaws):
        purpose = "for the installed framework"
    else:
        return finding
    actions = [Rebuild(build.name, purpose), *finding.remedy.actions]
    return replace(finding, remedy=replace(finding.remedy, actions=actions))
