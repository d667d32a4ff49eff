"""`ongpu compare`: benchmarks of several machines, side by side."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ongpu.bench.compare import compare, load_runs
from ongpu.model.bench import CompareResult
from ongpu.model.errors import InputError


class CompareOptions(NamedTuple):
    places: Sequence[Path]  # records, or folders with some
    published: bool  # add the figures from public write-ups
    prices: Mapping[str, float]  # in USD an hour, by machine, instance type or path; "" is for all


def compare_records(options: CompareOptions) -> CompareResult:
    """Return a row for each run, by workload and the fastest first."""
    runs, left_out = load_runs(options.places, options.published)
    return CompareResult(unknown=left_out, rows=compare(runs, options.prices))


def require_not_a_record(page: Path, result: CompareResult) -> None:
    """Refuse a page's name that looks like a slip, as after `--html *.json`."""
    records = {Path(row.record).resolve() for row in result.rows if row.record}
    if page.suffix == ".json" or page.resolve() in records:
        raise InputError(f"`--html {page}` would overwrite a record", "Name a file such as compare.html.")
