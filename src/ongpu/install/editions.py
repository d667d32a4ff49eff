"""The ways in which `setup` can get the GPU build of each library that is asked for."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from ongpu.catalog import cuda
from ongpu.frameworks import LIBRARIES, canonical
from ongpu.frameworks.base import Edition, Framework
from ongpu.install.choose import Platform
from ongpu.install.request import Request, requirement_name
from ongpu.model.findings import Finding, Remedy
from ongpu.model.fit import RUNS, fit
from ongpu.model.versions import exact_versions


class _Asked(NamedTuple):
    """A line of a request that names a library."""

    line: str
    name: str  # as it is spelt there
    library: Framework

    @property
    def is_for_the_gpu(self) -> bool:
        """Return whether whoever asks for this beside other packages wants its GPU build."""
        library, names = self.library, [edition.distribution for edition in self.library.packaging.editions]
        if self.name != library.name and self.name in names:
            return True
        is_cpu_twin = library.publishes(self.name) and f"{self.name}-gpu" in names and self.name != library.name
        return not is_cpu_twin and library.role == "main"


def with_editions(request: Request, platform: Platform, every_library: bool, may_compile: bool) -> Iterator[Request]:
    """Yield the request with an edition in place of each library, the best choice first.

    Without `every_library`, those that are mostly used on the CPU stay as they were asked for.
    """
    asked = [one for one in _libraries(request) if every_library or one.is_for_the_gpu]
    options = [[(one, edition) for edition in _editions(one, platform, may_compile)] for one in asked]
    for choice in itertools.product(*filter(None, options)):
        changed = request
        for one, edition in choice:
            changed = _with_edition(changed, one, edition)
        yield changed


def unpublished(request: Request, every_library: bool) -> list[Framework]:
    """Return the libraries that are wanted for the GPU, and have no build for the request's system."""
    wanted = [one.library for one in _libraries(request) if every_library or one.library.role != "mostly-cpu"]
    return [library for library in wanted if library.packaging.linux_only and request.system != "Linux"]


def uncompiled_warnings(request: Request) -> list[Finding]:
    """Return a warning for each library whose GPU build must be compiled, which a file of requirements does not do."""
    findings = []
    for asked in _libraries(request):
        editions = asked.library.packaging.editions
        if asked.is_for_the_gpu and editions and all(edition.source for edition in editions):
            summary = f"{asked.library.title} has GPU code only if it is compiled, which this file does not do"
            remedy = Remedy("Where it is installed, run `ongpu fix`, or install it with `ongpu build`.")
            findings.append(Finding("cpu-only-build", "warning", summary, [], remedy, asked.library.name))
    return findings


def _libraries(request: Request) -> list[_Asked]:
    found: dict[str, _Asked] = {}
    for line in request.others:
        name = requirement_name(line)
        library = LIBRARIES.get(canonical(name or ""))
        if name and library and not _stays(name, library) and not Requirement(line.partition(" --")[0]).url:
            found.setdefault(library.name, _Asked(line, name, library))
    return list(found.values())


def _stays(name: str, library: Framework) -> bool:
    """Return whether a name is installed as it is: an application's, a CPU build's, or that of another GPU build."""
    names = [edition.distribution for edition in library.packaging.editions]
    return name in library.applications or name.endswith(("-cpu", "-windows")) or ("gpu" in name and name not in names)


def _editions(asked: _Asked, platform: Platform, may_compile: bool) -> list[Edition]:
    editions = [edition for edition in asked.library.packaging.editions if may_compile or not edition.source]
    named = [edition for edition in editions if edition.distribution == asked.name]
    if " --" in asked.line:  # a hash belongs to one file
        return [edition for edition in named if not edition.source and not edition.extras]
    if re.search(r"-cu\d+$", asked.name):
        return named
    extras = Requirement(asked.line).extras
    editions = [edition for edition in editions if extras.intersection(edition.extras)] or editions
    # If none can run here, the first is tried all the same, and its refusal says why.
    return [edition for edition in editions if _may_run(edition, platform)] or editions[:1]


def _may_run(edition: Edition, platform: Platform) -> bool:
    return all(fit(cuda.needs(edition.cuda), offer) in (*RUNS, "unknown") for offer in platform.offers)


def _with_edition(request: Request, asked: _Asked, edition: Edition) -> Request:
    line = asked.line
    if " --" not in line:
        requirement = Requirement(line)
        requirement.name = edition.distribution
        pins = exact_versions(requirement.specifier)
        if not pins or pins[0] not in SpecifierSet(edition.versions):
            requirement.specifier &= edition.versions
        requirement.extras |= set(edition.extras)
        if asked.name != edition.distribution and not asked.library.publishes(edition.distribution):
            requirement.specifier = SpecifierSet()  # a part, with version numbers of its own
            request = request._replace(others=[*request.others, str(requirement)])
        else:
            line = str(requirement)
    others = [line if other == asked.line else other for other in request.others] + list(edition.imports)
    if edition.source:
        frameworks = dict(request.frameworks)
        if asked.library.extends:
            frameworks.setdefault(asked.library.extends, SpecifierSet())
        others.remove(line)
        return request._replace(others=others, frameworks=frameworks, compiled=[*request.compiled, line])
    if asked.library.extends:  # it is chosen together with its framework
        return request._replace(others=others)
    return request._replace(others=others, editions={**request.editions, edition.distribution: edition})
