"""The files of an image: its archives, its layers on top of each other, and what a damaged or hostile one can do."""

import gzip
import io
import json
import os
import random
import subprocess
import tarfile
from unittest import mock

import pytest
import zstandard

from ongpu.formats import tar
from ongpu.formats.elf import Elf
from ongpu.formats.errors import DamagedError
from ongpu.formats.fatbin import read_kernels
from ongpu.formats.streams import SeekingStream
from ongpu.model.errors import InputError
from ongpu.targets.folder import RootFolder
from ongpu.targets.image import open_image
from ongpu.targets.image.layers import Layers
from tests.support.binaries import container, library
from tests.support.images import FORMS, HardLink, Link, image_files, layer, save

BASE = {"usr/lib/a": "one", "usr/lib/b": "two", "usr/share/doc/c": "three", "lib": Link("usr/lib")}


def tree(root, folder=""):
    found = {}
    for name, is_folder in root.children(folder or "/").items():
        path = f"{folder}/{name}"
        found |= {path: None} | tree(root, path) if is_folder else {path: root.link_target(path) or root.read(path)}
    return found


def files_of(tmp_path, *layers, form="docker"):
    with open_image(str(save(tmp_path / "image", list(map(layer, layers)), form=form))) as image:
        return {path: text for path, text in tree(image.root).items() if text is not None}


def refusal(path, platform=""):
    with pytest.raises(InputError) as raised, open_image(str(path), platform):
        pass
    return f"{raised.value} {raised.value.hint}"


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_entries_are_those_that_tarfile_reads(format):
    files = {"./a": "x" * 513, "é/" + "d" * 90 + "/" + "n" * 90: "", "folder": None, "l": Link("a"), "h": HardLink("a")}
    if format != tarfile.USTAR_FORMAT:
        files |= {"n" * 300: "long", "far": Link("t" * 200), os.fsdecode(b"\xff"): "not UTF-8"}
    data = layer(files, format)
    ours = [(os.fsdecode(one.path), one.size, one.offset, os.fsdecode(one.link)) for one in tar.entries(SeekingStream(io.BytesIO(data)))]  # fmt: skip
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        assert ours == [(os.path.normpath(one.name), one.size, one.offset_data, one.linkname) for one in archive]


@pytest.mark.parametrize("format", ["gnu", "pax"])
def test_the_file_after_a_sparse_one(tmp_path, format):
    with (tmp_path / "holes").open("wb") as file:
        for at in range(40):
            file.seek(at << 16)
            file.write(b"x")
    (tmp_path / "next").write_text("text")
    data = subprocess.run(["tar", "-cS", f"--format={format}", "holes", "next"], cwd=tmp_path, capture_output=True)
    assert [one.path for one in tar.entries(SeekingStream(io.BytesIO(data.stdout)))] == [b"holes", b"next"]


@pytest.mark.parametrize("form", FORMS)
def test_later_layers_replace_and_remove(tmp_path, form):
    second = {"usr/lib/a": "new", "usr/lib/.wh.b": "", "usr/share/.wh..wh..opq": "", "usr/share/own": "kept"}
    assert files_of(tmp_path, BASE, second, form=form) == {
        "/lib": "usr/lib",
        "/usr/lib/a": "new",
        "/usr/share/own": "kept",
    }


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ([{"d/a": "1"}, {".wh.d": ""}, {"d/b": "2"}], {"/d/b": "2"}),
        ([{"d/a": "1"}, {"d": "file"}, {"d/b": "2"}], {"/d/b": "2"}),
        ([{"d/a": "1"}, {"d/b": "2", ".wh.d": ""}], {"/d/b": "2"}),
        ([{"d/e/a": "1"}, {"d/e/b": "2", "d/.wh..wh..opq": ""}], {"/d/e/b": "2"}),
        ([{"a": "1", "b": HardLink("a")}, {".wh.a": ""}], {"/b": "1"}),
        ([{"a": "1", "b": HardLink("./a")}, {"a": "2"}], {"/a": "2", "/b": "1"}),
        ([{"a": "1"}, {"b": HardLink("a")}], {"/a": "1", "/b": "1"}),
        ([{"a": "1"}, {".wh.a": ""}, {"a": "1"}], {"/a": "1"}),
        ([{"a": "1"}, {}, {"../../b": "2", "/c": "3"}], {"/a": "1", "/b": "2", "/c": "3"}),
    ],
)
def test_the_rules_of_layers(tmp_path, layers, expected):
    assert files_of(tmp_path, *layers) == expected


def test_any_layers_make_the_tree_that_unpacking_them_in_turn_does(tmp_path):
    for seed in range(60):
        chance, layers, expected = random.Random(seed), [], {}
        for number in range(chance.randint(1, 5)):
            paths = {"/".join(chance.choices("ab", k=chance.randint(1, 3))) for _ in range(3)}
            own = {}
            for path in (path for path in sorted(paths) if not any(path.startswith(f"{other}/") for other in paths)):
                folder, slash, name = path.rpartition("/")
                step = chance.choice(["write", "write", "remove", "empty"])
                for old in list(expected):
                    if f"{old}/".startswith(f"/{path}/") or f"/{path}".startswith(f"{old}/"):
                        del expected[old]
                if step == "write":
                    own[path] = expected[f"/{path}"] = f"{number}"
                else:
                    own[f"{folder}{slash}.wh.{name}" if step == "remove" else f"{path}/.wh..wh..opq"] = ""
            layers.append(own)
        assert files_of(tmp_path, *layers) == expected, seed


@pytest.mark.parametrize("form", ["docker", "oci-gzip", "docker.gz", "oci-gzip.gz"])
def test_a_binary_is_read_from_what_was_kept_and_anything_else_from_the_layer(tmp_path, form):
    kernels = b"".join(container("sm_80 sm_90") + bytes(20_000) for _ in range(30))
    binary = library(tmp_path / "libx.so", needs=["libcudart.so.12"], kernels=kernels, text="a message")
    files = {"usr/libx.so": binary, "usr/weights.bin": b"w" * 100_000}
    with open_image(str(save(tmp_path / "image", [layer(files)], form=form))) as (root, _):
        with mock.patch.object(Layers, "_complete", side_effect=AssertionError), Elf(root.open("/usr/libx.so")) as elf:
            assert (read_kernels(elf).containers, elf.links().needed) == (30, ["libcudart.so.12"])
        assert root.read_bytes("/usr/libx.so") == binary.read_bytes()
        assert root.read_bytes("/usr/weights.bin") == b"w" * 100_000


@pytest.mark.parametrize("form", ["docker", "oci-zstd"])
def test_no_link_or_path_leads_outside(tmp_path, form, monkeypatch):
    secret, scratch = tmp_path / "secret", tmp_path / "scratch"
    secret.write_text("private")
    scratch.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    files = {
        "usr/absolute": Link(str(secret)),
        "usr/up": Link(f"../../../..{secret}"),
        "usr/hard": HardLink(str(secret)),
    }
    files |= {"usr/out": Link(str(tmp_path)), "usr/out/secret": "overwritten", f"../../..{tmp_path}/new.py": "written"}
    files |= {"usr/loop": Link("loop"), "usr/own": HardLink("usr/own")}
    with open_image(str(save(tmp_path / "image", [layer(files)], form=form))) as (root, _):
        assert {root.read(f"/usr/{name}") for name in ("absolute", "up", "hard", "loop", "own")} == {""}
    assert (secret.read_text(), sorted(os.listdir(tmp_path))) == ("private", ["image", "scratch", "secret"])
    assert not os.listdir(scratch)


def test_a_manifest_cannot_name_a_layer_outside(tmp_path):
    (tmp_path / "outside.tar").write_bytes(layer(BASE))
    folder = tmp_path / "image"
    folder.mkdir()
    (folder / "config.json").write_text("{}")
    (folder / "link.tar").symlink_to(tmp_path / "outside.tar")
    for name in ("../outside.tar", str(tmp_path / "outside.tar"), "link.tar"):
        (folder / "manifest.json").write_text(json.dumps([{"Config": "config.json", "Layers": [name]}]))
        assert "lacks its layer" in refusal(folder)


@pytest.mark.parametrize("form", [form for form in FORMS if form.startswith(("docker", "oci"))])
def test_an_archive_that_is_cut_anywhere(tmp_path, form):
    path = save(tmp_path / "image", [layer(BASE | {"usr/noise": random.Random(0).randbytes(30_000)})], form=form)
    data = path.read_bytes()
    length = len(data) if "." in form else len(data.rstrip(b"\0"))
    for end in range(300, length, length // 40):
        path.write_bytes(data[:end])
        assert "is cut short" in refusal(path), end


def test_changed_bytes_give_an_error_or_a_result(tmp_path):
    for form in ("docker", "oci-gzip", "docker.zst"):
        data = save(tmp_path / "image", [layer(BASE)], form=form).read_bytes()
        refused = 0
        for seed in range(100):
            chance, changed = random.Random(seed), bytearray(data)
            for _ in range(3):
                changed[chance.randrange(len(data.rstrip(b"\0")))] = chance.randrange(256)
            (tmp_path / "image").write_bytes(changed)
            try:
                with open_image(str(tmp_path / "image")) as image:
                    tree(image.root)
            except InputError:
                refused += 1
        assert refused > 30


def test_a_layer_with_a_wrong_checksum(tmp_path):
    blob = bytearray(gzip.compress(layer(BASE)))
    blob[-6] ^= 1
    assert "has a layer that is damaged: CRC" in refusal(save(tmp_path / "image", [bytes(blob)]))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"FROM python:3.12\n", "is not a tar archive"),
        (gzip.compress(b"text" * 1000), "is not a tar archive"),
        (layer({"notes.txt": ""}), "holds no image"),
        (layer({"manifest.json": "[{"}), "has a damaged manifest.json"),
        (layer({"index.json": '{"manifests": [{"digest": "sha256:../x"}]}'}), "has a damaged manifest"),
        (layer({"manifest.json": "[]"}), "holds no image for Linux"),
    ],
    ids=range(7),
)
def test_a_file_that_is_no_image(tmp_path, content, words):
    (tmp_path / "image").write_bytes(content)
    assert words in refusal(tmp_path / "image")


def test_the_limits(tmp_path):
    entry = tarfile.TarInfo("huge")
    entry.size = 200 << 30
    assert "more than 128 GB" in refusal(save(tmp_path / "image", [entry.tobuf(tarfile.GNU_FORMAT)], form="oci-gzip"))
    assert "more than 200 layers" in refusal(save(tmp_path / "image", [layer(BASE)] * 201))
    with mock.patch("ongpu.targets.image.index.MOST_ENTRIES", 50):
        assert "more than 50 files" in refusal(save(tmp_path / "image", [layer({"d/" * 60 + "f": ""})]))
    with pytest.raises(DamagedError, match="more than 4096 bytes"):
        list(tar.entries(SeekingStream(io.BytesIO(layer({"n" * 5000: ""})))))


def test_several_images_in_one_file(tmp_path):
    parts = [("app:1", "amd64"), ("app:2", "amd64"), ("app:2", "arm64")]
    files, entries = {}, []
    for tag, processor in parts:
        files |= image_files([layer({"which": tag + processor})], kind="oci", tag=tag, architecture=processor)
        entries += json.loads(files["index.json"])["manifests"]
    entries.append({"digest": "sha256:" + "0" * 64})  # a platform that was not saved
    (tmp_path / "all").write_bytes(layer(files | {"index.json": json.dumps({"manifests": entries})}))
    assert "Name one as FILE:TAG. It has app:1 and app:2" in refusal(tmp_path / "all")
    assert "no image for linux/ppc64le" in refusal(tmp_path / "all", "linux/ppc64le")
    for name, platform, which in [("all:app:1", "", "app:1amd64"), ("all:2", "linux/arm64", "app:2arm64")]:
        with open_image(f"oci-archive:{tmp_path}/{name}", platform) as image:
            assert image.root.read("/which") == which


def test_bare_files_and_a_bundle(tmp_path):
    (tmp_path / "exported.tar.gz").write_bytes(gzip.compress(layer(BASE)))
    with tarfile.open(tmp_path / "exported.tar.gz") as archive:
        archive.extractall(tmp_path / "bundle/rootfs", filter="tar")
    (tmp_path / "bundle/config.json").write_text('{"process": {"env": ["CUDA_HOME=/cuda"]}}')
    for name, home in [("exported.tar.gz", None), ("bundle/rootfs", None), ("bundle", "/cuda")]:
        with open_image(str(tmp_path / name)) as (root, _):
            assert (tree(root), root.variables.get("CUDA_HOME")) == (tree(RootFolder(tmp_path / "bundle/rootfs")), home)


def test_the_users_home(tmp_path):
    passwd = {"etc/passwd": "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n"}
    for user, home in [("", "/root"), ("app", "/home/app"), ("1000:50", "/home/app")]:
        with open_image(str(save(tmp_path / "image", [layer(passwd)], User=user))) as image:
            assert image.root.expand_user("~") == home


@pytest.mark.parametrize("frame_size", [3, 700])
def test_zstd_in_many_frames_with_a_table_of_contents(tmp_path, frame_size):
    """As zstd:chunked and pzstd write it. A frame may end within the first bytes of a layer, which say what it is."""
    data = save(tmp_path / "plain", [layer(BASE)], form="oci-gzip").read_bytes()
    frames = [zstandard.compress(data[at : at + frame_size]) for at in range(0, len(data), frame_size)]
    skippable = b"\x50\x2a\x4d\x18\x02\0\0\0{}"
    (tmp_path / "image").write_bytes(b"".join(frames) + skippable)
    with open_image(str(tmp_path / "image")) as (root, _):
        assert (root.read("/lib/a"), root.read("/usr/share/doc/c")) == ("one", "three")
