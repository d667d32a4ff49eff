"""What each format's reader tells of a lock file."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from ongpu.model.locks import LockContents, LockEntry, LockPlatform
from ongpu.model.projects import Project

FORMATS = "`--lock` takes uv.lock, pylock.toml, poetry.lock, pixi.lock or pinned requirements."


class LockFile(ABC):
    """A file that has been read. Its methods raise InputError, or what a value of the wrong type makes Python raise."""

    kind: str  # its format, for a report
    install_command = ""  # takes the options in `choices`
    lock_command: Sequence[str] = ()  # locks the project again
    lists_everything = True  # False if an installer adds the dependencies that it leaves out
    about_cpu_builds: Sequence[str] = ()  # evidence for why it took a CPU build from conda

    def __init__(self, path: Path) -> None:
        self.path = path
        self.requires_python = ""  # a specifier
        self.stated_python: str | None = None  # the version that it was made for, if it says
        self.choices: Mapping[str, str] = {}  # its extras, groups and environments, each with the installer's option
        self._contents: dict[tuple[object, ...], LockContents] = {}

    def contents(self, platform: LockPlatform, chosen: Sequence[str]) -> LockContents:
        """Return `entries` by name. It reads each install once."""
        key = (platform, *chosen)
        if key not in self._contents:
            entries = self.entries(platform, chosen)
            msgspec.convert([entry[:4] for entry in entries], list[tuple[str, ...]])  # a number there is damage
            self._contents[key] = LockContents(platform, {entry.name: entry for entry in entries})
        return self._contents[key]

    @abstractmethod
    def entries(self, platform: LockPlatform, chosen: Sequence[str]) -> list[LockEntry]:
        """Return what an install with these choices gives the interpreter."""

    def platforms(self, chosen: Sequence[str]) -> list[LockPlatform] | None:
        """Return the only interpreters that it serves, or None if its markers decide."""
        return None

    def serves(self, platform: LockPlatform) -> bool:
        """Return False if it declares the environments that it was resolved for, and this is none of them."""
        return True

    def project(self, chosen: Sequence[str]) -> Project | None:
        """Return the project whose manifest lies beside it."""
        return None
