"""What a build's command line tells: its Python, and the packages that it is about."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ongpu.files import read
from ongpu.model.names import normal
from ongpu.model.paths import is_python

# As in NAME[EXTRA]==1.0, or NAME-1.0.tar.gz.
_NAME_AND_VERSION = re.compile(r"([A-Za-z]\w*(?:-[A-Za-z]\w*)*)(?:\[[^]]*\])?(?:(?: *[=<]=+ *|-)(\d[\d.]*))?")
_PROJECT_NAME = re.compile(r"""^name\s*=\s*["']([\w.-]+)""", re.MULTILINE)


def interpreter_of(command: Sequence[str]) -> str | None:
    """Return the Python that a command names by its path, if any."""
    folder, program = os.path.split(command[0])
    program = program.removesuffix(".exe")
    if folder and is_python(command[0]):
        return command[0]
    if folder and re.fullmatch(r"pip[\d.]*", program):
        if os.path.basename(folder) == "Scripts":  # on Windows, only a venv has its Python beside pip
            return os.path.dirname(folder) or "."
        return os.path.join(folder, program.replace("pip", "python"))
    if program in ("uv", "pip"):
        for word, following in zip(command, [*command[1:], ""], strict=True):
            value = following if word in ("--python", "-p") else word.partition("--python=")[2]
            if os.sep in value:
                return value
    return None


def named_packages(command: Sequence[str]) -> dict[str, str]:
    """Return each word that may be a package's name, in the command, its requirements files and its projects.

    Each has the version that is named with it, or "".
    """
    texts = list(command)
    for word in command[1:]:
        path = word.rpartition("=")[2].partition("[")[0]
        if path.endswith((".txt", ".in")):
            texts.append(re.sub(r"(^|\s)#.*", "", read(path)))
        elif path:
            texts += _PROJECT_NAME.findall(read(Path(path, "pyproject.toml")))[:1]
    packages: dict[str, str] = {}
    for name, version in _NAME_AND_VERSION.findall(" ".join(texts)):
        packages[normal(name)] = version or packages.get(normal(name), "")
    return packages
