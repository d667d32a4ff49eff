"""What bench reads: MNIST, photographs and weights, as users have them."""

import gzip
import http.server
import io
import pickle
import struct
import threading
import zipfile
import zlib
from pathlib import Path

import numpy
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from ongpu.bench import backbones, mnist, photos
from ongpu.bench.backbones import BACKBONES
from ongpu.bench.recipes import RECIPES
from ongpu.bench.weights import first_weights
from ongpu.cli.bench import command as bench_command
from ongpu.model.errors import InputError
from tests.support.training import arrays, idx, write_idx

IMAGES, LABELS = list(mnist.FILES)[:2]
FULL = Path(__file__).parents[2] / "shared/mnist"


@pytest.mark.parametrize(("name", "count"), [("mlp", 1_796_010), ("cnn", 1_199_882), ("lenet", 1_663_370)])
def test_recipes_have_their_published_sizes_in_both_layouts(name, count):
    first, last = (first_weights(RECIPES[name], layout) for layout in (True, False))
    assert sum(array.size for array in first.values()) == count
    assert all(numpy.array_equal(numpy.sort(first[key], None), numpy.sort(last[key], None)) for key in first)


def test_first_weights_have_their_recipes_spread():
    mlp, cnn, lenet = (first_weights(RECIPES[name], False) for name in ("mlp", "cnn", "lenet"))
    assert mlp["w0"].var() == pytest.approx(1 / 784, rel=0.01)
    assert abs(cnn["w1"]).max() == pytest.approx((6 / (9 * 32 + 9 * 64)) ** 0.5, rel=0.01)
    assert abs(lenet["w4"]).max() == pytest.approx(0.2, rel=0.01)
    assert RECIPES["lenet"].trained_on(60_000) == 55_000


def test_every_form_of_the_data_reads_the_same(tmp_path):
    write_idx(tmp_path / "plain")
    write_idx(tmp_path / "packed", packed=True)
    write_idx(tmp_path / "torchvision/MNIST/raw")
    for path in write_idx(tmp_path / "browser").iterdir():
        path.rename(f"{path}.gz")
    for path in write_idx(tmp_path / "kaggle").iterdir():
        path.rename(path.with_name(path.name.replace("-idx", ".idx")))
        path.mkdir()
    (tmp_path / "keras").mkdir()
    numpy.savez(
        tmp_path / "keras/mnist.npz", **dict(zip(["x_train", "y_train", "x_test", "y_test"], arrays(), strict=True))
    )
    found = [
        mnist.read(place) for place in [*tmp_path.iterdir(), tmp_path / "keras/mnist.npz", tmp_path / "plain" / LABELS]
    ]
    assert len(found) == 8 and len({data.name for data in found}) == 1 and found[0].name.startswith("other-")
    assert all(numpy.array_equal(mine, right) for data in found for mine, right in zip(data, arrays(), strict=False))


@pytest.mark.parametrize(
    ("name", "spoil", "words"),
    [
        (IMAGES, lambda data: data[:-1], "cut short"),
        (IMAGES, lambda data: b"", "cut short"),
        (IMAGES, lambda data: gzip.compress(data)[:-20], "cut short"),
        (IMAGES, lambda data: gzip.compress(data)[:-8] + bytes(8), "CRC"),
        (IMAGES, lambda data: b"<!doctype html>" * 9, "does not start as"),
        (IMAGES, lambda data: struct.pack(">4I", 0x803, 2**31, 28, 28), "the limit is 250,000"),
        (LABELS, lambda data: data[:-1] + b"\x63", "a label of 99"),
        (LABELS, lambda data: idx(arrays()[3]), "for labels of shape"),
    ],
)
def test_damaged_data_is_named(tmp_path, name, spoil, words):
    path = write_idx(tmp_path) / name
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(InputError, match=words):
        mnist.read(tmp_path)


@settings(max_examples=60)
@given(st.data())
def test_a_damaged_archive_is_refused_or_harmless(tmp_path_factory, drawn):
    file, path = io.BytesIO(), tmp_path_factory.getbasetemp() / "mnist.npz"
    numpy.savez_compressed(file, **dict(zip(["x_train", "y_train", "x_test", "y_test"], arrays(2, 1), strict=True)))
    data = bytearray(file.getvalue())
    data[drawn.draw(st.integers(0, len(data) - 1))] ^= drawn.draw(st.integers(1, 255))
    path.write_bytes(data)
    try:
        assert numpy.array_equal(mnist.read(path).train_images, arrays(2, 1)[0])
    except InputError as error:
        assert str(path) in str(error)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A server with a small set that stands for MNIST. What is put in `cut` is sent only in part."""
    files = {f"/{name}.gz": gzip.compress(idx(array)) for name, array in zip(mnist.FILES, arrays(), strict=True)}
    for (name, (key, _)), array in zip(list(mnist.FILES.items()), arrays(), strict=True):
        monkeypatch.setitem(mnist.FILES, name, (key, mnist._md5(array)))

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            if server.says_length:
                self.send_header("Content-Length", str(len(files[self.path])))
            self.end_headers()
            self.wfile.write(files[self.path][: server.cut])

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.cut, server.says_length = None, True
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        for name, value in (
            ("ONGPU_MNIST_URL", f"http://127.0.0.1:{server.server_port}"),
            ("XDG_CACHE_HOME", tmp_path),
            ("no_proxy", "*"),
        ):
            monkeypatch.setenv(name, str(value))
        yield server
        server.shutdown()


@pytest.mark.parametrize("says_length", [True, False])
def test_a_cut_download_is_not_kept_and_a_whole_one_is_made_once(mirror, tmp_path, says_length):
    mirror.cut, mirror.says_length, said = 5000, says_length, []
    with pytest.raises(InputError, match="cut short"):
        mnist.download(said.append)
    assert not list((tmp_path / "ongpu/mnist").iterdir())
    mirror.cut = None
    assert mnist.download(said.append).name == mnist.download(said.append).name == "mnist"
    assert len(said) == 5
    (tmp_path / f"ongpu/mnist/{LABELS}.gz").write_bytes(b"rot")
    assert mnist.download(said.append).name == "mnist" and len(said) == 6


@pytest.mark.skipif(not FULL.exists(), reason="the full MNIST is not beside this clone")
def test_the_sample_is_the_start_of_mnist():
    full = mnist.read(FULL)
    assert (full.name, full.images) == ("mnist", 60_000)
    assert all(map(numpy.array_equal, mnist.shortened(full)[:6], mnist.sample()[:6]))


def test_a_photograph_is_turned_upright(tmp_path):
    photo, exif = Image.new("RGB", (400, 200), "blue"), Image.Exif()
    photo.paste("red", (0, 0, 200, 200))
    exif[0x0112] = 6  # the phone was held upright
    photo.save(tmp_path / "phone.jpg", exif=exif)
    read = photos.read(tmp_path / "phone.jpg", 128)
    assert read.size == (64, 128) and read.getpixel((32, 10))[0] > 240 and read.getpixel((32, 118))[2] > 240


@pytest.mark.parametrize(
    ("mode", "colour", "name", "seen"),
    [
        ("RGBA", (0, 0, 0, 0), "a.png", (255, 255, 255)),
        ("LA", (0, 128), "a.png", (127, 127, 127)),
        ("L", 90, "a.jpg", (90, 90, 90)),
        ("I;16", 90 << 8, "a.png", (90, 90, 90)),
        ("F", 0.4, "a.tif", (102, 102, 102)),
        ("CMYK", (0, 255, 255, 0), "a.tif", (255, 0, 0)),
        ("P", (0, 200, 0), "a.gif", (0, 200, 0)),
    ],
)
def test_every_kind_of_pixel_becomes_rgb(tmp_path, mode, colour, name, seen):
    Image.new(mode, (64, 64), colour).save(tmp_path / name)
    assert photos.read(tmp_path / name, 32).getpixel((9, 9)) == seen


def test_pictures_that_cannot_be_used_are_named(tmp_path):
    Image.effect_noise((640, 64), 60).save(tmp_path / "strip.png")
    data = (tmp_path / "strip.png").read_bytes()
    header = b"IHDR" + struct.pack(">2I", 60_000, 60_000) + data[24:29]
    (tmp_path / "huge.png").write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    (tmp_path / "cut.png").write_bytes(data[:2000])
    (tmp_path / "IMG_1.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(99))
    for name, size, words in (
        ("strip.png", 128, "under 32 pixels"),
        ("huge.png", 512, "60,000 × 60,000, over the limit"),
        ("cut.png", 512, "truncated"),
        ("IMG_1.HEIC", 512, "is HEIC"),
    ):
        with pytest.raises(InputError, match=words):
            photos.read(tmp_path / name, size)


def test_weights_are_known_by_their_names_and_a_checkpoint_is_never_unpickled(tmp_path):
    names = ["features.0.weight", "features.34.weight", "classifier.0.weight"]
    safetensors.numpy.save_file({name: numpy.ones(2, "float16") for name in names}, tmp_path / "a")
    weights = backbones.from_file(tmp_path / "a", None)
    assert (weights.backbone, sorted(weights.arrays)) == ("vgg19", names[:2])
    with zipfile.ZipFile(tmp_path / "b", "w") as archive:
        archive.writestr("x/data.pkl", pickle.dumps({"layer3.1.conv2.weight": 0}, 2)[:-1] + b"no pickle")
    assert backbones.from_file(tmp_path / "b", None) == ("resnet18", {}, tmp_path / "b")
    with pytest.raises(InputError, match="does not hold the weights of VGG-19"):
        backbones.from_file(tmp_path / "b", "vgg19")
    for name in "ab":
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-9])
        with pytest.raises(InputError, match="cut short"):
            backbones.from_file(tmp_path / name, None)


def test_the_option_offers_every_backbone():
    (option,) = (one for one in bench_command.params if one.name == "backbone")
    assert list(option.type.choices) == list(BACKBONES)
