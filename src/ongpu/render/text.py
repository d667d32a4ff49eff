"""A report for the terminal. It reads the same without colour."""

import re
from collections.abc import Sequence

from click import style

from ongpu.model.encoding import readable
from ongpu.model.findings import Finding, Report
from ongpu.model.quoting import quoted, quoted_lines
from ongpu.model.secrets import masked, masked_command

_MARKS = {"error": ("✗", "red"), "warning": ("!", "yellow"), "note": ("·", "cyan")}
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# Control characters, and those that reorder text.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def plain(text: str) -> str:
    """Return text from a file, a child or another machine, made safe to show: no control characters or secrets."""
    return masked(_CONTROLS.sub(" ", _ESCAPES.sub("", readable(text))))


def command_line(argv: Sequence[str]) -> str:
    """Return the command as a shell would take it, but for its masked secrets."""
    return " ".join(map(plain, quoted(masked_command(argv))))


def command_lines(commands: Sequence[Sequence[str]]) -> list[str]:
    """Return the lines to type for these commands, of which one may take several."""
    return [" ".join(map(plain, line)) for argv in commands if argv for line in quoted_lines(masked_command(argv))]


def aligned(lines: Sequence[str], indent: str = "") -> list[str]:
    """Return `label: text` lines, with the texts in one column."""
    pairs = [plain(line).partition(": ") for line in lines]
    width = max((len(label) for label, colon, _ in pairs if colon), default=0)
    return [
        f"{indent}{style(label.ljust(width), dim=True)}  {text}" if colon else indent + label
        for label, colon, text in pairs
    ]


def paragraphs(*blocks: str) -> str:
    """Return the blocks that are not empty, with a blank line between them."""
    return "\n\n".join(filter(None, blocks))


def table(rows: Sequence[Sequence[str]]) -> str:
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    return "\n".join([style(lines[0], bold=True), *lines[1:]])


def finding_text(finding: Finding) -> str:
    mark, colour = _MARKS[finding.severity]
    summary = style(plain(finding.summary), bold=finding.severity == "error")
    lines = [f"{style(mark, fg=colour)} {summary}   {style(f'[{finding.code}]', dim=True)}"]
    lines += aligned(finding.evidence, "    ")
    for lead, remedy in ((f"{style('→', fg=colour)} ", finding.remedy), ("  By hand: ", finding.remedy.by_hand)):
        if remedy and remedy.text:
            lines.append(f"  {lead}{plain(remedy.text)}")
            lines += [f"      {plain(line)}".rstrip() for line in (remedy.diff or "").splitlines()]
            lines += [f"      {style(line, fg='cyan')}" for line in command_lines(remedy.commands)]
    return "\n".join(lines)


def report_text(report: Report) -> str:
    return paragraphs(
        "\n".join(aligned(report.context)),
        *map(finding_text, report.findings),
        "\n".join(f"{style('?', fg='yellow')} {plain(reason[:1].upper() + reason[1:])}" for reason in report.unknown),
        "\n".join(f"{style('✓', fg='green')} {plain(line)}" for line in report.passed),
    )
