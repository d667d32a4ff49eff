"""Real PyTorch, on the stand-in CUDA runtime, judges doctor's verdicts and the memory cap."""

import functools
import json

import pytest

from tests.support.runtime import Runtime

pytestmark = pytest.mark.stacks
OLD, NEW = "torch-2.5", "torch-2.14"

OPINION = """
import json, torch, warnings
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    available = torch.cuda.is_available()
    names = [torch.cuda.get_device_name(card) for card in range(torch.cuda.device_count())] if available else []
print(json.dumps({"available": available, "names": names, "warnings": [str(warning.message) for warning in caught]}))
"""
# For each card in its arguments: whether 45% and then 55% of the card's memory can be had.
JOB = """
import ctypes, json, os, sys, torch
{first}
def fits(card, share):
    size = int(torch.cuda.get_device_properties(card).total_memory * share)
    try:
        torch.empty(size, dtype=torch.uint8, device=card)
    except torch.OutOfMemoryError:
        return False
    torch.cuda.empty_cache()
    return True
facts = dict(current=torch.cuda.current_device())
facts["fits"] = [[fits(int(card), 0.45), fits(int(card), 0.55)] for card in sys.argv[1:]]
driver, cards = ctypes.CDLL("libcuda.so.1"), range(torch.cuda.device_count())
facts["contexts"] = [card for card in cards if driver.contexts_alive(card)]
facts["touched"] = [card for card in cards if driver.contexts_made(card)]
facts["max_split_size"] = torch.cuda.memory_stats()["max_split_size"]
print(json.dumps(facts))
"""
CAPPED, UNCAPPED = [True, False], [True, True]


@pytest.fixture(scope="module")
def runtime(tmp_path_factory, driver):
    return functools.cache(lambda name: Runtime(name, tmp_path_factory.mktemp(name), driver))


def answer(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {"stderr": done.stderr}


@pytest.fixture
def compare(machine, runtime):
    """doctor's report and PyTorch's opinion, once they have been seen to agree."""

    def both(name):
        report = machine.doctor(runtime(name).prefix)
        torch = answer(machine.run(*runtime(name).python(machine), "-c", OPINION))
        usable = [card for card in torch["names"] if not any(card in warning for warning in torch["warnings"])]
        assert [gpu["name"] for gpu in report["gpus"] if gpu["verdict"] == "ready"] == usable
        # A job takes the first card unless it is told otherwise.
        assert (report["verdict"] == "ready") == (torch["available"] and torch["names"][0] in usable)
        if torch["available"]:
            assert [gpu["name"] for gpu in report["gpus"] if gpu["index"] is not None] == torch["names"]
        return report, torch

    return both


@pytest.mark.parametrize("name", [OLD, NEW])
def test_healthy_machine(machine, compare, name):
    machine.gpu("H100", "4090")
    report, torch = compare(name)
    assert (report.codes, len(torch["names"]), torch["warnings"]) == ([], 2, [])


@pytest.mark.parametrize("name", [OLD, NEW])
@pytest.mark.parametrize(
    ("visible", "codes", "count"), [("", ["gpu-hidden"], 0), ("2", ["gpu-hidden"], 0), ("1", [], 1)]
)
def test_hidden_cards(machine, compare, name, visible, codes, count):
    machine.gpu("H100", "T4").set(CUDA_VISIBLE_DEVICES=visible)
    report, torch = compare(name)
    assert (report.codes, len(torch["names"])) == (codes, count)


@pytest.mark.parametrize(("name", "version"), [(OLD, "470.256.02"), (NEW, "570.172.08")])
def test_old_driver(machine, compare, name, version):
    machine.gpu("T4", driver=version)
    report, torch = compare(name)
    assert report.codes == ["driver-too-old"]
    assert not torch["available"] and "driver on your system is too old" in torch["warnings"][0]


def test_older_driver_of_the_same_major(machine, compare):
    machine.gpu("T4", driver="525.147.05")
    report, torch = compare(OLD)
    assert (report.codes, torch["available"]) == ([], True)


@pytest.mark.parametrize(
    ("name", "cards", "codes"),
    [
        (OLD, ["5090"], ["gpu-too-new"]),
        (OLD, ["4090", "5090"], ["gpu-too-new?"]),
        (OLD, ["5090", "4090"], ["gpu-too-new"]),
        (OLD, ["1080 Ti"], []),
        (NEW, ["5090"], []),
        (NEW, ["V100"], ["gpu-too-old"]),
        (NEW, ["T4", "1080 Ti"], ["gpu-too-old?"]),
    ],
)
def test_architecture_warning(machine, compare, name, cards, codes):
    machine.gpu(*cards)
    report, torch = compare(name)
    assert report.codes[:1] == codes
    assert torch["available"] and bool(torch["warnings"]) == bool(codes)


def test_card_newer_than_the_newest_build(machine, compare):
    machine.gpu("5090")
    machine.set(SIM_GPUS=machine.env["SIM_GPUS"].replace("|12|0|", "|14|0|"))
    report, torch = compare(NEW)
    assert report.codes == ["gpu-too-new"] and "14.0" in torch["warnings"][0]


@pytest.fixture
def job(machine, runtime):
    """Runs JOB on four cards of different sizes, under a cap of a half."""
    machine.gpu("T4", "H100", "A100", "4090")

    def run(name, *cards, first="", capped=True):
        command = [*runtime(name).python(machine), "-c", JOB.format(first=first), *cards]
        if not capped:
            return answer(machine.run(*command))
        return answer(machine.ongpu("run", "--memory-fraction", "0.5", "--", *command))

    return run


@pytest.mark.parametrize("name", [OLD, NEW])
def test_the_cap_holds_and_changes_nothing_else(job, name):
    alone, capped = job(name, 1, 2, capped=False), job(name, 1, 2)
    assert (alone["fits"], capped["fits"]) == ([UNCAPPED, UNCAPPED], [CAPPED, CAPPED])
    assert capped["current"] == alone["current"] == 0
    assert capped["contexts"] == alone["contexts"] == [1, 2]


@pytest.mark.parametrize("name", [OLD, NEW])
def test_a_job_keeps_the_card_that_it_chose(job, name):
    facts = job(name, 2, first="torch.cuda.set_device(2)")
    assert (facts["current"], facts["fits"], facts["contexts"]) == (2, [CAPPED], [2])


def test_a_card_that_another_library_chose_stays_current(job):
    facts = job(OLD, 1, first="ctypes.CDLL(None).cudaSetDevice(1)")
    assert (facts["current"], facts["fits"], facts["contexts"]) == (1, [CAPPED], [1])


def test_a_rank_with_one_card_touches_no_other(machine, job):
    machine.set(LOCAL_RANK=2, LOCAL_WORLD_SIZE=4)
    facts = job(OLD, 2)
    assert (facts["current"], facts["fits"], facts["touched"]) == (0, [CAPPED], [2])


def test_a_rank_with_two_cards_is_capped_on_both(machine, job):
    machine.set(LOCAL_RANK=1, LOCAL_WORLD_SIZE=2)
    facts = job(OLD, 2, 3)
    assert (facts["fits"], facts["contexts"]) == ([CAPPED, CAPPED], [2, 3])


def test_cards_that_are_not_shared_are_left_alone(machine, job):
    machine.gpu("T4", "H100|0|3", "A100|0|2")  # exclusive, and prohibited
    facts = job(OLD, 0)
    assert (facts["fits"], facts["touched"]) == ([CAPPED], [0])
    assert "memory of cuda:1 is not capped" in facts["stderr"]


@pytest.mark.parametrize(("mode", "fits"), [(3, [CAPPED]), (2, [])])
def test_the_only_card_is_capped_if_it_takes_a_context(machine, job, mode, fits):
    machine.gpu(f"T4|0|{mode}")
    facts = job(OLD, *range(len(fits)))
    assert facts["fits"] == fits
    assert ("is not capped" in facts["stderr"]) == (not fits)


def test_cudas_own_allocator_is_capped_too(machine, job):
    machine.set(PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")
    facts = job(OLD, 0, 1)
    assert (facts["current"], facts["fits"]) == (0, [CAPPED, CAPPED])


@pytest.mark.parametrize("variable", ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"])
def test_allocator_settings_made_after_the_import_hold_beside_the_cap(job, variable):
    facts = job(NEW, 1, first=f"os.environ['{variable}'] = 'max_split_size_mb:128'")
    assert (facts["fits"], facts["max_split_size"]) == ([CAPPED], 128 << 20)


def test_an_old_pytorch_started_by_a_new_one(machine, job):
    machine.set(PYTORCH_CUDA_ALLOC_CONF="max_split_size_mb:128,per_process_memory_fraction:0.5")
    facts = job(OLD, 1)
    assert (facts["fits"], facts["max_split_size"]) == ([CAPPED], 128 << 20)
