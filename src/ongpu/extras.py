"""The optional dependencies. A missing one gives one line, with the command that installs it."""

import importlib.util
import shlex
import sys
from pathlib import Path

import msgspec

from ongpu.model.errors import InputError

MODULES = {
    "setup": ("uv", "rattler", "platformdirs", "ruamel", "tomlkit"),
    "bench": ("numpy", "PIL", "pooch", "tensorboard", "huggingface_hub", "safetensors"),
    "aws": ("boto3",),
    "ray": ("ray",),
}


class _Revision(msgspec.Struct):
    vcs: str
    requested_revision: str = ""


class _Folder(msgspec.Struct):
    editable: bool = False


class _Origin(msgspec.Struct):
    """direct_url.json: https://packaging.python.org/specifications/direct-url-data-structure"""

    url: str
    vcs_info: _Revision | None = None
    dir_info: _Folder = msgspec.field(default_factory=_Folder)


def installed(extra: str) -> bool:
    return all(map(importlib.util.find_spec, MODULES[extra]))


def require(extra: str, purpose: str) -> None:
    if not installed(extra):
        raise InputError(f"{purpose} needs ongpu's `{extra}` extra", install_hint(extra))


def install_hint(extra: str) -> str:
    """Return a sentence with the command that adds an extra, for the installer that ongpu came from."""
    from importlib.metadata import distribution

    own = distribution("ongpu")
    if Path(sys.prefix, "pipx_metadata.json").exists():
        command = ["pipx", "install", "--force", *_from_its_origin(extra, own.read_text("direct_url.json"))]
    elif Path(sys.prefix, "uv-receipt.toml").exists():
        command = ["uv", "tool", "install", *_from_its_origin(extra, own.read_text("direct_url.json"))]
    elif (own.read_text("INSTALLER") or "").strip() == "uv":
        command = ["uv", "pip", "install", "--python", sys.executable, f"ongpu[{extra}]"]
    else:
        command = [sys.executable, "-m", "pip", "install", f"ongpu[{extra}]"]
    return f"Run: {_spelled(command)}"


def _from_its_origin(extra: str, direct_url: str | None) -> list[str]:
    """Return the arguments that install ongpu again with one more extra. A reinstall keeps only those that it names."""
    requirement = f"ongpu[{','.join(name for name in MODULES if name == extra or installed(name))}]"
    if not direct_url:
        return [requirement]
    origin = msgspec.json.decode(direct_url, type=_Origin)
    url = origin.url
    if revision := origin.vcs_info:
        url = f"{revision.vcs}+{url}"
        if revision.requested_revision:
            url += f"@{revision.requested_revision}"
    options = ["--editable"] if origin.dir_info.editable else []
    return [*options, f"{requirement} @ {url}"]


def _spelled(command: list[str]) -> str:
    if sys.platform != "win32":
        return shlex.join(command)
    return " ".join(f'"{word}"' if " " in word or "[" in word else word for word in command)
