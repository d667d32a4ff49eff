"""Jupyter's kernels: where their kernel.json files lie, and what each would start.

The folders are those of `jupyter_core.paths.jupyter_path`. Jupyter's own environment counts among them, and ongpu is
not in it, so every environment that Jupyter may be started from here is searched.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from string import Template
from typing import NamedTuple

import msgspec

from ongpu.model.errors import InputError
from ongpu.model.paths import is_python
from ongpu.model.projects import KernelPython
from ongpu.model.words import listed
from ongpu.probe.kernel_command import KernelStart
from ongpu.probe.prefixes import python_in
from ongpu.probe.projects import nearest_project
from ongpu.probe.projects.settings import user_folder
from ongpu.targets import Target
from ongpu.targets.paths import dirname

_PROGRAMS = ("bin/jupyter", "Scripts/jupyter.exe")
_HINT = "Run `import sys; print(sys.executable)` in a notebook, and give that to --python."


class JupyterKernel(NamedTuple):
    python: KernelPython
    variables: Mapping[str, str]  # those that it sets


class _KernelSpec(msgspec.Struct):
    argv: list[str]
    language: str = "python"
    env: dict[str, str] = {}


def find_kernel(target: Target, name: str) -> JupyterKernel:
    """Return the kernel of this name. Raises InputError if there is none, or if its Python cannot be told."""
    with target.bounded():
        folders = _kernel_folders(target)
        if name.lower() not in folders:
            hint = f"The kernels here: {listed(sorted(folders))}." if folders else f"No kernel is installed. {_HINT}"
            raise InputError(f"there is no Jupyter kernel called `{name}`", hint)
        return _kernel(target, folders[name.lower()])


def usable_kernels(target: Target) -> list[JupyterKernel]:
    """Return the kernels whose Python can be told."""
    kernels = []
    with target.bounded():
        for folder in _kernel_folders(target).values():
            with suppress(InputError):
                kernels.append(_kernel(target, folder))
    return kernels


def _kernel(target: Target, folder: Path) -> JupyterKernel:
    name, file = folder.name.lower(), folder / "kernel.json"
    try:
        spec = msgspec.json.decode(target.read(file), type=_KernelSpec)
    except msgspec.DecodeError as error:
        raise InputError(f"`{file}` cannot be read: {error}") from None
    if not spec.language.lower().startswith("python"):
        raise InputError(f"the kernel `{name}` runs {spec.language}, not Python")
    variables = {key: Template(value).safe_substitute(target.variables) for key, value in spec.env.items()}
    if any(not key or "=" in key or "\0" in key + value for key, value in variables.items()):
        raise InputError(f"`{file}` sets a variable that no program can have")
    argv = [word.replace("{resource_dir}", str(folder)) for word in spec.argv]
    if argv and is_python(argv[0]) and not dirname(argv[0]):  # Jupyter puts its own interpreter in place of that
        argv[0] = str(_jupyter_python(target, folder) or argv[0])
    start = KernelStart(target, variables)
    found = start.python_of(argv)
    if not found:
        raise InputError(f"cannot tell which Python the kernel `{name}` starts, from `{file}`", _HINT)
    python = KernelPython(found)
    python.kernel = name
    if start.unfollowed:
        python.caveat = f"what its `{start.unfollowed[0]}` sets is not counted"
    return JupyterKernel(python, start.variables)


def _jupyter_python(target: Target, kernel_folder: Path) -> Path | None:
    """Return the interpreter of the Jupyter that would offer this kernel."""
    prefixes = _jupyter_prefixes(target)
    home = [prefix for prefix in prefixes if kernel_folder.is_relative_to(prefix / "share")]
    serving = [prefix for prefix in prefixes if any(target.exists(prefix / name) for name in _PROGRAMS)]
    return next((python for prefix in home + serving if (python := python_in(prefix, target))), None)


def _jupyter_prefixes(target: Target) -> list[Path]:
    """Return the environments that Jupyter may run in: that of the `jupyter` command, an active one, the project's."""
    prefixes = [Path(target.real_path(program)).parent.parent] if (program := target.which("jupyter")) else []
    prefixes += map(Path, target.entries_of("VIRTUAL_ENV") + target.entries_of("CONDA_PREFIX"))
    if project := nearest_project(target):
        prefixes += project.prefixes
    return [*prefixes, Path(target.absolute(".venv"))]


def _kernel_folders(target: Target) -> dict[str, Path]:
    """Return the folder of each kernel, by its name in lower case. The first of a name hides the others."""
    user = _user_folders(target)
    prefixes = _jupyter_prefixes(target)
    own = [prefix / "share/jupyter" for prefix in prefixes]
    folders = list(map(Path, target.entries_of("JUPYTER_PATH")))
    folders += own + user if _prefers_environment(target, prefixes[0]) else user + own
    folders += [target.system_root / "usr/local/share/jupyter", target.system_root / "usr/share/jupyter"]
    folders.append(user_folder(target, "IPYTHONDIR", "~/.ipython"))
    kernels: dict[str, Path] = {}
    for folder in folders:
        for name in target.names(folder / "kernels"):
            if target.is_file(folder / "kernels" / name / "kernel.json"):
                kernels.setdefault(name.lower(), folder / "kernels" / name)
    return kernels


def _user_folders(target: Target) -> list[Path]:
    """Return Jupyter's folder of this user, and the one that `pip install --user` fills."""
    usual, base = user_folder(target, "XDG_DATA_HOME", "~/.local/share") / "jupyter", "~/.local"
    if target.info().name == "Darwin":
        usual = Path("~/Library/Jupyter")
    elif target.info().name == "Windows":
        roaming = user_folder(target, "APPDATA", "~/AppData/Roaming")
        usual, base = roaming / "jupyter", str(roaming / "Python")
    return [
        user_folder(target, "JUPYTER_DATA_DIR", str(usual)),
        user_folder(target, "PYTHONUSERBASE", base) / "share/jupyter",
    ]


def _prefers_environment(target: Target, prefix: Path) -> bool:
    """Return whether a Jupyter in this environment puts its own kernels before the user's."""
    if (given := target.variables.get("JUPYTER_PREFER_ENV_PATH")) is not None:
        return given.lower() not in ("no", "n", "false", "off", "0", "0.0")
    in_conda = target.variables.get("CONDA_DEFAULT_ENV", "base") != "base"
    return in_conda or target.exists(prefix / "pyvenv.cfg")
