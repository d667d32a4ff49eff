"""The back end that spells a step of a plan as commands for the user's own installer and shell."""

from collections.abc import Sequence

from ongpu.catalog.libraries import FAMILIES, family, wheel_home, wheel_stem
from ongpu.checks.copies import missing_links, unused_copies
from ongpu.checks.tools import tool_wheel, unused_tool_home
from ongpu.frameworks import KNOWN
from ongpu.install.indexes import binary_only, exact
from ongpu.install.planner import Change, Step, needs_its_framework
from ongpu.model import paths
from ongpu.model.actions import Action, InstallDriver, Manual
from ongpu.model.findings import Remedy
from ongpu.model.names import required_name
from ongpu.model.shells import shell_of
from ongpu.model.snapshot import BY_RUNPATH, SYSTEM_LIBRARIES, Build, Driver, Environment, Snapshot
from ongpu.model.versions import older
from ongpu.model.words import listed

# The loader takes a library by these routes only after it has looked on LD_LIBRARY_PATH.
_YIELDING_ROUTES = ("LD_LIBRARY_PATH", "PATH", BY_RUNPATH, SYSTEM_LIBRARIES)
CONDA_FORGE = ("--override-channels", "-c", "conda-forge")


def spell(step: Step, snapshot: Snapshot, actions: list[Action], earlier: Sequence[Step] = ()) -> Remedy:
    """Return the step as text and commands. Those of a finding's `actions` that need a person are named too.

    A new library path keeps the folders of the `earlier` steps, whose commands the user may have run just before.
    """
    environment, change = snapshot.environment, step.change
    shell, what = shell_of(environment), step.what + step.where
    text = f"{step.verb.capitalize()} {what}."
    if change.parts.manual:
        text += f" First: {'. '.join(change.parts.manual)}."
    kept = _kept_builds(environment, change)
    if any(_outranks_the_path(environment, build) for build in kept):
        text = f"Only `ongpu fix` can {step.verb} {what}: no variable gets ahead of the copy that it loads now."
        return Remedy(text + alternatives(actions), actions=actions)
    commands = _wheel_commands(environment, change) + _private_commands(environment, change)
    if commands and environment.synced_by:
        text += f" Pin that in the project too, or {environment.synced_by}'s next sync undoes it."
    commands += _conda_commands(environment, change) + _compile_commands(snapshot, change)
    for build in kept:
        for link, copy in missing_links(environment, build).items():
            commands += shell.run("ln", "-sf", copy.path, link)
    folders = _library_folders(environment, change)
    if folders and environment.system == "Windows":
        if not all(_searches_path(environment, name) for name in change.make_findable):
            text = f"Only `ongpu fix` can {step.verb} {what}: it does not look for its DLLs on PATH."
            return Remedy(text + alternatives(actions), actions=actions)
        commands.append(_prompt_with_path(folders))
        text += (
            " The last command opens a prompt with the DLLs' folders on PATH. Start Python there,"
            " or put them on PATH yourself."
        )
    elif folders:
        added = [folder for one in (step, *earlier) for folder in _library_folders(environment, one.change)]
        present = snapshot.host.variables.get("LD_LIBRARY_PATH", "").split(":")
        path = ":".join(filter(None, dict.fromkeys([*added, *present])))
        commands += shell.set_variable("LD_LIBRARY_PATH", path)
        text += f" Add {listed(folders)} to LD_LIBRARY_PATH{shell.for_each_start}."
    if home := _tool_home(environment, change, kept):
        commands += shell.set_variable("XLA_FLAGS", f"--xla_gpu_cuda_data_dir={home}")
        text += f" Set XLA_FLAGS{shell.for_each_start}."
    return Remedy(text + alternatives(actions), commands, actions=actions)


def _kept_builds(environment: Environment, change: Change) -> list[Build]:
    """Return the builds that stay installed, and must be made to find their libraries."""
    builds = [build for name in change.make_findable if (build := environment.build(name))]
    return [build for build in builds if build.distribution not in change.remove]


def _searches_path(environment: Environment, build: str) -> bool:
    """Return whether a build on Windows finds DLLs on PATH. From 3.8, Python does not look there for its modules."""
    return older(environment.version, "3.8") or (build in KNOWN and KNOWN[build].packaging.searches_path)


def _prompt_with_path(folders: list[str]) -> list[str]:
    """Return a command that PowerShell and cmd both take. They have no common way to set a variable."""
    # A shared snapshot has `~` for the home folder.
    spelled = ["%USERPROFILE%" + folder[1:] if folder.startswith("~") else folder for folder in folders]
    return ["cmd", "/k", "set", f"PATH={';'.join(spelled)};%PATH%"]


def alternatives(actions: list[Action]) -> str:
    """Return a sentence for each other way out that needs a person."""
    ways = [action.text for action in actions if isinstance(action, Manual)]
    ways += [
        f"Keep this build, and install {action.description}." for action in actions if isinstance(action, InstallDriver)
    ]
    return "".join(f" Or: {way}" for way in ways)


def _compile_commands(snapshot: Snapshot, change: Change) -> list[list[str]]:
    environment, commands = snapshot.environment, []
    for build in (build for build in environment.builds if build.name in change.compile):
        options = ["--force-reinstall", "--no-deps", f"--no-binary={build.distribution}"]
        if needs_its_framework(environment, build):
            options.append("--no-build-isolation")
        command = ["ongpu", "build", "--python", environment.python, *assumption_options(snapshot.driver)]
        commands += shell_of(environment).run(*command, "--", "pip", "install", *options, change.compile[build.name])
    return commands


def assumption_options(driver: Driver) -> list[str]:
    """Return the --gpu and --driver that give another command the same assumed machine."""
    if not driver.assumed:
        return []
    options = [word for card in driver.cards for word in ("--gpu", card.capability or card.name)]
    return [*options, "--driver", driver.version] if driver.version else options


def _wheel_commands(environment: Environment, change: Change) -> list[list[str]]:
    installed = {f"{package.name}=={package.version}": package.name for package in environment.packages}
    shell, wheels, commands = shell_of(environment), change.parts.wheels, []
    same_again = [installed.get(line) for line in wheels] == change.remove
    if wheels and same_again:
        return shell.pip("install", "--force-reinstall", "--no-deps", *exact(wheels))
    if change.remove:
        overwritten = _libraries_only_for(environment, change.of_old_cuda)
        confirmed = ["-y"] if environment.has_pip else []
        commands += shell.pip("uninstall", *confirmed, *change.remove, *overwritten)
    if wheels:
        options = []
        if index := change.parts.index:
            options += [word for name in index.packages(wheels) for word in ("--find-links", index.page(name))]
        if names := binary_only(environment.version):
            options.append(f"--only-binary={','.join(names)}")
        staying = [line for line in wheels if line in installed and installed[line] not in change.remove]
        new = exact([line for line in wheels if line not in staying])
        commands += shell.pip("install", *new, *staying, *options)
    return commands


def _libraries_only_for(environment: Environment, distributions: list[str]) -> list[str]:
    """Return NVIDIA's wheels that these distributions require, and that no other GPU package requires or loads."""
    own, others = set[str](), set[str | None]()
    for package in environment.packages:
        if package.name in distributions:
            own.update(map(required_name, package.requires))
        elif not wheel_stem(package.name):
            others.update(wheel_stem(required_name(line)) for line in package.requires)
    for build in environment.builds:
        if build.distribution not in distributions:
            others.update(FAMILIES[key].wheel for library in build.libraries if (key := family(library.name)))
    return sorted(name for name in own if wheel_stem(name) and wheel_stem(name) not in others)


def _private_commands(environment: Environment, change: Change) -> list[list[str]]:
    shell, commands = shell_of(environment), []
    for folder, line in change.private.items():
        commands += shell.pip("install", "--no-deps", "--target", paths.join(environment.prefix, folder), line)
    return commands


def _conda_commands(environment: Environment, change: Change) -> list[list[str]]:
    if not change.parts.conda:
        return []
    verb = "install" if environment.kind == "conda" else "create"
    prefix = _toolkit_prefix(environment)
    return shell_of(environment).run("conda", verb, "-y", "-p", prefix, *CONDA_FORGE, *change.parts.conda)


def _toolkit_prefix(environment: Environment) -> str:
    return environment.prefix if environment.kind == "conda" else paths.join(environment.prefix, "cuda")


def _library_folders(environment: Environment, change: Change) -> list[str]:
    """Return the folders that must go on the library path once the packages are installed."""
    folders, system, kept = [], environment.conventions, _kept_builds(environment, change)
    if change.parts.conda:
        folder = paths.join(_toolkit_prefix(environment), system.conda_library_folder)
        # conda's Python has its own lib folder searched, for the binaries that let it.
        if not any(folder in binary.searched for build in kept for binary in build.binaries):
            folders.append(folder)
    if not change.finds_wheels:
        folders += [paths.join(environment.site_folders[-1], folder) for folder in change.parts.library_folders]
    for folder, line in change.private.items():
        home = wheel_home(wheel_stem(required_name(line)) or "")
        folders.append(paths.join(environment.prefix, folder, home, system.library_folder))
    for build in kept:
        folders += [paths.dirname(copy.path) for copy in unused_copies(environment, build).values()]
    return list(dict.fromkeys(folders))


def _tool_home(environment: Environment, change: Change, kept: list[Build]) -> str | None:
    """Return the folder with libdevice that a build must be told of, once the packages are installed."""
    for build in kept:
        if build.tool_homes is not None and tool_wheel(build, "libdevice") in change.parts.wheels:
            return f"{environment.site_folders[-1]}/nvidia/cuda_nvcc"
        if home := unused_tool_home(environment, build):
            return home
    return None


def _outranks_the_path(environment: Environment, build: Build) -> bool:
    """Return whether the build loads a wrong library by a route that comes before LD_LIBRARY_PATH."""
    unused = unused_copies(environment, build)
    return any(
        library.name in unused and library.path and library.route not in _YIELDING_ROUTES for library in build.libraries
    )
