"""`ongpu aws run`: check the input, quote a price, and launch. A retry never launches twice."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from ongpu import extras
from ongpu.aws import access, benchmark, inventory, launch, offerings, pick, project, spelling, waiting
from ongpu.aws.account import Account, account_if_any
from ongpu.aws.errors import CloudError
from ongpu.aws.launch_plan import LaunchOptions, LaunchPlan, plan_launch
from ongpu.aws.pick import InstanceNeeds
from ongpu.aws.project import ProjectFiles
from ongpu.aws.record import VERSION, Ec2Run, JobSpec, home, load_all, new_id
from ongpu.catalog.instances import PRICED_REGION
from ongpu.frameworks import DEFAULT
from ongpu.install.request import parse
from ongpu.model.aws import AwsRunOutcome, AwsRunResult
from ongpu.model.errors import InputError
from ongpu.model.time_limits import GRACE
from ongpu.model.words import listed
from ongpu.workflows.aws import lifecycle, quote
from ongpu.workflows.aws.observer import AwsRunObserver
from ongpu.workflows.consent import Consent, Question, require

_LEAST_IDLE_SECONDS = 300
# A record keeps these under their names, and a retry must give the same.
_RECORDED_OPTIONS = ("spot", "ami", "user", "subnet", "disk", "max_hours", "idle_minutes", "gpus", "gpu_memory")


class AwsRunOptions(NamedTuple):
    # The job
    specs: Sequence[str] = ()
    files: Sequence[Path] = ()  # of requirements
    command: Sequence[str] = ()
    bench: bool = False
    quick: bool = False
    python_version: str | None = None
    verify: bool = True
    require_gpu: bool = True
    grace: float = GRACE
    fetch: Sequence[str] = ()
    out: Path = Path("ongpu-results")
    # The instance
    instance: str | None = None
    gpu_memory: float = 0.0  # GiB
    gpus: int = 1
    spot: bool = False
    ami: str | None = None
    user: str | None = None
    disk: int | None = None  # GiB
    subnet: str | None = None
    max_hours: float = 4.0
    idle_minutes: float = 30.0
    allow: Sequence[str] = ()
    keep: bool = False
    # The account
    region: str | None = None
    profile: str | None = None
    new: bool = False  # launch even if the same command has an unfinished run
    dry_run: bool = False


class _CheckedRun(NamedTuple):
    """The options, checked as far as that is possible without AWS."""

    options: AwsRunOptions
    job: JobSpec
    needs: InstanceNeeds
    files: ProjectFiles
    allow: list[str]
    out: Path

    @property
    def asked(self) -> dict[str, str | float | bool | None]:
        return {name: getattr(self.options, name) for name in _RECORDED_OPTIONS}


def run_on_aws(options: AwsRunOptions, observer: AwsRunObserver, consent: Consent) -> AwsRunOutcome:
    """Rent an instance, run the job of the working folder on it, and return how that ended, or a dry run's quote."""
    run = _check(options)
    try:
        if options.dry_run:
            account, reason = account_if_any(options.profile, options.region)
        else:
            account, reason = Account(options.profile, options.region), ""
        if not account:
            context = f"Offline: {reason}, so nothing is checked with AWS"
            sketch = _plan_launch(None, run)
            return AwsRunOutcome(_quote(run, sketch, run.allow, context, []))
        return _run_in(account, run, observer, consent)
    except CloudError as error:
        return AwsRunOutcome(AwsRunResult([error.finding]))


def _run_in(account: Account, run: _CheckedRun, observer: AwsRunObserver, consent: Consent) -> AwsRunOutcome:
    options = run.options
    record, has_instance = (None, False) if options.new else _unfinished(account, run)
    if record and has_instance:
        return _resume(account, record, run, observer, consent)
    launch_plan = _plan_launch(account, run)
    if record:  # its launch may have got through unseen, so exactly that is sent again, with the same token
        launch_plan = launch_plan._replace(config=record.config)
    networks = run.allow
    if not networks and not options.dry_run:
        networks = [access.own_address()]
    also_up = [resources.id for resources in inventory.find(account) if resources.instances]
    report = _quote(run, launch_plan, networks, f"Account: {account.owner}", also_up)
    if options.dry_run:
        return AwsRunOutcome(report)
    observer.planned(report)
    require(consent, Question(f"Launch {launch_plan.config.instance_type} in {account.region}?"))
    if not record:
        record = Ec2Run(VERSION, new_id(), account.number, account.profile, launch_plan.config, run.job, run.asked)
    record.out, record.keep, record.allow = str(run.out), options.keep, run.allow
    return lifecycle.start(account, record, networks, run.files, report.plan, observer)


def _check(options: AwsRunOptions) -> _CheckedRun:
    """Return the checked options. Whatever can fail on this machine must do so before anything is spent."""
    _require_consistent(options)
    job = _job(options)
    request = parse(list(options.specs), list(options.files), options.python_version)
    spelling.require_no_slip(options.specs, request)
    if options.bench and (reason := benchmark.why_not(request)):
        raise InputError(reason, f"It trains with {benchmark.trainers()}. Name one as well, or leave `--bench` out.")
    needs = InstanceNeeds(request, options.gpus, options.gpu_memory, options.python_version)
    allow = list(map(access.network, options.allow))
    out = Path(os.path.expanduser(options.out)).absolute()
    msgspec.json.encode([job, str(out)])  # raises for what the record could not hold
    files = project.survey(Path(job.project))
    if absent := [name for name in job.requirements if name not in files.files]:
        why = files.withheld.get(absent[0], "ignored, or outside this folder")
        raise InputError(f"`{absent[0]}` would not be copied to the instance: {why}")
    if not options.dry_run:
        access.require_openssh()
        extras.require("setup", "packing ongpu for an instance")
        waiting.limit()  # raises for a bad value
        _require_writable(out)
        _require_writable(home())
    return _CheckedRun(options, job, needs, files, allow, out)


def _require_consistent(options: AwsRunOptions) -> None:
    example = f"ongpu aws run {DEFAULT.name} -- python train.py"
    if not options.command and not options.bench:
        raise InputError("there is nothing to run", f"Put the command after `--`, as in `{example}`, or add `--bench`.")
    if not options.specs and not options.files:
        raise InputError("there is nothing to install", f"Name a framework before `--`, as in `{example}`.")
    if options.quick and not options.bench:
        raise InputError("--quick needs --bench")
    if options.idle_minutes and options.idle_minutes * 60 < max(options.grace, _LEAST_IDLE_SECONDS):
        raise InputError("--idle-minutes is too short", "Give 0, or at least 5 and no less than --grace.")
    if options.instance is not None:
        offerings.require_rentable(options.instance)


def _job(options: AwsRunOptions) -> JobSpec:
    top = Path.cwd().resolve()
    bench_arguments = ["--quick"] if options.quick else []
    return JobSpec(
        project=str(top),
        specs=list(options.specs),
        requirements=[Path(os.path.relpath(file, top)).as_posix() for file in options.files],
        command=list(options.command),
        bench=bench_arguments if options.bench else None,
        python_version=options.python_version,
        verify=options.verify,
        require_gpu=options.require_gpu,
        grace=options.grace,
        fetch=list(options.fetch),
    )


def _require_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"cannot write to `{folder}`", "Results go to `--out`, and keys to XDG_STATE_HOME.")


def _plan_launch(account: Account | None, run: _CheckedRun) -> LaunchPlan:
    region = account.region if account else run.options.region
    options = LaunchOptions._make(getattr(run.options, name) for name in LaunchOptions._fields)
    return plan_launch(account, region or PRICED_REGION, run.needs, options)


def _quote(
    run: _CheckedRun, launch_plan: LaunchPlan, networks: list[str], account_line: str, also_up: list[str]
) -> AwsRunResult:
    context = [account_line, *quote.cost_lines(launch_plan)]
    if also_up:
        context.append(f"Also up: {listed(also_up)}; see `ongpu aws list`")
    unknown = pick.unknowns([launch_plan.candidate])
    plan = quote.run_plan(launch_plan, run.job, run.files, networks, run.out, run.options.keep)
    return AwsRunResult(launch_plan.warnings, unknown, context, plan=plan)


def _unfinished(account: Account, run: _CheckedRun) -> tuple[Ec2Run | None, bool]:
    """Return the last run of the same command that can still be finished, and whether it has an instance."""
    records, _ = load_all()
    same = [
        record
        for record in records
        if (record.account, record.config.region, record.job) == (account.number, account.region, run.job)
        and run.options.instance in (None, record.config.instance_type)
        and not record.fetched
    ]
    if not same:
        return None, False
    record = max(same, key=lambda record: record.folder.stat().st_mtime)
    has_instance = bool(inventory.of_run(account, record.id, record.instance_id).instances)
    # Just after a launch, EC2 may not show the instance at all. Otherwise it has been terminated.
    if not has_instance and record.instance_id and (record.started or launch.describe(account, record)):
        return None, False
    other_files = record.started and record.digest != run.files.digest
    if other_files or record.asked != run.asked:
        raise InputError(
            f"run {record.id} of this command is unfinished, and has other {'files' if other_files else 'options'}",
            f"`ongpu aws attach {record.id}` follows it, `ongpu aws down {record.id}` gives it up, "
            "and `--new` launches another beside it.",
        )
    return record, has_instance


def _resume(
    account: Account, record: Ec2Run, run: _CheckedRun, observer: AwsRunObserver, consent: Consent
) -> AwsRunOutcome:
    line = f"Run {record.id} of this command is unfinished, so it is resumed; `--new` launches another"
    if run.options.dry_run:
        return AwsRunOutcome(AwsRunResult(context=[line]))
    observer.notice(line)
    record.keep = record.keep or run.options.keep
    record.allow = run.allow or record.allow
    return lifecycle.resume(account, record, observer, consent)
