"""The optional dependencies. A missing one gives one line, with the command that installs it."""

import importlib.util
import sys
from pathlib import Path

from ongpu.model.errors import InputError
from ongpu.model.origins import Origin, read_origin
from ongpu.model.quoting import quoted

MODULES = {
    "setup": ("uv", "rattler", "platformdirs", "ruamel", "tomlkit"),
    "bench": ("numpy", "PIL", "pooch", "tensorboard", "huggingface_hub", "safetensors"),
    "aws": ("boto3",),
    "ray": ("ray",),
}


def installed(extra: str) -> bool:
    return all(map(importlib.util.find_spec, MODULES[extra]))


def require(extra: str, purpose: str) -> None:
    if not installed(extra):
        raise InputError(f"{purpose} needs ongpu's `{extra}` extra", install_hint(extra))


def install_hint(extra: str) -> str:
    """Return a sentence with the command that adds an extra, for the installer that ongpu came from."""
    from importlib.metadata import distribution

    own = distribution("ongpu")
    origin = read_origin(own.read_text("direct_url.json") or "")
    if Path(sys.prefix, "pipx_metadata.json").exists():
        command = ["pipx", "install", "--force", *_from_its_origin(extra, origin)]
    elif Path(sys.prefix, "uv-receipt.toml").exists():
        command = ["uv", "tool", "install", *_from_its_origin(extra, origin)]
    elif (own.read_text("INSTALLER") or "").strip() == "uv":
        command = ["uv", "pip", "install", "--python", sys.executable, f"ongpu[{extra}]"]
    else:
        command = [sys.executable, "-m", "pip", "install", f"ongpu[{extra}]"]
    return "Run: " + " ".join(quoted(command, for_windows=sys.platform == "win32"))


def _from_its_origin(extra: str, origin: Origin | None) -> list[str]:
    """Return the arguments that install ongpu again with one more extra. A reinstall keeps only those that it names."""
    requirement = f"ongpu[{','.join(name for name in MODULES if name == extra or installed(name))}]"
    if not origin:
        return [requirement]
    options = ["--editable"] if origin.is_editable else []
    return [*options, f"{requirement} @ {origin.address}"]
