"""What a host is asked, and what it answers. An answer is data from another machine, and is checked as such."""

from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from ongpu.model.changes import ChangeProposal
from ongpu.model.findings import Report, extended
from ongpu.model.fleet import HostReport
from ongpu.remote.transport import HostError

T = TypeVar("T")
# When CUDA_VISIBLE_DEVICES is the scheduler's doing, and so is dropped.
Unhide = Literal["never", "blank", "always"]
# Every report's keys, and those that the fleet's adds.
_RESERVED = {"schema", "verdict", "host", "hosts", *Report.__struct_fields__}


class AgentRequest(Struct, frozen=True, omit_defaults=True):
    """A snapshot or, with `command`, one of ongpu's commands."""

    python: str | None = None
    redact: bool = False
    command: str = ""
    arguments: list[str] = []
    inputs: list[tuple[str, str]] = []  # an option or none, and its file in the archive on standard input
    output: str = ""  # the option that names a folder for records
    draft: str = ""  # the file in that folder which holds the report so far
    beat: float = 5  # seconds between signs of life
    unhide: Unhide = "never"


class FilePiece(Struct, frozen=True):
    """A piece of a record. Its name is relative, and safe on every system."""

    name: Annotated[str, Meta(pattern=r"\A\w[\w.+=@-]*(/\w[\w.+=@-]*){0,8}\Z", max_length=200)]
    data: bytes


class _Component(Struct, frozen=True):
    name: str = ""
    version: str | None = None
    cuda: str | None = None


class KnownKeys(Struct, frozen=True):
    """Those of a report's own keys that this side reads. An answer in which one has another shape is refused."""

    schema: Literal[1] = 1
    python: _Component | None = None
    driver: _Component | None = None
    gpus: list[_Component] | None = None
    builds: list[_Component] | None = None
    proposal: ChangeProposal | None = None
    undone: bool = False
    # These are only compared between hosts.
    plan: Any = None
    environments: Any = None


def invalid_answer(reason: str) -> HostError:
    return HostError("sent an answer that is not valid", reason)


def decoded(data: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise invalid_answer(str(error)) from None


def report_of(data: bytes) -> HostReport:
    """Return what `--json` printed there. The verdict is worked out here."""
    decoded(data, KnownKeys)
    document = decoded(data, dict[str, Any])
    if "findings" not in document:
        raise invalid_answer("it has no findings")
    further = {key: value for key, value in document.items() if key not in _RESERVED}
    return extended(decoded(data, Report), HostReport, sent=further)
