"""The files that the loader picks for a build: whether they load, and whether they are the right ones."""

import re

from ongpu.catalog import cuda
from ongpu.catalog.libraries import FAMILIES, family, is_cpp_runtime, wheel
from ongpu.checks.copies import library_actions, unused_copies
from ongpu.checks.describe import extension_hosts, framework_for, outcome
from ongpu.checks.kernels import fits
from ongpu.checks.library_fault import LibraryFault
from ongpu.checks.linux_machine import STUB_REMEDY
from ongpu.checks.missing_libraries import missing_library_faults
from ongpu.checks.windows_libraries import unfit_cpp_runtime
from ongpu.model import paths
from ongpu.model.actions import Action, Install, Manual, reinstall
from ongpu.model.codes import Code
from ongpu.model.findings import Finding, Remedy, Severity
from ongpu.model.names import required_name
from ongpu.model.shells import shell_of
from ongpu.model.snapshot import (
    BY_LD_PRELOAD,
    SYSTEM_LIBRARIES,
    Binary,
    Build,
    Copy,
    Environment,
    Flaw,
    Library,
    Snapshot,
)
from ongpu.model.versions import numbers, older, short


def library_findings(snapshot: Snapshot, build: Build) -> list[Finding]:
    if build.needs_all_binaries or not build.binaries:
        faults = _judge(snapshot, build, build.binaries)
        core = [binary for binary in build.binaries if not binary.lazy]
        partly = bool(_errors(faults)) and core != build.binaries and not _errors(_judge(snapshot, build, core))
    else:
        faults, partly = _of_alternatives(snapshot, build)
    if partly:
        return [fault.of_part(build) for fault in _errors(faults)[:1]]
    return [fault.of_whole(build) for fault in faults]


def _of_alternatives(snapshot: Snapshot, build: Build) -> tuple[list[LibraryFault], bool]:
    """Return the faults of a package that picks among its binaries at run time, and whether some of them still work."""
    verdicts = [(binary, _judge(snapshot, build, [binary])) for binary in build.binaries]
    working = [(binary, faults) for binary, faults in verdicts if not _errors(faults)]
    largest, faults = verdicts[0]
    if any(_variant(binary) == _variant(largest) for binary, _ in working):
        return working[0][1], False
    return faults, bool(working)


def _errors(faults: list[LibraryFault]) -> list[LibraryFault]:
    return [fault for fault in faults if fault.severity == "error"]


def _variant(binary: Binary) -> str:
    """Return a name that is alike for binaries that differ only in the CUDA release in their names."""
    return re.sub(r"\d+", "", binary.path)


def _judge(snapshot: Snapshot, build: Build, binaries: list[Binary]) -> list[LibraryFault]:
    environment = snapshot.environment
    libraries = [library for binary in binaries for library in binary.libraries]
    flaws = [flaw for binary in binaries for flaw in binary.flaws]
    if flaws:
        return [_flaw(snapshot, build, flaw, libraries) for flaw in flaws[:1] if flaw.kind != "unreadable"]
    searched = [folder for binary in binaries for folder in binary.searched]
    faults = missing_library_faults(
        snapshot, build, [library for library in libraries if not library.optional], searched
    )
    if stub := next((library for library in libraries if library.stub), None):
        reason = f"it loads a stub in place of {stub.name}"
        faults.append(LibraryFault("driver-stub", outcome(build), reason, [_loads(stub)], STUB_REMEDY))
    cudnn = [library for library in libraries if library.path and family(library.name) == "cudnn"]
    if cudnn and not _errors(faults):
        faults += (
            _cudnn_age(environment, build, cudnn)
            or _cudnn_mixed(environment, build, cudnn)
            or _cudnn_card(snapshot, build, cudnn[0])
        )
    return faults or _shadowed(environment, build, libraries) or _optional(environment, build, libraries)


def _loads(library: Library) -> str:
    version = f" {library.version}" if library.version else ""
    return f"loads: {library.name}{version} from {paths.dirname(library.path or '')} ({library.route})"


def _better_copy(environment: Environment, library: Library) -> Copy | None:
    """Return the environment's own copy, when the loader picks another that is not known to be newer."""
    if library.route not in (environment.conventions.library_path, SYSTEM_LIBRARIES, BY_LD_PRELOAD):
        return None
    own = (copy for copy in environment.copies if copy.name == library.name and copy.place in ("wheel", "environment"))
    return next((copy for copy in own if copy.path != library.path and not older(copy.version, library.version)), None)


def _unshadow(environment: Environment, build: Build, library: Library, otherwise: Remedy) -> tuple[list[str], Remedy]:
    """Return the evidence and the remedy for a wrong library: the environment's own copy, if it has a better one."""
    copy, loading = _better_copy(environment, library), library_actions(environment, build)
    if not copy:
        return [_loads(library)], Remedy(otherwise.text, actions=[*otherwise.actions, *loading])
    folder = paths.dirname(copy.path)
    evidence = [_loads(library), f"unused: {' '.join(filter(None, [copy.name, copy.version]))} in {folder}"]
    variable = environment.conventions.library_path
    if library.route != variable:
        return evidence, Remedy(f"Put {folder} first on {variable}.", actions=loading)
    text = f"Take {paths.dirname(library.path or '')} out of {variable}."
    return evidence, Remedy(text, actions=[*loading, Manual(text)])


def _flaw(snapshot: Snapshot, build: Build, flaw: Flaw, libraries: list[Library]) -> LibraryFault:
    environment = snapshot.environment
    if is_cpp_runtime(paths.basename(flaw.provider or flaw.path)):
        return unfit_cpp_runtime(environment, build, flaw)
    if flaw.kind == "damaged":
        return _damaged(environment, build, flaw)
    name, provider = paths.basename(flaw.path), paths.basename(flaw.provider or "")
    evidence = [f"wants: {flaw.detail}, for {name}"]
    if key := family(provider):
        code: Code = "cudnn-version-mismatch" if key == "cudnn" else "cuda-version-mismatch"
        unlisted = Library(provider, name, flaw.provider)
        library = next((found for found in libraries if found.path == flaw.provider), unlisted)
        lines, remedy = _unshadow(environment, build, library, _matching_wheel(environment, build, key))
        reason = f"the {FAMILIES[key].title} that gets loaded is not the one that {name} was built with"
        return LibraryFault(code, f"{build.label} cannot load", reason, evidence + lines, remedy)
    evidence.append(f"loads: {flaw.provider}, which lacks it")
    if flaw.kind == "symbol":
        return _for_another_framework(snapshot, build, evidence)
    remedy = Remedy("Use a build made for this system, or a newer distribution.")
    if provider.startswith("libstdc++") and environment.kind == "conda":
        remedy = Remedy("Update the environment's libstdc++.", shell_of(environment).conda_install("libstdcxx-ng"))
    reason = f"{provider} is too old for it"
    return LibraryFault("compiler-mismatch", f"{build.label} cannot load", reason, evidence, remedy)


def _damaged(environment: Environment, build: Build, flaw: Flaw) -> LibraryFault:
    name = paths.basename(flaw.path)
    key, actions = family(name), list[Action]()
    code: Code = "framework-missing"
    if key:
        code = "cudnn-missing" if key == "cudnn" else "cuda-library-missing"
        in_wheel = "/nvidia/" in paths.with_slashes(flaw.path)
        owner = environment.package(wheel(key, build.cuda) or "") if build.cuda and in_wheel else None
        if owner:
            actions.append(reinstall([owner]))
        actions += library_actions(environment, build)
    elif build.version:
        actions.append(Install([environment.pin(build)], [build.distribution]))
    remedy = Remedy("Install it again; a full disk or a cut download does this.", actions=actions)
    reason = f"{name} {flaw.in_brief}"
    return LibraryFault(code, f"{build.label} cannot load", reason, [f"file: {flaw.path} {flaw.detail}"], remedy)


def _matching_wheel(environment: Environment, build: Build, key: str) -> Remedy:
    text, name = f"Install the {FAMILIES[key].title} that it was built with.", build.cuda and wheel(key, build.cuda)
    if not name or unused_copies(environment, build):
        return Remedy(text)
    return Remedy(text, actions=[Install([_required(environment, build, name)], [name])])


def _for_another_framework(snapshot: Snapshot, build: Build, evidence: list[str]) -> LibraryFault:
    environment, module = snapshot.environment, framework_for(build)
    host = next(iter(extension_hosts(environment)), None)
    framework, actions = host and framework_for(host), list[Action]()
    if host and framework and framework.extensions and build.name in framework.companions:
        companion = framework.extensions.companion_for(build.name, host.version)
        actions.append(Install([companion, environment.pin(host)], [build.name]))
    elif module and module.gpu_build:
        actions += module.gpu_build(snapshot, build).actions
    text = f"Install the {build.title} built for {host.label if host else 'this framework'}, or compile it here."
    reason = f"it was built for another {host.title if host else 'release of its framework'}"
    return LibraryFault(
        "package-conflict", f"{build.label} cannot load", reason, evidence, Remedy(text, actions=actions)
    )


def _required(environment: Environment, build: Build, name: str) -> str:
    """Return the build's own requirement on a wheel, if it has one."""
    package = environment.package(build.distribution)
    lines = [line.partition(";")[0].strip() for line in (package.requires if package else [])]
    return next((line for line in lines if required_name(line) == name), name)


def _cudnn_remedy(environment: Environment, build: Build, version: str) -> Remedy:
    name = build.cuda and wheel("cudnn", build.cuda)
    text = f"Install cuDNN {short(version)} for CUDA {build.cuda or 'of this build'}."
    if not name or not environment.package(name):
        return Remedy(text)
    pin = version if len(numbers(version)) >= 4 else f"{version}.*"
    return Remedy(text, actions=[Install([f"{name}=={pin}"])])


def _cudnn_age(environment: Environment, build: Build, cudnn: list[Library]) -> list[LibraryFault]:
    # Frameworks compare major and minor alone.
    stale = next((library for library in cudnn if build.cudnn and older(library.version, short(build.cudnn))), None)
    if not stale or not build.cudnn:
        return []
    evidence, remedy = _unshadow(environment, build, stale, _cudnn_remedy(environment, build, build.cudnn))
    loaded = short(stale.version or "", 3)
    reason = f"it needs cuDNN {short(build.cudnn)}, and loads {loaded}"
    return [LibraryFault("cudnn-version-mismatch", f"{build.label} will fail on the GPU", reason, evidence, remedy)]


def _cudnn_mixed(environment: Environment, build: Build, cudnn: list[Library]) -> list[LibraryFault]:
    main = cudnn[0]
    versions = [(part, short(part.version or "", 3)) for part in cudnn if part.version and main.version]
    odd = next((part for part, version in versions if version != versions[0][1]), None)
    if not odd:
        return []
    text = f"Put {paths.dirname(main.path or '')} first on {environment.conventions.library_path}."
    remedy = Remedy(text, actions=library_actions(environment, build))
    both = f"{versions[0][1]} and {short(odd.version or '', 3)}"
    reason = f"it loads parts of two cuDNNs, {both}"
    return [
        LibraryFault(
            "cudnn-version-mismatch", f"{build.label} will fail on the GPU", reason, [_loads(main), _loads(odd)], remedy
        )
    ]


def _cudnn_card(snapshot: Snapshot, build: Build, cudnn: Library) -> list[LibraryFault]:
    lowest = cuda.lowest_card_of_cudnn(cudnn.version)
    # A card that the build has no kernels for has a finding already, and no cuDNN would help it.
    cards = [result.card for result in fits(snapshot, build) if result.card and not result.fails]
    card = next((card for card in cards if older(card.capability, lowest)), None)
    if not card:
        return []
    last = cuda.last_cudnn_for(card.capability) or ""
    remedy = _cudnn_remedy(snapshot.environment, build, last)
    if older(last, build.cudnn):
        remedy = Remedy(f"Install an older {build.title}, one that accepts cuDNN {short(last)}.")
    reason = f"cuDNN {short(cudnn.version or '')} no longer supports {card.name}"
    evidence = [_loads(cudnn), f"card: capability {card.capability}; this cuDNN needs {lowest}"]
    severity: Severity = "error" if card is cards[0] else "warning"
    return [
        LibraryFault(
            "cudnn-version-mismatch", f"{build.label} will fail on the GPU", reason, evidence, remedy, severity
        )
    ]


def _shadowed(environment: Environment, build: Build, libraries: list[Library]) -> list[LibraryFault]:
    for library in libraries:
        copy, key = _better_copy(environment, library), family(library.name)
        if key and copy and older(short(library.version or ""), copy.version):
            evidence, remedy = _unshadow(environment, build, library, Remedy())
            summary = f"{build.label} loads an older {FAMILIES[key].title} than the one installed for it"
            return [LibraryFault("cuda-version-mismatch", summary, "", evidence, remedy, "warning")]
    return []


def _optional(environment: Environment, build: Build, libraries: list[Library]) -> list[LibraryFault]:
    library = next((library for library in libraries if library.optional and not library.path), None)
    if not library:
        return []
    text = (
        f"If it fails with that name, put a folder that has {library.name} on {environment.conventions.library_path}."
    )
    remedy = Remedy(text, actions=library_actions(environment, build))
    summary = f"{build.label} may open {library.name}, and would not find it"
    return [LibraryFault("cuda-library-missing", summary, "", [f"named: in {library.needed_by}"], remedy, "warning")]
