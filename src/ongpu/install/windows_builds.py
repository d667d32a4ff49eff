"""What is not published for native Windows, and what keeps a CPU build from passing for a GPU build there."""

from collections.abc import Mapping

from ongpu.frameworks import FRAMEWORKS, released_with
from ongpu.frameworks.base import Framework
from ongpu.install.indexes import Index
from ongpu.model.errors import InstallError
from ongpu.model.findings import Finding, Remedy


def missing_builds(framework: Framework) -> str:
    """Return the sentence, without its full stop, that says which releases have no GPU build."""
    last = framework.packaging.last_for_windows
    return f"{framework.title}{f' after {last}' if last else ''} has no CUDA build for native Windows"


def unsupported(framework: Framework) -> Finding:
    """Return the refusal to set a framework or a library up, with the ways that are left."""
    ways = ["Use WSL2: run `wsl --install` as administrator, then install ongpu there and run the same command."]
    if last := framework.packaging.last_for_windows:
        ways.append(f"Stay on Windows with the last release that has one: `ongpu setup {framework.name}=={last}.*`.")
    if framework.packaging.on_windows:
        ways.append(framework.packaging.on_windows)
    remedy = Remedy(" Or: ".join(ways))
    return Finding("unsupported-platform", "error", missing_builds(framework), [], remedy, framework.name)


def index_out_of_reach(index: Index) -> Finding:
    framework = FRAMEWORKS[index.framework]
    assert framework.packaging.own_index
    summary = f"{index.title} cannot be reached, and only that has {framework.title} with CUDA for Windows"
    evidence = [f"tried: {index.page(framework.name)}", "not taken: PyPI's wheel for Windows, which has no CUDA"]
    remedy = Remedy(f"Make that address reachable, or name a mirror in {framework.packaging.own_index.variable}.")
    return Finding("install-failed", "error", summary, evidence, remedy, framework.name)


def require_cuda_builds(versions: Mapping[str, str]) -> None:
    """Raise InstallError if one of these packages has CUDA only with a label such as +cu126, and lacks that."""
    for name, version in versions.items():
        owner = released_with(name)
        if owner and owner.packaging.own_index and "+cu" not in version:
            raise InstallError(
                f"the only {name} that fits is {version}, which has no CUDA on Windows; "
                f"{owner.title}'s own index is out of reach, or has no such build"
            )
