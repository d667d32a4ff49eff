"""The job on a launched instance, from the first login to the fetched results. It can be resumed at any point."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ongpu.aws import access, launch, project, steps, waiting
from ongpu.aws.account import Account, Json
from ongpu.aws.errors import AwsError, CloudError, cloud_error
from ongpu.aws.job_client import ConnectionLostError, JobClient, JobStatus
from ongpu.aws.record import Ec2Run
from ongpu.aws.restart import spot_interrupted
from ongpu.model.findings import Finding, Remedy
from ongpu.model.words import duration
from ongpu.remote import bootstrap
from ongpu.remote.transport import HostError

T = TypeVar("T")
_REPLAY = 1 << 13  # of earlier output, on attaching
_TRIES = 4  # for a copy that keeps breaking
_REFUSED_FOR = 180  # cloud-init sets both keys well within this
_WRONG_HOST_KEY, _LOGIN_DENIED = "Host key verification failed", "Permission denied"  # as ssh says them


class InstanceGoneError(CloudError):
    """The instance has been terminated, and not by this run."""


class JobRunner:
    def __init__(
        self, account: Account, record: Ec2Run, say: Callable[[str], None], write: Callable[[str, bytes], None]
    ) -> None:
        self._account, self._record, self._say, self._write = account, record, say, write
        self._client = JobClient(record)

    def run(self, files: project.ProjectFiles | None, stop: bool = False) -> JobStatus:
        """Start or follow the job, and return its status once it is over. `files` saves surveying the project again."""
        record = self._record
        self._say(f"Waiting for ssh to {record.instance_id}")
        status = self._connect(guarded=not record.started)
        is_new = status.phase == "new"
        if stop and is_new:
            return status
        offsets = dict.fromkeys(("out", "err"), 0 if is_new else -_REPLAY)
        # A job that was cut short is never run again unasked: it might overwrite its own checkpoints.
        must_start = is_new or (status.phase == "cut" and status.step == "setup")
        if stop:
            self._retrying(lambda: self._client.ask("stop"))
        elif must_start:
            if not status.guarded:
                status = self._connect(guarded=True)
            self._start(files or project.survey(Path(record.job.project)), status.folder)
        while True:
            try:
                if ended := self._client.follow(offsets, self._write):
                    return ended
            except ConnectionLostError:
                self._say("The connection dropped. The job goes on; connecting again")
                self._connect()

    def fetch(self) -> list[str]:
        """Fetch the results, and return their names."""
        record = self._record
        self._say(f"Fetching the results into {record.results}")
        names, missing = self._retrying(lambda: self._client.fetch(record.job.fetch, record.results))
        if missing:
            self._say(f"The job wrote nothing at {', '.join(missing)}, so all that it did write was fetched")
        record.fetched = True
        record.save()
        return names

    def _start(self, files: project.ProjectFiles, folder: str) -> None:
        record = self._record
        self._say(f"Copying {files}")
        self._retrying(lambda: self._client.upload(files))
        self._say("Installing ongpu")
        ongpu = self._retrying(lambda: bootstrap.install(self._client.ssh, steps.extras(record.job)), HostError)
        record.started, record.digest = True, files.digest
        record.save()
        planned = [step._asdict() for step in steps.steps(record.job, ongpu, folder)]
        self._retrying(lambda: self._client.ask("start", planned))
        self._say(f"Started. Ctrl-C leaves it running, and `{' '.join(record.command('attach'))}` comes back to it")

    def _retrying(self, action: Callable[[], T], transient: type[HostError] = ConnectionLostError) -> T:
        """Return what `action` returns, connecting again after each transient error."""
        for _ in range(_TRIES - 1):
            with contextlib.suppress(transient):
                return action()
            self._connect()
        return action()

    def _connect(self, guarded: bool = False) -> JobStatus:
        """Log in and return the job's status. With `guarded`, wait for the watchdog too.

        Both the instance and the user may have a new address.
        """
        record, limit = self._record, waiting.limit()
        failure: CloudError | None = None
        admitted_at, first_refused_at = 0.0, None
        for spent in waiting.attempts(limit):
            try:
                if not self._locate(spent):
                    continue
            except AwsError as error:  # with the network or the credentials gone, the last address may still do
                failure = error
                if not access.config_file(record).exists():
                    continue
            try:
                status = self._client.greet()
            except ConnectionLostError as error:
                failure = self._unreachable(error, spent)
                if _WRONG_HOST_KEY in error.output or _LOGIN_DENIED in error.output:
                    if first_refused_at is None:
                        first_refused_at = spent
                    if spent - first_refused_at > _REFUSED_FOR:
                        break
                elif spent - admitted_at > waiting.lag() / 4:
                    admitted_at = spent
                    with contextlib.suppress(CloudError):
                        access.readmit(self._account, record)
                continue
            if status.guarded or not guarded:
                return status
            summary = "The watchdog did not start on the instance, so nothing would stop it"
            failure = cloud_error("aws-failed", summary, "Use an image with cloud-init, systemd and /usr/bin/python3.")
        raise failure or cloud_error("aws-failed", f"{record.instance_id} was not running after {duration(limit)}", "")

    def _locate(self, spent: float) -> bool:
        """Write the instance's address to the ssh configuration. Return False while it has none yet."""
        instance = launch.describe(self._account, self._record)
        state = instance["State"]["Name"] if instance else None
        if state == "pending" or (not instance and spent < waiting.lag()):
            return False
        if not instance or state != "running":
            raise not_running(self._record, instance)
        address = instance.get("PublicIpAddress")
        if not address and not self._record.config.public:
            address = instance["PrivateIpAddress"]
        if address:
            access.write_config(self._record, address)
        return bool(address)

    def _unreachable(self, error: HostError, spent: float) -> CloudError:
        name = self._record.instance_id
        said = [f"ssh: {line}" for line in error.output.strip().splitlines()[-1:]]
        if _WRONG_HOST_KEY in error.output:
            summary = f"The host at the address of {name} does not have its host key, so nothing was sent to it"
            advice = "An image without cloud-init does this, and so does something in the way that poses as the host."
        elif _LOGIN_DENIED in error.output:
            summary = f"{name} does not let `{self._record.config.image.user}` log in"
            advice = "Name the image's user with `--user`."
        else:
            summary = f"{name} did not answer ssh for {duration(spent)}"
            advice = "Check that this network lets port 22 out. If ssh leaves it by another address, give `--allow`."
        return cloud_error("host-unreachable", summary, advice, *said)


def is_gone(instance: Json | None) -> bool:
    return not instance or instance["State"]["Name"] in ("shutting-down", "terminated")


def not_running(record: Ec2Run, instance: Json | None) -> CloudError:
    """Return the error that says why the instance does not run."""
    reason = (instance or {}).get("StateReason", {})
    said = [f"AWS: {reason['Message']}"] if reason.get("Message") else []
    name = record.instance_id or f"The instance of {record.id}"
    if not instance or is_gone(instance):
        if record.original_id:
            summary = f"{name}, which had a copy of the disk, is gone"
            return cloud_error("aws-interrupted", summary, f"The results are still on {record.original_id}.", *said)
        remedy = Remedy("Remove what is left.", [record.command("down")])
        return InstanceGoneError(
            Finding("aws-interrupted", "error", f"{name} is gone, and its disk with it", said, remedy)
        )
    if spot_interrupted(instance):
        advice = "Only AWS can start it again, and does so when it has room."
        if record.started:
            advice += " Until then, `attach` fetches the results from a copy of the disk."
        return cloud_error(
            "aws-interrupted", f"AWS took the spot instance {name} back; its disk is kept", advice, *said
        )
    config = record.config
    summary = f"{name} has stopped"
    if reason.get("Code") == "Client.InstanceInitiatedShutdown":
        summary += f" itself, as it does after {config.max_hours:g} hours"
        if config.idle_minutes:
            summary += f" or {config.idle_minutes:g} idle minutes"
    return cloud_error("aws-interrupted", summary, "", *said)
