"""Where Numba finds the parts of the CUDA toolkit. It follows cuda_paths.py of numba and of numba-cuda."""

import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from ongpu.catalog.libraries import family, newest_cuda
from ongpu.frameworks.base import Site
from ongpu.model.systems import LINUX, WINDOWS
from ongpu.model.versions import short

_LIBDEVICE = "libdevice*.bc"
_DEBIAN_LIBDEVICE = "usr/lib/nvidia-cuda-toolkit/libdevice"
_CU12_FOLDERS = ("cuda_nvcc", "cuda_nvrtc", "cuda_runtime", "nvjitlink")
_WHEELS = {
    "nvvm": ("nvidia-cuda-nvcc-cu12", "nvidia-cuda-nvcc-cu11", "nvidia-nvvm"),
    "nvJitLink": ("nvidia-nvjitlink-cu12", "nvidia-nvjitlink"),
}
_CONDA_RECORD = re.compile(r"(?:cuda-nvvm-impl|cuda-nvvm|cuda-nvcc-impl|cuda-nvcc|cudatoolkit)-(\d+\.\d+)\..*")
_BUILTINS = re.compile(r"nvrtc-builtins64_(\d+)(\d)\.dll")


class ToolkitLayout(msgspec.Struct, frozen=True):
    """Where one system has the toolkit's libraries."""

    files: tuple[str, ...]  # the patterns for a library's name
    folders: tuple[str, ...]  # in a toolkit, a wheel or a conda environment
    later_folders: tuple[str, ...] = ()  # those of CUDA 13, which only numba-cuda knows
    conda_homes: tuple[str, ...] = ("",)
    default_home: str | None = None


LAYOUTS = {
    LINUX: ToolkitLayout(("lib{}.so.*", "lib{}.so"), ("nvvm/lib64", "lib64", "lib"), default_home="usr/local/cuda"),
    WINDOWS: ToolkitLayout(
        ("{}64_*.dll", "{}_[0-9]*.dll"), ("nvvm/bin", "bin"), ("nvvm/bin/x64", "bin/x64", "bin/x86_64"), ("Library", "")
    ),
}


class ToolkitSearch:
    """`source` is the cuda_paths.py in force, which shows which places this release knows."""

    def __init__(self, site: Site, source: str) -> None:
        self._site, self._target = site, site.target
        self._knows_wheels = "NVCC Wheel" in source
        self._layout = LAYOUTS[site.conventions]
        self._uses_pathfinder = "pathfinder.load_nvidia_dynamic_lib" in source
        self._is_conda = site.target.is_dir(site.prefix / "conda-meta")
        variables = site.target.variables
        self.variable = next((name for name in ("CUDA_HOME", "CUDA_PATH") if variables.get(name)), None)

    def library(self, name: str) -> Path | None:
        """Return the file that it opens for `nvvm`, `nvrtc`, `cudart` or `nvJitLink`."""
        layout = self._layout
        inside = layout.folders + layout.later_folders if self._knows_wheels else layout.folders
        folders = [home / folder for home in self._homes() for folder in inside]
        found = (self._site.first_file([folder], *self._patterns(name)) for folder in folders)
        return next(filter(None, found), None) or self._by_loader(name)

    def stub_driver(self) -> Path | None:
        """Return the toolkit's stub, if that is what it opens: it asks for libcuda.so before libcuda.so.1."""
        named = self._target.variables.get("NUMBA_CUDA_DRIVER")
        library = Path(named) if named else self._by_loader("cuda")
        return library if library and "stubs" in Path(self._target.real_path(library)).parts else None

    def libdevice(self) -> Path | None:
        beside_libraries = self._site.conventions.library_folder  # as in conda's cudatoolkit
        folders = [home / folder for home in self._homes() for folder in ("nvvm/libdevice", beside_libraries)]
        return self._site.first_file([*folders, self._target.system_root / _DEBIAN_LIBDEVICE], _LIBDEVICE)

    def origin(self, library: Path) -> str:
        """Return `wheel`, `conda` or `toolkit`."""
        if any(library.is_relative_to(path / "nvidia") for path in self._site.paths):
            return "wheel"
        return "conda" if self._is_conda and library.is_relative_to(self._site.prefix) else "toolkit"

    def release(self, name: str, library: Path) -> str | None:
        """Return the CUDA release of `nvvm` or `nvJitLink`. NVVM's own file name does not tell."""
        target, origin = self._target, self.origin(library)
        if origin == "wheel":
            wheels = filter(None, map(self._site.get, _WHEELS[name]))
            owners = (one for one in wheels if any(one.location / file == library for file in one.files))
            return next((short(one.version) for one in owners), None)
        if name != "nvvm":
            builtins = filter(_BUILTINS.fullmatch, target.names(library.parent))
            return _in_name(target.real_path(library)) or _in_name(next(builtins, ""))
        if origin == "conda":
            records = map(_CONDA_RECORD.fullmatch, target.names(self._site.prefix / "conda-meta"))
            return next((match[1] for match in records if match), None)
        home = next((folder.parent for folder in list(library.parents)[1:3] if folder.name == "nvvm"), None)
        inside = (self._site.conventions.toolkit_folder, *self._layout.later_folders)
        beside = [home / folder for folder in inside] if home else [library.parent]
        files = [file for folder in beside for file in target.names(folder)]
        telling = [file for file in files if family(file) == "cudart" or _BUILTINS.fullmatch(file)]
        return next(filter(None, map(_in_name, telling)), None) or newest_cuda(telling)

    def _patterns(self, name: str) -> list[str]:
        return [pattern.format(name) for pattern in self._layout.files]

    def _homes(self) -> Iterator[Path]:
        site = self._site
        # Where both are installed, cuda-pathfinder takes the wheels of CUDA 13, and the older code those of 12.
        names = ("cu13", *_CU12_FOLDERS) if self._uses_pathfinder else (*_CU12_FOLDERS, "cu13")
        wheels = [path / "nvidia" / name for path in site.paths for name in names if self._knows_wheels]
        conda = [site.prefix / home for home in self._layout.conda_homes if self._is_conda]
        yield from wheels + conda if self._uses_pathfinder else conda + wheels
        if self.variable:
            yield Path(self._target.variables[self.variable])
        # The others look no further, even if the variable is wrong.
        if self._layout.default_home and (not self.variable or self._uses_pathfinder):
            yield self._target.system_root / self._layout.default_home
        if self._uses_pathfinder and (runtime := self._by_loader("cudart")):  # it takes that for a toolkit's
            yield from list(Path(self._target.real_path(runtime)).parents)[1:4]

    def _by_loader(self, name: str) -> Path | None:
        # Only cuda-pathfinder asks the loader for a name with a version.
        file, system = f"lib{name}.so", self._target.system
        patterns = self._patterns(name)[::-1] if self._uses_pathfinder or name == "nvJitLink" else [file]
        if on_path := self._site.first_file([*map(Path, system.library_folders())], *patterns):
            return on_path
        registered = (Path(path) for path in system.registered_libraries() if file in path)
        return next((path for path in registered if any(map(path.match, patterns))), None)


def _in_name(file: str) -> str | None:
    """Return the release in the name of a library. Of Windows' DLLs, only that of NVRTC's builtins has the minor."""
    match = re.search(r"\.so\.(\d+)\.(\d+)\.\d+$", file) or _BUILTINS.fullmatch(file)
    return ".".join(match.groups()) if match else None
