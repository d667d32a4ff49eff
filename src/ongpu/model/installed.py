"""Installed distributions, as the package probe hands them to the framework modules, and what hid others."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from ongpu.model.words import listed


class RecordedFile(msgspec.Struct, frozen=True):
    digest: str
    size: int | None


class Obstacle(NamedTuple):
    """Why a path could not be examined, although it may well be there."""

    path: str
    culprit: str  # the path itself, the folder above it that may not be entered, or a mount point
    cause: str  # continues a sentence about the culprit
    dead: bool = False  # the culprit is a mount that does not answer

    def hides(self, folder: Path) -> bool:
        """Return whether it is this folder or lies on the way to it."""
        return folder.is_relative_to(self.culprit) or (self.dead and folder.is_relative_to(self.path))

    @property
    def reason(self) -> str:
        return reasons([self])[self.culprit]


def reasons(obstacles: Iterable[Obstacle]) -> dict[str, str]:
    """Return a sentence for each culprit."""
    sentences: dict[str, str] = {}
    behind: dict[str, list[str]] = {}
    for obstacle in obstacles:
        sentences.setdefault(obstacle.culprit, f"{obstacle.culprit} {obstacle.cause}")
        if obstacle.dead:
            behind.setdefault(obstacle.culprit, []).append(obstacle.path)
    for mount, paths in behind.items():
        known = set(paths)
        tops = [path for path in paths if known.isdisjoint(map(str, Path(path).parents))]
        sentences[mount] = f"the mount at {mount} does not answer, so {listed(tops, 6)} could not be examined"
    return sentences


class Distribution(NamedTuple):
    name: str  # normalised
    version: str
    location: Path  # the folder on sys.path
    requires: list[str]
    files: dict[str, RecordedFile]  # its shared objects and top-level __init__.py files, relative to `location`
    unread: Sequence[Obstacle] = ()  # in its metadata
    cuda: str | None = None  # the oldest that its conda package depends on
    metadata: Path | None = None  # its .dist-info or .egg-info

    @property
    def modules(self) -> list[str]:
        """Return the top-level modules that hold its binaries."""
        tops = (
            name.removeprefix(f"{self.location.as_posix()}/").partition("/")[0].partition(".")[0] for name in self.files
        )
        return list(dict.fromkeys([self.name.replace("-", "_"), *filter(str.isidentifier, tops)]))

    @property
    def folders(self) -> list[str]:
        return [str(self.location / folder) for folder in dict.fromkeys(name.rpartition("/")[0] for name in self.files)]
