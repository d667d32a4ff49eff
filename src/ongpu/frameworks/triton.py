"""Triton comes with PyTorch, for `torch.compile`. It compiles kernels with its own ptxas, and launchers with gcc.

Its port for Windows, triton-windows, is installed separately, and brings a C compiler too.
"""

import re
from collections.abc import Callable
from pathlib import Path

import msgspec

from ongpu.catalog import cuda
from ongpu.catalog.compilers import first_release_for
from ongpu.frameworks import _c_compiler, _ptxas, _windows_c_compiler
from ongpu.frameworks.base import Blueprint, Edition, Framework, Packaging, Part, Site, Variables, assigned
from ongpu.model.actions import Install
from ongpu.model.codes import Code
from ongpu.model.findings import Finding, Remedy
from ongpu.model.installed import Distribution
from ongpu.model.locks import Forecast, LockContents, LockEntry
from ongpu.model.shells import shell_of
from ongpu.model.snapshot import Build, Card, Snapshot
from ongpu.model.systems import LINUX, WINDOWS
from ongpu.model.versions import numbers, older, short
from ongpu.model.words import listed

LOWEST_CARD = "7.0"  # `torch.compile` refuses older ones
_BOUND = r"(?![\w-])[ (]*(?:([=~>]=) *(\d[\w.+]*))?"  # follows the name in a requirement
# Each ptxas by its name in the facts, with the variable that replaces it.
_PTXAS = {"ptxas": "TRITON_PTXAS_PATH", "ptxas-blackwell": "TRITON_PTXAS_BLACKWELL_PATH"}
# PyTorch for Windows requires no Triton. These are the series that its wheels for Linux pin, or the nearest port.
_SERIES_FOR_TORCH = {
    "2.4": "3.1", "2.5": "3.1", "2.6": "3.2", "2.7": "3.3", "2.8": "3.4", "2.9": "3.5", "2.10": "3.6", "2.11": "3.6",
    "2.12": "3.7", "2.13": "3.7", "2.14": "3.8",
}  # fmt: skip


class Port(msgspec.Struct, frozen=True):
    """Triton on one system."""

    names: str  # a pattern for those under which it is required
    missing_needs: Callable[[Site], list[str]]  # for compiling C
    how_to_get: Callable[[Snapshot, list[str]], Remedy]
    compiler_search: str
    pins: dict[str, str]  # by PyTorch's series, where that has no pin of its own


PORTS = {
    LINUX: Port(r"(?:pytorch[-_])?triton", _c_compiler.missing_needs, _c_compiler.how_to_get, _c_compiler.SEARCH, {}),
    WINDOWS: Port(
        r"triton[-_]windows",
        _windows_c_compiler.missing_needs,
        _windows_c_compiler.how_to_get,
        _windows_c_compiler.SEARCH,
        {torch: f"triton-windows~={series}.0" for torch, series in _SERIES_FOR_TORCH.items()},
    ),
}


def describe(folder: Path, distribution: Distribution, site: Site) -> Blueprint | None:
    """Return None beside a framework that does not run Triton on an NVIDIA card: it is then only left over."""
    torch, core = site.frameworks.get("torch"), site.first_file([folder / "_C"], "libtriton*.so")
    if not core or (site.frameworks and not (torch and torch.gpu)):  # Triton's inference server has this name too
        return None
    version = distribution.version or assigned(site.target.read(folder / "__init__.py"), "__version__") or ""
    facts = {
        "missing": ", ".join(PORTS[site.conventions].missing_needs(site)),
        **_ptxas_facts(folder, site),
        **_user_facts(site, version),
    }
    if _lacks_setuptools(site, version):
        facts["lacks_setuptools"] = "yes"
    if site.conventions is LINUX and older(version, "3.6"):  # later releases link libcuda.so.1
        with site.target.unnoted():
            facts |= _libcuda_facts(folder, site)
    return Blueprint(version=version, parts=(Part(core),), facts={key: value for key, value in facts.items() if value})


def _ptxas_facts(folder: Path, site: Site) -> dict[str, str]:
    """Return the release of each ptxas that it uses, and from which card on it takes the second."""
    target, facts, suffix = site.target, {}, site.target.system.program_suffix
    # Its knobs.py names each variable after the file, and so reads TRITON_PTXAS.EXE_PATH on Windows.
    has_suffix = suffix and re.search(r'binary \+= .*"EXE"', target.read(folder / "knobs.py"))
    for name, usual in _PTXAS.items():
        own = site.first_file([folder / "backends/nvidia/bin", folder / "third_party/cuda/bin"], name + suffix)
        variable = usual.replace("_PATH", f"{suffix.upper()}_PATH") if has_suffix else usual
        with target.unnoted():
            named = target.variables.get(variable, "")
            path = named if named and target.is_file(named) else own
            if not path or not (own or name == "ptxas"):
                continue
            facts[name] = _ptxas.release_of(target, path) or ""
        if variable != usual:
            facts[f"{name} variable"] = variable
        if path == named:
            facts[f"{name} from"] = variable
        if name != "ptxas":
            source = target.read(folder / "backends/nvidia/compiler.py").partition("def get_ptxas(")[2][:300]
            first = re.search(r"arch (?:>=|<) (\d+)(\d)", source)
            facts["second ptxas since"] = ".".join(first.groups()) if first else "10.0"
    return facts


def _user_facts(site: Site, version: str) -> dict[str, str]:
    """Return PyTorch's pin on Triton, the other packages that require it, and those of them that need a later one."""
    port, torch, users, later = PORTS[site.conventions], site.frameworks.get("torch"), [], []
    pin, requirement = port.pins.get(short(torch.version), "") if torch else "", re.compile(f"({port.names}){_BOUND}")
    wanted = [(found.name, requirement.match(line)) for found in site.distributions for line in _lines(found)]
    for name, match in wanted:
        if match and name == "torch" and match[2] in ("==", "~="):
            pin = match[1] + match[2] + match[3]
    for name, match in wanted:
        if match and name != "torch":
            users.append(name)
            if pin and older(pin.rpartition("=")[2], match[3]) and not older(version, match[3]):
                later.append(name)
    return {"pin": pin, "users": listed(users) if users else "", "need later": listed(later) if later else ""}


def _lines(distribution: Distribution) -> list[str]:
    return [line for line in distribution.requires if "triton" in line and "extra" not in line]


def _lacks_setuptools(site: Site, version: str) -> bool:
    """Return whether `import triton` fails for want of setuptools, which releases before 3.3 import and do not name."""
    return older(version, "3.3") and not site.get("setuptools") and not site.first_file(site.paths, "setuptools")


def _libcuda_facts(folder: Path, site: Site) -> dict[str, str]:
    """Return the driver's library, if the linker would find no `libcuda.so` for it. That link comes separately."""
    target = site.target
    registered = [path for path in target.system.registered_libraries() if "/libcuda.so" in path]
    folders = [path.rpartition("/")[0] for path in registered] or target.system.library_folders()
    if named := target.variables.get("TRITON_LIBCUDA_PATH"):
        folders = [named]
    driver = site.first_file(list(map(Path, folders)), "libcuda.so.1")
    folders += [*target.entries_of("LIBRARY_PATH"), str(folder / "backends/nvidia/lib")]
    folders += [f"{target.system_root}/{name}" for name in ("usr/lib", "usr/lib64", "usr/local/lib")]
    folders.append(f"{target.system_root}/usr/lib/{target.info().machine}-linux-gnu")
    if not driver or site.first_file(list(map(Path, folders)), "libcuda.so"):
        return {}
    return {"unlinked libcuda": str(driver), "libcuda is registered": "yes" if registered else ""}


def check(snapshot: Snapshot, build: Build) -> list[Finding]:
    """Return the faults that someone who did not ask about Triton should hear of."""
    if not snapshot.environment.build("torch"):
        return full_check(snapshot, build) if snapshot.environment.builds == [build] else []
    if _too_old(snapshot, build):  # nothing can be done, and most people never compile
        return []
    if "users" in build.facts:
        return full_check(snapshot, build)
    # A driver outside the loader's cache mostly goes with a compiler that has search paths of its own, as in Nix.
    link = _unlinked(snapshot, build) if "libcuda is registered" in build.facts else []
    return _other_release(snapshot, build) + _tools(snapshot, build) + link + _ptxas_findings(snapshot, build)


def full_check(snapshot: Snapshot, build: Build) -> list[Finding]:
    findings = _too_old(snapshot, build)
    if not findings:
        findings = _other_release(snapshot, build) + _setuptools(build) + _tools(snapshot, build)
        findings += _unlinked(snapshot, build) + _ptxas_findings(snapshot, build)
    if not snapshot.environment.build("torch"):
        summary = f"This environment has {build.label}, and no PyTorch to launch its kernels"
        commands = shell_of(snapshot.environment).setup("torch")
        remedy = Remedy("Name another environment with `--python`, or make one.", commands)
        findings.insert(0, Finding("framework-missing", "error", summary, [], remedy, build.name))
    return findings


def _failure(build: Build, code: Code, reason: str, evidence: list[str], remedy: Remedy) -> Finding:
    if users := build.facts.get("users"):
        evidence = [*evidence, f"also for: {users}"]
    summary = f"`torch.compile` and other Triton kernels will fail: {reason}"
    return Finding(code, "error", summary, evidence, remedy, build.name)


def _cards(snapshot: Snapshot) -> list[Card]:
    return [card for card in snapshot.driver.offered_cards if card.capability]


def _too_old(snapshot: Snapshot, build: Build) -> list[Finding]:
    cards = _cards(snapshot)
    if not cards or not all(older(card.capability, LOWEST_CARD) for card in cards):
        return []
    reason = f"they need compute capability {LOWEST_CARD}, and {cards[0].name} has {cards[0].capability}"
    remedy = Remedy("Do without `torch.compile`, or set TORCHDYNAMO_DISABLE=1. The rest of PyTorch needs no Triton.")
    return [_failure(build, "gpu-too-old", reason, [], remedy)]


def _other_release(snapshot: Snapshot, build: Build) -> list[Finding]:
    pin, torch = build.facts.get("pin"), snapshot.environment.build("torch")
    if not pin or not torch or not numbers(build.version) or short(pin.rpartition("=")[2]) == short(build.version):
        return []
    summary = f"`torch.compile` may fail: {torch.label} was made for another Triton than {build.version}"
    evidence = [f"wants: {pin}"]
    if later := build.facts.get("need later"):
        evidence.append(f"kept for: {later}")
    return [Finding("package-conflict", "warning", summary, evidence, gpu_build(snapshot, build), build.name)]


def gpu_build(snapshot: Snapshot, build: Build) -> Remedy:
    """Return how to get the release that PyTorch pins."""
    pin = build.facts.get("pin")
    if not pin:
        return Remedy("Install the release of Triton that goes with this PyTorch.")
    twins = [package.name for package in snapshot.environment.packages if FRAMEWORK.publishes(package.name)]
    # pytorch-triton, of the nightly builds, is on PyTorch's own index alone.
    if "need later" in build.facts or not pin.startswith("triton"):
        return Remedy(f"If it does, install {pin}, or a PyTorch that was made for this Triton.")
    return Remedy(f"Install {pin}.", actions=[Install([pin], twins)])


def _setuptools(build: Build) -> list[Finding]:
    if "lacks_setuptools" not in build.facts:
        return []
    remedy = Remedy("Install setuptools.", actions=[Install(["setuptools"])])
    reason = f"{build.label} imports setuptools, which is not installed"
    return [_failure(build, "build-tools-missing", reason, [], remedy)]


def _tools(snapshot: Snapshot, build: Build) -> list[Finding]:
    if "missing" not in build.facts:
        return []
    needs, named = build.facts["missing"].split(", "), snapshot.host.variables.get("CC")
    if _c_compiler.COMPILER in needs and named is not None:
        reason = f"{build.label} runs the C compiler in CC, and `{named}` is not a program"
        remedy = Remedy("Unset CC, or set it to the path of a C compiler, with no arguments.")
        return [_failure(build, "build-tools-missing", reason, [], remedy)]
    port = PORTS[snapshot.environment.conventions]
    evidence = [f"looked: {port.compiler_search}"] if _c_compiler.COMPILER in needs else []
    reason = f"{build.label} needs {' and '.join(needs)}"
    return [_failure(build, "build-tools-missing", reason, evidence, port.how_to_get(snapshot, needs))]


def _unlinked(snapshot: Snapshot, build: Build) -> list[Finding]:
    driver = build.facts.get("unlinked libcuda")
    if not driver or snapshot.driver.assumed:
        return []
    reason = f"{build.label} links with `-lcuda`, and there is no libcuda.so"
    shell, link = shell_of(snapshot.environment), driver.removesuffix(".1")
    remedy = Remedy("Add that link beside the driver's library.", shell.run_as_root("ln", "-s", driver, link))
    if not older(build.version, "2.2"):
        folder = f"{snapshot.environment.prefix}/lib/libcuda"
        commands = shell.run("mkdir", "-p", folder)
        for name in ("libcuda.so", "libcuda.so.1"):
            commands += shell.run("ln", "-s", driver, f"{folder}/{name}")
        commands += shell.set_variable("TRITON_LIBCUDA_PATH", folder)
        remedy = Remedy(f"Give it a folder with that link{shell.for_each_start}.", commands)
    return [_failure(build, "build-tools-missing", reason, [f"found: {driver}"], remedy)]


def _ptxas_findings(snapshot: Snapshot, build: Build) -> list[Finding]:
    """Return the fault of the first card for which its ptxas makes nothing that the driver can load."""
    for card in _cards(snapshot):
        second = "second ptxas since" in build.facts and not older(card.capability, build.facts["second ptxas since"])
        name = "ptxas-blackwell" if second else "ptxas"
        release = build.facts.get(name)
        if not numbers(release) or not release or older(card.capability, LOWEST_CARD):
            continue
        if fault := _ptxas_fault(snapshot, build, card, name, release):
            code, reason, wanted = fault
            text = f"Set {build.facts.get(f'{name} variable', _PTXAS[name])} to the ptxas of {wanted}."
            if variable := build.facts.get(f"{name} from"):
                text = f"Unset {variable}, or set it to the ptxas of {wanted}."
            elif code == "driver-too-old":
                text = f"Install driver {cuda.driver_for(release, snapshot.host.system)} or newer. Or: {text}"
            elif code == "gpu-too-new" and older(build.version, "3.3"):  # its compiler predates the card too
                text = "Install a newer PyTorch, which brings a newer Triton."
            evidence = [f"uses: {name} {release}, {f'from {variable}' if variable else 'its own'}"]
            return [_failure(build, code, reason, evidence, Remedy(text))]
    return []


def _ptxas_fault(snapshot: Snapshot, build: Build, card: Card, name: str, release: str) -> tuple[Code, str, str] | None:
    """Return the cause, the reason, and the CUDA whose ptxas would do."""
    capability, driver = card.capability or "", snapshot.driver
    highest, first = driver.highest_cuda or cuda.highest_cuda_of(driver.version), first_release_for(capability)
    start = f"its ptxas is of CUDA {release}"
    if older(release, first):
        return "gpu-too-new", f"{start}, which does not know {card.name}", f"CUDA {first}"
    if _ptxas.has_dropped(release, capability):
        return "gpu-too-old", f"{start}, which no longer supports {card.name}", "CUDA 12"
    if highest and older(short(highest, 1), release):
        return "driver-too-old", f"{start}, and this driver runs CUDA up to {highest}", f"CUDA {highest}"
    if f"{name} from" in build.facts and older(build.version, "3.5") and not older(release, "13"):
        return "cuda-version-mismatch", f"{start}, which {build.label} does not accept", "CUDA 12"
    return None


def forecast(entry: LockEntry, contents: LockContents) -> Forecast | None:
    if entry.name != "triton" and "triton" in contents.entries:
        return None
    return Forecast(None, "depends on the machine's C compiler, which a lock does not show", incidental=True)


FRAMEWORK = Framework(
    name="triton",
    title="Triton",
    folders=("triton",),
    distributions=r"(pytorch-)?triton|triton-(nightly|windows)",
    describe=describe,
    forecast=forecast,
    is_library=True,
    extends="torch",
    role="bundled",
    ships_kernels=False,
    gpu_build=gpu_build,
    has_test_kernels=True,
    has_cpu_kernels=lambda build: not older(build.version, "3.0"),  # its interpreter
    check=check,
    check_when_named=full_check,
    packaging=Packaging(
        editions=(Edition("triton"),),
        c_compiler_since="1.0",
        linux_only=True,
        on_windows="Ask for `triton-windows`, a port of it.",
    ),
    variables=Variables(read=("CC",)),
)
