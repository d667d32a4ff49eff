"""`ongpu doctor --lock`."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ongpu.checks.card_range import deciding_builds, fitting_capabilities, oldest_driver, range_text
from ongpu.checks.describe import deciding_binaries
from ongpu.checks.machine import machine_findings
from ongpu.frameworks.base import Site
from ongpu.locks.base import LockFile
from ongpu.locks.installs import Installs, rank
from ongpu.locks.reading import open_lock
from ongpu.locks.verdicts import JudgedInstall
from ongpu.model.findings import Finding, without_label
from ongpu.model.names import normal
from ongpu.model.snapshot import VERSION, Driver, Environment, Host, Snapshot
from ongpu.model.systems import SYSTEMS
from ongpu.model.versions import short
from ongpu.model.words import listed
from ongpu.probe.machine import machine_for
from ongpu.probe.toolkits import Inventory
from ongpu.targets import this_machine
from ongpu.workflows.doctor import DoctorOptions, Examination

_NO_GPU_HERE = "GPU: none on this machine, so the lock is judged for no card in particular"


def doctor_lock(options: DoctorOptions, path: Path, extras: Sequence[str], python: str | None) -> Examination:
    """Return what doctor would find once the lock is installed, with these extras and groups or this environment."""
    lock, machine = open_lock(path), machine_for(list(options.gpus), options.driver)
    faults = [] if machine.driver.assumed else machine_findings(machine)
    has_no_gpu = any(finding.code in ("no-gpu", "unsupported-platform") for finding in faults)
    if has_no_gpu:
        machine = replace(machine, driver=Driver(assumed=True))
    installs = Installs(lock, _as_installed_on(machine), python, options.framework, options.redact)
    install, others = installs.to_report(list(dict.fromkeys(map(normal, extras))))
    context = [_lock_line(lock, install), *([_NO_GPU_HERE] if has_no_gpu else [])]
    context += without_label(without_label(install.diagnosis.context, "Python"), "Needs")
    context += _range_lines(install.snapshot, options.framework)
    for other in others:
        outcome = other.diagnosis.errors[0].code if other.diagnosis.errors else other.diagnosis.verdict
        context.append(f"Also: --with {other.chosen[0]} is {outcome}")
    findings = [_with_other_choice(finding, lock, others) for finding in _with_remedies(lock, install)]
    return Examination(replace(install.diagnosis, findings=findings, context=context), install.snapshot)


def has_gpu_packages(path: Path) -> bool:
    """Return whether any install of a lock file has a framework or another package that may be meant for the GPU."""
    any_machine = Snapshot(VERSION, Host(), Driver(assumed=True), Environment("", ""))
    return Installs(open_lock(path), any_machine, None).have_builds()


def _as_installed_on(machine: Snapshot) -> Snapshot:
    """Return this machine with its own copies of NVIDIA's libraries, or an assumed one with nothing of this one's."""
    host = machine.host
    if machine.driver.assumed:
        if processor := _processor_on_ec2(machine):
            return replace(machine, host=Host("Linux", processor))
        return replace(machine, host=Host(host.system, host.machine) if host.system in SYSTEMS else Host())
    target = this_machine()
    with target.bounded():
        copies = Inventory(Site(target, Path("/usr"), "", [], [])).copies()
    copies = [copy for copy in copies if copy.place != "environment"]
    return replace(machine, environment=replace(machine.environment, copies=copies))


def _processor_on_ec2(machine: Snapshot) -> str | None:
    """Return the processor of the instance types that are named, if all have the same."""
    from ongpu.catalog import instances

    types = [instances.by_name(card.instance_type) for card in machine.driver.cards if card.instance_type]
    processors = {one.machine for one in types if one}
    return processors.pop() if len(processors) == 1 else None


def _lock_line(lock: LockFile, install: JudgedInstall) -> str:
    system, machine, python = install.platform
    line = f"Lock: {install.snapshot.environment.python} ({lock.kind}), as installed on {system} {machine}"
    if python:
        line += f" for Python {short(python)}"
    return f"{line}, with {listed(install.chosen, 9)}" if install.chosen else line


def _range_lines(snapshot: Snapshot, framework: str | None) -> list[str]:
    """Return the cards and the oldest driver that the builds allow, as far as those are known."""
    builds = deciding_builds(snapshot, framework)
    known = [build for build in builds if deciding_binaries(build)]
    if not known:
        needs = [build.cuda for build in builds if build.cuda]
        floor = oldest_driver(builds, fitting_capabilities(snapshot, builds), snapshot.host.system)
        return [f"Range: driver {floor} or newer, for CUDA {listed(needs)}; its cards are not known"] if floor else []
    capabilities = fitting_capabilities(snapshot, builds)
    driver = oldest_driver(builds, capabilities, snapshot.host.system)
    line = f"Range: {range_text(builds, capabilities, driver)}"
    return [line if known == builds else f"{line}, by the kernels of {listed(build.title for build in known)} alone"]


def _with_remedies(lock: LockFile, install: JudgedInstall) -> list[Finding]:
    findings = install.diagnosis.findings
    if any(finding.remedy.actions for finding in findings):
        from ongpu.locks.remedies import with_remedies  # loads the planner, which a healthy lock does not need

        findings = with_remedies(findings, install.snapshot, lock, install.chosen)
    from_conda = [build.name for build in install.builds if build.entry.origin == "conda"]
    return [
        replace(finding, evidence=[*finding.evidence, *lock.about_cpu_builds])
        if finding.code == "cpu-only-build" and finding.subject in from_conda
        else finding
        for finding in findings
    ]


def _with_other_choice(finding: Finding, lock: LockFile, others: list[JudgedInstall]) -> Finding:
    """Return an error with the advice to install another choice, if one has that package and no error."""
    for other in sorted(others, key=rank) if finding.severity == "error" else []:
        if not other.diagnosis.errors and any(build.name == finding.subject for build in other.diagnosis.builds):
            name = other.chosen[0]
            command = f"{lock.install_command} {lock.choices[name]}".strip()
            text = f"Install with `{command}`; `--with {name}` judges that. Or: {finding.remedy.text}"
            return replace(finding, remedy=replace(finding.remedy, text=text))
    return finding
