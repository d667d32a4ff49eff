"""What a project's file can say and pip's format cannot, as options of our own.

They travel with the other lines, to another host too, and `request.py` takes them out before an installer sees them.
"""

import shlex
from pathlib import Path

from ongpu.model.errors import InputError

INDEX_OPTIONS = ("--index-url", "--extra-index-url", "--find-links")  # pip's own
PYTHON = "--ongpu-python"  # a version specifier
CUDA = "--ongpu-cuda"  # the release that the frameworks are to be built for
LEFT_OUT = "--ongpu-left-out"  # something in the file that setup does not follow


def option(name: str, value: str) -> str:
    return f"{name} {shlex.quote(' '.join(value.split()))}"


def left_out(file: Path, what: str) -> str:
    return option(LEFT_OUT, f"{file.name}: {what}")


def with_marker(line: str, *markers: str) -> str:
    """Return the requirement under all of these markers."""
    present = [marker.strip() for marker in markers if marker.strip()]
    if len(present) > 1:
        present = [f"({marker})" for marker in present]
    return f"{line} ; {' and '.join(present)}" if present else line


def unreadable(file: Path, error: Exception) -> InputError:
    return InputError(f"cannot read `{file}`: {' '.join(str(error).split())}")
