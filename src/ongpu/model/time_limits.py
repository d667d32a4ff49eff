"""Time limits that an option or a variable can change."""

import re
from collections.abc import Mapping

from ongpu.model.errors import InputError

GRACE = 120.0  # the seconds that a job has to start using the GPU


def seconds_in(variables: Mapping[str, str], name: str, default: float) -> float:
    """Return the variable's number of seconds. Raises InputError if it holds anything else."""
    text = variables.get(name) or str(default)
    if not re.fullmatch(r"\d{1,4}(\.\d+)?", text) or not float(text):
        raise InputError(f"{name} is `{text}`, not a number of seconds above 0")
    return float(text)
