"""What `fix` does with toolchains: it compiles packages again, and gives an nvcc to those that call one."""

import os
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from ongpu.catalog.libraries import family, file_name, name_on
from ongpu.checks.copies import usable_copy
from ongpu.checks.describe import framework_for
from ongpu.install import engines, preload
from ongpu.install.parts import Parts, for_libraries
from ongpu.install.planner import Change, needs_its_framework
from ongpu.install.records import metadata_folders, name_of
from ongpu.install.resolution import ResolvedChange
from ongpu.model.changes import FixPackage, FixSummary
from ongpu.model.errors import InstallError
from ongpu.model.findings import Finding
from ongpu.model.snapshot import OWN_FOLDER, Build, Snapshot
from ongpu.model.versions import numbers
from ongpu.probe.preloads import ArrangedToolchain, read_manifest
from ongpu.toolchain import cache, layout
from ongpu.toolchain.needs import needs_of
from ongpu.toolchain.plan import NoToolchainError, Toolchain, plan_toolchain
from ongpu.toolchain.systems import session_for, toolchain_for
from ongpu.toolchain.variables import COMPILER_VARIABLES


class ToolchainRepair:
    """The part of a change that needs a toolchain. `failures` says for which builds none can be had."""

    def __init__(self, snapshot: Snapshot, change: Change) -> None:
        self._environment, self._requirements = snapshot.environment, change.compile
        # Nobody set these for the fix, and they may well be what went wrong. Their toolkits still count if they fit.
        self._variables = {name: value for name, value in os.environ.items() if name not in COMPILER_VARIABLES}
        self._compiled: list[tuple[Build, Toolchain]] = []
        self._arranged: list[tuple[Build, Toolchain]] = []
        self.failures: dict[str, Finding] = {}
        for build in self._environment.builds:
            try:
                if build.name in change.compile:
                    self._compiled.append((build, self._for_compiling(snapshot, build)))
                if build.name in change.use_toolchain:
                    self._arranged.append((build, self._for_running(snapshot, build)))
            except NoToolchainError as error:
                self.failures[build.name] = replace(error.finding, subject=build.name)

    def with_libraries(self, change: Change) -> Change:
        """Return the change with the CUDA libraries that the compiled packages will need, and do not have."""
        for build, toolchain in self._compiled:
            release = toolchain.nvcc.release
            if build.hosts or not release:  # its framework brings them
                continue
            module = framework_for(build)
            usual = module.source_links if module else ("cudart", "cublas")
            keys = [key for library in build.libraries if (key := family(library.name))] or usual
            names = {
                key: name_on(self._environment.conventions, name) for key in keys if (name := file_name(key, release))
            }
            lacking = tuple(key for key, name in names.items() if not usable_copy(self._environment, build, name))
            parts = for_libraries(release, None, lacking) if lacking and not toolchain.is_whole else Parts()
            change.add(Change(Parts(parts.wheels, parts.conda), make_findable=[build.name]))
        return change

    def with_packages(self, resolved: ResolvedChange) -> ResolvedChange:
        """Return the resolved change with the compiled packages, whose old files must go."""
        builds = [build for build, _ in self._compiled]
        versions = {build.distribution: self._environment.pin(build).partition("==")[2] for build in builds}
        packages = [FixPackage(name, version, version, None, "compiled here") for name, version in versions.items()]
        return resolved._replace(remove=[*resolved.remove, *versions], packages=[*resolved.packages, *packages])

    def described(self, summary: FixSummary) -> FixSummary:
        toolchains = []
        for _, toolchain in [*self._compiled, *self._arranged]:
            if toolchain.summary not in toolchains:
                toolchains.append(toolchain.summary)
        sizes = {one.folder: one.download_bytes for toolchain in toolchains for one in toolchain.downloads}
        return replace(
            summary,
            packages=[*summary.packages, *self._requirements.values()],
            download_bytes=summary.download_bytes + sum(sizes.values()),
            toolchains=toolchains,
        )

    def stage(self, stage: Path, progress: Callable[[str], None]) -> None:
        """Fetch the toolchains, and put into the stage all that comes of them. Raises InstallError."""
        for build, toolchain in self._compiled:
            toolchain.fetch(progress)
            self._compile(build, toolchain, stage, progress)
        for _, toolchain in self._arranged:
            toolchain.fetch(progress)
        if self._arranged:
            self._arrange(stage)

    def _for_compiling(self, snapshot: Snapshot, build: Build) -> Toolchain:
        linked = [key for library in build.libraries if (key := family(library.name)) in cache.LIBRARIES]
        isolated = not needs_its_framework(self._environment, build)
        return toolchain_for(snapshot, needs_of(snapshot, isolated, linked, build), self._variables)

    def _for_running(self, snapshot: Snapshot, build: Build) -> Toolchain:
        needs = needs_of(snapshot, False, (), build)
        if not build.hosts:  # it compiles single kernels, and links nothing
            needs = needs._replace(libraries=(), ninja=False, oldest_gcc=0)
        return plan_toolchain(snapshot, needs, self._variables, at_any_rate=True)

    def _compile(self, build: Build, toolchain: Toolchain, stage: Path, progress: Callable[[str], None]) -> None:
        environment, name = self._environment, build.distribution
        version, isolated = environment.pin(build).partition("==")[2], not needs_its_framework(environment, build)
        session = session_for(toolchain, {name: version}, isolated, self._variables)
        if session.doubts:
            usable = {key: value for key, value in self._variables.items() if key not in session.doubts}
            session = session_for(toolchain, {name: version}, isolated, usable)
        options = ["--no-deps", "--prefix", str(stage), f"--no-binary={name}", "--no-cache"]
        if not isolated:
            options.append("--no-build-isolation")
        progress(f"Compiling {build.label}. That can take from a minute to hours.")
        with session.entered(progress) as variables:
            uv = engines.Uv(environment.python, environment.version)
            uv.install([self._requirements[build.name]], *options, variables=variables)
        for folder in metadata_folders([*stage.glob("lib*/python*/*-packages"), stage / "Lib/site-packages"]):
            new = folder.stem.partition("-")[2]
            if name_of(folder) == name and numbers(new) != numbers(version):
                raise InstallError(f"the source of {name} is now at version {new}, and {version} is installed")

    def _arrange(self, stage: Path) -> None:
        prefix, site = Path(self._environment.prefix), Path(self._environment.site_folders[0])
        manifest = read_manifest(site)

        def portable(path: Path) -> str:
            return preload.stored_path(str(path), site, self._environment)

        for build, toolchain in self._arranged:
            links = toolchain.links
            if toolchain.home == Path("/usr"):  # /usr/bin must not get ahead of the environment's own programs
                links["tools/nvcc"] = layout.runs("/usr/bin/nvcc")
            folder = layout.shared_folder(links, prefix / OWN_FOLDER / "toolchains")
            if not (stage / folder.relative_to(prefix)).exists():
                layout.write(links, stage / folder.relative_to(prefix))
            home, host = toolchain.cuda_home(folder), toolchain.host
            programs = [folder / "tools"] if any(name.startswith("tools/") for name in links) else []
            if home != Path("/usr"):
                programs.append(home / "bin")
            arranged = ArrangedToolchain(portable(home), list(map(portable, programs)))
            if host and host.cc and host.cxx:
                arranged.variables = {"CC": host.cc, "CXX": host.cxx}
            manifest.toolchains |= dict.fromkeys(build.modules, arranged)
        preload.write(stage / site.relative_to(prefix), manifest)
