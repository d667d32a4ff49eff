"""Host names as people and schedulers write them: lists with ranges, and the hosts files of MPI and DeepSpeed."""

import ipaddress
import json
import re
import unicodedata
from typing import BinaryIO

from ongpu.model.errors import InputError
from ongpu.remote.ssh import require_name

MOST = 20000
_LARGEST_FILE = 4 << 20
# Open MPI also takes C's two kinds.
_COMMENT = re.compile(r"#[^\n]*|(?<!ssh:)//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_SETTING = re.compile(r'(?<![^\s,])([\w.-]+)\s*=\s*("[^"]*"|\S*)')
_USER_KEYS = ("user", "username", "user-name", "user_name")  # Hydra's, then Open MPI's


def read_hosts(file: BinaryIO) -> list[str]:
    """Return each host of a file once, as ssh takes it."""
    names: list[tuple[str, str]] = []
    excluded: set[str] = set()
    for number, line in enumerate(_lines(file), 1):
        try:
            if line.startswith("^"):  # Open MPI's way to leave a host out
                excluded.update(machine for machine, _ in _hosts_of(line[1:]))
            else:
                names += _hosts_of(line)
        except InputError as error:
            raise InputError(f"{file.name}, line {number}: {error}", error.hint) from None
    kept = [destination for machine, destination in names if machine not in excluded]
    if not kept:
        raise InputError(f"`{file.name}` names no host", "Give one on each line.")
    return list(dict.fromkeys(kept))


def _lines(file: BinaryIO) -> list[str]:
    """Return the lines without comments, and without the invisible characters that come with pasting."""
    data = file.read(_LARGEST_FILE + 1)
    # By its mark or its zero bytes. A guess from its letters goes wrong on a file this short.
    decoded = data.decode(json.detect_encoding(data), errors="replace")
    if len(data) > _LARGEST_FILE or "\0" in decoded:
        raise InputError(f"`{file.name}` is not a list of hosts: it is binary, or over {_LARGEST_FILE >> 20} MiB")
    visible = "".join(character for character in decoded if unicodedata.category(character) != "Cf")
    text = _COMMENT.sub(lambda comment: " " + "\n" * comment[0].count("\n"), "\n".join(visible.splitlines()))
    return [line.strip() for line in text.split("\n")]


def _hosts_of(line: str) -> list[tuple[str, str]]:
    """Return each machine of a line, with its destination for ssh. Only a user and a port matter of its settings."""
    if "\ufffd" in line:
        raise InputError("it has a character that is not UTF-8", "Remove that, or save the file as UTF-8.")
    if re.match(r"rank\s+\d+\s*=|\+(n\d|[eE]\b)", line):
        raise InputError("it places ranks, and names no host", "Give a file with a host's name on each line.")
    settings = {key.lower(): value.strip('"') for key, value in _SETTING.findall(line)}
    user = next((settings[key] for key in _USER_KEYS if key in settings), "")
    port = settings.get("port")
    if port is not None and not (re.fullmatch("[0-9]{1,5}", port) and 0 < int(port) < 65536):
        raise InputError(f"`{port}` is not a port", "Give a number from 1 to 65535.")
    return [_host(word, user, port) for word in names_in(_SETTING.sub("", line))]


def _host(word: str, user: str, port: str | None) -> tuple[str, str]:
    if word.startswith("ssh://"):
        return word, require_name(word)
    own_user, _, rest = word.rpartition("@")
    machine = _without_count(rest)
    if not machine or machine.isdecimal() or "=" in machine:  # ssh would take a number for an address
        raise InputError(f"`{word}` is not a host name", "A count of processes goes as gpu-1:8 or gpu-1 slots=8.")
    login = f"{own_user or user}@" if own_user or user else ""
    require_name(login + machine)
    if port is None:
        return machine, login + machine
    address = f"[{machine}]" if ":" in machine else machine
    return machine, f"ssh://{login}{address}:{port}"


def _without_count(word: str) -> str:
    """Return the machine of `gpu-1:8`. In an MPI file, what follows a colon is never a port."""
    if bracketed := re.fullmatch(r"\[(.*:.*)\](:\d+)?", word):
        return bracketed[1]
    try:
        ipaddress.IPv6Address(word)
    except ValueError:
        counted = re.fullmatch(r"([^:]+):\d+(:[\w.-]+){0,2}", word)
        if ":" in word and not counted:
            raise InputError(f"`{word}` is not a host name", "Write gpu-1, gpu-1:8 or an IP address.") from None
        return counted[1] if counted else word
    return word


def names_in(text: str) -> list[str]:
    """Return the names in a list: five for `a, gpu-[01-03,07]`."""
    return [name for word in re.findall(r"(?:\[[\d,-]*\]|[^\s,])+", text) for name in expanded(word)]


def expanded(name: str) -> list[str]:
    ranged = re.fullmatch(r"([^\[]+)\[(\d{1,9}(?:-\d{1,9})?(?:,\d{1,9}(?:-\d{1,9})?)*)\](.*)", name, re.ASCII)
    if not ranged:
        return [name]
    spans = [(span.partition("-")[0], span.rpartition("-")[2]) for span in ranged[2].split(",")]
    counts, ends = [int(last) - int(first) + 1 for first, last in spans], expanded(ranged[3])
    if min(counts) < 1 or sum(counts) * len(ends) > MOST:
        raise InputError(f"`{name}` has a range that runs backwards, or to over {MOST} hosts")
    numbers = [str(n).zfill(len(first)) for first, last in spans for n in range(int(first), int(last) + 1)]
    return [ranged[1] + number + end for number in numbers for end in ends]
