"""The causes that a log's facts show with no error line, as doctor's checks find them in the partial snapshot."""

from ongpu.checks.builds import cpu_only
from ongpu.checks.kernels import fit_findings
from ongpu.checks.packages import package_findings
from ongpu.logs.catalogue import SYMPTOM
from ongpu.logs.cause import Cause
from ongpu.logs.facts import LABELLED, WITHOUT_CUDA, LogFacts
from ongpu.logs.partial import is_stated, partial_snapshot
from ongpu.logs.reader import Reader
from ongpu.logs.reasons import absent, driver
from ongpu.model.codes import NO_KERNELS
from ongpu.model.findings import Finding, Remedy
from ongpu.model.snapshot import Build, Snapshot

# These happen only on a GPU that works.
_REACHED_GPU = ("out-of-memory", "program-bug")
_NO_GPU_WORK = ("no-gpu", "cpu-fallback")


def causes_in_facts(facts: LogFacts, reader: Reader, said: list[Cause]) -> list[Cause]:
    """Return the causes beyond those that the log has `said`."""
    if any(cause.code in _REACHED_GPU and cause.rank < SYMPTOM for cause in said):
        return []
    if reader.vendor:
        return []
    snapshot, causes = partial_snapshot(facts, reader), _banner_without_gpu(facts)
    symptoms = {cause.code for cause in said + causes if cause.severity == "error"}
    for build in snapshot.environment.builds:
        # A version without a label may be conda's build or somebody's own, so it can only explain a complaint.
        is_blamed = build.name == reader.framework and "conda" not in facts and not facts.reaches_gpu
        if not is_stated(build, facts) and not (is_blamed and symptoms.intersection(_NO_GPU_WORK)):
            continue
        if build.gpu is False:
            causes += _cpu_build(snapshot, build, facts, has_complaint=bool(symptoms.intersection(_NO_GPU_WORK)))
        elif build.gpu:
            causes += _misfits(snapshot, build, facts)
    explains = bool(symptoms & {"package-conflict", "cpu-only-build", "cpu-fallback"})
    conflicts = package_findings(snapshot) + _cpu_companions(snapshot)
    return causes + [_conflict(finding, explains) for finding in conflicts]


def _cpu_companions(snapshot: Snapshot) -> list[Finding]:
    """Return a warning for each CPU build of a package such as torchvision, beside a framework with CUDA."""
    environment = snapshot.environment
    hosts = [build.name for build in environment.builds if build.gpu and "+cu" in build.version]
    companions = [build for build in environment.builds if "+cpu" in build.version and set(build.hosts) & set(hosts)]
    return [cpu_only(snapshot, build, "warning") for build in companions]


def _banner_without_gpu(facts: LogFacts) -> list[Cause]:
    """Return the symptom in a banner which says that the framework has no GPU."""
    lines = facts.lines_of("cpu_banner", f"{LABELLED.name}_fails")
    # collect_env says so on any laptop, where it is no one's complaint.
    lines = [hit for hit in lines if "card" in facts or not hit.text.startswith("Is CUDA available")]
    if not lines or facts.reaches_gpu or "cpu_chosen" in facts:
        return []
    summary = f"{LABELLED.title} sees no GPU"
    cause = Cause("no-gpu", "error", 6, summary, Remedy(), lines, incidental=True, framework=LABELLED.name)
    return absent(cause, facts)


def _cpu_build(snapshot: Snapshot, build: Build, facts: LogFacts, has_complaint: bool) -> list[Cause]:
    is_wanted = has_complaint or "card" in facts or "driver" in facts
    if facts.reaches_gpu or not (is_wanted or ("+cpu" in build.version and "cpu_chosen" not in facts)):
        return []
    cause = _cause(cpu_only(snapshot, build, "error"), rank=2, shown=(WITHOUT_CUDA, "card"))
    return [cause._replace(incidental=True)]


def _misfits(snapshot: Snapshot, build: Build, facts: LogFacts) -> list[Cause]:
    causes = []
    for finding in fit_findings(snapshot, build):
        cause = _cause(finding, SYMPTOM, shown=("card", "driver", "cuda", "targets"))
        if finding.severity != "error":
            continue
        if finding.code in NO_KERNELS:
            causes.append(cause)
        elif not facts.reaches_gpu:  # else a forward-compatibility package stands in for the driver
            causes.append(cause._replace(rank=2, remedy=driver(cause, facts)[0].remedy))
    return causes


def _conflict(finding: Finding, explains: bool) -> Cause:
    """Return a conflict in a list of packages. It is an error only if the log complains of what it may cause."""
    cause = _cause(finding, SYMPTOM, shown=())
    if explains and finding.severity == "error":
        return cause
    return cause._replace(severity="warning")


def _cause(finding: Finding, rank: int, shown: tuple[str, ...]) -> Cause:
    facts = (finding.subject, *shown) if finding.subject else shown
    cause = Cause(finding.code, finding.severity, rank, finding.summary, finding.remedy, [], facts)
    return cause._replace(build=finding.subject)
