"""Ask the driver's two libraries, each in a child of its own, and join their answers."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import msgspec

from ongpu.catalog import cards, cuda
from ongpu.catalog.libraries import suffix
from ongpu.model.errors import InputError
from ongpu.model.snapshot import Answer, Card, Driver, Health
from ongpu.model.systems import SYSTEMS
from ongpu.model.time_limits import seconds_in
from ongpu.targets import Result, Target, this_machine
from ongpu.targets.paths import basename

# Without persistence mode each card takes 1 to 3 s to start, yet a hung driver must be reported within 20.
LIMIT = 18.0
_NO_DEVICE, _BAD_DEVICE = 100, 101  # from CUresult in cuda.h
Facts = dict[str, Any]
# CUDA and NVML number the compute modes alike.
_MODES: dict[int | None, Literal["shared", "exclusive", "prohibited"]] = {
    0: "shared", 1: "exclusive", 2: "prohibited", 3: "exclusive",
}  # fmt: skip


@contextmanager
def asking_driver(target: Target | None = None) -> Iterator[Callable[[], Driver]]:
    """Start the questions, and give a function that waits for the answers."""
    target = target or this_machine()
    if not target.is_running or target.info().name not in SYSTEMS:
        yield Driver
        return
    limit = _limit(target)
    with target.start_worker("libcuda", limit) as libcuda, target.start_worker("nvml", limit) as nvml:
        yield lambda: _join(target, libcuda.result(), nvml.result())


def assume_driver(gpus: list[str], version: str | None, seen: Driver | None) -> Driver:
    """Return the driver that --gpu and --driver describe. What they leave out is as `seen`, or unknown."""
    if version is not None and not re.fullmatch(r"[1-9]\d{2,3}(\.\d{1,4}){0,2}", version):
        raise InputError(f"`{version}` is not a driver version", "Give it as nvidia-smi does: 580 or 535.104.05.")
    listed = [_named_card(name, ordinal) for ordinal, name in enumerate(gpus)]
    if listed and not version and all(card.instance_type for card in listed):
        version = _driver_on_ec2(listed)
    seen = seen or Driver()
    highest_cuda = cuda.highest_cuda_of(version) if version else seen.cuda
    return Driver(version or seen.version, highest_cuda, cards=listed or seen.cards, assumed=True)


def _named_card(name: str, ordinal: int) -> Card:
    """Return the card of a name, or of an EC2 instance type. A mistyped size, as in g5.xlrage, still means a type."""
    if not re.fullmatch(r"[a-z][a-z0-9-]*\.\d*[a-z][\w-]*", name.lower()):
        model = cards.named(name)
        return Card(model.name, model.capability, ordinal)
    from ongpu.catalog import instances

    if not (instance := instances.by_name(name.lower())):
        hint = f"{instances.similar_type(name)} `ongpu aws pick` lists them.".strip()
        raise InputError(f"`{name}` is no EC2 type with an NVIDIA GPU that ongpu knows", hint)
    return Card(f"{instance.gpu} ({instance.name})", instance.capability, ordinal, instance_type=instance.name)


def _driver_on_ec2(listed: list[Card]) -> str | None:
    """Return the driver of AWS's Deep Learning Base AMI, if that serves all these types."""
    from ongpu.catalog import instances

    types = [instances.by_name(card.instance_type or "") for card in listed]
    return instances.IMAGE_DRIVER if all(one and not one.own_image for one in types) else None


def _limit(target: Target) -> float:
    return seconds_in(target.variables, "ONGPU_DRIVER_TIMEOUT", LIMIT)


def _join(target: Target, libcuda: Result, nvml: Result) -> Driver:
    said, managed = libcuda.facts, nvml.facts
    path = said.get("path")
    named = re.fullmatch(r"\d{3,}(\.\d+)+", suffix(basename(path or "")))
    file_version = named[0] if named else ""
    version = re.match(r"\d{1,9}(\.\d{1,9})*", managed.get("version") or file_version)
    listed = _cards(said.get("cards", []), managed.get("cards", []))
    if not listed and said.get("error") in (_NO_DEVICE, _BAD_DEVICE) and nvml.code is not None:
        listed = _hidden_cards(target)
    return Driver(
        version=version and version[0],
        cuda=said.get("cuda"),
        libcuda=_answer(libcuda, _limit(target), path, file_version or None),
        nvml=_answer(nvml, _limit(target)),
        cards=listed,
    )


def _answer(result: Result, limit: float, path: str | None = None, file_version: str | None = None) -> Answer:
    facts = result.facts
    if "state" in facts:
        return Answer(facts["state"], facts.get("error"), facts.get("detail", ""), path, file_version)
    step = facts.get("detail", "loading")
    if result.code is None:
        return Answer("hung", None, f"{step} did not return in {limit:g} s", path, file_version)
    detail = f"{step} {result.ending}"
    if result.last_error:
        detail += f": {result.last_error}"
    return Answer("crashed", None, detail, path, file_version)


def _hidden_cards(target: Target) -> list[Card]:
    """Return the cards that CUDA lists without CUDA_VISIBLE_DEVICES, for when NVML cannot count them."""
    if "CUDA_VISIBLE_DEVICES" not in target.variables:
        return []
    with target.start_worker("libcuda", _limit(target), unset=["CUDA_VISIBLE_DEVICES"]) as libcuda:
        return [_card(device, {}, None) for device in libcuda.result().facts.get("cards", [])]


def _cards(from_cuda: list[Facts], from_nvml: list[Facts]) -> list[Card]:
    """Return the cards that CUDA lists, then those that only NVML does. The two number their cards differently."""
    by_address = {_pci_address(card["bus"]): card for card in from_nvml if _pci_address(card["bus"])}
    # Several MIG slices can have one card's address.
    matches = [by_address.get(_pci_address(device["bus"])) for device in from_cuda]
    unmatched = [card for card in from_nvml if card not in matches]
    listed = []
    for ordinal, (device, match) in enumerate(zip(from_cuda, matches, strict=True)):
        if not match and unmatched:  # old drivers give no address
            match = next((card for card in unmatched if card["name"] == device["name"]), unmatched[0])
            unmatched.remove(match)
        listed.append(_card(device, match or {}, ordinal))
    return listed + [_card({}, card, None) for card in unmatched if not card["lost"]]


def _pci_address(text: str | None) -> tuple[int, ...]:
    """Return domain, bus, device and function. CUDA writes the domain with four digits, and NVML with eight."""
    return tuple(int(part, 16) for part in re.findall("[0-9A-Fa-f]+", text or ""))


def _card(device: Facts, managed: Facts, ordinal: int | None) -> Card:
    facts = {key: value for source in (device, managed) for key, value in source.items() if value not in (None, "")}
    name = facts.get("name", "an unnamed NVIDIA card")
    capability = device.get("capability") or facts.get("capability")
    if not capability and (model := cards.by_name(name)):  # old drivers cannot be asked
        capability = model.capability
    memory_mib, used_mib = facts.get("memory_mib"), facts.get("used_mib")
    if facts.get("mig"):  # CUDA offers one slice, and NVML's figures are the whole card's
        own = [part for part in facts["slices"] if part["uuid"][4:].replace("-", "") == device.get("uuid")]
        memory_mib, used_mib = device.get("memory_mib"), own[0]["used_mib"] if own else None
    return Card(
        name=name,
        capability=capability,
        ordinal=ordinal,
        memory_mib=memory_mib or None,
        used_mib=used_mib,
        mode=_MODES.get(facts.get("mode")),
        processes=facts.get("processes"),
        mig=facts.get("mig"),
        ecc_errors=facts.get("ecc_errors"),
        index=facts.get("index"),
        mps=_held_by_mps(facts) or None,
        persistent=facts.get("persistent"),
        health=msgspec.convert(facts.get("health"), Health | None),
    )


def _held_by_mps(facts: Facts) -> bool:
    """Return whether MPS runs on the card, and no other known program does. In a container, none has a name."""
    return bool(facts.get("mps_seen") or facts.get("mps_client")) and not any(facts.get("other_programs", []))
