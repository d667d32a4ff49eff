"""Jupyter kernels that are running now, known by their command lines."""

from collections.abc import Sequence
from pathlib import Path

from ongpu.model.errors import InputError
from ongpu.model.paths import is_python
from ongpu.probe.interpreter import Interpreter
from ongpu.probe.prefixes import prefix_of, same_folder
from ongpu.targets import Target

_LAUNCHERS = {"ipykernel", "ipykernel_launcher", "colab_kernel_launcher", "spyder_kernels.console"}


def calling_kernel(target: Target) -> str | None:
    """Return the interpreter of the kernel in whose cell ongpu was started, as by `!ongpu doctor`."""
    # jupyter_client sets the first, and ipykernel the second. Without either, doctor need not look at any process.
    if "JPY_PARENT_PID" not in target.variables and target.variables.get("GIT_PAGER") != "cat":
        return None
    kernel = None
    for command in target.parent_commands():
        if _starts_kernel(command):
            kernel = command[0]  # on Windows, a venv's own python.exe is the parent of the real one
        elif kernel:
            break
    return kernel


def other_kernel_python(interpreter: Interpreter) -> str:
    """Return the calling kernel's interpreter if it is another environment's, and else ""."""
    target = interpreter.target
    kernel = calling_kernel(target)
    if not kernel:
        return ""
    try:
        layout = target.python_layout(Path(target.which(kernel) or kernel))
    except (InputError, TimeoutError):
        return ""
    is_same = same_folder(target, layout.prefix, interpreter.prefix) and layout.version == interpreter.version
    return "" if is_same else layout.executable


def has_running_kernel(target: Target, prefix: Path) -> bool:
    """Return whether some kernel runs in this environment."""
    pythons = (command[0] for command in target.running_commands() if _starts_kernel(command))
    with target.bounded():
        return any(same_folder(target, prefix_of(Path(python)), prefix) for python in pythons)


def _starts_kernel(command: Sequence[str]) -> bool:
    if "-m" not in command[1:-1] or not is_python(command[0]):
        return False
    return command[command.index("-m") + 1] in _LAUNCHERS
