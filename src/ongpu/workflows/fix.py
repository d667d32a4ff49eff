"""`ongpu fix`: repair what doctor finds, inside one environment."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from ongpu.diagnosis import diagnose
from ongpu.install import engines, windows_builds
from ongpu.install.apply import apply, snapshot_during_change
from ongpu.install.journal import Journal, locked
from ongpu.install.planner import Change, FixPlan, plan_fix
from ongpu.install.resolution import ResolvedChange, resolve
from ongpu.model.changes import FixResult, FixSummary, UndoProposal, UndoResult
from ongpu.model.errors import InputError, InstallError
from ongpu.model.findings import Finding, by_severity, extended
from ongpu.model.projects import Project
from ongpu.model.snapshot import Snapshot
from ongpu.probe.interpreter import FIRST_ON_PATH, Interpreter, UnansweredError, probe_interpreter
from ongpu.probe.machine import snapshot_for
from ongpu.probe.projects import nearest_project, not_made, owner_of
from ongpu.probe.unfinished import unfinished_commands, unstarted_python
from ongpu.render.plans import fix_lines
from ongpu.targets import this_machine
from ongpu.toolchain.repair import ToolchainRepair
from ongpu.workflows.consent import NOT_YET, Consent, Question, proposal_for, require
from ongpu.workflows.installing import REBOOT, driver_steps, failure_findings, install_driver
from ongpu.workflows.kernel import needs_restart
from ongpu.workflows.regressions import Baseline
from ongpu.workflows.undo import undo_fixes

_RESTART = "Restart the kernel of each notebook that uses this environment: a kernel keeps what it has loaded."


class FixOptions(NamedTuple):
    python: str | None = None
    framework: str | None = None
    gpus: tuple[str, ...] = ()  # to assume, in place of the machine's
    driver: str | None = None
    undo: bool = False
    system: bool = False  # the driver may be installed too
    dry_run: bool = False
    agreed: str | None = None  # on a host, the digest of the proposal that the user agreed to
    project: bool = True  # the files of the environment's project are changed too
    libraries_only: bool = False  # it only gives `framework` its CUDA libraries, as after a build


def fix(
    options: FixOptions, progress: Callable[[str], None], consent: Consent
) -> FixResult | UndoResult | UndoProposal:
    """Return the environment's state after the fix, or what was undone. Raises DeclinedError."""
    prefix = _changeable_prefix(options)
    # Hosts that share the folder all make their proposals at once, and change nothing meanwhile.
    with nullcontext() if options.agreed == NOT_YET else locked(prefix):
        if options.agreed and (steps := undo_fixes(prefix, options.undo, dry_run=True)):
            folders = " ".join(journal.folder.name for journal in Journal.all(prefix))
            if proposal := proposal_for(options.agreed, steps, prefix, unseen=folders):
                return UndoProposal(proposal=proposal)
        undone = undo_fixes(prefix, options.undo, options.dry_run)
        if options.undo:
            if undone and not options.dry_run and needs_restart(options.python, prefix):
                progress(_RESTART)
            return UndoResult(passed=undone or ["There is no fix to undo here"], undone=bool(undone))
        for line in undone:
            progress(line)
        return _Repair(options, progress, consent).run()


def _changeable_prefix(options: FixOptions) -> Path:
    try:
        interpreter = probe_interpreter(options.python)
    except UnansweredError:
        raise
    except InputError:  # an interrupted fix can keep Python from starting, and is undone without it
        _, prefix, _ = unstarted_python(options.python, this_machine())
        if "fix" not in unfinished_commands(this_machine(), prefix):
            raise
        return prefix
    if options.python is None and options.project and not options.undo:
        _require_project_environment(interpreter)
    if interpreter.managed:
        message = f"`{interpreter.path}` is the distribution's own Python, which its package manager must keep"
        raise InputError(message, "Make an environment instead, with `ongpu setup`, or name one with `--python`.")
    if not options.dry_run and not os.access(interpreter.prefix, os.W_OK):
        message = f"this user may not change `{interpreter.prefix}`"
        raise InputError(message, "Make your own environment with `ongpu setup`.")
    return interpreter.prefix


def _require_project_environment(interpreter: Interpreter) -> None:
    """Refuse to change a Python that is merely on PATH, where the user must have meant the project's."""
    if not interpreter.chosen.startswith(FIRST_ON_PATH) or owner_of(interpreter.prefix):
        return
    project = nearest_project(this_machine())
    if project and project.lock and project.lock.exists() and not project.prefix:
        raise not_made(project)


class _Repair:
    """One fix, from the diagnosis to its result: first the environment, then the driver."""

    def __init__(self, options: FixOptions, progress: Callable[[str], None], consent: Consent) -> None:
        self._options, self._progress, self._consent = options, progress, consent
        self._snapshot = snapshot_for(options.python, list(options.gpus), options.driver)
        self._prefix = Path(self._snapshot.environment.prefix)
        self._before = self._diagnose(self._snapshot)
        self._as_root = driver_steps(self._before.findings) if options.system else []
        self._unreached: list[Finding] = []  # the indexes without which a fault stays

    def run(self) -> FixResult:
        result = self._before
        try:
            result = self._fix_environment()
            if self._may_install_driver(result) and install_driver(result.findings, self._progress, self._consent):
                return replace(result, findings=[REBOOT])
        except (InstallError, OSError) as error:
            failure = failure_findings(error, "The environment is as it was. Fix that, and run `ongpu fix` again.")
            return replace(result, findings=failure + result.findings, passed=[])
        return result

    def _fix_environment(self) -> FixResult:
        if "fix" in self._snapshot.environment.unfinished:  # a dry run, which cannot see past that
            return replace(self._before, plan=None)
        if kernel := self._snapshot.environment.kernel_python:
            self._progress(f"This is the shell's Python. For the notebook's kernel, add `--python {kernel}`.")
        plan = self._plan()
        toolchains = ToolchainRepair(self._snapshot, plan.change)
        result = self._carry_out(plan.without_toolchains_for(toolchains.failures), toolchains)
        # Each counts for as much as the fault that it leaves.
        severities = {found.subject: found.severity for found in reversed(self._before.findings)}
        failures = [replace(found, severity=severities[name]) for name, found in toolchains.failures.items()]
        failures += self._unreached
        return replace(result, findings=by_severity([*result.findings, *failures])) if failures else result

    def _carry_out(self, plan: FixPlan, toolchains: ToolchainRepair) -> FixResult:
        if not plan.descriptions:
            return self._without_plan()
        change = toolchains.with_libraries(plan.change)
        # A package that is compiled again keeps its version, so its project has nothing to record.
        only_toolchains = (change.compile or change.use_toolchain) and not (change.parts.wheels or change.remove)
        project = owner_of(self._prefix) if self._options.project and not only_toolchains else None
        if project or change.parts.wheels or change.parts.conda or change.private or change.compile:
            engines.require()
        if self._unreached and self._options.dry_run:
            return self._show(toolchains.described(self._unresolved(plan, project)))
        try:
            resolved = toolchains.with_packages(self._resolve(change, project))
        except engines.UnreachableError:
            if not self._options.dry_run:
                raise
            return self._show(toolchains.described(self._unresolved(plan, project)))
        shown = self._show(toolchains.described(resolved.summary(plan.descriptions)))
        if self._options.dry_run or shown.proposal is not UNSET:
            return shown
        require(self._consent, Question("Go ahead?"))
        return replace(self._apply(plan, change, resolved, toolchains), plan=shown.plan)

    def _resolve(self, change: Change, project: Project | None) -> ResolvedChange:
        if not project:
            return resolve(change, self._snapshot.environment)
        from ongpu.install.project_resolution import resolve_in_project

        self._progress(f"Working out the change to {project.title}.")  # a manager can take minutes to lock
        return resolve_in_project(project, change, self._snapshot)

    def _unresolved(self, plan: FixPlan, project: Project | None) -> FixSummary:
        change = plan.change
        asked = [*change.parts.wheels, *change.private.values(), *change.parts.conda]
        summary = FixSummary(plan.descriptions, asked, change.remove, 0, resolved=False)
        if not project:
            return summary
        from ongpu.install.project_resolution import unlocked_summary

        return replace(summary, project=unlocked_summary(project, change, self._snapshot))

    def _show(self, summary: FixSummary) -> FixResult:
        """Return the state with the plan; on a host, also with the proposal to stop at."""
        lines = fix_lines(self._prefix, summary)
        if proposal := proposal_for(self._options.agreed, lines + self._as_root, self._prefix):
            return replace(self._before, plan=summary, proposal=proposal)
        if not self._options.agreed:
            for line in [*lines, ""]:
                self._progress(line)
        return replace(self._before, plan=summary)

    def _apply(self, plan: FixPlan, change: Change, resolved: ResolvedChange, toolchains: ToolchainRepair) -> FixResult:
        """Return the state after the fix; or, if it made anything worse, undo it and return the state before."""
        baseline = Baseline(self._snapshot.environment, self._before.findings, exempt=resolved.broken)
        stage_more = partial(toolchains.stage, progress=self._progress)
        journal = apply(change, plan.descriptions, resolved, self._snapshot, stage_more, self._progress)
        with journal.undone_on_error():
            snapshot = snapshot_during_change(self._snapshot)
            after = self._diagnose(snapshot)
            regression = baseline.regression(snapshot.environment, after.findings)
            if not regression:
                journal.finish()
        if regression:
            journal.undo()
            return replace(self._before, findings=[regression, *self._before.findings], passed=[])
        self._progress(f"{self._outcome(plan, snapshot, after)} `ongpu fix --undo` puts everything back.")
        if needs_restart(self._options.python, self._prefix):
            self._progress(_RESTART)
        self._progress("")
        return after

    def _outcome(self, plan: FixPlan, snapshot: Snapshot, after: FixResult) -> str:
        fixed = {(found.subject, found.code) for found in self._before.findings if plan.fixes(found)}
        if any((found.subject, found.code) in fixed and found.severity != "note" for found in after.findings):
            return "That did not fix it."
        if plan_fix(snapshot, after.findings).descriptions:
            return "That fixed one fault, and uncovered another: run `ongpu fix` again."
        return "Done. `ongpu verify` proves it;"

    def _plan(self) -> FixPlan:
        plan = plan_fix(self._snapshot, self._before.findings)
        if self._options.libraries_only:
            return plan.for_libraries_of(self._options.framework)
        index = plan.change.parts.index
        if not index or engines.index_answers(index):
            return plan
        if self._snapshot.environment.system == "Windows":  # where the default wheel has no CUDA
            self._unreached.append(windows_builds.index_out_of_reach(index))
            others = [(finding, step) for finding, step in plan.steps if not step.change.parts.index]
            return plan if self._options.dry_run else FixPlan(others)
        self._progress(f"{index.title} cannot be reached, so only default wheels are considered.")
        return plan_fix(self._snapshot, self._before.findings, own_index=False)

    def _without_plan(self) -> FixResult:
        if self._as_root and (proposal := proposal_for(self._options.agreed, self._as_root, self._prefix)):
            return replace(self._before, proposal=proposal)
        if self._unreached:
            self._progress("Nothing was changed.")
        elif self._before.errors:
            self._progress("Nothing here can be fixed from inside the environment.")
        else:
            self._progress("Nothing to fix.")
        return replace(self._before, plan=None)

    def _may_install_driver(self, result: FixResult) -> bool:
        if not self._options.system or self._options.dry_run or result.proposal is not UNSET:
            return False
        # On a host, the user agreed to certain commands, and the fix may have changed what the driver needs.
        return not self._options.agreed or driver_steps(result.findings) == self._as_root

    def _diagnose(self, snapshot: Snapshot) -> FixResult:
        return extended(diagnose(snapshot, self._options.framework, offer_fix=False), FixResult)
