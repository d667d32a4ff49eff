"""Windows' embedded Python. It runs a .pth file, such as the preloader's, only if its ._pth file has `import site`."""

from pathlib import Path

from ongpu.files import names
from ongpu.model.paths import is_path_file
from ongpu.model.snapshot import Environment

_SITE_IMPORT = b"import site"


def files_without_site(environment: Environment) -> list[Path]:
    """Return the ._pth files that lack the line."""
    if not environment.portable:
        return []
    found = [Path(environment.prefix, name) for name in names(environment.prefix) if is_path_file(name)]
    return [path for path in found if _SITE_IMPORT not in path.read_bytes().splitlines()]


def stage_site_import(environment: Environment, stage: Path) -> None:
    for path in files_without_site(environment):
        lines = [*path.read_bytes().splitlines(), _SITE_IMPORT, b""]
        (stage / path.name).write_bytes(b"\r\n".join(lines))


def warnings(environment: Environment) -> list[str]:
    """Return what the plan must say of that edit."""
    paths = files_without_site(environment)
    return [f"{path.name} gets the line `import site`, so that Python runs .pth files from now on" for path in paths]
