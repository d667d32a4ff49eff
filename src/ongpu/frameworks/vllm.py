"""vLLM is compiled for one release of PyTorch and one CUDA, and cannot start without its main extension."""

from pathlib import Path

from ongpu.frameworks.base import FOR_ROCM, NO_CPU_PATH, Blueprint, Framework, Packaging, Part, Site
from ongpu.model.findings import Remedy
from ongpu.model.installed import Distribution
from ongpu.model.shells import shell_of
from ongpu.model.snapshot import Build, Snapshot

# The main extension moved to PyTorch's stable interface over several releases, which have both files.
MAIN = ("_C.*so", "_C_stable_libtorch.*so")
# Only some models and attention back ends load these. The others that it ships are for single cards.
OPTIONAL = ("_moe_C.*so", "_moe_C_stable_libtorch.*so", "vllm_flash_attn/_vllm_fa2_C.*so")


def describe(folder: Path, distribution: Distribution, site: Site) -> Blueprint:
    label = distribution.version.partition("+")[2]
    if "rocm" in label or site.first_file([folder], "_rocm_C.*so"):
        return Blueprint(False, FOR_ROCM)
    if "cpu" in label:  # it then never chooses its CUDA platform
        return Blueprint(False)
    main = [Part(path) for pattern in MAIN if (path := site.first_file([folder], pattern))]
    if not main:
        return Blueprint(False, "was installed without its compiled kernels", facts={NO_CPU_PATH: "yes"})
    optional = [Part(path, lazy=True) for pattern in OPTIONAL if (path := site.first_file([folder], pattern))]
    return Blueprint(parts=(*main, *optional))


def gpu_build(snapshot: Snapshot, build: Build) -> Remedy:
    text = "Make an environment with the newest vLLM and PyTorch that fit this machine."
    return Remedy(text, shell_of(snapshot.environment).setup("vllm"))


FRAMEWORK = Framework(
    name="vllm",
    title="vLLM",
    folders=("vllm",),
    distributions=r"vllm(-cpu)?",
    describe=describe,
    is_library=True,
    extends="torch",
    # Earlier releases set no upper limit on PyTorch, so a resolver would take them for any that has no vLLM.
    leads_since="0.3",
    gpu_build=gpu_build,
    packaging=Packaging(linux_only=True),
)
