"""Make a package load the right CUDA libraries in any shell, by loading them just before it is imported."""

import os
from pathlib import Path

import msgspec

from ongpu.catalog.libraries import family, file_name, name_on, stem, suffix
from ongpu.checks.copies import unused_copies, usable_copy
from ongpu.checks.judge import judge
from ongpu.checks.tools import unused_tool_home
from ongpu.child import WORKERS
from ongpu.files import names
from ongpu.formats.errors import DamagedError
from ongpu.model.paths import is_inside
from ongpu.model.snapshot import Build, Copy, Environment, Snapshot
from ongpu.model.versions import numbers
from ongpu.probe.preloads import HOOK, MANIFEST, Manifest
from ongpu.targets import this_machine

# One line, since that is all that a .pth file may run. It imports nothing until one of the names is imported.
_LINE = (
    "import sys; sys.meta_path.insert(0, type('OngpuPreload', (), dict.fromkeys(('find_spec', 'find_module'), "
    "lambda self, name, *rest: __import__('_ongpu_preload').load(name) if name in {names!r} else None))())\n"
)


def stored_path(path: str, site: Path, environment: Environment) -> str:
    """Return a path as the manifest keeps it: one inside the environment is relative, so that it can move along."""
    return os.path.relpath(path, site) if path == environment.prefix or is_inside(path, environment.prefix) else path


def extended_manifest(known: Manifest, site: Path, snapshot: Snapshot, builds: list[str]) -> Manifest:
    """Return the manifest of `site`, with what these builds still miss ahead of what they load already."""
    environment = snapshot.environment
    with_findings = {finding.subject for finding in judge(snapshot).findings}
    imports, tool_homes = dict(known.imports), dict(known.tool_homes)

    def portable(path: str) -> str:
        return stored_path(path, site, environment)

    for build in environment.builds:
        if build.name not in builds or build.name not in with_findings:
            continue
        files = list(map(portable, _load_order(environment, build, list(unused_copies(environment, build).values()))))
        replaced, home = set(map(os.path.basename, files)), unused_tool_home(environment, build)
        for module in build.modules:
            if files:
                earlier = [file for file in known.imports.get(module, []) if os.path.basename(file) not in replaced]
                imports[module] = files + [file for file in earlier if (site / file).exists()]
            if home:
                tool_homes[module] = portable(home)
    return msgspec.structs.replace(known, imports=imports, tool_homes=tool_homes)


def _load_order(environment: Environment, build: Build, copies: list[Copy]) -> list[str]:
    """Return these files and all that they link or open, each after what it needs."""
    order: list[str] = []
    seen: set[str] = set()

    def visit(path: str) -> None:
        folder, name = os.path.split(path)
        if name in seen:
            return
        seen.add(name)
        try:
            with this_machine().system.open_library(path) as library:
                needed = library.needed
        except (OSError, DamagedError):
            return
        for link in [*filter(family, needed), *_opened_elsewhere(environment, build, name)]:
            beside = os.path.join(folder, link)
            if os.path.exists(beside):
                visit(beside)
            elif copy := usable_copy(environment, build, link):
                visit(copy.path)
        order.append(path)
        for part in _opened_parts(folder, name):
            visit(os.path.join(folder, part))

    for copy in copies:
        visit(copy.path)
    return order


def _opened_elsewhere(environment: Environment, build: Build, name: str) -> list[str]:
    """Return the DLLs of other wheels that cuDNN opens by name. On Linux its RUNPATH leads to those."""
    if environment.system != "Windows" or stem(name) != "libcudnn":
        return []
    files = (file_name(key, build.cuda or "") for key in ("cublasLt", "cublas", "nvrtc"))
    return ["zlibwapi.dll", *(name_on(environment.conventions, file) for file in files if file)]


def _opened_parts(folder: str, name: str) -> list[str]:
    """Return the files beside cuDNN or NVRTC that it opens by name, such as libcudnn_ops.so.9."""
    if family(name) not in ("cudnn", "nvrtc"):
        return []
    if name.endswith(".dll"):  # cudnn64_9.dll opens cudnn_ops64_9.dll, and nvrtc64_120_0.dll nvrtc-builtins64_124.dll
        others = [other for other in names(folder) if stem(other).startswith((f"{stem(name)}_", f"{stem(name)}-"))]
        return [other for other in others if "builtins" in other or suffix(other) == suffix(name)]
    parts = []
    for other in names(folder):
        version_length = 2 if "builtins" in other else 1  # libnvrtc-builtins.so.12.4
        is_part = other.startswith((f"{stem(name)}_", f"{stem(name)}-builtins.so"))
        if is_part and len(numbers(suffix(other))) == version_length:
            parts.append(other)
    return parts


def write(folder: Path, manifest: Manifest) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)))
    (folder / "_ongpu_preload.py").write_bytes((WORKERS / "preload.py").read_bytes())
    modules = dict.fromkeys([*manifest.imports, *manifest.tool_homes, *manifest.toolchains])
    (folder / HOOK).write_text(_LINE.format(names=tuple(modules)))
