"""A toolchain made ready for one command: its folder of links, its variables, and the Python packages that it lends."""

import contextlib
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from ongpu import extras
from ongpu.checks.describe import extension_hosts
from ongpu.frameworks import module_of
from ongpu.model.errors import InstallError
from ongpu.model.source_build import BuildPlan
from ongpu.model.versions import older
from ongpu.model.words import listed
from ongpu.toolchain import cache, helpers, layout
from ongpu.toolchain.jobs import jobs_here
from ongpu.toolchain.plan import Toolchain
from ongpu.toolchain.variables import settings


class BuildSession:
    def __init__(
        self, toolchain: Toolchain, packages: Mapping[str, str], isolated: bool, user: Mapping[str, str]
    ) -> None:
        """`packages` may be what is built, with any versions. `isolated`: the installer brings the build's tools."""
        self._toolchain, self._user, environment = toolchain, user, toolchain.environment
        self._links = toolchain.links | self._installers() | {"setup.cfg": self._setuptools_config()}
        self._folder = layout.shared_folder(self._links, cache.root() / "links")
        self._helpers = [] if isolated else helpers.lacking(environment)
        jobs = jobs_here(is_extension=not isolated and bool(extension_hosts(environment)))
        self.variables, self.doubts = settings(toolchain, self._folder, jobs, _own_variables(packages), user)
        if not shutil.which("make", path=user.get("PATH")) and "CMAKE_GENERATOR" not in user:
            self.variables["CMAKE_GENERATOR"] = "Ninja"

    @property
    def plan(self) -> BuildPlan:
        summary = self._toolchain.summary
        kept = [f"{name}={self._user[name]} is kept, but {why}" for name, why in self.doubts.items()]
        summary = replace(summary, warnings=summary.warnings + kept)
        return BuildPlan(self._toolchain.environment.python, summary, self.variables, self._helpers)

    def command(self, words: list[str]) -> list[str]:
        """Return the command as it is run."""
        return words

    @contextlib.contextmanager
    def entered(self, progress: Callable[[str], None]) -> Iterator[dict[str, str]]:
        """Yield all the variables for the command. The toolchain must have been fetched."""
        layout.share(self._links, self._folder)
        variables, environment = {**self._user, **self.variables}, self._toolchain.environment
        variables.pop("VIRTUAL_ENV", None)  # it may name another
        if environment.kind in ("venv", "uv"):
            variables["VIRTUAL_ENV"] = environment.prefix
        with tempfile.TemporaryDirectory(prefix="ongpu-") as folder:
            if self._helpers and extras.installed("setup"):
                try:
                    helpers.lend(environment, self._helpers, Path(folder))
                    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [variables.get("PYTHONPATH"), folder]))
                except InstallError as error:
                    progress(f"The build goes on without {listed(self._helpers, 4)}: {error}.")
            yield variables

    def _installers(self) -> layout.Layout:
        """Return the programs that make `python`, `pip` and `uv` mean this environment."""
        environment = self._toolchain.environment
        programs = dict.fromkeys(("python", "python3"), layout.runs(environment.python))
        uv = shutil.which("uv", path=self._user.get("PATH")) or own_uv()
        if uv:
            programs["uv"] = layout.runs(uv)
        programs |= dict.fromkeys(("pip", "pip3"), layout.runs(*self._pip(uv)))
        return {f"tools/{name}": script for name, script in programs.items()}

    def _pip(self, uv: str | None) -> list[str]:
        """Return what `pip` stands for. Without one of its own, the next on PATH would install somewhere else."""
        environment = self._toolchain.environment
        return [uv, "pip"] if uv and not environment.has_pip else [environment.python, "-m", "pip"]

    def _setuptools_config(self) -> str:
        """Return settings under which setuptools uses no object file that was made for another card or framework."""
        toolchain = self._toolchain
        facts = (toolchain.needs.framework, toolchain.nvcc.release, toolchain.architectures)
        return f"[build]\nbuild_base = build/ongpu-{hashlib.sha256(repr(facts).encode()).hexdigest()[:8]}\n"


def _own_variables(packages: Mapping[str, str]) -> dict[str, str]:
    """Return what the modules of these packages say that their builds must be told."""
    variables: dict[str, str] = {}
    for package, version in packages.items():
        module = module_of(package)
        if not module:
            continue
        of_its_age = (own for until, own in module.older_build_variables.items() if older(version, until))
        for name, value in next(of_its_age, module.build_variables).items():
            earlier = variables.get(name, "") if name == "CMAKE_ARGS" else ""
            variables[name] = earlier if value in earlier else f"{earlier} {value}".strip()
    return variables


def own_uv() -> str | None:
    if not extras.installed("setup"):
        return None
    import uv

    return uv.find_uv_bin()
