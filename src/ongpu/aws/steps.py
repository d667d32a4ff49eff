"""The commands that run on the instance, in the project's folder."""

from typing import NamedTuple

from ongpu.aws.record import JobSpec

LOGS = "_ongpu"  # beside the project there, and in the results' folder here
SETUP_REPORT, RUN_REPORT = "setup.json", "run.json"  # in that folder


class JobStep(NamedTuple):
    name: str
    argv: list[str]
    busy: bool  # it counts as work though the GPU is idle
    in_environment: bool = False
    output: str | None = None  # a file for its standard output, from the run's folder


def steps(job: JobSpec, ongpu: list[str], folder: str) -> list[JobStep]:
    """Return the steps in order. `ongpu` is the command that starts ongpu there, and `folder` is the run's."""
    env = f"{folder}/env"
    setup = [*ongpu, "setup", "--yes", "--json", "--env", env]
    if not job.verify:
        setup.append("--no-verify")
    if job.python_version:
        setup += ["--python-version", job.python_version]
    for file in job.requirements:
        setup += ["-r", file]
    found = [JobStep("setup", [*setup, *job.specs], busy=True, output=f"{LOGS}/{SETUP_REPORT}")]
    if job.command:
        guard = ["--require-gpu"] if job.require_gpu else []
        guard += ["--grace", f"{job.grace:g}", "--python", env]
        guard += ["--report", f"{folder}/{LOGS}/{RUN_REPORT}", "--html", f"{folder}/{LOGS}/run.html"]
        found.append(JobStep("job", [*ongpu, "run", *guard, "--", *job.command], busy=False, in_environment=True))
    if job.bench is not None:  # half of it is on the CPU
        # At this depth, `ongpu compare ongpu-results` finds the record of every run.
        bench = [*ongpu, "bench", "--python", env, "--out", f"{folder}/{LOGS}", *job.bench]
        found.append(JobStep("bench", bench, busy=True))
    return found


def extras(job: JobSpec) -> list[str]:
    """Return the extras of ongpu that the instance needs."""
    return ["setup"] if job.bench is None else ["setup", "bench"]
