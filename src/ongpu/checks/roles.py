"""What a finding counts for, by how much the user wants its package on the GPU. See `frameworks.base.Role`."""

from msgspec.structs import replace

from ongpu.checks.describe import base_of, framework_for
from ongpu.frameworks import KNOWN
from ongpu.frameworks.base import Role
from ongpu.model.findings import Finding
from ongpu.model.snapshot import Build, Environment


def role_of(build: Build) -> Role:
    module = framework_for(build)
    if module and module.role == "bundled":
        return "bundled"
    if build.incidental:
        return "incidental"
    if build.optional:
        return "optional"
    return module.role if module else "main"


def main_builds(environment: Environment) -> list[Build]:
    """Return the builds that someone must have wanted, whether for the GPU or not."""
    return [build for build in environment.builds if role_of(build) in ("main", "mostly-cpu")]


def must_fit(environment: Environment, judged: list[Build]) -> list[Build]:
    """Return those of the judged builds whose kernels decide whether a card will do."""
    deciding = [build for build in judged if build in main_builds(environment)] or judged
    return [build for build in deciding if build.gpu and not base_of(environment, build)]


def capped(environment: Environment, finding: Finding, asked: str | None) -> Finding:
    """Return an error as a warning, if it is about a package that the main builds can do without."""
    if finding.severity == "error" and _is_dispensable(environment, finding.subject, asked):
        return replace(finding, severity="warning")
    return finding


def may_stay_on_the_cpu(environment: Environment, build: Build) -> bool:
    """Return whether another package explains why the GPU is there, so that this one's CPU build may be wanted."""
    module, others = framework_for(build), main_builds(environment)
    if module and module.role == "mostly-cpu" and any(other.gpu for other in others):
        return True
    return not build.framework and any(map(_is_meant_for_the_gpu, others))


def _is_dispensable(environment: Environment, name: str | None, asked: str | None) -> bool:
    if not name or not main_builds(environment):  # then nothing else would use the GPU
        return False
    build, module = environment.build(name), KNOWN.get(name)
    if module and module.role == "bundled":
        return name != asked
    if not build or not build.optional or build.namesake:
        return False
    # Without a module, it is optional because its own Python code has a fallback, which holds even when it is named.
    return name != asked or (not module and build.gpu is not False)


def _is_meant_for_the_gpu(build: Build) -> bool:
    """Return whether a build may be what the user wants the GPU for. Some usual wheels have CUDA, wanted or not."""
    if role_of(build) == "mostly-cpu":
        return build.framework and bool(build.gpu)
    return build.framework or bool(build.gpu)
