"""Whether nvcc on Linux gets a C++ compiler that both it and the framework's headers accept."""

from ongpu.catalog.compilers import knows_gcc_limit, newest_gcc
from ongpu.frameworks import KNOWN, _c_compiler
from ongpu.model.actions import UseToolchain
from ongpu.model.codes import Code
from ongpu.model.findings import Finding, Remedy, Severity
from ongpu.model.snapshot import Build, HostCompiler, Snapshot, Tool
from ongpu.model.versions import numbers, older

_DEBIANS_NVCC = "/usr/bin/nvcc"  # it has a GCC of its own


def host_compiler_findings(snapshot: Snapshot, build: Build, nvcc: Tool, severity: Severity) -> list[Finding]:
    compiler, start = snapshot.environment.host_compiler, f"{build.label} cannot compile its kernels"
    if not compiler:
        return []
    if not build.toolchain and (fault := _fault(compiler, build, nvcc)):
        code, reason, wanted = fault
        remedy = Remedy(f"Install {wanted}, and name it in CC and CXX.", actions=[UseToolchain(build.name)])
        evidence = [f"calls: {path}" for path in (nvcc.path, compiler.path) if path]
        return [Finding(code, severity, f"{start}: {reason}", evidence, remedy, build.name)]
    if compiler.lacks_python_headers and build.hosts:
        remedy = _c_compiler.how_to_get(snapshot, [_c_compiler.PYTHON_HEADERS])
        return [Finding("build-tools-missing", severity, f"{start}: it needs Python.h", [], remedy, build.name)]
    return []


def _fault(compiler: HostCompiler, build: Build, nvcc: Tool) -> tuple[Code, str, str] | None:
    """Return the cause, the reason, and what to install."""
    newest = newest_gcc(nvcc.version or "")
    if not compiler.path:
        return "build-tools-missing", "nvcc needs g++, which is not on PATH", f"g++ {newest} or older"
    if build.hosts and older(compiler.gcc, compiler.oldest_gcc):
        host = KNOWN[build.hosts[0]].title
        reason = f"{host}'s headers need GCC {compiler.oldest_gcc} or newer, and this is {compiler.gcc}"
        return "compiler-mismatch", reason, f"a GCC from {compiler.oldest_gcc} to {newest}"
    is_known = nvcc.version and knows_gcc_limit(nvcc.version) and nvcc.path != _DEBIANS_NVCC
    if is_known and numbers(compiler.gcc)[:1] > (newest,):
        reason = f"the nvcc of CUDA {nvcc.version} accepts GCC up to {newest}, and this is {compiler.gcc}"
        return "compiler-mismatch", reason, f"GCC {newest}"
    return None
