"""A Windows machine as a folder of small real DLLs, which the probes examine with no Wine."""

import os

from ongpu.diagnosis import diagnose
from ongpu.model.snapshot import Answer, Card, Driver
from ongpu.probe.machine import take_snapshot
from ongpu.targets.base import PythonLayout, SystemInfo
from ongpu.targets.disk import DiskTarget
from ongpu.targets.windows import Windows
from tests.support.dlls import dll

RTX_3060 = Driver("581.29", "13.0", Answer("ok"), Answer("ok"), [Card("NVIDIA GeForce RTX 3060", "8.6", 0)])


class WindowsFolder(DiskTarget):
    """Its paths are this machine's own. It has a venv on a Python from python.org, and the Visual C++ runtime."""

    program_suffixes = (".exe",)

    def __init__(self, root, python="3.11"):
        super().__init__()
        self.root, self.version, self.path = root, python, []
        self.system32, self.base, self.prefix = root / "Windows/System32", root / "Python", root / "env"
        self.site, self.here = self.prefix / "Lib/site-packages", root / "work"
        self.settings = {"SYSTEMROOT": str(root / "Windows"), "PROGRAMFILES": str(root / "Program Files")}
        for file in (self.system32 / "KERNEL32.DLL", self.base / f"python{python.replace('.', '')}.dll"):
            dll(file)
        dll(self.system32 / "msvcp140.dll", version="14.44.35208.0")
        self.python = dll(self.prefix / "Scripts/python.exe")
        (self.prefix / "pyvenv.cfg").write_text(f"home = {self.base}\r\n")
        self.site.mkdir(parents=True)
        self.here.mkdir()

    @property
    def system(self):
        return Windows(self)

    @property
    def variables(self):
        return self.settings | {"PATH": ";".join(map(str, self.path))}

    def info(self):
        return SystemInfo("Windows", "AMD64", release="11")

    def python_layout(self, python, meanwhile=None):
        return PythonLayout(str(python), self.version, str(self.prefix), [str(self.site)], [str(self.site)])

    def working_folder(self):
        return str(self.here)

    def expand_user(self, path):
        return str(path)

    def is_executable(self, path):
        return self.is_file(path)

    def program_folders(self):
        return self.system.library_folders()

    def _locate(self, operation, path):
        return os.path.join(self.here, path)

    def _real_path(self, path):
        return os.path.realpath(self._locate("stat", path))

    def add(self, name, version, files, requires=()):
        """Install a distribution. A file is text, or a dict of arguments for `dll`."""
        for file, content in files.items():
            (self.site / file).parent.mkdir(parents=True, exist_ok=True)
            dll(self.site / file, **content) if isinstance(content, dict) else (self.site / file).write_text(content)
        info = self.site / f"{name.replace('-', '_')}-{version}.dist-info"
        info.mkdir()
        lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {line}" for line in requires)]
        (info / "METADATA").write_text("\r\n".join(lines))
        (info / "RECORD").write_text("".join(f"{file},,{(self.site / file).stat().st_size}\r\n" for file in files))
        return self

    def toolkit(self, version, *names):
        """Install a toolkit that has these DLLs. Gives its folder."""
        home = self.root / f"Program Files/NVIDIA GPU Computing Toolkit/CUDA/v{version}"
        for name in names:
            dll(home / "bin" / name)
        return home

    def snapshot(self, driver=RTX_3060):
        return take_snapshot(self.python, driver, self, script_folder=None)

    def doctor(self, framework=None):
        return diagnose(self.snapshot(), framework)
