"""Take a snapshot of a container image, as it would be on a machine with NVIDIA's container runtime."""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from ongpu.catalog.libraries import suffix
from ongpu.formats.oci import PROCESSORS, StoredImage
from ongpu.model.errors import InputError
from ongpu.model.projects import AS_ASKED
from ongpu.model.snapshot import VERSION, DriverCopy, DriverPlace, Environment, Image, Snapshot
from ongpu.model.words import listed
from ongpu.probe.discovery import environments_under, find_environments
from ongpu.probe.environment import probe_environment
from ongpu.probe.host import probe_host
from ongpu.targets import Target
from ongpu.targets.paths import basename, dirname, join

ON_PATH = "the first on the image's PATH"
_COMPAT = "/usr/local/cuda/compat"
_SMALLEST_DRIVER = 1 << 20  # the real libraries have megabytes, and NVIDIA's stubs some 60 KB
_SYSTEMS_OWN = ("bin", "boot", "dev", "etc", "lib", "lib32", "lib64", "libx32", "proc", "run", "sbin", "sys", "usr")
_MOST_TRIED = 8  # environments, where none is on PATH


def image_snapshot(
    target: Target, stored: StoredImage | None, name: str, python: str | None, machine: Snapshot
) -> Snapshot:
    """`machine` has the driver to judge for, and the host if that is this one."""
    host, pythons = probe_host(target), _interpreters(target)
    processor = stored.platform.partition("/")[2] if stored else ""
    host = replace(host, machine=PROCESSORS.get(processor, processor) or host.machine, container=True, pci=None)
    environment = _environment(target, python, pythons)
    is_checked = target.variables.get("NVIDIA_DISABLE_REQUIRE", "").lower() not in ("1", "t", "true")
    image = Image(
        name=name,
        has_variables=stored is not None,
        musl=not host.glibc and any(file.startswith("ld-musl-") for file in target.names("/lib")),
        pythons=pythons,
        requirements={key: text for key, text in target.variables.items() if is_checked and _is_requirement(key)},
        driver_copies=[copy for name in target.system.driver_libraries for copy in _copies(target, name, host.machine)],
        machine=None if machine.driver.assumed else machine.host,
    )
    return Snapshot(VERSION, host, machine.driver, replace(environment, image=image))


def _is_requirement(variable: str) -> bool:
    return variable.startswith("NVIDIA_REQUIRE_") and not variable.startswith("NVIDIA_REQUIRE_JETPACK")


def _interpreters(target: Target) -> list[str]:
    tops = [name for name, is_folder in target.children("/").items() if is_folder and name not in _SYSTEMS_OWN]
    folders = [Path("/", name) for name in sorted(tops)] + [Path("/usr/local"), Path("/usr/src")]
    found = [
        *find_environments(target),
        *(python for folder in folders for python in environments_under(target, folder)),
    ]
    # conda's cache holds a Python of each version that it has installed.
    by_folder = {target.real_path(path.parent): str(path) for path in found if "pkgs" not in path.parts}
    return sorted(by_folder.values())


def _environment(target: Target, python: str | None, pythons: list[str]) -> Environment:
    if python is not None:
        try:
            return _examined(target, python, AS_ASKED)
        except InputError as error:
            hint = f"--python is a path inside the image, which has {listed(pythons, 6) or 'no Python'}."
            raise InputError(str(error), hint) from None
    if first := _on_path(target):
        return _examined(target, first, ON_PATH)
    # Such an image activates its environment as it starts, or names the interpreter in its command.
    examined = []
    for candidate in pythons[:_MOST_TRIED]:
        try:
            examined.append(_examined(target, candidate, "found in the image; none is on its PATH"))
        except InputError:  # such as a .venv that was copied in with the sources, without its Python
            continue
        if examined[-1].builds:
            return examined[-1]
    return examined[0] if examined else Environment("", "")


def _examined(target: Target, python: str, reason: str) -> Environment:
    return replace(probe_environment(python, target), chosen=reason)


def _on_path(target: Target) -> str | None:
    found = target.which("python") or target.which("python3")
    if found and basename(dirname(found)) == "shims":  # pyenv's script, which starts the version that is selected
        home = dirname(dirname(found))
        selected = re.split(r"[\s:]", target.variables.get("PYENV_VERSION") or target.read(join(home, "version")))[0]
        versions = [name for name in target.names(join(home, "versions")) if f"{name}.".startswith(f"{selected}.")]
        return join(home, "versions", versions[-1], "bin/python") if versions else None
    return found


def _copies(target: Target, name: str, processor: str) -> Iterator[DriverCopy]:
    """Yield each copy of one of the driver's libraries that may come before the one which the runtime mounts."""
    mounted = [target.real_path(folder) for folder in (f"/usr/lib/{processor}-linux-gnu", "/usr/lib64")]
    places: dict[str, DriverPlace] = {}
    for folder in target.system.library_folders():
        if target.real_path(folder) in mounted and target.is_dir(folder):
            break
        if target.is_file(join(folder, name)):
            places[join(folder, name)] = "LD_LIBRARY_PATH"
            break
    for path in (join(folder, name) for folder in mounted):
        # ldconfig, which the runtime runs, moves a link to the newest library, and leaves a plain file as it is.
        places.setdefault(path, "link" if target.link_target(path) else "file")
    for path in target.system.registered_libraries():
        if basename(path) == name:
            places.setdefault(path, "ld.so.conf")
    # The runtime puts this folder first where its driver is the newer one.
    compat = [file for file in target.names(_COMPAT) if re.fullmatch(rf"{re.escape(name[:-1])}\d+\.[\d.]+", file)]
    places |= {join(_COMPAT, file): "compat" for file in compat[-1:]}
    seen = set()
    for path, place in places.items():
        real, size = target.real_path(path), target.size(path)
        if size is None or real in seen:
            continue
        seen.add(real)
        version = re.fullmatch(r"\d{3,4}(\.\d{1,4}){1,2}", suffix(basename(real)))
        is_stub = "stubs" in Path(real).parts or not size or (not version and size < _SMALLEST_DRIVER)
        yield DriverCopy(name, path, place, version[0] if version else None, is_stub, "/compat" in real)
