"""`ongpu run`: start a job, watch it, and judge it. No fault of ongpu's own changes how the job ends."""

import contextlib
from typing import NamedTuple

from ongpu.model.errors import InputError
from ongpu.model.findings import Finding
from ongpu.model.time_limits import GRACE
from ongpu.model.timeline import RunResult
from ongpu.model.words import listed
from ongpu.monitor import verdict
from ongpu.monitor.caps import job_environment
from ongpu.monitor.health import HealthAlerts
from ongpu.monitor.job import GuardedJob
from ongpu.monitor.sampler import Sampler
from ongpu.workflows.jobs import CannotStartError, all_output, start_job, wait_for
from ongpu.workflows.observer import Observer
from ongpu.workflows.preflight import Preflight, examine_job, examine_machine

NO_GPU_WORK = 3
_BASELINE_WAIT = 5


class GuardOptions(NamedTuple):
    require_gpu: bool = False
    grace: float = GRACE
    memory_fraction: float | None = None
    memory_growth: bool = False
    python: str | None = None


class GuardedRun(NamedTuple):
    exit_code: int  # for ongpu to end with; negative for a signal
    report: RunResult | None = None  # None if the job could not be judged at all


def guard(command: list[str], options: GuardOptions, observer: Observer) -> GuardedRun:
    """Return once the job has ended. Raises CannotStartError, or InputError for a wrong `python`."""
    env = job_environment(options.memory_fraction, options.memory_growth)
    try:
        sampler = Sampler(command)
    except OSError as error:
        observer.notice(f"the monitor cannot start, and the job runs unwatched: {error}")
        return GuardedRun(_wait_unwatched(start_job(command, env)))
    with sampler:
        preflight = _examine(command, options, observer)
        job, stopped = None, False
        try:
            hung = preflight.snapshot and preflight.snapshot.driver.nvml.state == "hung"
            sampler.start(baseline=True, wait=0 if hung else _BASELINE_WAIT)
            job = start_job(command, env)
            stopped = _watch(job, sampler, preflight, options, observer)
        except CannotStartError:
            raise
        except Exception as error:  # whatever goes wrong here, the job goes on
            observer.notice(f"the monitor failed, and the job goes on unwatched: {error!r}")
            sampler.tally.lost_sight = True
            job = job or start_job(command, env)
            _wait_unwatched(job)
        silence = sampler.silence
    try:
        return _conclude(job, sampler, silence, preflight, options, stopped, observer)
    except Exception as error:
        observer.notice(f"the job could not be judged: {error!r}")
        return GuardedRun(NO_GPU_WORK if stopped else job.code or 0)


def _wait_unwatched(job: GuardedJob) -> int:
    wait_for(job)
    job.output.finish()
    return job.code or 0


def _examine(command: list[str], options: GuardOptions, observer: Observer) -> Preflight:
    preflight = Preflight(None, [], [])
    try:
        preflight = examine_job(command, options.python)
    except Exception as error:  # a job may be sound where doctor is not
        if options.python and isinstance(error, InputError):
            raise
        observer.notice(f"{error}; the job runs unexamined")
        with contextlib.suppress(Exception):
            preflight = examine_machine()
    for finding in (*preflight.errors, *preflight.health):
        observer.finding(finding)
    is_capped = options.memory_fraction or options.memory_growth
    if is_capped and preflight.snapshot and preflight.snapshot.environment.portable:
        observer.notice("a portable Python ignores PYTHONPATH, so PyTorch and TensorFlow get no cap from inside")
    return preflight


def _watch(job: GuardedJob, sampler: Sampler, preflight: Preflight, options: GuardOptions, observer: Observer) -> bool:
    """Watch until the job ends. Return True if it had to be stopped."""
    tally, foreseen = sampler.tally, preflight.errors
    warned = doubted = False
    alerts = HealthAlerts()

    def report_so_far() -> RunResult:
        return verdict.judge_run(tally, foreseen, [], sampler.silence, tally.record.running_seconds >= options.grace)

    while not job.wait(sampler.interval):
        sampler.sample(job.tree())
        observer.sampled(tally.record, tally.latest, report_so_far)
        for line in alerts.news(tally.record):
            observer.notice(line)
        # While the driver is silent, the job may be working unseen.
        if tally.worked or warned or sampler.silence or tally.record.running_seconds < options.grace:
            continue
        if tally.latest and tally.latest.job_utilisation:  # light work, which has yet to last long enough to count
            continue
        if not verdict.no_work(tally, foreseen):
            if options.require_gpu and not doubted:
                doubted = True
                observer.notice("it cannot be told whether the job uses the GPU, so it goes on")
        elif options.require_gpu:
            job.stop()
            return True
        else:
            warned = True
            observer.finding(verdict.fallback(tally, foreseen))
    sampler.sample(job.tree())
    sampler.check_cards()
    return False


def _conclude(
    job: GuardedJob,
    sampler: Sampler,
    silence: float,
    preflight: Preflight,
    options: GuardOptions,
    stopped: bool,
    observer: Observer,
) -> GuardedRun:
    tally, survivors, relayed = sampler.tally, job.survivors(), job.output.finish()
    if survivors and not stopped:  # a launcher's workers may do their work after it has gone
        observer.notice(f"the job left {listed(map(str, survivors))} running; `ongpu watch --pid` can follow them")
        tally.lost_sight = True
    tally.record.exit_code, tally.record.finished = job.code, True
    explained: list[Finding] = []
    if job.code and not stopped:
        from ongpu.logs.explain import explain  # loads the planner, which a job that succeeds does not need

        explained = explain([("", [all_output(job, relayed)])], preflight.snapshot, diagnose=False).errors
    due = stopped or job.code == 0 or tally.record.running_seconds >= options.grace
    report = verdict.judge_run(tally, preflight.errors, explained, silence, due, stopped)
    if stopped or (options.require_gpu and job.code == 0 and verdict.no_work(tally, preflight.errors)):
        return GuardedRun(NO_GPU_WORK, report)
    return GuardedRun(job.code or 0, report)
