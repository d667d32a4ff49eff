"""What the user asked for, as pip spells it."""

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import NormalizedName, canonicalize_name

from ongpu.frameworks import DEFAULT, FRAMEWORKS, host_of_companion, stands_for
from ongpu.frameworks.base import Edition, Framework
from ongpu.install.indexes import is_own_address
from ongpu.install.manifests.lines import CUDA, INDEX_OPTIONS, LEFT_OUT, PYTHON
from ongpu.model.errors import InputError
from ongpu.model.locks import BUILD_LABEL
from ongpu.model.markers import marker_facts
from ongpu.model.paths import is_windows_path

_INDEX_OPTION = re.compile(rf"({'|'.join(INDEX_OPTIONS)}) (\S+)")
_CHOOSES_BUILD = re.compile(r"cuda|cudnn|ctk|[cgt]pu|rocm")  # in an extra


class Request(NamedTuple):
    frameworks: dict[str, SpecifierSet]
    others: list[str]  # lines of a requirements file
    cuda: Mapping[str, str] = MappingProxyType({})  # for a framework that was named with its CUDA
    hashed: Mapping[str, str] = MappingProxyType({})  # for a framework whose line has hashes, that line
    extras: Mapping[str, set[str]] = MappingProxyType({})  # a framework's extras that do not choose its build
    indexed: Sequence[str] = ()  # the frameworks whose own index the lines name
    direct: Sequence[str] = ()  # the frameworks that are given as a file or an address
    pythons: SpecifierSet = SpecifierSet()  # those that a project accepts
    project_cuda: str | None = None  # the release that a project names for all its frameworks
    left_out: Sequence[str] = ()  # what a file says and setup does not follow
    editions: Mapping[str, Edition] = MappingProxyType({})  # those chosen for libraries, by distribution
    compiled: Sequence[str] = ()  # the lines of libraries that are compiled once the environment is there
    # Found by resolving: the packages that others bring, and the frameworks that one of them is compiled against.
    brought: Sequence[str] = ()
    extended: Sequence[str] = ()
    system: str = "Linux"  # the one that it was read for


def parse(
    specs: list[str], files: list[Path], python: str | None = None, machine: str | None = None, system: str = "Linux"
) -> Request:
    """Return the request. Markers are judged for `system` on `machine` with `python`, or else for those at hand."""
    # `doctor` needs this module, but not that
    from ongpu.install.requirements_file import constraint_lines, lines_of, planned_platform

    planned = planned_platform(system, machine, python)
    facts = marker_facts(*planned)
    cuda: dict[str, str] = {}
    hashed: dict[str, str] = {}
    extras: dict[str, set[str]] = {}
    direct: list[str] = []
    request, from_files = _with_project_options(
        Request({}, [], cuda, hashed, extras, direct=direct, system=system),
        [line for file in files for line in lines_of(file, planned=planned)],
    )
    asked_for = set()
    for line, place in [*((spec, "") for spec in specs), *from_files]:
        requirement = _requirement(line, place)
        if not requirement:  # an option, a path or an address: uv's to read
            request.others.append(line)
            continue
        name = canonicalize_name(requirement.name)
        framework = stands_for(name)
        if not _applies(requirement, facts):
            # The plan may yet choose another Python, and then the installer judges the marker again.
            if not framework and not python and "python" in str(requirement.marker):
                request.others.append(line)
            continue
        if framework and name.endswith("-cpu"):
            raise InputError(f"{place}`{line}` is a CPU-only build", f"Ask for `{framework.name}` instead.")
        if (owner := framework or host_of_companion(name)) and (named := _named_cuda(requirement)):
            cuda[owner.name] = named
        if not framework or requirement.url:
            request.others.append(line)
            asked_for.add(name)
            _follow_companion(request, requirement)
            if framework:
                direct.append(framework.name)
            continue
        _want(request, framework.name, requirement.specifier)
        own_extras = {extra for extra in requirement.extras if not _CHOOSES_BUILD.search(extra)}
        extras[framework.name] = extras.get(framework.name, set()) | own_extras
        if "--hash" in line and framework.publishes(name):
            hashed[framework.name] = line
        elif "--hash" in line:  # one of its parts
            request.others.append(line)
    if not request.frameworks and all(map(is_option, request.others)):
        hint = f"Name a framework, as in `ongpu setup {DEFAULT.name}`, or give `-r requirements.txt`."
        raise InputError("; ".join(["nothing to install", *request.left_out]), hint)
    _constrain(request, constraint_lines(from_files), asked_for, facts)
    for given in direct:
        request.frameworks.pop(given, None)
    return _with_own_indexes(request, from_files)


def is_option(line: str) -> bool:
    """Return whether a line only steers the installer, and asks for no package."""
    return line.startswith("-") and not line.startswith(("-e", "--editable", "--requirement"))


def _with_project_options(request: Request, lines: list[tuple[str, str]]) -> tuple[Request, list[tuple[str, str]]]:
    """Return the request with what our own options say, and the other lines."""
    others = []
    for line, place in lines:
        name = line.partition(" ")[0]
        if name == PYTHON:
            try:
                request = request._replace(pythons=request.pythons & SpecifierSet(shlex.split(line)[1]))
            except InvalidSpecifier:
                raise InputError(f"{place}`{shlex.split(line)[1]}` is not a range of Python versions") from None
        elif name == CUDA:
            request = request._replace(project_cuda=shlex.split(line)[1])
        elif name == LEFT_OUT:
            request = request._replace(left_out=[*request.left_out, shlex.split(line)[1]])
        else:
            others.append((line, place))
    return request, others


def _requirement(line: str, place: str) -> Requirement | None:
    """Return the requirement in a line, or None for a path, an address, or an option in a file."""
    if place and line.startswith("-"):
        return None
    try:
        return Requirement(line.partition(" --")[0])
    except InvalidRequirement as error:
        first_word = line.partition(" ")[0]
        is_path = "/" in first_word or line.startswith(".") or first_word.endswith(".whl") or is_windows_path(line)
        if is_path and not line.startswith("-"):
            return None
        reason = str(error).partition("\n")[0]
        hint = "Spell it as pip does: name==1.2.3"
        raise InputError(f"{place}`{line}` is not a requirement: {reason}", hint) from None


def _applies(requirement: Requirement, facts: dict[str, str]) -> bool:
    """Return whether the requirement's marker holds on the machine that is planned for."""
    if not requirement.marker:
        return True
    try:
        return requirement.marker.evaluate(facts)
    except (ValueError, KeyError) as error:
        raise InputError(f"the marker of `{requirement}` cannot be judged: {error}") from None


def _follow_companion(request: Request, requirement: Requirement) -> None:
    """Ask for the framework that a companion such as torchvision is released with, at the matching versions."""
    name = canonicalize_name(requirement.name)
    host = host_of_companion(name)
    if host and host.extensions:
        _want(request, host.name, SpecifierSet(host.extensions.versions_for(name, requirement.specifier)))


def _constrain(
    request: Request, lines: list[tuple[str, str]], asked_for: set[NormalizedName], facts: dict[str, str]
) -> None:
    """Narrow the frameworks' versions by the constraints. As in pip, a constraint alone installs nothing."""
    for line, place in lines:
        constraint = _requirement(line, place)
        if not constraint or not _applies(constraint, facts):
            continue
        name = canonicalize_name(constraint.name)
        framework = stands_for(name)
        if framework and framework.name in request.frameworks:
            _want(request, framework.name, constraint.specifier)
        elif name in asked_for:
            _follow_companion(request, constraint)


def _with_own_indexes(request: Request, lines: list[tuple[str, str]]) -> Request:
    """Return the request with the CUDA of each framework whose own index it names, or a mirror of that.

    pip takes the build from there even if the index is only an extra one, since `2.5.1+cpu` outranks `2.5.1`.
    """
    for line, place in lines:
        option = _INDEX_OPTION.fullmatch(line)
        for framework in FRAMEWORKS.values():
            label = _index_label(framework, option[2]) if option else None
            if not option or not label or not _serves(framework, option[1], option[2], request):
                continue
            if release := _cuda_of_label(label):
                # As the only index it would have to serve pip and every other package too.
                extra = f"--extra-index-url {option[2]}" if option[1] == "--index-url" else line
                request = request._replace(
                    others=[extra if other == line else other for other in request.others],
                    cuda={framework.name: release, **request.cuda},
                    indexed=[*request.indexed, framework.name],
                )
            elif framework.name in request.frameworks:
                hint = "Remove that line, and setup chooses the index that has a build for this GPU."
                kind = "CPU-only" if label == "cpu" else label
                raise InputError(f"{place}`{line}` asks for {framework.title}'s {kind} builds", hint)
    return request


def _serves(framework: Framework, option: str, url: str, request: Request) -> bool:
    """Return whether an index is there for the framework. Other projects name their folders in the same way."""
    if option == "--index-url" or is_own_address(framework.name, url) or framework.name in url.lower():
        return True
    return all(is_option(line) or requirement_name(line) in framework.companions for line in request.others)


def _index_label(framework: Framework, url: str) -> str | None:
    """Return the folder of the framework's own index that an address names, itself or by a package's page in it."""
    index = framework.packaging.own_index
    if not index:
        return None
    top = re.escape(index.url.rpartition("/")[2])
    match = re.search(rf"/{top}/({BUILD_LABEL})(/{framework.name})?/*$", url)
    return match[1] if match else None


def _cuda_of_label(label: str) -> str | None:
    """Return `12.6` for `cu126`."""
    match = re.fullmatch(r"cu(\d\d?)(\d)", label)
    return f"{match[1]}.{match[2]}" if match else None


def requirement_name(line: str) -> str | None:
    """Return the normalised name in a requirement, or None if the line is not one."""
    try:
        return canonicalize_name(Requirement(line.partition(" --")[0]).name)
    except InvalidRequirement:
        return None


def _named_cuda(requirement: Requirement) -> str | None:
    """Return the CUDA release that a requirement names. An extra has the major, as `[cuda12]` does.

    A distribution's name ends in both numbers, as `-cuda102` and `-cuda92` do, or in the major and an `x`.
    A version may end in a label, such as `+cu126`.
    """
    for clause in requirement.specifier:
        if in_label := _cuda_of_label(clause.version.partition("+")[2]):
            return in_label
    if in_name := re.search(r"cuda(\d\d?)([\dx])\b", requirement.name):
        return in_name[1] if in_name[2] == "x" else f"{in_name[1]}.{in_name[2]}"
    in_extra = re.search(r"cuda(\d+)\b", " ".join([requirement.name, *requirement.extras]))
    return in_extra[1] if in_extra else None


def _want(request: Request, name: str, specifier: SpecifierSet) -> None:
    request.frameworks[name] = request.frameworks.get(name, SpecifierSet()) & specifier
