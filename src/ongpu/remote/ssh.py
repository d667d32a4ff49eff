"""The system's ssh, so that the user's configuration, keys, jump hosts and host-key checks all apply."""

import contextlib
import re
import shutil
from collections.abc import Sequence

from ongpu.model.errors import InputError
from ongpu.remote.transport import Tell, through

# What OpenSSH itself refuses from 9.6 on. An older one would hand it to a ProxyCommand's shell.
# Brackets hold only an IPv6 address; `[gpu]` is a heading in an inventory.
_NOT_A_NAME = re.compile(r"""^-|@-|^$|^\[[^:]*$|[\s\x00-\x1f\x7f'`"$;&<>|(){},]""")


def require_name(host: str) -> str:
    if _NOT_A_NAME.search(host):
        raise InputError(f"`{host}` is not a host name", "Give it as to ssh: gpu-1, me@gpu-1 or ssh://gpu-1:2222.")
    return host


class Ssh:
    """`options` are more arguments for ssh, and outrank ours. Only an `interactive` one may ask for a password."""

    def __init__(self, host: str, options: Sequence[str] = (), interactive: bool = False) -> None:
        self.host, self._options, self._interactive = require_name(host), list(options), interactive

    def argv(self, command: Sequence[str]) -> list[str]:
        """Return the local argument list that runs `command` there, word for word."""
        # A user's settings for logging in by hand, a terminal or a command of its own, would spoil the bytes.
        ours = ["-T", "-o", "RemoteCommand=none"]
        if not self._interactive:
            ours += ["-o", "BatchMode=yes"]
        return ["ssh", *self._options, *ours, "--", self.host, shell_line(command)]

    def start(self, command: Sequence[str], feed: bytes, tell: Tell) -> contextlib.AbstractContextManager[object]:
        program, *arguments = self.argv(command)
        arguments[:0] = ["-o", "ClearAllForwardings=yes"]  # or logins side by side would fight over the user's ports
        # Windows would take its own ssh before the one on PATH.
        return through([shutil.which(program) or program, *arguments], feed, tell, self._interactive)


def shell_line(command: Sequence[str]) -> str:
    """Return one line that any login shell (sh, bash, zsh, csh or fish) reads as this argument list."""
    line = " ".join(map(quoted, command))
    if "\n" not in line and "\\" not in line:
        return line
    # csh ends a command at a newline even inside quotes, and Git for Windows' ssh halves a pair of backslashes.
    # So those, and what would need a backslash, travel as printf's escapes.
    escaped = re.sub(r"[\n\\'\"!]", lambda match: f"\\0{ord(match[0]):03o}", line)
    return f"""sh -c 'eval "exec $(printf %b "$1")"' sh '{escaped}'"""


def quoted(word: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9_./:+-]+", word):
        return word
    # Inside quotes, fish still reads backslashes, and csh exclamation marks.
    return "'" + re.sub(r"['\\!]", lambda match: f"'\\{match[0]}'", word) + "'"
