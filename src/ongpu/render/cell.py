"""A report as the output of a notebook's cell."""

import re
from html import escape

from click import unstyle

from ongpu.model.findings import Report
from ongpu.render.text import paragraphs, report_text

# For the terminal's styles that `report_text` uses. The colours can be read on a light and on a dark page.
_CSS = {
    "1": "font-weight:bold", "2": "opacity:0.7", "31": "color:#e5484d", "32": "color:#30a46c", "33": "color:#c78500",
    "36": "color:#1a8fb8",
}  # fmt: skip
_STYLED = re.compile(r"\x1b\[(\d+)m([^\x1b]*)")
_IN_A_CELL = "In a cell, put `!` before a command, and add `--yes` to `ongpu fix`. After a change, restart the kernel."


def cell_output(report: Report) -> dict[str, str]:
    """Return the report by MIME type."""
    has_commands = any(finding.remedy.commands for finding in report.findings)
    text = paragraphs(report_text(report), _IN_A_CELL if has_commands else "")
    page = f'<pre style="white-space:pre-wrap">{_STYLED.sub(_span, escape(text))}</pre>'
    return {"text/plain": unstyle(text), "text/html": page}


def _span(match: re.Match[str]) -> str:
    return f'<span style="{_CSS[match[1]]}">{match[2]}</span>' if match[1] in _CSS else match[2]
