"""Which project a folder or an environment belongs to. Only files are read; no manager is run."""

from collections.abc import Iterator
from pathlib import Path

from ongpu.model.errors import InputError
from ongpu.model.projects import Project
from ongpu.probe.prefixes import prefix_of, python_in, same_folder, sites_in
from ongpu.probe.projects import conda, pixi, poetry, uv
from ongpu.probe.projects.settings import read_toml
from ongpu.targets import Target, this_machine
from ongpu.targets.venv import venv_settings

MANIFESTS = ("pyproject.toml", "pixi.toml", *conda.MANIFESTS)


def projects_in(target: Target, folder: Path) -> list[Project]:
    """Return the projects in one folder, the likeliest first. There are several where managers were changed."""
    if not any(target.is_file(folder / name) for name in MANIFESTS):
        return []
    pyproject = read_toml(target, folder / "pyproject.toml")
    found = (manager.find(target, folder, pyproject) for manager in (pixi, uv, poetry, conda))
    return sorted(filter(None, found), key=lambda project: _doubts(target, project))


def project_at(target: Target, folder: Path) -> Project | None:
    return next(iter(projects_in(target, folder)), None)


def nearest_project(target: Target) -> Project | None:
    """Return the project in or above the working folder."""
    for folder in upwards(target):
        if project := project_at(target, folder):
            return project
        if _has_own_venv(target, folder):
            break
    return None


def venv_above(target: Target) -> Path | None:
    """Return the .venv beside the nearest pyproject.toml that has one, for a project that no manager keeps."""
    return next((folder / ".venv" for folder in upwards(target) if _has_own_venv(target, folder)), None)


def owner_of(prefix: str | Path, target: Target | None = None) -> Project | None:
    """Return the project whose manager keeps this environment, with that as its `prefix`; or None."""
    target = target or this_machine()
    with target.bounded(), target.unnoted():
        real = Path(target.real_path(prefix))
        for folder in dict.fromkeys(_possible_roots(target, Path(target.absolute(prefix)), real)):
            for project in projects_in(target, folder):
                if _only_shares_name(target, project):
                    continue
                if any(same_folder(target, own, real) for own in project.prefixes):
                    others = tuple(own for own in project.prefixes if not same_folder(target, own, real))
                    name = real.name if project.manager == "pixi" else project.environment
                    return project._replace(prefix=Path(target.absolute(prefix)), environment=name, siblings=others)
                if project.manager == "poetry" and not project.prefix and _poetry_borrows(target, project, real):
                    return project._replace(prefix=Path(target.absolute(prefix)))
    return None


def syncing_project(prefix: Path, target: Target | None = None) -> Project | None:
    """Return the project whose manager will sync an environment in this folder to a lock. It need not be made yet."""
    target = target or this_machine()
    if (owner := owner_of(prefix, target)) and owner.lock:
        return owner
    real = Path(target.real_path(prefix))
    with target.bounded(), target.unnoted():
        for folder in dict.fromkeys([*upwards(target, real.parent), *upwards(target)]):
            for project in projects_in(target, folder):
                if real in (Path(target.real_path(place)) for place in _places(target, project, real.name)):
                    return project
    return None


def _places(target: Target, project: Project, name: str) -> list[Path]:
    """Return where a project's manager would take an environment of this name for its own."""
    if project.manager == "uv":
        return [uv.environment_of(target, project.root)]
    if project.manager == "poetry" and poetry.prefers_venv(target, project.root):
        return [project.root / ".venv"]
    return [project.root / ".pixi/envs" / name] if project.manager == "pixi" else []


def not_made(project: Project) -> InputError:
    """Return the error for a project without an environment."""
    return InputError(f"{project.title} has no environment yet", f"Run `{project.install_command}` there.")


def upwards(target: Target, start: Path | None = None) -> Iterator[Path]:
    """Yield a folder and those above it, short of one such as /tmp, where anyone could have left an interpreter."""
    try:
        start = start or Path(target.working_folder())
    except FileNotFoundError:  # it has been deleted
        return
    yield start
    for folder in start.parents:
        status = target.status(folder)
        if not status or status.public:
            return
        yield folder


def _has_own_venv(target: Target, folder: Path) -> bool:
    return target.is_file(folder / "pyproject.toml") and python_in(folder / ".venv", target) is not None


def _doubts(target: Target, project: Project) -> tuple[bool, bool]:
    """Return whether it has no environment, and whether another tool made that."""
    if not project.prefix:
        return True, True
    made_by_uv = "uv" in venv_settings(target, project.prefix)
    return False, made_by_uv != (project.manager == "uv")


def _possible_roots(target: Target, prefix: Path, real: Path) -> Iterator[Path]:
    """Yield where the owner may be: around the environment, where pixi says, here, or where its editables are."""
    yield from upwards(target, prefix.parent)
    yield from upwards(target, real.parent)
    if root := pixi.root_of(target, real):
        yield root
    yield from upwards(target)
    for site in sites_in(target, real):
        for folder in target.pth_folders(site):
            yield from upwards(target, Path(folder))


def _only_shares_name(target: Target, project: Project) -> bool:
    """Return whether the environment that a conda project names was made for something else."""
    if project.manager != "conda" or not project.environment or not project.prefix:
        return False
    return not conda.describes(target, project.manifest, project.prefix)


def _poetry_borrows(target: Target, project: Project, prefix: Path) -> bool:
    """Return whether Poetry installs into this environment for want of its own: it is the one that `python` runs."""
    python = target.which("python") or target.which("python3")
    active = target.variables.get("VIRTUAL_ENV") or (python and prefix_of(Path(python)))
    return bool(active and same_folder(target, active, prefix)) and poetry.has_installed_into(
        target, project.root, prefix
    )
