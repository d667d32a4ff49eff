"""Where a log cannot decide: the likeliest few causes that its facts allow, and the command that tells them apart."""

import re
from functools import cache
from pathlib import Path

import msgspec

from ongpu.catalog.cuda import driver_with
from ongpu.checks.judge import judge
from ongpu.frameworks import FRAMEWORKS
from ongpu.logs.cause import Cause
from ongpu.logs.facts import LogFacts
from ongpu.logs.reader import Reader
from ongpu.model.codes import Code
from ongpu.model.findings import Remedy
from ongpu.model.fit import driver_floor
from ongpu.model.versions import older

_MOST = 3
# Only a build with CUDA that has loaded the driver's library says these.
_FROM_THE_DRIVER = re.compile(r"No CUDA GPUs are|NO_DEVICE|NoDevice|no CUDA-capable|cuInit|cudaGetDeviceCount", re.I)
_DRIVER_SEES_NONE: tuple[Code, ...] = ("gpu-hidden", "driver-missing", "no-gpu")
# By the framework that sees no GPU. TensorFlow's wheel has CUDA, and comes without its libraries.
_USUAL: dict[str | None, tuple[Code, ...]] = {
    "tensorflow": ("cuda-library-missing", "cpu-only-build", "driver-missing", "gpu-hidden"),
    "jax": ("cpu-only-build", "cuda-library-missing", "driver-missing", "gpu-hidden"),
    "onnxruntime": ("cpu-only-build", "cuda-library-missing", "driver-missing", "gpu-hidden"),
    None: ("cpu-only-build", "driver-missing", "driver-too-old", "gpu-hidden"),
}
_WITHOUT_PYTHON: tuple[Code, ...] = ("driver-missing", "driver-too-old", "cpu-only-build", "gpu-hidden")
_NO_CONTEXT: tuple[Code, ...] = ("driver-too-old", "driver-fault", "driver-missing", "gpu-hidden")
_WANTS_CUDA = ("no-gpu", "driver-missing", "driver-too-old", "container-no-gpu")


class CandidateWording(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    clause: str  # continues "most likely" and "or"
    remedy: str = ""
    remedy_for: dict[str, str] = {}  # by framework


@cache
def described() -> dict[Code, CandidateWording]:
    return msgspec.toml.decode(
        Path(__file__).with_name("candidates.toml").read_bytes(), type=dict[Code, CandidateWording]
    )


def with_candidates(cause: Cause, facts: LogFacts, reader: Reader) -> Cause:
    """Return the cause as the likeliest that the facts allow, with the others that remain."""
    if reader.vendor:
        return _on_another_gpu(cause, reader)
    is_open = cause.undecided or (cause.code == "cpu-fallback" and not facts.reaches_gpu)
    if facts.machine:  # whose own facts leave no room for guesses
        cause = cause._replace(candidates=())
    if cause.severity != "error" or not is_open or cause.candidates:
        return cause._replace(candidates=tuple(code for code in cause.candidates if _is_allowed(code, facts)))
    if facts.machine and (errors := judge(facts.machine).errors):
        if not cause.undecided:
            return cause
        first = errors[0]
        return cause._replace(code=first.code, summary=first.summary, remedy=first.remedy, framework=first.subject)
    likeliest, *others = _likeliest(cause, facts, reader)
    row = described()[likeliest]
    cause = cause._replace(decides=cause.decides or _deciding_command(likeliest, reader))
    if likeliest == "cpu-only-build":
        cause = cause._replace(build=reader.framework)
    if not (cause.signature and cause.signature.own_remedy):
        cause = cause._replace(remedy=Remedy(row.remedy_for.get(reader.framework or "", row.remedy)))
    if not cause.undecided:  # that the work ran on the CPU is certain
        return cause._replace(candidates=(likeliest, *others))
    return cause._replace(
        code=likeliest, summary=f"{cause.summary}; most likely {row.clause}", candidates=tuple(others)
    )


def alternative_lines(cause: Cause) -> list[str]:
    """Return a line of evidence for each other cause."""
    label = "maybe" if cause.code in ("cpu-fallback", "arch-mismatch", "install-failed") else "or"
    return [f"{label}: {described()[code].clause} [{code}]" for code in cause.candidates]


def _likeliest(cause: Cause, facts: LogFacts, reader: Reader) -> list[Code]:
    first: list[Code] = []
    if "hosted_notebook" in facts:
        first.append("no-gpu")
    if "slurm" in facts:
        first.append("gpu-hidden")
    if {"container", "Kubernetes"} & set(reader.places) or ("container_paths" in facts and reader.system != "Windows"):
        first.append("container-no-gpu")
    if reader.framework and reader.system == "Windows" and _has_left_windows(reader.framework, facts):
        first.append("unsupported-platform")
    usual = _USUAL.get(reader.framework, _USUAL[None]) if reader.uses_python else _WITHOUT_PYTHON
    if cause.signature and cause.signature.last_resort:
        # A build without CUDA takes the CPU quietly, and never gets as far as a context.
        has_cuda = any("context" in hit.text.lower() for hit in cause.hits)
        if cause.code == "cpu-fallback":
            usual = _USUAL.get(reader.framework, _USUAL[None])
        elif has_cuda:
            usual = _NO_CONTEXT
    if any(_FROM_THE_DRIVER.search(hit.text) for hit in cause.hits):
        usual = _DRIVER_SEES_NONE
    ordered: list[Code] = [*first, *usual, "driver-fault"]
    return [code for code in dict.fromkeys(ordered) if _is_allowed(code, facts)][:_MOST]


def _has_left_windows(framework: str, facts: LogFacts) -> bool:
    """Return whether the log's release, or else the newest, is past the last one with a GPU build for Windows."""
    last, version = FRAMEWORKS[framework].packaging.last_for_windows, facts.get(framework)
    return bool(last) and (not version or older(last, version))


def _is_allowed(code: Code, facts: LogFacts) -> bool:
    release = facts.needs.cuda
    if code == "no-gpu":
        return "card" not in facts and "driver" not in facts
    if code == "driver-missing":
        return "driver" not in facts
    if code == "cpu-only-build":
        return not release
    if code == "driver-too-old" and release and facts.offer.cuda:
        return older(facts.offer.cuda, driver_floor(release))
    if code == "driver-too-old" and "driver" in facts:
        return older(facts.get("driver"), driver_with("13.0"))
    return True


def _deciding_command(likeliest: Code, reader: Reader) -> str:
    if not reader.uses_python or likeliest in ("no-gpu", "container-no-gpu"):
        return "nvidia-smi"
    return "ongpu doctor"


def _on_another_gpu(cause: Cause, reader: Reader) -> Cause:
    """Return the cause on a machine whose GPU is not NVIDIA's, where the lack of CUDA needs no other reason."""
    if cause.signature and cause.signature.vendor:
        return cause
    cause = cause._replace(candidates=(), decides="", facts=("amd", "intel"))
    seen = [*cause.hits, *filter(None, [reader.vendor_line])]
    if reader.vendor == "Apple" and cause.code in (*_WANTS_CUDA, "cpu-only-build", "toolkit-missing"):
        summary = "The program asks for CUDA, which does not exist for macOS"
        return cause._replace(code="unsupported-platform", summary=summary, hits=seen)
    if cause.code in _WANTS_CUDA:
        summary = f"The program finds no GPU that it can use, and the log shows one from {reader.vendor}"
        return cause._replace(code="no-gpu", summary=summary, hits=seen)
    return cause
