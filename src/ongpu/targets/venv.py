"""A virtual environment's pyvenv.cfg."""

from pathlib import Path

from ongpu.targets.base import Target


def venv_settings(target: Target, prefix: Path) -> dict[str, str]:
    """Return what the file says, as `site` reads it. It is empty outside a virtual environment."""
    pairs = (line.partition("=") for line in target.read_paths(prefix / "pyvenv.cfg"))
    return {key.strip().lower(): value.strip() for key, sign, value in pairs if sign}
