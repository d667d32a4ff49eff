"""Make the environment of a plan. A kill at any point leaves it marked as unfinished, and the next setup goes on."""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ongpu import child, files
from ongpu.files import names, read
from ongpu.install import engines
from ongpu.install.contents import Contents, PackageChanges, changes, files_of
from ongpu.install.in_use import require_unused
from ongpu.install.journal import Journal
from ongpu.install.local import remove_tree
from ongpu.install.request import requirement_name
from ongpu.install.resolution import toolkit_folder
from ongpu.install.setup_plan import OWN_PYTHON, SetupPlan
from ongpu.model.errors import InputError, InstallError
from ongpu.model.snapshot import OWN_FOLDER, SETUP_UNFINISHED
from ongpu.model.versions import short
from ongpu.probe.interpreter import probe_interpreter

if TYPE_CHECKING:
    from rattler import RepoDataRecord

    from ongpu.install.resolver import Resolution

# A Python that ongpu brought to a host is cut down and lives in a cache, so no environment may rest on it.
_BROUGHT = Path(sys.prefix) == Path(__file__).parents[2] / "python"
_MARK = f"{OWN_FOLDER}/made-by-setup"  # empty until the interpreter is whole
_UNFINISHED = f"{OWN_FOLDER}/{SETUP_UNFINISHED}"
_DISCARDED = f"{OWN_FOLDER}/discarded"


class Installation(NamedTuple):
    """All that setup will do to one folder."""

    plan: SetupPlan
    packages: "Resolution | None"  # None if uv cannot resolve them, so that the environment's own pip installs them
    wheels: PackageChanges
    interpreter: "list[RepoDataRecord]"  # from conda-forge; none for a venv, or if it is there
    toolkit: "list[RepoDataRecord]"

    @property
    def conda(self) -> list[str]:
        return [f"{record.name.normalized}={record.version}" for record in [*self.interpreter, *self.toolkit]]

    @property
    def sizes(self) -> dict[str, int | None]:
        """Return the bytes of each download, or None where the index does not tell."""
        records = {record.file_name: record.size for record in [*self.interpreter, *self.toolkit]}
        return records | {package.name: package.size for package in self.wheels.fetch}


def existing_python(prefix: Path) -> str | None:
    """Return the Python of an environment that setup made before. Anyone else's folder is refused."""
    is_taken = names(prefix) not in ([], [OWN_FOLDER]) or (prefix.exists() and not prefix.is_dir())
    if is_taken and not (prefix / _MARK).exists():
        hint = f"Name a new folder with `--env`, or fix that one with `ongpu fix --python {prefix}`."
        raise InputError(f"`{prefix}` exists, and ongpu did not make it", hint)
    return short(probe_interpreter(prefix).version) if is_made(prefix) else None


def is_made(prefix: Path) -> bool:
    return bool(read(prefix / _MARK)) and python_in(prefix).exists()


def python_in(prefix: Path) -> Path:
    """Return the interpreter of an environment that setup has made, with `venv` or from conda-forge."""
    if sys.platform != "win32":
        return prefix / "bin/python"
    return prefix / ("Scripts/python.exe" if (prefix / "pyvenv.cfg").exists() else "python.exe")


def contents_of(prefix: Path) -> Contents:
    return Contents.of(python_in(prefix), prefix) if is_made(prefix) else Contents()


def installation(plan: SetupPlan, packages: "Resolution | None", contents: Contents, prefix: Path) -> Installation:
    """Return the plan as changes to that folder, with conda-forge's part resolved too."""
    interpreter = []
    if not is_made(prefix) and (plan.python != OWN_PYTHON or _BROUGHT):
        # uv brings pip, but cannot serve the oldest Pythons.
        interpreter = engines.conda_solve([f"python={plan.python}", *([] if packages else ["pip"])])
    toolkit = engines.conda_solve(plan.parts.conda, alone=True) if plan.parts.conda else []
    if toolkit and all(_is_installed(record, prefix / toolkit_folder(toolkit)) for record in toolkit):
        toolkit = []
    return Installation(plan, packages, changes(contents, packages or {}), interpreter, toolkit)


def take_back_interrupted(prefix: Path) -> None:
    """Put back what a killed setup or fix had begun to move, so that every installed package is whole."""
    for journal in reversed(Journal.all(prefix)):
        if not journal.record.finished and not journal.has_lost_record():
            journal.undo()
        elif journal.record.finished and not journal.record.steps:  # setup's own
            discard(journal)
    remove_tree(prefix / _DISCARDED)
    files.remove_drafts(prefix / _MARK)


def discard(journal: Journal) -> None:
    """Delete a journal, since setup offers no undo. It is renamed first, so that a kill leaves no half of one."""
    discarded = journal.prefix / _DISCARDED
    remove_tree(discarded)
    with contextlib.suppress(FileNotFoundError):
        journal.folder.rename(discarded)
    remove_tree(discarded)


def begin(prefix: Path) -> None:
    (prefix / OWN_FOLDER).mkdir(exist_ok=True)
    (prefix / _UNFINISHED).touch()
    (prefix / _MARK).touch()


def is_finished(prefix: Path) -> bool:
    return is_made(prefix) and not (prefix / _UNFINISHED).exists()


def finish(prefix: Path) -> None:
    (prefix / _UNFINISHED).unlink()


def create(wanted: Installation, prefix: Path) -> Path:
    """Make the environment unless it is there, install the packages or none of them, and return its interpreter."""
    if not is_made(prefix):
        _make_interpreter(wanted, prefix)
    python, leaving = python_in(prefix), files_of(wanted.wheels.leaving, prefix)
    require_unused(leaving)  # before the download
    if wanted.packages is None:
        code, output = child.attached([python, "-m", "pip", "install", *wanted.plan.parts.wheels])
        if code:
            raise InstallError("pip install failed", output)
    journal = Journal.begin(prefix, [])
    with journal.undone_on_error():
        _fetch(wanted, python, journal.stage)
        journal.move_out(leaving)
        journal.move_in()
    discard(journal)
    return python


def _make_interpreter(wanted: Installation, prefix: Path) -> None:
    if not read(prefix / _MARK):  # the installers would trust what a killed one left
        for folder in ("bin", "lib", "Scripts", "Library", "conda-meta"):
            remove_tree(prefix / folder)
        for file in ("lib64", "pyvenv.cfg"):
            (prefix / file).unlink(missing_ok=True)
    if wanted.interpreter:
        engines.conda_install(wanted.interpreter, prefix)
    else:
        engines.create_venv(prefix)
    files.replace(prefix / _MARK, wanted.plan.python.encode(), durable=True)


def _fetch(wanted: Installation, python: Path, stage: Path) -> None:
    from ongpu.install.resolver import PackageResolver

    plan = wanted.plan
    if wanted.wheels.fetch:
        hashes = hashes_in(plan.parts.wheels)
        lines = [" ".join([package.line, *hashes.get(package.name, [])]) for package in wanted.wheels.fetch]
        PackageResolver(plan.python, plan.parts.wheels, plan.parts.index, str(python)).install_exactly(lines, stage)
    if wanted.toolkit:
        engines.conda_install(wanted.toolkit, stage / toolkit_folder(wanted.toolkit))


def hashes_in(lines: Sequence[str]) -> dict[str, list[str]]:
    """Return the `--hash` options of each package that has any. A wheel's path begins with its package's name."""
    found: dict[str, list[str]] = {}
    for line in lines:
        written, separator, rest = line.partition(" --hash")
        if not separator:
            continue
        if written.endswith(".whl") and "@" not in written.partition("/")[0]:
            written = Path(written).name.partition("-")[0]
        name = requirement_name(written)
        if not name:
            raise InputError(f"the hash of `{written}` cannot be checked", "Write that line as `NAME @ ADDRESS`.")
        found.setdefault(name, []).append(f"--hash{rest}")
    return found


def _is_installed(record: "RepoDataRecord", folder: Path) -> bool:
    return (folder / f"conda-meta/{record.name.normalized}-{record.version}-{record.build}.json").exists()
