"""Requirement lines for sharing, with `${NAME}` in place of each secret. pip and uv fill those in as they read."""

import itertools
import re
from collections.abc import Sequence

from ongpu.model.secrets import replaced

VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")  # the only spelling that pip expands
_ADDRESS = re.compile(r"(?<!file)://\S+")


def with_variables(lines: Sequence[str]) -> list[str]:
    """Return the lines with a variable in place of each secret. A secret that occurs twice gets one variable."""
    taken = {name for line in lines for name in VARIABLE.findall(line)}
    numbered = (f"ONGPU_SECRET_{number}" for number in itertools.count(1))
    unused = (name for name in numbered if name not in taken)
    names: dict[str, str] = {}

    def variable(secret: str) -> str:
        if secret not in names:
            names[secret] = next(unused)
        return f"${{{names[secret]}}}"

    return [replaced(line, variable) for line in lines]


def needed_variables(lines: Sequence[str]) -> dict[str, str]:
    """Return each variable that stands for a secret or in an address, the user's own too, with its first line."""
    needed: dict[str, str] = {}
    for line in lines:
        in_addresses = VARIABLE.findall(" ".join(_ADDRESS.findall(line)))
        for name in VARIABLE.findall(line):
            if name in in_addresses or name.startswith("ONGPU_SECRET_"):
                needed.setdefault(name, " ".join(line.split()))  # it goes into a comment, which a line break would end
    return needed
