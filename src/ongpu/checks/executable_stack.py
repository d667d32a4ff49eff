"""A library that asks for an executable stack, which glibc refuses to load from 2.41 on."""

from ongpu.catalog.libraries import REFUSES_EXECUTABLE_STACK
from ongpu.checks.describe import framework_for
from ongpu.model.actions import Install
from ongpu.model.findings import Finding, Remedy
from ongpu.model.shells import shell_of
from ongpu.model.snapshot import Build, Snapshot
from ongpu.model.versions import older

_TUNABLE = "glibc.rtld.execstack=2"


def stack_findings(snapshot: Snapshot, build: Build) -> list[Finding]:
    needed = (
        [binary for binary in build.binaries if not binary.lazy] if build.needs_all_binaries else build.binaries[:1]
    )
    path = next((binary.executable_stack for binary in needed if binary.executable_stack), None)
    if not path or _TUNABLE in snapshot.host.variables.get("GLIBC_TUNABLES", ""):
        return []
    glibc = snapshot.host.glibc or REFUSES_EXECUTABLE_STACK
    summary = f"{build.label} cannot be imported: it asks for an executable stack, which glibc {glibc} refuses"
    return [Finding("compiler-mismatch", "error", summary, [f"file: {path}"], _remedy(snapshot, build), build.name)]


def _remedy(snapshot: Snapshot, build: Build) -> Remedy:
    module = framework_for(build)
    if module and older(build.version, since := module.plain_stack_since):
        update = Install([f"{build.distribution}>={since}"], [build.distribution])
        return Remedy(f"Update it to {since}.", actions=[update])
    older_system = "a base image" if snapshot.environment.image else "a system"
    text = (
        f"Use a later release, or {older_system} with an older glibc, such as Debian 12 or Ubuntu 24.04. "
        "Or allow such a stack, which Debian 13 and glibc 2.42 can."
    )
    return Remedy(text, shell_of(snapshot.environment).set_variable("GLIBC_TUNABLES", _TUNABLE))
