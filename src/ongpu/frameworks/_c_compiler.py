"""What it takes to compile a C module for the user's Python at run time, and how to get what is missing."""

from pathlib import Path

from ongpu.frameworks.base import Site
from ongpu.model.findings import Remedy
from ongpu.model.shells import shell_of
from ongpu.model.snapshot import Snapshot
from ongpu.model.versions import short
from ongpu.targets.venv import venv_settings

COMPILER, C_HEADERS, PYTHON_HEADERS = "a C compiler", "the C library's headers", "Python.h"
SEARCH = "for CC, and for gcc and clang on PATH"
# By an ID in os-release: the program that installs, and the package for each need.
_PACKAGES = {
    "debian": (
        "apt-get",
        {COMPILER: "build-essential", C_HEADERS: "libc6-dev", PYTHON_HEADERS: "python{}-dev"},
    ),
    "fedora": ("dnf", {COMPILER: "gcc", C_HEADERS: "glibc-devel", PYTHON_HEADERS: "python{}-devel"}),
    "suse": ("zypper", {COMPILER: "gcc", C_HEADERS: "glibc-devel", PYTHON_HEADERS: "python{1}-devel"}),
    "arch": ("pacman", {COMPILER: "gcc"}),
}


def missing_needs(site: Site) -> list[str]:
    """Return what is certain to be missing. The compiler is the one in CC, else gcc or clang."""
    target = site.target
    with target.unnoted(), target.noting() as met:
        compiler, missing = _compiler(site), []
        if not compiler:
            missing.append(COMPILER)
        elif _is_the_systems(site, compiler) and not _has_header(site, "stdlib.h", ["/usr/include"]):
            missing.append(C_HEADERS)  # as after `apt-get install --no-install-recommends gcc`
        if (folders := _python_includes(site)) and not _has_header(site, "Python.h", folders):
            missing.append(PYTHON_HEADERS)
    return [] if any(obstacle.dead for obstacle in met) else missing


def _compiler(site: Site) -> str | None:
    target = site.target
    if (named := target.variables.get("CC")) is not None:
        if "/" not in named:
            return target.which(named)
        return named if target.is_executable(named) else None
    if on_path := target.which("gcc") or target.which("clang"):
        return on_path
    # Activating the environment puts these on PATH, or names them in CC.
    own = site.first_file([site.prefix / "bin"], "gcc", "clang", "*-conda*-linux-gnu-cc")
    return str(own) if own else None


def _is_the_systems(site: Site, compiler: str) -> bool:
    """Return whether it is the distribution's. Any other may bring headers of its own."""
    return site.target.real_path(compiler).startswith("/usr/bin/")


def _has_header(site: Site, name: str, folders: list[str]) -> bool:
    target = site.target
    named = [*target.entries_of("CPATH"), *target.entries_of("C_INCLUDE_PATH")]
    return any(target.exists(f"{folder}/{name}") for folder in [*folders, *named, "/usr/local/include"])


def _python_includes(site: Site) -> list[str]:
    """Return where the headers of this Python belong; nothing if its installation cannot be found."""
    target, name = site.target, f"python{short(site.python)}"
    bases = [site.prefix, Path(target.real_path(site.prefix / "bin/python")).parent.parent]
    if home := venv_settings(target, site.prefix).get("home"):
        bases.append(Path(home).parent)
    if not site.first_file(bases, f"lib/{name}/os.py", f"lib64/{name}/os.py"):
        return []
    return [f"{base}/include/{name}{flags}" for base in bases for flags in ("", "t", "m", "d")]


def how_to_get(snapshot: Snapshot, needs: list[str]) -> Remedy:
    """Return advice on installing these. The system's packages need root, so `fix` leaves them to the user."""
    environment, shell, what = snapshot.environment, shell_of(snapshot.environment), " and ".join(needs)
    if environment.kind == "conda" and PYTHON_HEADERS not in needs:
        return Remedy("Install a C compiler in this environment, and activate it.", shell.conda_install("gcc"))
    version = short(environment.version)
    for family in snapshot.host.family:
        installer, names = _PACKAGES.get(family, ("", {}))
        if all(need in names for need in needs):
            packages = [names[need].format(version, version.replace(".", "")) for need in needs]
            return Remedy(f"Install {what}.", shell.system_install(installer, packages))
    return Remedy(f"Install {what} with this system's package manager.")
