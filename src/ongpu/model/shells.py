"""The commands of a remedy, as they are written for an environment: for a terminal, or as lines of a Dockerfile."""

import shlex
from collections.abc import Sequence

from ongpu.model.snapshot import Environment

Commands = list[list[str]]
# The words that install a system's package, and the option that keeps the program from asking first.
_INSTALLERS = {
    "apt-get": ("install", "-y"),
    "dnf": ("install", "-y"),
    "zypper": ("install", "-y"),
    "pacman": ("-S", "--noconfirm"),
}


class Shell:
    """Commands for a person to type."""

    for_each_start = " in each shell that starts Python"  # continues advice to set a variable

    def __init__(self, environment: Environment) -> None:
        self._environment = environment

    def run(self, *words: str) -> Commands:
        return [list(words)]

    def run_as_root(self, *words: str) -> Commands:
        return self.run(*self._environment.conventions.as_root, *words)

    def set_variable(self, name: str, value: str) -> Commands:
        """Return the command for a POSIX shell."""
        return [["export", f"{name}={value}"]]

    def unset_variable(self, name: str) -> Commands:
        """Return no command on Windows, where PowerShell and cmd share none."""
        return [] if self._environment.system == "Windows" else [["unset", name]]

    def pip(self, verb: str, *arguments: str) -> Commands:
        """Return a command for pip, or for uv in an environment without it."""
        environment = self._environment
        if not environment.has_pip:
            return self.run("uv", "pip", verb, "--python", environment.python, *arguments)
        if environment.portable:  # without -s, the user's own packages would count as installed
            return self.run(environment.python, "-s", "-m", "pip", verb, *arguments)
        return self.run(environment.python, "-m", "pip", verb, *arguments)

    def conda_install(self, specification: str) -> Commands:
        """Return no command for an environment that is not installed, such as that of a lock file."""
        prefix = self._environment.prefix
        return self.run("conda", "install", "-p", prefix, "-c", "conda-forge", specification) if prefix else []

    def system_install(self, program: str, packages: Sequence[str]) -> Commands:
        return self.run_as_root(program, _INSTALLERS[program][0], *packages)

    def setup(self, *names: str) -> Commands:
        """Return the command that makes a new environment with these packages."""
        return [["ongpu", "setup", *names]]


class DockerfileShell(Shell):
    """Lines for the end of an image's Dockerfile, which run as root and cannot be asked anything."""

    for_each_start = ""

    def run(self, *words: str) -> Commands:
        return [["RUN", *words]]

    def run_as_root(self, *words: str) -> Commands:
        return self.run(*words)

    def set_variable(self, name: str, value: str) -> Commands:
        return [["ENV", f"{name}={value}"]]

    def unset_variable(self, name: str) -> Commands:
        return self.set_variable(name, "")

    def pip(self, verb: str, *arguments: str) -> Commands:
        options = ["--break-system-packages"] if self._environment.managed else []
        if verb == "install":  # the downloads would stay in the layer
            options.append("--no-cache-dir")
        return super().pip(verb, *arguments, *options)

    def conda_install(self, specification: str) -> Commands:
        return self.run("conda", "install", "-y", "-p", self._environment.prefix, "-c", "conda-forge", specification)

    def system_install(self, program: str, packages: Sequence[str]) -> Commands:
        command = [program, *_INSTALLERS[program], *packages]
        if program == "apt-get":  # images come without its lists
            return self.run("sh", "-c", f"apt-get update && {shlex.join(command)}")
        return self.run(*command)

    def setup(self, *names: str) -> Commands:
        """Return the command that writes a whole new Dockerfile. It is run outside the image."""
        return [["ongpu", "setup", *names, "--emit", "dockerfile"]]


def shell_of(environment: Environment) -> Shell:
    return DockerfileShell(environment) if environment.image else Shell(environment)
