"""JAX reaches the GPU through a plugin beside jaxlib; before 0.4.30, jaxlib itself had CUDA builds."""

import re
from collections.abc import Mapping
from pathlib import Path

from ongpu.catalog import libraries
from ongpu.catalog.builds import Release
from ongpu.frameworks._forecasts import default_row, of_row, wheels_of
from ongpu.frameworks.base import (
    FOR_ROCM,
    Blueprint,
    Framework,
    Packaging,
    Part,
    Recipe,
    Site,
    Trainer,
    Variables,
    parts_opening,
    wheel_floors,
)
from ongpu.model.actions import Install, Remove
from ongpu.model.findings import Finding, Remedy
from ongpu.model.installed import Distribution
from ongpu.model.locks import Forecast, LockContents, LockEntry
from ongpu.model.snapshot import Build, Environment, Snapshot
from ongpu.model.versions import numbers, older, short
from ongpu.model.words import listed

# What _check_cuda_versions, in the plugin's __init__.py, must open before the GPU is offered.
CHECKED = ("cudart", "cufft", "cupti", "cublas", "cusparse")
PLATFORM_VARIABLES = ("JAX_PLATFORMS", "JAX_PLATFORM_NAME")
# This release takes the path of nvidia.cuda_nvcc from an __init__.py, which that wheel leaves out from 12.9.
NEEDS_OLD_NVCC, NVCC_WHEEL, NEW_NVCC = "0.4.35", "nvidia-cuda-nvcc-cu12", "12.9"


def describe(folder: Path, distribution: Distribution, site: Site) -> Blueprint:
    if plugins := _plugins(site):
        return _with_plugin(*max(plugins), site)
    jaxlib = site.get("jaxlib")
    if not jaxlib:
        return Blueprint(None, "is installed without jaxlib, and cannot be imported", lacks_package=True)
    label = re.search(r"\+cuda(\d\d?)(\d?)(?:\.cudnn(\d)(\d+))?", jaxlib.version)
    folders = [jaxlib.location / "jaxlib"]
    kernels = site.first_file(folders, "cuda/_linalg.so", "cuda/_cuda_linalg.so", "*cuda_linalg.so")
    if not label and not kernels:
        return Blueprint(False, "has no CUDA plugin", lacks_package=True)
    runtime = site.first_file(folders, "xla_extension.so")
    return Blueprint(
        cuda=label and ".".join(filter(None, label.group(1, 2))),
        cudnn=f"{label[3]}.{label[4]}" if label and label[3] else None,
        parts=tuple(Part(path) for path in (runtime, kernels) if path),
        tools=("ptxas",),
    )


def _plugins(site: Site) -> list[tuple[int, Path]]:
    """Return the CUDA major and the folder of each plugin."""
    plugins = []
    for parent in (path / "jax_plugins" for path in site.paths):
        for name in site.target.names(parent):
            match = re.fullmatch(r"xla_cuda(\d+)", name)
            if match and site.target.exists(parent / name / "__init__.py"):
                plugins.append((int(match[1]), parent / name))
    return plugins


def _with_plugin(major: int, folder: Path, site: Site) -> Blueprint:
    kernels = site.get(f"jax-cuda{major}-plugin")
    floors = wheel_floors(kernels) if kernels else {}
    cudnn = floors.get("cudnn")
    opens = [libraries.file_name(key, str(major)) for key in CHECKED]
    if cudnn:
        opens.append(f"libcudnn.so.{short(cudnn, 1)}")
    # The version check is the first to open them, through its own RPATH.
    opener = kernels and site.first_file([kernels.location / f"jax_cuda{major}_plugin"], "_versions.so")
    plugin = site.first_file([folder], "xla_cuda_plugin.so")
    runtime = floors.get("cuda-runtime")
    return Blueprint(
        cuda=short(runtime) if runtime and numbers(runtime)[0] == major else str(major),
        cudnn=cudnn,
        parts=parts_opening([opener, plugin], opens),
        preloads="first" if "_load_nvidia_libraries" in site.target.read(folder / "__init__.py") else None,
        tools=("ptxas",),
    )


def conflicts(environment: Environment, jax: Build) -> list[Finding]:
    return _mismatched_parts(environment, jax) + _new_nvcc(environment, jax)


def _mismatched_parts(environment: Environment, jax: Build) -> list[Finding]:
    jaxlib = environment.package("jaxlib")
    parts = [package for package in environment.packages if re.fullmatch(r"jax-cuda\d+-(plugin|pjrt)", package.name)]
    majors = sorted({package.name.split("-")[1] for package in parts})
    newest = majors[-1] if majors else "cuda12"
    remedy = Remedy("Install matching parts.", actions=[Install([f"jax[{newest}]=={jax.version}"], repairs=True)])
    if not jaxlib:
        return [
            Finding("framework-missing", "error", f"{jax.label} cannot be imported without jaxlib", [], remedy, "jax")
        ]
    if len(majors) > 1:
        remove = Remove([package.name for package in parts if newest not in package.name])
        return [
            _conflict(
                f"JAX has plugins for both {listed(majors)}, and they clash", Remedy("Keep one.", actions=[remove])
            )
        ]
    if len(parts) == 1 and parts[0].name.endswith("pjrt"):
        return [
            _conflict(
                f"{jax.label} will run on the CPU: {parts[0].name} is installed without jax-{newest}-plugin", remedy
            )
        ]
    # jaxlib insists on its own version from 0.5.1; before, a release of jax could pair the plugin with an older one.
    accepted = [numbers(jaxlib.version)[:3]]
    if older(jaxlib.version, "0.5.1"):
        accepted.append(numbers(jax.version)[:3])
    for part in parts:
        if numbers(part.version)[:3] not in accepted:
            return [
                _conflict(f"{jax.label} will not use {part.name} {part.version}: jaxlib is {jaxlib.version}", remedy)
            ]
    return []


def _new_nvcc(environment: Environment, jax: Build) -> list[Finding]:
    nvcc = environment.package(NVCC_WHEEL)
    if jax.version != NEEDS_OLD_NVCC or not nvcc or numbers(nvcc.version) < numbers(NEW_NVCC):
        return []
    remedy = Remedy("Pin that wheel, or upgrade JAX.", actions=[Install([f"{NVCC_WHEEL}==12.6.85"])])
    return [_conflict(f"{jax.label} cannot be imported beside {nvcc.name} {nvcc.version}", remedy)]


def _conflict(summary: str, remedy: Remedy) -> Finding:
    return Finding("package-conflict", "error", summary, [], remedy, "jax")


def told_to_use_cpu(snapshot: Snapshot, jax: Build) -> list[Finding]:
    findings = []
    for name, value in snapshot.program_variables.items():
        if name in PLATFORM_VARIABLES and value.split(",")[0] == "cpu":
            summary = f"{jax.label} will run on the CPU: {name} tells it to"
            findings.append(
                Finding("gpu-hidden", "error", summary, [f"set: {name}={value}"], Remedy(f"Unset {name}."), "jax")
            )
    return findings


def recipe(release: Release) -> Recipe:
    wheels = [f"jax[cuda{short(release.cuda, 1)}]=={release.version}"]
    if release.version == NEEDS_OLD_NVCC:
        wheels.append(f"{NVCC_WHEEL}<{NEW_NVCC}")
    return Recipe(wheels)


def cap_memory(fraction: float) -> dict[str, str | None]:
    # JAX raises when both of its names are set. Old releases know only the first, and scripts mostly set that.
    return {"XLA_PYTHON_CLIENT_MEM_FRACTION": str(fraction), "XLA_CLIENT_MEM_FRACTION": None}


def forecast(entry: LockEntry, contents: LockContents) -> Forecast:
    entries, own = contents.entries, entry.release
    brings = [f"jaxlib=={own}"]
    # An extra such as `cuda12-local` brings the plugin alone. `cuda` has meant 12 so far.
    extra = next(filter(None, (re.fullmatch(r"cuda(\d+)?(-pip|-local)?", name) for name in entry.extras)), None)
    if extra:
        major = extra[1] or "12"
        brings += [f"jax-cuda{major}-{part}=={own}" for part in ("plugin", "pjrt")]
        plugin = f"jax-cuda{major}-plugin"
        entries = {plugin: LockEntry(plugin, own), **entries}
        if extra[2] != "-local":
            brings += wheels_of((*CHECKED, "cudnn"), major)
        if own == NEEDS_OLD_NVCC and extra[2] != "-local":
            brings.append(f"{NVCC_WHEEL}=={NEW_NVCC}")
    return _forecast_of_parts(entries, contents)._replace(brings=tuple(brings))


def _forecast_of_parts(entries: Mapping[str, LockEntry], contents: LockContents) -> Forecast:
    name = max((name for name in entries if re.fullmatch(r"jax-cuda\d+-plugin", name)), default=None)
    if name:
        plugin, needs = entries[name], (*CHECKED, "cudnn")
        row = default_row("jax", name, plugin.version, contents.platform) if plugin.is_published else None
        return of_row(row, needs)._replace(finds=needs) if row else Forecast(cuda=plugin.labelled_cuda)
    if any(name.startswith("jax-rocm") for name in entries):
        return Forecast(False, FOR_ROCM)
    jaxlib = entries.get("jaxlib")
    if jaxlib and ("cuda" in jaxlib.label or "cuda" in jaxlib.build or not (jaxlib.is_published or jaxlib.build)):
        return Forecast(cuda=jaxlib.labelled_cuda)
    return Forecast(False, "has no CUDA plugin")


def _allows_tf32(version: str, has_convolutions: bool, variables: Mapping[str, str]) -> bool:
    return variables.get("JAX_DEFAULT_MATMUL_PRECISION") not in ("float32", "highest", "F32_F32_F32")


FRAMEWORK = Framework(
    name="jax",
    title="JAX",
    folders=("jax",),
    distributions="jax",
    describe=describe,
    forecast=forecast,
    aliases=("jaxlib",),
    parts=r"jaxlib|jax-cuda.*",
    rank=3,
    numpy2_since="0.4.26",
    falls_back_since="0",
    conflicts=conflicts,
    check=told_to_use_cpu,
    has_test_kernels=True,
    packaging=Packaging(recipe, named_as_published=True, finds_wheels=True, linux_only=True),
    variables=Variables(
        read=PLATFORM_VARIABLES,
        grow_memory={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
        cpu_only={"JAX_PLATFORMS": "cpu"},
        cap_memory=cap_memory,
    ),
    trainer=Trainer("jax", "0.2", "0.2", allows_tf32=_allows_tf32),
)
