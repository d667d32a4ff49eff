"""Hosts files as Open MPI, MPICH and DeepSpeed write them, and as editors save them."""

import io

import pytest

from ongpu.model.errors import InputError
from ongpu.remote.hostlist import read_hosts


def hosts_in(data):
    file = io.BytesIO(data)
    file.name = "hosts"
    return read_hosts(file)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_as_people_save_them(encoding, end):
    text = end.join(["# café", "a slots=8", "", " me@b, c  # new", "g[08-10]"])
    assert hosts_in(text.encode(encoding)) == ["a", "me@b", "c", "g08", "g09", "g10"]


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("gpu-1\u200b\n", "gpu-1"),
        ("\u2060a\xa0\n\ufeffb\u202fslots=2\u200e", "a b"),
        ("gpu-1:8\ngpu-2:8 ifhn=10.0.0.2\ngpu-3:2 binding=user:0,1 user=me", "gpu-1 gpu-2 me@gpu-3"),
        ("a:2:mlx5_0\n10.0.0.1:4\nme@b:4", "a 10.0.0.1 me@b"),
        ("a slots = 8 max_slots= 16\nb\tslots =8 max-slots=9", "a b"),
        (
            "a username=me\nb port=2222\nc user_name = me port=22\nyou@d user-name=me",
            "me@a ssh://b:2222 ssh://me@c:22 you@d",
        ),
        (
            "::1\nfe80::1:8 slots=2\nme@fe80::2%eth0\n[::2]:8\n::3 port=22",
            "::1 fe80::1:8 me@fe80::2%eth0 ::2 ssh://[::3]:22",
        ),
        ("a\na\na:4\nb\na slots=2", "a b"),
        ("// old\na // b\n/* c\nd */ e\nssh://me@f:2222 # g", "a e ssh://me@f:2222"),
        ("g[1-3] username=me\n^g2", "me@g1 me@g3"),
    ],
)
def test_as_launchers_write_them(text, hosts):
    assert hosts_in(text.encode()) == hosts.split()


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "no host"),
        (b"a\n-oX\n", "line 2"),
        (b"/* a\nb */\na;b", "line 3: `a;b` is not a host name"),
        (b"g[9-1]", "backwards"),
        (b"[gpu]", "not a"),
        (b"gpu-1 8", "`8` is not a host name"),
        (b"a\xa0", "not UTF-8"),
        (b"gpu-1:x", "not a host name"),
        (b"a port=99999", "not a port"),
        (b"a username=-oX", "not a host name"),
        (b"rank 0=a slot=1", "places ranks"),
        (b"\x7fELF\x02\x01\x01" + bytes(64), "binary"),
    ],
)
def test_a_bad_one_says_why(data, words):
    with pytest.raises(InputError, match=words):
        hosts_in(data)
