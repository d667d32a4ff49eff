"""flash-attn is compiled for one release of PyTorch and one C++ ABI. PyPI has only its source."""

import re
from collections.abc import Sequence
from pathlib import Path

from ongpu.formats.elf import gnu_hash
from ongpu.formats.errors import DamagedError
from ongpu.frameworks._torch_extensions import came_along, without_cuda
from ongpu.frameworks.base import Blueprint, Edition, Framework, Packaging, Part, Site, Variables
from ongpu.model.actions import Manual, Rebuild
from ongpu.model.findings import Finding, Remedy
from ongpu.model.fit import capability_of
from ongpu.model.installed import Distribution
from ongpu.model.snapshot import Build, Environment, Snapshot
from ongpu.model.versions import numbers, older, short

LOWEST_CARD = "8.0"  # of flash-attn 2, whose functions refuse older cards however it is compiled
# The wheels on its releases page say what they are for, in their version or in the address that pip recorded.
_LABEL = re.compile(r"cu\d+torch(\d+\.\d+)[\d.]*cxx11abi(?:TRUE|FALSE)", re.IGNORECASE)
# A function of PyTorch's that every extension calls, with std::string in the old and in the C++11 ABI.
_CHECK_FAIL = {
    "old": b"_ZN3c106detail14torchCheckFailEPKcS2_jRKSs",
    "new": b"_ZN3c106detail14torchCheckFailEPKcS2_jRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE",
}


def describe(folder: Path, distribution: Distribution, site: Site) -> Blueprint | None:
    if not distribution.version:  # flash-attn-4 and some vendored copies use this folder too
        return None
    if no_cuda := without_cuda(site):
        return no_cuda
    tag = short(site.python).replace(".", "")
    folders = [folder.parent, *site.paths]
    module = "flash_attn_cuda" if older(distribution.version, "2") else "flash_attn_2_cuda"
    binary = site.first_file(folders, f"{module}.cpython-{tag}*.so", f"{module}.abi3.so")
    if not binary:
        is_elsewhere = any(file.endswith((".so", ".pyd")) for file in distribution.files)  # as for another Python
        return None if is_elsewhere else Blueprint(facts={"lacks": module})
    facts = {"torch": _built_for(distribution, site), **_other_abi(binary, site)}
    return Blueprint(
        parts=(Part(binary, at_import=True),),
        facts={key: value for key, value in facts.items() if value},
        role="optional" if came_along(distribution, site) else None,
    )


def _built_for(distribution: Distribution, site: Site) -> str:
    """Return the release of PyTorch that its wheel or its conda package names, or nothing."""
    target, version = site.target, distribution.version
    origin = site.metadata_of(distribution, "direct_url.json")
    if label := _LABEL.search(version + origin):
        return label[1]
    record = site.first_file([site.prefix / "conda-meta"], f"flash-attn-{version}-*.json")
    pin = re.search(r'"pytorch >=(\d+\.\d+)', target.read(record)) if record else None
    return pin[1] if pin else ""


def _other_abi(binary: Path, site: Site) -> dict[str, str]:
    """Return the C++ ABI of the binary, if PyTorch has the other."""
    torch = site.frameworks.get("torch")
    folders = [Path(found.path).parent for found in torch.binaries] if torch else []
    if not (core := site.first_file(folders, "libc10.so")):
        return {}
    try:
        with site.target.system.open_library(core) as elf:
            offered = [abi for abi, symbol in _CHECK_FAIL.items() if elf.defines(symbol, gnu_hash(symbol))]
        with site.target.system.open_library(binary) as elf:
            imports = set(elf.imports())
    except (OSError, DamagedError):
        return {}
    wanted = [abi for abi, symbol in _CHECK_FAIL.items() if symbol in imports]
    return {"abi": wanted[0]} if wanted and offered and wanted != offered else {}


def conflicts(environment: Environment, build: Build) -> list[Finding]:
    """Return an error if it cannot be imported because of the way it was built."""
    torch, facts = environment.build("torch"), build.facts
    symbols = [flaw.detail for flaw in build.flaws if flaw.kind == "symbol"]
    if not torch or not (symbols or any(not library.path for library in build.libraries)):
        return []
    evidence = [f"wants: {symbol}" for symbol in symbols[:1]]
    if "torch" in facts and facts["torch"] != short(torch.version):
        reason = f"it was built for PyTorch {facts['torch']}, and this is {torch.version}"
    elif "abi" in facts:
        reason = f"it was built with the {facts['abi']} C++ ABI, and {torch.label} with the other one"
    else:
        return []
    if "abi" in facts:
        evidence.append(f"fits: a wheel with cxx11abi{'TRUE' if facts['abi'] == 'old' else 'FALSE'} in its name")
    summary = f"{build.label} cannot be imported: {reason}"
    return [Finding("package-conflict", "error", summary, evidence, _rebuild(build, f"for {torch.label}"), build.name)]


def _rebuild(build: Build, purpose: str) -> Remedy:
    return Remedy(f"Compile it again, {purpose}.", actions=[Rebuild(build.name, purpose)])


def _is_too_old(snapshot: Snapshot, build: Build) -> bool:
    capabilities = [card.capability for card in snapshot.driver.offered_cards if card.capability]
    is_second = not older(build.version, "2")
    return is_second and bool(capabilities) and all(older(capability, LOWEST_CARD) for capability in capabilities)


def check(snapshot: Snapshot, build: Build) -> list[Finding]:
    if "lacks" in build.facts:
        summary = f"{build.label} cannot be imported: it was installed without {build.facts['lacks']}, its kernels"
        return [Finding("cpu-only-build", "error", summary, [], gpu_build(snapshot, build), build.name)]
    # Where its kernels miss the card too, the rule of fit says so.
    has_old_kernels = any(capability_of(target) < (8,) for binary in build.binaries for target in binary.targets)
    if has_old_kernels and _is_too_old(snapshot, build):
        summary = f"{build.label} cannot use the GPU: it refuses cards below compute capability {LOWEST_CARD}"
        return [Finding("gpu-too-old", "error", summary, [], gpu_build(snapshot, build), build.name)]
    return []


def gpu_build(snapshot: Snapshot, build: Build) -> Remedy:
    torch = snapshot.environment.build("torch")
    if _is_too_old(snapshot, build):
        text = 'Use PyTorch\'s own attention, as with attn_implementation="sdpa": flash-attn needs Ampere or newer.'
        return Remedy(text, actions=[Manual(text)])
    if not torch or not torch.gpu:
        return Remedy("Install a CUDA build of PyTorch, then compile flash-attn for it.")
    return _rebuild(build, f"for this machine and {torch.label}")


def architecture_variables(capabilities: Sequence[str]) -> dict[str, str]:
    """Return its variable with the first capability of each generation. It knows only those, from Ampere on."""
    generations = [f"{numbers(capability)[0]}0" for capability in capabilities if numbers(capability) >= (8,)]
    return {"FLASH_ATTN_CUDA_ARCHS": ";".join(dict.fromkeys(generations))} if generations else {}


FRAMEWORK = Framework(
    name="flash-attn",
    title="flash-attn",
    folders=("flash_attn",),
    distributions="flash-attn",
    describe=describe,
    aliases=("flash-attention",),
    is_library=True,
    extends="torch",
    ships_kernels=False,
    gpu_build=gpu_build,
    variables=Variables(architectures=architecture_variables),
    # Unless forced, its setup.py downloads a wheel, which may be the very one that does not load.
    build_variables={"FLASH_ATTENTION_FORCE_BUILD": "TRUE", "FLASH_ATTENTION_SKIP_CUDA_BUILD": "FALSE"},
    has_test_kernels=True,
    has_cpu_kernels=lambda build: False,
    conflicts=conflicts,
    check=check,
    packaging=Packaging(editions=(Edition("flash-attn", source=True),)),
)
