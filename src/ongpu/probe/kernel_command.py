"""Follow a kernel's command to its interpreter, through the wrappers that people put in front. Nothing is run."""

import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from ongpu.model.paths import is_python
from ongpu.probe.prefixes import python_in
from ongpu.probe.projects import conda
from ongpu.probe.runners import CONDAS, RUNNERS, runner_python
from ongpu.targets import Target
from ongpu.targets.paths import basename, dirname, join

_SHELLS = ("sh", "bash", "zsh", "dash")
_HARMLESS = ("set", "echo", "cd", "umask", "ulimit", "true")  # they bear on neither Python nor its libraries
_OPENERS, _CLOSERS = ("if", "case", "for", "while"), ("fi", "esac", "done")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?([-+])([^{}]*(?:\{\w+\}[^{}]*)?))?\}")
_LONGEST_SCRIPT = 1 << 16
_MOST_SCRIPTS = 16


class KernelStart:
    """The start of one kernel. It gathers the variables that are set on the way."""

    def __init__(self, target: Target, variables: Mapping[str, str]) -> None:
        self.variables = dict(variables)
        self.unfollowed: list[str] = []  # commands whose effect only running them would tell
        self._target = target
        self._activated = False
        self._scripts = 0

    def python_of(self, words: list[str]) -> str | None:
        """Return the interpreter that a command starts, or None if it starts none or that cannot be told."""
        words = self._after_assignments(words)
        if not words:
            return None
        name, rest = basename(words[0]), words[1:]
        if is_python(name) and rest[:2] == ["-m", "nb_conda_kernels.runner"] and len(rest) > 4:
            self._activate(Path(rest[3]))  # after conda's own folder come the environment and the command
            return self.python_of(rest[4:])
        if is_python(name):
            # `module load` and its like put another Python on PATH.
            is_known = dirname(words[0]) or self._activated or not self.unfollowed
            return self._program(words[0]) if is_known else None
        if name in RUNNERS and "run" in rest:
            python = runner_python(self._target, words)
            return str(python) if python else None
        if name in _SHELLS:
            return self._in_shell(rest)
        if name in ("source", ".", *CONDAS) and rest:
            return self._sourced(words)
        if name in _HARMLESS:
            return None
        return self._in_program(words)

    def _after_assignments(self, words: list[str]) -> list[str]:
        for position, word in enumerate(words):
            if _ASSIGNMENT.match(word):
                name, _, value = word.partition("=")
                if "$(" in value or "`" in value:
                    self.unfollowed.append(f"{name}=")
                    return []
                self.variables[name] = value
            elif basename(word) not in ("env", "exec", "export", "nice", "nohup"):
                return words[position:]
        return []

    def _in_shell(self, arguments: list[str]) -> str | None:
        for position, word in enumerate(arguments):
            if re.fullmatch(r"-[a-z]*c[a-z]*", word):  # the command follows, then $0 and its arguments
                return self._in_script("".join(arguments[position + 1 : position + 2]), arguments[position + 3 :])
            if not word.startswith("-"):
                return self._in_script(self._script(word), arguments[position + 1 :])
        return None

    def _in_program(self, words: list[str]) -> str | None:
        """Return the interpreter behind a script, such as `ipython` or a cluster's wrapper."""
        text = self._script(self._program(words[0]) or "")
        first = text.partition("\n")[0][2:].split() if text.startswith("#!") else []
        if any(map(is_python, first)):
            return self.python_of(first)
        if any(basename(word) in _SHELLS for word in first):
            return self._in_script(text, words[1:])
        self.unfollowed.append(basename(words[0]))
        return None

    def _in_script(self, text: str, arguments: list[str]) -> str | None:
        """Return the last interpreter that a shell script starts. Earlier ones only prepare for the kernel."""
        self._scripts += 1
        if self._scripts > _MOST_SCRIPTS:
            return None
        python, depth = None, 0
        for words in _commands(text):
            if words[0] in _OPENERS:
                self.unfollowed.append(words[0])
                depth += 1
            elif words[0] in _CLOSERS:
                depth -= 1
            elif not depth:
                expanded = [part for word in words for part in self._expanded(word, arguments)]
                python = self.python_of(expanded) or python
        return python

    def _sourced(self, words: list[str]) -> str | None:
        """Follow `source FILE` or `conda activate NAME`. Return the interpreter that the file starts, if any."""
        file, named = words[1], next(iter(words[2:]), None)
        if basename(file) == "activate" and named:
            prefix = Path(named) if "/" in named else conda.named_prefix(self._target, named)
            self._activate(prefix)
        elif basename(file) == "activate" and "/" in file:
            self._activate(Path(dirname(dirname(file))))
        elif basename(file) not in ("conda.sh", "mamba.sh"):  # those only define the `conda` command
            if text := self._script(file):
                return self._in_script(text, words[2:])
            self.unfollowed.append(basename(words[0]))
        return None

    def _activate(self, prefix: Path | None) -> None:
        self._activated = bool(prefix and python_in(prefix, self._target))
        if prefix and self._activated:
            self.variables["PATH"] = f"{prefix / 'bin'}:{self._value('PATH')}"
        else:
            self.unfollowed.append("activate")

    def _expanded(self, word: str, arguments: list[str]) -> list[str]:
        if word in ("$@", "${@}", "$*"):
            return arguments

        def value(match: re.Match[str]) -> str:
            present = self._value(match[1] or match[2])
            if match[3] == "+":
                return _VARIABLE.sub(value, match[4]) if present else ""
            return present or _VARIABLE.sub(value, match[4] or "")

        word = re.sub(r"(^|[=:])~(?=/)", r"\1${HOME}", word)
        return [_VARIABLE.sub(value, word)]

    def _value(self, name: str) -> str:
        return self.variables.get(name, self._target.variables.get(name, ""))

    def _program(self, name: str) -> str | None:
        if dirname(name):
            return self._target.absolute(name)
        if "PATH" not in self.variables:
            return self._target.which(name)
        paths = (join(folder, name) for folder in self._value("PATH").split(":") if folder)
        return next(filter(self._target.is_executable, paths), None)

    def _script(self, path: str) -> str:
        size = self._target.size(path) if path else None
        return self._target.read(path) if size and size <= _LONGEST_SCRIPT else ""


def _commands(script: str) -> Iterator[list[str]]:
    """Yield the words of each simple command. A line that does not stand by itself is one unknown command."""
    for line in script.replace("\\\n", " ").replace("\0", "").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|")
        lexer.whitespace_split = True
        try:
            words = list(lexer)
        except ValueError:
            words = line.split()[:1]
        command: list[str] = []
        for word in [*words, ";"]:
            if word not in (";", "&&", "||", "|", "&"):
                command.append(word)
            elif command:
                yield command
                command = []
