"""Cards by PCI id and by name. scripts/refresh_cards.py writes the table."""

import re
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from ongpu.model.errors import InputError
from ongpu.model.versions import numbers
from ongpu.model.words import closest

# Words that people leave out or add freely.
_FILLER = {"nvidia", "geforce", "tesla", "gpu", "generation", "edition", "laptop", "mobile"}
UNNAMED = "a card of capability"  # with its number, the name of one that is known by nothing else


class CardModel(NamedTuple):
    name: str
    capability: str


class _CardTable(msgspec.Struct):
    cards: dict[str, CardModel]


@cache
def _table() -> dict[str, CardModel]:
    return msgspec.json.decode(Path(__file__).with_name("cards.json").read_bytes(), type=_CardTable).cards


def by_pci_id(device_id: str) -> CardModel | None:
    return _table().get(device_id)


@cache
def capabilities() -> list[str]:
    """Return the compute capabilities that cards have, the lowest first."""
    return sorted({model.capability for model in _table().values()}, key=numbers)


def by_name(name: str) -> CardModel | None:
    """Return the card that a name most likely means: `4090`, `rtx3080ti`, `Tesla V100-SXM2-16GB`."""
    if explicit := re.fullmatch(r"(?:sm_?)(\d{1,2})(\d)|(\d{1,2})\.(\d)", name.strip().lower()):
        capability = ".".join(str(int(part)) for part in explicit.groups() if part)
        return CardModel(f"{UNNAMED} {capability}", capability)
    asked = _words(name)
    key = next((word for word in asked if any(map(str.isdigit, word)) and not word.endswith("gb")), None)
    mobile = _is_mobile(name)
    scored = [
        ((key in words, len(set(asked) & words), -len(words - set(asked)), _is_mobile(model.name) == mobile), model)
        for model, words in _indexed()
        # K40 stands for the K40m. Without a model number (TITAN V), the whole name must match.
        if (words & {key, f"{key}m"} if key else words and words - {"gtx"} == set(asked) - {"gtx"})
    ]
    if not scored:
        return None
    best = max(score for score, _ in scored)
    # A few names were reused for another chip (GT 710): take the one with the most PCI ids.
    return Counter(model for score, model in scored if score == best).most_common(1)[0][0]


def named(name: str) -> CardModel:
    """Return the card for a name that a user gave. Raises InputError for an unknown one."""
    if model := by_name(name):
        return model
    hint = "Give its compute capability instead, as in `--gpu 8.9`."
    names = _short_names()
    if match := closest("".join(_words(name)), names):
        hint = f"Did you mean `{names[match]}`? If not, give its compute capability, as in `--gpu 8.9`."
    raise InputError(f"no card is known as `{name}`", hint)


def _short_names() -> dict[str, str]:
    """Return the ways in which people shorten the cards' names, each with a name that `by_name` knows."""
    names: dict[str, str] = {}
    for model, _ in _indexed():
        words = _words(model.name)
        number = next((at for at, word in enumerate(words) if any(map(str.isdigit, word))), len(words))
        spelled = " ".join(words[: number + 1]).upper()
        names |= {"".join(words[: number + 1]): spelled, "".join(words[number : number + 1]): spelled}
    return names


@cache
def _indexed() -> list[tuple[CardModel, set[str]]]:
    return [(model, set(_words(model.name))) for model in _table().values() if model.name]


def _is_mobile(name: str) -> bool:
    return re.search("laptop|mobile", name.lower()) is not None


def _words(name: str) -> list[str]:
    spaced = re.sub(r"\b(rtx|gtx|gt|titan)(?=\d|[a-z]\d)|(?<=\d)(?=ti\b|super\b)", r"\1 ", name.lower())
    return [word for word in re.findall(r"[a-z0-9]+", spaced) if word not in _FILLER]
