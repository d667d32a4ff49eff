"""Facts and phrases about a build that several checks share."""

from ongpu.frameworks import KNOWN
from ongpu.frameworks.base import Framework
from ongpu.model.fit import capability_of
from ongpu.model.snapshot import Binary, Build, Environment
from ongpu.model.versions import older


def framework_for(build: Build) -> Framework | None:
    """Return the module that knows this build. A stored snapshot may name a framework that this release lacks."""
    return KNOWN.get(build.name)


def base_of(environment: Environment, build: Build) -> Build | None:
    """Return the build that does this one's GPU work, if that is another."""
    framework = framework_for(build)
    return environment.build(framework.stands_on) if framework and framework.stands_on else None


def extension_hosts(environment: Environment) -> list[Build]:
    """Return the installed frameworks that other packages are compiled against."""
    return [build for build in environment.builds if (framework := framework_for(build)) and framework.extensions]


def fails_at_import(build: Build) -> bool:
    """Return whether a library is missing that the import itself loads."""
    needed = (library for binary in build.binaries if binary.at_import for library in binary.libraries)
    return any(not library.path and not library.optional for library in needed)


def outcome(build: Build, lacks_kernels: bool = False) -> str:
    """Return what an error means for this build, as the start of a summary."""
    framework = framework_for(build)
    if build.optional:
        return f"{build.label} has to do without its own kernels"
    if fails_at_import(build):
        return f"{build.label} cannot be imported"
    if lacks_kernels and framework and not framework.checks_card:
        return f"{build.label} will fail on the GPU"
    if framework and framework.falls_back_since and not older(build.version, framework.falls_back_since):
        return f"{build.label} will run on the CPU"
    return f"{build.label} cannot use the GPU"


def compiles(build: Build) -> bool:
    """Return whether it compiles nearly all its kernels at run time."""
    framework = framework_for(build)
    return bool(framework and framework.compiles_all_but)


def deciding_binaries(build: Build) -> list[Binary]:
    """Return the binaries whose kernels decide the fit: a framework's largest, or any one of another package's."""
    with_kernels = [binary for binary in build.binaries if binary.targets]
    with_kernels.sort(key=lambda binary: binary.containers, reverse=True)
    if build.described:  # a part that only some work loads may well be the largest, as vLLM's attention is
        with_kernels.sort(key=lambda binary: binary.lazy)
    return with_kernels[:1] if build.needs_all_binaries else with_kernels


def describe_targets(targets: list[str]) -> str:
    ordered = sorted(set(targets), key=lambda target: (capability_of(target), target))
    code = [target for target in ordered if target.startswith("sm")]
    ptx = [target for target in ordered if not target.startswith("sm")]
    return f"{', '.join(code) or 'no machine code'}; {f'PTX for {ptx[0]}' if ptx else 'no PTX'}"
