"""One report on an image or a lock file, for each of the cards that the user names."""

from msgspec.structs import replace

from ongpu.checks.image import compat_cuda
from ongpu.model.diagnosis import Diagnosis
from ongpu.model.findings import Finding, by_severity, without_label
from ongpu.model.snapshot import Snapshot
from ongpu.model.words import listed

_WORST_FIRST = ("problem", "unknown", "ready")


def each_machine(snapshot: Snapshot) -> list[Snapshot]:
    """Return a snapshot for each machine that an image or a lock is meant for. Every card that is named is one."""
    driver, image = snapshot.driver, snapshot.environment.image
    if image:
        driver = replace(driver, compat_cuda=compat_cuda(snapshot, image))
    named = [[replace(card, ordinal=0)] for card in driver.cards] if driver.assumed else []
    return [replace(snapshot, driver=replace(driver, cards=own)) for own in named or [driver.cards]]


def merged(diagnoses: list[Diagnosis]) -> Diagnosis:
    """Return one report for several machines. A finding that holds for only some of them names those."""
    if len(diagnoses) == 1:
        return diagnoses[0]
    gpus = [replace(gpu, index=index, verdict=one.verdict) for index, one in enumerate(diagnoses) for gpu in one.gpus]
    findings: dict[tuple[str, str], tuple[Finding, list[str]]] = {}
    for one, gpu in zip(diagnoses, gpus, strict=True):
        for finding in one.findings:
            findings.setdefault((finding.code, finding.summary), (finding, []))[1].append(gpu.name)
    builds = zip(*(one.builds for one in diagnoses), strict=True)
    context = without_label(diagnoses[0].context, "GPU")
    return replace(
        diagnoses[0],
        findings=by_severity(_for_cards(finding, names, len(gpus)) for finding, names in findings.values()),
        unknown=list(dict.fromkeys(reason for one in diagnoses for reason in one.unknown)),
        context=context + [f"GPU: {gpu.name}, compute capability {gpu.capability}: {gpu.verdict}" for gpu in gpus],
        passed=list(dict.fromkeys(line for one in diagnoses for line in one.passed)),
        gpus=gpus,
        builds=[min(same, key=lambda build: _WORST_FIRST.index(build.verdict)) for same in builds],
    )


def _for_cards(finding: Finding, names: list[str], count: int) -> Finding:
    if len(names) == count:
        return finding
    # Each card may have had lines of its own.
    shared = finding.evidence if len(names) == 1 else without_label(finding.evidence, "fine")
    return replace(finding, evidence=[f"on: {listed(names, len(names))}", *shared])
