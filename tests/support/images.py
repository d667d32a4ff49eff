"""Small container images, written in each form that real tools give them."""

import gzip
import hashlib
import io
import json
import sys
import tarfile
from pathlib import Path

import zstandard

from tests.support.environments import Environment
from tests.support.roots import copy_python

COMPRESSORS = {"": bytes, "gzip": lambda data: gzip.compress(data, 1), "zstd": zstandard.compress}
FORMS = ["docker", "docker.gz", "docker.zst", "oci", "oci-gzip", "oci-zstd", "oci-gzip.gz", "layout-gzip", "dir-zstd"]


class Link(str):
    pass


class HardLink(str):
    pass


def layer(files, format=tarfile.PAX_FORMAT):
    """Return a tar archive. A value is text, bytes, a Link, a HardLink, None for a folder, or a Path to add whole."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w", format=format) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.mode = 0o755
            if isinstance(content, Path):
                archive.add(content, name)
            elif content is None:
                entry.type = tarfile.DIRTYPE
                archive.addfile(entry)
            elif isinstance(content, Link | HardLink):
                entry.type, entry.linkname = tarfile.SYMTYPE if isinstance(content, Link) else tarfile.LNKTYPE, content
                archive.addfile(entry)
            else:
                content = content.encode() if isinstance(content, str) else content
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
    return data.getvalue()


def system_layer(folder):
    """Return a layer with this machine's Python and its C library."""
    copy_python(folder, Path(sys.base_prefix, "bin/python3"))
    copy_python(folder, sys._base_executable)
    return layer({".": folder, "etc/os-release": 'ID=debian\nVERSION_ID="12"\nPRETTY_NAME="Debian 12"'})


def environment_in(folder):
    """Return an environment to fill, and a function that gives its layer, in which it lies at /opt/env."""
    environment = Environment(folder)
    return environment, lambda: layer({"opt/env": folder})


def _digest(data):
    return hashlib.sha256(data).hexdigest()


def image_files(layers, variables=None, kind="docker", compression="", architecture="amd64", tag="app:1", **start):
    """Return the files of `docker save`, of an OCI layout or of skopeo's `dir:`, the manifest last."""
    lines = [f"{name}={value}" for name, value in ({"PATH": "/opt/env/bin:/usr/bin:/bin"} | (variables or {})).items()]
    config = json.dumps({"os": "linux", "architecture": architecture, "config": {"Env": lines, **start}}).encode()
    blobs = [COMPRESSORS[compression](data) for data in layers]
    if kind == "docker":
        files = {f"{_digest(blob)}/layer.tar": blob for blob in blobs}
        listed = [{"Config": f"{_digest(config)}.json", "RepoTags": [tag], "Layers": [f"{_digest(blob)}/layer.tar" for blob in blobs]}]  # fmt: skip
        return files | {f"{_digest(config)}.json": config, "manifest.json": json.dumps(listed).encode()}
    described = [{"digest": f"sha256:{_digest(blob)}", "size": len(blob)} for blob in (config, *blobs)]
    manifest = json.dumps({"schemaVersion": 2, "config": described[0], "layers": described[1:]}).encode()
    if kind == "dir":
        return {_digest(blob): blob for blob in (config, *blobs)} | {"manifest.json": manifest}
    entry = {"digest": f"sha256:{_digest(manifest)}", "annotations": {"org.opencontainers.image.ref.name": tag}}
    files = {f"blobs/sha256/{_digest(blob)}": blob for blob in (*blobs, config, manifest)}
    return files | {"oci-layout": b"{}", "index.json": json.dumps({"manifests": [entry]}).encode()}


def save(path, layers, variables=None, form="docker", **options):
    """Write an image in one of FORMS, and return its path."""
    inner, _, outer = form.partition(".")
    kind, _, compression = inner.partition("-")
    files = image_files(layers, variables, kind, compression, **options)
    if kind in ("layout", "dir"):
        for name, data in files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(data)
    else:
        path.write_bytes(COMPRESSORS[{"": "", "gz": "gzip", "zst": "zstd"}[outer]](layer(files)))
    return path
