"""ongpu inside a notebook's kernel: the kernel's own diagnosis, and the cause of a cell's exception."""

import os
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

import psutil
from msgspec.structs import replace

from ongpu.frameworks import KNOWN
from ongpu.install.journal import Journal
from ongpu.logs.explain import explain, explain_text
from ongpu.model.diagnosis import Diagnosis
from ongpu.model.explanation import Explanation
from ongpu.model.findings import Finding, Remedy, by_severity
from ongpu.model.snapshot import Environment
from ongpu.probe.machine import take_snapshot
from ongpu.targets import this_machine
from ongpu.workflows.doctor import Examination

_GPU_WORDS = re.compile(
    r"cu(da|dnn|blas|fft|sparse|solver|rand)|nccl|nvidia|nv(ml|rtc|cc|jitlink)|ptx|gpu|kernel image", re.IGNORECASE
)
_GPU_FOLDERS = {"nvidia", *(folder for framework in KNOWN.values() for folder in framework.folders)}
_PACKAGE_FOLDER = re.compile(r"[/\\](?:site|dist)-packages[/\\]([^/\\]+)")
_LONGEST_MESSAGE = 20_000  # characters from each end


def for_this_kernel(examination: Examination) -> Diagnosis:
    """Return the diagnosis, with a warning wherever the running kernel differs from the files that were judged."""
    diagnosis, environment = examination.diagnosis, examination.snapshot.environment
    findings = _changed_since_start(environment) + _late_library_path(environment)
    return replace(diagnosis, findings=by_severity([*findings, *diagnosis.findings]))


def explain_exception(error: BaseException) -> Explanation | None:
    """Return the cause of an exception in this interpreter, or None if it is not about the GPU."""
    if not isinstance(error, Exception) or isinstance(error, SyntaxError):
        return None
    if any(frame.name == "require_gpu" and Path(frame.filename).parent.name == "ongpu" for frame in _frames(error)):
        return None  # its message is the explanation
    chain = list(_chain(error))
    if not any(map(_concerns_the_gpu, chain)):
        return None
    text = "".join(map(_as_logged, reversed(chain)))
    # The machine's own faults are added only to an exception that is one of their symptoms.
    if not explain_text(text).errors:
        return None
    snapshot = take_snapshot(sys.executable)
    explanation = explain([("the exception", [text])], snapshot)
    return replace(explanation, findings=_changed_since_start(snapshot.environment) + explanation.findings)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an exception, and then those that Python would show above it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ if error.__suppress_context__ else error.__context__


def _frames(error: BaseException) -> list[traceback.FrameSummary]:
    return traceback.StackSummary.extract(traceback.walk_tb(error.__traceback__), lookup_lines=False)


def _message(error: BaseException) -> str:
    message = "".join(traceback.format_exception_only(error))
    if len(message) > 2 * _LONGEST_MESSAGE:
        return f"{message[:_LONGEST_MESSAGE]}\n{message[-_LONGEST_MESSAGE:]}"
    return message


def _concerns_the_gpu(error: BaseException) -> bool:
    return bool(_GPU_WORDS.search(_message(error))) or any(_is_gpu_file(frame.filename) for frame in _frames(error))


def _is_gpu_file(path: str) -> bool:
    return any(folder in _GPU_FOLDERS for folder in _PACKAGE_FOLDER.findall(path))


def _as_logged(error: BaseException) -> str:
    """Return a traceback without its lines of source, whose words are the user's and no symptom."""
    places = [f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}\n' for frame in _frames(error)]
    return "".join(["Traceback (most recent call last):\n", *places, _message(error)])


def _changed_since_start(environment: Environment) -> list[Finding]:
    started = psutil.Process().create_time()
    fixes = [journal for journal in Journal.all(Path(environment.prefix)) if journal.folder.stat().st_mtime > started]
    evidence = ["since: `ongpu fix` has changed it"] if fixes else []
    replaced = re.findall(r" (/.*) \(deleted\)$", this_machine().read("/proc/self/maps"), re.MULTILINE)
    if loaded := next(filter(_is_gpu_file, replaced), None):
        evidence.append(f"loaded: {loaded}, which has been replaced or removed")
    if not evidence:
        return []
    summary = "The environment has changed since this kernel started, and the kernel keeps what it had loaded"
    return [Finding("restart-needed", "warning", summary, evidence, Remedy("Restart the kernel."))]


def _late_library_path(environment: Environment) -> list[Finding]:
    """Return a warning if a library is found only through `%env LD_LIBRARY_PATH`. The loader reads that once."""
    libraries = (one for build in environment.builds for binary in build.binaries for one in binary.libraries)
    paths = [library.path for library in libraries if library.path and library.route == "LD_LIBRARY_PATH"]
    if not paths:
        return []
    at_start = set(map(os.path.realpath, psutil.Process().environ().get("LD_LIBRARY_PATH", "").split(":")))
    late = [path for path in paths if os.path.realpath(os.path.dirname(path)) not in at_start]
    if not late:
        return []
    summary = "LD_LIBRARY_PATH was changed after this kernel started, which helps only the programs that it starts"
    remedy = Remedy(
        'Set it before Jupyter starts, or under "env" in the kernel\'s kernel.json. Then restart the kernel.'
    )
    return [Finding("restart-needed", "warning", summary, [f"not seen: {late[0]}"], remedy)]
