"""Find the builds in an environment: the frameworks, and every other package with CUDA code."""

import re
from pathlib import Path

from msgspec.structs import replace

from ongpu.catalog.libraries import binary_cuda, family
from ongpu.frameworks import FRAMEWORKS, LIBRARIES, module_of
from ongpu.frameworks.base import Blueprint, Framework, Site
from ongpu.model.installed import Distribution, Obstacle
from ongpu.model.snapshot import Binary, Build, Flaw
from ongpu.model.versions import short
from ongpu.probe.binaries import Examiner
from ongpu.probe.extensions import ExtensionFinder, loaded_folders
from ongpu.probe.preloads import arranged_tool_homes, preloaded_folders
from ongpu.probe.toolkits import Inventory
from ongpu.targets.system import Resolver

# Libraries and compilers that are judged when something loads them.
_NOT_A_BUILD = re.compile(r"nvidia-(?!dali).*|tensorrt.*-libs|cutensor.*|(pytorch-)?triton(-.*)?")
# These bring no kernels and link nothing: they compile, and open the driver, at run time.
_COMPILERS = ("numba-cuda", "cuda-core", "taichi")


class BuildFinder:
    def __init__(self, site: Site, resolver: Resolver | None, inventory: Inventory) -> None:
        self._site, self._target, self._inventory = site, site.target, inventory
        self._examiner = Examiner(site.target, resolver, inventory)
        self.unknown: list[str] = []

    def find(self) -> list[Build]:
        builds = {build.name: build for build in map(self._described, FRAMEWORKS.values()) if build}
        self._site = self._site._replace(frameworks=dict(builds))
        libraries = [library for library in LIBRARIES.values() if library.describe]
        builds |= {build.name: build for build in map(self._described, libraries) if build}
        extensions = ExtensionFinder(self._site, self._examiner, self._inventory)
        for distribution in self._site.distributions:
            name = distribution.name
            if name in builds or _is_judged_elsewhere(name, builds) or self._site.get(name) is not distribution:
                continue
            if build := extensions.find(distribution):
                builds.setdefault(build.name, build)
        self.unknown = extensions.unknown
        if not builds:
            for name in filter(self._site.get, _COMPILERS):
                self.unknown.append(f"{name} makes its kernels at run time, so only the machine could be judged")
        return list(builds.values())

    def _described(self, framework: Framework) -> Build | None:
        """Return the installed build of a framework or a library, as its module describes it."""
        assert framework.describe
        target, top = self._target, framework.folders[0]
        published = [found for found in self._site.distributions if framework.publishes(found.name)]
        with target.noting() as met:
            folder = next((path / top for path in self._site.paths if target.exists(path / top / "__init__.py")), None)
        unread = self._inside_packages(met)
        if not folder:
            return self._without_folder(framework, next(iter(published), None), unread)
        distribution = self._owner(folder, published) or Distribution(top, "", folder.parent, [], {})
        with target.noting() as met:
            target.names(folder)  # Python imports nothing from a folder that it cannot list
            plan = framework.describe(folder, distribution, self._site)
        if not plan:
            return None
        has_binary = any(target.exists(part.path) for part in plan.parts)
        if framework.is_library and not distribution.version and not has_binary:  # the user's own package of that name
            return None
        unread += self._inside_packages(met)
        unread += [found for found in self._site.unread if plan.lacks_package or found.culprit == str(folder.parent)]
        host = self._site.frameworks.get(framework.extends or "")
        binaries = self._binaries(top, distribution, plan, host)
        gpu, remark = (None, _unexamined(unread)) if unread else _has_gpu_code(framework, plan, binaries)
        return Build(
            name=framework.name,
            title=framework.title,
            version=plan.version or distribution.version,
            distribution=distribution.name,
            framework=not framework.is_library,
            gpu=gpu,
            remark=remark,
            cuda=short(plan.cuda or "") or binary_cuda(binaries),
            cudnn=plan.cudnn,
            has_cudnn=plan.has_cudnn,
            binaries=[*binaries, *self._gone(distribution, binaries)],
            modules=[top],
            tools=list(plan.tools),
            tool_homes=self._tool_homes(top, plan),
            hosts=[host.name] if host else [],
            variants=list(plan.variants),
            described=framework.is_library and not plan.picks_one,
            optional=plan.role == "optional" and not any(map(_stops_the_import, binaries)),
            incidental=plan.role == "incidental",
            facts=dict(plan.facts),
        )

    def _tool_homes(self, module: str, plan: Blueprint) -> list[str] | None:
        if plan.tool_homes is None:
            return None
        built_in = [self._target.system_root / home for home in plan.tool_homes]
        return [*map(str, [*self._inventory.flagged_homes(), *built_in]), *arranged_tool_homes(self._site, module)]

    def _without_folder(self, framework: Framework, owner: Distribution | None, unread: list[Obstacle]) -> Build | None:
        """Return the build of a framework whose files are hidden or gone, or None if it is not installed."""
        top = framework.folders[0]
        absent = Build(
            framework.name, framework.title, "", top, not framework.is_library, described=framework.is_library
        )
        if owner:
            absent = replace(absent, version=owner.version, distribution=owner.name)
            # An editable install has no files here, and its checkout may be anywhere
            unread = unread + [found for found in self._site.unread if not owner.files or found.hides(owner.location)]
        if unread:
            return replace(absent, gpu=None, remark=_unexamined(unread))
        if not owner or (framework.is_library and f"{top}/__init__.py" not in owner.files):  # it is laid out otherwise
            return None
        # Uninstalling one of two distributions that share a folder takes the other's files with it.
        gone = _gone_binary(str(owner.location / top / "__init__.py"))
        return replace(absent, binaries=[gone])

    def _binaries(self, module: str, distribution: Distribution, plan: Blueprint, host: Build | None) -> list[Binary]:
        arranged = preloaded_folders(self._site, [module])
        first, last = arranged, distribution.folders
        if host:
            first, last = first + loaded_folders([host]), last + self._inventory.wheel_folders
        if plan.preloads == "first":
            first = first + self._inventory.wheel_folders
        elif plan.preloads == "last":
            last = self._inventory.wheel_folders + last
        folders = plan.search._replace(first=[*first, *plan.search.first], last=[*plan.search.last, *last])
        loaded = set[str]()
        extends = FRAMEWORKS[host.name].extensions if host else None
        return [
            replace(
                self._examiner.examine(part, folders, loaded, extends, arranged),
                lazy=part.lazy,
                at_import=part.at_import,
            )
            for part in plan.parts
        ]

    def _inside_packages(self, obstacles: list[Obstacle]) -> list[Obstacle]:
        """Return those that do not hide a whole folder of sys.path, which need not concern any one framework."""
        return [found for found in obstacles if not any(map(found.hides, self._site.paths))]

    def _owner(self, folder: Path, published: list[Distribution]) -> Distribution | None:
        """Return, of the distributions that claim a folder, the one that has the most of its files on disk."""

        def intact(distribution: Distribution) -> int:
            sizes = ((distribution.location / name, file.size) for name, file in distribution.files.items())
            return sum(size for path, size in sizes if size and self._target.size(path) == size)

        here = [found for found in published if found.location == folder.parent] or published
        return max(here, key=intact) if len(here) > 1 else next(iter(here), None)

    def _gone(self, distribution: Distribution, binaries: list[Binary]) -> list[Binary]:
        """Return the missing libraries that the distribution itself should have brought."""
        missing = {library.name for binary in binaries for library in binary.libraries if not library.path}
        paths = [str(distribution.location / file) for file in distribution.files if file.rpartition("/")[2] in missing]
        return [_gone_binary(path) for path in paths if self._target.is_absent(path)]


def _is_judged_elsewhere(distribution: str, builds: dict[str, Build]) -> bool:
    module = module_of(distribution)
    if module and module.describe and (module.name in builds or not module.is_library):
        return True
    return _NOT_A_BUILD.fullmatch(distribution) is not None


def _has_gpu_code(framework: Framework, plan: Blueprint, binaries: list[Binary]) -> tuple[bool | None, str]:
    """Return whether a build is for the GPU, and a remark if not. Its binaries outrank what its files say."""
    if not plan.gpu or framework.stands_on or not framework.ships_kernels:
        return plan.gpu, plan.remark
    if any(_has_cuda(binary) or binary.flaws for binary in binaries):
        return plan.gpu, plan.remark
    if binaries and not plan.cuda:
        return False, ""
    return None, "has no CUDA binary where one should be"


def _stops_the_import(binary: Binary) -> bool:
    missing = any(not library.path and not library.optional for library in binary.libraries)
    return binary.at_import and (missing or bool(binary.flaws))


def _has_cuda(binary: Binary) -> bool:
    return bool(binary.targets) or any(family(library.name) for library in binary.libraries)


def _gone_binary(path: str) -> Binary:
    return Binary(path, flaws=[Flaw("damaged", path, "is gone")])


def _unexamined(obstacles: list[Obstacle]) -> str:
    return f"could not be examined: {obstacles[0].reason}"
