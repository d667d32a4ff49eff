"""What NVIDIA's container runtime makes of NVIDIA_REQUIRE_CUDA, by src/cli/dsl.c of libnvidia-container."""

import operator
import re
from typing import NamedTuple

from ongpu.catalog.cards import UNNAMED
from ongpu.model.versions import numbers

_CONDITION = re.compile(r"(\w+)(=|!=|<=?|>=?)(.+)")
_OPERATORS = {
    "=": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
# By a word in a card's name, the brands that NVML may give for it.
_BRANDS = {
    "geforce|gtx|rtx [2-5]0[5-9]0": ("geforce", "geforcertx"),
    "titan": ("titan", "titanrtx", "geforce"),
    "quadro|rtx": ("quadro", "quadrortx", "nvidiartx"),
}
_OTHER_BRANDS = ("tesla", "nvidia")


class Machine(NamedTuple):
    """What is known of a machine. A condition on anything else counts as met."""

    driver: str | None = None
    cuda: str | None = None
    capability: str | None = None
    card: str | None = None  # its name


def is_met(requirement: str, machine: Machine) -> bool:
    """Return whether a requirement may hold. Spaces join its alternatives, and commas the conditions of each."""
    alternatives = [list(filter(None, part.split(","))) for part in requirement.split()]
    return not alternatives or any(
        all(_holds(condition, machine, brand) for condition in conditions)
        for brand in _brands(machine.card)
        for conditions in alternatives
    )


def lacks_forward_compatibility(card: str) -> bool:
    """Return whether a card is known to refuse a newer libcuda than its driver. Some professional cards take it."""
    return bool({"geforce", "titan"}.intersection(filter(None, _brands(card))))


def _brands(card: str | None) -> tuple[str | None, ...]:
    if not card or card.startswith(UNNAMED):
        return (None,)
    return next((brands for words, brands in _BRANDS.items() if re.search(words, card.lower())), _OTHER_BRANDS)


def _holds(condition: str, machine: Machine, brand: str | None) -> bool:
    if not (match := _CONDITION.fullmatch(condition.lower())):
        return True
    key, compare, wanted = match[1], _OPERATORS[match[2]], match[3]
    if key == "brand":
        return brand is None or bool(compare(brand, wanted))
    known = {"driver": machine.driver, "cuda": machine.cuda, "arch": machine.capability}.get(key)
    if not known or not numbers(wanted):
        return True
    # A driver that is given by its branch alone stands for any release of it.
    length = 1 if key == "driver" and "." not in known else 4
    return bool(compare((*numbers(known), 0, 0, 0)[:length], (*numbers(wanted), 0, 0, 0)[:length]))
