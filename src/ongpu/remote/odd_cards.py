"""The card that is hotter, narrower or slower than its like: the same model, under the same conditions. Pure."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from statistics import median, median_high
from typing import Literal, NamedTuple

from ongpu.checks.health import NARROW, card_label, slowdown_reasons
from ongpu.model.bench import BenchResult
from ongpu.model.findings import Finding, Remedy, Severity
from ongpu.model.fleet import HostAnswer, OddCard
from ongpu.model.snapshot import Card, Health
from ongpu.model.words import rate

_FEWEST = 3  # of two cards that differ, either may be the odd one
_HOTTER = 15  # degrees; cards at the back of a chassis run some ten above those in front
_HOT = {"idle": 55, "busy": 80}  # below these, no difference matters
_SLOWER = 0.8
_DEVIATIONS = 4  # times the median distance from the median, which is ordinary spread
_IDLE_MIB = 1024  # what a driver or a desktop holds
Load = Literal["idle", "busy"]


class Oddity(NamedTuple):
    card: OddCard
    finding: Finding | None  # None where the card's own health has said it already


class _Reading(NamedTuple):
    host: str
    number: int | None
    name: str
    like: Hashable  # what else must be equal for a fair comparison
    value: float


class _Usual(NamedTuple):
    value: float
    deviation: float
    peers: int
    where: str


def by_health(answers: Iterable[HostAnswer]) -> list[Oddity]:
    """Return the cards that are hotter or narrower than their like."""
    cards = {}  # MIG slices share their card's health
    for answer in answers:
        for card in answer.snapshot.driver.cards if answer.snapshot else []:
            cards[answer.host, card.ordinal if card.index is None else card.index] = card
    return [*_narrower(cards), *_hotter(cards)]


def by_speed(results: Mapping[str, BenchResult]) -> list[Oddity]:
    """Return the cards that trained more slowly than their like. A small model also measures the CPU that feeds it."""
    fastest, work = {}, {}
    for host, result in results.items():
        machine = result.record.machine
        for run in result.runs:
            number = run.device.removeprefix("gpu:")
            if run.finished and run.samples_per_s and run.device_name and number.isdecimal():
                like = (run.workload, run.framework, run.framework_version, run.precision, run.batch_size, run.data)
                reading = _Reading(host, int(number), run.device_name, (like, run.tf32, machine.cpu), run.samples_per_s)
                fastest[reading] = run.samples_per_s_spread[1] if run.samples_per_s_spread else run.samples_per_s
                work[reading] = run

    def is_slower(reading: _Reading, usual: _Usual) -> bool:
        # A run that was disturbed for a while still reaches the usual speed in its best stretches.
        line = min(usual.value * _SLOWER, usual.value - _DEVIATIONS * usual.deviation)
        return reading.value <= line and fastest[reading] < usual.value * 0.9

    found = []
    for reading, usual in _outliers(list(work), is_slower):
        run = work[reading]
        what = f"is {1 - reading.value / usual.value:.0%} slower at `{run.workload}`"
        figures = f"speed: {rate(reading.value)} {run.unit}/s, against {rate(usual.value)}"
        advice = "See that no other job uses it, and run this again. If it stays slow, check its cooling and power."
        found.append(_oddity("slower", reading, usual, _finding("warning", reading, usual, what, figures, advice)))
    return found


def _hotter(cards: Mapping[tuple[str, int | None], Card]) -> Iterator[Oddity]:
    readings = [
        _Reading(host, index, card.name, load, card.health.celsius)
        for (host, index), card in cards.items()
        if card.health and card.health.celsius and (load := _load(card))
    ]

    def is_hotter(reading: _Reading, usual: _Usual) -> bool:
        margin = max(_HOTTER, _DEVIATIONS * usual.deviation)
        return reading.value >= max(usual.value + margin, _HOT[str(reading.like)])

    for reading, usual in _outliers(readings, is_hotter):
        health = cards[reading.host, reading.number].health or Health()
        what = f"is {reading.value - usual.value:.0f} C hotter"
        figures = f"temperature: {reading.value:g} C when {reading.like}, against {usual.value:.0f} C"
        advice = "Look again in a few minutes, as its load may have differed. If it stays so, check fans and airflow."
        finding = _finding("note", reading, usual, what, figures, advice)
        throttled = "heat" in slowdown_reasons(health.clock_limits or [])
        yield _oddity("hotter", reading, usual, None if throttled else finding)


def _narrower(cards: Mapping[tuple[str, int | None], Card]) -> Iterator[Oddity]:
    """Some cards narrow their link to save power, so one that may be doing so is set only beside those in its state."""
    by_state, of_all, cannot_be_saving = [], [], set()
    for (host, index), card in cards.items():
        health, load = card.health, _load(card)
        if health and health.link_width:
            reading = _Reading(host, index, card.name, None, health.link_width)
            of_all.append(reading)
            by_state.append(reading._replace(like=(load, _flagged_idle(card))))
            if load == "busy" or health.max_link_width == health.link_width:
                cannot_be_saving.add(reading)

    def is_narrower(reading: _Reading, usual: _Usual) -> bool:
        return reading.value < usual.value - usual.deviation

    found = [one for one in _outliers(of_all, is_narrower) if one[0] in cannot_be_saving]
    found += _outliers(by_state, is_narrower)
    for key, (reading, usual) in {(one[0].host, one[0].number): one for one in found}.items():
        most = (cards[key].health or Health()).max_link_width
        figures = f"link: x{reading.value:g}, against x{usual.value:g}"
        severity: Severity = "note"
        if most == reading.value:
            advice = "That is all that its slot allows. Move it to a wider one, if copies to the card matter."
        elif _flagged_idle(cards[key]):
            advice = "It is idle, and may be saving power. `ongpu run` measures the link under load."
        else:
            severity, advice = "warning", "Power the machine off and reseat the card, and check its riser."
        finding = _finding(severity, reading, usual, "has a narrower PCIe link", figures, advice)
        yield _oddity("narrower", reading, usual, None if reading.value <= NARROW else finding)


def _flagged_idle(card: Card) -> bool:
    return bool(card.health and "idle" in (card.health.clock_limits or []))


def _load(card: Card) -> Load | None:
    """Return None if it is not known, or if a job holds the card and is pausing. A container hides others' jobs."""
    if card.processes or (card.used_mib or 0) > _IDLE_MIB:
        return None if _flagged_idle(card) else "busy"
    return "idle" if _flagged_idle(card) or card.used_mib is not None else None


def _outliers(
    readings: Sequence[_Reading], is_odd: Callable[[_Reading, _Usual], bool]
) -> Iterable[tuple[_Reading, _Usual]]:
    """Return the readings that are odd among all hosts' or among their own host's, each with what is usual there."""
    pools: dict[tuple[str | None, str, Hashable], list[_Reading]] = defaultdict(list)
    for reading in readings:
        pools[None, reading.name, reading.like].append(reading)
    for reading in readings:
        pools[reading.host, reading.name, reading.like].append(reading)
    found: dict[_Reading, _Usual] = {}
    for pool in pools.values():
        if len(pool) < _FEWEST:
            continue
        middle = median_high(reading.value for reading in pool)
        deviation = median(abs(reading.value - middle) for reading in pool)
        hosts = len({reading.host for reading in pool})
        usual = _Usual(middle, deviation, 0, "on this host" if hosts == 1 else f"on {hosts} hosts")
        odd = [reading for reading in pool if is_odd(reading, usual)]
        if len(odd) * _FEWEST <= len(pool):  # more would be a second kind of machine
            for reading in odd:
                found.setdefault(reading, usual._replace(peers=len(pool) - len(odd)))
    return found.items()


def _finding(severity: Severity, reading: _Reading, usual: _Usual, what: str, figures: str, advice: str) -> Finding:
    summary = f"{card_label(reading.number, reading.name)} {what} than the others of its model"
    evidence = [figures, f"compared with: {usual.peers} cards {usual.where}"]
    return Finding("gpu-degraded", severity, summary, evidence, Remedy(advice))


def _oddity(
    how: Literal["hotter", "narrower", "slower"], reading: _Reading, usual: _Usual, finding: Finding | None
) -> Oddity:
    return Oddity(
        OddCard(reading.host, reading.number, reading.name, how, reading.value, usual.value, usual.peers), finding
    )
