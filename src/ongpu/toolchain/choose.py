"""Which nvcc and which host compiler fit. Nothing here touches the machine."""

from collections.abc import Iterator
from typing import NamedTuple

from ongpu.catalog import compilers
from ongpu.model.fit import best_target, capability_of, driver_floor
from ongpu.model.versions import numbers, older, short
from ongpu.toolchain.compilers import Compilers, CxxCompiler, Nvcc
from ongpu.toolchain.needs import ToolchainNeeds

_OLDEST_PRIVATE_GCC = 7


class CompilerPair(NamedTuple):
    nvcc: Nvcc
    host: CxxCompiler


def own_nvccs(needs: ToolchainNeeds, machine: Compilers) -> list[Nvcc]:
    """Return the machine's nvccs that fit, the best first."""
    fitting = [nvcc for nvcc in machine.nvccs if nvcc.release and not nvcc_misfit(needs, nvcc)]
    return sorted(fitting, key=lambda nvcc: _distance(needs, nvcc.release or "") if needs.cuda else ())


def private_nvccs(needs: ToolchainNeeds) -> list[Nvcc]:
    """Return the releases on conda-forge that fit, the best first."""
    nvccs = map(described, compilers.DOWNLOADABLE)
    fitting = [nvcc for nvcc in nvccs if not nvcc_misfit(needs, nvcc)]
    return sorted(fitting, key=lambda nvcc: _distance(needs, nvcc.release or ""))


def described(release: str) -> Nvcc:
    """Return that release of nvcc, by the tables. A major alone stands for one of its last releases."""
    if "." not in release:
        release += ".8"
    return Nvcc(release, None, compilers.targets_of(release), compilers.newest_gcc(release))


def pairs(needs: ToolchainNeeds, machine: Compilers, nvcc: Nvcc) -> Iterator[CompilerPair]:
    """Yield the nvcc with each host compiler that it accepts: the machine's, then one from conda-forge."""
    for host in machine.hosts:
        if not host_misfit(needs, machine, nvcc, host):
            yield CompilerPair(nvcc, host)
    newest = nvcc.newest_gcc or needs.oldest_gcc
    # What a GCC builds needs that GCC's C++ library, and it must run on the machine's own.
    major = min(newest, max(machine.libstdcxx or 0, needs.oldest_gcc, _OLDEST_PRIVATE_GCC))
    if major >= _OLDEST_PRIVATE_GCC:
        yield CompilerPair(nvcc, CxxCompiler(major))


def nvcc_misfit(needs: ToolchainNeeds, nvcc: Nvcc) -> str | None:
    """Return why an nvcc will not do, as words that follow its name."""
    release = nvcc.release
    if not release:
        return "does not run, or does not tell its version"
    if needs.cuda and not is_same_cuda(release, needs.cuda):
        return f"is CUDA {release}, and {needs.framework} is built for CUDA {needs.cuda}"
    if older(needs.newest_cuda, release):
        return f"is CUDA {release}, and this source compiles only up to CUDA {needs.newest_cuda}"
    for capability in needs.capabilities:
        if not best_target(nvcc.targets, capability):
            return f"is CUDA {release}, which cannot compile for compute capability {capability}"
    # Under a framework that the driver cannot run, no other nvcc would help.
    if not needs.cuda and older(needs.driver_cuda, driver_floor(release)):
        return f"is CUDA {release}, and the driver supports CUDA up to {needs.driver_cuda}"
    return None


def host_misfit(needs: ToolchainNeeds, machine: Compilers, nvcc: Nvcc, host: CxxCompiler) -> str | None:
    """Return why one of the machine's compilers will not do, as words that follow its name."""
    if not host.major or not nvcc.release or not nvcc.newest_gcc:
        return None
    if host.major > nvcc.newest_gcc:
        return f"is GCC {host.major}, and CUDA {nvcc.release} accepts up to GCC {nvcc.newest_gcc}"
    if host.major < min(needs.oldest_gcc, nvcc.newest_gcc):
        return f"is GCC {host.major}, and {needs.framework or 'C++17'} needs GCC {needs.oldest_gcc} or newer"
    has_own_headers = "-conda-" in (host.cxx or "")
    if not has_own_headers and compilers.clashes_with_glibc(nvcc.release, machine.glibc):
        return f"uses the headers of glibc {machine.glibc}, which CUDA {nvcc.release} cannot compile"
    return None


def is_same_cuda(release: str, other: str) -> bool:
    """Return whether code for one release works with the libraries of the other. Before 11, the minor counts too."""
    parts = 1 if numbers(other) >= (11,) or len(numbers(other)) == 1 else 2
    return short(release, parts) == short(other, parts)


def architectures(needs: ToolchainNeeds, nvcc: Nvcc) -> list[str]:
    """Return what to compile for: each card's capability, or the nearest below it that the tools know."""
    known = [target for target in nvcc.targets if target in needs.accepted_targets or not needs.accepted_targets]
    found = []
    for capability in needs.capabilities:
        target = best_target(known, capability)
        found.append(".".join(map(str, capability_of(target))) if target else capability)
    return list(dict.fromkeys(found))


def wanted_release(needs: ToolchainNeeds) -> str | None:
    """Return the CUDA release for a person to install, or None if none fits."""
    if needs.cuda and not nvcc_misfit(needs, described(needs.cuda)):
        return needs.cuda
    releases = [*compilers.DOWNLOADABLE, "11.8", "10.2", "10.1", "10.0", "9.2", "9.0", "8.0", "7.5"]
    fitting = [release for release in releases if not nvcc_misfit(needs, described(release))]
    return min(fitting, key=lambda release: _distance(needs, release), default=None)


def _distance(needs: ToolchainNeeds, release: str) -> tuple[bool, bool, int]:
    """Return a key that puts the ideal release first, then older ones, which ask less of runtime and driver."""
    major, minor = numbers(release)[:2]
    # Without a driver to go by, CUDA 12 runs on more machines than any later one.
    ideal = needs.cuda if "." in (needs.cuda or "") else needs.driver_cuda or "12.9"
    is_other_major = bool(needs.usual_cuda and not needs.cuda and not is_same_cuda(release, needs.usual_cuda))
    is_newer = older(ideal, release)
    return is_other_major, is_newer, (major * 100 + minor) * (1 if is_newer else -1)
