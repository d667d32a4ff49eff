"""The card that is hotter, narrower or slower than its like, and what only looks so."""

import pytest
from click import unstyle
from msgspec.structs import replace

from ongpu.model.bench import BenchMachine, BenchRecord, BenchResult, BenchRun
from ongpu.model.findings import Report
from ongpu.model.fleet import HostAnswer
from ongpu.model.snapshot import Card, Driver, Health
from ongpu.remote import odd_cards
from ongpu.remote.fleet import combined
from ongpu.render.fleet import fleet_markdown, fleet_text
from tests.test_fleet import SNAPSHOT


def card(celsius=35, width=16, most=16, busy=False, limits=None, name="H100"):
    health = Health(width, most, celsius, limits)
    return Card(name, used_mib=40000 if busy else 0, processes=int(busy), health=health)


def hosts(*cards_of_each):
    answers = []
    for number, cards in enumerate(cards_of_each, 1):
        driver = Driver("580", cards=[replace(one, ordinal=index, index=index) for index, one in enumerate(cards)])
        answers.append(HostAnswer(f"gpu-{number}", Report(), replace(SNAPSHOT, driver=driver)))
    return answers


def named(oddities):
    return [(one.card.host, one.card.index, one.card.how, one.finding and one.finding.severity) for one in oddities]


@pytest.mark.parametrize(
    ("odd", "usual", "how", "severity"),
    [
        (card(70), card(), "hotter", "note"),
        (card(88, busy=True), card(65, busy=True), "hotter", "note"),
        (card(90, limits=["hardware-thermal"]), card(), "hotter", None),
        (card(width=8), card(), "narrower", "warning"),
        (card(width=8, busy=True), card(), "narrower", "warning"),
        (card(width=8, most=8), card(busy=True), "narrower", "note"),
        (card(width=8, limits=["idle"]), card(limits=["idle"]), "narrower", "note"),
        (card(width=1), card(), "narrower", None),
    ],
)
def test_it_is_named_within_a_host_and_across_hosts(odd, usual, how, severity):
    assert named(odd_cards.by_health(hosts([usual, odd, usual]))) == [("gpu-1", 1, how, severity)]
    assert named(odd_cards.by_health(hosts([usual], [usual], [odd]))) == [("gpu-3", 0, how, severity)]


@pytest.mark.parametrize(
    "cards",
    [
        pytest.param([card(), card(), card(82, busy=True)], id="busy among idle"),
        pytest.param([card(busy=True, limits=["idle"])] * 3 + [card(82, busy=True)], id="busy among pausing"),
        pytest.param([card(busy=True)] * 3 + [card(width=8, limits=["idle"])], id="saving power"),
        pytest.param([card(), card(70, width=8)], id="two"),
        pytest.param([card(), card(), card(70, 8), card(70, 8)], id="two kinds"),
        pytest.param([card(degrees, busy=True) for degrees in (55, 60, 64, 68, 72, 78, 84)], id="spread"),
        pytest.param([card(25), card(25), card(45)], id="cool"),
        pytest.param([card(None, None), card(None, None), card(70, 8), Card("H100")], id="unknown"),
        pytest.param([card(), card(), card(70, 8, name="T4")], id="another model"),
    ],
)
def test_no_false_alarm(cards):
    assert odd_cards.by_health(hosts(cards)) == odd_cards.by_health(hosts(*([one] for one in cards))) == []


def test_a_card_in_a_cold_room_is_set_beside_its_own_hosts():
    answers = hosts([card(30)] * 3 + [card(56)], *[[card(50)] * 4] * 3)
    assert named(odd_cards.by_health(answers)) == [("gpu-1", 3, "hotter", "note")]


def test_a_thousand_hosts_in_text_markdown_and_json():
    cards = [[card(30 + index) for index in range(8)] for _ in range(1000)]
    cards[16][3], cards[40][0] = card(74), card(width=8)
    answers = hosts(*cards)
    result = combined(answers, None, odd_cards.by_health(answers))
    assert result.summary == (
        "999 hosts ready, 1 with a slow card; "
        "gpu-41's GPU 0 is narrower than its like; gpu-17's GPU 3 is hotter than its like"
    )
    for text in (unstyle(fleet_text(result)), fleet_markdown(result)):
        assert "GPU 3 (H100) is 40 C hotter than the others of its model" in text and "x8, against x16" in text
    hot = {"host": "gpu-17", "index": 3, "name": "H100", "how": "hotter", "value": 74, "usual": 34, "peers": 7999}
    assert result.own_keys["odd_cards"][1] == hot and result.has_doubts and result.verdict == "ready"


def measured(speed, cpu="EPYC", **changed):
    fields = {"workload": "cnn", "framework": "torch", "device": "gpu:0", "device_name": "H100", "finished": True}
    run = BenchRun(samples_per_s=speed, **fields | changed)
    return BenchResult(runs=[run], record=BenchRecord(version=1, machine=BenchMachine(cpu=cpu)))


@pytest.mark.parametrize(
    ("last", "slow"),
    [
        (measured(600), True),
        (measured(600, samples_per_s_spread=(550, 650)), True),
        (measured(600, samples_per_s_spread=(100, 990)), False),
        (measured(880), False),
        (measured(None), False),
        (measured(600, cpu="Xeon"), False),
        (measured(600, precision="bf16"), False),
        (measured(600, framework_version="2.0"), False),
        (measured(600, tf32=False), False),
        (measured(600, finished=False), False),
        (measured(600, device="cpu"), False),
    ],
)
def test_a_slow_card_is_judged_only_beside_the_same_work(last, slow):
    found = odd_cards.by_speed({"a": measured(1000), "b": measured(980), "c": measured(1030), "d": last})
    assert named(found) == ([("d", 0, "slower", "warning")] if slow else [])
