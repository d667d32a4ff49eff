"""The paths in a snapshot, which may be judged on another system. Each path shows whose rules it follows."""

import ntpath
import posixpath
import re

WINDOWS_START = re.compile(r"[A-Za-z]:[\\/]|\\\\|~\\")  # a drive, a share, or the home folder of a shared snapshot
_PYTHON = re.compile(r"python[\d.]*t?|(?i:pythonw?[\d.]*[tw]?\.exe)")


def is_windows_path(path: str) -> bool:
    return WINDOWS_START.match(path) is not None


def basename(path: str) -> str:
    return ntpath.basename(path) if is_windows_path(path) else posixpath.basename(path)


def dirname(path: str) -> str:
    return ntpath.dirname(path) if is_windows_path(path) else posixpath.dirname(path)


def join(folder: str, *names: str) -> str:
    """Return the path of names in a folder. They may hold `/` on either system."""
    if is_windows_path(folder):
        return ntpath.join(folder, *names).replace("/", "\\")
    return posixpath.join(folder, *names)


def is_inside(path: str, folder: str) -> bool:
    if is_windows_path(folder):
        return ntpath.normcase(path).startswith(ntpath.normcase(folder).rstrip("\\") + "\\")
    return path.startswith(folder + "/")


def with_slashes(path: str) -> str:
    """Return the path with `/` between its parts, for a look at those."""
    return path.replace("\\", "/") if is_windows_path(path) else path


def is_python(program: str) -> bool:
    """Return whether a program's name is that of a Python, such as python3.13t or Windows' pythonw.exe."""
    return _PYTHON.fullmatch(ntpath.basename(program)) is not None


def is_path_file(name: str) -> bool:
    """Return whether this is the `._pth` file, which decides where Windows' embedded Python looks for packages."""
    return name.lower().endswith("._pth")
