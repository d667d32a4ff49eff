"""llama-cpp-python is compiled as it is installed, and for the CPU alone unless CMake is told otherwise."""

import re
from pathlib import Path

from ongpu.formats import fatbin
from ongpu.formats.errors import DamagedError
from ongpu.frameworks._dll_folders import cuda_path_folders
from ongpu.frameworks._twins import from_conda
from ongpu.frameworks.base import FOR_ROCM, Blueprint, Edition, Framework, Packaging, Part, Site, Variables
from ongpu.model.actions import Manual, Rebuild
from ongpu.model.findings import Finding, Remedy
from ongpu.model.installed import Distribution
from ongpu.model.shells import shell_of
from ongpu.model.snapshot import Build, Environment, Snapshot
from ongpu.model.systems import LINUX, WINDOWS
from ongpu.model.versions import older
from ongpu.targets.system import PreloadFolders

NAME = "llama-cpp-python"
LIBRARY = {LINUX: "libllama.so", WINDOWS: "llama.dll"}
FILE_VARIABLE, FOLDER_VARIABLE = "LLAMA_CPP_LIB", "LLAMA_CPP_LIB_PATH"  # a release reads one of them
# GGML_CUDA is the option from 0.2.80, and LLAMA_CUDA from 0.2.58; either side tolerates the other's.
CMAKE_ARGS = "-DGGML_CUDA=on -DLLAMA_CUDA=on"
# The option before those, which is a fatal error from 0.2.80.
OLD_CMAKE_ARGS, OLD_UNTIL = "-DLLAMA_CUBLAS=on", "0.2.58"
_GGML = re.compile(r"(lib)?ggml[^/]*")
# The other GPU back ends, by the name of their own library or of the one that they link, less any `lib`.
_ROCM = re.compile(r"(ggml-hip|amdhip64(_\d+)?|hipblas)\b")
_OTHER_BACKENDS = {
    "Vulkan": re.compile(r"(ggml-vulkan|ggml-kompute|vulkan)\b"),
    "SYCL": re.compile(r"(ggml-sycl|sycl\d*)\b"),
    "OpenCL": re.compile(r"(ggml-opencl|OpenCL|clblast)\b"),
    "MUSA": re.compile(r"(ggml-musa|musart)\b"),
}
# On Windows it adds folders of CUDA_PATH to the search, which raises if one is absent. Forks look before they do.
_ADDS_CUDA_PATH = re.compile(r"""in os\.environ:\s+os\.add_dll_directory\(os\.path\.join\(os\.environ\["CUDA_PATH""")
_STANDARD_SEARCH = re.compile(r"""\["winmode"\] = (0|ctypes\.RTLD_GLOBAL)\s*$""", re.MULTILINE)


def describe(folder: Path, distribution: Distribution, site: Site) -> Blueprint:
    blueprint = _from_library(folder, site)
    return _with_dll_search(blueprint, folder, site) if site.conventions is WINDOWS else blueprint


def _with_dll_search(blueprint: Blueprint, folder: Path, site: Site) -> Blueprint:
    """Return the blueprint with the way in which its Python code loads llama.dll."""
    target, facts = site.target, dict(blueprint.facts)
    source = target.read(folder / "_ctypes_extensions.py") or target.read(folder / "llama_cpp.py")
    if (home := target.variables.get("CUDA_PATH")) and _ADDS_CUDA_PATH.search(source):
        absent = [str(Path(home, name)) for name in ("bin", "lib") if target.is_absent(Path(home, name))]
        facts |= {"absent folder": absent[0]} if absent else {}
    # The standard search goes through PATH, and passes over the folders that were added.
    added = [] if _STANDARD_SEARCH.search(source) else cuda_path_folders(site)
    of_conda = str(site.prefix / site.conventions.conda_library_folder)  # on PATH once the environment is active
    return blueprint._replace(search=PreloadFolders(added=[*added, of_conda], links="native"), facts=facts)


def _from_library(folder: Path, site: Site) -> Blueprint:
    library, facts = _library(folder, site)
    if "variable" in facts and not site.target.is_file(library):
        return Blueprint(None, f"has no library at {library}", facts={**facts, "absent": str(library)})
    main = Part(library, at_import=True)
    try:
        with_kernels, names = _linked(library, site)
    except (OSError, DamagedError):  # the examination of this part says what is wrong with it
        return Blueprint(parts=(main,), facts=facts)
    if not any(name.startswith("ggml-cpu") for name in names) and not with_kernels:
        # With GGML_BACKEND_DL no back end is linked: each is opened at run time, and passed over if that fails.
        files = filter(site.target.system.is_library, site.target.names(library.parent))
        backends = {file.removeprefix("lib"): file for file in files if _GGML.fullmatch(file)}
        with_kernels = [library.with_name(file) for name, file in backends.items() if name.startswith("ggml-cuda")][:1]
        names.update(backends)
    if with_kernels:
        return Blueprint(parts=(main, *(Part(path) for path in with_kernels if path != library)), facts=facts)
    if any(name.startswith("ggml-cuda") for name in names):  # it is linked, and lies elsewhere or is gone
        return Blueprint(parts=(main,), facts=facts)
    if any(map(_ROCM.match, names)):
        return Blueprint(False, FOR_ROCM, facts=facts)
    for title, pattern in _OTHER_BACKENDS.items():
        if any(map(pattern.match, names)):
            return Blueprint(None, f"reaches the GPU through {title}, which ongpu does not examine", facts=facts)
    return Blueprint(False, "was compiled without CUDA", facts=facts)


def _library(folder: Path, site: Site) -> tuple[Path, dict[str, str]]:
    """Return the libllama that the package loads, and the facts of where that comes from if it is not its own."""
    own = site.first_file([folder / "lib", folder], LIBRARY[LINUX])  # which also finds MinGW's libllama.dll
    # conda-forge's package has none of its own, and ends by asking the loader for that of its package llama.cpp.
    name = LIBRARY[site.conventions]
    of_conda = None if own else site.first_file([site.prefix / site.conventions.conda_library_folder], name)
    for variable in (FOLDER_VARIABLE, FILE_VARIABLE):
        value = site.target.variables.get(variable)
        if value and f'"{variable}"' in site.target.read(folder / "llama_cpp.py"):
            path = Path(site.target.absolute(value), name if variable == FOLDER_VARIABLE else "")
            if site.target.exists(path) or not of_conda:
                return path, {"variable": variable}
    if of_conda:
        return of_conda, {"origin": "conda"}
    return own or folder / "lib" / name, {}


def _linked(library: Path, site: Site) -> tuple[list[Path], set[str]]:
    """Return which of libllama and its ggml libraries have CUDA kernels, and all that they link, less `lib`."""
    with_kernels, names, paths = [], set[str](), [library]
    for path in paths:  # grows as the links are followed
        with site.target.system.open_library(path) as elf:
            links = [name for name in elf.needed if name.removeprefix("lib") not in names]
            if fatbin.SECTION in elf.sections:
                with_kernels.append(path)
        names.update(name.removeprefix("lib") for name in links)
        beside = (library.with_name(name) for name in links if _GGML.fullmatch(name))
        paths += filter(site.target.exists, beside)
    return with_kernels, names


def conflicts(environment: Environment, build: Build) -> list[Finding]:
    return _wrong_cuda_path(build) + wrong_variable(environment, build)


def _wrong_cuda_path(build: Build) -> list[Finding]:
    if "absent folder" not in build.facts:
        return []
    summary = f"{build.label} cannot be imported: CUDA_PATH does not name the top folder of a CUDA toolkit"
    remedy = Remedy("Set CUDA_PATH to the folder that has the toolkit's `bin` and `lib`, or remove that variable.")
    return [
        Finding("toolkit-missing", "error", summary, [f"wants: {build.facts['absent folder']}"], remedy, build.name)
    ]


def wrong_variable(environment: Environment, build: Build) -> list[Finding]:
    if "absent" not in build.facts:
        return []
    variable, system = build.facts["variable"], environment.conventions
    summary = f"{build.label} cannot be imported: {variable} does not lead to a {LIBRARY[system]}"
    commands = shell_of(environment).unset_variable(variable)
    remedy = Remedy(f"Correct {variable}, or unset it to use the package's own library.", commands)
    return [Finding("framework-missing", "error", summary, [f"wants: {build.facts['absent']}"], remedy, build.name)]


def can_be_tried(build: Build) -> bool:
    """Return whether it is a CUDA or a CPU build, and recent enough to have ggml's interface for back ends."""
    return build.gpu is not None and not older(build.version, "0.2.32")


def gpu_build(snapshot: Snapshot, build: Build) -> Remedy:
    if variable := build.facts.get("variable"):
        text = f"Point {variable} at a llama.cpp that was compiled with CUDA for this card, or unset it."
        return Remedy(text, actions=[Manual(text)])
    if build.facts.get("origin") == "conda":
        return from_conda(snapshot, "llama.cpp=*=cuda*")
    is_old = older(build.version, OLD_UNTIL)
    flags = OLD_CMAKE_ARGS if is_old else CMAKE_ARGS
    text = f'Compile it again with CMAKE_ARGS="{flags}", and without the installer\'s cache.'
    # A build for another maker's card may be wanted as it is.
    if build.remark == FOR_ROCM:
        return Remedy(text, actions=[Manual(text)])
    return Remedy(text, actions=[Rebuild(build.name, "with CUDA for this card")])


FRAMEWORK = Framework(
    name=NAME,
    title=NAME,
    folders=("llama_cpp",),
    distributions=NAME,
    describe=describe,
    aliases=("llama-cpp", "llama.cpp", "llamacpp"),
    is_library=True,
    gpu_build=gpu_build,
    build_variables={"CMAKE_ARGS": CMAKE_ARGS},
    older_build_variables={OLD_UNTIL: {"CMAKE_ARGS": OLD_CMAKE_ARGS}},
    borrows_libraries=True,
    has_test_kernels=True,
    can_be_tried=can_be_tried,
    conflicts=conflicts,
    packaging=Packaging(editions=(Edition(NAME, source=True),), searches_path=True),
    variables=Variables(read=(FILE_VARIABLE, FOLDER_VARIABLE)),
)
