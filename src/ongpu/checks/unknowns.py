"""The deciding facts that could not be read, and the findings that they put in doubt."""

from ongpu.checks.cards import judged_cards
from ongpu.checks.describe import base_of, compiles, deciding_binaries
from ongpu.checks.kernels import fits
from ongpu.model.findings import Finding
from ongpu.model.snapshot import Build, Environment, Snapshot
from ongpu.model.systems import SYSTEMS

# What a finding says is missing or wrong, by its code. A folder that could not be read may hold the right one.
_SOUGHT = {
    "framework-missing": "packages",
    "toolkit-missing": "tools",
    "cuda-library-missing": "libraries",
    "cuda-version-mismatch": "libraries",
    "cudnn-missing": "libraries",
    "cudnn-version-mismatch": "libraries",
}


def unknown_facts(snapshot: Snapshot, builds: list[Build], findings: list[Finding], machine_fails: bool) -> list[str]:
    """Return a sentence for each deciding fact that could not be read."""
    environment = snapshot.environment
    if snapshot.host.system not in SYSTEMS:
        return [f"on {snapshot.host.system}, ongpu cannot examine the driver or the installed binaries"]
    if snapshot.host.system != environment.system:  # the first release took such snapshots, and read no binaries
        return [f"this snapshot has no facts of {snapshot.host.system}; make a new one"]
    reasons = list(environment.unknown)
    for build in builds:
        reasons += [f"{build.label}: {flaw.path} {flaw.detail}" for flaw in build.flaws if flaw.kind == "unreadable"]
        if build.gpu is None:
            reasons.append(why_unknown(build))
        elif build.gpu and not machine_fails and not build.flaws and not base_of(environment, build):
            reasons += _unknown_fit(snapshot, build)
    reasons += [reason for finding in findings for reason in _doubts(environment, finding)]
    return list(dict.fromkeys(reasons))


def why_unknown(build: Build) -> str:
    """Return the sentence about a build of which it is not known whether it has GPU code."""
    return f"{build.label} {build.remark}"


def _unknown_fit(snapshot: Snapshot, build: Build) -> list[str]:
    offers = [result.offer for result in fits(snapshot, build) if result.outcome == "unknown"]
    if not offers:
        return []
    if not judged_cards(snapshot):
        return ["no card was named, so kernels were not judged; add `--gpu NAME`"]
    if not all(offer.capability for offer in offers):
        return ["the driver does not tell the card's compute capability"]
    if build.cuda and not all(offer.cuda for offer in offers):
        if snapshot.driver.version:
            return [f"driver {snapshot.driver.version} is newer than ongpu's table of the CUDA that each supports"]
        if snapshot.driver.assumed:
            return ["the driver's version is not known; add `--driver VERSION`"]
        return ["the driver's version is not known"]
    if build.framework and not deciding_binaries(build) and not compiles(build):
        return [f"no kernels were found in {build.label}"]
    return []


def only_incidental(build: Build) -> str:
    """Return why an environment is not called ready for the sake of a library that only came along."""
    reason = f"only {build.label} could use the GPU here, and only in code that is written for it"
    return f"{reason}; if you have such code, add `--framework {build.name}`"


def may_hide_builds(environment: Environment) -> bool:
    """Return whether something is unknown about more than a folder of libraries or tools."""
    aside = [*environment.unread.get("libraries", []), *environment.unread.get("tools", [])]
    return any(reason not in aside for reason in environment.unknown)


def _doubts(environment: Environment, finding: Finding) -> list[str]:
    """Return the unread places that may hold what a finding misses."""
    sought = _SOUGHT.get(finding.code)
    if not sought or (finding.severity != "error" and sought != "tools"):
        return []
    return environment.unread.get(sought, [])


def is_unproven(snapshot: Snapshot, finding: Finding) -> bool:
    """Return whether a finding says no more than that something was not found, where not every place could be searched.

    A damaged file is proof. So is a library that the loader misses: its own search leaves a flaw if it was hindered.
    """
    build = snapshot.environment.build(finding.subject or "")
    damaged = build and any(flaw.kind == "damaged" for binary in build.binaries for flaw in binary.flaws)
    return bool(_doubts(snapshot.environment, finding)) and _SOUGHT[finding.code] != "libraries" and not damaged


def is_in_doubt(build: Build, unproven: list[Finding]) -> bool:
    unreadable = any(flaw.kind == "unreadable" for binary in build.binaries for flaw in binary.flaws)
    return unreadable or any(finding.subject == build.name for finding in unproven)
