"""Runs from several records, side by side."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ongpu.bench import records
from ongpu.bench.published import published
from ongpu.bench.recipes import RECIPES
from ongpu.bench.tf32 import stored_tf32
from ongpu.catalog.instances import usd_per_hour
from ongpu.model.bench import BenchRun, ComparisonRow
from ongpu.model.errors import InputError
from ongpu.model.words import listed


class ComparedRun(NamedTuple):
    machine: str
    instance_type: str | None
    path: Path | None  # None for a published figure
    run: BenchRun


def load_runs(places: Sequence[Path], with_published: bool) -> tuple[list[ComparedRun], list[str]]:
    """Return the runs of each record in these places, once, then the published ones; and why any record is left out.

    Raises InputError if no record can be read.
    """
    paths = {path.resolve(): path for place in places for path in records.find(place)}
    stored, refusals = {}, []
    for path in paths.values():
        try:
            stored[path] = records.load(path)
        except InputError as error:
            refusals.append(error)
    if refusals and not stored:
        raise refusals[0]
    found = []
    for path, document in stored.items():
        if not document.runs and len(stored) == 1:
            raise InputError(f"`{path}` holds no measured run")
        machine = document.record.machine
        place_name = path.resolve().parent.name if path.name == records.NAME else path.stem
        name = machine.label or machine.instance_type or place_name
        found += [ComparedRun(name, machine.instance_type, path, run) for run in document.runs]
    if with_published:
        found += [ComparedRun(name, name, None, run) for name, run in published()]
    return found, [f"{error}, and is left out" for error in refusals]


def compare(found: Sequence[ComparedRun], prices: Mapping[str, float]) -> list[ComparisonRow]:
    """Return the rows by workload, the fastest first. `prices` is in USD an hour, under any name from `_names`."""
    known = {name for entry in found for name in _names(entry)}
    if stray := [name for name in prices if name not in known]:
        machines = listed((f"`{entry.machine}`" for entry in found), 9)
        raise InputError(f"`--price` names `{stray[0]}`, and no record is of that", f"The machines are {machines}.")
    rows = []
    for workload in dict.fromkeys(entry.run.workload for entry in found):
        group = [entry for entry in found if entry.run.workload == workload and entry.run.whole_seconds]
        usual = _usual(group)
        slowest = max((entry.run.whole_seconds for entry in group if _settings(entry.run) == usual), default=0)
        ranked = sorted(group, key=lambda entry: (_settings(entry.run) != usual, entry.run.whole_seconds))
        rows += [_row(entry, usual, slowest, prices) for entry in ranked]
    return rows


def _names(entry: ComparedRun) -> list[str]:
    """Return what `--price` may call it, the most particular first. "" names all of the user's own runs."""
    names = [entry.machine, entry.instance_type] if entry.instance_type else [entry.machine]
    if not entry.path:
        return names
    return [str(entry.path), str(entry.path.parent), *names, ""]


def _settings(run: BenchRun) -> tuple[str, ...]:
    """Return what must be the same for two times to be the times of the same work."""
    epochs = run.epochs_in_words
    return f"batch size {run.batch_size}", epochs, run.precision, run.data.replace("other-", "other data, ")


def _usual(group: list[ComparedRun]) -> tuple[str, ...]:
    """Return the settings of most of the user's own runs on the real MNIST; in a tie, the recipe's."""
    own = Counter(_settings(entry.run) for entry in group if entry.path)

    def weight(entry: ComparedRun) -> tuple[bool, int, bool]:
        run, recipe = entry.run, RECIPES.get(entry.run.workload)
        standard = recipe and (recipe.batch_size, recipe.epochs, "fp32", "mnist")
        return (
            run.data == "mnist",
            own[_settings(run)],
            standard == (run.batch_size, run.planned_epochs, run.precision, run.data),
        )

    return _settings(max(group, key=weight).run) if group else ()


def _row(entry: ComparedRun, usual: tuple[str, ...], slowest: float, prices: Mapping[str, float]) -> ComparisonRow:
    run = entry.run
    price = next((prices[name] for name in _names(entry) if name in prices), None)
    if price is None and entry.instance_type:
        price = usd_per_hour(entry.instance_type)
    differences = [own for own, common in zip(_settings(run), usual, strict=True) if own != common]
    return ComparisonRow(
        machine=entry.machine,
        workload=run.workload,
        framework=run.framework,
        framework_version=run.framework_version,
        device=run.device,
        device_name=run.device_name,
        whole_seconds=run.whole_seconds,
        samples_per_s=run.samples_per_s,
        test_accuracy=None if run.projected_seconds else run.test_accuracy,
        speedup_over_slowest=None if differences else slowest / run.whole_seconds,
        usd_per_hour=price,
        usd=None if price is None else price * run.whole_seconds / 3600,
        projected=bool(run.projected_seconds),
        published=not entry.path,
        comparable=not differences,
        differences=differences,
        record=str(entry.path) if entry.path else None,
        tf32=stored_tf32(run),
    )
