"""The result of `verify` for the terminal."""

from msgspec import Struct

from ongpu.model.findings import Report
from ongpu.model.paths import basename, dirname
from ongpu.render.text import paragraphs, plain, report_text


class _TrialFiles(Struct):
    framework: str
    loaded: list[str]


class _TrialKeys(Struct):
    trials: list[_TrialFiles] = []


def verify_text(report: Report) -> str:
    """Return the report, and the libraries that each framework loaded. The report may be a host's."""
    loaded = {trial.framework: trial.loaded for trial in report.read_keys(_TrialKeys).trials if trial.loaded}
    blocks, shown = [], set[str]()
    for name, paths in loaded.items():  # a library of a framework loads all that the framework does
        if new := [path for path in paths if path not in shown]:
            blocks.append(_loaded_text(name if new == paths else f"{name}, besides some of the above", new))
        shown.update(paths)
    return paragraphs(report_text(report), *blocks)


def _loaded_text(framework: str, paths: list[str]) -> str:
    by_folder: dict[str, list[str]] = {}
    for path in paths:
        by_folder.setdefault(dirname(path), []).append(basename(path))
    lines = [f"Loaded by {framework}", *(f"  {folder}: {' '.join(names)}" for folder, names in by_folder.items())]
    return "\n".join(map(plain, lines))
