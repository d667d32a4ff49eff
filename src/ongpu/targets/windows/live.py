"""The Windows machine that ongpu runs on."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from ongpu import child
from ongpu.model.paths import is_path_file
from ongpu.model.snapshot import PciCard
from ongpu.targets.base import SystemInfo
from ongpu.targets.live import PYTHON_LIMIT, LiveMachine
from ongpu.targets.windows import Windows

assert sys.platform == "win32"

import winreg

from ongpu.targets.windows.devices import display_vendors, nvidia_cards

_FIRST_BUILD_OF_11 = 22000
_FIRST_PROCESSOR = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"


class LiveWindows(LiveMachine):
    program_suffixes = (".exe", ".bat", ".cmd", "")

    def __init__(self, variables: Mapping[str, str] | None = None) -> None:
        super().__init__({name.upper(): value for name, value in (variables or {}).items()})
        self.system = Windows(self)

    def info(self) -> SystemInfo:
        # The module `platform` starts a process or asks WMI for these.
        version = sys.getwindowsversion()
        release = "11" if version.build >= _FIRST_BUILD_OF_11 else str(version.major)
        machine = os.environ.get("PROCESSOR_ARCHITEW6432") or os.environ.get("PROCESSOR_ARCHITECTURE", "")
        kernel = f"{version.major}.{version.minor}.{version.build}"
        return SystemInfo("Windows", machine, kernel, cores=os.cpu_count(), release=release)

    def pci_cards(self) -> list[PciCard] | None:
        return nvidia_cards()

    def gpu_vendor_ids(self) -> list[str]:
        return display_vendors()

    def processor_and_memory(self) -> tuple[str, int] | None:
        import psutil

        name = ""
        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _FIRST_PROCESSOR) as key:
            name = winreg.QueryValueEx(key, "ProcessorNameString")[0]
        return name, psutil.virtual_memory().total

    def program_folders(self) -> list[str]:
        return self.system.library_folders()

    def is_executable(self, path: str | Path) -> bool:
        """Return whether Windows runs this file. Without Python from its store, its `python` is an advertisement."""
        file = Path(path)
        if file.parent.name == "WindowsApps" and file.stem.startswith("python"):
            packages = self.names(file.parent)
            return self.lexists(file) and any(name.startswith("PythonSoftwareFoundation.") for name in packages)
        return file.suffix.lower() in (".exe", ".bat", ".cmd", ".com") and self.is_file(file)

    def registered_pythons(self) -> list[str]:
        """Return the interpreters that the `py` launcher lists, as PEP 514 has them registered."""
        roots = (winreg.HKEY_CURRENT_USER, winreg.HKEY_LOCAL_MACHINE)
        prefixes = []
        for root in roots:
            for tag in (tag for company in _keys(root, "Software\\Python") for tag in _keys(root, company)):
                with suppress(OSError):
                    prefixes.append(winreg.QueryValue(root, f"{tag}\\InstallPath"))
        return list(filter(None, prefixes))

    def _ask_python(self, python: Path, meanwhile: Callable[[], None] | None) -> child.Result:
        # Portable bundles start their Python with -s, so that the user's own packages stay out.
        options = ["-s"] if any(map(is_path_file, self.names(python.parent))) else []
        # Python's install manager would download a Python for a `py` that has none.
        variables = {**self.variables, "PYTHON_MANAGER_AUTOMATIC_INSTALL": "false"}
        command: list[str | Path] = [python, "-B", *options, child.WORKERS / "interpreter.py"]
        return child.run(command, PYTHON_LIMIT, variables, meanwhile=meanwhile)


def _keys(root: int, path: str) -> list[str]:
    """Return the paths of the keys in a key of the registry."""
    with suppress(OSError), winreg.OpenKey(root, path) as key:
        return [f"{path}\\{winreg.EnumKey(key, index)}" for index in range(winreg.QueryInfoKey(key)[0])]
    return []
