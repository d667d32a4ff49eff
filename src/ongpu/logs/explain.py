"""From hits to findings: causes before symptoms, and nothing where nothing is recognised."""

import io
import re
from collections.abc import Callable, Iterable
from typing import get_args

import msgspec

from ongpu import diagnosis
from ongpu.logs import libraries, overview, reasons, unexplained
from ongpu.logs.candidates import alternative_lines, with_candidates
from ongpu.logs.catalogue import SYMPTOM, signatures
from ongpu.logs.cause import Cause
from ongpu.logs.facts import LogFacts, stated_in
from ongpu.logs.judging import causes_in_facts
from ongpu.logs.reader import Reader, for_lines, reader_of
from ongpu.logs.reading import ended_early, text_blocks
from ongpu.logs.remedies import remedy_for
from ongpu.logs.scan import Hit, Scanner
from ongpu.model.codes import Code, same_fault
from ongpu.model.explanation import Explanation
from ongpu.model.findings import SEVERITIES, Finding, Remedy, by_severity, has_error
from ongpu.model.snapshot import Snapshot

REASONS: dict[str, Callable[[Cause, LogFacts], list[Cause]]] = {
    reason.__name__: reason
    for reason in (
        reasons.driver,
        reasons.absent,
        reasons.kernels,
        reasons.compiler_target,
        reasons.ptx,
        reasons.memory,
        libraries.library,
        unexplained.failed_build,
        unexplained.failed_call,
        unexplained.backends,
    )
}
# The signature for each number of cudaError_t that has meant the same since CUDA 10.1, and nothing else before.
_BY_NUMBER = {
    "2": "out-of-memory", "3": "start-failed-in-worker", "35": "too-old", "999": "unknown-at-start",
    "46": "busy", "100": "no-device", "101": "bad-ordinal",
    "209": "no-kernel-image", "214": "memory-errors", "222": "too-old-for-ptx", "700": "illegal-access",
    "710": "assert", "802": "fabric-manager", "803": "library-mismatch", "804": "forward-compatibility",
}  # fmt: skip
_RAISED = re.compile(r"\w(Error|Exception): ")  # a Python exception, not a word in some advice


def explain_text(text: str) -> Explanation:
    return explain([("the text", text_blocks(io.StringIO(text, newline="\n"), "the text"))])


def explain(
    sources: list[tuple[str, Iterable[str]]], snapshot: Snapshot | None = None, diagnose: bool = True
) -> Explanation:
    """Return the causes. Several sources are read as one log: a traceback in one, nvidia-smi in another.

    A snapshot supplies the facts that the log leaves out. With `diagnose`, the faults that the facts and the snapshot
    show are added to those that the log complains of, and a failure with no known reason gets its likeliest ones.
    """
    scanner = Scanner()
    for name, blocks in sources:
        scanner.scan(blocks, name if len(sources) > 1 else "")
    order = {name: index for index, (name, _) in enumerate(sources)}
    facts = LogFacts(sorted(scanner.hits, key=lambda hit: (order.get(hit.source, 0), hit.line, hit.column)))
    if snapshot:
        facts.add_machine(snapshot)
    reader, causes = reader_of(facts), _recognised(facts)
    if diagnose:
        causes += causes_in_facts(facts, reader, causes)
    if not diagnose or reader.vendor or _has_firm_error(causes):
        causes = [cause for cause in causes if not _is_last_resort(cause)]
    causes = [with_candidates(cause, facts, for_lines(reader, cause.hits)) for cause in _ranked(causes, facts)]
    findings = _folded(_with_plans(causes), facts, reader)
    if snapshot and diagnose:
        log_knows = any(cause.rank <= SYMPTOM for cause in causes)
        findings = _joined(findings, diagnosis.diagnose(snapshot).errors, log_knows)
    unknown: list[str] = []
    passed: list[str] = []
    if not has_error(findings):
        unknown, passed = overview.without_a_cause(causes, facts, reader)
    first = next((cause for cause in causes if cause.code), None)
    candidates: tuple[Code, ...] = ()
    if first and first.code and first.candidates and findings[0].code == first.code:
        candidates = (first.code, *first.candidates)
    context, known = overview.context(facts, reader), overview.known(facts, reader)
    return Explanation(findings, ended_early(sources) + unknown, context, passed, facts=known, candidates=candidates)


def _recognised(facts: LogFacts) -> list[Cause]:
    groups: dict[str, list[Hit]] = {}
    exact = {(hit.source, hit.line) for hit in facts.hits if _names_a_cause(hit)}
    for hit in facts.hits:
        if _is_wording(hit) and (hit.source, hit.line) in exact:
            continue
        if hit.name == "numbered":
            if hit.values["number"] != "0":  # which is success
                groups.setdefault(_BY_NUMBER.get(hit.values["number"], "echo"), []).append(hit)
        elif hit.name in signatures() and hit.values.get("number") not in signatures()[hit.name].ignore:
            groups.setdefault(hit.name, []).append(hit)
    causes = []
    for name, hits in groups.items():
        row = signatures()[name]
        if any(fact in facts for fact in row.unless):
            continue
        if row.only_with and not any(fact in facts for fact in row.only_with):
            continue
        values = facts.values | stated_in(hits)
        severity = "note" if row.code == "harmless" else row.severity
        remedy = Remedy(_fill(row.remedy, values), row.commands)
        incidental = row.incidental or all(hit.aside for hit in hits)
        cause = Cause(row.code, severity, row.rank, _fill(row.summary, values), remedy, hits, incidental=incidental)
        cause = cause._replace(signature=row, candidates=tuple(row.candidates), decides=row.decides)
        cause = cause._replace(framework=row.framework, unfit=row.unfit)
        reasoned = REASONS[row.reason](cause, facts) if row.reason else [cause]
        causes += [one._replace(remedy=remedy) if row.own_remedy else one for one in reasoned]
    return causes


def _is_last_resort(cause: Cause) -> bool:
    return bool(cause.signature and cause.signature.last_resort)


def _has_firm_error(causes: list[Cause]) -> bool:
    """Return whether something other than a last resort is an error, whatever else the log holds."""
    errors = (cause for cause in causes if cause.code and cause.severity == "error")
    return any(not cause.incidental and not _is_last_resort(cause) for cause in errors)


def _names_a_cause(hit: Hit) -> bool:
    if hit.name == "numbered":
        return hit.values["number"] in _BY_NUMBER
    return hit.name in signatures() and bool(signatures()[hit.name].code) and not _is_wording(hit)


def _is_wording(hit: Hit) -> bool:
    """Return whether it is a general wording, which counts only on a line that no exact message explains."""
    return hit.name.startswith("worded-")


def _fill(template: str, values: dict[str, str]) -> str:
    def choose(part: re.Match[str]) -> str:
        if not part[1]:
            return part[0][0]
        text, _, otherwise = part[1].partition("|")
        return text.format_map(values) if set(re.findall(r"\{(\w+)\}", text)) <= values.keys() else otherwise

    return re.sub(r"\[\[|\]\]|\[([^\[\]]+)\]", choose, template)


def _ranked(causes: list[Cause], facts: LogFacts) -> list[Cause]:
    firm = any(cause.code and cause.severity == "error" and not cause.incidental for cause in causes)
    said = {(hit.source, hit.line) for cause in causes for hit in cause.hits}
    unrelated = any(
        (hit.source, hit.line) not in said and _RAISED.search(hit.text) for hit in facts.hits if hit.name == "exception"
    )
    weighed = [
        cause._replace(severity="warning")
        if cause.incidental and unrelated and not firm and "card" not in facts
        else cause
        for cause in causes
    ]
    # Within a rank, the machine comes before the build and the build before the run, as the codes are listed.
    codes = [*get_args(Code), None]

    def place(cause: Cause) -> tuple[int, ...]:
        worded, aside = any(map(_is_wording, cause.hits)), any(hit.aside for hit in cause.hits[:1])
        return SEVERITIES.index(cause.severity), cause.rank + aside, cause.undecided, worded, codes.index(cause.code)

    return sorted(weighed, key=place)


def _with_plans(causes: list[Cause]) -> list[Cause]:
    """Return the causes, each conflict with the remedy that doctor's check has for the listed packages."""
    judged = next((cause for cause in causes if cause.code == "package-conflict" and cause.remedy.actions), None)
    if not judged or judged.severity != "error":
        return causes
    return [
        cause._replace(remedy=judged.remedy, build=judged.build) if cause.code == judged.code else cause
        for cause in causes
    ]


def _folded(causes: list[Cause], facts: LogFacts, reader: Reader) -> list[Finding]:
    findings: list[Finding] = []
    alternatives: list[list[str]] = []
    for cause in causes:
        lines = _lines(cause.hits)
        root = findings[0] if findings and findings[0].severity == "error" else None
        twin = next((found for found in findings if found.code == cause.code != "harmless"), None)
        home = twin or (root if cause.rank >= SYMPTOM and cause.severity == "error" else None)
        if home:
            new = [line for line in lines if _place(line) not in map(_place, home.evidence)]
            home.evidence.extend(new[:1] if len(home.evidence) < 7 else [])
        elif cause.code:
            decisive = [facts.shown[name] for name in cause.facts if name in facts.shown]
            shown = lines[: 1 if cause.code == "harmless" else 2]
            shown += [line for line in _lines(decisive) if _place(line) not in map(_place, shown)]
            remedy = remedy_for(cause, facts, for_lines(reader, cause.hits))
            findings.append(Finding(cause.code, cause.severity, cause.summary, shown, remedy))
            alternatives.append(alternative_lines(cause))
    for finding, lines in zip(findings, alternatives, strict=True):
        finding.evidence.extend(lines)
    return findings


def _joined(findings: list[Finding], diagnosed: list[Finding], log_knows: bool) -> list[Finding]:
    """Return both lists as one. Where both name the same fault, doctor's finding leads: it has read the binaries."""
    joined, rest = [], list(diagnosed)
    for finding in findings:
        same = next((found for found in rest if same_fault(found.code, finding.code)), None)
        if same:
            rest.remove(same)
            finding = msgspec.structs.replace(same, evidence=[*finding.evidence[:2], *same.evidence])
        joined.append(finding)
    confirmed = len(rest) < len(diagnosed)
    return by_severity([*joined, *rest] if log_knows or confirmed else [*rest, *joined])


def _lines(hits: list[Hit]) -> list[str]:
    """Return one for each line of the log, without those that only repeat another's words."""
    first = {(hit.source, hit.line): hit for hit in reversed(hits)}
    distinct = {re.sub(r"\d", "", hit.text): hit for hit in first.values()}
    return [overview.line(hit) for hit in hits if hit in distinct.values()]


def _place(line: str) -> str:
    return line.partition(": ")[0]
