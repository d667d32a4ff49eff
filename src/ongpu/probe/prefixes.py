"""An environment's folder, and the interpreter in it."""

from pathlib import Path

from ongpu.targets import Target, this_machine


def python_in(prefix: str | Path, target: Target | None = None) -> Path | None:
    candidates = (Path(prefix, name) for name in ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe"))
    return next(filter((target or this_machine()).lexists, candidates), None)


def prefix_of(python: Path) -> Path:
    """Return the prefix that an interpreter's path implies. On Windows it lies there itself, but in a venv."""
    return python.parent if python.suffix == ".exe" and python.parent.name != "Scripts" else python.parent.parent


def if_made(target: Target, prefix: Path) -> Path | None:
    """Return the prefix, unless it is certain that it has no interpreter."""
    with target.noting() as met:
        return prefix if python_in(prefix, target) or met else None


def same_folder(target: Target, one: str | Path, other: str | Path) -> bool:
    return target.real_path(one) == target.real_path(other)


def sites_in(target: Target, prefix: Path) -> list[Path]:
    """Return the site-packages that an environment has on disk, by either system's layout."""
    versioned = [prefix / "lib" / name for name in target.names(prefix / "lib") if name.startswith("python")]
    return list(filter(target.is_dir, (folder / "site-packages" for folder in (*versioned, prefix / "Lib"))))
