"""What one host can be asked for: a snapshot, or the result of a command."""

import io
import tarfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ongpu.checks import overview
from ongpu.checks.machine import machine_findings
from ongpu.failures import last_words
from ongpu.model.codes import Code
from ongpu.model.errors import InputError
from ongpu.model.findings import Finding, Remedy, Report, by_severity
from ongpu.model.fleet import HostAnswer, HostReport, Refusal
from ongpu.model.snapshot import VERSION, Snapshot
from ongpu.remote import bootstrap, hidden_gpus
from ongpu.remote.messages import AgentRequest, FilePiece, decoded, invalid_answer, report_of
from ongpu.remote.node import Node
from ongpu.remote.transport import Reply

Say = Callable[[str], None]
Task = Callable[[Node, float, Say], HostAnswer]
_LARGEST_INPUT = 1 << 30


@dataclass(frozen=True)
class SnapshotTask:
    """Take a snapshot there, and judge it here."""

    python: str | None
    judge: Callable[[Snapshot], Report]
    redact: bool = False

    def __call__(self, node: Node, limit: float, say: Say) -> HostAnswer:
        request = AgentRequest(self.python, self.redact, unhide=hidden_gpus.when_to_unhide(node))
        reply = _ask(node, request, (), b"", limit, say)
        if not (data := reply.last("snapshot")):
            raise bootstrap.unanswered(reply)
        snapshot = hidden_gpus.with_pci_cards(decoded(data, Snapshot), node)
        if snapshot.version != VERSION:
            raise invalid_answer(f"a snapshot of version {snapshot.version}")
        if refusal := reply.last("refused"):
            return HostAnswer(node.host, _machine_report(snapshot, _refused(refusal, "framework-missing")))
        return HostAnswer(node.host, self.judge(snapshot), snapshot)


@dataclass(frozen=True)
class CommandTask:
    """Run one of ongpu's commands there."""

    command: str
    arguments: Sequence[str]
    fails_as: Code  # when it gives no report
    extras: Sequence[str] = ()
    inputs: Sequence[tuple[str, str]] = ()  # see `packed`
    archive: bytes = b""
    output: str = ""  # the option that names the folder whose files come back
    draft: str = ""  # the file there that holds the report so far
    keep_draft: Callable[[HostReport], None] | None = None

    def __call__(self, node: Node, limit: float, say: Say) -> HostAnswer:
        request = AgentRequest(
            command=self.command,
            arguments=list(self.arguments),
            inputs=list(self.inputs),
            output=self.output,
            draft=self.draft,
            beat=min(limit / 4, 5),
        )
        reply = _ask(node, request, self.extras, self.archive, limit, say, self.keep_draft)
        if not reply.last("end") or not (code := reply.last("code")):
            raise bootstrap.unanswered(reply)
        exit_code, files = decoded(code, int), _files(reply)
        if report := reply.last("report"):
            return HostAnswer(node.host, report_of(report), None, files, exit_code)
        if refusal := reply.last("refused"):
            return HostAnswer(node.host, Report([_refused(refusal, self.fails_as)]))
        output = "\n".join(decoded(data, str) for data in reply.all("said"))
        summary = f"`ongpu {self.command}` ended with code {exit_code}, and gave no report"
        return HostAnswer(node.host, Report([Finding(self.fails_as, "error", summary, last_words(output))]))


def packed(files: Sequence[tuple[str, Path]]) -> tuple[list[tuple[str, str]], bytes]:
    """Return each option's file or folder, as a command's `inputs` and `archive`."""
    if not files:
        return [], b""
    inputs, buffer = [], io.BytesIO()
    try:
        with tarfile.open(fileobj=buffer, mode="w", dereference=True) as tar:
            for index, (option, path) in enumerate(files):
                name = f"{index}/{path.name}"
                _add(tar, path, name)
                inputs.append((option, name))
    except OSError as error:
        raise InputError(f"cannot read `{error.filename}`: {error.strerror}") from None
    return inputs, buffer.getvalue()


def _add(tar: tarfile.TarFile, path: Path, name: str) -> None:
    def within_limit(member: tarfile.TarInfo) -> tarfile.TarInfo:
        if tar.offset + member.size > _LARGEST_INPUT:
            raise InputError(f"`{path}` is over 1 GiB, too much to send", "Name a folder with only what is needed.")
        return member

    tar.add(path, name, filter=within_limit)


def _ask(
    node: Node,
    request: AgentRequest,
    extras: Sequence[str],
    feed: bytes,
    limit: float,
    say: Say,
    keep_draft: Callable[[HostReport], None] | None = None,
) -> Reply:
    def listen(kind: str, data: bytes) -> None:
        if kind == "lacks":
            say("copying ongpu to its cache")
        elif kind == "said":
            say(decoded(data, str))
        elif kind == "draft" and keep_draft:
            keep_draft(report_of(data))

    agent = ["ongpu.agent", msgspec.json.encode(request).decode()]
    return bootstrap.launch(node.transport, extras, agent, feed, limit, listen)


def _files(reply: Reply) -> dict[str, bytes]:
    pieces: dict[str, list[bytes]] = {}
    for data in reply.all("file"):
        piece = decoded(data, FilePiece)
        pieces.setdefault(piece.name, []).append(piece.data)
    return {name: b"".join(parts) for name, parts in pieces.items()}


def _refused(data: bytes, code: Code) -> Finding:
    refusal = decoded(data, Refusal)
    summary = refusal.message[:1].upper() + refusal.message[1:]
    return Finding(code, "error", summary, [], Remedy(refusal.hint))


def _machine_report(snapshot: Snapshot, no_interpreter: Finding) -> HostReport:
    """Return what can be said of a host that lacks the interpreter."""
    summary = overview.summarise(snapshot, [], [])
    return HostReport(
        by_severity([*machine_findings(snapshot), no_interpreter]),
        context=overview.machine_lines(snapshot),
        sent=msgspec.to_builtins({"driver": summary.driver, "gpus": summary.gpus}),
    )
