"""The user's indexes and mirrors, from pip's configuration. It needs the `setup` extra."""

import configparser
import contextlib
import os
import sys

import platformdirs
import platformdirs.unix

from ongpu.model.errors import InputError


def pip_options() -> list[str]:
    """Return pip's settings as options. uv reads only its own, and most people's mirrors are in pip's."""
    if _uv_has_settings():
        return []
    parser = configparser.RawConfigParser()
    try:
        parser.read(_pip_config_files())
    except (configparser.Error, UnicodeError) as error:
        raise InputError(f"pip's configuration cannot be read: {error}") from None

    def values(key: str) -> list[str]:
        configured = parser.get("install", key, fallback=parser.get("global", key, fallback=""))
        return os.environ.get(f"PIP_{key.upper().replace('-', '_')}", configured).split()

    options = [
        f"--{key}={value}"
        for key in ("index-url", "extra-index-url", "find-links", "trusted-host")
        for value in values(key)
    ]
    # pip takes the best version from all its indexes.
    if values("extra-index-url"):
        options.append("--index-strategy=unsafe-best-match")
    if "".join(values("no-index")).lower() in ("1", "true", "t", "yes", "y", "on"):  # all that pip takes for true
        options.append("--no-index")
    return options


def _pip_config_files() -> list[str]:
    """Return the files that pip reads, each outranking those before it."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:  # which turns all of pip's files off
        return []
    own = platformdirs.PlatformDirs("pip", appauthor=False, roaming=True, multipath=True)
    folders = [*own.site_config_dir.split(os.pathsep), "/etc", "~/.pip"]
    if sys.platform == "darwin":  # where pip falls back on the folder that it has on Linux
        folders.append("~/.config/pip")
    with contextlib.suppress(RuntimeError):  # a user with no home
        folders.append(own.user_config_dir)
    name = "pip.ini" if sys.platform == "win32" else "pip.conf"
    return [*(os.path.join(os.path.expanduser(folder), name) for folder in folders), named]


def _uv_has_settings() -> bool:
    if any(name.startswith(("UV_INDEX", "UV_DEFAULT_INDEX", "UV_NO_INDEX")) for name in os.environ):
        return True
    # uv keeps to the folders of Unix on macOS too.
    folders = platformdirs.PlatformDirs if sys.platform == "win32" else platformdirs.unix.Unix
    try:
        return (folders("uv", appauthor=False, roaming=True).user_config_path / "uv.toml").exists()
    except RuntimeError:  # a user with no home
        return False
