"""`ongpu doctor` for other machines, asked now or saved before."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from ongpu import store
from ongpu.diagnosis import diagnose
from ongpu.model.arguments import as_flags
from ongpu.model.findings import Finding, Report
from ongpu.model.fleet import FleetResult, HostAnswer, Selection
from ongpu.model.snapshot import Snapshot
from ongpu.probe.machine import assuming
from ongpu.remote import odd_cards
from ongpu.remote.fleet import combined
from ongpu.remote.tasks import CommandTask, SnapshotTask
from ongpu.workflows.doctor import DoctorOptions
from ongpu.workflows.hosts import FleetObserver, ask_all, require_known_hardware


def doctor_hosts(options: DoctorOptions, selection: Selection, observer: FleetObserver) -> FleetResult:
    """Return what is found on each host. Its snapshot is taken there, and judged here."""
    require_known_hardware(options.gpus, options.driver)
    task = SnapshotTask(options.python, partial(_judge, options), options.redact)
    return _result(ask_all(selection, task, observer), selection, options)


def survey_hosts(options: DoctorOptions, selection: Selection, observer: FleetObserver) -> FleetResult:
    """Return a survey of all the environments on each host."""
    require_known_hardware(options.gpus, options.driver)
    flags = as_flags(all_envs=True, framework=options.framework, gpu=options.gpus, driver=options.driver)
    task = CommandTask("doctor", flags, "framework-missing")
    return combined(ask_all(selection, task, observer, gpus=1), selection)


def judge_saved_hosts(options: DoctorOptions, machines: Sequence[store.SavedMachine]) -> FleetResult:
    """Return what is found in each saved snapshot, and why the other hosts gave none."""
    answers = []
    seen: Counter[str] = Counter()
    for machine in machines:
        host = machine.host
        seen[host] += 1
        if seen[host] > 1:  # the same host, saved before and after a change
            host = f"{host} ({seen[host]})"
        if machine.snapshot:
            snapshot = store.redact(machine.snapshot) if options.redact else machine.snapshot
            answers.append(HostAnswer(host, _judge(options, snapshot), snapshot))
        else:
            answers.append(HostAnswer(host, Report(machine.findings, machine.unknown)))
    return _result(answers, None, options)


def _judge(options: DoctorOptions, snapshot: Snapshot) -> Report:
    return diagnose(assuming(snapshot, list(options.gpus), options.driver), options.framework)


def _result(answers: list[HostAnswer], selection: Selection | None, options: DoctorOptions) -> FleetResult:
    if options.redact:
        answers = [_anonymous(answer, f"host-{number}") for number, answer in enumerate(answers, 1)]
        selection = None
    odd = [] if options.gpus else odd_cards.by_health(answers)  # `--gpu` asks about other cards than these
    return combined(answers, selection, odd)


def _anonymous(answer: HostAnswer, name: str) -> HostAnswer:
    """Return the answer under this name. Only a snapshot is redacted: what else was said may hold addresses."""
    if answer.snapshot:
        return answer._replace(host=name)
    findings = [Finding(found.code, found.severity, "It was not examined") for found in answer.report.findings]
    return HostAnswer(name, Report(findings, answer.report.unknown))
