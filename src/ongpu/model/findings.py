"""What every command concludes. Text, JSON, Markdown and the exit code all come from a Report."""

from collections.abc import Iterable
from typing import Any, Literal, TypeVar

import msgspec

from ongpu.model.actions import Action
from ongpu.model.codes import Code
from ongpu.model.secrets import masked_document

SCHEMA = 1
T = TypeVar("T")
Severity = Literal["error", "warning", "note"]
Verdict = Literal["ready", "problem", "unknown"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


class Remedy(msgspec.Struct, frozen=True):
    """What to do about a finding.

    A check gives `actions`, the best first, and the text for when none of them can be planned. The planner then
    writes the text and the commands. Actions are ongpu's own business, and are left out of JSON.
    """

    text: str = ""
    commands: list[list[str]] = []
    by_hand: "Remedy | None" = None  # the same without ongpu
    actions: list[Action] = []
    diff: str | msgspec.UnsetType = msgspec.UNSET  # the edit to a project's files, where that is the remedy


class Finding(msgspec.Struct, frozen=True):
    code: Code
    severity: Severity
    summary: str
    evidence: list[str] = []  # each line is "label: text"
    remedy: Remedy = Remedy()
    subject: str | None = None  # the build that it concerns; None for the machine


class Report(msgspec.Struct, frozen=True):
    findings: list[Finding] = []  # root cause first
    unknown: list[str] = []  # deciding facts that could not be read
    context: list[str] = []  # what was examined, as "label: text"
    passed: list[str] = []  # what is in order

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    @property
    def verdict(self) -> Verdict:
        if self.errors:
            return "problem"
        return "unknown" if self.unknown else "ready"

    @property
    def has_doubts(self) -> bool:
        """Return whether there is a warning, or a deciding fact that is unknown."""
        return bool(self.unknown) or any(finding.severity == "warning" for finding in self.findings)

    @property
    def own_keys(self) -> dict[str, Any]:
        """Return the JSON keys that this kind of report adds."""
        fields = msgspec.structs.asdict(self)
        added = {name: value for name, value in fields.items() if name not in _SHARED and value is not msgspec.UNSET}
        keys: dict[str, Any] = msgspec.to_builtins(added)
        return keys

    extra = own_keys  # its name in the released API

    def read_keys(self, shape: type[T]) -> T:
        """Return those of `own_keys` that `shape` names. Raises msgspec.ValidationError if they have another shape."""
        return msgspec.convert(self.own_keys, shape)

    @property
    def json_keys(self) -> dict[str, Any]:
        """Return all its JSON keys but `schema`, with secrets not yet masked."""
        shared = {"findings": self.findings, "unknown": self.unknown, "context": self.context, "passed": self.passed}
        return {"verdict": self.verdict, **msgspec.to_builtins(shared), **self.own_keys}

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `--json` prints, with secrets masked."""
        return {"schema": SCHEMA, **masked_document(_without_actions(self.json_keys))}


_SHARED = frozenset(Report.__struct_fields__)
AnyReport = TypeVar("AnyReport", bound=Report)


def extended(report: Report, kind: type[AnyReport], **fields: Any) -> AnyReport:
    """Return a command's result, made of a report and the fields that this kind adds or changes."""
    return kind(**msgspec.structs.asdict(report) | fields)


def masked_report(report: AnyReport) -> AnyReport:
    """Return a copy with secrets masked, for a caller that reads the fields itself."""
    return msgspec.convert(masked_document(msgspec.to_builtins(report)), type(report))


def _without_actions(document: Any) -> Any:
    if isinstance(document, list | tuple):
        return [_without_actions(item) for item in document]
    if not isinstance(document, dict):
        return document
    is_remedy = "by_hand" in document
    return {key: _without_actions(value) for key, value in document.items() if not (is_remedy and key == "actions")}


def by_severity(findings: Iterable[Finding]) -> list[Finding]:
    """Return the errors first. The order of causes within a severity is kept."""
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))


def labelled(lines: Iterable[str], label: str) -> list[str]:
    """Return the texts of those lines of `context` or of `evidence` that have this label."""
    return [text for own, _, text in (line.partition(": ") for line in lines) if own == label]


def without_label(lines: Iterable[str], label: str) -> list[str]:
    """Return the lines of `context` or of `evidence` that have another label."""
    return [line for line in lines if line.partition(": ")[0] != label]


def has_error(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)
