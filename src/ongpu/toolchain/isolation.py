"""Whether an installer builds apart from the environment, and so against another PyTorch than the installed one."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ongpu.checks.describe import extension_hosts
from ongpu.model.names import normal, required_name
from ongpu.model.snapshot import Environment
from ongpu.probe.projects import nearest_project
from ongpu.probe.projects.settings import Settings, read_toml, strings, table
from ongpu.targets import this_machine

_SYNCING = {"add", "sync", "run"}  # uv's commands that build a project's dependencies


def is_isolated(command: Sequence[str], variables: Mapping[str, str]) -> bool:
    """Return whether the command is an installer's that builds apart from the environment's own packages."""
    words = " ".join(command).split()  # with those of `sh -c`
    if any(re.match(r"--no-(build-)?isolation", word) or word.endswith("setup.py") for word in words):
        return False
    if _names(command, "uv"):
        settings = table(_pyproject(_uv_root()), "tool", "uv")
        is_off = variables.get("UV_NO_BUILD_ISOLATION", "").lower() in ("1", "true", "yes", "on")
        return not (is_off or settings.get("no-build-isolation") or settings.get("no-build-isolation-package"))
    return _names(command, r"pip[\d.]*|build")


def isolation_warnings(command: Sequence[str], environment: Environment) -> list[str]:
    """Return a warning for each folder that this isolated command would compile against a framework of its own."""
    warnings = []
    is_sync = _names(command, "uv") and bool(_SYNCING.intersection(command))
    folders = [Path(word.partition("[")[0]) for word in command[1:] if os.path.isdir(word.partition("[")[0])]
    augmented = table(_pyproject(_uv_root()), "tool", "uv", "extra-build-dependencies") if is_sync else {}
    for folder in [*folders, *(_path_dependencies() if is_sync else [])]:
        pyproject = _pyproject(folder)
        name = normal(str(table(pyproject, "project").get("name") or folder.resolve().name))
        if name in map(normal, augmented):
            continue
        required = set(map(required_name, strings(table(pyproject, "build-system").get("requires"))))
        for host in extension_hosts(environment):
            if host.distribution in required:
                remedy = "add `--no-build-isolation`"
                if is_sync:
                    remedy = f'put `no-build-isolation-package = ["{name}"]` under [tool.uv] in pyproject.toml'
                warnings.append(f"{name} will be built against a {host.title} of its own, not {host.label}; {remedy}")
    return list(dict.fromkeys(warnings))


def _names(command: Sequence[str], program: str) -> bool:
    """Return whether a word of the command is a program that matches this pattern."""
    return any(re.fullmatch(rf"({program})(\.exe)?", os.path.basename(word)) for word in " ".join(command).split())


def _pyproject(folder: Path) -> Settings:
    return read_toml(this_machine(), folder / "pyproject.toml")


def _uv_root() -> Path:
    project = nearest_project(this_machine())
    return project.root if project and project.manager == "uv" else Path()


def _path_dependencies() -> list[Path]:
    """Return the folders of the uv project here: its own, its members', and those of its `path` sources."""
    root, project = _uv_root(), nearest_project(this_machine())
    members = [manifest.parent for manifest in project.members] if project else []
    sources = table(_pyproject(root), "tool", "uv", "sources")
    paths = strings([table(sources, name).get("path") for name in sources])
    return [root, *members, *(root / path for path in paths)]
