"""`ongpu build`: run a command that compiles CUDA code, with a toolchain that fits the environment."""

import os
import signal
import sys
from collections.abc import Callable, Mapping
from typing import NamedTuple

from ongpu.checks.describe import extension_hosts
from ongpu.checks.judge import judge
from ongpu.child import Result
from ongpu.failures import require_answer
from ongpu.logs.explain import explain
from ongpu.model import ntstatus
from ongpu.model.errors import InputError, InstallError
from ongpu.model.findings import Finding, Remedy
from ongpu.model.snapshot import Snapshot
from ongpu.model.source_build import BuildResult
from ongpu.monitor.job import signals_restored
from ongpu.probe.machine import snapshot_for
from ongpu.render.source_build import build_lines
from ongpu.toolchain import cache
from ongpu.toolchain.command import interpreter_of, named_packages
from ongpu.toolchain.isolation import is_isolated, isolation_warnings
from ongpu.toolchain.needs import ToolchainNeeds, named_capabilities, needs_of, newest_cuda_for
from ongpu.toolchain.plan import NoToolchainError, Toolchain
from ongpu.toolchain.session import BuildSession
from ongpu.toolchain.systems import session_for, toolchain_for
from ongpu.workflows.build_outcome import installed_state, judge_built
from ongpu.workflows.consent import Consent, Question, require
from ongpu.workflows.installing import failure_findings
from ongpu.workflows.jobs import all_output, start_job, wait_for

if sys.platform == "win32":
    _INTERRUPTED = (ntstatus.CONTROL_C,)
else:
    _INTERRUPTED = (-signal.SIGINT, -signal.SIGTERM, -signal.SIGHUP)


class BuildOptions(NamedTuple):
    python: str | None = None
    gpus: tuple[str, ...] = ()  # to compile for, in place of the machine's
    driver: str | None = None
    libraries: tuple[str, ...] = ()  # NVIDIA's, to compile against besides the usual ones
    dry_run: bool = False


def build(command: list[str], options: BuildOptions, progress: Callable[[str], None], consent: Consent) -> BuildResult:
    """Return what came of the command. Raises DeclinedError, or CannotStartError."""
    snapshot = snapshot_for(options.python or interpreter_of(command), list(options.gpus), options.driver)
    isolated = is_isolated(command, os.environ)
    needs, packages = _needs(snapshot, command, isolated, options), named_packages(command)
    warnings = isolation_warnings(command, snapshot.environment) if isolated else []

    def planned() -> tuple[Toolchain, BuildSession]:
        toolchain = toolchain_for(snapshot, needs, os.environ)
        toolchain.warnings += _framework_warnings(snapshot) + warnings
        return toolchain, session_for(toolchain, packages, isolated, dict(os.environ))

    try:
        toolchain, session = planned()
        if options.dry_run:
            return BuildResult(plan=session.plan)
        _show(session, progress)
        # What is downloaded can be tried only then, and may turn out to need another host compiler.
        while toolchain.downloads:
            require(consent, Question("Download that?"))
            toolchain.fetch(progress)
            toolchain, session = planned()
            if toolchain.downloads:
                _show(session, progress)
        before = installed_state(snapshot.environment)
        with session.entered(progress) as variables:
            code, output = _run(session.command(command), variables)
    except NoToolchainError as error:
        return BuildResult([error.finding], plan=None)
    except (InstallError, OSError) as error:
        return BuildResult(failure_findings(error, "Fix that, and run `ongpu build` again."), plan=None)
    if code:
        return BuildResult(_causes(code, output, snapshot, needs), plan=session.plan, exit_code=code)
    return judge_built(snapshot, before, set(packages), session.plan, progress, consent)


def _needs(snapshot: Snapshot, command: list[str], isolated: bool, options: BuildOptions) -> ToolchainNeeds:
    environment = snapshot.environment
    require_answer(environment)
    if environment.unfinished:
        name = environment.unfinished[0]
        raise InputError(f"`ongpu {name}` has not finished in this environment", f"Run `ongpu {name}` again first.")
    needs = needs_of(snapshot, isolated, options.libraries)
    capabilities = needs.capabilities or named_capabilities(os.environ)
    if not capabilities:
        raise InputError("no GPU was found to compile for", "Name the card that will run it, as in `--gpu 4090`.")
    return needs._replace(capabilities=capabilities, newest_cuda=newest_cuda_for(named_packages(command)))


def _framework_warnings(snapshot: Snapshot) -> list[str]:
    """Return a warning for a framework that cannot use the GPU, since nothing that extends it will."""
    hosts = {build.name for build in extension_hosts(snapshot.environment)}
    errors = [finding for finding in judge(snapshot).errors if finding.subject in hosts] if hosts else []
    return [f"{finding.summary}; run `ongpu fix` before you build an extension of it" for finding in errors[:1]]


def _show(session: BuildSession, progress: Callable[[str], None]) -> None:
    for line in [*build_lines(session.plan, with_variables=False), ""]:
        progress(line)


def _run(command: list[str], variables: Mapping[str, str]) -> tuple[int, str]:
    """Return the command's exit code and what it printed. Its terminal and its signals stay its own."""
    with signals_restored():
        job = start_job(command, variables)
        wait_for(job)
        if job.code and job.code < 0:  # its compilers would go on for minutes
            job.stop()
        return job.code or 0, all_output(job, job.output.finish())


def _causes(code: int, output: str, snapshot: Snapshot, needs: ToolchainNeeds) -> list[Finding]:
    """Return why the command failed, as far as its output tells."""
    if code in _INTERRUPTED:
        return []
    lacking = [key for key, (header, _) in cache.LIBRARIES.items() if f"{header}: No such file" in output]
    if lacking and lacking[0] not in needs.libraries:
        summary = f"The build needs {cache.LIBRARIES[lacking[0]][0]}, which the toolchain does not have"
        remedy = Remedy(f"Run this again with `--library {lacking[0]}`.")
        return [Finding("toolkit-missing", "error", summary, [], remedy)]
    if causes := explain([("", [output])], snapshot, diagnose=False).errors:
        return causes
    ending = Result(code, "", "").ending
    remedy = Remedy("Look for the first error in its output. With `-v`, pip and uv show all of it.")
    return [Finding("install-failed", "error", f"The command {ending}, for no recognised reason", [], remedy)]
