"""Which of a journal's moves can be reversed, when an installer may have changed the environment since.

Only ongpu writes in a journal's folder. So the files there tell which moves have happened, and with that what each
path in the environment should hold. A distribution that should not be there was installed by someone else.
"""

import os
from pathlib import Path
from typing import NamedTuple

from ongpu.install.local import long_path
from ongpu.install.records import differing, listed_files, metadata_folders, name_of, owned_files

# In a .dist-info folder. An installer needs the first to remove a distribution, and the second to count on it.
MARKS = ("RECORD", "METADATA")


def exists(path: Path) -> bool:
    return os.path.lexists(long_path(path))


class Move(NamedTuple):
    path: Path  # in the environment
    stored: Path  # in the journal's folder
    outward: bool

    @property
    def has_happened(self) -> bool:
        return exists(self.stored) == self.outward


class Reversal(NamedTuple):
    installed_since: list[str]  # the distributions of the fix that someone else has installed since
    kept: set[str]  # the paths that belong to distributions which stay
    obsolete: set[str]  # those of old releases that must not come back


def is_record(path: Path) -> bool:
    """Return whether this is the list of an installed distribution's files. A vendored one's is not."""
    return path.name == "RECORD" and path.parent.suffix == ".dist-info" and path.parent.parent.name == "site-packages"


def plan_reversal(moves: list[Move]) -> Reversal:
    """Return what an undo must leave alone. Without later installs, that is nothing."""
    records = [move for move in moves if is_record(move.path)]
    touched = {name_of(move.path.parent) for move in records}
    folders = metadata_folders({move.path.parent.parent for move in records})
    installed = [folder for folder in folders if all((folder / name).exists() for name in MARKS)]
    expected = _expected_paths([move for move in moves if move.path.name in MARKS])
    foreign = [
        folder
        for folder in installed
        if name_of(folder) in touched and not expected.issuperset(folder / name for name in MARKS)
    ]
    displaced = {str(move.path) for move in moves if move.outward}
    others = {path for folder in installed if name_of(folder) not in touched for path in owned_files(folder)}
    if not foreign:
        return Reversal([], others - displaced, set())
    # That installer saw the fix's whole distributions too, and may have built on them.
    taken = {name_of(folder) for folder in foreign}
    staying = foreign + [folder for folder in installed if name_of(folder) in touched - taken]
    kept = {path: file for folder in staying for path, file in owned_files(folder).items()}
    present = {name_of(folder) for folder in staying}
    obsolete, wanted = set[str](), set(others)
    for move in records:
        if not move.outward:
            continue
        old = listed_files(long_path(move.stored), move.path.parent.parent)  # empty if it was never moved
        if name_of(move.path.parent) in present or differing(old, kept):
            obsolete.update(old, (path for path in displaced if path.startswith(f"{move.path.parent}{os.sep}")))
        else:
            wanted.update(old)
    return Reversal(sorted(taken), kept.keys() | (others - displaced), obsolete - wanted)


def brought_records(moves: list[Move]) -> list[Path]:
    """Return the record of each distribution that was moved in."""
    return [move.path for move in moves if not move.outward and move.has_happened and is_record(move.path)]


def reinstalled_files(moves: list[Move], kept: set[str]) -> list[Path]:
    """Return the files that an installer has added since, when it installed a release of the fix once more."""
    brought = brought_records(moves)
    known = kept | {str(move.path) for move in moves}
    owned = [path for record in brought if str(record) not in kept for path in owned_files(record.parent)]
    return [Path(path) for path in owned if path not in known and os.path.isfile(path)]


def lost_files(moves: list[Move]) -> list[Path]:
    """Return the files that were moved out, and are neither in the journal's folder nor back in their place."""
    first = {move.path: move for move in reversed(moves)}
    lost, refilled = [], set[Path]()
    for move in reversed(moves):
        if not move.outward:
            if move.has_happened:
                refilled.add(move.path)
        elif not move.has_happened and (move.path in refilled or (first[move.path] is move and not exists(move.path))):
            lost.append(move.path)
    return lost[::-1]


def _expected_paths(moves: list[Move]) -> set[Path]:
    """Return the paths that hold a file, if only these moves have touched them."""
    holds_file: dict[Path, bool] = {}
    for move in moves:
        holds_file.setdefault(move.path, move.outward)
        if move.has_happened:
            holds_file[move.path] = not move.outward
    return {path for path, holds in holds_file.items() if holds}
