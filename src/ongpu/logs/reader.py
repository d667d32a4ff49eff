"""Whose log this is: the system, the Python, the installer, the container and the make of the GPU."""

import re
from typing import NamedTuple

from ongpu.catalog.vendors import advice
from ongpu.frameworks import FRAMEWORKS
from ongpu.logs.catalogue import Application, Place, applications, signatures
from ongpu.logs.facts import LogFacts
from ongpu.logs.scan import Hit
from ongpu.model.snapshot import Vendor
from ongpu.model.versions import short

_DRIVE = re.compile(r"\b[A-Za-z]:\\|\b[A-Z]:/\w")
_MAC_HOME = re.compile(r"(?<![\w:])/Users/")
_SHARED_OBJECT = re.compile(r"\blib[\w.+-]+\.so\b")
_TEMPORARY = re.compile(r"pip-build-env|[/\\](?:te?mp|\.?cache)[/\\]", re.IGNORECASE)
# Only plain names are taken, since these paths go into commands.
_WINDOWS_PREFIX = re.compile(r"(\b[A-Za-z]:(?:\\[\w .()+-]+)+?)\\lib\\site-packages", re.IGNORECASE)
_POSIX_PREFIX = re.compile(r"(?<![^\s\"'(])((?:/[\w.+-]+)+?)/lib(?:64)?/python(\d\.\d+)/site-packages")
_EMBEDDED = re.compile(r"((?:\b[A-Za-z]:(?:\\[\w .()+-]+)*?\\)?python_embedd?ed)\b", re.IGNORECASE)
_PYTHON_VERSION = re.compile(r"python(?: version)?[ :*-]{0,5}3\.?(\d\d?)\b|-cp3(\d\d?)-", re.IGNORECASE)
_PYTHON_ERROR = re.compile(r"(?:Value|Runtime|Assertion|NotImplemented|Import|OS)Error: |File \".*\.py\"")
_OWN_BUILD = re.compile(r"rocm|hip|rocblas|miopen|AMD arch|xpu|sycl|ZE_RESULT|mps|metal", re.IGNORECASE)
_VENDORS: dict[str, Vendor] = {"amd": "AMD", "intel": "Intel"}


class Reader(NamedTuple):
    system: str | None  # as platform.system() gives it
    places: tuple[Place, ...]  # the most particular first
    python: str  # the command that starts the log's interpreter
    python_version: str
    portable: bool  # a bundle with Windows' embedded Python
    uses_uv: bool
    uses_python: bool
    application: Application | None
    framework: str | None
    vendor: Vendor | None  # None where the log shows an NVIDIA card, or no card
    vendor_line: Hit | None


def reader_of(facts: LogFacts) -> Reader:
    system, machine = system_of(facts), facts.machine
    application = next((row for name, row in applications().items() if name in facts), None)
    python, portable = _interpreter(facts, system)
    versions = (_PYTHON_VERSION.search(hit.text) for hit in facts.lines_of("python"))
    version = next((f"3.{match[1] or match[2]}" for match in versions if match), "")
    uses_uv = "uv" in facts
    if machine and machine.environment.python:
        environment = machine.environment
        python, version = environment.python, short(environment.version)
        portable, uses_uv = environment.portable, not environment.has_pip
    framework = _framework(facts, application)
    is_raised = any(_PYTHON_ERROR.match(hit.text) for hit in facts.lines_of("exception", "path"))
    uses_python = bool(framework) or "python" in facts or is_raised
    places, (vendor, line) = _places(facts, system), _vendor(facts, system)
    return Reader(system, places, python, version, portable, uses_uv, uses_python, application, framework, vendor, line)


def vendor_advice(vendor: Vendor, facts: LogFacts) -> str:
    """Return where that vendor's builds are, unless the log shows one in use."""
    return advice(vendor, any(_OWN_BUILD.search(hit.matched) for hit in facts.lines_of("amd", "intel", "macos")))


def for_lines(reader: Reader, hits: list[Hit]) -> Reader:
    """Return the reader with the framework that these lines name, since an application may use several."""
    text = " ".join(hit.text for hit in hits[:2]).lower()
    return reader._replace(framework=next((name for name in FRAMEWORKS if name in text), reader.framework))


def system_of(facts: LogFacts) -> str | None:
    """Return the system that the log names, else the one that most of its lines point to."""
    if facts.machine:
        return facts.machine.host.system
    if "wsl" in facts:
        return "Linux"
    for fact, system in (("says_windows", "Windows"), ("says_macos", "Darwin"), ("says_linux", "Linux")):
        if fact in facts:
            return system
    lines = {
        "Windows": {hit.text for hit in facts.hits if hit.name == "windows" or _DRIVE.search(hit.text)},
        "Darwin": {hit.text for hit in facts.hits if hit.name == "macos" or _MAC_HOME.search(hit.text)},
        "Linux": {hit.text for hit in facts.hits if hit.name == "linux" or _SHARED_OBJECT.search(hit.text)},
    }
    if lines["Windows"] or facts.lines_of("linux") or facts.needs.cuda:  # then the Mac is only the client
        del lines["Darwin"]
    likeliest = max(lines, key=lambda system: len(lines[system]))
    return likeliest if lines[likeliest] else None


def _places(facts: LogFacts, system: str | None) -> tuple[Place, ...]:
    host = facts.machine.host if facts.machine else None
    holds: dict[Place, bool] = {
        "Kubernetes": "kubernetes" in facts,
        "Windows": system == "Windows",
        "macOS": system == "Darwin",
        "WSL": "wsl" in facts or bool(host and host.wsl),
        "container": "container" in facts or bool(host and host.container),
    }
    return tuple(place for place, is_so in holds.items() if is_so)


def _interpreter(facts: LogFacts, system: str | None) -> tuple[str, bool]:
    """Return the Python that the log's paths belong to, and whether it is a portable bundle's."""
    lines = [hit.text.replace("\\\\", "\\") for hit in facts.lines_of("python") if not _TEMPORARY.search(hit.text)]
    if bundles := [match[1] for line in lines if (match := _EMBEDDED.search(line))]:
        folder = max(bundles, key=len)
        return (f"{folder}\\python.exe" if "\\" in folder else f".\\{folder}\\python.exe"), True
    if "portable" in facts:
        return ".\\python_embeded\\python.exe", True
    for line in lines:
        if system == "Windows" and (match := _WINDOWS_PREFIX.search(line)):
            is_venv = re.search(r"(?:\\\.?env|venv\w*)$", match[1], re.IGNORECASE) and "conda" not in facts
            return match[1] + ("\\Scripts\\python.exe" if is_venv else "\\python.exe"), False
        match = _POSIX_PREFIX.search(line)
        if system != "Windows" and match and not re.match(r"/usr\b|/nix/|.*/\.local$", match[1]):
            return f"{match[1]}/bin/python", False
    return "python", False


def _framework(facts: LogFacts, application: Application | None) -> str | None:
    if application:
        return application.framework
    used = [name for name in FRAMEWORKS if f"uses_{name}" in facts]
    return next(iter(used or [name for name in FRAMEWORKS if facts.get(name)]), None)


def _vendor(facts: LogFacts, system: str | None) -> tuple[Vendor | None, Hit | None]:
    """Return the make of the GPU if that is not NVIDIA, and the line that shows it."""
    if "card" in facts or "driver" in facts or "nvidia" in facts:
        return None, None
    if system == "Darwin":
        return "Apple", next(iter(facts.lines_of("says_macos", "macos", "path")), None)
    for hit in facts.hits:
        row = signatures().get(hit.name)
        if vendor := row.vendor if row else _VENDORS.get(hit.name):
            return vendor, hit
    return None, None
