"""`ongpu setup`: make an environment that works on this GPU, and prove it."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from ongpu.diagnosis import diagnose
from ongpu.frameworks import module_of
from ongpu.install import create, engines
from ongpu.install.apply import apply
from ongpu.install.create import Installation
from ongpu.install.journal import locked
from ongpu.install.manifests.lines import INDEX_OPTIONS
from ongpu.install.planner import Change
from ongpu.install.requirements_file import constraint_file
from ongpu.install.resolution import resolve
from ongpu.install.setup_plan import SetupPlan, not_followed
from ongpu.install.summary import change_steps
from ongpu.model.changes import ChangeProposal, SetupInstalled, SetupPlanned, SetupResult, SetupStopped
from ongpu.model.diagnosis import Diagnosis
from ongpu.model.errors import InputError, InstallError
from ongpu.model.findings import Finding, extended
from ongpu.model.names import required_name
from ongpu.model.snapshot import Driver
from ongpu.probe.machine import machine_for, take_snapshot
from ongpu.render.plans import numbered
from ongpu.verify.trials import run_trials
from ongpu.workflows.build import BuildOptions, build
from ongpu.workflows.consent import Consent, Question, proposal_for, require
from ongpu.workflows.installing import REBOOT, driver_steps, install_driver
from ongpu.workflows.setup_planning import SetupOptions, plan_setup, stopped_by, sync_warnings

_VERIFY_LIMIT = 1800  # a first start from PTX can take this long


def setup(options: SetupOptions, progress: Callable[[str], None], consent: Consent) -> SetupResult:
    """Return the new environment's state, or how far setup came. Raises DeclinedError."""
    prefix = Path(os.path.expanduser(options.env)).absolute()
    python = options.python_version
    if not options.dry_run:
        engines.require()
    if not options.dry_run or create.is_made(prefix):
        python = _python_for(prefix, options.python_version)
    if not options.dry_run and prefix.is_dir():
        with locked(prefix):
            create.take_back_interrupted(prefix)
    machine = machine_for(list(options.gpus), options.driver)
    planned, _, installation = plan_setup(options, machine, python, prefix)
    if options.dry_run or isinstance(planned, SetupStopped):
        return planned
    try:
        if options.system and (as_root := driver_steps(planned.findings)):
            if proposal := proposal_for(options.agreed, as_root, prefix):
                return replace(planned, proposal=proposal)
            install_driver(planned.findings, progress, consent)
            return SetupStopped([REBOOT], context=planned.context, plan=planned.plan)
        if not installation or planned.errors:
            return planned
        if proposal := _proposal(installation, prefix, options.agreed):
            return replace(planned, proposal=proposal)
        require(consent, _question(planned, prefix, options.agreed))
        interpreter = _install(installation, prefix, machine.driver)
        if failures := _compile(installation.plan, interpreter, options, progress, consent):
            return SetupStopped(failures, context=planned.context, plan=planned.plan)
        found = _examine(interpreter, machine.driver, options.verify, progress)
    except (InstallError, OSError) as error:
        return stopped_by(error, planned)
    # With `--yes` too, the user must learn what was left out.
    findings = [*found.findings, *not_followed(installation.plan), *sync_warnings(prefix)]
    return extended(replace(found, findings=findings), SetupInstalled, plan=planned.plan)


def interpreter_of(env: Path) -> Path:
    """Return the Python of an environment that setup has made."""
    return env / create.python_in(env.expanduser()).relative_to(env.expanduser())


def _python_for(prefix: Path, wanted: str | None) -> str | None:
    """Return the Python of the environment if setup has made it before, else the wanted one."""
    existing = create.existing_python(prefix)
    if existing and wanted not in (None, existing):
        raise InputError(f"`{prefix}` has Python {existing} already", "Name another folder with `--env`.")
    return existing or wanted


def _proposal(installation: Installation, prefix: Path, agreed: str | None) -> ChangeProposal | None:
    """Return the proposal. Its digest is of the outcome, which holds when a host that shares the folder is done."""
    plan = installation.plan
    # A host has the constraints in another scratch folder at each login, so only their names count.
    wheels = []
    for line in plan.parts.wheels:
        path = constraint_file(line)
        wheels.append(f"-c {path.name}" if path else line)
    steps = plan._replace(parts=dataclasses.replace(plan.parts, wheels=wheels)).steps
    pins = [package.line for package in (installation.packages or {}).values()]
    proposal = proposal_for(agreed, [f"In {prefix}", *numbered(steps)], prefix, unseen=" ".join([*wheels, *pins]))
    if not proposal:
        return None
    return replace(proposal, steps=[f"In {prefix}", *numbered([*steps, *change_steps(installation)])])


def _question(planned: SetupPlanned, prefix: Path, agreed: str | None) -> Question:
    """Return the question, with the plan unless the user has seen it as a proposal."""
    return Question(f"Set up {prefix}?", None if agreed else planned)


def _install(installation: Installation, prefix: Path, driver: Driver) -> Path:
    """Return the new interpreter, once its builds find their libraries."""
    prefix.mkdir(parents=True, exist_ok=True)
    with locked(prefix):
        was_whole = create.is_finished(prefix)
        create.begin(prefix)
        try:
            python = create.create(installation, prefix)
        except InstallError:
            if was_whole and installation.packages:  # nothing was moved
                create.finish(prefix)
            raise
        snapshot = take_snapshot(python, driver)
        change = Change(make_findable=[build.name for build in snapshot.environment.builds])
        create.discard(apply(change, [], resolve(change, snapshot.environment), snapshot))
        create.finish(prefix)
    return python


def _compile(
    plan: SetupPlan, python: Path, options: SetupOptions, progress: Callable[[str], None], consent: Consent
) -> list[Finding]:
    """Compile the libraries that have no wheel for the GPU. Return why one could not be, or nothing."""
    indexes = [word for line in plan.parts.wheels if line.startswith(INDEX_OPTIONS) for word in line.split(" ", 1)]
    for line in plan.compiled:
        name = required_name(line)
        command = [str(python), "-m", "pip", "install", *indexes, f"--no-binary={name}", line]
        if (library := module_of(name)) and library.extends:  # it is compiled against the installed framework
            command.append("--no-build-isolation")
        result = build(command, BuildOptions(str(python), options.gpus, options.driver), progress, consent)
        if result.exit_code and result.exit_code < 0 and not result.errors:  # a signal, such as Ctrl-C
            raise KeyboardInterrupt
        if result.exit_code != 0:
            return result.findings
    return []


def _examine(python: Path, driver: Driver, verify: bool, progress: Callable[[str], None]) -> Diagnosis:
    """Return doctor's result or, if kernels are wanted and can run, verify's."""
    snapshot = take_snapshot(python, driver)
    diagnosis = diagnose(snapshot, offer_fix=False)
    if not verify or driver.assumed or diagnosis.errors:
        return diagnosis
    return run_trials(snapshot, None, "gpu", _VERIFY_LIMIT, progress)
