"""Run each framework on each device, in a child of its own so that one crash spoils nothing else."""

import json
import os
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from ongpu import child, failures
from ongpu.catalog.libraries import DRIVER_LIBRARIES, family
from ongpu.checks import overview
from ongpu.checks.cards import not_offered
from ongpu.checks.judge import selected
from ongpu.checks.roles import main_builds
from ongpu.diagnosis import diagnose
from ongpu.frameworks import CPU_ONLY, GROWTH, KNOWN, canonical, host_of_companion
from ongpu.model.findings import Finding, Remedy, Report, by_severity, extended
from ongpu.model.snapshot import Build, Card, Snapshot
from ongpu.model.verification import TrialResult, Verification
from ongpu.model.words import listed
from ongpu.verify import reference

# The errors of doctor's that also stop a run on the CPU.
CPU_ERRORS = ("framework-missing", "package-conflict", "install-unfinished")


class Trial(NamedTuple):
    build: Build
    card: Card | None  # None for the CPU

    @property
    def where(self) -> str:
        if self.card:
            return f"GPU {self.card.ordinal} ({self.card.name})"
        stand_in = KNOWN[self.build.name].cpu_stand_in
        return f"the CPU, with {stand_in} in its place" if stand_in else "the CPU"


def run_trials(
    snapshot: Snapshot, framework: str | None, device: str, limit: float, announce: Callable[[str], None]
) -> Verification:
    """Return how the trials ran. `device` is `cpu`, `gpu` or a card's number."""
    failures.require_python(snapshot, "verify")
    diagnosis = diagnose(snapshot, framework, offer_fix=False)
    asked = canonical(framework) if framework else None
    builds = [build for build in selected(snapshot, asked) if _has_test_kernels(build) and asked in (None, build.name)]
    if not asked:
        builds = [build for build in builds if build in main_builds(snapshot.environment)] or builds
    trials, findings = _plan(snapshot, diagnosis, builds, device)
    passed, results = [], []
    for trial in trials:
        announce(f"Running {trial.build.label} on {trial.where}")
        ended = _run(snapshot, trial, limit)
        misses = _misses(ended)
        fault = _fault(trial, ended, misses, limit)
        results.append(_result(trial, ended, misses, passed=fault is None))
        if fault:
            findings = _with_fault(findings, fault, ended.err, snapshot, diagnosis.errors)
        else:
            findings = [_overruled(finding, trial, len(trials) > len(builds)) for finding in findings]
            verb = "is" if len(misses) == 1 else "are"
            passed.append(f"{trial.build.label} on {trial.where}: {_steps(misses)} {verb} right")
    return extended(
        overview.summarise(snapshot, builds, diagnosis.findings),
        Verification,
        findings=by_severity(findings),
        unknown=_untried(snapshot, asked, findings) or _unknown(snapshot, diagnosis, results, findings),
        context=context_for(diagnosis, device),
        passed=passed,
        trials=results,
    )


def _has_test_kernels(build: Build) -> bool:
    return build.name in KNOWN and KNOWN[build.name].has_test_kernels and KNOWN[build.name].can_be_tried(build)


def context_for(diagnosis: Report, device: str) -> list[str]:
    """Return doctor's context; for the CPU only its first line, which names the interpreter."""
    return diagnosis.context[:1] if device == "cpu" else diagnosis.context


def _untried(snapshot: Snapshot, asked: str | None, findings: list[Finding]) -> list[str]:
    """Return a sentence for each library that the user must have wanted, and that verify has no work for."""
    failing = {finding.subject for finding in findings if finding.severity == "error"}
    if asked:
        wanted = [build for build in snapshot.environment.builds if build.name == asked]
    else:
        # A companion shares its framework's CUDA, and other packages mostly come along.
        main = main_builds(snapshot.environment)
        wanted = [build for build in main if build.name in KNOWN and not host_of_companion(build.name)]
    return [
        f"verify has no test kernels for {build.label}; `ongpu doctor` judges it from its binaries"
        for build in wanted
        if build.gpu and not _has_test_kernels(build) and failing.isdisjoint([None, build.name])
    ]


def _unknown(snapshot: Snapshot, diagnosis: Report, results: list[TrialResult], findings: list[Finding]) -> list[str]:
    if results and all(result.passed for result in results):
        return []  # kernels that ran settle what doctor could not read
    if diagnosis.unknown and (snapshot.environment.unknown or snapshot.environment.unread):
        return diagnosis.unknown
    if not results and not findings:
        return ["verify has test kernels for none of the packages here; `ongpu doctor` judges them from their binaries"]
    return []


def _plan(snapshot: Snapshot, diagnosis: Report, builds: list[Build], device: str) -> tuple[list[Trial], list[Finding]]:
    """Return what to run, and those of doctor's findings that bear on it."""
    if device == "cpu":
        kept = [finding for finding in diagnosis.errors if finding.code in CPU_ERRORS]
        return [Trial(build, None) for build in builds if KNOWN[build.name].has_cpu_kernels(build)], kept
    unasked = snapshot.driver.libcuda.state == "unasked" and snapshot.environment.unknown
    if unasked or any(not finding.subject for finding in diagnosis.errors):
        return [], diagnosis.findings
    visible = [card for card in snapshot.driver.cards if card.ordinal is not None]
    cards = [card for card in visible if device in ("gpu", str(card.ordinal))]
    if not cards:
        return [], [not_offered(device)]
    trials = [Trial(build, card) for build in builds if build.gpu is not False for card in cards]
    return trials, diagnosis.findings


def _misses(ended: child.Result) -> dict[str, float]:
    """Return the error of each step that ran."""
    steps = {step: facts for step, facts in ended.facts.items() if step in reference.STEPS}
    return {step: reference.error(step, json.loads(facts["text"])) for step, facts in steps.items()}


def _result(trial: Trial, ended: child.Result, misses: dict[str, float], passed: bool) -> TrialResult:
    device = f"gpu:{trial.card.ordinal}" if trial.card else "cpu"
    loaded = list(filter(_is_nvidia_library, ended.facts.get("loaded", [])))
    return TrialResult(trial.build.name, device, passed, misses, loaded)


def _run(snapshot: Snapshot, trial: Trial, limit: float) -> child.Result:
    job = {
        **reference.inputs(),
        "framework": trial.build.name,
        "gpu": trial.card and trial.card.ordinal,
        "import_first": _lender(snapshot) if KNOWN[trial.build.name].borrows_libraries else None,
    }
    env = {**os.environ, **(GROWTH if trial.card else CPU_ONLY)}
    with child.Child([snapshot.environment.python, child.WORKERS / "verify.py"], limit, env, kept=True) as worker:
        return worker.result(msgspec.json.encode(job))


def _lender(snapshot: Snapshot) -> str | None:
    """Return the module of an installed GPU framework that other packages build on, and so borrow libraries from."""
    for framework in KNOWN.values():
        build = snapshot.environment.build(framework.name)
        if framework.extensions and build and build.gpu:
            return framework.folders[0]
    return None


def _is_nvidia_library(path: str) -> bool:
    name = os.path.basename(path)
    return bool(family(name)) or name.startswith(DRIVER_LIBRARIES)


def _steps(misses: dict[str, float]) -> str:
    return listed(reference.STEPS[step] for step in misses)


def _fault(trial: Trial, result: child.Result, misses: dict[str, float], limit: float) -> Finding | None:
    name, facts, subject = trial.build.label, result.facts, trial.build.name
    output = failures.last_words(result.err)
    if facts.get("no_device") or not all(facts[step]["placed"] for step in misses):
        remedy = Remedy("Its own output above should say why.")
        return Finding("cpu-fallback", "error", f"{name} did not compute on {trial.where}", output, remedy, subject)
    if wrong := {step: miss for step, miss in misses.items() if miss > reference.TOLERANCE}:
        evidence = [f"off by: {miss:.0%} in the {reference.STEPS[step]}" for step, miss in wrong.items()]
        summary = f"{name} computes wrong results on {trial.where}"
        advice = "Do not train here. Use a build with kernels for this card; if it has them, suspect the hardware."
        return Finding("wrong-results", "error", summary, evidence, Remedy(advice), subject)
    if facts.get("finished") and result.code == 0:
        return None
    if result.code is None:
        summary = f"{name} hung on {trial.where}: no end in {limit:g} s"
        advice = "If the machine is only slow, or the driver is compiling PTX, raise `--timeout`."
    else:
        summary = f"{name} failed on {trial.where}: Python {result.ending}"
        advice = "Its last output is above."
    evidence = [f"passed: {_steps(misses)}", *output] if misses else output
    return Finding("verify-failed", "error", summary, evidence, Remedy(advice), subject)


def _with_fault(
    findings: list[Finding], fault: Finding, output: str, snapshot: Snapshot, foreseen: list[Finding]
) -> list[Finding]:
    """Return the findings with this fault. One that doctor foresaw is evidence for that cause, not a second problem."""
    if fault.code == "wrong-results":
        return [*findings, fault]
    explained = failures.explained(fault, output, snapshot)
    known = {found.code for found in foreseen if found.subject == fault.subject}
    cause = next((found for found in findings if found.subject == fault.subject and found.code in known), None)
    if not cause:
        return [*findings, explained]
    evidence = list(cause.evidence)
    if explained is fault:  # a cause from the output has this line already
        evidence.append(f"ran: {fault.summary}")
    proved = msgspec.structs.replace(cause, evidence=evidence + explained.evidence[-3:])
    return [proved if finding is cause else finding for finding in findings]


def _overruled(finding: Finding, trial: Trial, several_cards: bool) -> Finding:
    """Return an error as a warning if the kernels ran all the same, unless it may be about another card."""
    foreseen = (
        finding.subject == trial.build.name and finding.severity == "error" and finding.code != "package-conflict"
    )
    if not foreseen or several_cards:
        return finding
    return msgspec.structs.replace(
        finding, severity="warning", evidence=[*finding.evidence, "ran: yet the test kernels passed"]
    )
