"""A request and a machine into a plan for a new environment. Nothing here touches the network."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from ongpu.catalog.builds import Release, index_label
from ongpu.frameworks import FRAMEWORKS, framework_of, releases
from ongpu.frameworks.base import Framework, Pairing
from ongpu.install import rejections, windows_builds
from ongpu.install.choose import Platform, choose, matching, python_for, why_unfit
from ongpu.install.parts import Parts, for_release
from ongpu.install.request import Request, requirement_name
from ongpu.model.errors import InputError
from ongpu.model.findings import Finding, Remedy
from ongpu.model.fit import fit
from ongpu.model.snapshot import Host
from ongpu.model.systems import conventions_of
from ongpu.model.versions import PYTHONS, exact_versions, numbers, short
from ongpu.model.words import listed

OWN_PYTHON = f"{sys.version_info[0]}.{sys.version_info[1]}"


class SetupPlan(NamedTuple):
    python: str
    releases: list[Release]
    parts: Parts
    passed_over: list[str]
    other_cuda: str = "unknown"  # for a plan without a framework's build
    compiled: Sequence[str] = ()  # requirements that `ongpu build` installs afterwards
    system: str = "Linux"
    machine: str = "x86_64"
    left_out: Sequence[str] = ()  # what the files say and the plan does not follow

    @property
    def cuda(self) -> str:
        return self.releases[0].cuda if self.releases else self.other_cuda

    @property
    def steps(self) -> list[str]:
        steps = [f"Create the environment with Python {self.python}, unless setup has made it before"]
        steps += [f"By hand: {step}" for step in self.parts.manual]
        if self.parts.conda:
            steps.append(f"Add {listed(self.parts.conda)} from conda-forge")
        source = f" from {self.parts.index.title}" if self.parts.index else ""
        if self.parts.wheels:
            steps.append(f"Install {listed(self.parts.wheels, 8)}{source}")
        for line in self.compiled:
            steps.append(f"Compile {line} with CUDA and add what it requires; a toolchain's download is shown first")
        return steps


def accepts_python(request: Request, python: str) -> bool:
    """Return whether the project accepts some patch release of a Python such as 3.12."""
    return any(request.pythons.contains(f"{python}.{patch}") for patch in range(30))


def python_at_hand(request: Request) -> str:
    """Return ongpu's own Python if the project accepts it, else the nearest one that it does."""
    accepted = [python for python in [OWN_PYTHON, *PYTHONS] if accepts_python(request, python)]
    if not accepted:
        raise InputError(f"no version of Python matches `{request.pythons}`")
    return min(accepted, key=lambda python: abs(numbers(python)[1] - numbers(OWN_PYTHON)[1]))


def wanted_releases(
    request: Request, newer: Sequence[Release] = ()
) -> tuple[dict[str, SpecifierSet], dict[str, list[Release]]]:
    """Return the versions that are asked for of each framework with GPU code, and its builds that match."""
    specifiers = {name: wanted for name, wanted in request.frameworks.items() if not FRAMEWORKS[name].stands_on}
    for name, wanted in request.frameworks.items():
        if base := FRAMEWORKS[name].stands_on:
            specifiers[base] = specifiers.get(base, SpecifierSet()) & _pairing(FRAMEWORKS[name], wanted).base
    return specifiers, {name: _builds(request, name, specifier, newer) for name, specifier in specifiers.items()}


def _builds(request: Request, name: str, specifier: SpecifierSet, newer: Sequence[Release]) -> list[Release]:
    rows = _for_cuda(matching(name, specifier, newer, request.system), request.cuda.get(name))
    # Wheels exist for fewer CUDA releases than conda's packages do.
    wanted = request.project_cuda or ""
    rows = _for_cuda(rows, wanted) or _for_cuda(rows, short(wanted, 1)) or rows
    if name in request.extended:  # packages on the default index are compiled for the default wheel's CUDA
        majors = {(row.version, short(row.cuda, 1)) for row in matching(name, SpecifierSet(), newer) if not row.index}
        rows = [row for row in rows if (row.version, short(row.cuda, 1)) in majors] or rows
    if name in request.indexed:  # there, every build has a label
        rows = [replace(row, index=index_label(row.cuda)) for row in rows]
    if request.pythons:
        accepted = {python for python in PYTHONS if accepts_python(request, python)}
        rows = [replace(row, pythons=[python for python in row.pythons if python in accepted]) for row in rows]
    return [row for row in rows if row.pythons]


def _for_cuda(rows: list[Release], release: str | None) -> list[Release]:
    named = numbers(release)
    return [row for row in rows if numbers(row.cuda)[: len(named)] == named]


def make_plan(
    request: Request, platform: Platform, host: Host | None, python: str, newer: Sequence[Release] = ()
) -> tuple[SetupPlan | None, list[Finding]]:
    """Return the plan and its warnings, or None and why nothing fits.

    `python` is the version at hand, and `newer` what the index has beyond the catalogue.
    """
    specifiers, wanted = wanted_releases(request, newer)
    for name, rows in wanted.items():
        if not rows:
            if request.system == "Windows" and _is_beyond_windows(name, specifiers[name]):
                return None, [windows_builds.unsupported(FRAMEWORKS[name])]
            published = releases(name, request.system)
            known = [row.version for row in published if not row.index] or [row.version for row in published]
            limits = f" for CUDA {request.cuda[name]}" if name in request.cuda else ""
            if request.pythons:
                limits += f" and Python `{request.pythons}`"
            raise InputError(
                f"no GPU build of {FRAMEWORKS[name].title} matches `{specifiers[name]}`{limits}",
                f"Known releases run from {known[0]} to {known[-1]}.",
            )
    findings, left_out = list[Finding](), list(request.left_out)
    chosen = choose(wanted, platform)
    if chosen is None and len(set(platform.offers)) > 1:
        first = platform._replace(offers=platform.offers[:1], names=platform.names[:1])
        if chosen := choose(wanted, first):
            remedy = Remedy("Hide the others with CUDA_VISIBLE_DEVICES, or give them an environment of their own.")
            summary = f"No build fits all the cards; this plan is for {first.names[0]}"
            findings.append(Finding("arch-mismatch", "warning", summary, [], remedy))
            platform = first
    if chosen is None:
        misfits = [name for name, rows in wanted.items() if all(why_unfit(row, platform) for row in rows)]
        findings = [
            rejections.nothing_fits(name, specifiers[name], wanted[name], platform, host, request.frameworks)
            for name in misfits
        ]
        summary = (
            f"{listed(FRAMEWORKS[name].title for name in wanted)} share no CUDA major and Python in these releases"
        )
        return None, findings or [
            Finding("package-conflict", "error", summary, [], Remedy("Give each an environment of its own."))
        ]
    if chosen:
        python = platform.python or python_for(chosen, python)
    # conda-forge supplies the last patch release of any other Python.
    patch = sys.version_info[2] if python == OWN_PYTHON else 99
    if not request.pythons.contains(f"{python}.{patch}"):
        left_out.append(f"Python {python} may come in another patch release than `{request.pythons}`")
    parts = Parts()
    for release in chosen:
        own = for_release(release, platform, python)
        own.wheels[0] = _with_extras(own.wheels[0], request.extras.get(release.framework, set()))
        if release.framework in request.indexed:  # the request's own line gives the address
            own.index = None
        parts.add(own)
        if request.project_cuda and not _for_cuda([release], request.project_cuda):
            title = FRAMEWORKS[release.framework].title
            left_out.append(f"{title} has no such wheel for CUDA {request.project_cuda}")
    for name, specifier in request.frameworks.items():
        if FRAMEWORKS[name].stands_on:
            parts.add(Parts(_pairing(FRAMEWORKS[name], specifier).wheels))
    for line in request.hashed.values():
        if conflict := _keep_hashes(line, parts):
            return None, [conflict]
    parts.add(Parts(request.others))
    for release in chosen:
        if conflict := _add_companions(release, request, parts):
            return None, [conflict]
    passed = [
        line for release in chosen for line in rejections.passed_over(wanted[release.framework], release, platform)
    ]
    for name in (row.framework for row in chosen if row.system == "Windows"):
        if FRAMEWORKS[name].packaging.last_for_windows and specifiers[name].contains("999"):
            passed.insert(0, windows_builds.missing_builds(FRAMEWORKS[name]))
    plan = SetupPlan(
        python,
        chosen,
        parts,
        passed,
        compiled=request.compiled,
        system=platform.system,
        machine=platform.machine,
        left_out=left_out,
    )
    return plan, not_followed(plan) + findings + _caveats(chosen, parts, platform)


def _is_beyond_windows(name: str, specifier: SpecifierSet) -> bool:
    """Return whether the versions that are asked for have GPU builds for Linux alone."""
    if matching(name, specifier, system="Windows"):
        return False
    versions = [row.version for row in matching(name, specifier)] or [clause.version for clause in specifier]
    return any(FRAMEWORKS[name].packaging.has_none_for_windows(version) for version in versions)


def _keep_hashes(line: str, parts: Parts) -> Finding | None:
    """Put a framework's hashed line among the wheels. Return an error if the planned build is another file."""
    written, _, hashes = line.partition(" --")
    asked = Requirement(written)
    framework = framework_of(canonicalize_name(asked.name))
    assert framework
    planned_line = next(wheel for wheel in parts.wheels if framework.publishes(requirement_name(wheel) or ""))
    planned = Requirement(planned_line)
    labels = [{clause.version.partition("+")[2] for clause in one.specifier} - {""} for one in (asked, planned)]
    if canonicalize_name(asked.name) != canonicalize_name(planned.name) or labels[0] != labels[1]:
        return _hash_conflict(asked, planned_line, framework.name)
    parts.wheels[parts.wheels.index(planned_line)] = f"{planned_line} --{hashes}"
    return None


def _pairing(framework: Framework, specifier: SpecifierSet) -> Pairing:
    pairing = framework.packaging.pairing(specifier)
    if not pairing:
        raise InputError(f"no release of {framework.title} that can use a GPU matches `{specifier}`")
    return pairing


def _add_companions(release: Release, request: Request, parts: Parts) -> Finding | None:
    """Tie the companions to the framework's build. Return an error if a hash pins one to another build."""
    extensions = FRAMEWORKS[release.framework].extensions
    if not extensions:
        return None
    for name in extensions.companions:
        lines = [line for line in request.others if requirement_name(line) == name]
        if not lines and name not in request.brought:
            continue
        asked = Requirement(lines[0].partition(" --")[0] if lines else name)
        exact = exact_versions(asked.specifier)
        version = exact[0].partition("+")[0] if exact else release.companions.get(name)
        if asked.url:
            continue
        if not release.index or not version or name not in release.companions:
            if (cap := extensions.companion_for(name, release.version)) != name:
                parts.add(Parts([cap]))
            continue
        # Without the label, an installer may take a newer release from the default index, built for another CUDA.
        pin = release.companion_pin(name, version)
        if any("--hash" in line for line in lines):
            if exact != [f"{version}+{release.index}"]:
                return _hash_conflict(asked, pin, release.framework)
        elif lines == [name]:
            parts.wheels[parts.wheels.index(name)] = pin
        else:
            parts.add(Parts([pin]))
    return None


def _hash_conflict(asked: Requirement, needed: str, subject: str) -> Finding:
    summary = f"`{asked.name}{asked.specifier}` is pinned by its hash, and this machine needs `{needed}`"
    remedy = Remedy(f"Lock the requirements again with `{needed}`, or remove the hashes from that line.")
    return Finding("package-conflict", "error", summary, [], remedy, subject)


def _with_extras(line: str, extras: set[str]) -> str:
    if not extras:
        return line
    requirement = Requirement(line)
    requirement.extras |= extras
    return str(requirement)


def not_followed(plan: SetupPlan) -> list[Finding]:
    """Return a warning if the plan leaves out something that the files say."""
    if not plan.left_out:
        return []
    evidence = [f"left out: {part}" for part in plan.left_out]
    return [Finding("package-conflict", "warning", "Setup does not follow all that the files say", evidence)]


def _caveats(chosen: list[Release], parts: Parts, platform: Platform) -> list[Finding]:
    findings = [
        Finding(
            "gpu-too-new",
            "warning",
            f"{FRAMEWORKS[row.framework].title} {row.version} has only PTX for {name}, so its first start is slow",
            subject=row.framework,
        )
        for row in chosen
        for name, offer in dict(zip(platform.names, platform.offers, strict=True)).items()
        if fit(row.needs, offer) == "ptx"
    ]
    if parts.manual:
        system = conventions_of(platform.system)
        remedy = Remedy(f"{'. '.join(parts.manual)}. Put each {system.toolkit_folder} folder on {system.library_path}.")
        summary = "Part of this stack is on no package index, and must be installed by hand"
        findings.append(Finding("cuda-library-missing", "warning", summary, [], remedy))
    return findings
