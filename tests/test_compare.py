"""compare, on a stored version 1 record and on edited copies of it."""

import csv
import io
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from ongpu.bench.tf32 import allows_tf32
from ongpu.catalog.instances import usd_per_hour
from ongpu.cli import main
from ongpu.model.bench import BenchRun

STORED = Path(__file__).parent / "fixtures/bench-v1.json"


@pytest.fixture
def record(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(name, seconds, machine=None, **run):
        document = json.loads(STORED.read_text())
        document["record"]["machine"] |= machine or {}
        document["runs"][0] |= {"seconds": seconds, **run}
        Path("all", name).mkdir(parents=True)
        Path("all", name, "record.json").write_text(json.dumps(document))
        return f"all/{name}"

    return make


def compare(*arguments, code=0):
    result = CliRunner().invoke(main, ["compare", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def rows(*arguments):
    return json.loads(compare(*arguments, "--json"))["rows"]


def test_a_version_1_record_opens():
    (row,) = rows(STORED)
    assert (row["machine"], row["workload"], row["device"], row["projected"]) == ("bench-v1", "mlp", "cpu", False)
    assert row["test_accuracy"] > 0.978 and row["whole_seconds"] == pytest.approx(1_200_000 / row["samples_per_s"])


def test_machines_are_ranked_and_priced(record):
    record("laptop", 400)
    record("rented", 40, {"instance_type": "g4dn.xlarge"}, device="gpu:0", device_name="Tesla T4")
    record("quick", 3, projected_seconds=200)
    found = rows("all", "all/laptop/record.json", "--price", "laptop=$0.09")
    assert [(row["machine"], row["speedup_over_slowest"]) for row in found] == [
        ("g4dn.xlarge", 10),
        ("quick", 2),
        ("laptop", 1),
    ]
    assert [row["usd"] for row in found] == [pytest.approx(usd_per_hour("g4dn.xlarge") / 90), None, pytest.approx(0.01)]
    assert found[1]["projected"] and found[1]["test_accuracy"] is None
    assert [row["usd_per_hour"] for row in rows("all", "--price", "2", "--price", "all/quick/=0")] == [2, 0, 2]
    assert "no record is of that" in compare("all", "--price", "lapton=1", code=2)
    assert "is no price" in compare("all", "--price", "nan", code=2)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"batch_size": 512}, "batch size 512"),
        ({"planned_epochs": 1}, "1 epoch"),
        ({"precision": "bf16"}, "bf16"),
        ({"data": "other-1234"}, "other data, 1234"),
    ],
)
def test_other_work_gets_no_speed_up(record, change, words):
    places = record("odd", 1, **change), record("usual", 100)
    assert [(row["machine"], row["speedup_over_slowest"]) for row in rows(*places)] == [("usual", 1), ("odd", None)]
    assert f"not comparable: {words}" in compare(*places)


def test_published_figures_are_labelled_and_give_the_first_storys_table(record):
    found = rows(record("mine", 31), "--published")
    assert [row["whole_seconds"] for row in found if row["workload"] == "cnn"] == [80, 712, 971, 1102]
    assert [(row["published"], row["speedup_over_slowest"]) for row in found[:3]] == [
        (False, 15),
        (True, 7.5),
        (True, 1),
    ]
    assert compare("--published").count("published") == 9


def test_no_record_is_passed_over_or_overwritten(record):
    record("outer", 9), record("outer/inner", 3)
    assert "would overwrite a record" in compare("all/outer", "--html", "all/outer/record.json", code=2)
    assert [row["machine"] for row in rows("all/outer")] == ["inner", "outer"]


def test_other_data_is_never_the_baseline(record):
    found = rows(record("mine", 1, data="other-1234"), "--published")
    assert [row["comparable"] for row in found if row["workload"] == "mlp"] == [True, True, False]


def test_a_label_stays_text_in_every_form(record):
    place = record("a", 5, {"label": "=1+1|<script>\x1b[2J\n"})
    assert "\x1b" not in compare(place, "--html", "page.html")
    assert "&lt;script&gt;" in Path("page.html").read_text() and "<script" not in Path("page.html").read_text()
    assert r"=1+1\|\<script\>" in compare(place, "--markdown")
    (row,) = csv.DictReader(io.StringIO(compare(place, "--csv")))
    assert (row["machine"], row["whole_seconds"]) == ("'=1+1|<script> ", "5")


def test_records_as_people_send_them(tmp_path):
    path, text = tmp_path / "bench-v1.json", STORED.read_text()
    for data in (text.encode("utf-16"), f"```json\r\n{text}\r\n```".encode("utf-8-sig")):
        path.write_bytes(data)
        assert compare(path) == compare(STORED)
    for spoiled, words in (
        ("", "is empty"),
        (text[:900], "is damaged"),
        ('{"schema": 1}', "not from `ongpu bench`"),
        (text.replace('"version": 1', '"version": 99'), "Upgrade ongpu"),
        (text.replace('"seconds": ', '"seconds": -'), "is damaged"),
    ):
        path.write_text(spoiled)
        assert words in compare(path, code=2)
    assert "has no `record.json`" in compare(tmp_path, code=2)


def test_a_damaged_record_is_named_and_the_others_are_compared(record):
    record("laptop", 400), record("server", 40)
    Path(record("cut", 1), "record.json").write_text(STORED.read_text()[:900])
    result = CliRunner().invoke(main, ["compare", "all", "--json"])
    document = json.loads(result.stdout)
    assert (result.exit_code, [row["machine"] for row in document["rows"]]) == (0, ["server", "laptop"])
    assert "all/cut/record.json` is damaged" in document["unknown"][0] and "left out" in result.stderr


@pytest.mark.parametrize(
    ("framework", "version", "workload", "card", "more", "marked"),
    [
        ("jax", "0.11.2", "mlp", "NVIDIA H200", {}, True),
        ("tensorflow", "2.21.0", "mlp", "NVIDIA A10G", {}, True),
        ("torch", "2.11.0", "cnn", "NVIDIA H200", {}, True),
        ("torch", "1.11.0", "mlp", "NVIDIA A100-SXM4-40GB", {}, True),
        ("torch", "2.11.0", "mlp", "NVIDIA H200", {}, False),
        ("tensorflow", "2.21.0", "mlp", "Tesla T4", {}, False),
        ("tensorflow", "2.21.0", "mlp", "NVIDIA H200", {"precision": "bf16"}, False),
        ("jax", "0.11.2", "mlp", "NVIDIA H200", {"tf32": False}, False),
        ("jax", "0.11.2", "mlp", "a card of the future", {}, None),
    ],
)
def test_tf32_is_marked(record, framework, version, workload, card, more, marked):
    run = {"framework": framework, "framework_version": version, "workload": workload, "device_name": card}
    place = record("a", 5, device="gpu:0", **run, **more)
    assert rows(place)[0]["tf32"] is marked and ("TF32" in compare(place)) == bool(marked)


def test_variables_switch_tf32():
    def allowed(framework, **variables):
        run = BenchRun(workload="mlp", framework=framework, framework_version="13.0", device="gpu:0")
        return allows_tf32(run, "9.0", variables)

    assert allowed("cupy", CUPY_TF32="1") and allowed("torch", TORCH_ALLOW_TF32_CUBLAS_OVERRIDE="1")
    assert allowed("cupy") is allowed("tensorflow", NVIDIA_TF32_OVERRIDE="0") is False
    assert allowed("jax", JAX_DEFAULT_MATMUL_PRECISION="highest") is False
