"""A guarded run as one page with charts."""

from collections.abc import Callable
from html import escape

from ongpu.model.timeline import CardPoint, Point, RunResult
from ongpu.model.words import duration, size
from ongpu.render.page import COLOURS, Series, line_chart, page, preformatted
from ongpu.render.run import card_number
from ongpu.render.text import command_line, report_text


def run_page(report: RunResult) -> str:
    record = report.run
    points = record.timeline

    def series(name: str, read: Callable[[Point], float | None], colour: str, dashed: bool = False) -> Series:
        """Return a line of steps, one for each stretch. A stretch with no answer is a gap, never a zero."""
        ends = [(max(at, 0), read(point)) for point in points for at in (point.seconds - point.duration, point.seconds)]
        return Series(name, ends, colour, dashed)

    def by_card(read: Callable[[CardPoint], float | None], suffix: str = "", dashed: bool = False) -> list[Series]:
        def of_card(index: int) -> Callable[[Point], float | None]:
            return lambda point: read(point.cards[index]) if point.cards[index:] else None

        return [
            series(
                f"GPU {card_number(record, index)} {card.name}{suffix}",
                of_card(index),
                COLOURS[index % len(COLOURS)],
                dashed,
            )
            for index, card in enumerate(record.cards)
        ]

    work = by_card(lambda card: card.job_utilisation, ", this job")
    work += by_card(lambda card: card.utilisation, ", all", True)
    memory = by_card(lambda card: card.job_mib, ", this job") + by_card(lambda card: card.used_mib, ", all", True)
    cpu, host = series("", lambda point: point.cpu_percent, COLOURS[-1]), series("", lambda p: p.rss_mib, COLOURS[-1])
    percent, capacity = "{:.0f}%".format, max((card.memory_mib or 0 for card in record.cards), default=0)
    return page(
        f"ongpu: {report.verdict}{'' if record.finished else ', so far'}",
        f"<p><code>{escape(command_line(record.command))}</code><br>Started {escape(record.started)}</p>",
        preformatted(report_text(report)),
        line_chart("GPU utilisation", work, duration, percent, 100),
        line_chart("GPU memory", memory, duration, size, capacity),
        line_chart("GPU power", by_card(lambda card: card.watts), duration, "{:.0f} W".format),
        line_chart("CPU, where 100% is one core", [cpu], duration, percent, 100),
        line_chart("Host memory", [host], duration, size),
    )
