"""The nvccs and the host compilers on this machine, as they describe themselves."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ongpu import child
from ongpu.catalog import compilers
from ongpu.files import names, read
from ongpu.model.snapshot import Snapshot
from ongpu.model.versions import numbers
from ongpu.probe.nvcc import toolkit_of
from ongpu.targets import this_machine

# By these the user chooses a compiler. The first that is set counts.
NVCC_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT", "CUDACXX")
HOST_VARIABLES = ("CUDAHOSTCXX", "CXX", "CC")
_LIMIT = 60  # for a compiler to say what it is, perhaps from a network disk
_GXX = re.compile(r"(\w+-conda-linux-gnu-)?g\+\+(-\d+)?")


class Nvcc(NamedTuple):
    release: str | None  # None if it does not tell
    home: Path | None = None  # its toolkit; None for one from conda-forge
    targets: tuple[str, ...] = ()
    newest_gcc: int | None = None
    has_headers: bool = True


class CxxCompiler(NamedTuple):
    major: int | None  # None if it is no GCC
    cc: str | None = None  # None for one from conda-forge
    cxx: str | None = None


class Compilers(NamedTuple):
    """What a machine has. In each list, the one that a build would find by itself is first."""

    nvccs: list[Nvcc]
    hosts: list[CxxCompiler]
    glibc: str | None = None
    libstdcxx: int | None = None  # the newest GCC whose programs run on the machine's C++ library


def find_compilers(snapshot: Snapshot, variables: Mapping[str, str]) -> Compilers:
    environment, machine = snapshot.environment, this_machine()
    paths = [tool.path for tool in environment.tools if tool.name == "nvcc"]
    homes = dict.fromkeys(toolkit_of(machine, path) for path in paths)
    folders = [*variables.get("PATH", "").split(os.pathsep), f"{environment.prefix}/bin"]
    folders += map(str, sorted((machine.system_root / "opt/rh").glob("*/root/usr/bin"), reverse=True))
    found = [os.path.join(folder, name) for folder in folders if folder for name in _gxx_names(folder)]
    distinct = {os.path.realpath(path): path for path in reversed(found)}
    hosts = [ask_host_compiler(path) for path in found if path in distinct.values()]
    nvccs = list(map(ask_nvcc, homes))
    return Compilers(nvccs, [host for host in hosts if host.major], snapshot.host.glibc, _libstdcxx())


def ask_nvcc(home: Path) -> Nvcc:
    release = re.search(r"release (\d+\.\d+)", _output(home / "bin/nvcc", "--version"))
    if not release:
        return Nvcc(None, home)
    listed = tuple(re.findall(r"^sm_\d+$", _output(home / "bin/nvcc", "--list-gpu-code"), re.MULTILINE))
    configs = [read(folder / "crt/host_config.h") for folder in header_folders(home)]
    bound = re.search(r"#if __GNUC__ > (\d+)\s+#error -- unsupported GNU", "".join(configs))
    return Nvcc(
        release=release[1],
        home=home,
        targets=listed or compilers.targets_of(release[1]),
        newest_gcc=int(bound[1]) if bound else compilers.newest_gcc(release[1]),
        has_headers=any((folder / "cuda_runtime.h").exists() for folder in header_folders(home)),
    )


def ask_host_compiler(cxx: str) -> CxxCompiler:
    """Return a C++ compiler, which may be a command such as `ccache g++`, with the C compiler that goes with it."""
    words = _words(cxx)
    macros = _output(*words, "-x", "c++", "-E", "-dM", os.devnull) if words else ""
    major = re.search(r"#define __GNUC__ (\d+)", macros)
    cc = re.sub(r"(g|c|clang)\+\+(?=[^/]*$)", lambda match: "clang" if match[1] == "clang" else "gcc", cxx)
    return CxxCompiler(int(major[1]) if major and "__clang__" not in macros else None, cc, cxx)


def named_nvcc(variables: Mapping[str, str]) -> tuple[str, Nvcc] | None:
    """Return the variable by which the user has chosen a toolkit, and that toolkit's nvcc."""
    for name in NVCC_VARIABLES:
        if value := variables.get(name):
            path = shutil.which(value) or value if name == "CUDACXX" else f"{value}/bin/nvcc"
            return name, ask_nvcc(toolkit_of(this_machine(), path))
    return None


def named_host_compiler(variables: Mapping[str, str]) -> tuple[str, CxxCompiler] | None:
    """Return the variable by which the user has chosen a host compiler, and that compiler."""
    name = next((name for name in HOST_VARIABLES if variables.get(name)), None)
    if not name:
        return None
    cxx = variables[name]
    if name == "CC":
        endings = {"gcc": "g++", "cc": "c++", "clang": "clang++"}
        cxx = re.sub(r"(gcc|\bcc|clang)(?=(-\d+)?$)", lambda match: endings[match[1]], cxx)
    return name, ask_host_compiler(cxx)


def header_folders(home: Path) -> list[Path]:
    """Return where a toolkit has its headers. conda's are under `targets` alone, and share `include` with others."""
    return sorted(home.glob("targets/*/include"))[:1] or [home / "include"]


def library_folders(home: Path) -> list[Path]:
    folders = [*sorted(home.glob("targets/*/lib")), home / "lib64", home / "lib", *home.glob("lib/*-linux-gnu")]
    return [folder for folder in folders if any(name.startswith(("libcu", "stubs")) for name in names(folder))]


def _gxx_names(folder: str) -> list[str]:
    return sorted(filter(_GXX.fullmatch, names(folder)), key=lambda name: (name != "g++", _newest_first(name)))


def _newest_first(name: str) -> int:
    return -sum(numbers(name.rpartition("-")[2]))


def _libstdcxx() -> int | None:
    system = Path("/usr")
    paths = [*system.glob("lib/*-linux-gnu/libstdc++.so.6"), *system.glob("lib*/libstdc++.so.6")]
    return max(filter(None, (compilers.gcc_of_libstdcxx(path.resolve().name) for path in paths)), default=None)


def _words(command: str) -> list[str]:
    try:
        return [command] if os.path.exists(command) else shlex.split(command)
    except ValueError:
        return []


def _output(*command: str | Path) -> str:
    try:
        return child.run(command, _LIMIT).out
    except OSError:
        return ""
