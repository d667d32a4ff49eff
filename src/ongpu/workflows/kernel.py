"""Commands and Jupyter's kernels: `--kernel`, and `!ongpu` in a cell."""

import os
from pathlib import Path

from ongpu.model.projects import KERNEL_MARK, KernelPython
from ongpu.targets import this_machine


def enter_kernel(python: str | None) -> str | None:
    """Return the interpreter of a kernel that is named in place of one, and any other `python` as it is.

    The kernel's variables become this process's own, so that every probe and child of the command has them.
    """
    if not python or not python.startswith(KERNEL_MARK):
        return python
    from ongpu.probe.kernels import find_kernel

    kernel = find_kernel(this_machine(), python.removeprefix(KERNEL_MARK))
    os.environ.update(kernel.variables)
    return kernel.python


def is_in_cell() -> bool:
    """Return whether a notebook's cell started ongpu."""
    from ongpu.probe.running_kernels import calling_kernel

    return calling_kernel(this_machine()) is not None


def cell_takes_no_input() -> bool:
    """Return whether standard input is the terminal of a cell's command, at which only Colab lets anyone type."""
    return os.isatty(0) and "COLAB_RELEASE_TAG" not in os.environ and is_in_cell()


def needs_restart(python: str | None, prefix: Path) -> bool:
    """Return whether a change to this environment may concern a kernel that is running."""
    from ongpu.probe.running_kernels import has_running_kernel

    return isinstance(python, KernelPython) or is_in_cell() or has_running_kernel(this_machine(), prefix)
