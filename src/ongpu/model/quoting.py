"""The words of a command, as the reader's shell takes them: a POSIX shell, or PowerShell and cmd alike."""

import re
import shlex
from collections.abc import Sequence

from ongpu.model.paths import WINDOWS_START, is_windows_path

_PLAIN_ON_WINDOWS = re.compile(r"[\w+=:./\\~-]+")
# All three shells leave these alone between double quotes. cmd knows no other quotes.
_SAFE_IN_DOUBLE_QUOTES = re.compile(r"[\w '+=:,./<>~*\[\]-]+")


def quoted(words: Sequence[str], for_windows: bool = False) -> list[str]:
    """Return the words with the quotes that they need. One that names cmd, or a path on Windows, is for Windows too."""
    if for_windows or any(map(is_windows_path, words)) or list(words[:1]) == ["cmd"]:
        return [_windows_program(words[0]), *map(_windows_word, words[1:])]
    return list(map(_posix_word, words))


def quoted_lines(words: Sequence[str]) -> list[list[str]]:
    """Return the lines to type for a command.

    No one line starts a program with a space in its path in both PowerShell and cmd: a venv's python.exe misreads a
    quote after the drive. It is started from its own folder.
    """
    folder, _, program = words[0].rpartition("\\")
    if not is_windows_path(words[0]) or " " not in folder:
        return [quoted(words)]
    return [["pushd", _windows_word(folder)], [f".\\{program}", *map(_windows_word, words[1:])], ["popd"]]


def _posix_word(word: str) -> str:
    if word.startswith("~/"):  # the home folder of a shared snapshot, which the shell expands only outside quotes
        return "~/" + shlex.quote(word[2:])
    if shlex.quote(word) != word and _SAFE_IN_DOUBLE_QUOTES.fullmatch(word):
        return f'"{word}"'
    return shlex.quote(word)


def _windows_program(path: str) -> str:
    """Return the first word, with any quote after the drive. PowerShell does not run a word that starts with one."""
    drive = WINDOWS_START.match(path)
    return drive[0] + _windows_word(path[drive.end() :]) if drive else _windows_word(path)


def _windows_word(word: str) -> str:
    if _PLAIN_ON_WINDOWS.fullmatch(word):
        return word
    # No spelling of these suits both shells. This one is right in PowerShell, and does no harm in cmd.
    escaped = re.sub("[`$\u201c-\u201e]", r"`\g<0>", word).replace('"', '""')
    # A program takes a backslash before the closing quote for an escape.
    return '"' + re.sub(r"\\+$", r"\g<0>\g<0>", escaped) + '"'
