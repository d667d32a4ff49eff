"""Sample the cards and a process tree. The driver is asked through a child, so that its hanging stops nothing."""

import contextlib
import os
import time
from collections import defaultdict
from datetime import datetime, timezone
from typing import NamedTuple

import msgspec
import psutil

from ongpu.child import Child, driver_command
from ongpu.model.encoding import readable
from ongpu.model.secrets import masked_command
from ongpu.model.timeline import VERSION, CardPoint, CardTotal, Point, Reading, RunRecord
from ongpu.monitor.attribution import job_share
from ongpu.monitor.slices import held_slices, named_slices, narrowed
from ongpu.monitor.tally import Tally
from ongpu.targets import this_machine

_PATIENCE = 0.5  # for one answer; a later one is taken with the next sample
_HEALTH_INTERVAL = 30
_LATE = 1  # seconds past its time, after which a sample cannot speak for the stretch before it
_IDLE_CPU = 5  # percent of a core


class Load(NamedTuple):
    """A process tree on the host."""

    cpu_percent: float
    busiest_percent: float  # of its busiest process
    rss: int
    has_stopped_process: bool = False


class Sampler:
    def __init__(self, command: list[str]) -> None:
        self._nvml = Child([*driver_command("nvml"), "sample"], 0)
        self._has_nvml = True
        self._asked: float | None = None  # when the question that is still open was put
        self._health_due = 0.0
        self._before: list[Reading] | None = None
        self._slices: dict[int, set[str]] = defaultdict(set)  # for each card, those that the job was seen on
        self._cpu: dict[psutil.Process, float] = {}
        # An argument need not be UTF-8, and the record must be.
        shown = masked_command([readable(word) for word in command])
        self.tally = Tally(RunRecord(VERSION, shown, _now(), system=this_machine().info().name))
        self._start = self._last = time.monotonic()

    def __enter__(self) -> "Sampler":
        return self

    def __exit__(self, *_: object) -> None:
        self._nvml.__exit__()

    @property
    def silence(self) -> float:
        """Return how long the driver has left a question unanswered."""
        return time.monotonic() - self._asked if self._asked else 0

    @property
    def interval(self) -> float:
        """Return the time between samples. It is short at first, so that a short job is judged too."""
        return 0.25 if self.tally.record.seconds < 10 else 1.0

    def start(self, baseline: bool, wait: float) -> None:
        deadline, readings = time.monotonic() + wait, None
        while readings is None and self._has_nvml and time.monotonic() < deadline:
            readings = self._read()
        self._before = readings if baseline else None
        self.tally.note_cards([self._narrowed(number, reading) for number, reading in enumerate(readings or [])])
        self.tally.record.started = _now()
        self._start = self._last = time.monotonic()

    def sample(self, tree: list[psutil.Process] | None) -> None:
        """Add one point to the tally. `tree` None is the whole machine."""
        late = time.monotonic() - self._last > self.interval + _LATE
        readings, now = self._read() or [], time.monotonic()
        duration, self._last = max(now - self._last, 1e-3), now
        # A process that ended between the two looks is still the job's.
        pids = None if tree is None else {process.pid for process in (*tree, *self._cpu)}
        shares, cards = [], []
        for number, reading in enumerate(readings):
            before = self._before[number] if self._before else None
            if reading.slices and pids is not None:
                held = held_slices(reading, pids)
                if held and not self._slices[number]:  # until now, the neighbours' slices may have been counted
                    self.tally.forget_memory(number)
                self._slices[number] |= held
            readings[number] = reading = self._narrowed(number, reading)
            share = job_share(reading, before and self._narrowed(number, before), pids, psutil.pid_exists)
            shares.append(share)
            cards.append(CardPoint(reading.utilisation, share.utilisation, reading.used_mib, share.mib, reading.watts))
        load = self._load(tree, duration)
        point = Point(round(now - self._start, 2), duration, round(load.cpu_percent, 1), load.rss >> 20, cards)
        names = {pid: _name(pid) for share in shares for pid, _ in share.others}
        worked = self.tally.worked
        # Ctrl-Z and a scheduler suspend ongpu along with the job, and then all that shows is the gap.
        if (late or load.has_stopped_process) and tree and load.cpu_percent < _IDLE_CPU:
            self.tally.add_pause(point)
        else:
            self.tally.add(point, shares, load.busiest_percent, names, readings, watched=not late)
        self.tally.note_cards(readings)
        if self.tally.worked and not worked:
            self._health_due = 0  # a link shows its full width only under load

    def check_cards(self) -> None:
        """Read the cards' health once more. A fault that ends a job shows only after it."""
        self._health_due = 0
        self.tally.note_cards([self._narrowed(number, reading) for number, reading in enumerate(self._read() or [])])

    def _narrowed(self, number: int, reading: Reading) -> Reading:
        if not reading.slices:
            return reading
        named = named_slices(reading, os.environ.get("CUDA_VISIBLE_DEVICES", ""))
        return narrowed(reading, self._slices[number] or named)

    def _read(self) -> list[Reading] | None:
        if not self._has_nvml:
            return None
        question = b""
        if self._asked is None:
            self._asked, question = time.monotonic(), b"\n"
            if self._asked >= self._health_due:
                self._health_due, question = self._asked + _HEALTH_INTERVAL, b"health\n"
        result = self._nvml.exchange(question, 0 if self.tally.latest and not question else _PATIENCE)
        facts = result.facts
        if "cards" in facts:
            self.tally.nvml_answered = True
            self.tally.record.cards = [
                CardTotal(card["name"] or "GPU", card["memory_mib"], index=card["index"]) for card in facts["cards"]
            ]
        if "readings" in facts:
            self._asked = None
            return msgspec.convert(facts["readings"], list[Reading])
        if result.code is not None:
            self._has_nvml, self._asked = False, None
        return None

    def _load(self, tree: list[psutil.Process] | None, duration: float) -> Load:
        if tree is None:
            return Load(psutil.cpu_percent() * (os.cpu_count() or 1), 0, psutil.virtual_memory().used)
        if not tree and (latest := self.tally.latest):  # it has just ended, and can no longer be asked
            return Load(latest.cpu_percent, 0, latest.rss_mib << 20)
        totals, rates, rss, stopped = {}, [0.0], 0, False
        for process in tree:
            with contextlib.suppress(psutil.Error), process.oneshot():
                totals[process] = sum(process.cpu_times()[:2])
                rss += process.memory_info().rss
                stopped = stopped or process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
                # The time that a watched process used before the first look is not this sample's.
                earlier = self._cpu.get(process, 0 if self._cpu or self._before else totals[process])
                rates.append(100 * (totals[process] - earlier) / duration)
        self._cpu = totals
        return Load(sum(rates), max(rates), rss, stopped)


def processes_of(pids: list[int]) -> list[psutil.Process]:
    """Return those that are still there."""
    found = []
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            found.append(psutil.Process(pid))
    return found


def _now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


def _name(pid: int) -> str:
    try:
        return readable(psutil.Process(pid).name())
    except (psutil.Error, OverflowError):
        return "process"
