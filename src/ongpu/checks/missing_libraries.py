"""Libraries that the loader does not find: absent, off its path, or with another version in their place."""

import re
from collections import Counter

from ongpu.catalog.libraries import FAMILIES, cuda_of, family, stem, suffix
from ongpu.checks.copies import library_actions
from ongpu.checks.describe import extension_hosts, fails_at_import, framework_for, outcome
from ongpu.checks.integrity import incomplete_suppliers
from ongpu.checks.kernels import fine
from ongpu.checks.library_fault import LibraryFault
from ongpu.checks.windows_libraries import known_dlls, misleading_variables
from ongpu.frameworks import FRAMEWORKS
from ongpu.model import paths
from ongpu.model.actions import Manual
from ongpu.model.codes import Code
from ongpu.model.findings import Remedy
from ongpu.model.snapshot import Build, Copy, Environment, Library, Snapshot
from ongpu.model.versions import numbers, short
from ongpu.model.words import listed

_PLACES = {
    "wheel": "from a wheel",
    "environment": "in this environment",
    "LD_LIBRARY_PATH": "from LD_LIBRARY_PATH",
    "PATH": "from PATH",
    "system": "from the system",
    "toolkit": "not on the search path",
}


def missing_library_faults(
    snapshot: Snapshot, build: Build, libraries: list[Library], searched: list[str]
) -> list[LibraryFault]:
    missing = list({library.name: library for library in libraries if not library.path}.values())
    nvidia = [library for library in missing if family(library.name)]
    faults, unknown = known_dlls(snapshot.environment, build, [library for library in missing if library not in nvidia])
    faults += _system(snapshot.environment, build, unknown)
    if nvidia:
        faults.append(
            _found_once_loaded(snapshot.environment, build, nvidia) or _nvidia(snapshot, build, nvidia, searched)
        )
    return faults


def _system(environment: Environment, build: Build, missing: list[Library]) -> list[LibraryFault]:
    if not missing:
        return []
    names = listed(library.name for library in missing)
    evidence = [f"wants: {library.name}, for {library.needed_by}" for library in missing[:4]]
    for framework in FRAMEWORKS.values():
        if framework.extensions and any(library.name.startswith(framework.extensions.libraries) for library in missing):
            text = (
                f"Install a CUDA build of {framework.title}, or the {build.title} that was built for the installed one."
            )
            reason = f"it was built for a {framework.title} that has {names}"
            return [LibraryFault("package-conflict", f"{build.label} cannot load", reason, evidence, Remedy(text))]
    remedy = Remedy(f"Install the system package that provides {names}; {environment.conventions.finding_a_package}.")
    reason = f"this machine lacks {names}"
    return [LibraryFault("system-library-missing", f"{build.label} cannot load", reason, evidence, remedy)]


def _found_once_loaded(environment: Environment, build: Build, missing: list[Library]) -> LibraryFault | None:
    """Return a warning for libraries that are missing only until the program has loaded them another way."""
    framework = framework_for(build)
    if build.needs_all_binaries and not (framework and framework.borrows_libraries):
        return None
    names, ways = {library.name for library in missing}, []
    in_wheels = names <= {copy.name for copy in environment.copies if copy.place in ("wheel", "environment")}
    if framework and in_wheels and not fails_at_import(build) and (call := framework.loads_wheels_on(build)):
        ways.append(call)
    for lender in extension_hosts(environment):
        loaded = {library.name for library in lender.libraries if library.path}
        # cuSOLVER is loaded only on demand, by the lender and by those who borrow from it.
        if loaded and all(name in loaded or family(name) == "cusolver" for name in names):
            ways.append(f"`import {lender.name}`")
    if not ways:
        return None
    first = " or ".join(ways)
    summary = f"{build.label} finds its CUDA libraries only if you first {first}"
    evidence = [
        f"wants: {listed(library.name for library in missing)}",
        "found: in this environment, off its search path",
    ]
    text = f"Before using {build.title}, {first}."
    remedy = Remedy(text, actions=[*library_actions(environment, build), Manual(text)])
    return LibraryFault("cuda-library-missing", summary, "", evidence, remedy, "warning")


def _nvidia(snapshot: Snapshot, build: Build, missing: list[Library], searched: list[str]) -> LibraryFault:
    environment, names = snapshot.environment, [library.name for library in missing]
    only_cudnn = all(family(name) == "cudnn" for name in names)
    wanted = f"cuDNN {suffix(names[0])}" if only_cudnn else _wanted(build, names)
    same = [copy for name in names for copy in _copies(environment, name, same=True)[:1]]
    others = [copy for name in names for copy in _others(environment, name, searched)[:1]]
    # A stray libcudart of another toolkit is not what stands in for six missing libraries.
    on_path = [copy for copy in others if copy.place != "toolkit" or paths.dirname(copy.path) in searched]
    all_in_wheels = len(same) == len(names) and all(copy.place == "wheel" for copy in same)
    # cuDNN is no part of a toolkit, and so says nothing about which one this is.
    counted = [name for name in names if only_cudnn or family(name) != "cudnn"]
    on_path = [copy for copy in on_path if only_cudnn or family(copy.name) != "cudnn"]
    other_version = len(on_path) * 2 > len(counted) and not all_in_wheels
    code: Code
    if other_version:
        code = "cudnn-version-mismatch" if only_cudnn else "cuda-version-mismatch"
        where = "environment" if on_path[0].place in ("wheel", "environment") else "machine"
        reason = f"it needs {wanted}, and this {where} has {_present(on_path)}"
        if len(same) == len(names):
            reason = f"it needs {wanted}, and finds {_present(on_path)} where it looks"
        evidence = [f"wants: {listed(names)}"]
    else:
        code = "cudnn-missing" if only_cudnn else "cuda-library-missing"
        reason = _why_missing(names, same, wanted)
        if suppliers := incomplete_suppliers(environment, build):
            reason = f"some files of {listed(package.name for package in suppliers)} are gone"
        evidence = [f"wants: {listed(names)} (for {missing[0].needed_by})"]
    if others and (other_version or not same):
        copies = _by_folder(others)[0]
        is_searched = copies[0].place == "toolkit" and paths.dirname(copies[0].path) in searched
        evidence.append(f"found: {_where(copies, 'on its search path' if is_searched else _PLACES[copies[0].place])}")
    evidence += [f"unused: {_where(copies, 'not on its search path')}" for copies in _by_folder(same)[:3]]
    evidence += misleading_variables(snapshot, same, searched)
    if searched and not other_version:
        folders = [re.sub(r".*site-packages[/\\]", "", folder) for folder in searched]
        evidence.append(f"looked: in {listed(folders, 4)}")
    if phrases := fine(snapshot, build):
        evidence.append(f"fine: {'; '.join(phrases)}")
    remedy = Remedy(_from_nvidia(environment, build, names, wanted), actions=library_actions(environment, build))
    return LibraryFault(code, outcome(build), reason, evidence, remedy)


def _why_missing(names: list[str], same: list[Copy], wanted: str) -> str:
    absent = [name for name in names if name not in {copy.name for copy in same}]
    if not absent:
        verb = "is" if len(_each_title(names)) == 1 else "are"
        return f"{_titles(names)} {verb} installed, but not where it looks"
    families = set(map(family, absent))
    what = wanted if len(families) > 2 or set(map(family, names)) in ({"cudnn"}, {"cudart"}) else _titles(absent)
    return f"it needs {what}, which {'are' if len(families) == len(_each_title(absent)) == 2 else 'is'} not installed"


def _copies(environment: Environment, name: str, same: bool) -> list[Copy]:
    return [copy for copy in environment.copies if stem(copy.name) == stem(name) and (copy.name == name) == same]


def _others(environment: Environment, name: str, searched: list[str]) -> list[Copy]:
    """Return the copies of other versions, first those that lie where the build looks."""
    return sorted(_copies(environment, name, same=False), key=lambda copy: paths.dirname(copy.path) not in searched)


def _wanted(build: Build, names: list[str]) -> str:
    toolkit = [name for name in names if (key := family(name)) and FAMILIES[key].majors]
    if not toolkit or not build.cuda:
        return _titles(names)
    return f"CUDA {short(build.cuda, 1) if numbers(build.cuda) >= (11,) else build.cuda}"


def _titles(names: list[str]) -> str:
    return listed(_each_title(names))


def _each_title(names: list[str]) -> list[str]:
    return list(dict.fromkeys(FAMILIES[key].title for name in names if (key := family(name))))


def _present(copies: list[Copy]) -> str:
    runtime = [copy for copy in copies if family(copy.name) == "cudart"]
    releases = Counter(filter(None, (cuda_of(copy.name) for copy in runtime or copies)))
    return releases.most_common(1)[0][0] if releases else short(copies[0].version or suffix(copies[0].name))


def _by_folder(copies: list[Copy]) -> list[list[Copy]]:
    folders: dict[str, list[Copy]] = {}
    for copy in copies:
        folders.setdefault(paths.dirname(copy.path), []).append(copy)
    return list(folders.values())


def _where(copies: list[Copy], how: str) -> str:
    more = f" and {len(copies) - 1} more" if len(copies) > 1 else ""
    return f"{copies[0].name}{more} in {paths.dirname(copies[0].path)} ({how})"


def _from_nvidia(environment: Environment, build: Build, names: list[str], wanted: str) -> str:
    """Return the advice for libraries that no package index has."""
    cudnn = next((suffix(name) for name in names if family(name) == "cudnn"), None)
    if cudnn and not wanted.startswith("cuDNN"):
        wanted += f" and cuDNN {build.cudnn or cudnn}"
    system = environment.conventions
    return f"Install {wanted} from NVIDIA, and add its {system.toolkit_folder} folder to {system.library_path}."
