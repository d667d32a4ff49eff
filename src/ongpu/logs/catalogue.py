"""The signatures and the facts, as loaded from their TOML files."""

from functools import cache
from pathlib import Path
from typing import Literal

import msgspec

from ongpu.logs.phrases import Phrase
from ongpu.model.codes import Code
from ongpu.model.findings import Severity
from ongpu.model.snapshot import Vendor

# From this rank on, a line is a symptom: it folds under any deeper cause in the same log.
SYMPTOM = 3
CompilerKind = Literal["toolkit", "host compiler"]
Place = Literal["Windows", "macOS", "WSL", "container", "Kubernetes"]


class Signature(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    source: str  # where the message was read, or that it is a general wording
    example: str  # the tests explain this
    # In `summary` and `remedy`, {name} is a value from the line or the log. [text|other] is dropped, or becomes
    # `other`, when a value in it is not known. [[ and ]] are brackets.
    summary: str
    says: list[str] = []  # its spellings, in the language of phrases.py
    means: list[str] = []  # or its sense, in the language of meaning.py
    hints: list[str] = []  # the same, with the words in any order: only for an error's line that means nothing else
    code: Code | None = None  # None: a real failure that points to no one cause
    rank: int = 9  # 1 names a root cause; the higher, the more likely an echo of something else
    severity: Severity = "error"
    # Written for Linux. `pip ...` and `python ...` in backticks are respelled for the reader's installer or bundle.
    # On Windows and macOS, a sentence or a command that only Linux has is left out, and on Windows LD_LIBRARY_PATH
    # becomes PATH. Where the cause is a build that does not fit, the command that installs one is added.
    remedy: str = ""
    commands: list[list[str]] = []
    remedy_on: dict[Place, str] = {}  # stands in for `remedy` and `commands` where the log is from such a place
    own_remedy: bool = False  # the remedy is the application's own, so no other replaces it and no install is added
    candidates: list[Code] = []  # other causes that give the same line, the likeliest first; `code` is likelier still
    decides: str = ""  # the one command that tells `code` from the `candidates`, as the user types it
    framework: str | None = None  # the one that it says has no GPU, so that the remedy can install its CUDA build
    unfit: CompilerKind | None = None  # the one that does not suit a build from source, so the remedy names a better
    vendor: Vendor | None = None  # only that vendor's GPUs give it; the remedy is for them
    # One of REASONS in explain.py, which weighs the log's facts. "absent" is for a line that says only that there is
    # no GPU or no CUDA: with the code `no-gpu`, it gets its candidates and its remedy from the facts.
    reason: str | None = None
    unless: list[str] = []  # facts that overrule it
    only_with: list[str] = []  # facts of which the log must have one
    last_resort: bool = False  # it knows only the kind of failure, so the commands that know more leave it out
    ignore: list[str] = []  # values of {number} that it does not stand for
    incidental: bool = False  # printed on every machine without a GPU, so only a warning beside an unrelated error


@cache
def signatures() -> dict[str, Signature]:
    files = sorted(Path(__file__).with_name("signatures").glob("*.toml"))
    tables = (msgspec.toml.decode(file.read_bytes(), type=dict[str, Signature]) for file in files)
    return {name: signature for table in tables for name, signature in table.items()}


class Application(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    title: str
    says: list[str]  # what shows that a log is from it
    source: str  # where its options are documented
    framework: str | None = None  # the one that it runs on; None for a program that needs no Python
    companions: list[str] = []  # those of the framework's that it needs
    pins_framework: bool = False  # it is compiled for one build of the framework, so that is not replaced alone
    remedies: dict[Code, str] = {}  # its own way out, which goes before the general one


@cache
def applications() -> dict[str, Application]:
    """Return the applications by the names of their facts. One that is built on another comes before it."""
    file = Path(__file__).with_name("applications.toml")
    rows = msgspec.toml.decode(file.read_bytes(), type=dict[str, Application])
    return {f"application-{name}": row for name, row in rows.items()}


@cache
def phrases() -> dict[Phrase, str]:
    """Return every phrase, with the name of its signature or fact."""
    facts = msgspec.toml.decode(Path(__file__).with_name("facts.toml").read_bytes(), type=dict[str, list[str]])
    rows = [*facts.items(), *((name, signature.says) for name, signature in signatures().items())]
    rows += [(name, application.says) for name, application in applications().items()]
    return {Phrase(text): name for name, texts in rows for text in texts}
