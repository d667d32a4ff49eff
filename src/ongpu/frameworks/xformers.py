"""xformers says in cpp_lib.json what it was built for. If its binary fails to load, it only prints a warning."""

import re
from pathlib import Path

from ongpu.catalog.builds import index_label
from ongpu.frameworks._torch_extensions import beside_torch, came_along, without_cuda
from ongpu.frameworks.base import (
    FOR_ROCM,
    Blueprint,
    Edition,
    Framework,
    Packaging,
    Part,
    Role,
    Site,
    Variables,
    assigned,
)
from ongpu.model.actions import Action, Manual, Rebuild
from ongpu.model.findings import Finding, Remedy
from ongpu.model.installed import Distribution
from ongpu.model.snapshot import Build, Environment, Snapshot
from ongpu.model.versions import numbers, older

# Earlier releases pin no PyTorch, or have no wheel, so a resolver would take them for any that has no xformers.
PINS_TORCH_SINCE = "0.0.20"
STABLE_ABI_SINCE = "0.0.35"  # from here on, its binary also works with later releases of PyTorch
NEEDS_MSLK_SINCE = "0.0.36"  # its attention then moved to that package, which is empty on PyPI
IGNORE_FLASH_VERSION = "XFORMERS_IGNORE_FLASH_VERSION_CHECK"
_FLASH_BOUND = re.compile(r"^    FLASH_VER_(?:MIN|LAST) = \D*(\d+)[., ]+(\d+)[., ]+(\d+)", re.MULTILINE)


def describe(folder: Path, distribution: Distribution, site: Site) -> Blueprint:
    if no_cuda := without_cuda(site):
        return no_cuda
    binary, built = site.first_file([folder], "_C.so", "_C.*.so"), site.target.read(folder / "cpp_lib.json")
    # The packages that bring it fall back on PyTorch's attention.
    role: Role | None = "optional" if came_along(distribution, site) else None
    if not binary:
        if not any(line.startswith("mslk") for line in distribution.requires):
            return Blueprint(False, "was installed without its compiled operators")
        return Blueprint(facts={} if site.first_file(site.paths, "mslk/attention") else {"lacks": "mslk"}, role=role)
    if re.search(r'"hip": "', built):
        return Blueprint(False, FOR_ROCM)
    if re.search(r'"cuda": null', built):
        return Blueprint(False, "was compiled without CUDA")
    cuda = re.search(r'"cuda": (\d\d)(\d\d)\b', built)
    facts = {"torch": assigned(built, "torch") or "", **_refused_flash_attn(folder, site)}
    return Blueprint(
        cuda=f"{cuda[1]}.{int(cuda[2])}" if cuda else None,
        parts=(Part(binary),),
        facts={key: value for key, value in facts.items() if value},
        role=role,
    )


def _refused_flash_attn(folder: Path, site: Site) -> dict[str, str]:
    """Return the releases of flash-attn that it accepts, if `import xformers.ops` raises on the installed one."""
    flash = site.get("flash-attn")
    if not flash or site.target.variables.get(IGNORE_FLASH_VERSION) == "1":
        return {}
    if site.first_file([folder], "_C_flashattention.*so"):  # it prefers its own copy
        return {}
    # Earlier releases have these bounds deeper, in a `try` that falls back on PyTorch's kernels.
    bounds = [".".join(parts) for parts in _FLASH_BOUND.findall(site.target.read(folder / "ops/fmha/flash.py"))]
    if len(bounds) != 2 or not (older(flash.version, bounds[0]) or older(bounds[1], flash.version)):
        return {}
    return {"flash-attn": flash.version, "accepts": f">={bounds[0]},<={bounds[1]}"}


def conflicts(environment: Environment, build: Build) -> list[Finding]:
    return _other_torch(environment, build) or _other_flash_attn(build) or _no_mslk(environment, build)


def _no_mslk(environment: Environment, build: Build) -> list[Finding]:
    torch = environment.build("torch")
    if "lacks" not in build.facts or not torch or not torch.cuda:
        return []
    summary = f"{build.label} has no `memory_efficient_attention`: that needs mslk, whose package on PyPI is empty"
    index = f"https://download.pytorch.org/whl/{index_label(torch.cuda)}"
    text = f"If you need it, install the mslk for {torch.label} from {index}, or xformers<{NEEDS_MSLK_SINCE}."
    return [Finding("package-conflict", "warning", summary, [], Remedy(text), build.name)]


def _other_torch(environment: Environment, build: Build) -> list[Finding]:
    torch, built_for = environment.build("torch"), build.facts.get("torch")
    symbols = [flaw.detail for flaw in build.flaws if flaw.kind == "symbol"]
    fails = symbols or any(not library.path for library in build.libraries)
    if not torch or not built_for or not fails or not _is_for_another(build, torch):
        return []
    summary = f"{build.label} will lack its CUDA operators: it was built for PyTorch {built_for}, not {torch.version}"
    evidence = [f"wants: {symbol}" for symbol in symbols[:1]]
    evidence.append('sign: it still imports, and warns that it "can\'t load C++/CUDA extensions"')
    return [Finding("package-conflict", "error", summary, evidence, _matching(environment, build), build.name)]


def _is_for_another(build: Build, torch: Build) -> bool:
    built_for = build.facts.get("torch")
    if not older(build.version, STABLE_ABI_SINCE):
        return older(torch.version, built_for)
    return built_for is not None and numbers(built_for) != numbers(torch.version)


def _other_flash_attn(build: Build) -> list[Finding]:
    if "accepts" not in build.facts or "flash-attn" not in build.facts:
        return []
    summary = f"`import xformers.ops` fails: {build.label} refuses flash-attn {build.facts['flash-attn']}"
    text = f"Install flash-attn{build.facts['accepts']}, remove it, or set {IGNORE_FLASH_VERSION}=1."
    evidence = [f"wants: flash-attn{build.facts['accepts']}"]
    return [Finding("package-conflict", "error", summary, evidence, Remedy(text), build.name)]


def _matching(environment: Environment, build: Build) -> Remedy:
    """Return how to get the release for the installed PyTorch. Only PyTorch's releases have a published one."""
    torch = environment.build("torch")
    if not torch or not torch.gpu:
        return Remedy("Install a CUDA build of PyTorch, and the xformers that was released for it.")
    actions: list[Action] = [Rebuild(build.name, f"for {torch.label}")]
    if re.fullmatch(r"[\d.]+(\+cu\d+)?", torch.version) and environment.kind != "conda":
        actions.insert(0, beside_torch(environment, build, f"xformers>={PINS_TORCH_SINCE},<{NEEDS_MSLK_SINCE}"))
    return Remedy(f"Install the xformers that was built for {torch.label}, or compile it.", actions=actions)


def gpu_build(snapshot: Snapshot, build: Build) -> Remedy:
    environment = snapshot.environment
    torch = environment.build("torch")
    if build.gpu and torch and not _is_for_another(build, torch):  # the published build is the one that does not fit
        text = "Do without it: PyTorch's scaled_dot_product_attention has the same kernels."
        actions: list[Action] = [Rebuild(build.name, f"for this machine and {torch.label}"), Manual(text)]
        return Remedy(f"Compile it here. Or: {text}", actions=actions)
    return _matching(environment, build)


FRAMEWORK = Framework(
    name="xformers",
    title="xformers",
    folders=("xformers",),
    distributions="xformers",
    describe=describe,
    is_library=True,
    extends="torch",
    ships_kernels=False,
    gpu_build=gpu_build,
    build_variables={"FORCE_CUDA": "1"},
    has_test_kernels=True,
    has_cpu_kernels=lambda build: False,
    conflicts=conflicts,
    packaging=Packaging(editions=(Edition("xformers"),)),
    variables=Variables(read=(IGNORE_FLASH_VERSION,)),
)
