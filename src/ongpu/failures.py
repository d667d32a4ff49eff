"""Why a worker cannot run in the user's interpreter, or why a child failed, from its own output."""

import msgspec

from ongpu.logs.explain import explain
from ongpu.model.errors import InputError
from ongpu.model.findings import Finding
from ongpu.model.secrets import masked_part
from ongpu.model.snapshot import Environment, Snapshot
from ongpu.model.versions import numbers

_OUTPUT_LINES = 8


def require_answer(environment: Environment) -> None:
    """Raise InputError if the interpreter did not answer, as on a dead mount."""
    if not environment.version and environment.unknown:
        raise InputError(environment.unknown[-1])


def require_python(snapshot: Snapshot, command: str) -> None:
    require_answer(snapshot.environment)
    if numbers(version := snapshot.environment.version) < (3, 6):
        hint = "`ongpu doctor` works there, and `ongpu setup` makes a newer environment."
        raise InputError(f"{command} needs Python 3.6 or newer, and this is {version}", hint)


def explained(fault: Finding, output: str, snapshot: Snapshot) -> Finding:
    """Return the cause that the output names, with the failure as evidence; else the failure itself."""
    causes = explain([("output", [output])], snapshot, diagnose=False).errors
    if not causes:
        return fault
    evidence = [*(f"output {line}" for line in causes[0].evidence), f"ran: {fault.summary}"]
    return msgspec.structs.replace(causes[0], evidence=evidence, subject=fault.subject)


def last_words(output: str) -> list[str]:
    """Return the last lines as evidence. Of a traceback's indented lines, only the innermost frame is kept."""
    lines = [line for line in output.splitlines() if not line.startswith("Traceback (")]
    frames = [index for index, line in enumerate(lines) if line.startswith('  File "')]
    if frames:
        lines = [line for index, line in enumerate(lines) if index == frames[-1] or not line[:1].isspace()]
    kept = [line.strip() for line in lines if line.strip()][-_OUTPUT_LINES:]
    return [f"output: {masked_part(line, 0, 300)}" for line in kept]
