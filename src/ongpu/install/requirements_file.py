"""Read a requirements file or a project's file into lines, by pip's rules for comments, options and includes."""

import os
import platform
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from charset_normalizer import from_bytes

from ongpu.install.credentials import VARIABLE
from ongpu.install.manifests import conda, pyproject
from ongpu.install.manifests.lines import CUDA, LEFT_OUT, PYTHON, option
from ongpu.model.errors import InputError
from ongpu.model.locks import LockPlatform

LARGEST_FILE = 4 << 20
_SHORT_OPTIONS = {"-r": "--requirement", "-c": "--constraint", "-f": "--find-links", "-i": "--index-url"}
_WITH_VALUE = (
    *_SHORT_OPTIONS.values(), "--extra-index-url", "--trusted-host", "--no-binary", "--only-binary", "--use-feature",
    "--all-releases", "--only-final", PYTHON, CUDA, LEFT_OUT,
)  # fmt: skip
_FLAGS = ("--no-index", "--pre", "--prefer-binary", "--require-hashes")


def planned_platform(system: str = "Linux", machine: str | None = None, python: str | None = None) -> LockPlatform:
    """Return the interpreter that a file is read for. What is not given is as in ongpu's own."""
    if not machine:
        machine = platform.machine() if platform.system() == "Linux" else "x86_64"
    return LockPlatform(system, machine, python or platform.python_version())


def lines_of(
    file: Path, including: tuple[Path, ...] = (), planned: LockPlatform | None = None
) -> Iterator[tuple[str, str]]:
    """Yield each line with its place, as a prefix for messages. The lines of an included file stand in for its `-r`.

    Each option gets a line of its own, under its long name, but for `-c` and `-e`.
    """
    if file.resolve() in including:
        raise InputError(f"`{file}` includes itself")
    for line, place in _placed_lines(file, planned or planned_platform()):
        if not line.startswith("-") or line.startswith(("-e", "--editable")):
            # A variable in an address may be a secret, and is left for the installer.
            yield line if "@" in line or "://" in line else _expanded(line), place
            continue
        for name, value in _options(line, place):
            beside = file.parent / _expanded(value)
            if name in (PYTHON, CUDA, LEFT_OUT):
                yield option(name, value), place
            elif name == "--requirement" and "://" not in value:
                yield from lines_of(beside, (*including, file.resolve()), planned)
            elif name == "--constraint":
                yield f"-c {value if '://' in value else beside.resolve()}", place
            elif name == "--find-links" and "://" not in value and os.path.exists(beside):
                yield f"--find-links {beside.resolve().as_uri()}", place
            else:
                yield f"{name} {value}".strip(), place


def _placed_lines(file: Path, planned: LockPlatform) -> Iterator[tuple[str, str]]:
    text = _text_of(file)
    if file.suffix.lower() == ".toml":
        yield from ((line, f"{file}: ") for line in pyproject.project_lines(file, text, planned))
    elif file.suffix.lower() in (".yml", ".yaml"):
        for line in conda.environment_lines(file, text):
            # conda runs pip in the file's own folder.
            if path := re.fullmatch(r"(-e +|--editable[ =])?(\.\S*)", line):
                line = f"{path[1] or ''}{(file.parent / path[2]).resolve()}"
            yield line, f"{file}: "
    else:
        yield from ((line, f"{file}, line {number}: ") for number, line in _joined_lines(text))


def _options(line: str, place: str) -> Iterator[tuple[str, str]]:
    """Yield the long name and the value of each option in a line."""
    try:
        words = iter(shlex.split(line))
    except ValueError as error:
        raise InputError(f"{place}`{line}` cannot be read: {error}") from None
    for word in words:
        if word[:2] in _SHORT_OPTIONS:
            name, value = _SHORT_OPTIONS[word[:2]], word[2:].removeprefix("=")
        else:
            name, _, value = word.partition("=")
        if name in _FLAGS:
            yield name, ""
        elif name in _WITH_VALUE:
            given = value or next(words, None)
            if given is None:
                raise InputError(f"{place}`{word}` needs a value")
            yield name, given
        elif word.startswith("-"):
            raise InputError(f"{place}`{name}` is not an option of a requirements file")
        else:  # pip passes over it in silence
            yield LEFT_OUT, f"{place}`{word}` follows an option, so pip ignores it"


def _expanded(text: str) -> str:
    return VARIABLE.sub(lambda match: os.environ.get(match[1]) or match[0], text)


def constraint_file(line: str) -> Path | None:
    """Return the local file that a line from `lines_of` names for its constraints."""
    if line.startswith("-c ") and "://" not in line:
        return Path(line.removeprefix("-c "))
    return None


def constraint_lines(lines: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Return the lines of every constraints file that these lines name, and of those that they name in turn."""
    found: list[tuple[str, str]] = []
    read: set[Path] = set()
    pending = list(lines)
    while pending:
        file = constraint_file(pending.pop()[0])
        if file and file not in read:
            read.add(file)
            own = list(lines_of(file))
            found += own
            pending += own
    return found


def _text_of(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            data = stream.read(LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"cannot read `{file}`: {error.strerror}") from None
    text = from_bytes(data).best() if len(data) <= LARGEST_FILE else None
    if text is None:
        raise InputError(f"`{file}` is not a requirements file: it is binary, or over {LARGEST_FILE >> 20} MiB")
    return str(text).removeprefix("\ufeff")


def _joined_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line that is not empty, without its comment and with its continuations, and its last number."""
    pieces: list[str] = []
    # The empty line at the end closes a last line that ends in a backslash.
    for number, raw in enumerate([*text.splitlines(), ""], 1):
        is_comment = raw.lstrip().startswith("#")
        if not is_comment:
            pieces.append(raw.rstrip().removesuffix("\\"))
        if is_comment or not raw.rstrip().endswith("\\"):
            if words := re.sub(r"(^|\s)#.*", "", "".join(pieces)).split():
                yield number, " ".join(words)
            pieces = []
