"""A Python from conda-forge, for a host whose own is too old to run ongpu. It is never the one that is examined."""

import shutil
from pathlib import Path

from ongpu import extras
from ongpu.model.errors import InstallError
from ongpu.model.systems import conda_platform

VERSION = "3.11"
_MACHINES = ("x86_64", "aarch64")
# What only its compilers, its terminals and its own installer use.
_UNUSED = (
    "bin/*", "compiler_compat", "conda-meta", "include", "man", "sbin", "share", "*-conda-linux-gnu", "lib/*.a",
    "lib/libpython*", "lib/libicu*", "lib/libsqlite*", "lib/*tcl*", "lib/*tk*", "lib/terminfo", "lib/python3.1",
    "lib/python*/config-*", "lib/python*/ensurepip", "lib/python*/idlelib", "lib/python*/site-packages",
)  # fmt: skip


def fetch(machine: str, glibc: str, folder: Path) -> Path:
    if machine not in _MACHINES or not glibc:
        raise InstallError(f"conda-forge has none for {machine}{'' if glibc else ' without glibc'}")
    if not extras.installed("setup"):
        raise InstallError("this ongpu lacks the `setup` extra, which fetches one")
    from ongpu.install import engines

    platform = conda_platform("Linux", machine)
    engines.conda_install(engines.conda_solve([f"python={VERSION}"], elsewhere=(platform, glibc)), folder, platform)
    program = (folder / f"bin/python{VERSION}").read_bytes()
    for path in (path for pattern in _UNUSED for path in list(folder.glob(pattern))):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
    (folder / "bin/python3").write_bytes(program)
    return folder
