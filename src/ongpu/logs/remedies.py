"""The remedy for a cause, made to fit the reader: the log's own advice, the application's, then the general one."""

import re
from functools import cache
from pathlib import Path

import msgspec

from ongpu.catalog import compilers, cuda, drivers
from ongpu.frameworks import FRAMEWORKS
from ongpu.logs import installs
from ongpu.logs.catalogue import Place
from ongpu.logs.cause import Cause
from ongpu.logs.facts import LABELLED, LogFacts
from ongpu.logs.reader import Reader, vendor_advice
from ongpu.logs.spelling import LINUX_ONLY, NVIDIA_ONLY, respelled, without
from ongpu.model.codes import NO_KERNELS, Code
from ongpu.model.findings import Remedy
from ongpu.model.secrets import masked
from ongpu.model.versions import numbers, older, short

_ANOTHER_BUILD = ("cpu-only-build", "driver-too-old", "gpu-too-new", "gpu-too-old")
# These are fixed in the same way on any make of GPU.
_ON_ANY_GPU = (
    "out-of-memory", "host-out-of-memory", "program-bug", "package-conflict", "framework-missing", "cuda-fork",
    "system-library-missing", "build-tools-missing", "install-failed",
)  # fmt: skip
_ADVICE_REACH = 4  # lines after the message
_SETTING = re.compile(r"(?<![\w-])--[a-z][\w-]+|\b[A-Za-z]+_\w+=\S|pip install \S")
# Advice that only hides the fault or shows more of it, or that comes with every message of its kind.
_NO_CURE = re.compile(
    r"LAUNCH_BLOCKING|_DSA|DEBUG|_LOG|VERBOSE|TRACE|ALLOC_CONF|skip-|allow-unsupported|--help|upgrade pip|map_location"
    r"|pep517|suppress|report|DISABLE_\w*CHECK|--no-deps",
    re.IGNORECASE,
)
_BUILDS_BLIND = re.compile(r"No CUDA runtime is found|Unknown compute capability", re.IGNORECASE)
_LAST_RESORT = "Run `ongpu doctor` on that machine, which names the steps for its system."


@cache
def _for_places() -> dict[Place, dict[Code, str]]:
    file = Path(__file__).with_name("places.toml")
    return msgspec.toml.decode(file.read_bytes(), type=dict[Place, dict[Code, str]])


def remedy_for(cause: Cause, facts: LogFacts, reader: Reader) -> Remedy:
    if cause.severity == "note" or not cause.code:
        return respelled(cause.remedy, reader)
    row = cause.signature
    if reader.vendor and not (row and row.vendor):
        return _on_another_gpu(cause, facts, reader)
    remedy = _in_its_place(cause, reader)
    if not (row and (row.own_remedy or row.vendor)):
        remedy = _with_install(remedy, cause, facts, reader)
        texts = _own_advice(cause, facts), _applications(cause, reader), remedy.text, _with_our_toolchain(cause, facts)
        remedy = Remedy(_joined(*texts, _without_a_card(cause), _for_video(cause, facts, reader)), remedy.commands)
    if cause.candidates and cause.decides:
        remedy = Remedy(f"`{cause.decides}`, run there, tells which it is. {remedy.text}", remedy.commands)
    remedy = respelled(remedy, reader)
    return remedy if remedy.text else Remedy(_LAST_RESORT, remedy.commands)


def _joined(*texts: str) -> str:
    return " ".join(filter(None, texts))


def _likeliest_code(cause: Cause) -> Code | None:
    """Return the code that the remedy is for. Work on the CPU has the remedy of its likeliest reason."""
    return cause.candidates[0] if cause.code == "cpu-fallback" and cause.candidates else cause.code


def _in_its_place(cause: Cause, reader: Reader) -> Remedy:
    """Return the signature's remedy for the reader's kind of machine, else that of the code, else the usual one."""
    row, code = cause.signature, _likeliest_code(cause)
    for place in reader.places:
        if row and place in row.remedy_on and row.code == cause.code:
            return Remedy(row.remedy_on[place])
    if row and (row.own_remedy or row.vendor):
        return cause.remedy
    for_linux = LINUX_ONLY.search(" ".join([cause.remedy.text, *map(" ".join, cause.remedy.commands)]))
    is_general = code in ("driver-missing", "container-no-gpu") and (not row or row.reason in ("absent", "library"))
    for place in reader.places:
        text = _for_places().get(place, {}).get(code) if code else None
        if text and (for_linux or is_general):
            return Remedy(text)
    return cause.remedy


def _with_install(remedy: Remedy, cause: Cause, facts: LogFacts, reader: Reader) -> Remedy:
    """Return the remedy with the commands that install what is lacking, where the log tells enough for that."""
    code, install = _likeliest_code(cause), None
    names = [hit.values["library"] for hit in cause.hits if "library" in hit.values]
    is_program = reader.application and not reader.application.framework
    if code in _ANOTHER_BUILD and (name := _unfit_framework(cause, facts, reader)):
        install = installs.fitting_build(name, facts, reader)
        if install and code == "cpu-only-build":
            return Remedy(f"Replace it with a CUDA build. {install.text}", install.commands)
    elif code == "driver-missing" and "capability" in facts and reader.system == "Linux" and not reader.places:
        choice = drivers.choose([facts.get("capability")])
        return Remedy(f"{remedy.text} The one for this card is {choice}.", remedy.commands)
    elif code in NO_KERNELS and _lies_in_an_extension(cause, facts, reader):
        return Remedy(_in_an_extension(facts))
    elif cause.unfit == "host compiler":
        return Remedy(_joined(_supported_compiler(facts, reader), remedy.text), remedy.commands)
    elif code in ("package-conflict", "cpu-only-build") and remedy.actions:
        return installs.planned(remedy.actions, cause.build, facts, reader) or Remedy(remedy.text)
    elif code in ("cudnn-missing", "cuda-library-missing", "cuda-version-mismatch") and names and not is_program:
        install = installs.library_wheels(list(dict.fromkeys(names)), facts, reader)
    return Remedy(f"{remedy.text} {install.text}", install.commands) if install else remedy


def _lies_in_an_extension(cause: Cause, facts: LogFacts, reader: Reader) -> bool:
    """Return whether kernels are missing, and the framework's own are known to fit."""
    if not cause.signature or cause.signature.reason != "kernels" or reader.framework != LABELLED.name:
        return False
    return installs.is_known_to_fit(LABELLED.name, facts, reader)


def _in_an_extension(facts: LogFacts) -> str:
    return (
        f"{LABELLED.title} {facts.get(LABELLED.name)} has kernels for this card, so the fault is in an extension, such "
        "as xFormers, flash-attn or SageAttention; the traceback's last file names it. Update it, turn it off, or "
        f"compile it with TORCH_CUDA_ARCH_LIST={facts.get('capability')}."
    )


def _supported_compiler(facts: LogFacts, reader: Reader) -> str:
    """Return the newest host compiler that the log's toolkit accepts."""
    toolkit = short(facts.get("toolkit") or "")
    if not toolkit or older(max(cuda.DRIVERS, key=numbers), toolkit):
        return ""
    if reader.system != "Windows":
        if not compilers.knows_gcc_limit(toolkit):
            return ""
        return f"CUDA {toolkit} accepts GCC {compilers.newest_gcc(toolkit)} at the newest."
    limits = compilers.msvc_limits(toolkit)
    if not limits:
        return ""
    return (
        f"CUDA {toolkit} accepts MSVC {limits[1]} at the newest. Add such a toolset in the Visual Studio Installer, "
        "or use an older Visual Studio."
    )


def _unfit_framework(cause: Cause, facts: LogFacts, reader: Reader) -> str | None:
    """Return the framework whose build must be replaced, or None if the fault may lie in another package."""
    if reader.application and reader.application.pins_framework:
        return None
    if cause.code in NO_KERNELS and "capability" not in facts:
        return None
    if cause.code == "driver-too-old" and not facts.offer.cuda:
        return None
    if cause.build:
        return cause.build if cause.build in FRAMEWORKS else None
    if cause.code == "cpu-only-build":
        return cause.framework if cause.framework in FRAMEWORKS else None
    is_of_the_build = cause.signature and cause.signature.reason in ("kernels", "driver", "ptx")
    if is_of_the_build and reader.framework and not installs.is_known_to_fit(reader.framework, facts, reader):
        return reader.framework
    return None


def _applications(cause: Cause, reader: Reader) -> str:
    code = _likeliest_code(cause)
    if not reader.application or not code or (cause.signature and cause.signature.own_remedy):
        return ""
    return reader.application.remedies.get(code, "")


def _with_our_toolchain(cause: Cause, facts: LogFacts) -> str:
    lacks_toolkit = cause.code == "toolkit-missing" or cause.unfit == "toolkit"
    if not lacks_toolkit or "building" not in facts or facts.machine:
        return ""
    return "Or put `ongpu build --` before the install command, which gives it a toolkit that fits."


def _without_a_card(cause: Cause) -> str:
    if not any(_BUILDS_BLIND.search(hit.text) for hit in cause.hits):
        return ""
    return (
        "To build where no card is visible, set TORCH_CUDA_ARCH_LIST, or the package's own variable, to the card's "
        "capability."
    )


def _for_video(cause: Cause, facts: LogFacts, reader: Reader) -> str:
    if "video" not in facts or cause.code not in ("driver-missing", "container-no-gpu") or reader.system == "Windows":
        return ""
    return "For video, a container needs both `--gpus all` and NVIDIA_DRIVER_CAPABILITIES=compute,video,utility."


def _own_advice(cause: Cause, facts: LogFacts) -> str:
    """Return the setting or the command that the log itself advises, in the message or just after it."""
    for hit in facts.lines_of("own_advice"):
        is_near = any(said.source == hit.source and 0 <= hit.line - said.line <= _ADVICE_REACH for said in cause.hits)
        sentence = re.split(r"(?<=\w\w)\. ", " ".join(hit.matched.split()))[0].strip(".,: ")
        if is_near and _SETTING.search(sentence) and not _NO_CURE.search(sentence + hit.text):
            return f"The log's own advice: “{masked(sentence)}”."
    return ""


def _on_another_gpu(cause: Cause, facts: LogFacts, reader: Reader) -> Remedy:
    """Return what of the remedy holds for any GPU, else where the vendor's own build is."""
    assert reader.vendor
    if cause.code in _ON_ANY_GPU:
        general = Remedy(_joined(_applications(cause, reader), cause.remedy.text), cause.remedy.commands)
        remedy = respelled(without(NVIDIA_ONLY, general), reader)
        if remedy.text:
            return remedy
    return Remedy(vendor_advice(reader.vendor, facts))
