"""What a log has shown of its machine, and what is left to say when no cause was recognised."""

from ongpu.frameworks import FRAMEWORKS
from ongpu.logs.cause import Cause
from ongpu.logs.facts import LogFacts
from ongpu.logs.reader import Reader, vendor_advice
from ongpu.logs.scan import Hit

_SHOWN = ("card", "capability", "driver", "ceiling", "cuda", "toolkit", *FRAMEWORKS)
_MOST_FAILURES = 3


def line(hit: Hit) -> str:
    return f"{hit.source} line {hit.line}: {hit.text}".lstrip()


def known(facts: LogFacts, reader: Reader) -> dict[str, str]:
    """Return the JSON key `facts`."""
    values = {name: facts.get(name) for name in _SHOWN}
    values |= {"system": reader.system, "vendor": reader.vendor, "python": reader.python_version}
    values["application"] = reader.application.title if reader.application else None
    return {name: value for name, value in values.items() if value}


def context(facts: LogFacts, reader: Reader) -> list[str]:
    """Return the same for a person."""
    capability, driver, ceiling = facts.get("capability"), facts.get("driver"), facts.get("ceiling")
    system = "macOS" if reader.system == "Darwin" else reader.system
    python = f"Python {reader.python_version}" if reader.python_version else None
    rows: dict[str, list[str | None]] = {
        "From": [
            reader.application.title if reader.application else None,
            *dict.fromkeys([system, *reader.places]),
            python,
            "portable bundle" if reader.portable else None,
        ],
        "GPU": [facts.get("card") or reader.vendor, capability and f"capability {capability}"],
        "Driver": [driver, ceiling and f"runs CUDA up to {ceiling}"],
        "Builds": [f"{one.title} {facts.get(name)}" for name, one in FRAMEWORKS.items() if facts.get(name)],
        "Toolkit": [facts.get("toolkit")],
    }
    return [f"{label}: {', '.join(filter(None, parts))}" for label, parts in rows.items() if any(parts)]


def without_a_cause(causes: list[Cause], facts: LogFacts, reader: Reader) -> tuple[list[str], list[str]]:
    """Return what is unknown and what is in order, for a log in which no error was recognised."""
    failures = [f"{cause.summary} ({line(cause.hits[0])})" for cause in causes if not cause.code]
    works = facts.working_gpu or facts.shown.get("gpu_works")
    passed = [f"The log shows a working GPU ({line(works)})"] if works and not failures and not reader.vendor else []
    if passed and facts.working_gpu and "exception" not in facts and "failure" not in facts:
        return [], passed
    failures += [f"the log fails at {line(hit)}" for hit in _decisive(causes, facts)]
    if reader.vendor:
        seen = f" ({line(reader.vendor_line)})" if reader.vendor_line else ""
        failures.append(f"the GPU is from {reader.vendor}{seen}. {vendor_advice(reader.vendor, facts)}")
    nothing = "no set-up problem was recognised in this log"
    if not facts.machine and not reader.vendor:
        nothing += "; `ongpu doctor` examines the machine itself"
    return [*failures, nothing], passed


def _decisive(causes: list[Cause], facts: LogFacts) -> list[Hit]:
    """Return the first and the last of the lines that report a failure, but for those that a cause shows already."""
    shown = {hit.text for cause in causes for hit in cause.hits}
    lines = [hit for hit in facts.lines_of("exception", "failure") if not hit.text.startswith("Traceback")]
    distinct = list({hit.text: hit for hit in lines if hit.text not in shown}.values())
    del distinct[1 : 1 - _MOST_FAILURES]
    return distinct
