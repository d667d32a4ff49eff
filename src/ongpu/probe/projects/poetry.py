"""Poetry's projects. The rules are those of its `EnvManager` and `Config`."""

import re
from pathlib import Path

from ongpu.model.names import required_name
from ongpu.model.origins import read_origin
from ongpu.model.projects import Project
from ongpu.model.versions import numbers
from ongpu.probe.prefixes import if_made, same_folder
from ongpu.probe.projects.contents import metadata_in
from ongpu.probe.projects.settings import Settings, read_toml, strings, table, user_folder
from ongpu.targets import Target
from ongpu.targets.paths import basename


def find(target: Target, folder: Path, pyproject: Settings) -> Project | None:
    """Return the project in this folder."""
    locked = target.is_file(folder / "poetry.lock") and target.is_file(folder / "pyproject.toml")
    if not locked and not table(pyproject, "tool", "poetry"):
        return None
    project = Project("poetry", folder / "pyproject.toml", folder / "poetry.lock", None)
    if prefers_venv(target, folder) and target.is_dir(folder / ".venv"):
        return project._replace(prefix=if_made(target, folder / ".venv"))
    name = table(pyproject, "project").get("name") or table(pyproject, "tool", "poetry").get("name")
    prefixes = _kept_apart(target, folder, str(name or "non-package-mode"))
    return project._replace(prefix=next(iter(prefixes), None), siblings=tuple(prefixes[1:]))


def environments_folder(target: Target, root: Path | None = None) -> Path:
    """Return where Poetry keeps the environments that are not inside their projects."""
    usual = "~/Library/Caches" if target.info().name == "Darwin" else "~/.cache"
    cache = _setting(target, root, "cache-dir", user_folder(target, "XDG_CACHE_HOME", usual) / "pypoetry")
    path = str(_setting(target, root, "virtualenvs.path", "{cache-dir}/virtualenvs"))
    return (root or Path()) / target.expand_user(path.replace("{cache-dir}", str(cache)))


def prefers_venv(target: Target, root: Path) -> bool:
    """Return whether Poetry takes a .venv in the project for its environment."""
    return str(_setting(target, root, "virtualenvs.in-project", "true")).lower() in ("true", "1")


def has_installed_into(target: Target, root: Path, prefix: Path) -> bool:
    """Return whether Poetry installed this project there, as it does in an active environment that it did not make.

    The evidence is the project's own distribution, or else that Poetry's packages there are those of its lock.
    """
    present = metadata_in(target, prefix)
    from_poetry = [one for one in present if target.read(one.path / "INSTALLER").lower().startswith("poetry")]
    if not from_poetry:
        return False
    if any(_is_installed_from(target, one.path, root) for one in from_poetry):
        return True
    entries = read_toml(target, root / "poetry.lock").get("package")
    locked = {
        (required_name(str(entry.get("name"))), str(entry.get("version")))
        for entry in (entries if isinstance(entries, list) else [])
        if isinstance(entry, dict)
    }
    required = _always_required(read_toml(target, root / "pyproject.toml"))
    return required <= {one.name for one in present} and all((one.name, one.version) in locked for one in from_poetry)


def _is_installed_from(target: Target, metadata: Path, root: Path) -> bool:
    origin = read_origin(target.read(metadata / "direct_url.json"))
    return bool(origin and origin.path and same_folder(target, origin.path, root))


def _always_required(pyproject: Settings) -> set[str]:
    """Return the dependencies that every install of the project has, whatever its machine, groups and extras."""
    lines = [line for line in strings(table(pyproject, "project").get("dependencies")) if ";" not in line]
    own = table(pyproject, "tool", "poetry", "dependencies")
    lines += [name for name, value in own.items() if isinstance(value, str) and name != "python"]
    return set(map(required_name, lines))


def _kept_apart(target: Target, root: Path, name: str) -> list[Path]:
    """Return the project's environments, one for each Python. The one that Poetry would use comes first."""
    folder, stem = environments_folder(target, root), _environment_stem(name, target.real_path(root))
    versions = [entry.removeprefix(f"{stem}-py") for entry in target.names(folder) if entry.startswith(f"{stem}-py")]
    preferred = table(read_toml(target, folder / "envs.toml"), stem).get("minor")  # by `poetry env use`
    if not preferred and len(versions) > 1 and (python := target.which("python") or target.which("python3")):
        preferred = basename(target.real_path(python)).removeprefix("python")
    versions.sort(key=lambda version: (version == preferred, numbers(version)), reverse=True)
    return [prefix for version in versions if (prefix := if_made(target, folder / f"{stem}-py{version}"))]


def _environment_stem(name: str, root: str) -> str:
    import base64
    import hashlib

    digest = base64.urlsafe_b64encode(hashlib.sha256(root.encode(errors="surrogateescape")).digest()).decode()
    normalised = re.sub(r"[-_.]+", "-", name).lower()
    safe = re.sub(r'[ $`!*@"\\\r\n\t]', "_", normalised)
    return f"{safe[:42]}-{digest[:8]}"


def _setting(target: Target, root: Path | None, key: str, default: object) -> object:
    """Return a setting from its variable, else the project's poetry.toml, else the user's configuration."""
    variable = "POETRY_" + re.sub(r"[.-]", "_", key).upper()
    if variable in target.variables:
        return target.variables[variable]
    usual = "~/Library/Application Support" if target.info().name == "Darwin" else "~/.config"
    own = user_folder(target, "POETRY_CONFIG_DIR", str(user_folder(target, "XDG_CONFIG_HOME", usual) / "pypoetry"))
    files = [root / "poetry.toml", own / "config.toml"] if root else [own / "config.toml"]
    *tables, last = key.split(".")
    values = (table(read_toml(target, file), *tables).get(last) for file in files)
    return next((value for value in values if value is not None), default)
