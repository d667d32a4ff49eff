"""`ongpu bench` for other machines. Input files go there, and the records come back."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ongpu.bench.records import NAME as RECORD
from ongpu.model.arguments import as_flags
from ongpu.model.bench import BenchOptions, BenchResult, FleetBenchResult
from ongpu.model.findings import Report, by_severity, extended
from ongpu.model.fleet import HostAnswer, Selection
from ongpu.remote import odd_cards
from ongpu.remote.fleet import combined
from ongpu.remote.messages import invalid_answer
from ongpu.remote.node import TRAINING, USUAL, Node
from ongpu.remote.selection import connect
from ongpu.remote.tasks import CommandTask, Say, packed
from ongpu.workflows.bench import require_extra
from ongpu.workflows.bench_folder import PICTURE, TENSORBOARD, make_folder, require_unused, write_page, write_record
from ongpu.workflows.hosts import FleetInterrupt, FleetObserver, ask_nodes
from ongpu.workflows.output import write

_INPUT_FILES = ("data", "content", "style", "weights")


class FleetBenchOutcome(NamedTuple):
    report: FleetBenchResult
    folder: Path  # with a folder for each host in it, if there are several
    failed: bool  # a host failed, or none measured anything
    interrupted: bool


def benchmark_hosts(options: BenchOptions, selection: Selection, observer: FleetObserver) -> FleetBenchOutcome:
    """Return what each host measured. Its record is saved here as it grows, so that an interruption keeps it."""
    require_extra()
    task = _task(options)
    measured: dict[str, BenchResult] = {}
    with connect(selection, 0 if options.device == "cpu" else None, USUAL if options.quick else TRAINING) as nodes:
        top, several = make_folder(options.out), len(nodes) > 1
        folders = {node.host: top / _folder_name(node.host) if several else top for node in nodes}
        for folder in folders.values():
            require_unused(folder)

        def measure(node: Node, limit: float, say: Say) -> HostAnswer:
            def keep(report: Report, files: Mapping[str, bytes] | None = None) -> None:
                measured[node.host] = _save(report, files or {}, folders[node.host])

            label = options.label or node.host
            if options.label and several:
                label += f" {node.host}"
            own = dataclasses.replace(task, arguments=[*task.arguments, f"--label={label}"], keep_draft=keep)
            answer = own(node, limit, say)
            if answer.code is not None:
                keep(answer.report, answer.files)
            return answer._replace(files={})

        try:
            answers, interrupted = ask_nodes(selection, [[node] for node in nodes], measure, observer), False
        except FleetInterrupt as interrupt:
            cut_short = Report(unknown=["the benchmark was interrupted"])
            answers = [interrupt.answers.get(node.host, HostAnswer(node.host, cut_short)) for node in nodes]
            interrupted = True
    answers = [_with_runs_so_far(answer, measured.get(answer.host)) for answer in answers]
    measured = {answer.host: measured[answer.host] for answer in answers if answer.host in measured}
    runs = [(host, run) for host, result in measured.items() for run in result.runs]
    failed = any(answer.code != 0 and answer.report.errors for answer in answers) or not runs
    report = extended(combined(answers, selection, odd_cards.by_speed(measured)), FleetBenchResult, runs=runs)
    return FleetBenchOutcome(report, top, failed, interrupted)


def _with_runs_so_far(answer: HostAnswer, so_far: BenchResult | None) -> HostAnswer:
    """Return the answer of a host that gave no last report, with what it had measured."""
    if answer.code is not None or not so_far:
        return answer
    return answer._replace(report=replace(so_far, findings=by_severity([*answer.report.findings, *so_far.findings])))


def _task(options: BenchOptions) -> CommandTask:
    """Return the same command for a host, without a label."""
    named = options._replace(every_card=True)._asdict()
    paths = {name: named.pop(name) for name in _INPUT_FILES}
    inputs, archive = packed([(f"--{name}", path) for name, path in paths.items() if path])
    flags = as_flags(**{name: value for name, value in named.items() if name not in ("workloads", "label", "out")})
    return CommandTask(
        "bench", [*flags, *options.workloads], "bench-failed", ["bench"], inputs, archive, "--out", RECORD
    )


def _folder_name(host: str) -> str:
    return re.sub(r"[^\w.@-]|^\.", "_", host)


def _save(report: Report, files: Mapping[str, bytes], folder: Path) -> BenchResult:
    """Save a host's benchmark, and return it.

    The page is made here from the checked record: one that a host had written could hold any script.
    """
    try:
        result = BenchResult.of(report)
    except msgspec.ValidationError as error:
        raise invalid_answer(str(error)) from None
    kept = {
        folder / name: data for name, data in files.items() if name == PICTURE or name.startswith(f"{TENSORBOARD}/")
    }
    for needed in {folder, *(path.parent for path in kept)}:
        if not needed.is_dir():
            make_folder(needed)
    for path, data in kept.items():
        write(path, data)
    write_page(folder, result, files.get(PICTURE))
    write_record(folder, result)
    return result
