"""A fix's edits of a project's files. They lie outside the environment, so the journal keeps copies of both sides."""

from pathlib import Path
from typing import NamedTuple

import msgspec

from ongpu import files
from ongpu.model.errors import InstallError


class FileEdit(NamedTuple):
    path: Path
    before: bytes
    after: bytes


class ProjectRecord(msgspec.Struct):
    """The project's part of a journal."""

    prefix: str  # where the environment was
    place: str | None  # the same, relative to the project's folder; None if it lay outside
    paths: list[str]  # relative to that folder where they and the environment lie in it, else absolute
    install_command: str
    conda_packages: list[str]  # in the environment at the time, which only the manager can put back

    @classmethod
    def of(cls, prefix: Path, paths: list[Path], install_command: str) -> "ProjectRecord":
        """Return the record for these edited files, whose paths hold no links."""
        prefix = prefix.resolve()
        root = next((folder for folder in prefix.parents if any(path.parent == folder for path in paths)), None)
        place = str(prefix.relative_to(root)) if root else None
        stored = [str(path.relative_to(root) if root and path.is_relative_to(root) else path) for path in paths]
        return cls(str(prefix), place, stored, install_command, conda_packages(prefix))

    def files_of(self, prefix: Path) -> list[Path | None]:
        """Return where each file is for the environment that is now at `prefix`; None if it is another one's.

        A project may have been copied or moved with its environment, and an environment without its project.
        """
        prefix, root = prefix.resolve(), None
        place = Path(self.place or "").parts
        if place and prefix.parts[-len(place) :] == place:
            root = prefix.parents[len(place) - 1]
        found: list[Path | None] = []
        for path in map(Path, self.paths):
            if path.is_absolute():
                found.append(path if str(prefix) == self.prefix else None)
            else:
                found.append(root / path if root else None)
        return found


class EditedFiles:
    """The edits of one journal, whose folder holds the copies."""

    def __init__(self, folder: Path, paths: list[Path | None]) -> None:
        self._copies = {
            path: (folder / f"project/{number}.before", folder / f"project/{number}.after")
            for number, path in enumerate(paths)
            if path
        }

    def keep(self, edits: list[FileEdit]) -> None:
        """Store the copies. Raises InstallError if a file is no longer the one that was edited."""
        for edit in edits:
            if _content(edit.path) != edit.before:
                raise InstallError(f"`{edit.path}` was changed after the plan was made")
            before, after = self._copies[edit.path]
            before.parent.mkdir(exist_ok=True)
            files.replace(before, edit.before, durable=True)
            files.replace(after, edit.after, durable=True)

    def write(self) -> None:
        for path, (_, after) in self._copies.items():
            files.replace(path, after.read_bytes(), durable=True)

    def restore(self) -> None:
        """Put back each file that still has the fix's content. Safe to repeat, and to interrupt."""
        for path, (before, after) in self._copies.items():
            if _content(path) == after.read_bytes():
                files.replace(path, before.read_bytes(), durable=True)
            files.remove_drafts(path)

    def changed_since(self) -> dict[Path, Path]:
        """Return each file that someone else has edited or deleted, with the copy from before the fix."""
        return {
            path: before
            for path, (before, after) in self._copies.items()
            if _content(path) not in (before.read_bytes(), after.read_bytes())
        }

    def lost_backups(self) -> list[Path]:
        return [path for path, copies in self._copies.items() if not all(copy.exists() for copy in copies)]


def conda_packages(prefix: Path) -> list[str]:
    """Return the name, version and build of each."""
    return sorted(name.removesuffix(".json") for name in files.names(prefix / "conda-meta") if name.endswith(".json"))


def _content(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
