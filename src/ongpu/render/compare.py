"""Machines side by side: for the terminal, as Markdown, as CSV and as a page."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import groupby

import msgspec

from ongpu.catalog.instances import PRICED_REGION
from ongpu.model.bench import ComparisonRow
from ongpu.model.words import percent, rate, times, timing
from ongpu.render import page
from ongpu.render.layout import without_empty_columns
from ongpu.render.text import paragraphs, plain, table

_PUBLISHED = (
    "Published times are from write-ups of 2016 to 2020, on their day's software, and include warm-up and testing."
)
_TF32 = "TF32: the framework let the card round factors to ten bits, which can be several times faster than fp32."
_COST = f"Cost is of the training alone: at the price given, else on demand in {PRICED_REGION}, as last listed."


def _groups(rows: Sequence[ComparisonRow]) -> list[list[ComparisonRow]]:
    return [list(group) for _, group in groupby(rows, lambda row: row.workload)]


def _device(row: ComparisonRow) -> str:
    return f"CPU {row.device_name}".strip() if row.device == "cpu" else row.device_name or "GPU"


def _cells(rows: list[ComparisonRow]) -> list[list[str]]:
    """Return one workload's table, without the columns that nothing fills."""
    unit = "Steps/s" if rows[0].workload == "style" else "Samples/s"
    cells = [[rows[0].workload, "Device", "Framework", "Time", unit, "Accuracy", "Speed-up", "Cost", "Notes"]]
    for row in rows:
        cells.append(
            [
                row.machine,
                _device(row),
                f"{row.framework} {row.framework_version}".strip(),
                timing(row.whole_seconds),
                rate(row.samples_per_s) if row.samples_per_s else "",
                percent(row.test_accuracy),
                times(row.speedup_over_slowest) if row.speedup_over_slowest and len(rows) > 1 else "",
                _cost(row.usd),
                _notes(row),
            ]
        )
    return without_empty_columns(cells)


def _cost(usd: float | None) -> str:
    if usd is None:
        return ""
    return f"${usd:.2f}" if usd >= 0.1 else f"{usd * 100:.2g}¢"


def _notes(row: ComparisonRow) -> str:
    notes = []
    if row.projected:
        notes.append("projected")
    if row.published:
        notes.append("published")
    if row.tf32:
        notes.append("TF32")
    if not row.comparable:
        notes.append(f"not comparable: {', '.join(row.differences)}")
    return "; ".join(notes)


def _footnotes(rows: Sequence[ComparisonRow]) -> list[str]:
    footnotes = []
    if any(row.published for row in rows):
        footnotes.append(_PUBLISHED)
    if any(row.tf32 for row in rows):
        footnotes.append(_TF32)
    if any(row.usd is not None for row in rows):
        footnotes.append(_COST)
    return footnotes


def compare_text(rows: Sequence[ComparisonRow]) -> str:
    return paragraphs(*(table(_cells(group)) for group in _groups(rows)), "\n".join(_footnotes(rows)))


def compare_markdown(rows: Sequence[ComparisonRow]) -> str:
    def line(cells: Sequence[str]) -> str:
        escaped = (re.sub(r"[\\`*_\[\]<>|&~!@#]", r"\\\g<0>", plain(cell)) for cell in cells)
        return f"| {' | '.join(escaped)} |"

    tables = []
    for heading, *body in map(_cells, _groups(rows)):
        rule = ["---" for _ in heading]
        tables.append("\n".join(map(line, [heading, rule, *body])))
    return paragraphs(*tables, *_footnotes(rows))


def compare_csv(rows: Sequence[ComparisonRow]) -> str:
    def cell(value: object) -> object:
        if isinstance(value, list):
            value = "; ".join(value)
        if isinstance(value, str):  # a spreadsheet would run it as a formula
            return re.sub(r"^(?=\s*[=+\-@])", "'", plain(value))
        return f"{value:.6g}" if isinstance(value, float) else value

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([ComparisonRow.__struct_fields__, *(map(cell, msgspec.structs.astuple(row)) for row in rows)])
    return text.getvalue().removesuffix("\n")


def compare_page(rows: Sequence[ComparisonRow]) -> str:
    parts = []
    for group in _groups(rows):
        bars = [
            (f"{row.machine}: {_device(row)}", row.whole_seconds, timing(row.whole_seconds))
            for row in group
            if row.comparable
        ]
        parts += [page.bar_chart(f"Time to train {group[0].workload}", bars), page.html_table(_cells(group))]
    return page.page("ongpu compare", *parts, *(f"<p>{page.text(note)}</p>" for note in _footnotes(rows)))
