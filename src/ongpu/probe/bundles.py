"""The Python that an application brings or makes for itself: ComfyUI's, Stable Diffusion WebUI's, any portable one."""

import re
from pathlib import Path

from ongpu.model.paths import is_path_file
from ongpu.probe.prefixes import python_in
from ongpu.targets import Target

# By the names in its own folder.
_APPLICATIONS = {"ComfyUI": {"main.py", "comfy"}, "Stable Diffusion WebUI": {"launch.py", "webui.py"}}
_MOST_LEVELS = 4  # as from ComfyUI/custom_nodes/NODE/FOLDER
_WIDEST = 100  # a folder with more entries is no bundle


def application_in(target: Target, folder: Path) -> str | None:
    """Return the title of the application whose folder this is."""
    names = set(target.names(folder))
    return next((title for title, marks in _APPLICATIONS.items() if marks <= names), None)


def is_portable(target: Target, prefix: Path) -> bool:
    """Return whether this is Windows' embedded Python."""
    return any(map(is_path_file, target.names(prefix)))


def bundled_python(target: Target, folder: Path) -> tuple[Path, str] | None:
    """Return the prefix that the bundle or the application in or above this folder starts, and the reason."""
    if prefix := _portable_in(target, folder):
        return prefix, "the portable Python in this folder"
    for home in [folder, *folder.parents][:_MOST_LEVELS]:
        if not (title := application_in(target, home)):
            continue
        prefix = _portable_in(target, home.parent) or home / _venv_name(target, home)
        return (prefix, f"that of {title} in {home}") if python_in(prefix, target) else None
    return None


def _portable_in(target: Target, folder: Path) -> Path | None:
    """Return an embedded Python in a folder, such as python_embeded or system/python."""
    names = target.names(folder)
    if len(names) > _WIDEST:
        return None
    prefixes = [folder / name for name in names if name.lower().startswith(("python", "runtime"))]
    prefixes.append(folder / "system/python")
    with_python = (prefix for prefix in prefixes if target.is_file(prefix / "python.exe"))
    return next((prefix for prefix in with_python if is_portable(target, prefix)), None)


def _venv_name(target: Target, home: Path) -> str:
    """Return the folder of the application's virtual environment. WebUI's users can name another."""
    named = re.search(r'^set "?VENV_DIR="?([^"\r\n]+)', target.read(home / "webui-user.bat"), re.I | re.MULTILINE)
    return named[1].strip().removeprefix("%~dp0") if named else "venv"
