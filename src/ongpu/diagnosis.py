"""doctor's report: the checks' findings, each with its remedy planned and written out."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from ongpu.checks.judge import judge
from ongpu.frameworks import FRAMEWORKS
from ongpu.model.actions import InstallDriver, Manual
from ongpu.model.diagnosis import Diagnosis
from ongpu.model.findings import Finding, Remedy
from ongpu.model.projects import AS_ASKED, kernel_named_in
from ongpu.model.snapshot import Image, Snapshot

if TYPE_CHECKING:
    from ongpu.install.planner import FixPlan


def diagnose(snapshot: Snapshot, framework: str | None = None, offer_fix: bool = True) -> Diagnosis:
    """Return the diagnosis. With `offer_fix`, what `ongpu fix` can do is the remedy, and the commands are `by_hand`."""
    if image := snapshot.environment.image:
        return _of_image(snapshot, image, framework)
    return _of_environment(snapshot, framework, offer_fix)


def _of_image(snapshot: Snapshot, image: Image, framework: str | None) -> Diagnosis:
    from ongpu.checks.image_report import with_range
    from ongpu.checks.several_machines import each_machine, merged

    diagnosis = merged([_of_environment(one, framework, offer_fix=False) for one in each_machine(snapshot)])
    return with_range(diagnosis, snapshot, image, framework)


def _of_environment(snapshot: Snapshot, framework: str | None, offer_fix: bool) -> Diagnosis:
    diagnosis = judge(snapshot, framework)
    actions = [action for finding in diagnosis.findings for action in finding.remedy.actions]
    if all(isinstance(action, InstallDriver | Manual) for action in actions):
        return diagnosis
    from ongpu.install.planner import plan_fix  # loads the catalogue, which a healthy machine does not need

    plan = plan_fix(snapshot, diagnosis.findings)
    offer_fix = offer_fix and not snapshot.environment.managed
    findings = diagnosis.findings
    written = [_written(found, findings[:index], plan, snapshot, offer_fix) for index, found in enumerate(findings)]
    return replace(diagnosis, findings=[_with_cuda_build(found, snapshot) for found in written])


def _with_cuda_build(finding: Finding, snapshot: Snapshot) -> Finding:
    """Return the finding on a CPU-only framework, with the reason if the same release's CUDA build would fail too."""
    build = snapshot.environment.build(finding.subject or "")
    if finding.code != "cpu-only-build" or not build or build.name not in FRAMEWORKS:
        return finding
    from ongpu.install.choose import platform_of
    from ongpu.install.rejections import against_cuda_build

    why = against_cuda_build(build.name, build.version, platform_of(snapshot, None))
    return replace(finding, evidence=[*finding.evidence, f"with CUDA: {why}"]) if why else finding


def _written(finding: Finding, above: list[Finding], plan: "FixPlan", snapshot: Snapshot, offer_fix: bool) -> Finding:
    from ongpu.install.by_hand import spell

    step = plan.step_for(finding)
    if not step:
        return finding
    earlier = list(filter(None, map(plan.step_for, above)))
    # No command gives a package its nvcc, and the check has said how a person does that.
    remedy = finding.remedy if step.change.use_toolchain else spell(step, snapshot, finding.remedy.actions, earlier)
    if offer_fix and plan.fixes(finding):
        text = f"`ongpu fix` {step.description}; {snapshot.environment.conventions.no_root_needed}."
        remedy = Remedy(text, [_fix_command(snapshot)], remedy, finding.remedy.actions)
    return replace(finding, remedy=remedy)


def _fix_command(snapshot: Snapshot) -> list[str]:
    from ongpu.install.by_hand import assumption_options

    command = ["ongpu", "fix"]
    if kernel := kernel_named_in(snapshot.environment.chosen):
        command += ["--kernel", kernel]
    elif snapshot.environment.chosen.startswith(AS_ASKED):
        command += ["--python", snapshot.environment.prefix]
    return command + assumption_options(snapshot.driver)
