"""Which layers an image is made of, and how it is started: from `docker save`'s manifest, or an OCI index.

See https://github.com/opencontainers/image-spec: image-layout.md, image-index.md, manifest.md and config.md.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import msgspec

from ongpu.formats.errors import DamagedError
from ongpu.model.errors import InputError
from ongpu.model.words import listed

T = TypeVar("T")
# Returns the contents of a file in the archive or the layout, or None if there is none.
Reader = Callable[[str], bytes | None]
PROCESSORS = {"amd64": "x86_64", "arm64": "aarch64"}  # the image's names, and Linux's
_NAMES = ("io.containerd.image.name", "org.opencontainers.image.ref.name")
_MOST_MANIFESTS = 1000


class StoredImage(NamedTuple):
    layers: list[str]  # their files, the lowest first
    variables: dict[str, str]
    platform: str = ""  # linux/amd64
    names: tuple[str, ...] = ()
    working_folder: str = "/"
    user: str = ""


class _Descriptor(msgspec.Struct):
    digest: str
    annotations: dict[str, str] | None = None


class _Manifest(msgspec.Struct):
    """An index has `manifests`, and an image's own manifest the other two."""

    manifests: list[_Descriptor] | None = None
    config: _Descriptor | None = None
    layers: list[_Descriptor] | None = None


class _Saved(msgspec.Struct, rename="pascal"):
    config: str
    layers: list[str] | None = None
    repo_tags: list[str] | None = None


class _Start(msgspec.Struct, rename="pascal"):
    env: list[str] | None = None
    working_dir: str | None = None
    user: str | None = None


class _Config(msgspec.Struct):
    os: str = "linux"
    architecture: str = ""
    config: _Start | None = None


class _BundleProcess(msgspec.Struct):
    env: list[str] = []
    cwd: str = "/"


class _Bundle(msgspec.Struct):
    process: _BundleProcess


def stored_images(read: Reader) -> list[StoredImage] | None:
    """Return each image whose manifest is there, or None if these files are no archive or layout of images."""
    index, manifest = read("index.json"), read("manifest.json")
    if index is not None and (manifest is None or read("oci-layout") is not None):
        return list(_listed(read, _decoded(index, _Manifest, "index.json")))
    if manifest is None:
        return None
    stated: list[_Saved] | _Manifest = _decoded(manifest, list[_Saved] | _Manifest, "manifest.json")  # type: ignore[arg-type]
    if isinstance(stated, _Manifest):  # skopeo's `dir:`, where a blob's name is its hash alone
        return list(_of_manifest(read, stated, (), lambda blob: _blob(blob).rpartition("/")[2]))
    return [_image(read, saved.config, saved.layers or [], tuple(saved.repo_tags or ())) for saved in stated]


def bundled_image(config: bytes) -> StoredImage:
    """Return how a runtime bundle starts: a folder with `rootfs` and this config.json, as umoci unpacks."""
    process = _decoded(config, _Bundle, "config.json").process
    return StoredImage([], _variables(process.env), working_folder=process.cwd)


def chosen_image(images: list[StoredImage], tag: str, platform: str, usual_platform: str) -> StoredImage:
    """Return the one that is meant. Raises InputError if that is none, or several."""
    names = listed(name for image in images for name in image.names)
    if tag:
        images = [image for image in images if any(_answers_to(name, tag) for name in image.names)]
        if not images:
            raise InputError(f"it holds no image `{tag}`", f"It has {names}." if names else "Leave the tag out.")
    platforms = listed(image.platform for image in images)
    images = [image for image in images if image.platform.startswith(platform or "linux/")]
    if not images:
        raise InputError(f"it holds no image for {platform or 'Linux'}", f"It has {platforms}." if platforms else "")
    images = [image for image in images if image.platform == usual_platform] or [
        image for image in images if image.platform == images[0].platform
    ]
    if any(image._replace(names=()) != images[0]._replace(names=()) for image in images):
        raise InputError("it holds several images", f"Name one as FILE:TAG. It has {names or 'no tags'}.")
    return images[0]


def _answers_to(name: str, tag: str) -> bool:
    return any(f"/{name}".endswith(end) for end in (f"/{tag}", f":{tag}", f"/{tag}:latest"))


def _listed(read: Reader, index: _Manifest) -> Iterator[StoredImage]:
    """Yield the images under an index. A saved one may list platforms whose files it does not hold."""
    pending: list[tuple[_Descriptor, tuple[str, ...]]] = [(entry, ()) for entry in reversed(index.manifests or [])]
    seen, lacking, is_empty = 0, "", True
    while pending:
        entry, names = pending.pop()
        seen += 1
        if seen > _MOST_MANIFESTS:
            raise DamagedError(f"lists more than {_MOST_MANIFESTS} manifests")
        names += tuple(value for key, value in (entry.annotations or {}).items() if key in _NAMES)
        if (data := read(_blob(entry))) is None:
            lacking = _blob(entry)
            continue
        manifest = _decoded(data, _Manifest, "manifest")
        pending += [(inner, names) for inner in reversed(manifest.manifests or [])]
        for image in _of_manifest(read, manifest, names, _blob):
            is_empty = False
            yield image
    if is_empty and lacking:
        raise DamagedError(f"lacks {lacking}")


def _of_manifest(
    read: Reader, manifest: _Manifest, names: tuple[str, ...], file_of: Callable[[_Descriptor], str]
) -> Iterator[StoredImage]:
    if manifest.config:
        yield _image(read, file_of(manifest.config), list(map(file_of, manifest.layers or [])), names)


def _image(read: Reader, config_file: str, layers: list[str], names: tuple[str, ...]) -> StoredImage:
    if (data := read(config_file)) is None:
        raise DamagedError(f"lacks {config_file}")
    config = _decoded(data, _Config, "configuration")
    start, platform = config.config or _Start(), f"{config.os}/{config.architecture}"
    return StoredImage(layers, _variables(start.env or []), platform, names, start.working_dir or "/", start.user or "")


def _variables(lines: list[str]) -> dict[str, str]:
    return {name: value for name, sign, value in (line.partition("=") for line in lines) if sign}


def _blob(descriptor: _Descriptor) -> str:
    if not re.fullmatch(r"[a-z0-9]+:[0-9a-f]{32,128}", descriptor.digest):
        raise DamagedError("has a damaged manifest")
    return "blobs/" + descriptor.digest.replace(":", "/")


def _decoded(data: bytes, shape: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.MsgspecError, UnicodeError, RecursionError):
        raise DamagedError(f"has a damaged {what}") from None
