"""The environment that a lock would make, in the form in which the probes describe an installed one."""

from collections.abc import Mapping
from itertools import combinations

from ongpu.catalog import libraries
from ongpu.catalog.libraries import FAMILIES
from ongpu.locks.forecasts import LockedBuild, without_cuda
from ongpu.locks.relevance import bears_on_gpu
from ongpu.model.locks import LockContents, LockEntry
from ongpu.model.snapshot import Binary, Build, Copy, Environment, Library, Overlap, Package
from ongpu.model.systems import Conventions, conventions_of
from ongpu.model.versions import numbers, older, short

SITE = "site-packages"
_MAJORS = ("11", "12", "13")
_NAMED_BY_OWN_VERSION = ("cudnn", "nccl", "cusparseLt")
_SEARCHED = ("LD_LIBRARY_PATH", "PATH", "system")  # the places of a machine's copies in which the loader looks


def environment_of(
    contents: LockContents, builds: list[LockedBuild], outside: Environment, place: str, glibc: str | None = None
) -> Environment:
    """Return the environment. `outside` and `glibc` are the machine's. `place` stands for a Python and its folder."""
    system = conventions_of(contents.platform.system)
    entries = dict(contents.entries)
    for build in (build for build in builds if build.entry.origin != "conda"):
        entries[build.entry.name] = build.entry._replace(version=build.forecast.version or build.entry.version)
    own = _copies(entries, system)
    copies = [*(copy for _, copy in own), *outside.copies]
    refuses_stack = numbers(glibc) >= numbers(libraries.REFUSES_EXECUTABLE_STACK)
    described = [_build(build, copies, system, refuses_stack) for build in builds]
    requires = {build.entry.name: list(build.forecast.requires) for build in builds}
    packages = {name: entry.version for name, entry in entries.items() if bears_on_gpu(name)}
    packages |= {build.distribution: build.version for build in described}
    return Environment(
        python=place,
        version=short(contents.platform.python),
        sites=[place],
        packages=[Package(name, version, SITE, requires.get(name, [])) for name, version in packages.items()],
        overlaps=[*map(_twins, (build for build in builds if build.twins)), *_shared_files(own)],
        builds=described,
        copies=copies,
        cpu_builds=without_cuda(contents),
        unknown=outside.unknown,
        system=system.name,
    )


def _build(locked: LockedBuild, copies: list[Copy], system: Conventions, refuses_stack: bool) -> Build:
    entry, forecast, module = locked.entry, locked.forecast, locked.module
    version = forecast.version or entry.version
    path = f"{entry.name} {version}"
    needed, lazy = ([_library(locked, key, copies, system) for key in keys] for keys in (forecast.needs, forecast.lazy))
    stack = path if refuses_stack and module and older(entry.release, module.plain_stack_since) else None
    found = list(filter(None, needed))
    binaries = [Binary(path, list(forecast.targets), forecast.ptx_cuda, libraries=found, executable_stack=stack)]
    if lazy:
        binaries.append(Binary(path, libraries=list(filter(None, lazy)), lazy=True))
    is_conda = entry.origin == "conda" and module and not module.publishes(entry.name)
    return Build(
        name=locked.name,
        title=module.title if module else entry.name,
        version=version,
        distribution=locked.name if is_conda else entry.name,
        framework=bool(module and not module.is_library),
        gpu=forecast.gpu,
        remark=forecast.remark,
        cuda=forecast.cuda,
        cudnn=forecast.cudnn,
        binaries=binaries if forecast.targets or forecast.needs else [],
        hosts=locked.hosts,
        described=bool(module and module.is_library and module.describe),
        incidental=forecast.incidental,
        facts=dict(forecast.facts),
    )


def _library(locked: LockedBuild, key: str, copies: list[Copy], system: Conventions) -> Library | None:
    """Return one of NVIDIA's libraries as the build would find it, or None if its file name is not known."""
    forecast, needed_by = locked.forecast, locked.entry.name
    name = _file_name(key, forecast.cuda or "", forecast.cudnn, system)
    if not name:
        return None
    if forecast.bundles:
        return Library(name, needed_by, f"{SITE}/{needed_by}/{name}", "its own wheel")
    places = ("wheel", *_SEARCHED) if key in forecast.finds else _SEARCHED
    copy = next((copy for copy in copies if copy.name == name and copy.place in places), None)
    if not copy:
        return Library(name, needed_by)
    return Library(name, needed_by, copy.path, "the lock" if copy.place == "wheel" else "this machine", copy.version)


def _file_name(key: str, cuda: str, version: str | None, system: Conventions) -> str | None:
    """Return the name of a family's file. `version` is the library's own, for those that are named by that."""
    name = libraries.file_name(key, cuda)
    if key in _NAMED_BY_OWN_VERSION and version:
        name = f"lib{key}.so.{short(version, 1)}"
    return name and libraries.name_on(system, name)


def _copies(entries: Mapping[str, LockEntry], system: Conventions) -> list[tuple[LockEntry, Copy]]:
    """Return the libraries in NVIDIA's wheels, each with its wheel."""
    found = []
    for key in FAMILIES:
        for major in _MAJORS:
            entry = entries.get(libraries.wheel(key, major) or "")
            name = entry and _file_name(key, major, entry.version, system)
            if entry and name:
                path = f"{SITE}/{libraries.wheel_folder(key, major, system)}/{name}"
                # A single number stands for a release that an installer has yet to choose.
                found.append((entry, Copy(name, path, "wheel", entry.version if "." in entry.version else None)))
    return found


def _twins(build: LockedBuild) -> Overlap:
    folder = build.module.folders[0] if build.module else build.name
    return Overlap(f"{SITE}/{folder}", [f"{entry.name}=={entry.version}" for entry in (*build.twins, build.entry)])


def _shared_files(copies: list[tuple[LockEntry, Copy]]) -> list[Overlap]:
    """Return an overlap for each two of NVIDIA's wheels, of different CUDA majors, that have the same file."""
    return [
        Overlap(copy.path, [f"{entry.name}=={entry.version}" for entry in (first, second)])
        for (first, copy), (second, other) in combinations(copies, 2)
        if copy.path == other.path
    ]
