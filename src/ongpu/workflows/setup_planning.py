"""The first half of `ongpu setup`: from what was asked for to a plan."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from ongpu import extras
from ongpu.checks import overview
from ongpu.checks.machine import machine_findings
from ongpu.frameworks import similar_package
from ongpu.install import create, engines, windows_builds
from ongpu.install.choose import Platform, platform_of
from ongpu.install.contents import Contents
from ongpu.install.create import Installation
from ongpu.install.editions import uncompiled_warnings, unpublished
from ongpu.install.request import Request, parse
from ongpu.install.setup_plan import OWN_PYTHON, SetupPlan, accepts_python, make_plan, python_at_hand
from ongpu.install.summary import summary_of
from ongpu.model.changes import SetupPlanned, SetupStopped
from ongpu.model.errors import InputError, InstallError
from ongpu.model.findings import Finding, Remedy, by_severity, has_error
from ongpu.model.names import required_name
from ongpu.model.snapshot import Host, Snapshot
from ongpu.model.words import listed
from ongpu.probe.projects import syncing_project
from ongpu.workflows.installing import failure_findings

if TYPE_CHECKING:
    from ongpu.install.resolver import Resolution


class SetupOptions(NamedTuple):
    specs: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()  # of requirements
    env: Path = Path(".venv")
    python_version: str | None = None
    gpus: tuple[str, ...] = ()  # to assume, in place of the machine's
    driver: str | None = None
    verify: bool = True
    system: bool = False  # the driver may be installed too
    dry_run: bool = False
    agreed: str | None = None  # on a host, the digest of the proposal that the user agreed to


class Planning(NamedTuple):
    report: SetupPlanned | SetupStopped
    plan: SetupPlan | None = None
    installation: Installation | None = None  # None unless the plan was resolved for a folder


def plan_setup(options: SetupOptions, machine: Snapshot, python: str | None, prefix: Path | None) -> Planning:
    """Return the plan for `prefix`, or for a file if that is None.

    A plan that is about to be installed is always resolved. Any other is if the package index answers.
    """
    platform, findings = platform_of(machine, python), machine_findings(machine)
    request = parse(list(options.specs), list(options.files), python, platform.machine, platform.system)
    if python and not accepts_python(request, python):
        hint = "Name another version with `--python-version`, or a new folder with `--env`."
        raise InputError(f"the project needs Python `{request.pythons}`, and this environment has {python}", hint)
    if not platform.offers and not has_error(findings):
        raise InputError("there is no card to plan for", "Name one with `--gpu`, as in `--gpu 4090 --driver 580`.")
    unplanned = SetupPlanned(findings, context=overview.machine_lines(machine), plan=None)
    if not platform.offers:
        return Planning(unplanned)
    if libraries := unpublished(request, every_library=False):
        return Planning(replace(unplanned, findings=[*map(windows_builds.unsupported, libraries), *findings]))
    host = None if machine.driver.assumed else machine.host
    installation = None
    try:
        installs = bool(prefix and not options.dry_run and not has_error(findings))
        online = installs or _index_answers(request)
        if request.system == "Windows" and (unreached := _unreached_index(request, platform)):
            if installs:
                return Planning(replace(unplanned, findings=[unreached, *findings]))
            # No other build could be planned in its place, so the plan stays, unresolved.
            findings, online = [*findings, replace(unreached, severity="warning")], False
        contents = create.contents_of(prefix) if prefix else Contents()
        plan, own_findings, packages = _choose(request, platform, host, contents if online else None, bool(prefix))
        if plan and not python and plan.python != OWN_PYTHON:  # the markers were judged for another Python
            again = parse(list(options.specs), list(options.files), plan.python, platform.machine, platform.system)
            if again != request:
                platform = platform._replace(python=plan.python)
                plan, own_findings, packages = _choose(
                    again, platform, host, contents if online else None, bool(prefix)
                )
        if plan and online:
            _require_hashes(plan, packages)
            try:
                installation = create.installation(plan, packages, contents, prefix) if prefix else None
            except InstallError:
                if not options.dry_run:
                    raise
                packages = None  # conda-forge did not answer for its part, so the plan is unresolved
    except (InstallError, OSError) as error:
        return Planning(stopped_by(error, unplanned, _slip_in(options.specs, error)))
    if plan and prefix:
        own_findings = [*own_findings, *sync_warnings(prefix)]
    elif plan:
        own_findings = [*own_findings, *uncompiled_warnings(request)]
    summary = summary_of(plan, packages, installation) if plan else None
    report = SetupPlanned(by_severity(findings + own_findings), context=unplanned.context, plan=summary)
    return Planning(report, plan, installation)


def sync_warnings(prefix: Path) -> list[Finding]:
    """Return a warning if the folder is a project's environment, which its manager will change back."""
    project = syncing_project(prefix)
    if not project:
        return []
    commands = "`uv run` or `uv sync`" if project.manager == "uv" else f"`{project.install_command}`"
    summary = f"The next {commands} can undo this setup: the environment belongs to {project.title}"
    text = (
        f"Run `{project.install_command}` and then `ongpu fix`, which changes the project too."
        f" Or add `--emit {project.manager}` to this command, and put its lines in {project.manifest.name}."
    )
    return [Finding("package-conflict", "warning", summary, [], Remedy(text))]


def stopped_by(error: InstallError | OSError, planned: SetupPlanned, advice: str = "") -> SetupStopped:
    failure = failure_findings(error, advice or "Fix that, and run the same command again; it goes on from here.")
    return SetupStopped(failure + planned.findings, context=planned.context, plan=planned.plan)


def _slip_in(specs: tuple[str, ...], error: InstallError | OSError) -> str:
    """Return a suggestion for a name that no index is known to have, and that is close to a framework's; or ""."""
    if not isinstance(error, InstallError):
        return ""
    output = " ".join(error.output.split())
    return similar_package(
        name for name in map(required_name, specs) if not output or f"{name} was not found" in output
    )


def _index_answers(request: Request) -> bool:
    if not extras.installed("setup"):
        return False
    from ongpu.install.resolver import PackageResolver

    return PackageResolver(OWN_PYTHON, request.others).answers()


def _unreached_index(request: Request, platform: Platform) -> Finding | None:
    """Return an error if the catalogue's plan needs a framework's own index, and that does not answer."""
    try:
        plan, _ = make_plan(request, platform, None, platform.python or python_at_hand(request))
    except InputError:  # the index may have a release that is newer than the catalogue
        return None
    if plan and plan.parts.index and not engines.index_answers(plan.parts.index):
        return windows_builds.index_out_of_reach(plan.parts.index)
    return None


def _choose(
    request: Request, platform: Platform, host: Host | None, contents: Contents | None, may_compile: bool
) -> "tuple[SetupPlan | None, list[Finding], Resolution | None]":
    """Return the plan, its findings and its packages. Without `contents`, the catalogue alone is asked."""
    if contents is None:
        if not request.frameworks:
            engines.require()
            raise InstallError("no package index answers, and only that can tell which framework these packages need")
        return (*make_plan(request, platform, host, platform.python or python_at_hand(request)), None)
    from ongpu.install.together import choose

    # A framework from an earlier setup keeps its release, unless it is named again or stands in the way.
    earlier = {name: version for name, version in contents.frameworks.items() if name not in request.frameworks}
    if earlier:
        pinned = {name: SpecifierSet(f"=={version}") for name, version in earlier.items()}
        with contextlib.suppress(InstallError, InputError):
            keeping = request._replace(frameworks=pinned | request.frameworks)
            if (choice := choose(keeping, platform, host, contents, may_compile)).plan:
                return choice
        request = request._replace(frameworks=request.frameworks | {name: SpecifierSet() for name in earlier})
    return choose(request, platform, host, contents, may_compile)


def _require_hashes(plan: SetupPlan, packages: "Resolution | None") -> None:
    hashed = create.hashes_in(plan.parts.wheels)
    unhashed = [name for name in packages or {} if name not in hashed and name != "pip"]
    if unhashed and "--require-hashes" in plan.parts.wheels:
        hint = "Lock the requirements again, with a hash for every package."
        raise InputError(f"`--require-hashes` is given, and there is no hash for {listed(unhashed, 6)}", hint)
