"""A container image as a target. Nothing in it is run, and none of its paths is ever made on this machine."""

import io
import os
import platform as this_platform
import re
import sqlite3
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from ongpu.formats import oci
from ongpu.formats.errors import DamagedError, WrongFormatError
from ongpu.model.errors import InputError
from ongpu.targets.base import Target
from ongpu.targets.folder import RootFolder
from ongpu.targets.image.fetch import fetch
from ongpu.targets.image.index import MOST_BYTES
from ongpu.targets.image.layers import Layers
from ongpu.targets.image.root import LayeredRoot

MOST_LAYERS = 200
_LARGEST_MANIFEST = 4 << 20  # as registries have it
_FILE_TRANSPORTS = re.compile(r"^(docker-archive|oci-archive|oci|dir):")
_FORMS = "Give an archive from `docker save`, an OCI archive or layout, a root folder, or an image's name."
RootMaker = Callable[[dict[str, str], str], Target]  # from variables and a working folder


class OpenImage(NamedTuple):
    root: Target
    stored: oci.StoredImage | None  # None for bare files, which come without variables


@contextmanager
def open_image(given: str, platform: str = "") -> Iterator[OpenImage]:
    """Give the image in a file or a folder, or of a name. Raises InputError if there is none, or it is damaged."""
    if sys.platform == "win32":
        raise InputError("`--image` works on Linux and macOS", "Run it in WSL2.")
    with ExitStack() as cleanup:
        try:
            path, tag = _local(given)
            path = path or fetch(given, platform, Path(cleanup.enter_context(tempfile.TemporaryDirectory(".ongpu"))))
            yield _named_in_errors(given, lambda: _open(path, tag, platform, Layers(cleanup)))
        except (OSError, sqlite3.Error) as error:
            reason = getattr(error, "strerror", None) or error
            hint = "" if isinstance(error, PermissionError) else "Temporary files go where TMPDIR says."
            raise InputError(f"cannot read `{given}`: {reason}", hint) from None


def _local(given: str) -> tuple[Path | None, str]:
    """Return the file or the folder that is meant, if any, and the tag that follows it."""
    if os.path.exists(given):
        return Path(given), ""
    name = os.path.expanduser(_FILE_TRANSPORTS.sub("", given))
    if os.path.exists(name):
        return Path(name), ""
    path, _, tag = name.partition(":")
    # `trainer:latest` is a name, even beside a folder `trainer`.
    if os.path.isfile(path) or os.path.isfile(f"{path}/oci-layout"):
        return Path(path), tag
    if _FILE_TRANSPORTS.match(given):
        raise InputError(f"there is no file or folder `{path}`")
    return None, ""


def _named_in_errors(given: str, open_it: Callable[[], OpenImage]) -> OpenImage:
    try:
        return open_it()
    except WrongFormatError as error:
        raise InputError(f"`{given}` {error}", _FORMS) from None
    except DamagedError as error:
        raise InputError(f"`{given}` {error}", "Save or download it again.") from None
    except InputError as error:
        raise InputError(f"cannot judge `{given}`: {error}", error.hint) from None


def _open(path: Path, tag: str, platform: str, layers: Layers) -> OpenImage:
    files = _files(path, layers)
    outer = files({}, "/")
    if _is_root(outer, "/"):  # its own index.json would be no image's
        return OpenImage(outer, None)
    if path.is_dir() and _is_root(outer, "/rootfs") and not outer.link_target("/rootfs"):
        bundled = oci.bundled_image(outer.read_bytes("/config.json")) if outer.is_file("/config.json") else None
        return _started(lambda variables, folder: RootFolder(path / "rootfs", variables, folder), bundled)
    images = oci.stored_images(lambda name: _manifest(outer, name))
    if images is None:
        raise WrongFormatError("holds no image: it has no manifest.json, no index.json and no /usr")
    image = oci.chosen_image(images, tag, platform, _usual_platform())
    if len(image.layers) > MOST_LAYERS:
        raise InputError(f"it has more than {MOST_LAYERS} layers, which is ongpu's limit")
    numbers = {name: _layer(outer, name, layers) for name in dict.fromkeys(image.layers)}
    layers.end_listing()
    order = [numbers[name] for name in image.layers]
    return _started(lambda variables, folder: LayeredRoot(layers, order, variables, folder), image)


def _files(path: Path, layers: Layers) -> RootMaker:
    """Return the way to the files in a folder or in an archive."""
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        return lambda variables, folder: RootFolder(path, variables, folder)
    if not stat.S_ISREG(status.st_mode):
        raise InputError("it is not a regular file", "Save the image to a file first.")
    if not status.st_size:
        raise DamagedError("is empty")
    if status.st_size > MOST_BYTES:
        raise InputError(f"it is larger than {MOST_BYTES >> 30} GB, which is ongpu's limit")
    archive = layers.add(lambda: io.FileIO(path), is_outer=True)
    return lambda variables, folder: LayeredRoot(layers, [archive], variables, folder)


def _is_root(files: Target, folder: str) -> bool:
    return any(files.is_dir(f"{folder}/{name}") for name in ("usr", "bin", "opt"))


def _manifest(files: Target, name: str) -> bytes | None:
    size = files.size(f"/{name}")
    if size and size > _LARGEST_MANIFEST:
        raise DamagedError(f"has a manifest of more than {_LARGEST_MANIFEST >> 20} MB")
    if size is None:
        return None
    with files.open(f"/{name}") as file:
        return file.read()


def _layer(files: Target, name: str, layers: Layers) -> int:
    if not files.is_file(f"/{name}"):
        raise DamagedError(f"lacks its layer {name}")
    try:
        layer = layers.nested.get(os.fsencode(files.real_path(f"/{name}")[1:]))
        if isinstance(layer, DamagedError):
            raise layer
        return layers.add(lambda: files.open(f"/{name}")) if layer is None else layer
    except DamagedError as error:
        raise DamagedError(f"has a layer that {error} ({name})") from None


def _started(make_root: RootMaker, image: oci.StoredImage | None) -> OpenImage:
    """Return the image with the variables that its first process would have. The runtime sets HOME for its user."""
    if not image:
        return OpenImage(make_root({}, "/"), None)
    user, variables = image.user.partition(":")[0] or "0", dict[str, str]()
    for fields in (line.split(":") for line in make_root({}, "/").read("/etc/passwd").splitlines()):
        if len(fields) > 5 and user in (fields[0], fields[2]):
            variables.setdefault("HOME", fields[5])
    return OpenImage(make_root(variables | image.variables, "/" + image.working_folder.lstrip("/")), image)


def _usual_platform() -> str:
    """Return the platform of this machine, if it could have an NVIDIA card. A Mac's user builds for other machines."""
    is_arm = sys.platform == "linux" and this_platform.machine() == "aarch64"
    return "linux/arm64" if is_arm else "linux/amd64"
