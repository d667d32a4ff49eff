"""The actions of doctor's findings into one plan, the smallest change inside the environment.

Nothing here touches the machine. `apply` carries a plan out, and `by_hand` spells it as commands.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from packaging.requirements import Requirement

from ongpu.catalog.libraries import family, suffix, wheel, wheel_folder, wheel_stem
from ongpu.checks.copies import unused_copies
from ongpu.checks.describe import extension_hosts
from ongpu.checks.nvcc import may_get_toolchain
from ongpu.checks.tools import missing_tools, tool_wheel
from ongpu.frameworks import FRAMEWORKS, KNOWN, released_with
from ongpu.install.choose import Platform, platform_of
from ongpu.install.indexes import Index
from ongpu.install.parts import Parts, cudnn_cap, for_libraries, wheel_folders
from ongpu.install.replacement import replacement_for
from ongpu.install.request import requirement_name
from ongpu.model.actions import (
    Action,
    AddLibraries,
    Install,
    MakeFindable,
    MakeToolsFindable,
    Rebuild,
    Remove,
    ReplaceBuild,
    UseToolchain,
)
from ongpu.model.codes import NO_KERNELS
from ongpu.model.findings import Finding
from ongpu.model.locks import BUILD_LABEL
from ongpu.model.markers import marker_facts
from ongpu.model.names import required_name
from ongpu.model.snapshot import Build, Environment, Snapshot
from ongpu.model.systems import Conventions
from ongpu.model.versions import numbers, short
from ongpu.model.words import listed


@dataclass
class Change:
    """What is done to an environment."""

    parts: Parts = field(default_factory=Parts)
    remove: list[str] = field(default_factory=list)  # distributions that go, whatever the installer thinks
    compile: dict[str, str] = field(default_factory=dict)  # by build, the requirement to compile in its place
    use_toolchain: list[str] = field(default_factory=list)  # builds that must then call an nvcc that fits
    make_findable: list[str] = field(default_factory=list)  # builds that must then load the right libraries
    private: dict[str, str] = field(default_factory=dict)  # by a folder of its own, a wheel kept out of site-packages
    of_old_cuda: list[str] = field(default_factory=list)  # those in `remove` that give way to another CUDA major
    moved: dict[str, str] = field(default_factory=dict)  # the new version of each package that has to follow

    @property
    def finds_wheels(self) -> bool:
        """Return whether the builds that must load new libraries find NVIDIA's wheels without help."""
        return all(name in FRAMEWORKS and FRAMEWORKS[name].packaging.finds_wheels for name in self.make_findable)

    def add(self, other: "Change") -> None:
        self.parts.add(other.parts)
        self.remove += [name for name in other.remove if name not in self.remove]
        self.compile |= other.compile
        self.use_toolchain += other.use_toolchain
        self.make_findable += other.make_findable
        self.private |= other.private
        self.of_old_cuda += other.of_old_cuda
        self.moved |= other.moved


class Step(NamedTuple):
    verb: str  # add, replace, ...
    what: str
    change: Change
    advice_only: bool = False  # `fix` leaves it to the user
    where: str = ""  # continues `what`, for a change that is made in the environment and not in a lock file

    @property
    def description(self) -> str:
        """Return what `fix` does, as in "adds CUDA 10.0"."""
        return f"{self.verb}s {self.what}{self.where}"


class FixPlan(NamedTuple):
    steps: list[tuple[Finding, Step]]  # for each finding that has one; several may share a step

    def step_for(self, finding: Finding) -> Step | None:
        return next((step for planned, step in self.steps if planned is finding), None)

    def fixes(self, finding: Finding) -> bool:
        """Return whether `fix` carries out this finding's step."""
        step = self.step_for(finding)
        return step is not None and _is_carried_out(finding, step)

    def without_toolchains_for(self, builds: Collection[str]) -> "FixPlan":
        """Return the steps but those that need a toolchain for one of these builds."""
        kept = []
        for finding, step in self.steps:
            if not any(name in builds for name in [*step.change.compile, *step.change.use_toolchain]):
                kept.append((finding, step))
        return FixPlan(kept)

    def for_libraries_of(self, build: str | None) -> "FixPlan":
        """Return the steps that give a build its libraries, and leave the build itself as it is."""
        steps = [(finding, step) for finding, step in self.steps if build in step.change.make_findable]
        return FixPlan([(finding, step) for finding, step in steps if not step.change.remove])

    @property
    def descriptions(self) -> list[str]:
        return list(dict.fromkeys(step.description for finding, step in self.steps if self.fixes(finding)))

    @property
    def change(self) -> Change:
        """Return all that `fix` does."""
        whole = Change()
        for finding, step in self.steps:
            if self.fixes(finding):
                whole.add(step.change)
        return whole


def plan_fix(snapshot: Snapshot, findings: Sequence[Finding], own_index: bool = True) -> FixPlan:
    """Return, for each finding, the first of its actions that can be done. `own_index` False rules those out."""
    environment = snapshot.environment
    platform = platform_of(snapshot, short(environment.version))._replace(own_index=own_index)
    options = []
    for finding in findings:
        planned = [(action, _step(environment, finding, action, platform)) for action in finding.remedy.actions]
        possible = [(action, step) for action, step in planned if step]
        options.append(min(possible, key=lambda option: option[1].advice_only, default=None))
    # A build that is replaced needs nothing else done to it.
    replaced: dict[str | None, Step] = {}
    for finding, option in zip(findings, options, strict=True):
        if option and _replaces_build(finding, option[0]) and _is_carried_out(finding, option[1]):
            replaced.setdefault(finding.subject, option[1])
    steps = []
    for finding, option in zip(findings, options, strict=True):
        if finding.subject in replaced:
            steps.append((finding, replaced[finding.subject]))
        elif option:
            steps.append((finding, option[1]))
    # A toolchain must fit the framework, so it is chosen once that has been replaced, by the next fix.
    waiting = [build.name for build in environment.builds if any(host in replaced for host in build.hosts)]
    return FixPlan(steps).without_toolchains_for(waiting)


def _replaces_build(finding: Finding, action: Action) -> bool:
    """Return whether an action puts another build in the place of one that can never use this GPU."""
    is_unfit = finding.code in (*NO_KERNELS, "driver-too-old", "cpu-only-build")
    return isinstance(action, ReplaceBuild) or (is_unfit and isinstance(action, Install) and bool(action.replaces))


def _is_carried_out(finding: Finding, step: Step) -> bool:
    return not step.advice_only and finding.severity != "note"  # a note needs nothing done


def _step(environment: Environment, finding: Finding, action: Action, platform: Platform) -> Step | None:
    """Return the step that carries an action out, or None if it cannot be done inside the environment."""
    if isinstance(action, Install):
        return _install(environment, action, finding.subject)
    if isinstance(action, Remove):
        return Step("remove", listed(action.distributions), Change(remove=list(action.distributions)))
    if not isinstance(action, ReplaceBuild | AddLibraries | MakeFindable | MakeToolsFindable | Rebuild | UseToolchain):
        return None
    build = environment.build(action.build)
    if not build:
        return None
    if isinstance(action, ReplaceBuild):
        return _replace(environment, build, platform)
    if isinstance(action, AddLibraries):
        return _add_libraries(environment, build, action.names, platform)
    if isinstance(action, MakeFindable):
        what = f"{build.label} load the right {listed(unused_copies(environment, build))}"
        return Step("make", what, Change(make_findable=[build.name]))
    if isinstance(action, MakeToolsFindable):
        return Step("make", f"{build.label} find libdevice and ptxas", Change(make_findable=[build.name]))
    if isinstance(action, UseToolchain):
        return _use_toolchain(environment, build)
    return _rebuild(environment, build, action.purpose)


def _use_toolchain(environment: Environment, build: Build) -> Step | None:
    if environment.system == "Windows":  # Microsoft's compiler cannot be fetched
        return None
    hosts = [host for host in environment.builds if host.name in build.hosts and host.cuda]
    if not may_get_toolchain(environment.tools, hosts[0].cuda if hosts else build.cuda):
        return None
    return Step("give", f"{build.label} an nvcc and a host compiler that fit", Change(use_toolchain=[build.name]))


def _rebuild(environment: Environment, build: Build, purpose: str) -> Step | None:
    source, what = build.source, f"{build.label} again, {purpose}"
    if source and source.kind == "gone":
        return None
    if source and source.kind == "editable":  # that writes into the checkout, which no journal covers
        return Step("compile", what, Change(compile={build.name: f"--editable={source.location}"}), advice_only=True)
    # A label such as +cu124 is the old build's, and no source has it.
    requirement = environment.pin(build).partition("+")[0]
    if source and source.kind == "url":
        requirement = f"{build.distribution} @ {source.location}"
    return Step("compile", what, Change(compile={build.name: requirement}))


def needs_its_framework(environment: Environment, build: Build) -> bool:
    """Return whether a package is compiled against an installed framework, and so without build isolation."""
    return any(host.name in build.hosts for host in extension_hosts(environment))


def _install(environment: Environment, action: Install, subject: str | None) -> Step | None:
    names = [requirement_name(line) for line in action.requirements]
    if None in names:  # a package's metadata is damaged, so no installer would take this either
        return None
    owner = next(filter(None, (released_with(name or "") for name in names)), None)
    # Only the framework's own index has a labelled build, such as 2.5.1+cu121.
    labels = re.findall(rf"\+({BUILD_LABEL})\b", " ".join(action.requirements))
    label = action.index or next(iter(labels), None)
    index = Index(owner.name, label) if owner and owner.packaging.own_index and label else None
    change = Change(Parts(list(action.requirements), index=index), list(action.replaces))
    build = environment.build(subject or "")
    # Once a damaged build is whole, it may turn out to miss libraries that are there.
    is_reinstalled = build is not None and build.distribution in action.replaces
    if subject and (is_reinstalled or any(wheel_stem(name or "") for name in names)):
        change.make_findable.append(subject)
    installed = {f"{package.name}=={package.version}" for package in environment.packages}
    new = [line for line in action.requirements if line not in installed]
    if len(action.replaces) > len(action.requirements):
        return Step("replace", f"{listed(action.replaces)} with a clean {listed(action.requirements)}", change)
    what = listed(new) if new else f"{listed(action.requirements)} again"
    return Step("install", f"{what} from {index.title}" if index else what, change, action.advice_only)


def _replace(environment: Environment, build: Build, platform: Platform) -> Step | None:
    replacement = replacement_for(environment, build, platform)
    if not replacement:
        return None
    release, parts, removed = replacement
    change = Change(parts, removed, make_findable=[release.framework])
    if build.cuda and short(build.cuda, 1) != short(release.cuda, 1):
        change.of_old_cuda = list(removed)
    new = f"{FRAMEWORKS[release.framework].title} {release.version} for CUDA {release.cuda}"
    old = listed(f"{package.name} {package.version}" for package in environment.packages if package.name in removed)
    verb, what = ("replace", f"{old} with {new}") if old else ("add", new)
    return Step(verb, what, change, advice_only=bool(parts.manual))


def _add_libraries(environment: Environment, build: Build, names: list[str], platform: Platform) -> Step | None:
    if not numbers(build.cuda) or not build.cuda:
        return None
    cudnn = build.cudnn or next((suffix(name) for name in names if family(name) == "cudnn"), None)
    keys = tuple(dict.fromkeys(key for name in names if (key := family(name))))
    packaging = KNOWN[build.name].packaging if build.name in KNOWN else None
    if required := _required_wheels(environment, build, keys, platform):
        change = Change(Parts(required), make_findable=[build.name])
        return Step("install", f"the NVIDIA wheels that {build.label} requires", change)
    own = packaging and packaging.with_libraries(environment, build)
    if own:
        parts = Parts([own], library_folders=wheel_folders(build.cuda, keys, environment.conventions))
    else:
        parts = for_libraries(build.cuda, cudnn, keys, environment.conventions)
    if parts.manual:
        return None
    if cudnn and not parts.conda and not (packaging and packaging.pins_libraries):
        parts.wheels += cudnn_cap(build.cuda, cudnn, platform)
    if not own:  # doctor names a missing tool only once the libraries are there
        parts.wheels += filter(None, (tool_wheel(build, name) for name in missing_tools(environment, build)))
    change = Change(parts, make_findable=[build.name])
    if cudnn and not own and _other_cudnn_is_in_use(environment, build, cudnn):
        _keep_cudnn_apart(change, build.cuda, cudnn, environment.conventions)
    if keys == ("cudnn",):
        what = f"cuDNN {short(cudnn or '')}"
    else:
        what = f"CUDA {build.cuda if parts.conda else short(build.cuda, 1)}"
    return Step("add", what, change, where=" to this environment only")


def _required_wheels(environment: Environment, build: Build, keys: tuple[str, ...], platform: Platform) -> list[str]:
    """Return the build's own requirements on NVIDIA's wheels that are not installed, if they bring all these families.

    That is so after `--no-deps`, and under a lock that was made for another system.
    """
    package = environment.package(build.distribution)
    facts = marker_facts(platform.system, platform.machine, environment.version)
    absent = {}
    for line in package.requires if package else []:
        try:
            wanted = Requirement(line)
            is_in_force = not wanted.marker or wanted.marker.evaluate(facts)
        except (ValueError, KeyError):  # damaged metadata counts for nothing
            continue
        name = required_name(line)
        if is_in_force and wheel_stem(name) and not environment.package(name):
            absent[name] = f"{name}{wanted.specifier}"
    brings_all = all(wheel(key, build.cuda or "") in absent for key in keys)
    return list(absent.values()) if brings_all else []


def _other_cudnn_is_in_use(environment: Environment, build: Build, cudnn: str) -> bool:
    """Return whether another package needs an installed wheel of another major release of cuDNN."""
    wheels = {
        package.name: short(package.version, 1)
        for package in environment.packages
        if wheel_stem(package.name) == "cudnn" and short(package.version, 1) != short(cudnn, 1)
    }
    lines = [
        line for package in environment.packages if package.name != build.distribution for line in package.requires
    ]
    loaded = [library.name for other in environment.builds if other is not build for library in other.libraries]
    is_required = any(required_name(line) in wheels for line in lines)
    return is_required or any(family(name) == "cudnn" and suffix(name) in wheels.values() for name in loaded)


def _keep_cudnn_apart(change: Change, cuda: str, cudnn: str, system: Conventions) -> None:
    """Move a change's cuDNN to a folder of its own. The files of two major releases have different names."""
    parts = change.parts
    lines = [line for line in parts.wheels if wheel_stem(required_name(line)) == "cudnn"]
    if not lines:
        return
    change.private[f"cudnn-{short(cudnn, 1)}"] = lines[-1]  # a cap for an old card comes last
    parts.wheels = [line for line in parts.wheels if line not in lines]
    own_folder = wheel_folder("cudnn", cuda, system)
    parts.library_folders = [folder for folder in parts.library_folders if folder != own_folder]
    parts.add(for_libraries(cuda, None, ("cublas",), system))  # which cuDNN links, and would have brought
