"""Choose the frameworks' builds together with the packages that bring them, pin them or share their libraries."""

import copy
from typing import NamedTuple

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from ongpu.catalog.builds import Release
from ongpu.catalog.libraries import wheel_stem
from ongpu.frameworks import FRAMEWORKS, OPENS_OR_FAILS, host_of_companion, stands_for
from ongpu.install import engines, rejections, windows_builds
from ongpu.install.choose import Platform, matching, why_unfit
from ongpu.install.contents import Contents
from ongpu.install.editions import unpublished, with_editions
from ongpu.install.newer_releases import beyond_catalogue
from ongpu.install.parts import Parts
from ongpu.install.request import Request, is_option, requirement_name
from ongpu.install.resolver import PackageResolver, Resolution, ResolvedPackage
from ongpu.install.setup_plan import SetupPlan, make_plan, python_at_hand, wanted_releases
from ongpu.install.undeclared import LibraryUser, examine
from ongpu.model.errors import InputError, InstallError
from ongpu.model.findings import Finding, Remedy
from ongpu.model.snapshot import Host
from ongpu.model.versions import older, short
from ongpu.model.words import listed


class Choice(NamedTuple):
    plan: SetupPlan | None
    findings: list[Finding]
    packages: Resolution | None = None  # all that the plan installs, if it was resolved


class NoGpuWorkError(InputError):
    def __init__(self) -> None:
        super().__init__("none of these is a GPU framework, or needs one", f"Add one of {', '.join(FRAMEWORKS)}.")


def choose(request: Request, platform: Platform, host: Host | None, contents: Contents, may_compile: bool) -> Choice:
    """Return the plan with the best editions of the libraries that fit, or else why the first choice does not."""

    def attempt(every_library: bool) -> Choice:
        if libraries := unpublished(request, every_library):
            return Choice(None, list(map(windows_builds.unsupported, libraries)))
        first: Choice | InputError | InstallError | None = None
        for candidate in with_editions(request, platform, every_library, may_compile):
            try:
                choice = JointChooser(candidate, platform, host, contents).choose()
            except engines.UnreachableError:
                raise
            except (InputError, InstallError) as error:
                first = first or error
                continue
            if choice.plan:
                return choice
            first = first if isinstance(first, Choice) else choice
        assert first
        if isinstance(first, Choice):
            return first
        raise first

    try:
        return attempt(every_library=False)
    except NoGpuWorkError:  # so LightGBM or Numba is what is meant to use the GPU
        return attempt(every_library=True)


class JointChooser:
    """Plans from the catalogue, asks the resolver what the other packages make of that, and plans again."""

    def __init__(self, request: Request, platform: Platform, host: Host | None, contents: Contents) -> None:
        self._request, self._platform, self._host, self._contents = request, platform, host, contents
        self._python = platform.python or python_at_hand(request)
        self._lines = [line for line in request.others if not is_option(line)] + contents.followers
        self._named = set(map(requirement_name, self._lines))
        self._newer: dict[str, list[Release]] = {}
        self._users: dict[str, LibraryUser | None] = {}
        self._taken: dict[str, str] = {}  # the release of a framework that the other packages last took
        self._holders: dict[str, str] = {}  # for a framework, a sentence on what holds it back

    def choose(self) -> Choice:
        """Return the resolved plan, or why there is none. Raises InstallError if the requirements conflict."""
        while True:  # each round adds a fact to the request or lowers a cap, so this ends
            plan, findings = self._plan()
            if not plan:
                return Choice(None, self._with_holders(findings))
            # The first is beyond uv. The second would be compiled under ongpu's own Python, just to read its metadata.
            if older(plan.python, "3.6") or any(row.source for row in plan.releases):
                return Choice(plan, findings)
            try:
                newest = self._at_their_newest(plan)
            except InstallError:
                if misfits := self._needed_but_unfit():
                    return Choice(None, self._with_holders(misfits))
                raise
            request = self._learn(plan, newest)
            if request == self._request:
                return self._finish(plan, findings, newest)
            self._request = request

    def _plan(self) -> tuple[SetupPlan | None, list[Finding]]:
        for name, specifier in wanted_releases(self._request)[0].items():
            if name not in self._newer:
                machine, system = self._platform.machine, self._platform.system
                resolver = PackageResolver(self._python, self._request.others, system=system)
                self._newer[name] = beyond_catalogue(name, specifier, machine, self._python, resolver, system)
        newer = [row for rows in self._newer.values() for row in rows]
        try:
            plan, findings = make_plan(self._request, self._platform, self._host, self._python, newer)
        except InputError as error:
            raise InputError("; ".join([str(error), *self._holders.values()]), error.hint) from None
        if plan and plan.parts.index and not engines.index_answers(plan.parts.index):
            self._platform = self._platform._replace(own_index=False)
            return self._plan()
        return plan, findings

    def _needed_but_unfit(self) -> list[Finding]:
        """Return an error for each framework whose release, as the other packages last took it, cannot run here."""
        findings = []
        for name, version in self._taken.items():
            pin = SpecifierSet(f"=={version}")
            rows = wanted_releases(self._request._replace(frameworks={name: pin}))[1].get(name, [])
            if rows and all(why_unfit(row, self._platform) for row in rows):
                finding = rejections.nothing_fits(name, pin, rows, self._platform, self._host)
                advice = f"{finding.remedy.text} Another release needs other versions of the packages that hold it."
                findings.append(replace(finding, remedy=replace(finding.remedy, text=advice)))
        return findings

    def _resolver(self, plan: SetupPlan) -> PackageResolver:
        return PackageResolver(plan.python, plan.parts.wheels, plan.parts.index, system=plan.system)

    def _at_their_newest(self, plan: SetupPlan) -> Resolution:
        """Return the other packages at the newest releases that accept the planned frameworks, or older ones.

        A pin on the framework would instead find some ancient release of theirs that never named a limit.
        """
        if not self._lines:
            return {}
        caps = [f"{row.framework}<={row.version}" for row in plan.releases if _is_plainly_named(row.framework)]
        # A label in a pin or a hash belongs to one build, which is yet to be settled.
        lines = [line for line in self._lines if not _is_companion(requirement_name(line) or "")]
        return self._resolver(plan).packages([*lines, *caps])

    def _learn(self, plan: SetupPlan, packages: Resolution) -> Request:
        """Return the request with what these packages bring and demand."""
        request = self._request
        frameworks, cuda, extended = dict(request.frameworks), dict(request.cuda), list(request.extended)
        direct, users = list(request.direct), self._library_users(plan, packages)
        brought = [(found, package) for package in packages.values() if (found := stands_for(package.name))]
        has_gpu_work = bool(users or frameworks or any(framework.role == "main" for framework, _ in brought))
        for framework, package in brought:
            name = framework.name
            if package.direct:
                frameworks.pop(name, None)
                direct = list(dict.fromkeys([*direct, name]))
                continue
            if name not in frameworks and framework.role != "main" and has_gpu_work:
                continue
            dependants = sorted(_dependants(package, packages), key=lambda one: one.name not in self._named)
            self._taken[name] = Version(package.version).public
            if framework.extensions and name not in extended and any(one.compiled for one in dependants):
                extended.append(name)
            cap = frameworks.get(name, SpecifierSet()) & f"<={Version(package.version).public}"
            planned = next((row for row in plan.releases if row.framework == name), None)
            is_held = planned and dependants and Version(Version(package.version).public) < Version(planned.version)
            if name not in frameworks or (is_held and matching(name, cap, system=request.system)):
                frameworks[name] = cap
                self._holders[name] = (
                    f"{framework.title} is held to {self._taken[name]} or older by {_labels(dependants)}"
                )
        for user in users:
            for name in frameworks:
                cuda.setdefault(name, short(user.cuda, 1))
                self._holders.setdefault(name, f"{user.label} needs CUDA {short(user.cuda, 1)}")
        companions = {*request.brought, *filter(_is_companion, [*packages, *self._contents.followers])}
        return request._replace(
            frameworks=frameworks,
            cuda=cuda,
            extended=extended or request.extended,
            direct=direct,
            brought=sorted(companions) or request.brought,
        )

    def _library_users(self, plan: SetupPlan, packages: Resolution) -> list[LibraryUser]:
        editions = self._request.editions
        found = [packages[name] for name in dict.fromkeys([*OPENS_OR_FAILS, *editions]) if name in packages]
        for package in found:
            if package.line not in self._users:
                self._users[package.line] = examine(package, self._resolver(plan), editions.get(package.name))
        return [user for package in found if (user := self._users[package.line])]

    def _finish(self, plan: SetupPlan, findings: list[Finding], newest: Resolution) -> Choice:
        packages = self._resolve(plan, newest)
        if too_old := _only_by_omission(plan, newest, packages):
            return Choice(None, [too_old])
        users = self._library_users(plan, packages)
        if not plan.releases and not users and not self._request.direct and not plan.compiled:
            raise NoGpuWorkError
        parts = copy.deepcopy(plan.parts)
        pinned = any(FRAMEWORKS[row.framework].packaging.pins_libraries for row in plan.releases)
        for user in users:
            if why := user.why_unfit(self._platform):
                return Choice(None, [rejections.package_unfit(user.label, user.needs, why, self._platform)])
            parts.add(user.parts(self._platform, pinned))
        if users:
            try:
                packages = self._resolve(plan._replace(parts=parts), newest)
            except InstallError:
                return Choice(None, [_other_libraries(plan, users)])
        if plan.system == "Windows":
            windows_builds.require_cuda_builds({name: one.version for name, one in packages.items() if not one.direct})
        # So that an emitted file gets these releases too, and its installer has no need to search.
        held = [packages[name] for name in self._pinning(packages) if name in self._named]
        parts.add(Parts([f"{one.name}=={one.version}" for one in held if one.compiled and not one.direct]))
        cuda = users[0].cuda if users else _runtime_in(packages)
        passed = [self._holders[name] for name in self._request.extended if name in self._holders]
        plan = plan._replace(parts=parts, other_cuda=cuda, passed_over=[*plan.passed_over, *passed])
        return Choice(plan, findings, packages)

    def _resolve(self, plan: SetupPlan, newest: Resolution) -> Resolution:
        """Return all that is installed. What an earlier setup installed keeps its version where it can."""
        held = [newest[name] for name in self._pinning(newest)]
        preferred = {one.name: one.version for one in held if not one.direct} | self._contents.versions
        packages = self._resolver(plan).packages([*plan.parts.wheels, *self._contents.followers, "pip"], preferred)
        planned = {requirement_name(line) for line in plan.parts.wheels}
        # A package may require the CPU twin of a planned build, and the two would overwrite each other.
        twins = [
            name
            for name in packages
            for row in plan.releases
            if FRAMEWORKS[row.framework].publishes(name) and name not in planned and row.distribution in planned
        ]
        return {name: package for name, package in packages.items() if name not in twins}

    def _pinning(self, packages: Resolution) -> list[str]:
        """Return the packages that require a framework which has compiled extensions among them."""
        return [one.name for name in self._request.extended for one in _dependants(packages.get(name), packages)]

    def _with_holders(self, findings: list[Finding]) -> list[Finding]:
        reasons = [f"because: {sentence}" for sentence in self._holders.values()]
        return [replace(finding, evidence=[*finding.evidence, *reasons]) for finding in findings]


def _is_plainly_named(framework: str) -> bool:
    return FRAMEWORKS[framework].packaging.named_as_published


def _is_companion(name: str) -> bool:
    return host_of_companion(name) is not None


def _dependants(package: ResolvedPackage | None, packages: Resolution) -> list[ResolvedPackage]:
    """Return what requires a framework's package, other than its companions, which have a build for each CUDA."""
    names = package.required_by if package else []
    return [packages[name] for name in names if name in packages and not _is_companion(name)]


def _labels(packages: list[ResolvedPackage]) -> str:
    return listed(f"{package.name} {package.version}".strip() for package in packages)


def _runtime_in(packages: Resolution) -> str:
    versions = (package.version for package in packages.values() if wheel_stem(package.name) == "cuda-runtime")
    return short(next(versions, "")) or "unknown"


def _only_by_omission(plan: SetupPlan, newest: Resolution, packages: Resolution) -> Finding | None:
    """Return an error if a compiled package accepts the framework only in a release from before it set a limit."""
    for row in plan.releases:
        limit = newest.get(row.framework)
        if not limit or limit.direct or Version(Version(limit.version).public) >= Version(row.version):
            continue
        for package in _dependants(limit, newest):
            taken = packages.get(package.name)
            if package.compiled and taken and not taken.direct and Version(taken.version) < Version(package.version):
                title = FRAMEWORKS[row.framework].title
                summary = f"No release of {package.name} was built for {title} {row.version}"
                evidence = [f"nearest: {package.name} {package.version}, for {title} {limit.version}"]
                remedy = Remedy(f"Ask for {row.framework}=={Version(limit.version).public}, or name no version of it.")
                return Finding("package-conflict", "error", summary, evidence, remedy, row.framework)
    return None


def _other_libraries(plan: SetupPlan, users: list[LibraryUser]) -> Finding:
    needs = [f"wants: CUDA {user.cuda}{f' and cuDNN {user.cudnn}' if user.cudnn else ''}" for user in users]
    others = listed(f"{FRAMEWORKS[row.framework].title} {row.version}" for row in plan.releases) or "the other packages"
    summary = f"{listed(user.label for user in users)} cannot get its NVIDIA libraries beside {others}"
    remedy = Remedy("Ask for releases that share their CUDA and cuDNN, or give each an environment of its own.")
    return Finding("package-conflict", "error", summary, needs, remedy)
