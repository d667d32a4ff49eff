"""What a new user meets first: the list of commands, a slip of the hand, a missing extra."""

import importlib.metadata
import json
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

from ongpu import extras
from ongpu.catalog import cards
from ongpu.cli import main
from ongpu.frameworks import KNOWN, likely_meant
from ongpu.model.errors import InputError


def said(*arguments, code=2):
    result = CliRunner().invoke(main, arguments, prog_name="ongpu")
    assert result.exit_code == code, result.output
    return result.output


def test_help_groups_the_commands_by_job():
    page = said("--help", code=0)
    assert re.search(r"Find the cause:\n  doctor .*\n  explain ", page) and "Make it work:\n  fix " in page
    assert "pre-commit" not in page and "..." not in page.partition("Find the cause")[2]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("docter", "doctor"),
        ("fxi", "fix"),
        ("Verify", "verify"),
        ("install", "setup"),
        ("benchmark", "bench"),
        ("aws pik", "pick"),
        ("doctor --gpu h1000", "H100"),
        ("doctor --gpu rtx4900", "RTX 4090"),
        ("doctor --gpu g5.xlage", "g5.xlarge"),
        ("doctor --gpu g4dn.xlrage", "g4dn.xlarge"),
    ],
)
def test_a_slip_gets_a_suggestion(typed, meant):
    assert f"Did you mean `{meant}`?" in said(*typed.split())


@pytest.mark.parametrize("typed", ["xyzzy", "doctor --gpu radeon", "doctor --gpu zzz"])
def test_nothing_is_suggested_for_a_word_that_is_like_none(typed):
    assert "Did you mean" not in said(*typed.split())


def test_every_card_that_can_be_suggested_is_known():
    assert [name for spelling, name in cards._short_names().items() if spelling and not cards.by_name(name)] == []


def test_swapped_letters_in_any_framework_are_seen_through():
    for name in KNOWN:
        assert likely_meant(name) is None
        assert likely_meant(name[:-2] + name[-1] + name[-2]) in (name, None) and likely_meant(name + "x") == name
    assert [likely_meant(name) for name in ("torhc", "pytroch", "tensorflwo")] == ["torch", "torch", "tensorflow"]
    assert {likely_meant(name) for name in ("transformers", "pandas", "requests")} == {None}


def test_a_mistyped_framework_is_not_offered_for_installing(machine, healthy, wheels):
    (finding,) = machine.doctor(healthy, "--framework", "torhc")["findings"]
    assert finding["remedy"]["text"] == "Did you mean `--framework torch`?" and not finding["remedy"]["commands"]
    assert "Did you mean `torch`" in machine.ongpu("setup", "torhc", "--dry-run").stdout
    assert "Did you mean `torch`?" in machine.ongpu("bench", "--framework", "pytroch", "--python", healthy).stderr


GIT = {
    "url": "https://example.org/ongpu",
    "vcs_info": {"vcs": "git", "requested_revision": "main", "commit_id": "1a2b"},
}
WHEEL = {"url": "file:///w/ongpu-1-py3-none-any.whl", "archive_info": {}}


@pytest.mark.parametrize(
    ("mark", "installer", "origin", "command"),
    [
        ("pipx_metadata.json", "pip", GIT, "pipx install --force 'ongpu[setup,aws] @ git+https://example.org/ongpu@1a2b'"),
        ("uv-receipt.toml", "uv", WHEEL, f"uv tool install 'ongpu[setup,aws] @ {WHEEL['url']}'"),
        ("uv-receipt.toml", "uv", None, 'uv tool install "ongpu[setup,aws]"'),
        ("pyvenv.cfg", "uv", WHEEL, f'uv pip install --python {sys.executable} "ongpu[aws]"'),
        ("pyvenv.cfg", "pip", GIT, f'{sys.executable} -m pip install "ongpu[aws]"'),
    ],
)  # fmt: skip
def test_a_missing_extra_names_the_installer_that_ongpu_came_from(
    tmp_path, monkeypatch, mark, installer, origin, command
):
    (tmp_path / mark).touch()
    (tmp_path / "INSTALLER").write_text(f"{installer}\n")
    if origin:
        (tmp_path / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr(importlib.metadata, "distribution", lambda _: importlib.metadata.PathDistribution(tmp_path))
    monkeypatch.setattr(extras, "installed", lambda extra: extra == "setup")
    with pytest.raises(InputError) as refusal:
        extras.require("aws", "talking to AWS")
    assert refusal.value.hint == f"Run: {command}"


def test_a_report_shows_itself_without_ipython():
    program = "import ongpu, sys; print(ongpu.explain('CUDA error: out of memory <i>')._repr_html_(), 'IPython' in sys.modules)"
    page = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "[out-of-memory]" in page and "&lt;i&gt;" in page and page.endswith("</pre> False\n")
