"""A cause on its way to becoming a finding."""

from typing import NamedTuple

from ongpu.logs.catalogue import CompilerKind, Signature
from ongpu.logs.scan import Hit
from ongpu.model.codes import Code
from ongpu.model.findings import Remedy, Severity


class Cause(NamedTuple):
    code: Code | None
    severity: Severity
    rank: int
    summary: str
    remedy: Remedy
    hits: list[Hit]
    facts: tuple[str, ...] = ()  # the facts that decided it, shown as evidence
    incidental: bool = False
    signature: Signature | None = None  # None for what the facts alone show
    build: str | None = None  # the framework whose build does not fit
    framework: str | None = None  # these two are as in a signature
    unfit: CompilerKind | None = None
    undecided: bool = False  # the line says only that there is no GPU
    candidates: tuple[Code, ...] = ()  # other causes that the facts allow, the likeliest first
    decides: str = ""  # the command that tells them apart
