"""The DLLs that are not NVIDIA's and that Windows' users often lack, and the variables that mislead them."""

from ongpu.catalog.libraries import is_cpp_runtime
from ongpu.checks.library_fault import LibraryFault
from ongpu.model import paths
from ongpu.model.actions import Action, AddLibraries
from ongpu.model.findings import Remedy
from ongpu.model.shells import shell_of
from ongpu.model.snapshot import Build, Copy, Environment, Flaw, Library, Snapshot
from ongpu.model.words import listed

_ZLIB = "zlibwapi.dll"  # some releases of cuDNN 8 link it, and do not bring it
_OPENMP = "libomp140"  # comes with Visual Studio, and not with the Redistributable
_INSTALL_RUNTIME = Remedy(
    "Install Microsoft's latest Visual C++ Redistributable, from https://aka.ms/vc14/vc_redist.x64.exe or with winget.",
    [["winget", "install", "--exact", "--id", "Microsoft.VCRedist.2015+.x64"]],
)


def known_dlls(
    environment: Environment, build: Build, missing: list[Library]
) -> tuple[list[LibraryFault], list[Library]]:
    """Return the faults of those of the missing libraries that have a known source, and the other libraries."""
    runtime = [library for library in missing if is_cpp_runtime(library.name)]
    zlib = [library for library in missing if library.name == _ZLIB]
    faults = [_no_cpp_runtime(build, runtime)] if runtime else []
    faults += [_no_zlib(environment, build, library) for library in zlib]
    openmp = [library for library in missing if library.name.startswith(_OPENMP)]
    faults += [_no_openmp(build, library) for library in openmp]
    return faults, [library for library in missing if library not in runtime + zlib + openmp]


def _no_cpp_runtime(build: Build, missing: list[Library]) -> LibraryFault:
    reason = "this machine lacks Microsoft's Visual C++ runtime"
    evidence = [f"wants: {listed(library.name for library in missing)} (for {missing[0].needed_by})"]
    return LibraryFault(
        "system-library-missing", f"{build.label} cannot be imported", reason, evidence, _INSTALL_RUNTIME
    )


def unfit_cpp_runtime(environment: Environment, build: Build, flaw: Flaw) -> LibraryFault:
    """Return the error for a Visual C++ runtime that is too old, or damaged."""
    path = flaw.provider or flaw.path
    if flaw.provider:
        reason = "is too old for it"
        evidence = [f"wants: {flaw.detail}, for {paths.basename(flaw.path)}", f"loads: {path}"]
    else:
        reason, evidence = "is damaged", [f"file: {path} {flaw.detail}"]
    remedy = _INSTALL_RUNTIME
    if environment.kind == "conda" and paths.is_inside(path, environment.prefix):
        commands = shell_of(environment).conda_install("vc14_runtime>=14.40")
        remedy = Remedy("Update the environment's own copy.", commands)
    elif "/system32/" not in paths.with_slashes(path).lower():
        remedy = Remedy(f"{remedy.text} Then rename {path}, which comes before it.", remedy.commands)
    reason = f"Microsoft's Visual C++ runtime {reason}"
    return LibraryFault("system-library-missing", f"{build.label} cannot be imported", reason, evidence, remedy)


def _no_zlib(environment: Environment, build: Build, library: Library) -> LibraryFault:
    reason = f"its cuDNN needs {_ZLIB}, which is not on PATH"
    text = f"Update to cuDNN 8.9.5 or later, which needs none, or put a 64-bit {_ZLIB} beside {library.needed_by}."
    commands = []
    if environment.kind == "conda":
        text = f"Install zlib from conda-forge. Or: {text}"
        commands = shell_of(environment).conda_install("libzlib-wapi")
    evidence = [f"wants: {_ZLIB} (for {library.needed_by})"]
    # The last cuDNN 8 takes the place of one from outside the environment. conda's own would stay ahead of it.
    actions: list[Action] = [] if commands else [AddLibraries(build.name, ["cudnn64_8.dll"])]
    remedy = Remedy(text, commands, actions=actions)
    return LibraryFault("system-library-missing", f"{build.label} will fail on the GPU", reason, evidence, remedy)


def _no_openmp(build: Build, library: Library) -> LibraryFault:
    reason = f"it needs {library.name}, which only Visual Studio has"
    remedy = Remedy(f"Update {build.title}, or install Visual Studio's Build Tools with the C++ workload.")
    evidence = [f"wants: {library.name} (for {library.needed_by})"]
    return LibraryFault("system-library-missing", f"{build.label} cannot be imported", reason, evidence, remedy)


def misleading_variables(snapshot: Snapshot, unused: list[Copy], searched: list[str]) -> list[str]:
    """Return evidence on why a build misses its DLLs, where CUDA_PATH or PATH makes a user think that it has them."""
    lines, home = [], snapshot.host.variables.get("CUDA_PATH")
    if home and paths.is_windows_path(home) and any(paths.is_inside(folder, home) for folder in searched):
        lines.append(f"set: CUDA_PATH={home}")
    if any(copy.place == "PATH" for copy in unused):
        lines.append("note: that folder is on PATH, which this Python does not search for this package's DLLs")
    return lines
