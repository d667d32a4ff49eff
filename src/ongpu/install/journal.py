"""Changes to an environment as renames that are written down first, so that any prefix of them can be undone.

Nothing is edited in place or deleted: uv and conda share files between environments by hard link.
"""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from ongpu import files
from ongpu.files import names
from ongpu.install import local
from ongpu.install.in_use import require_unused
from ongpu.install.local import long_path, remove_tree
from ongpu.install.project_files import EditedFiles, FileEdit, ProjectRecord
from ongpu.install.records import name_of
from ongpu.install.reversal import (
    MARKS,
    Move,
    brought_records,
    exists,
    lost_files,
    plan_reversal,
    reinstalled_files,
)
from ongpu.model.errors import InputError
from ongpu.model.snapshot import JOURNAL, OWN_FOLDER

VERSION = 2
_WITHOUT_PROJECT = 1  # which is all that version 2 adds, so releases that know only 1 can still undo such a fix


class JournalRecord(msgspec.Struct):
    version: int
    finished: bool = False
    steps: list[str] = []
    moves: list[tuple[str, str]] = []  # from and to, relative to the environment
    project: ProjectRecord | msgspec.UnsetType = msgspec.UNSET


class _JournalHeader(msgspec.Struct):
    version: int


class Journal:
    """One fix. Its folder holds the record, what waits to be moved in, and what was moved out."""

    def __init__(self, prefix: Path, folder: Path, record: JournalRecord) -> None:
        self.prefix, self.folder, self.record = prefix, folder, record
        self.stage = folder / "new"

    @classmethod
    def begin(cls, prefix: Path, steps: list[str]) -> "Journal":
        # The process id keeps a killed fix's installer, which may still be writing, out of this one's folder.
        number = max((_number(name) for name in _folders(prefix)), default=0) + 1
        folder = prefix / OWN_FOLDER / f"fix-{number}-{os.getpid()}"
        journal = cls(prefix, folder, JournalRecord(_WITHOUT_PROJECT, steps=steps))
        journal.stage.mkdir(parents=True)
        return journal

    @classmethod
    def all(cls, prefix: Path) -> list["Journal"]:
        """Return the journals, oldest first. A folder without a record is from a fix that moved nothing."""
        return [
            cls(prefix, prefix / OWN_FOLDER / name, _read(prefix / OWN_FOLDER / name / JOURNAL))
            for name in _folders(prefix)
        ]

    @property
    def moves(self) -> list[Move]:
        """Return the recorded moves, in order."""
        has_one_lib = os.path.realpath(self.prefix / "lib64") == os.path.realpath(self.prefix / "lib")

        def place(path: str) -> Path:
            """Return one spelling for each file. An installer may have reached lib through the link lib64."""
            if has_one_lib and path.startswith("lib64/"):
                return self.prefix / "lib" / path.removeprefix("lib64/")
            if path.startswith("lib\\"):  # as Python before 3.11 spells it on Windows
                return self.prefix / "Lib" / path.removeprefix("lib\\")
            return self.prefix / path

        moves, staged = [], set[str]()
        for number, (source, destination) in reversed(list(enumerate(self.record.moves))):
            if (self.prefix / destination).is_relative_to(self.folder):
                moves.append(Move(place(source), self.prefix / destination, outward=True))
                continue
            # Older releases used one stage several times, and each move needs a place of its own to go back to.
            stored = self.folder / f"restaged-{number}" if source in staged else self.prefix / source
            staged.add(source)
            moves.append(Move(place(destination), stored, outward=False))
        return moves[::-1]

    @property
    def edited_files(self) -> EditedFiles:
        return EditedFiles(self.folder, self.record.project.files_of(self.prefix) if self.record.project else [])

    def edit_project(self, edits: list[FileEdit], install_command: str) -> None:
        project = ProjectRecord.of(self.prefix, [edit.path for edit in edits], install_command)
        EditedFiles(self.folder, project.files_of(self.prefix)).keep(edits)
        self.record.version = VERSION
        self.record.project = project
        self._save()
        self.edited_files.write()

    def move_out(self, paths: Iterable[Path]) -> None:
        """Metadata goes first and comes last, so that after a kill no installer takes half a package for whole."""
        kept = self.folder / f"old-{len(self.record.moves)}"
        present = sorted(filter(exists, dict.fromkeys(paths)), key=_metadata_rank, reverse=True)
        require_unused(present)
        self._move([(path, kept / path.relative_to(self.prefix)) for path in present])

    def move_in(self) -> None:
        """Everything in the stage goes to the same place in the environment. A new stage takes its place."""
        staged, top = [], long_path(self.stage)
        for folder, children, file_names in os.walk(top):
            links = [name for name in children if os.path.islink(os.path.join(folder, name))]
            staged += [
                self.stage / Path(folder, name).relative_to(top) for name in file_names + links if name != ".lock"
            ]
        moves = [(path, self.prefix / path.relative_to(self.stage)) for path in sorted(staged, key=_metadata_rank)]
        self.move_out(destination for _, destination in moves)
        self._move(moves)
        self.stage = self.folder / f"new-{len(self.record.moves)}"

    def finish(self) -> None:
        self.record.finished = True
        if self.record.moves or self.record.project:
            self._save()
        else:
            self.discard()

    def undo(self) -> list[str]:
        """Return the distributions that were installed since, and stay. Safe to repeat, and to interrupt."""
        moves = self.moves
        reversal = plan_reversal(moves)
        if self.record.finished:
            self.record.finished = False
            self._save()
        self.edited_files.restore()
        own = [move for move in moves if str(move.path) not in reversal.kept]
        _remove_bytecode(move.path for move in own if not move.outward and move.has_happened)
        extra = [path for path in reinstalled_files(moves, reversal.kept) if path.is_relative_to(self.prefix)]
        for path in extra:
            long_path(path).unlink(missing_ok=True)
        for move in reversed(own):
            if move.outward and str(move.path) in reversal.obsolete:
                long_path(move.path).unlink(missing_ok=True)
            elif move.has_happened:
                _reverse(move)
        self._prune([*extra, *(move.path for move in moves)])
        self.discard()
        return reversal.installed_since

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.undo()
            raise

    def discard(self) -> None:
        (self.folder / JOURNAL).unlink(missing_ok=True)
        remove_tree(self.folder)
        with contextlib.suppress(OSError):
            self.folder.parent.rmdir()

    def require_unused(self) -> None:
        """Raise InUseError if a running program holds a file that an undo would take away."""
        require_unused(move.path for move in self.moves if not move.outward and move.has_happened)

    def replaced_since(self) -> list[str]:
        """Return the distributions of this fix that something else has installed, removed or replaced."""
        moves = self.moves
        gone = [name_of(path.parent) for path in brought_records(moves) if not path.exists()]
        return list(dict.fromkeys([*gone, *plan_reversal(moves).installed_since]))

    def lost_backups(self) -> list[Path]:
        """Return the files that an undo would have to put back, and that are no longer in this folder."""
        moves = self.moves
        if of_project := self.edited_files.lost_backups():
            return of_project
        lost = lost_files(moves)
        if lost and plan_reversal(moves).installed_since:  # that installer removed old files itself
            return []
        return [path.relative_to(self.prefix) for path in lost]

    def has_lost_record(self) -> bool:
        """Return whether its folder keeps replaced files, with no record of the moves."""
        kept = (path for path in long_path(self.folder).glob("old-*/**/*") if not path.is_dir())
        return not self.record.moves and any(kept)

    def _move(self, moves: list[tuple[Path, Path]]) -> None:
        self.record.moves += [(str(a.relative_to(self.prefix)), str(b.relative_to(self.prefix))) for a, b in moves]
        self._save()
        for source, destination in moves:
            _rename(source, destination)
        self._prune(source for source, _ in moves)

    def _prune(self, vacated: Iterable[Path]) -> None:
        """Remove the folders that are left empty. One would still import, as a namespace package."""
        folders = {
            parent
            for path in {path.parent for path in vacated}
            for parent in (path, *path.parents)
            if self.prefix in parent.parents
        }
        for folder in sorted(folders, key=lambda path: -len(path.parts)):
            in_journal = folder.is_relative_to(self.folder)
            if not in_journal and folder.name != "site-packages" and set(names(long_path(folder))) <= {"__pycache__"}:
                remove_tree(folder)

    def _save(self) -> None:
        files.replace(self.folder / JOURNAL, msgspec.json.encode(self.record), durable=True)


@contextlib.contextmanager
def locked(prefix: Path) -> Iterator[None]:
    """The lock leaves no file, and ends with the process."""
    with local.locked(prefix) as is_ours:
        if not is_ours:
            raise InputError(f"another ongpu is changing `{prefix}`", "Wait for it to end.")
        yield


def _metadata_rank(path: Path) -> int:
    if not any(part.endswith(".dist-info") for part in path.parts):
        return 0
    return 2 + MARKS.index(path.name) if path.name in MARKS else 1


def _reverse(move: Move) -> None:
    if move.outward:
        if not exists(move.path):
            _rename(move.stored, move.path)
    elif exists(move.path):
        _rename(move.path, move.stored)
    else:  # someone deleted it, and a second try must not take the restored file for it
        long_path(move.stored).parent.mkdir(parents=True, exist_ok=True)
        long_path(move.stored).touch()


def _remove_bytecode(files: Iterable[Path]) -> None:
    """Remove what Python has compiled from these files. Python 2 would go on importing it."""
    modules = defaultdict[Path, set[str]](set)
    for file in files:
        if file.suffix == ".py":
            modules[long_path(file.parent)].add(file.stem)
    for folder, stems in modules.items():
        for place in (folder, folder / "__pycache__"):
            for name in names(place):
                if name.endswith((".pyc", ".pyo")) and name.partition(".")[0] in stems:
                    (place / name).unlink()
        with contextlib.suppress(OSError):
            (folder / "__pycache__").rmdir()


def _rename(source: Path, destination: Path) -> None:
    long_path(destination).parent.mkdir(parents=True, exist_ok=True)
    os.rename(long_path(source), long_path(destination))


def _number(name: str) -> int:
    return int(name.split("-")[1])


def _folders(prefix: Path) -> list[str]:
    return sorted(
        (name for name in names(prefix / OWN_FOLDER) if name.startswith("fix-") and name.split("-")[1].isdigit()),
        key=_number,
    )


def _read(path: Path) -> JournalRecord:
    try:
        data = path.read_bytes()
        if (version := msgspec.json.decode(data, type=_JournalHeader).version) > VERSION:
            raise InputError(
                f"`{path}` is a version {version} journal, and this ongpu reads up to {VERSION}", "Upgrade ongpu."
            )
        record = msgspec.json.decode(data, type=JournalRecord)
    except FileNotFoundError:
        return JournalRecord(_WITHOUT_PROJECT)
    except (OSError, msgspec.MsgspecError) as error:
        raise InputError(
            f"the journal `{path}` cannot be read: {error}", "The replaced files are still in the folders beside it."
        ) from None
    if any(Path(part).anchor or ".." in Path(part).parts for move in record.moves for part in move):
        raise InputError(f"the journal `{path}` is damaged: it names files outside the environment")
    return record
