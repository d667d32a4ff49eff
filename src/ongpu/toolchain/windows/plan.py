"""Which installed CUDA Toolkit and which MSVC go together, or else what to install."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from ongpu.checks.msvc import install_msvc, msvc_misfit
from ongpu.install.parts import ARCHIVE
from ongpu.model.findings import Finding, Remedy
from ongpu.model.snapshot import Environment, Msvc
from ongpu.model.source_build import CompilerSummary, ToolchainSummary
from ongpu.model.versions import short
from ongpu.probe.msvc import find_msvcs, stated_limits
from ongpu.targets import this_machine
from ongpu.toolchain import cache, choose, layout
from ongpu.toolchain.compilers import Compilers, Nvcc, ask_nvcc
from ongpu.toolchain.needs import ToolchainNeeds
from ongpu.toolchain.plan import NoToolchainError, Toolchain, no_nvcc_fits


@dataclass(kw_only=True)
class MsvcToolchain(Toolchain):
    msvc: Msvc

    @property
    def is_whole(self) -> bool:
        return True

    @property
    def links(self) -> layout.Layout:
        return {}

    @property
    def summary(self) -> ToolchainSummary:
        nvcc = CompilerSummary(self.nvcc.release, str(self.home / "bin/nvcc.exe"), private=False)
        host = CompilerSummary(short(self.msvc.version), self.msvc.compiler, private=False)
        return replace(super().summary, nvcc=nvcc, host_compiler=host)


def plan_with_msvc(environment: Environment, needs: ToolchainNeeds, variables: Mapping[str, str]) -> MsvcToolchain:
    """Return the best pair. A toolkit that CUDA_HOME names is taken, fit or not. Raises NoToolchainError.

    CUDA_PATH is not the user's choice: each toolkit's installer sets it.
    """
    homes = dict.fromkeys(Path(tool.path).parent.parent for tool in environment.tools if tool.name == "nvcc")
    nvccs, msvcs = list(map(ask_nvcc, homes)), find_msvcs(this_machine())
    fitting, warnings = choose.own_nvccs(needs, Compilers(nvccs, [])), []
    if named := variables.get("CUDA_HOME"):
        fitting = [ask_nvcc(Path(named))]
        if why := choose.nvcc_misfit(needs, fitting[0]):
            warnings.append(f"CUDA_HOME={named} is kept, but its nvcc {why}; unset it to let ongpu choose")
    passed_over = [
        f"{_program(nvcc)} {why}" for nvcc in nvccs if nvcc not in fitting and (why := choose.nvcc_misfit(needs, nvcc))
    ]
    for nvcc in fitting:
        assert nvcc.home
        for msvc in msvcs:
            if why := nvcc.release and msvc_misfit(msvc, nvcc.release, _limits(nvcc)):
                passed_over.append(f"{msvc.compiler}: {why}")
                continue
            warnings += _lacking(environment, needs, nvcc.home)
            return MsvcToolchain(
                environment, needs, nvcc, nvcc.home, None, passed_over=passed_over, warnings=warnings, msvc=msvc
            )
    evidence = [f"found: {reason}" for reason in [*warnings, *passed_over]]
    raise NoToolchainError(_what_to_install(needs, fitting, msvcs, evidence))


def _program(nvcc: Nvcc) -> Path:
    assert nvcc.home
    return nvcc.home / "bin/nvcc.exe"


def _limits(nvcc: Nvcc) -> list[str]:
    return stated_limits(this_machine(), nvcc.home) if nvcc.home else []


def _lacking(environment: Environment, needs: ToolchainNeeds, home: Path) -> list[str]:
    """Return a warning for each thing that builds commonly need, and that is not here."""
    headers = ["cuda_runtime.h", *(cache.LIBRARIES[key][0] for key in needs.libraries)]
    warnings = [
        f"this toolkit has no {header}; its installer adds that under Development"
        for header in headers
        if not (home / "include" / header).exists()
    ]
    if environment.portable and not Path(environment.prefix, "include/Python.h").exists():
        release = short(environment.version)
        warnings.append(f"an embedded Python has no Python.h: copy `include` and `libs` from a full Python {release}")
    return warnings


def _what_to_install(needs: ToolchainNeeds, fitting: list[Nvcc], msvcs: list[Msvc], evidence: list[str]) -> Finding:
    if fitting and (release := fitting[0].release):
        summary = (
            f"No MSVC here suits CUDA {release}" if msvcs else f"CUDA {release} needs MSVC, which is not installed"
        )
        return Finding("compiler-mismatch", "error", summary, evidence, install_msvc(release, _limits(fitting[0])))
    release = choose.wanted_release(needs)
    if not release:
        return no_nvcc_fits(needs, evidence)
    if "." not in release:  # any release of that major will do, and the later ones accept more of MSVC
        release = choose.wanted_release(needs._replace(cuda=None, usual_cuda=release)) or release
    remedy = Remedy(f"Install the CUDA Toolkit {release} from {ARCHIVE}. Other toolkits can stay.")
    if all(msvc_misfit(msvc, release) for msvc in msvcs):
        compiler = install_msvc(release)
        remedy = Remedy(f"{remedy.text} It needs MSVC too. {compiler.text}", compiler.commands)
    return Finding("toolkit-missing", "error", f"This needs nvcc {release}, which is not installed", evidence, remedy)
