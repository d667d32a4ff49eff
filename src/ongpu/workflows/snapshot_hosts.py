"""`ongpu snapshot` for other machines."""

from typing import NamedTuple

from ongpu.model.findings import extended
from ongpu.model.fleet import FleetResult, Selection
from ongpu.model.saved import FleetSnapshot, SnapshotResult
from ongpu.remote import odd_cards
from ongpu.remote.fleet import combined
from ongpu.remote.tasks import SnapshotTask
from ongpu.workflows.hosts import FleetObserver, ask_all
from ongpu.workflows.snapshot import judge_for_saving


class HostSnapshots(NamedTuple):
    file: SnapshotResult | FleetSnapshot  # a single host's is the same as if it had been made there
    saved: list[str]
    missing: list[str]


def snapshot_hosts(python: str | None, selection: Selection, observer: FleetObserver) -> HostSnapshots | FleetResult:
    """Return the hosts' facts or, if none gave any, why not."""
    answers = ask_all(selection, SnapshotTask(python, judge_for_saving, redact=True), observer)
    saved = [answer.host for answer in answers if answer.snapshot]
    missing = [answer.host for answer in answers if not answer.snapshot]
    if not saved:
        return combined(answers, selection)
    if len(answers) == 1:
        return HostSnapshots(extended(answers[0].report, SnapshotResult, snapshot=answers[0].snapshot), saved, missing)
    return HostSnapshots(extended(combined(answers, None, odd_cards.by_health(answers)), FleetSnapshot), saved, missing)
