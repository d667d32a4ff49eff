"""From the compilers that fit to one toolchain that can be had, with what must be downloaded for it."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ongpu import child
from ongpu.catalog import compilers as tables
from ongpu.install.engines import UnreachableError
from ongpu.install.parts import ARCHIVE
from ongpu.model.errors import InputError, InstallError
from ongpu.model.findings import Finding, Remedy
from ongpu.model.snapshot import Environment, Snapshot
from ongpu.model.source_build import CompilerSummary, ToolchainSummary
from ongpu.model.versions import numbers, older
from ongpu.model.words import listed
from ongpu.toolchain import cache, choose, layout
from ongpu.toolchain.choose import CompilerPair
from ongpu.toolchain.compilers import CxxCompiler, Nvcc, find_compilers, named_host_compiler, named_nvcc
from ongpu.toolchain.needs import ToolchainNeeds

_TRIAL = "#include <cmath>\n#include <cuda_fp16.h>\n__global__ void fill(float *x) { *x = 1; }\n"
_TRIAL_LIMIT = 300


class NoToolchainError(InstallError):
    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.summary)
        self.finding = finding


@dataclass
class Toolchain:
    environment: Environment
    needs: ToolchainNeeds
    nvcc: Nvcc
    home: Path  # of the toolkit that has the nvcc
    host: CxxCompiler | None  # None only beside an nvcc that is used for want of any other
    downloads: list[cache.PendingPiece] = field(default_factory=list)
    libraries: list[Path] = field(default_factory=list)  # pieces with those that are nowhere else
    programs: dict[str, Path] = field(default_factory=dict)  # those that builds must find on PATH by these names
    passed_over: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def architectures(self) -> list[str]:
        return choose.architectures(self.needs, self.nvcc)

    @property
    def suppliers(self) -> list[layout.Supplier]:
        """Return where headers and libraries come from, the first choice first."""
        wheels = layout.wheel_suppliers(self.environment, self.nvcc.release) if self.nvcc.release else []
        added = map(layout.toolkit_supplier, self.libraries)
        return [layout.toolkit_supplier(self.home), *wheels, *added]

    @property
    def is_whole(self) -> bool:
        """Return whether builds can use the toolkit as it is, with nothing added."""
        own, *others = self.suppliers
        headers = ["cudnn.h", *(header for header, _ in cache.LIBRARIES.values())]
        is_added_to = any(other.has(header) and not own.has(header) for header in headers for other in others)
        is_usable = layout.is_conventional(self.home) or not layout.can_be_linked(self.home)
        return self.nvcc.home is not None and is_usable and not is_added_to and not self.libraries

    @property
    def links(self) -> layout.Layout:
        """Return the folder that makes one toolchain of the parts. `tools` is for PATH."""
        links: layout.Layout = {f"tools/{name}": layout.runs(str(path)) for name, path in self.programs.items()}
        if self.is_whole:
            return links
        # The compiler finds what is in /usr by itself, and all else there must keep its place in the search.
        suppliers = self.suppliers[1:] if self.home == Path("/usr") else self.suppliers
        return links | layout.toolkit_layout(self.home, suppliers)

    def cuda_home(self, folder: Path) -> Path:
        """Return the value for CUDA_HOME, given where `links` are."""
        is_linked = not self.is_whole and (not self.nvcc.home or layout.can_be_linked(self.home))
        return folder if is_linked else self.home

    @property
    def summary(self) -> ToolchainSummary:
        nvcc = CompilerSummary(self.nvcc.release, str(self.home / "bin/nvcc"), private=not self.nvcc.home)
        host = None
        if self.host and self.host.cxx:
            version = str(self.host.major) if self.host.major else None
            host = CompilerSummary(version, self.host.cxx, Path(self.host.cxx).is_relative_to(cache.root()))
        downloads = [download.summary for download in self.downloads]
        return ToolchainSummary(nvcc, host, self.architectures, downloads, self.passed_over, self.warnings)

    def fetch(self, progress: Callable[[str], None]) -> None:
        for download in self.downloads:
            cache.fetch(download, progress)


def plan_toolchain(
    snapshot: Snapshot, needs: ToolchainNeeds, variables: Mapping[str, str], at_any_rate: bool = False
) -> Toolchain:
    """Return the best toolchain that can be had. Compilers that `variables` name are taken, fit or not.

    Raises NoToolchainError. With `at_any_rate`, an nvcc that fits is returned even without a host compiler that does.
    """
    return _Planner(snapshot, needs, variables).plan(at_any_rate)


def no_nvcc_fits(needs: ToolchainNeeds, evidence: list[str]) -> Finding:
    cards = f"compute capability {listed(needs.capabilities)}"
    limit = f"{needs.framework}, which is built for CUDA {needs.cuda}" if needs.cuda else "this driver"
    remedy = Remedy("`ongpu doctor` says what must change first.", [["ongpu", "doctor"]])
    return Finding("toolkit-missing", "error", f"No nvcc fits both {cards} and {limit}", evidence, remedy)


class _Planner:
    def __init__(self, snapshot: Snapshot, needs: ToolchainNeeds, variables: Mapping[str, str]) -> None:
        self._environment, self._needs, self._variables = snapshot.environment, needs, variables
        self._machine = find_compilers(snapshot, variables)
        self._named_nvcc, self._named_host = named_nvcc(variables), named_host_compiler(variables)
        self._failed: list[str] = []  # the trials
        self._offline: UnreachableError | InputError | None = None

    def plan(self, at_any_rate: bool) -> Toolchain:
        for pair in self._pairs():
            try:
                toolchain = self._toolchain(pair)
            except InstallError:  # conda-forge lacks that release, or cannot be reached
                continue
            if toolchain.downloads or self._named_host or self._compiles(toolchain):
                return self._completed(toolchain)
        doubtful = [nvcc for nvcc in self._machine.nvccs if not nvcc.release]
        if at_any_rate:
            doubtful = choose.own_nvccs(self._needs, self._machine) + doubtful
        for nvcc in [self._named_nvcc[1]] if self._named_nvcc else doubtful:
            if nvcc.home:
                host = self._named_host[1] if self._named_host else next(iter(self._machine.hosts), None)
                toolchain = Toolchain(self._environment, self._needs, nvcc, nvcc.home, host)
                toolchain.warnings.append("no compilers that are known to work together can be had, so these are tried")
                return self._completed(toolchain)
        if isinstance(self._offline, InputError):
            raise self._offline
        raise NoToolchainError(self._nothing_fits())

    def _pairs(self) -> Iterator[CompilerPair]:
        if self._named_nvcc:
            nvccs = [self._named_nvcc[1]]
        else:
            private = choose.private_nvccs(self._needs)
            if "." not in (self._needs.cuda or ""):  # any of them is as good, so one that is here comes first
                private.sort(key=lambda nvcc: not cache.nvcc_piece(nvcc.release or "").is_cached)
            nvccs = choose.own_nvccs(self._needs, self._machine) + private
        for nvcc in nvccs:
            if self._named_host:
                yield CompilerPair(nvcc, self._named_host[1])
            elif nvcc.release:
                # Another host compiler is worth a download only if the fault may have been this one's.
                pairs = choose.pairs(self._needs, self._machine, nvcc)
                yield from (pair for pair in pairs if pair.host.cxx or nvcc.has_headers or not self._failed)

    def _toolchain(self, pair: CompilerPair) -> Toolchain:
        nvcc, host = pair
        piece = cache.nvcc_piece(nvcc.release or "")
        toolchain = Toolchain(self._environment, self._needs, nvcc, nvcc.home or piece.folder, host)
        if not nvcc.home:
            toolchain.downloads += self._pending(piece)
        if not host.cxx and host.major:
            gcc = cache.gcc_piece(host.major, self._machine.glibc, static=host.major > (self._machine.libstdcxx or 0))
            toolchain.downloads += self._pending(gcc)
            toolchain.host = CxxCompiler(host.major, f"{gcc.folder}/host/gcc", f"{gcc.folder}/host/g++")
            for name in cache.BINUTILS:
                if not self._which(name):
                    toolchain.programs[name] = gcc.folder / "host" / name
        return toolchain

    def _pending(self, piece: cache.Piece) -> list[cache.PendingPiece]:
        if not piece.is_cached and self._offline:
            raise InstallError(str(self._offline))
        try:
            return cache.pending(piece)
        except (UnreachableError, InputError) as error:  # the second for want of the extra that downloads
            self._offline = error
            raise InstallError(str(error)) from None

    def _compiles(self, toolchain: Toolchain) -> bool:
        """Return whether a small kernel compiles. No table knows every toolkit with a part missing."""
        assert toolchain.host and toolchain.host.cxx
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            layout.write(toolchain.links | {"trial.cu": _TRIAL}, folder)
            options = [f"-arch=sm_{capability.replace('.', '')}" for capability in toolchain.architectures[:1]]
            command = [f"{toolchain.cuda_home(folder)}/bin/nvcc", "-ccbin", toolchain.host.cxx, *options, "-c"]
            path = os.pathsep.join([f"{folder}/tools", self._variables.get("PATH", "")])
            result = child.run(
                [*command, f"-I{folder}/include", folder / "trial.cu", "-o", folder / "trial.o"],
                _TRIAL_LIMIT,
                {**self._variables, "PATH": path},
            )
        if result.code:
            error = next((line for line in result.err.splitlines() if "error" in line), result.last_error)
            error = error.replace(scratch, "").strip()
            self._failed.append(f"{toolchain.home}/bin/nvcc fails with {toolchain.host.cxx}: {error}")
        return not result.code

    def _completed(self, toolchain: Toolchain) -> Toolchain:
        """Return the toolchain with ninja and the libraries, as far as they can be had, and with what is to be said."""
        host = toolchain.host
        if host and host.cc and host.cxx and os.path.isfile(host.cc) and host.cxx != self._which("g++"):
            # nvcc and plain makefiles take the first of these names on PATH.
            toolchain.programs |= dict.fromkeys(("gcc", "cc"), Path(host.cc).absolute())
            toolchain.programs |= dict.fromkeys(("g++", "c++"), Path(host.cxx).absolute())
        if toolchain.nvcc.release:
            self._add_ninja(toolchain)
            self._add_libraries(toolchain, toolchain.nvcc.release)
        toolchain.passed_over = self._passed_over(toolchain.nvcc, host)
        toolchain.warnings += self._doubts(toolchain.nvcc)
        return toolchain

    def _add_ninja(self, toolchain: Toolchain) -> None:
        if not self._needs.ninja or self._which("ninja"):
            return
        if not toolchain.nvcc.home:
            toolchain.programs["ninja"] = toolchain.home / "bin/ninja"
            return
        try:
            toolchain.downloads += self._pending(cache.ninja_piece())
            toolchain.programs["ninja"] = cache.ninja_piece().folder / "bin/ninja"
        except InstallError:
            toolchain.warnings.append("ninja is not installed, so the build may compile one file at a time")

    def _add_libraries(self, toolchain: Toolchain, release: str) -> None:
        suppliers = toolchain.suppliers
        lacking = [
            key for key in self._needs.libraries if not any(one.has(cache.LIBRARIES[key][0]) for one in suppliers)
        ]
        # NVML is only a header and a stub, and is worth sharing between toolchains whose other libraries differ.
        for keys in ([key for key in lacking if key != "nvml"], [key for key in lacking if key == "nvml"]):
            if keys:
                self._add_piece(toolchain, release, keys)

    def _add_piece(self, toolchain: Toolchain, release: str, lacking: list[str]) -> None:
        # Those of any release of the same major will do.
        releases = [other for other in tables.DOWNLOADABLE if choose.is_same_cuda(other, release)]
        releases.sort(key=lambda other: abs(numbers(other)[1] - numbers(release)[1]))
        for piece in (cache.libraries_piece(other, lacking) for other in releases):
            with contextlib.suppress(InstallError):
                toolchain.downloads += self._pending(piece)
                toolchain.libraries.append(piece.folder)
                return
        title = cache.libraries_piece(release, lacking).title
        toolchain.warnings.append(f"a build that needs {title} will fail, since that is not here and cannot be had")

    def _doubts(self, nvcc: Nvcc) -> list[str]:
        """Return a warning for each compiler that the user has named, and that cannot work."""
        doubts = []
        if self._named_nvcc and (why := choose.nvcc_misfit(self._needs, nvcc)):
            doubts.append((self._named_nvcc[0], f"its nvcc {why}"))
        if self._named_host:
            name, host = self._named_host
            if why := choose.host_misfit(self._needs, self._machine, nvcc, host):
                doubts.append((name, f"it {why}"))
            elif not self._which((host.cxx or "").partition(" ")[0]):
                doubts.append((name, f"there is no {host.cxx}"))
        return [
            f"{name}={self._variables[name]} is kept, but {why}; unset it to let ongpu choose" for name, why in doubts
        ]

    def _passed_over(self, nvcc: Nvcc | None, host: CxxCompiler | None) -> list[str]:
        reasons = []
        for other in self._machine.nvccs:
            if other != nvcc and (why := choose.nvcc_misfit(self._needs, other)):
                reasons.append(f"{other.home}/bin/nvcc {why}")
        for default in self._machine.hosts[:1] if nvcc else []:
            if nvcc and default != host and (why := choose.host_misfit(self._needs, self._machine, nvcc, default)):
                reasons.append(f"{default.cxx} {why}")
        return reasons + self._failed

    def _nothing_fits(self) -> Finding:
        needs, own = self._needs, choose.own_nvccs(self._needs, self._machine)
        evidence = [f"found: {reason}" for reason in self._passed_over(next(iter(own), None), None)]
        if self._offline:
            evidence.append(f"download: {self._offline}")
        if own and not self._failed:
            summary = f"No host compiler here suits CUDA {own[0].release}, and none can be downloaded"
            text = f"Install g++ {own[0].newest_gcc} with the system's package manager, then run this again."
            return Finding("compiler-mismatch", "error", summary, evidence, Remedy(text))
        release = choose.wanted_release(needs)
        if not release:
            return no_nvcc_fits(needs, evidence)
        if older(release, tables.DOWNLOADABLE[0]):
            evidence.append(f"download: conda-forge has nvcc only from CUDA {tables.DOWNLOADABLE[0]}")
        gcc = choose.described(release).newest_gcc
        text = f"Install the CUDA {release} toolkit from {ARCHIVE}, and g++ {gcc} or older. Then run this again, with "
        text += "CUDA_HOME set if the toolkit is not under /usr/local."
        summary = f"This needs nvcc {release}, which is not here and cannot be downloaded"
        return Finding("toolkit-missing", "error", summary, evidence, Remedy(text))

    def _which(self, program: str) -> str | None:
        return shutil.which(
            program, path=f"{self._variables.get('PATH', '')}{os.pathsep}{self._environment.prefix}/bin"
        )
