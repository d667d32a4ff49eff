"""Where a distribution came from, if not from an index: its direct_url.json, as PEP 610 has it."""

import re
from pathlib import PureWindowsPath
from urllib.parse import unquote

import msgspec


class _Repository(msgspec.Struct):
    vcs: str
    commit_id: str


class _Folder(msgspec.Struct):
    editable: bool = False


class Origin(msgspec.Struct):
    url: str
    subdirectory: str = ""
    vcs_info: _Repository | None = None
    dir_info: _Folder | None = None

    @property
    def path(self) -> str | None:
        """Return the path in a `file:` URL, which may name a drive or a server's share."""
        if not self.url.startswith("file://"):
            return None
        path = unquote(self.url.removeprefix("file://"))
        if re.match(r"/[A-Za-z]:/", path):
            return str(PureWindowsPath(path[1:]))
        return path if path.startswith("/") else str(PureWindowsPath(f"//{path}"))

    @property
    def is_editable(self) -> bool:
        return bool(self.dir_info and self.dir_info.editable)

    @property
    def address(self) -> str:
        """Return the URL from which an installer gets the same files again."""
        url = f"{self.vcs_info.vcs}+{self.url}@{self.vcs_info.commit_id}" if self.vcs_info else self.url
        return f"{url}#subdirectory={self.subdirectory}" if self.subdirectory else url


def read_origin(text: str) -> Origin | None:
    """Return the origin, or None if the text is empty or damaged."""
    try:
        return msgspec.json.decode(text, type=Origin)
    except msgspec.MsgspecError:
        return None
