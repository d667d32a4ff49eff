"""Work out an interpreter's layout from its files, as CPython's getpath and site.py would.

Code that runs at start-up is left out: `import` lines in .pth files, and sitecustomize.
"""

import os
import re
from pathlib import Path

from ongpu.model.errors import InputError
from ongpu.model.versions import numbers, short
from ongpu.targets.base import PythonLayout, Target
from ongpu.targets.venv import venv_settings

_LIBRARY_NAME = re.compile(r"python(\d\.\d+)t?")


def stored_layout(target: Target, python: Path) -> PythonLayout:
    venv = _venv_settings(target, python)
    stdlib = _standard_library(target, python, venv or {})
    if not stdlib:
        raise InputError(f"`{python}` has no standard library beside it, so it is not a Python that can start")
    base = stdlib.parent.parent
    prefix = base if venv is None else python.parent.parent
    sites = []
    if venv is not None:
        sites += _site_folders(target, prefix, stdlib, in_venv=True)
    if venv is None or venv.get("include-system-site-packages", "true").lower() == "true":
        if not target.variables.get("PYTHONNOUSERSITE"):
            user_base = target.variables.get("PYTHONUSERBASE") or target.expand_user("~/.local")
            sites.append(os.path.join(user_base, "lib", stdlib.name, "site-packages"))
        sites += _site_folders(target, base, stdlib, in_venv=venv is not None)
    paths = [os.path.normpath(target.absolute(entry)) for entry in target.entries_of("PYTHONPATH")]
    for site in filter(target.is_dir, sites):
        paths += [site, *target.pth_folders(site)]
    version = _version(target, stdlib, venv or {})
    return PythonLayout(str(python), version, str(prefix), list(dict.fromkeys(paths)), sites)


def _venv_settings(target: Target, python: Path) -> dict[str, str] | None:
    """Return what pyvenv.cfg says, or None outside a virtual environment."""
    for folder in (python.parent, python.parent.parent):
        if target.is_file(folder / "pyvenv.cfg"):
            return venv_settings(target, folder)
    return None


def _standard_library(target: Target, python: Path, venv: dict[str, str]) -> Path | None:
    """Return the nearest lib/pythonX.Y above the real interpreter that holds os.py."""
    real = Path(target.real_path(python))
    named = _LIBRARY_NAME.match(real.name)
    release = named[1] if named else short(_venv_version(venv))
    prefixes = [Path(home) for home in target.entries_of("PYTHONHOME")[:1]]
    prefixes += [*real.parents, *Path(venv.get("home", "/")).parents]
    for folder in (prefix / lib for prefix in prefixes for lib in ("lib", "lib64")):
        # conda links python3.1 to python3.11, and the free-threaded build has a folder of its own.
        names = [name for name, is_folder in target.children(folder).items() if is_folder]
        for name in sorted(names, key=lambda name: (name != real.name, name)):
            match = _LIBRARY_NAME.fullmatch(name)
            if match and release in ("", match[1]) and target.is_file(folder / name / "os.py"):
                return folder / name
    return None


def _site_folders(target: Target, prefix: Path, stdlib: Path, in_venv: bool) -> list[str]:
    """Return `site.getsitepackages` for one prefix. Debian's Python has its own."""
    libs = dict.fromkeys([stdlib.parent.name, "lib"])
    if "dist-packages" not in target.read(stdlib / "site.py"):
        return [str(prefix / lib / stdlib.name / "site-packages") for lib in libs]
    folders = [f"local/lib/{stdlib.name}/dist-packages", "lib/python3/dist-packages"]
    folders += [f"{lib}/{stdlib.name}/dist-packages" for lib in libs]
    if in_venv:
        folders.insert(0, f"lib/{stdlib.name}/site-packages")
    return [str(prefix / folder) for folder in folders]


def _version(target: Target, stdlib: Path, venv: dict[str, str]) -> str:
    """Return the version from the headers, else from pyvenv.cfg, else only the X.Y of the folder's name."""
    for name in (stdlib.name, f"{stdlib.name}m"):
        header = target.read(stdlib.parent.parent / "include" / name / "patchlevel.h")
        if match := re.search(r'#define PY_VERSION\s+"(\d+\.\d+\.\d+)', header):
            return match[1]
    stated = _venv_version(venv)
    return short(stated, 3) if numbers(stated) else short(stdlib.name.removeprefix("python"))


def _venv_version(venv: dict[str, str]) -> str:
    return venv.get("version") or venv.get("version_info", "")  # uv and virtualenv write the second
