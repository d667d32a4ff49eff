"""What triton-windows needs to compile a C module at run time. It follows its runtime/build.py and windows_utils.py."""

from pathlib import Path

from ongpu.frameworks._c_compiler import COMPILER
from ongpu.frameworks.base import Site
from ongpu.model import paths
from ongpu.model.findings import Remedy
from ongpu.model.snapshot import Snapshot
from ongpu.model.versions import short
from ongpu.targets.venv import venv_settings

PYTHON_HEADERS, PYTHON_LIBS = "Python's `include` folder", "Python's `libs` folder"
SEARCH = "for CC, for its own tcc.exe, and for cl, gcc and clang on PATH"


def missing_needs(site: Site) -> list[str]:
    """Return what is certain to be missing."""
    target, missing = site.target, []
    with target.unnoted(), target.noting() as met:
        named, own = target.variables.get("CC"), site.first_file(site.paths, "triton/runtime/tcc/tcc.exe")
        if not (_is_program(site, named) if named is not None else own or _has_other_compiler(site)):
            missing.append(COMPILER)
        base, release = _base_of(site), f"python{short(site.python).replace('.', '')}"
        if site.first_file([base], f"{release}.dll"):  # else this is not where Python is installed
            if not site.first_file([base], "include/Python.h", "Include/Python.h"):
                missing.append(PYTHON_HEADERS)
            # TinyCC brings its own list of Python's functions.
            uses_own = own and (named is None or paths.basename(named).lower() == "tcc.exe")
            if not uses_own and not site.first_file([site.prefix, base], f"libs/{release}.lib"):
                missing.append(PYTHON_LIBS)
    return [] if met else missing


def _is_program(site: Site, name: str) -> bool:
    return any(map(site.target.is_file, (name, f"{name}.exe"))) or site.target.which(name) is not None


def _has_other_compiler(site: Site) -> bool:
    return "VCINSTALLDIR" in site.target.variables or any(map(site.target.which, ("cl", "gcc", "clang")))


def _base_of(site: Site) -> Path:
    """Return the folder of the Python that a virtual environment was made from, or else the environment's own."""
    return Path(venv_settings(site.target, site.prefix).get("home") or site.prefix)


def how_to_get(snapshot: Snapshot, needs: list[str]) -> Remedy:
    environment, steps = snapshot.environment, []
    if COMPILER in needs:
        steps.append("Install the latest triton-windows of this series, which brings a C compiler.")
    if PYTHON_HEADERS in needs or PYTHON_LIBS in needs:
        place = environment.prefix if environment.portable else "the folder of the Python that this environment uses"
        source = f"Python {short(environment.version)} as python.org's installer lays it out"
        steps.append(f"Copy the folders `include` and `libs` (not `Lib`) from a {source} into {place}.")
    return Remedy(" ".join(steps))
