"""Which copy of each of NVIDIA's libraries a build should load, of those that are on the machine."""

import re

from ongpu.catalog.libraries import family, versioned
from ongpu.checks.describe import framework_for
from ongpu.checks.integrity import incomplete_suppliers, lost_names
from ongpu.model import paths
from ongpu.model.actions import Action, AddLibraries, MakeFindable, reinstall
from ongpu.model.snapshot import OWN_FOLDER, Build, Copy, Environment, Library
from ongpu.model.versions import older, short

_BEST_PLACE = ("wheel", "environment", "LD_LIBRARY_PATH", "PATH", "system", "toolkit")


def usable_copy(environment: Environment, build: Build, name: str) -> Copy | None:
    """Return the best copy on this machine: the environment's own first, and for cuDNN, one that is new enough."""
    name = versioned(name, build)
    floor = short(build.cudnn or "") if family(name) == "cudnn" else None
    damaged = {flaw.path for flaw in build.flaws if flaw.kind == "damaged"}
    copies = [copy for copy in environment.copies if copy.name == name and copy.path not in damaged]
    copies = [copy for copy in copies if not older(copy.version, floor) and not _is_for_other_cuda(copy, build)]
    return min(copies, key=lambda copy: (not is_added_by_fix(copy.path), _BEST_PLACE.index(copy.place)), default=None)


def unused_copies(environment: Environment, build: Build) -> dict[str, Copy]:
    """Return the copy to load for each library that the loader misses, or takes from outside the environment."""
    unused = {}
    for library in build.libraries:
        copy = usable_copy(environment, build, library.name)
        if copy and copy.name != library.name and library.path:  # a link, which leads where someone chose
            continue
        if copy and copy.path != library.path and (not library.path or _is_better(environment, copy, library.path)):
            unused[library.name] = copy
    return unused


def missing_links(environment: Environment, build: Build) -> dict[str, Copy]:
    """Return, by the path of the link, the copy to link to for each library that is sought without its version."""
    framework, package = framework_for(build), environment.package(build.distribution)
    if not framework or not framework.link_folder or not package or package.location not in environment.site_folders:
        return {}
    folder, unused = paths.join(package.location, framework.link_folder), unused_copies(environment, build)
    return {paths.join(folder, name): copy for name, copy in unused.items() if copy.name != name}


def library_actions(environment: Environment, build: Build) -> list[Action]:
    """Return what gives the build all its libraries, or nothing if it has them."""
    absent = [
        library.name
        for library in build.libraries
        if family(library.name) and _is_lacking(build, library) and not usable_copy(environment, build, library.name)
    ]
    suppliers = incomplete_suppliers(environment, build)
    if suppliers and set(absent) <= {name for package in suppliers for name in lost_names(package)}:
        return [reinstall(suppliers)]
    if absent:
        return [AddLibraries(build.name, list(dict.fromkeys(absent)))]
    return [MakeFindable(build.name)] if unused_copies(environment, build) else []


def _is_for_other_cuda(copy: Copy, build: Build) -> bool:
    """Return whether cuDNN's installer for Windows put it in the folder of another CUDA major, such as bin/13.0."""
    folder = re.search(r"/bin/(\d+)\.\d+/", paths.with_slashes(copy.path))
    return bool(folder and build.cuda and folder[1] != short(build.cuda, 1))


def _is_lacking(build: Build, library: Library) -> bool:
    return not library.path or (family(library.name) == "cudnn" and older(library.version, short(build.cudnn or "")))


def _is_better(environment: Environment, copy: Copy, loaded: str) -> bool:
    loaded_from_outside = not paths.is_inside(loaded, environment.prefix)
    return copy.place in ("wheel", "environment") and (loaded_from_outside or is_added_by_fix(copy.path))


def is_added_by_fix(path: str) -> bool:
    return f"/{OWN_FOLDER}/" in paths.with_slashes(path)
