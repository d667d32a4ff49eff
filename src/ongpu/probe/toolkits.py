"""Every NVIDIA library and compiler on this machine, whether or not anything finds it."""

import re
from collections.abc import Iterator
from pathlib import Path

from ongpu.catalog.libraries import family, suffix, wheel_stem
from ongpu.frameworks import KNOWN
from ongpu.frameworks.base import Site, wheel_floors
from ongpu.model.installed import Obstacle
from ongpu.model.snapshot import OWN_FOLDER, Copy, CopyPlace, Tool, ToolPlace
from ongpu.model.versions import numbers, older
from ongpu.targets.paths import basename, join

_TOOLS = {"nvcc": "bin/nvcc{}", "ptxas": "bin/ptxas{}", "libdevice": "nvvm/libdevice/libdevice.10.bc"}
_XLA_HOME = re.compile(r"""--xla_gpu_cuda_data_dir=(?:"([^"]*)"|'([^']*)'|(\S+))""")


class Inventory:
    def __init__(self, site: Site) -> None:
        target = site.target
        self._site, self._target = site, target
        with target.noting() as met:
            self._wheels = [path / "nvidia" / name for path in site.paths for name in target.names(path / "nvidia")]
            folders = [folder for wheel in self._wheels for folder in target.system.wheel_folders(wheel)]
            self.wheel_folders = [str(folder) for folder in folders if target.is_dir(folder)]
        self.unread_wheels = met
        self._owners = {
            str(found.location / name): found
            for found in reversed(site.distributions)
            if found.name.startswith("nvidia-")
            for name, file in found.files.items()
            if self._has_size(found.location / name, file.size)  # another wheel may have overwritten it
        }
        self._floors = [floor for found in site.distributions for floor in wheel_floors(found).items()]

    def is_as_required(self, path: str) -> bool:
        """Return whether a file is a wheel's, at a version that everything installed accepts."""
        owner = self._owners.get(path)
        if not owner:
            return False
        stem = wheel_stem(owner.name)
        return not any(name == stem and older(owner.version, floor) for name, floor in self._floors)

    def version_of(self, path: str) -> str | None:
        """Return a library's version: its wheel's, else that in the file itself, a header, or a wheel elsewhere."""
        if path in self._owners:
            return self._owners[path].version
        real = Path(self._target.real_path(path))
        stated = self._target.system.stated_version(str(real))
        return stated or self._version_in_header(real) or self._version_of_other_wheel(real)

    def copies(self) -> list[Copy]:
        target, found = self._target, dict[tuple[str, str], Copy]()
        for path, place in self._library_files():
            name = basename(path)
            # A name with three numbers is the file behind a link; nothing asks for it by that name.
            if family(name) and len(numbers(suffix(name))) in (1, 2) and target.is_file(path):
                found.setdefault((name, target.real_path(path)), Copy(name, path, place, self.version_of(path)))
        return list(found.values())

    def tools(self) -> tuple[list[Tool], list[Obstacle]]:
        """Return the tools, and what may hide others in the places where frameworks look for them."""
        target = self._target
        with target.noting() as unread:
            found = [Tool(name, path, "PATH") for name in ("nvcc", "ptxas") if (path := target.which(name))]
        unread += self.unread_wheels
        homes: list[tuple[Path, ToolPlace]] = []
        homes += [(Path(target.real_path(tool.path)).parent.parent, "toolkit") for tool in found]
        homes += [(wheel, "wheel") for wheel in self._wheels]
        homes.append((self._site.prefix, "environment"))
        homes += [(home, "variable") for home in self.flagged_homes()]
        for home, place in [*homes, *self._toolkits()]:
            paths = {name: str(home / file.format(target.system.program_suffix)) for name, file in _TOOLS.items()}
            with target.noting() as met:
                found += [Tool(name, path, place) for name, path in paths.items() if target.is_file(path)]
            if place != "toolkit":
                unread += met
        return list(dict.fromkeys(found)), unread

    def flagged_homes(self) -> list[Path]:
        """Return the toolkits that the user has named to XLA."""
        values = _XLA_HOME.findall(self._target.variables.get("XLA_FLAGS", ""))
        return [Path("".join(value)) for value in values]

    def _has_size(self, path: Path, size: int | None) -> bool:
        found = self._target.size(path)
        return found is not None and size in (None, found)

    def _version_in_header(self, library: Path) -> str | None:
        if family(library.name) != "cudnn":
            return None
        include = library.parent.parent / "include"
        header = self._target.read(include / "cudnn_version.h") or self._target.read(include / "cudnn.h")
        parts = re.findall(r"#define CUDNN_(?:MAJOR|MINOR|PATCHLEVEL) +(\d+)", header)
        return ".".join(parts) if len(parts) == 3 and parts[0] == suffix(library.name) else None

    def _version_of_other_wheel(self, library: Path) -> str | None:
        """Return the version of SITE/nvidia/NAME/lib/FILE, where SITE is another environment's."""
        if len(library.parents) < 4 or library.parents[2].name != "nvidia":
            return None
        site, entry = library.parents[3], f"nvidia/{library.parents[1].name}/lib/{library.name},"
        for name in self._target.names(site):
            if name.startswith("nvidia_") and entry in self._target.read(site / name / "RECORD"):
                return name.removesuffix(".dist-info").partition("-")[2]
        return None

    def _library_files(self) -> Iterator[tuple[str, CopyPlace]]:
        target = self._target
        for folder, place in self._library_folders():
            yield from ((join(folder, name), place) for name in target.names(folder))
        yield from ((path, "system") for path in target.system.registered_libraries())
        for home, _ in self._toolkits():
            if not target.answers(home):  # so that a report names the toolkit, and not each of its folders
                continue
            for folder in target.system.toolkit_folders(home):
                yield from ((join(folder, name), "toolkit") for name in target.names(folder))

    def _library_folders(self) -> Iterator[tuple[str | Path, CopyPlace]]:
        """Yield the folders of the environment and of the user's library path."""
        prefix, system = self._site.prefix, self._target.system
        in_prefix = system.conventions.conda_library_folder
        yield from ((folder, "wheel") for folder in self.wheel_folders)
        yield from ((folder, system.conventions.library_path) for folder in system.library_folders())
        for name in self._target.names(prefix / OWN_FOLDER):
            yield prefix / OWN_FOLDER / name / in_prefix, "environment"
            wheels = prefix / OWN_FOLDER / name / "nvidia"
            for wheel in self._target.names(wheels):
                yield from ((folder, "environment") for folder in system.wheel_folders(wheels / wheel))
        if prefix != Path("/usr"):
            yield prefix / in_prefix, "environment"
        bundled = [folder for framework in KNOWN.values() for folder in framework.library_folders]
        yield from ((path / folder, "environment") for path in self._site.paths for folder in bundled)

    def _toolkits(self) -> list[tuple[Path, ToolPlace]]:
        named = filter(None, map(self._target.variables.get, ("CUDA_HOME", "CUDA_PATH")))
        homes: list[tuple[Path, ToolPlace]] = [(Path(home), "variable") for home in named]
        for home in self._target.system.toolkit_homes():
            homes.append((home.path, "default" if home.is_default else "toolkit"))
        return homes
