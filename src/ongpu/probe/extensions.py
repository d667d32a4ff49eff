"""Packages with CUDA code that are not frameworks: all that is known of them is in their binaries."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ongpu.catalog.cpu_builds import NEVER_CUDA
from ongpu.catalog.libraries import binary_cuda, family
from ongpu.formats import fatbin
from ongpu.formats.errors import DamagedError, WrongFormatError
from ongpu.frameworks import FRAMEWORKS, NVCC_USERS, PREBUILT_OR_COMPILED, host_of_companion, module_of
from ongpu.frameworks._dll_folders import search_of_package
from ongpu.frameworks._torch_extensions import came_along
from ongpu.frameworks.base import Extensions, Part, Site
from ongpu.model.installed import Distribution
from ongpu.model.names import required_name
from ongpu.model.snapshot import SYSTEM_LIBRARIES, Binary, Build, Flaw
from ongpu.model.versions import numbers, short
from ongpu.probe.binaries import Examiner, flaw_of
from ongpu.probe.cpu_builds import refuses_cuda
from ongpu.probe.fallbacks import has_fallback
from ongpu.probe.preloads import preloaded_folders
from ongpu.probe.toolkits import Inventory
from ongpu.targets.paths import basename, dirname
from ongpu.targets.system import PreloadFolders

# Some packages ship one binary for each CUDA release, or hundreds of single kernels. The largest speak for them.
MOST_BINARIES = 16
_VARIANT = re.compile(r"_cuda(\d\d?)(\d)(?!\d)")
_LOADS_WHEELS = re.compile(r"nvidia[-_](?!ml)|cuda[-_](toolkit|pathfinder)")
# The frameworks that other packages are compiled against.
_EXTENSIBLE = {name: framework.extensions for name, framework in FRAMEWORKS.items() if framework.extensions}


class _Compiled(NamedTuple):
    """One of a package's binaries."""

    size: int
    path: Path
    links: list[str]
    has_cuda: bool


class ExtensionFinder:
    def __init__(self, site: Site, examiner: Examiner, inventory: Inventory) -> None:
        self._site, self._examiner, self._inventory, self._frameworks = site, examiner, inventory, site.frameworks
        self._target = site.target
        self.unknown: list[str] = []

    def find(self, distribution: Distribution) -> Build | None:
        """Return the build of a package that has CUDA code, or that should have."""
        build, module = self._from_binaries(distribution), module_of(distribution.name)
        if build and module and module.publishes(distribution.name):
            facts = module.read_facts(distribution, self._site) if module.read_facts else {}
            return replace(build, name=module.name, title=module.title, facts=dict(facts))
        return build

    def _from_binaries(self, distribution: Distribution) -> Build | None:
        name, compiled = distribution.name, self._compiled(distribution)
        with_cuda = sorted((binary for binary in compiled if binary.has_cuda), reverse=True)
        calls_nvcc = name in NVCC_USERS and not (with_cuda and name in PREBUILT_OR_COMPILED)
        if not with_cuda and not calls_nvcc:
            return self._without_cuda(distribution, compiled)
        paths = self._for_this_python([binary.path for binary in with_cuda])
        if with_cuda and not paths:
            detail = f"was built for another Python than {short(self._site.python)}"
            flaw = Flaw("damaged", str(with_cuda[0].path), detail)
            return Build(name, name, distribution.version, name, binaries=[Binary(flaw.path, flaws=[flaw])])
        picker = self._variant_picker()
        paths, variants = _picked(paths, picker)
        needed = {link for binary in with_cuda for link in binary.links}
        suppliers = self._suppliers(needed)
        names = {required_name(line) for line in distribution.requires if "extra" not in line}
        names.update(found.name for found in suppliers)
        if picker and variants:
            names.add(picker.name)
        hosts = [build for build in self._frameworks.values() if {build.name, build.distribution} & names]
        folders = self._folders(distribution, suppliers, hosts)
        extends = next((rules for rules in _EXTENSIBLE.values() if _links_to(rules, needed)), None)
        parts = [self._part(path) for path in paths[:MOST_BINARIES]]
        arranged = preloaded_folders(self._site, distribution.modules)
        binaries = [self._examiner.examine(part, folders, set(), extends, arranged) for part in parts]
        binaries = _with_flaws_of_links(binaries, compiled)
        return Build(
            name=name,
            title=name,
            version=distribution.version,
            distribution=name,
            cuda=binary_cuda(binaries[:1]) or distribution.cuda,
            binaries=binaries,
            modules=distribution.modules,
            hosts=[build.name for build in hosts],
            variants=variants,
            optional=self._is_optional(distribution, paths),
            tools=["nvcc"] if calls_nvcc else [],
            compiles_ptx=self._compiles_ptx(with_cuda),
        )

    def _compiles_ptx(self, binaries: list[_Compiled]) -> bool:
        """Return whether a package takes PTX from NVRTC, and never machine code."""
        imports: set[bytes] = set()
        for binary in binaries:
            if "nvrtc" in map(family, binary.links):
                with suppress(OSError, DamagedError), self._target.system.open_library(binary.path) as library:
                    imports.update(library.imports())
        return b"nvrtcGetPTX" in imports and b"nvrtcGetCUBIN" not in imports

    def _compiled(self, distribution: Distribution) -> list[_Compiled]:
        """Return the binaries of a package, without the copies of NVIDIA's libraries that it bundles."""
        system, found = self._target.system, []
        libcuda = system.driver_libraries[0]
        for file in distribution.files:
            path = distribution.location / file
            if family(path.name):
                continue
            try:
                with system.open_library(path) as elf:
                    links = elf.needed
                    has_cuda = fatbin.SECTION in elf.sections or any(map(family, links)) or libcuda in links
                    found.append(_Compiled(elf.size, path, links, has_cuda))
            except (WrongFormatError, FileNotFoundError):
                continue
            except (OSError, DamagedError) as error:
                flaw = flaw_of(self._target, str(path), error)
                self.unknown.append(f"{distribution.name} could not be examined: {flaw.path} {flaw.detail}")
        return found

    def _suppliers(self, needed: set[str]) -> list[Distribution]:
        """Return the packages, other than NVIDIA's, that bring one of these libraries."""
        return [
            found
            for found in self._site.distributions
            if not found.name.startswith("nvidia-") and any(file.rpartition("/")[2] in needed for file in found.files)
        ]

    def _without_cuda(self, distribution: Distribution, compiled: list[_Compiled]) -> Build | None:
        """Return the build of an extension with no CUDA code, if it cannot load or should have had some."""
        for host, rules in _EXTENSIBLE.items():
            framework = self._frameworks.get(host)
            if not framework or not framework.gpu:
                continue
            if any(basename(file).startswith(rules.core_library) for file in distribution.files):  # it has its own copy
                continue
            linked = [binary.path for binary in sorted(compiled, reverse=True) if _links_to(rules, binary.links)]
            # A package that has a binary for each release of the framework picks its own.
            paths = [path for path in linked if not rules.file_for_release.search(path.name)]
            name = distribution.name
            build = Build(name, name, distribution.version, name, modules=distribution.modules, hosts=[host])
            if paths and (unloadable := self._for_another_release(build, distribution, compiled, paths, rules)):
                return unloadable
            if paths and rules.companions.get(name):
                return replace(build, gpu=False)
            if linked and self._is_cpu_build(distribution):
                return replace(build, gpu=False, optional=came_along(distribution, self._site))
        return None

    def _is_cpu_build(self, distribution: Distribution) -> bool:
        """Return whether a package's version or its largest binaries say that it was compiled without CUDA."""
        if module_of(distribution.name) or host_of_companion(distribution.name):  # more is known of these
            return False
        if distribution.name in NEVER_CUDA:
            return False
        stated = (self._target.read(distribution.location / name / "version.py") for name in distribution.modules)
        is_labelled = "+cpu" in distribution.version or any("+cpu" in text for text in stated)
        return is_labelled or refuses_cuda(self._site, distribution)

    def _for_another_release(
        self, build: Build, distribution: Distribution, compiled: list[_Compiled], paths: list[Path], rules: Extensions
    ) -> Build | None:
        """Return the build with its flaw, if each of these binaries lacks a symbol of its framework."""
        folders = self._folders(distribution, [], [self._frameworks[name] for name in build.hosts])
        binaries = [self._examiner.examine(Part(path), folders, set(), rules) for path in paths[:MOST_BINARIES]]
        binaries = _with_flaws_of_links(binaries, compiled)
        if not all(any(flaw.kind == "symbol" for flaw in binary.flaws) for binary in binaries):
            return None
        return replace(build, binaries=binaries[:1], optional=self._is_optional(distribution, paths))

    def _is_optional(self, distribution: Distribution, paths: list[Path]) -> bool:
        """Return whether a package can do without the first of these binaries, which is its largest."""
        # torchvision goes on without its binary too, and then fails on its own operators.
        if module_of(distribution.name) or host_of_companion(distribution.name):
            return False
        return bool(paths) and has_fallback(self._target, distribution.location, paths[0])

    def _for_this_python(self, paths: list[Path]) -> list[Path]:
        tag = short(self._site.python).replace(".", "")
        return [path for path in paths if re.findall(r"\.cp(?:ython-)?(\d+)", path.name) in ([], [tag])]

    def _variant_picker(self) -> Build | None:
        """Return the framework by whose CUDA release a package picks among its binaries."""
        return next((build for name, build in self._frameworks.items() if name in _EXTENSIBLE and build.cuda), None)

    def _part(self, path: Path) -> Part:
        try:
            with self._target.system.open_library(path) as elf:
                # A binary that links the CUDA runtime statically names what it opens among its constants.
                static = not any(family(link) in ("cudart", "cublas") for link in elf.needed)
                opens = tuple(sorted(elf.constants(self._target.system.opened_by_name))) if static else ()
        except (OSError, DamagedError):
            opens = ()
        return Part(path, optional=opens)

    def _folders(self, distribution: Distribution, suppliers: list[Distribution], hosts: list[Build]) -> PreloadFolders:
        """Return the folders of what is loaded before a package, by the packages that it imports first."""
        first = preloaded_folders(self._site, distribution.modules) + loaded_folders(hosts)
        last = [folder for found in (distribution, *suppliers) for folder in found.folders]
        if hosts or any(_LOADS_WHEELS.match(line) for line in distribution.requires):
            last += self._inventory.wheel_folders
        search = search_of_package(self._site, [distribution.location / name for name in distribution.modules])
        return search._replace(first=list(dict.fromkeys(first)), last=last)


def loaded_folders(hosts: list[Build]) -> list[str]:
    """Return the folders from which these frameworks have loaded their own binaries and NVIDIA's, once imported."""
    folders = []
    for library in (library for build in hosts for library in build.libraries):
        if library.path and library.route != SYSTEM_LIBRARIES and family(library.name):
            folders.append(dirname(library.path))
    folders += [dirname(binary.path) for build in hosts for binary in build.binaries]
    return list(dict.fromkeys(folders))


def _with_flaws_of_links(binaries: list[Binary], compiled: list[_Compiled]) -> list[Binary]:
    """Return the binaries of a package, where one that links another has that one's flaws too."""
    links = {str(binary.path): binary.links for binary in compiled}
    flaws = {basename(binary.path): binary.flaws for binary in binaries}
    return [
        replace(binary, flaws=binary.flaws or [flaw for name in links[binary.path] for flaw in flaws.get(name, ())])
        for binary in binaries
    ]


def _links_to(framework: Extensions, links: Iterable[str]) -> bool:
    return any(link.startswith(framework.libraries) for link in links)


def _picked(paths: list[Path], framework: Build | None) -> tuple[list[Path], list[str]]:
    """Return the binaries that go with the framework's CUDA, and the CUDA releases on offer."""
    releases = {path: ".".join(match.groups()) for path in paths if (match := _VARIANT.search(path.name))}
    wanted = framework.cuda if framework else None
    if not wanted or len(set(releases.values())) < 2:
        return paths, []
    exact = [path for path, release in releases.items() if release == wanted]
    near = [path for path, release in releases.items() if short(release, 1) == short(wanted, 1)]
    return exact or near or paths, sorted(set(releases.values()), key=numbers)
