"""The user's own command in the foreground, as `run` and `build` start it."""

from collections.abc import Mapping

from ongpu.monitor.job import GuardedJob


class CannotStartError(Exception):
    def __init__(self, cause: OSError) -> None:
        super().__init__(cause.strerror)
        self.exit_code = 127 if isinstance(cause, FileNotFoundError) else 126  # as a shell gives


def start_job(command: list[str], variables: Mapping[str, str]) -> GuardedJob:
    try:
        return GuardedJob(command, variables)
    except OSError as error:
        raise CannotStartError(error) from None


def wait_for(job: GuardedJob) -> None:
    while not job.wait(3600):
        pass


def all_output(job: GuardedJob, relayed: str) -> str:
    """Return what an ended job printed: through ongpu, and straight into files."""
    return "\n".join(filter(None, [relayed, *job.output.in_files()]))
