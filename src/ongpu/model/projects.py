"""What an interpreter can belong to: a project that a manager keeps, or a Jupyter kernel."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

Manager = Literal["uv", "poetry", "pixi", "conda"]
AS_ASKED = "as asked"  # starts the reason for each interpreter that the user named
KERNEL_MARK = "kernel:"  # before a name in place of an interpreter, so that --kernel goes wherever --python does


class Project(NamedTuple):
    """A project, with one of its environments."""

    manager: Manager
    manifest: Path  # pyproject.toml, pixi.toml or environment.yml; in a uv workspace, the root's
    lock: Path | None  # it need not exist; conda has none
    prefix: Path | None  # None if the environment is not made yet
    environment: str = ""  # its name, for pixi and conda
    members: tuple[Path, ...] = ()  # the other manifests of a uv workspace
    siblings: tuple[Path, ...] = ()  # the project's other environments

    @property
    def root(self) -> Path:
        return self.manifest.parent

    @property
    def prefixes(self) -> list[Path]:
        return [self.prefix, *self.siblings] if self.prefix else list(self.siblings)

    @property
    def manager_title(self) -> str:
        return "Poetry" if self.manager == "poetry" else self.manager

    @property
    def title(self) -> str:
        return f"the {self.manager_title} project in {self.root}"

    @property
    def environment_title(self) -> str:
        title = f"environment {self.environment} of {self.title}" if self.environment else f"of {self.title}"
        if self.siblings:
            title += f", which also has {', '.join(prefix.name for prefix in self.siblings)}"
        return title

    @property
    def install_command(self) -> str:
        """Return the command that makes the environment."""
        if self.manager == "conda":
            return f"conda env create -f {self.manifest.name}"
        return "uv sync" if self.manager == "uv" else f"{self.manager} install"

    @property
    def sync_command(self) -> str:
        """Return the command that brings the environment back to what the project says."""
        return f"conda env update -f {self.manifest.name}" if self.manager == "conda" else self.install_command

    @property
    def installer_mark(self) -> str | None:
        """Return what a wheel's INSTALLER file must say, if the manager installs again whatever another has signed."""
        return "uv-pixi" if self.manager == "pixi" else None


class KernelPython(str):
    """The path of a kernel's interpreter. It passes for any other path, and remembers where it came from."""

    kernel = ""
    caveat = ""  # what of the kernel's start could not be followed

    @property
    def reason(self) -> str:
        reason = f"{AS_ASKED}: Jupyter kernel {self.kernel}"
        return f"{reason}; {self.caveat}" if self.caveat else reason


def kernel_named_in(reason: str) -> str | None:
    """Return the kernel in a `KernelPython.reason`, which is all that a snapshot keeps of it."""
    match = re.match(rf"{AS_ASKED}: Jupyter kernel ([^;]+)", reason)
    return match[1] if match else None
