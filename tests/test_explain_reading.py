"""Logs that were cut short, rotated or saved oddly."""

import bz2
import gzip
import io
import json
import lzma
import os
import random
import sys
import zipfile

import pytest
import zstandard
from msgspec.structs import astuple

import ongpu
from ongpu.logs.explain import explain
from ongpu.logs.reading import BLOCK, file_blocks
from ongpu.model.errors import InputError

FAULT = "RuntimeError: CUDA error: invalid device ordinal\n"
LOG = f"Loading “données” from the cache ██\nstep 1 done\n{FAULT}cleaning up\n"
WORKS = "Created device /job:localhost/replica:0/task:0/device:GPU:0 with 13 MB\n"
PACKERS = {"gzip": gzip.compress, "bzip2": bz2.compress, "xz": lzma.compress, "zstd": zstandard.compress}


def from_bytes(data):
    return explain([("log", file_blocks(io.BytesIO(data), "log"))])


def steps(count):
    generator = random.Random(0)
    return "".join(f"step {step} batch={generator.getrandbits(64):x}\n" for step in range(count))


def notebook(*outputs):
    return json.dumps({"cells": [{"outputs": [output]} for output in outputs], "nbformat": 4}, indent=1).encode()


def zipped(text):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("job.log", text)
    return data.getvalue()


FORMS = {
    **{name: pack(LOG.encode()) for name, pack in PACKERS.items()},
    **{f"{size} NULs first": bytes(size) + LOG.encode() for size in (1, 2, 3, 4, 5, 4099, 1 << 16, 3 * BLOCK + 1)},
    **{f"{size} NULs within": LOG.encode().replace(b"Runt", bytes(size) + b"Runt") for size in (1, 3, 4099, 2 * BLOCK)},
    "lines that end with CR": LOG.replace("\n", "\r").encode(),
    "NULs last": LOG.encode() + bytes(5000),
    "NULs before UTF-16": bytes(5000) + LOG.encode("utf-16-le"),
    "NULs within gzip": gzip.compress(bytes(100_000) + LOG.encode()),
    "two gzips in a row": gzip.compress(LOG.encode()[:70]) + gzip.compress(LOG.encode()[70:]),
    "UTF-16 added to UTF-8": LOG.encode().replace(FAULT.encode(), FAULT.encode("utf-16-le")),
    "cut within a character": f"{LOG}██".encode()[:-1],
    **{f"cut {name}": LOG.encode(name)[:-3] for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    **{f"long {name}": (LOG + steps(2000)).encode(name) for name in ("utf-16-le", "utf-16-be")},
    "notebook with NaN": notebook({"data": {"application/json": [float("nan"), -float("inf")]}}, {"text": LOG}),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_same_report_as_for_the_clean_file(form):
    assert astuple(from_bytes(FORMS[form])) == astuple(ongpu.explain(LOG))


@pytest.mark.parametrize("packer", PACKERS)
def test_a_packed_log_that_is_cut_short_is_read_as_far_as_it_goes(packer):
    data = PACKERS[packer]((LOG + steps(40_000)).encode())
    report = from_bytes(data[:-100])
    assert report.findings == ongpu.explain(LOG).findings
    assert [note.partition(":")[0] for note in report.unknown] == ["`log` is cut short"]


def test_the_last_line_before_the_cut_is_read():
    report = from_bytes(gzip.compress((steps(5000) + FAULT).encode())[:-8])
    assert report.findings[0].evidence[0].startswith("line 5001:")


@pytest.mark.parametrize("damage", [lambda data: data + b"garbage", lambda data: data[:-8] + bytes(8)])
def test_a_damaged_gzip_is_read_and_said_to_be_damaged(damage):
    report = from_bytes(damage(gzip.compress(LOG.encode())))
    assert report.errors and "is damaged" in report.unknown[0]


def test_a_log_that_ends_early_is_never_ready():
    data = gzip.compress((WORKS + steps(100)).encode())
    assert [from_bytes(data).verdict, from_bytes(data[:-20]).verdict] == ["ready", "unknown"]


def test_a_notebook_may_be_cut_anywhere():
    data = notebook(
        {"traceback": [FAULT]}, {"text": ["été\n", "b"], "data": {"image/png": "AAAA", "x": [-1.5e-9, True]}}
    )
    for end in range(data.index(b"ordinal") + len("ordinal"), len(data)):
        report = from_bytes(data[:end])
        assert report.findings == ongpu.explain(FAULT).findings
        assert "cut short" in report.unknown[0]


def test_text_after_a_long_blank_start_keeps_its_line_number():
    assert from_bytes(b"\n" * 3 * BLOCK + FAULT.encode()).findings[0].evidence[0].startswith(f"line {3 * BLOCK + 1}:")


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (bytes(200_000), "only NUL bytes"),
        (zipped(LOG), "zip archive"),
        (gzip.compress(LOG.encode())[:10], "cut short before any text"),
        (gzip.compress(b""), "is empty"),
        (notebook({"text": LOG})[:30], "ends before any cell's output"),
        (b'{"cells": [}', "damaged notebook"),
        (b'{"cells": ' + b"[" * 5000, "damaged notebook"),
        (bytes(64) + random.Random(0).randbytes(9000), "is binary"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_refused_by_its_cause(data, words):
    with pytest.raises(InputError, match=words):
        from_bytes(data)


def test_the_command_names_the_file_that_ended_early(machine):
    (machine.home / "old.log.gz").write_bytes(gzip.compress((LOG + steps(500)).encode())[:-50])
    done = machine.ongpu("explain", "old.log.gz")
    assert done.returncode == 1 and "`old.log.gz` is cut short" in done.stdout


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_paste_ends_at_the_first_ctrl_d():
    keyboard, terminal = os.openpty()
    os.write(keyboard, FAULT.encode() + b"\x04" + b"typed later\n" + b"\x04" * 9)
    with open(terminal, "rb") as file:
        assert "".join(file_blocks(file, "<stdin>")) == FAULT
    os.close(keyboard)
