"""The variables under which a command compiles with one MSVC and one CUDA Toolkit."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ongpu import child
from ongpu.model.errors import InstallError
from ongpu.model.snapshot import Msvc
from ongpu.probe.msvc import vcvars_of
from ongpu.toolchain import layout
from ongpu.toolchain.session import BuildSession, own_uv
from ongpu.toolchain.windows.plan import MsvcToolchain

_LIMIT = 120
_OF_A_PROMPT = ("VSCMD_", "VSINSTALLDIR", "VCINSTALLDIR", "VCTOOLS", "VISUALSTUDIOVERSION")
# Paths come in variables, since cmd reads a batch file in the console's code page.
_CAPTURE = (
    '@call "%ONGPU_VCVARS%" %ONGPU_TARGET% -vcvars_ver=%ONGPU_TOOLSET%\r\n'
    f'@"%ONGPU_PYTHON%" -I -S -c "import json, os; print(\'{child.MARK}\' + json.dumps(dict(os.environ)))"\r\n'
)


class MsvcSession(BuildSession):
    def __init__(
        self, toolchain: MsvcToolchain, packages: Mapping[str, str], isolated: bool, user: Mapping[str, str]
    ) -> None:
        """Raises InstallError if Visual Studio's own set-up fails."""
        prompt = developer_variables(toolchain.msvc, user)
        super().__init__(toolchain, packages, isolated, prompt)
        environment, home = toolchain.environment, toolchain.home
        programs = [os.path.dirname(environment.python), os.path.join(environment.prefix, "Scripts"), str(home / "bin")]
        self.variables["PATH"] = os.pathsep.join([*dict.fromkeys(programs), prompt.get("PATH", "")])
        self.variables["CUDA_PATH"] = str(home)
        # setuptools would otherwise set up the newest MSVC by itself.
        self.variables |= {"DISTUTILS_USE_SDK": "1", "MSSDK": "1"}
        if "CUDACXX" not in user:
            self.variables["CUDACXX"] = str(home / "bin/nvcc.exe")
        if "CMAKE_GENERATOR" not in user:  # CMake's default, Visual Studio, would choose both compilers anew
            has_ninja = shutil.which("ninja", path=self.variables["PATH"])
            self.variables["CMAKE_GENERATOR"] = "Ninja" if has_ninja else "NMake Makefiles"

    def command(self, words: list[str]) -> list[str]:
        """Return the words so that `python`, `pip` and `uv` mean this environment."""
        environment = self._toolchain.environment
        uv = shutil.which("uv", path=self.variables["PATH"]) or own_uv()
        pip = self._pip(uv)
        programs = {"python3": [environment.python], "pip": pip, "pip3": pip, "uv": [uv or "uv"]}
        return [*programs.get(words[0].lower().removesuffix(".exe"), words[:1]), *words[1:]]

    def _installers(self) -> layout.Layout:
        return {}


def developer_variables(msvc: Msvc, user: Mapping[str, str]) -> dict[str, str]:
    """Return the user's variables as a developer's prompt for that toolset has them. Raises InstallError."""
    if msvc.on_path and user.get("VCTOOLSVERSION") == msvc.version:
        return dict(user)
    own = {
        "ONGPU_VCVARS": str(vcvars_of(msvc)),
        "ONGPU_TARGET": "x86_amd64" if "Hostx86" in msvc.compiler else "x64",
        "ONGPU_TOOLSET": msvc.version,
        "ONGPU_PYTHON": child.OWN_PYTHON[0],
        "VSCMD_SKIP_SENDTELEMETRY": "1",
    }
    # What another developer's prompt has left would lead the script back to that one's toolset.
    kept = {name: value for name, value in user.items() if not name.startswith(_OF_A_PROMPT)}
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "variables.bat")
        script.write_bytes(_CAPTURE.encode())
        result = child.run([user.get("COMSPEC", "cmd"), "/d", "/c", "call", script], _LIMIT, kept | own)
    if result.facts.get("VCTOOLSVERSION") != msvc.version:
        said = [line for line in result.out.splitlines() if not line.startswith(child.MARK)]  # that one has secrets
        raise InstallError(f"`{vcvars_of(msvc)}` did not set up MSVC {msvc.version}", "\n".join([*said, result.err]))
    return {name: value for name, value in result.facts.items() if name not in own}
