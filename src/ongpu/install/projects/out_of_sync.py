"""An environment that is out of sync with its project: the faulty build is not the one that the project gives."""

from collections.abc import Iterator

from packaging.specifiers import SpecifierSet

from ongpu.catalog.builds import index_label
from ongpu.frameworks import FRAMEWORKS, framework_of, host_of_companion
from ongpu.install.choose import Platform, matching, why_unfit
from ongpu.install.projects import ranges
from ongpu.install.projects.locks import LockedPackages
from ongpu.install.projects.pins import Dependency, ProjectFix
from ongpu.model.errors import InputError
from ongpu.model.projects import Project


def replaced_frameworks(fix: ProjectFix) -> dict[str, str]:
    """Return the framework of each installed distribution that the fix pins, where it is a framework's main one."""
    owners = {name: framework_of(name) for name in fix.pins if name in fix.installed}
    return {name: owner.name for name, owner in owners.items() if owner and owner.publishes(name)}


def require_faulty_project(project: Project, fix: ProjectFix, locked: LockedPackages, platform: Platform) -> None:
    """Raise InputError if the project gives another build than the installed one, unless that cannot work either."""
    for name, framework in replaced_frameworks(fix).items():
        for given in _other_builds(name, fix, locked):
            if _is_unfit(framework, given, platform):
                continue
            raise InputError(
                f"this environment is out of sync with {project.title}: it has {name} {fix.installed[name]},"
                f" and the project gives `{given.line()}`",
                f"Run `{project.sync_command}` there, with any extras that you use, and then `ongpu doctor`."
                " `--no-project` fixes the environment alone.",
            )


def _other_builds(name: str, fix: ProjectFix, locked: LockedPackages) -> Iterator[Dependency]:
    """Yield what the project gives in place of the installed build. A lock says it best."""
    installed, package = fix.installed[name], locked.get(("wheel", name))
    if package and package.version and package.version != installed:
        yield Dependency(name, SpecifierSet(f"=={package.version}"))
        return
    for declared in fix.overruled:
        host = host_of_companion(declared.name)
        if declared.name == name:
            specifier = declared.specifier
        elif host and host.name == name and host.extensions:
            versions = ranges.without_labels(declared.specifier)
            specifier = SpecifierSet(host.extensions.versions_for(declared.name, versions))
        else:
            continue
        if not specifier.contains(installed, prereleases=True):
            yield Dependency(name, specifier)


def _is_unfit(framework: str, given: Dependency, platform: Platform) -> bool:
    """Return whether the build that an installer would take is known not to work. An unknown one may."""
    label = (given.version or "").partition("+")[2]
    if label and FRAMEWORKS[framework].packaging.own_index and not label.startswith("cu"):
        return True
    if platform.system == "Windows" and FRAMEWORKS[framework].packaging.own_index and not label:
        return True  # the default wheel has no CUDA there
    rows = [
        row
        for row in matching(framework, ranges.without_labels(given.specifier), system=platform.system)
        if row.distribution == given.name and row.machine == platform.machine and platform.python in row.pythons
        if (index_label(row.cuda) == label if label else not row.index)
    ]
    return bool(rows and why_unfit(rows[0], platform._replace(own_index=True)))
