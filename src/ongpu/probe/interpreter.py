"""Choose the interpreter to examine, and find out where it looks for packages."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal

import msgspec

from ongpu.model.errors import InputError
from ongpu.model.installed import Obstacle
from ongpu.model.projects import AS_ASKED, KernelPython, Project
from ongpu.model.versions import short
from ongpu.probe.bundles import application_in, bundled_python
from ongpu.probe.prefixes import prefix_of, same_folder
from ongpu.probe.prefixes import python_in as python_in
from ongpu.probe.projects import nearest_project, not_made, owner_of, project_at, venv_above
from ongpu.targets import Target, this_machine
from ongpu.targets.base import PythonLayout
from ongpu.targets.paths import basename, dirname
from ongpu.targets.venv import venv_settings

FIRST_ON_PATH = "the first on PATH"
_HINT = "Give --python an interpreter, or the folder of an environment or a project."


class UnansweredError(InputError):
    """The interpreter lies on a dead mount."""

    def __init__(self, python: str, chosen: str, reason: str) -> None:
        super().__init__(reason, "Bring that mount back, or name another environment with --python.")
        self.python, self.chosen = python, chosen


class Interpreter(msgspec.Struct, frozen=True):
    target: Target
    path: Path
    chosen: str
    version: str
    prefix: Path
    paths: list[Path]  # sys.path after .pth files and the user site, without the standard library
    sites: list[Path]  # where its own packages are installed: pure ones, then compiled ones if that differs
    unread: Sequence[Obstacle] = ()  # each may hide a package

    @property
    def managed(self) -> bool:
        """Return whether the system's package manager owns it."""
        marks = (self.prefix / lib / f"python{short(self.version)}/EXTERNALLY-MANAGED" for lib in ("lib", "lib64"))
        return self.kind == "system" and (self.prefix == Path("/usr") or any(map(self.target.exists, marks)))

    @property
    def kind(self) -> Literal["venv", "uv", "conda", "system"]:
        if settings := venv_settings(self.target, self.prefix):
            return "uv" if "uv" in settings else "venv"
        return "conda" if self.target.is_dir(self.prefix / "conda-meta") else "system"


def choose(given: str | Path | None, target: Target | None = None) -> tuple[Path, str]:
    """Return the interpreter to examine, and why that one."""
    target = target or this_machine()
    if isinstance(given, KernelPython):
        return Path(given), given.reason
    if given is not None:
        return _as_asked(target, given)
    with target.unnoted():
        project = nearest_project(target)
    for prefix, reason in _places(target, project):
        with target.noting() as met:
            path = python_in(prefix, target)
        if path:
            return Path(target.absolute(path)), reason + _passed_over(target, project, prefix)
        # Another user's working folder, as after `sudo -u`, is no reason to think that it holds an environment.
        if prefix != ".venv" or target.lexists(prefix) or _dead(met):
            _refuse(prefix, reason, met)
    with target.noting() as met:
        found = target.which("python") or target.which("python3") or target.which("py")
    if found:
        return Path(found), FIRST_ON_PATH + _passed_over(target, project, str(prefix_of(Path(found))))
    _refuse("python", FIRST_ON_PATH, met)
    if project:
        raise not_made(project)
    raise InputError("there is no `python` on PATH", _HINT)


def _places(target: Target, project: Project | None) -> Iterator[tuple[str, str]]:
    """Yield the environments that may be meant, the likeliest first, each with the reason.

    An activated one is what `python` runs, so it comes before the project's. Not so conda's base, which is active in
    every shell whether or not it is wanted.
    """
    local = (".venv", ".venv in this folder")
    own = [(str(project.prefix), project.environment_title)] if project and project.prefix else []
    conda = [(prefix, "the active conda environment")] if (prefix := target.variables.get("CONDA_PREFIX")) else []
    if active := target.variables.get("VIRTUAL_ENV"):
        yield active, "the active virtual environment"
    with target.unnoted():
        bundled = bundled_python(target, Path(target.working_folder()))
    if not (own or bundled) or target.variables.get("CONDA_DEFAULT_ENV") != "base":
        yield from conda
    if bundled and not python_in(".venv", target):
        yield str(bundled[0]), bundled[1]
    if project and not _comes_before_local(target, project):
        yield local
    yield from own
    yield from conda
    yield local
    with target.unnoted():
        above = venv_above(target)
    if above:
        yield str(above), f".venv of the project in {above.parent}"


def _comes_before_local(target: Target, project: Project) -> bool:
    """Return whether the project's environment is likelier to be meant than a .venv in the working folder."""
    if project.prefix and same_folder(target, project.prefix, ".venv"):
        return True
    return project.manager != "conda" and same_folder(target, project.root, ".")


def _passed_over(target: Target, project: Project | None, prefix: str) -> str:
    """Return words to add to the reason if the project or the folder here has another environment than `prefix`."""
    with target.unnoted():
        if not project:
            # It is not taken unasked: an image often holds one that was copied in with the sources.
            is_other = python_in("venv", target) and not same_folder(target, "venv", prefix)
            return "; this folder has its own: --python venv" if is_other else ""
        if project.prefix and same_folder(target, project.prefix, prefix):
            return ""
        if project.prefix and python_in(project.prefix, target):
            return f"; {project.title} has its own: --python {project.root}"
        if owner_of(prefix, target):
            return ""
    return f"; {project.title} has no environment yet: run `{project.install_command}`"


def _as_asked(target: Target, given: str | Path) -> tuple[Path, str]:
    text, reason = target.expand_user(given), AS_ASKED
    found: str | Path | None = text
    with target.noting() as met:
        if target.is_dir(text):
            found = python_in(text, target)
            if not found and not met:
                found, reason = _of_project(target, Path(target.real_path(text)))
        elif basename(text) == text:
            found = target.which(text)
    if not found:
        _refuse(text, AS_ASKED, met)
        raise InputError(f"no Python interpreter found at `{given}`", _HINT)
    return Path(target.absolute(found)), reason


def _of_project(target: Target, folder: Path) -> tuple[Path | None, str]:
    """Return the interpreter of the project or the bundle in this folder, if it is one, and the reason."""
    with target.unnoted():
        project, bundled = project_at(target, folder), bundled_python(target, folder)
    if bundled and not python_in(folder / ".venv", target):
        return python_in(bundled[0], target), f"{AS_ASKED}: {bundled[1]}"
    if project and project.prefix:
        with target.noting() as met:
            python = python_in(project.prefix, target)
        if python:
            return python, f"{AS_ASKED}: {project.environment_title}"
        _refuse(project.prefix, AS_ASKED, met)
    python = python_in(folder / ".venv", target) or python_in(folder / "venv", target)
    if project and not python:
        raise not_made(project)
    return python, AS_ASKED


def probe_interpreter(
    given: str | Path | None, target: Target | None = None, meanwhile: Callable[[], None] | None = None
) -> Interpreter:
    """Return the interpreter to examine. `meanwhile` is work to do while it starts, if it has to be started."""
    target = target or this_machine()
    with target.bounded():
        with target.noting() as met:
            path, chosen = choose(given, target)
        unread = _dead(met)  # on PATH, before the one that was found
        layout = _layout(target, path, chosen, meanwhile)
        prefix = Path(layout.prefix)
        with target.noting() as met:
            for entry in target.entries_of("PYTHONPATH"):
                target.answers(entry)
            paths = _distinct(target, prefix, list(filter(target.is_dir, layout.paths)))
            # A bundle has its application's own folder on the path, with models and plug-ins that are no packages.
            paths = [path for path in paths if path.name == "site-packages" or not application_in(target, path)]
            for folder in layout.sites:  # Python passes over one that it cannot reach
                target.exists(folder)
        own = [folder for folder in (*layout.sites, *layout.paths) if _is_own_site(Path(folder), prefix)]
        sites = sorted(_distinct(target, prefix, own), key=lambda site: site.parent.parent != prefix / "lib")
    return Interpreter(target, Path(layout.executable), chosen, layout.version, prefix, paths, sites, unread + met)


def _layout(target: Target, python: Path, chosen: str, meanwhile: Callable[[], None] | None) -> PythonLayout:
    """Return the interpreter's layout, or raise an error that says what is in the way."""
    with target.noting() as met:
        exists = target.exists(python)
        target.answers(python.parent.parent)
        target.answers(dirname(target.real_path(python)))
    _refuse(python, chosen, met)
    if not exists and target.link_target(python):
        hint = "The Python that this environment was made from is gone; make the environment again."
        raise InputError(f"`{python}` is a broken link to `{target.real_path(python)}`", hint)
    with target.noting() as met:
        try:
            return target.python_layout(python, meanwhile)
        except TimeoutError as error:
            _refuse(python, chosen, _dead(met))
            raise InputError(str(error), _HINT) from None
        except InputError as error:
            raise InputError(str(error), _HINT) from None


def _is_own_site(folder: Path, prefix: Path) -> bool:
    """Return whether a folder is PREFIX/lib*/python*/site-packages, PREFIX/Lib/site-packages, or Debian's for pip."""
    if folder.name == "dist-packages":
        return folder.parent.parent == prefix / "local/lib"
    in_lib = folder.parent.name.lower() == "lib" and folder.parent.parent == prefix
    return folder.name == "site-packages" and (in_lib or folder.parent.parent.parent == prefix)


def _distinct(target: Target, prefix: Path, folders: list[str]) -> list[Path]:
    """Return each folder once, and without the links inside the prefix.

    lib64 is often a link to lib. Every package would appear twice, and not where its installer put it.
    """
    real_prefix = target.real_path(prefix)
    by_real_path: dict[Path, Path] = {}
    for folder in map(Path, folders):
        real = Path(target.real_path(folder))
        inside = folder.is_relative_to(prefix) and real.is_relative_to(real_prefix)
        by_real_path.setdefault(real, prefix / real.relative_to(real_prefix) if inside else folder)
    return list(by_real_path.values())


def _dead(obstacles: list[Obstacle]) -> list[Obstacle]:
    return [obstacle for obstacle in obstacles if obstacle.dead]


def _refuse(python: str | Path, chosen: str, obstacles: list[Obstacle]) -> None:
    """Raise if something stood in the way of an interpreter, which is then not known to be absent."""
    if dead := _dead(obstacles):
        raise UnansweredError(str(python), chosen, dead[0]._replace(path=str(python)).reason)
    if obstacles:
        raise InputError(f"cannot examine `{python}`: {obstacles[0].reason}", "Run ongpu as a user who may read it.")
