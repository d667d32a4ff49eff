"""A failure whose reason the log does not give: what its facts make likeliest."""

import re

from ongpu.catalog import compilers, cuda
from ongpu.logs.candidates import described
from ongpu.logs.cause import Cause
from ongpu.logs.facts import LogFacts
from ongpu.model.codes import Code
from ongpu.model.findings import Remedy
from ongpu.model.versions import numbers, older, short

_GPU_BACKEND = re.compile(r"cuda|gpu|tensorrt|nvidia|rocm|migraphx|dml|directml|coreml|openvino|metal|mps|xpu|tpu")
_OWN_FRAMEWORK = (
    "pip built it against a PyTorch of its own choice: install PyTorch first, then use "
    "`pip install --no-build-isolation`."
)


def failed_build(cause: Cause, facts: LogFacts) -> list[Cause]:
    """Return the clash that the paths in the compiler's command show, else the failure with its usual reasons."""
    toolkit, msvc, release = short(facts.get("toolkit") or ""), short(facts.get("msvc") or ""), facts.needs.cuda
    limits = compilers.msvc_limits(toolkit) if toolkit else []
    if limits and msvc and older(limits[1], msvc):
        summary = f"The build failed, and its C++ compiler, MSVC {msvc}, is too new for CUDA {toolkit}"
        remedy = Remedy("Or install a newer CUDA toolkit.")
        cause = cause._replace(code="compiler-mismatch", summary=summary, remedy=remedy, unfit="host compiler")
        return [cause._replace(candidates=(), facts=("toolkit", "msvc"))]
    if toolkit and release and numbers(toolkit)[0] != numbers(release)[0]:
        summary = f"The build failed; its toolkit is CUDA {toolkit}, and the framework is built for CUDA {release}"
        remedy = Remedy(f"Install the toolkit of CUDA {release}, and put it first on PATH and in CUDA_HOME.")
        cause = cause._replace(code="cuda-version-mismatch", summary=summary, remedy=remedy, unfit="toolkit")
        return [cause._replace(candidates=(), facts=("toolkit", "cuda"))]
    if toolkit:
        cause = cause._replace(candidates=tuple(code for code in cause.candidates if code != "toolkit-missing"))
    if "isolated_torch" in facts:
        cause = cause._replace(remedy=Remedy(f"{_OWN_FRAMEWORK} {cause.remedy.text}"), facts=("isolated_torch",))
    return [cause]


def failed_call(cause: Cause, facts: LogFacts) -> list[Cause]:
    """Return the likeliest cause of a failure on the GPU, by where it ran and by the card's age."""
    if "image_build" in facts and not facts.reaches_gpu:
        summary = f"{cause.summary} while an image was built, where there is no GPU"
        remedy = Remedy("Take that step out of the Dockerfile, and run it in a container started with `--gpus all`.")
        cause = cause._replace(code="container-no-gpu", summary=summary, remedy=remedy)
        return [cause._replace(candidates=(), facts=("image_build",))]
    generation = cuda.generation(facts.get("capability"))
    code: Code = "program-bug"
    remedy = cause.remedy
    if generation is cuda.GENERATIONS[-1] and not facts.needs.cuda:
        code, remedy = "gpu-too-new", Remedy(f"Use a build for CUDA {generation.first_cuda} or newer.")
    elif generation and generation.last_driver and facts.needs.cuda and not older(facts.needs.cuda, "12.0"):
        code, remedy = "gpu-too-old", Remedy("Use the program's build for an older CUDA, or an older release of it.")
    if code != "program-bug":
        cause = cause._replace(candidates=("program-bug", *cause.candidates[:1]), facts=("card", "cuda"))
    summary = f"{cause.summary}; most likely {described()[code].clause}"
    return [cause._replace(code=code, summary=summary, remedy=remedy)]


def backends(cause: Cause, facts: LogFacts) -> list[Cause]:
    """Return the cause if a whole list of back ends has the CPU, and either lacks any GPU or refuses CUDA."""
    hits, is_refused = [], False
    for hit in cause.hits:
        heading, _, offered = hit.matched.lower().rpartition("choose from")
        refuses = heading.startswith("invalid choice")
        is_cut = offered.count("[") > offered.count("]") or offered.rstrip().endswith(",")
        has_gpu = re.search("cuda|gpu", offered) if refuses else _GPU_BACKEND.search(offered)
        if "cpu" in offered and not has_gpu and not is_cut:
            hits.append(hit)
            is_refused |= refuses
    if not hits:
        return []
    if any(re.search(r"execution.?provider", hit.text, re.IGNORECASE) for hit in hits):
        cause = cause._replace(remedy=Remedy(described()["cpu-only-build"].remedy_for["onnxruntime"]))
    return [cause._replace(hits=hits, incidental=not is_refused)]
