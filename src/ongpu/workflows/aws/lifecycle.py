"""The life cycle of an instance: launch or resume it, run the job, fetch the results, and terminate it.

An instance is terminated only when it can hold no result that is not here too.
"""

import contextlib
from collections.abc import Callable

from ongpu.aws import access, inventory, launch, restart
from ongpu.aws.account import Account, Json
from ongpu.aws.errors import CloudError
from ongpu.aws.job_runner import InstanceGoneError, JobRunner, is_gone, not_running
from ongpu.aws.project import ProjectFiles
from ongpu.aws.record import Ec2Run, forget
from ongpu.failures import last_words
from ongpu.model.aws import AwsRunOutcome, AwsRunPlan, dollars
from ongpu.model.errors import InputError, InstallError
from ongpu.model.findings import Finding, Remedy
from ongpu.workflows.aws.conclusion import RunProgress, conclude
from ongpu.workflows.aws.observer import AwsRunObserver
from ongpu.workflows.consent import Consent, Question, require


def start(
    account: Account,
    record: Ec2Run,
    networks: list[str],
    files: ProjectFiles,
    plan: AwsRunPlan | None,
    observer: AwsRunObserver,
) -> AwsRunOutcome:
    """Launch a run that the user has agreed to, and return how it ended."""

    def prepare(progress: RunProgress) -> None:
        observer.notice(f"Launching run {record.id}")
        launch.launch(account, record, networks, observer.notice)

    return conclude(record, _run_to_end(account, record, prepare, observer, files=files), plan)


def resume(
    account: Account, record: Ec2Run, observer: AwsRunObserver, consent: Consent, stop: bool = False
) -> AwsRunOutcome:
    """Go on with a run that has an instance, and return how it ended. With `stop`, the job is ended first."""
    instance = _instance(account, record)
    is_stopped = instance["State"]["Name"] in ("stopping", "stopped")
    if is_stopped and restart.spot_interrupted(instance) and not record.started:
        raise not_running(record, instance)
    if is_stopped and not restart.spot_interrupted(instance):
        price = dollars(record.config.usd_per_hour, 3)
        question = f"{record.instance_id} has stopped. Start it, at up to {price} an hour, to fetch the results?"
        require(consent, Question(question))

    def prepare(progress: RunProgress) -> None:
        record.save()
        if is_stopped:
            _bring_up(account, record, instance, observer, consent)
        running = launch.describe(account, record) if is_stopped else instance
        if record.original_id or (running and running["InstanceType"] != record.config.instance_type):
            progress.only_fetches = True
        with contextlib.suppress(CloudError):  # the old rule may still do
            access.readmit(account, record)

    return conclude(record, _run_to_end(account, record, prepare, observer, stop=stop), plan=None)


def _instance(account: Account, record: Ec2Run) -> Json:
    """Return the run's instance. Raise CloudError if it is gone."""
    if not record.instance_id:  # the answer to its launch was lost
        launched = inventory.of_run(account, record.id, None).instances
        record.instance_id = launched[0]["InstanceId"] if launched else None
    instance = launch.describe(account, record) if record.instance_id else None
    if is_gone(instance) and record.original_id:
        record.instance_id, record.original_id = record.original_id, None
        instance = launch.describe(account, record)
    if not instance or is_gone(instance):
        raise not_running(record, instance)
    return instance


def _bring_up(account: Account, record: Ec2Run, instance: Json, observer: AwsRunObserver, consent: Consent) -> None:
    """Have an instance run with the disk of the stopped one, or with a copy of it."""
    if restart.spot_interrupted(instance):
        refusal: CloudError | None = not_running(record, instance)
    else:
        refusal = restart.start_again(account, record, observer.notice)
    if not refusal:
        return
    if not record.started:  # it holds no results
        raise refusal
    refusals = [refusal]
    question = (
        f"{refusal}. Copy its disk to an instance without a GPU, at about "
        f"{dollars(restart.ordinary_price(instance))} an hour, to fetch the results?"
    )
    if consent(Question(question)):
        try:
            restart.launch_copy(account, record, instance, observer.notice)
            return
        except CloudError as error:
            refusals.append(error)
    raise restart.out_of_reach(account, record, instance, refusals)


def _run_to_end(
    account: Account,
    record: Ec2Run,
    prepare: Callable[[RunProgress], None],
    observer: AwsRunObserver,
    files: ProjectFiles | None = None,
    stop: bool = False,
) -> RunProgress:
    """Return how far the run got. `prepare` makes its instance run."""
    progress = RunProgress()
    observer.began()
    try:
        try:
            prepare(progress)
            runner = JobRunner(account, record, observer.notice, observer.output)
            progress.status = runner.run(files, stop or progress.only_fetches)
            progress.fetched = runner.fetch()
        except KeyboardInterrupt:
            progress.interrupt("Interrupted")
        except (CloudError, InstallError, InputError, OSError) as error:
            progress.gone = isinstance(error, InstanceGoneError)
            progress.findings.append(_finding(error))
        finally:  # a fault of ongpu's own must leave no bill either
            kept = record.keep and record.instance_id
            if not kept and not progress.may_lose_results(record):
                observer.notice(f"Removing what was made for {record.id}")
                inventory.remove(account, record.id, record.instance_id, observer.notice)
                forget(record.id)
                progress.removed = True
    except KeyboardInterrupt:
        progress.interrupt("Interrupted before everything was removed")
    except CloudError as error:
        progress.findings.append(error.finding)
    return progress


def _finding(error: Exception) -> Finding:
    if isinstance(error, CloudError):
        return error.finding
    remedy = Remedy(getattr(error, "hint", ""))
    if isinstance(error, InstallError):
        return Finding("aws-failed", "error", f"The instance {error}", last_words(error.output), remedy)
    return Finding("aws-failed", "error", f"On this machine: {error}", [], remedy)
