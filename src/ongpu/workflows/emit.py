"""`ongpu setup --emit`: the plan as a file, for use where ongpu is not."""

from typing import NamedTuple

from msgspec.structs import replace

from ongpu.checks.judge import judge
from ongpu.install import emit
from ongpu.install.request import parse
from ongpu.model.changes import SetupPlanned, SetupStopped
from ongpu.model.errors import InputError
from ongpu.model.fleet import FleetResult, Selection
from ongpu.model.snapshot import Snapshot
from ongpu.model.systems import X86_64
from ongpu.probe.machine import assuming, machine_for
from ongpu.remote.fleet import combined
from ongpu.remote.node import BRIEF
from ongpu.remote.selection import connect
from ongpu.remote.tasks import SnapshotTask
from ongpu.workflows.hosts import FleetObserver, ask_nodes
from ongpu.workflows.setup_planning import SetupOptions, plan_setup


class EmittedPlan(NamedTuple):
    report: SetupPlanned | SetupStopped
    text: str | None  # None if there is no plan
    notes: list[str]  # what the user must set before the file works


def emit_plan(options: SetupOptions, form: str) -> EmittedPlan:
    """Return the plan for this machine in one of `emit.FORMATS`."""
    return _emitted(machine_for(list(options.gpus), options.driver), options, form)


def emit_plan_for_host(
    options: SetupOptions, form: str, selection: Selection, observer: FleetObserver
) -> EmittedPlan | FleetResult:
    """Return the same for one other machine, or why that gave no facts."""
    parse(list(options.specs), list(options.files), options.python_version)  # what is misspelt needs no login
    with connect(selection, gpus=0, size=BRIEF) as nodes:
        if len(nodes) > 1:
            raise InputError("--emit plans for one host at a time")
        (answer,) = ask_nodes(selection, [nodes], SnapshotTask(None, judge), observer)
    if not answer.snapshot:
        return combined([answer], selection)
    return _emitted(assuming(answer.snapshot, list(options.gpus), options.driver), options, form)


def _emitted(machine: Snapshot, options: SetupOptions, form: str) -> EmittedPlan:
    if form == "dockerfile":  # its image is of Linux, also under Docker Desktop
        processor = "x86_64" if machine.host.machine in X86_64 else machine.host.machine
        machine = replace(machine, host=replace(machine.host, system="Linux", machine=processor))
    planning = plan_setup(options, machine, options.python_version, None)
    if not planning.plan:
        return EmittedPlan(planning.report, None, [])
    text = emit.FORMATS[form](planning.plan, str(options.env))
    return EmittedPlan(planning.report, text, emit.variable_notes(planning.plan))
