"""The running totals and the timeline of a job, in memory that does not grow with its length."""

from collections.abc import Sequence

import msgspec

from ongpu.checks.health import slowdown_reasons
from ongpu.model.snapshot import Health
from ongpu.model.timeline import CardPoint, CardTotal, Point, Reading, RunRecord
from ongpu.model.words import size
from ongpu.monitor.attribution import CONTEXT_MIB, Share

MOST_POINTS = 720
# Making a context shows as a blip of a few percent. Work is more than that, or lasts longer.
CLEAR_PERCENT, CLEAR_SECONDS = 10, 2.0
# The driver wipes memory that is given back, and counts that as the process's work, in a mean over about a second.
# An H200 showed 27% for the process and 52% for the card when JAX gave back 75% of it.
_WIPE_SECONDS = 1.5


class Tally:
    def __init__(self, record: RunRecord) -> None:
        self.record = record
        self.worked = False
        self.lost_sight = False  # some of the job ran unwatched, and may have worked then
        self.nvml_answered = self.whole_machine = False
        self.latest: Point | None = None
        self.samples_with_context = 0
        self.unattributed_seconds = 0.0  # in which a card was busy, and the driver did not tell for whom
        # Since the first work: its length, and the integrals of the job's utilisation and of its busiest process.
        self.active = self.active_gpu = self.active_cpu = 0.0
        self._width = 0.0
        self._recent: list[Point] = []  # the latest, and those within _WIPE_SECONDS of it
        self._wiping_seconds = 0.0

    def add(
        self,
        point: Point,
        shares: list[Share],
        busiest: float,
        names: dict[int, str],
        readings: Sequence[Reading] = (),
        watched: bool = True,
    ) -> None:
        """Count a stretch in which the job ran. Unless it was `watched`, only its end was seen."""
        record, level = self.record, point.job_utilisation
        self.latest, record.seconds = point, point.seconds
        if level or (watched and shares and all(share.utilisation is not None for share in shares)):
            record.judged_seconds += point.duration
            weak = record.evidence == "device" or any(share.evidence == "device" for share in shares)
            record.evidence = "device" if weak else "process"
        elif any(card.utilisation and card.job_utilisation is None for card in point.cards):
            self.unattributed_seconds += point.duration
        if level and not self.worked and self._may_be_wiping(point):
            self._wiping_seconds += point.duration
        elif level:
            record.gpu_seconds += point.duration
            self.worked = self.worked or level >= CLEAR_PERCENT or record.gpu_seconds >= CLEAR_SECONDS
        if any(share.mib for share in shares):
            self.samples_with_context += 1
        if self.worked and level is not None:
            self.active += point.duration
            self.active_gpu += level * point.duration
            self.active_cpu += busiest * point.duration
        for total, card, share in zip(record.cards, point.cards, shares, strict=False):
            _add_memory(total, card, share, names)
        for total, reading, share in zip(record.cards, readings, shares, strict=False):
            if watched and (self.whole_machine or share.utilisation != 0 or share.mib):
                _add_throttling(total, reading, point.duration)
        self._recent = [*(old for old in self._recent if point.seconds - old.seconds < _WIPE_SECONDS), point]
        self._keep(point)

    def _may_be_wiping(self, point: Point) -> bool:
        """Return whether the job has just given back as large a part of each card as it keeps busy."""
        if self._wiping_seconds >= CLEAR_SECONDS:  # a job that goes on taking and freeing memory is at work
            return False
        for number, (total, card) in enumerate(zip(self.record.cards, point.cards, strict=False)):
            held = max((old.cards[number].job_mib or 0 for old in self._recent if number < len(old.cards)), default=0)
            freed = max(held - card.job_mib, 0) if card.job_mib is not None else 0
            freed_percent = 100 * freed / total.memory_mib if total.memory_mib else 0
            if (card.job_utilisation or 0) > freed_percent:
                return False
        return True

    def add_pause(self, point: Point) -> None:
        """Count a stretch in which the job was suspended. It says nothing of the job's use of the GPU."""
        self.latest, self.record.seconds = point, point.seconds
        self.record.paused_seconds += point.duration
        self._keep(point)

    def forget_memory(self, number: int) -> None:
        """Drop what has been counted of the memory in use on one card."""
        total = self.record.cards[number]
        total.peak_mib, total.others = None, []
        for point in self.record.timeline:
            if number < len(point.cards):
                point.cards[number] = msgspec.structs.replace(point.cards[number], used_mib=None)

    def note_cards(self, readings: Sequence[Reading]) -> None:
        """Keep what these say of the cards themselves."""
        for total, reading in zip(self.record.cards, readings, strict=False):
            if not reading.lost:
                total.lost_at = None
            elif total.lost_at is None:
                total.lost_at = self.record.seconds
            total.memory_mib = reading.memory_mib or total.memory_mib
            total.ecc_errors = _peak(total.ecc_errors, reading.ecc_errors)
            if reading.health:
                earlier = total.health or Health()
                total.health = msgspec.structs.replace(
                    reading.health,
                    link_width=_peak(earlier.link_width, reading.health.link_width),
                    celsius=_peak(earlier.celsius, reading.health.celsius),
                )

    def _keep(self, point: Point) -> None:
        points = self.record.timeline
        if points and points[-1].duration < self._width:
            points[-1] = merged(points[-1], point)
            return
        if len(points) == MOST_POINTS:
            points[:] = [merged(first, second) for first, second in zip(points[::2], points[1::2], strict=True)]
            self._width = point.seconds / len(points)
        points.append(point)


def _add_memory(total: CardTotal, card: CardPoint, share: Share, names: dict[int, str]) -> None:
    if card.used_mib is not None and card.used_mib > (total.peak_mib or -1):
        total.peak_mib = card.used_mib
        total.others = [
            f"{names.get(pid, 'process')} {pid}{f' ({size(mib)})' if mib else ''}" for pid, mib in share.others
        ]
    total.job_peak_mib = _peak(total.job_peak_mib, card.job_mib)
    total.used_by_job = total.used_by_job or bool(card.job_utilisation) or (card.job_mib or 0) >= CONTEXT_MIB


def _add_throttling(total: CardTotal, reading: Reading, seconds: float) -> None:
    limits = set(reading.clock_limits)
    if "idle" in limits and not reading.utilisation:  # the softer limits cost an idle card nothing
        limits &= {"hardware-thermal", "power-brake"}
    reasons = slowdown_reasons(limits)
    for reason in reasons:
        total.slowdowns[reason] = total.slowdowns.get(reason, 0) + seconds
    if reasons:
        total.throttled_seconds += seconds
    elif "power-cap" in limits:
        total.power_capped_seconds += seconds


def merged(first: Point, second: Point) -> Point:
    duration = first.duration + second.duration

    def mean(a: float | None, b: float | None) -> float | None:
        if a is None:
            return b
        if b is None:
            return a
        return (a * first.duration + b * second.duration) / duration

    cards = [
        CardPoint(
            mean(a.utilisation, b.utilisation),
            mean(a.job_utilisation, b.job_utilisation),
            _peak(a.used_mib, b.used_mib),
            _peak(a.job_mib, b.job_mib),
            mean(a.watts, b.watts),
        )
        for a, b in zip(first.cards or second.cards, second.cards or first.cards, strict=False)
    ]
    return Point(
        second.seconds,
        duration,
        mean(first.cpu_percent, second.cpu_percent) or 0,
        max(first.rss_mib, second.rss_mib),
        cards,
    )


def _peak(a: int | None, b: int | None) -> int | None:
    return max((mib for mib in (a, b) if mib is not None), default=None)
