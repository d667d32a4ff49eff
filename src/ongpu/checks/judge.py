"""Run every check on a snapshot, put causes before symptoms, and fold the symptoms away."""

from msgspec.structs import replace

from ongpu.checks import absent, folding, overview, unknowns
from ongpu.checks.builds import cpu_only
from ongpu.checks.cpu_builds import cpu_build_findings
from ongpu.checks.describe import base_of, framework_for
from ongpu.checks.executable_stack import stack_findings
from ongpu.checks.integrity import incomplete_findings, unfinished_findings
from ongpu.checks.kernels import fit_findings
from ongpu.checks.libraries import library_findings
from ongpu.checks.machine import machine_findings
from ongpu.checks.neighbours import neighbour_findings
from ongpu.checks.notebook import other_python_findings
from ongpu.checks.nvcc import nvcc_findings
from ongpu.checks.nvrtc import nvrtc_findings
from ongpu.checks.other_vendors import for_other_vendor
from ongpu.checks.packages import package_findings
from ongpu.checks.rebuilding import with_rebuild
from ongpu.checks.roles import capped, may_stay_on_the_cpu, role_of
from ongpu.checks.tools import tool_findings
from ongpu.frameworks import FRAMEWORKS, canonical
from ongpu.frameworks.base import NO_CPU_PATH
from ongpu.model.codes import NO_KERNELS
from ongpu.model.diagnosis import Diagnosis
from ongpu.model.findings import Finding, by_severity, has_error
from ongpu.model.snapshot import Build, Environment, Snapshot
from ongpu.model.systems import SYSTEMS


def judge(snapshot: Snapshot, framework: str | None = None) -> Diagnosis:
    """Return the findings with their actions. `ongpu.diagnosis` plans those, and writes the remedies."""
    asked = asked_name(snapshot.environment, framework) if framework else None
    builds = selected(snapshot, asked)
    machine = unfinished_findings(snapshot.environment) + machine_findings(snapshot)
    findings = _all_findings(snapshot, builds, machine, asked)
    builds = [build for build in builds if build.name == asked or role_of(build) != "bundled"]
    findings = by_severity(other_python_findings(snapshot.environment) + for_other_vendor(snapshot, findings))
    unknown = unknowns.unknown_facts(snapshot, builds, findings, has_error(machine))
    unproven = [finding for finding in findings if unknowns.is_unproven(snapshot, finding)]
    findings = [finding for finding in findings if finding not in unproven]
    context = overview.context(snapshot, builds)
    builds = [replace(build, gpu=None) if unknowns.is_in_doubt(build, unproven) else build for build in builds]
    if not asked and not has_error(findings):  # that such a library could use the GPU proves nothing about the rest
        unknown += [unknowns.only_incidental(build) for build in builds if build.incidental]
        builds = [replace(build, gpu=None) if build.incidental else build for build in builds]
    passed = overview.passed(snapshot, builds, findings, has_error(machine))
    return replace(overview.summarise(snapshot, builds, findings), unknown=unknown, context=context, passed=passed)


def asked_name(environment: Environment, framework: str) -> str:
    """Return the name of the build that a user means. Stored snapshots can name a library by its distribution."""
    name = canonical(framework)
    return next((build.name for build in environment.builds if canonical(build.name) == name), name)


def selected(snapshot: Snapshot, asked: str | None) -> list[Build]:
    """Return the builds to judge: all of them, or the one asked for and what it stands on."""
    builds = snapshot.environment.builds
    if not asked:
        return [build for build in builds if not build.incidental] or builds
    build = snapshot.environment.build(asked)
    if not build:
        return []
    base = FRAMEWORKS[asked].stands_on if asked in FRAMEWORKS else None
    return [found for found in builds if found.name in (asked, base, *build.hosts)]


def _all_findings(snapshot: Snapshot, builds: list[Build], machine: list[Finding], asked: str | None) -> list[Finding]:
    environment, subjects = snapshot.environment, {None, *(build.name for build in builds)}
    if environment.unfinished:  # whatever is wrong with its packages may come of that
        return by_severity(machine)
    conflicts = [finding for finding in package_findings(snapshot) if not asked or finding.subject in subjects]
    passed_over = {build.name for build in environment.builds if build.incidental} - subjects
    conflicts = [finding for finding in conflicts if finding.subject not in passed_over]
    intact = [
        build for build in builds if not any(folding.fix_replaces_build(conflict, build) for conflict in conflicts)
    ]
    own = [with_rebuild(build, finding) for build in intact for finding in _build_findings(snapshot, build, asked)]
    own = folding.without_symptoms(environment, _cpu_builds(snapshot, intact, conflicts + own, machine, asked) + own)
    if environment.image and any(finding.code == "driver-stub" for finding in machine):  # that one has the remedy
        own = [finding for finding in own if finding.code != "driver-stub"]
    troubled = {finding.subject for finding in conflicts + own}
    own += neighbour_findings(environment, [build for build in intact if build.gpu and build.name not in troubled])
    own = [capped(environment, finding, asked) for finding in own]
    conflicts = [capped(environment, finding, asked) for finding in conflicts]
    own += cpu_build_findings(environment, asked, has_gpu=not any(finding.code == "no-gpu" for finding in machine))
    if (
        not builds
        and not has_error(conflicts + own)
        and snapshot.host.system == environment.system
        and environment.system in SYSTEMS
        and not unknowns.may_hide_builds(environment)
    ):
        own.append(absent.nothing_installed(environment, asked))
    if not has_error(conflicts + own):  # else these may be the cause of that error, or go with its fix
        own += incomplete_findings(environment)
    # A mixed install fails at import on any machine, so it comes even before the machine's faults.
    fatal = [finding for finding in conflicts if finding.subject in FRAMEWORKS]
    others = [finding for finding in conflicts if finding not in fatal]
    return by_severity(folding.under_leader(environment, [*fatal, *machine, *own, *others]))


def _build_findings(snapshot: Snapshot, build: Build, asked: str | None) -> list[Finding]:
    if not build.gpu or base_of(snapshot.environment, build):
        return []
    framework = framework_for(build)
    base = framework.extends if framework and framework.role != "bundled" else None
    if base and not snapshot.environment.build(base):
        return [absent.without_its_framework(snapshot.environment, build, base)]
    if framework and framework.check_when_named and build.name == asked:
        own = framework.check_when_named(snapshot, build)
    else:
        own = framework.check(snapshot, build) if framework else []
    own += stack_findings(snapshot, build)
    findings = [finding for finding in own if finding.severity == "error"] + fit_findings(snapshot, build)
    if any(finding.severity == "error" and finding.code in NO_KERNELS for finding in findings):
        # This build has to go, so its libraries no longer matter. Nor does a warning that its own error overrules.
        overruled = {finding.code for finding in own if finding.severity == "error"}
        return [finding for finding in findings if finding.severity == "error" or finding.code not in overruled]
    # A library's own module may know why it asks for another CUDA, which then need not be installed.
    if build.framework or not any(finding.code == "cuda-version-mismatch" for finding in findings):
        findings += library_findings(snapshot, build)
        findings.sort(key=lambda finding: finding.code == "cudnn-missing")  # it is opened after all that is linked
    others = tool_findings(snapshot.environment, build) + nvcc_findings(snapshot, build)
    others += nvrtc_findings(snapshot, build)
    others += [finding for finding in own if finding.severity != "error"]
    # What would make it slow does not matter while it cannot run.
    return [finding for finding in findings + others if finding.severity == "error" or not has_error(findings)]


def _cpu_builds(
    snapshot: Snapshot, builds: list[Build], found: list[Finding], machine: list[Finding], asked: str | None
) -> list[Finding]:
    environment = snapshot.environment
    failing = {finding.subject for finding in found if finding.severity == "error"}
    one_is_ready = any(
        build.framework and build.gpu and build.name not in failing and not base_of(environment, build)
        for build in builds
    )
    no_gpu = any(finding.code == "no-gpu" for finding in machine)
    findings = []
    for build in (build for build in builds if build.gpu is False):
        can_be_excused = not asked and NO_CPU_PATH not in build.facts
        excused = no_gpu or (can_be_excused and (one_is_ready or may_stay_on_the_cpu(environment, build)))
        if any(binary.at_import for binary in build.binaries):  # it may not even get as far as the CPU
            findings += [finding for finding in library_findings(snapshot, build) if finding.severity == "error"]
        findings.append(cpu_only(snapshot, build, "note" if excused else "error"))
    return findings
