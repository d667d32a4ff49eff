"""DeepSpeed compiles each of its ops with PyTorch's extension builder when it is first used, unless it is prebuilt."""

import re
from pathlib import Path

from ongpu.frameworks.base import (
    NVCC_MIXES,
    NVCC_OVERRIDE,
    NVCC_USE,
    Blueprint,
    Edition,
    Framework,
    Packaging,
    Part,
    Site,
    assigned,
)
from ongpu.model.actions import Rebuild
from ongpu.model.findings import Finding, Remedy
from ongpu.model.installed import Distribution
from ongpu.model.snapshot import Build, Snapshot
from ongpu.model.versions import short

# At import, this loop asks each op whether it could be built, and some ops ask nvcc. Later releases catch the failure.
_UNGUARDED = re.compile(r"^for .* in ALL_OPS.*:\n +\w+ = builder\.is_compatible\(", re.MULTILINE)
_MIXES = re.compile(r"^cuda_minor_mismatch_ok = \{([^}]*)", re.MULTILINE)
_PREBUILT_OP = re.compile(r"/ops/.*_op\b.*\.(so|pyd)$")
SKIP_CHECK = "DS_SKIP_CUDA_CHECK"


def describe(folder: Path, distribution: Distribution, site: Site) -> Blueprint:
    target, facts = site.target, {}
    installed = target.read(folder / "git_version_info_installed.py")
    ops = [distribution.location / name for name in distribution.files if _PREBUILT_OP.search(name)]
    if ops and (torch := assigned(installed.partition("torch_info")[2], "version")):
        facts["torch"] = torch
    if any(path.name.startswith("fused_adam") for path in ops):  # the one that ordinary training compiles
        facts[NVCC_USE] = "seldom"
    if _UNGUARDED.search(target.read(folder / "git_version_info.py")):
        builder = target.read(folder / "ops/op_builder/transformer_inference.py")
        if "= installed_cuda_version()" in builder and "MissingCUDAException" not in builder:
            facts[NVCC_USE] = "at-import"
    mixes = _MIXES.search(target.read(folder / "ops/op_builder/builder.py"))
    if mixes and target.variables.get(SKIP_CHECK) != "1":
        facts[NVCC_OVERRIDE] = f"{SKIP_CHECK}=1"
        facts[NVCC_MIXES] = " ".join(re.findall(r"\d+\.\d+", mixes[1]))
    return Blueprint(parts=tuple(Part(path, lazy=True) for path in ops), tools=("nvcc",), facts=facts)


def ops_for_another_torch(snapshot: Snapshot, build: Build) -> list[Finding]:
    torch, built_for = snapshot.environment.build("torch"), short(build.facts.get("torch", ""))
    if not torch or built_for in ("", "0.0", short(torch.version)):
        return []
    summary = f"{build.label} will refuse its prebuilt ops: they are for PyTorch {built_for}, not {torch.version}"
    remedy = Remedy("Install DeepSpeed again from source.", actions=[Rebuild(build.name, f"for {torch.label}")])
    return [Finding("package-conflict", "warning", summary, [], remedy, build.name)]


FRAMEWORK = Framework(
    name="deepspeed",
    title="DeepSpeed",
    folders=("deepspeed",),
    distributions="deepspeed",
    seeks_nvcc="anywhere",
    describe=describe,
    is_library=True,
    extends="torch",
    ships_kernels=False,
    check=ops_for_another_torch,
    packaging=Packaging(editions=(Edition("deepspeed"),)),
)
