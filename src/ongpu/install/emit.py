"""A plan as a file for use where ongpu is not. Such files are shared, so none holds a secret."""

import json
import shlex
from collections.abc import Callable

from packaging.requirements import InvalidRequirement, Requirement

from ongpu import extras
from ongpu.frameworks import FRAMEWORKS, module_of
from ongpu.install import powershell
from ongpu.install.by_hand import CONDA_FORGE
from ongpu.install.credentials import needed_variables, with_variables
from ongpu.install.indexes import binary_only
from ongpu.install.request import requirement_name
from ongpu.install.requirements_file import constraint_file, constraint_lines
from ongpu.install.setup_plan import SetupPlan
from ongpu.model.errors import InputError
from ongpu.model.projects import Manager
from ongpu.model.secrets import masked
from ongpu.model.systems import LINUX
from ongpu.model.versions import older

# Where pip notes the address that a package came from, with any token in it.
_ADDRESS_FILES = "/opt/env/lib/python*/site-packages/*.dist-info/direct_url.json /opt/env/src/*/.git/config"
_DEBIAN = "bookworm"  # the glibc of later releases refuses old wheels that ask for an executable stack
_COMPILER = (
    "command -v gcc || "
    "{ apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*; }"
)
_FIX_FINDS_THEM = "Once it is installed, `ongpu fix` makes it find NVIDIA's libraries."


def requirements(plan: SetupPlan) -> str:
    lines = [f"# For Python {plan.python} and CUDA {plan.cuda}."]
    if plan.system == "Windows":
        lines.append("# These are the builds for Windows.")
        if _library_folders(plan):
            lines.append(f"# {_FIX_FINDS_THEM}")
    if plan.parts.conda:
        lines.append(f"# Also needs, from conda-forge: {' '.join(plan.parts.conda)}")
    lines += [f"# By hand: {step}" for step in plan.parts.manual]
    lines += [f"# {note}" for note in variable_notes(plan)]
    return "\n".join([*lines, *_requirement_lines(plan)[0]]) + "\n"


def _files(plan: SetupPlan) -> dict[str, list[str]]:
    """Return the lines of each file that a script writes for pip. The constraints go along, as they lie only here."""
    lines = requirements(plan).splitlines()
    portable = [line for line in lines if not constraint_file(line)]
    if portable == lines:
        return {"requirements.txt": lines}
    return {"requirements.txt": [*portable, "-c constraints.txt"], "constraints.txt": _requirement_lines(plan)[1]}


def variable_notes(plan: SetupPlan) -> list[str]:
    """Return a sentence for each variable that the emitted file needs."""
    return [f"Set {name} before installing, percent-encoded, for: {line}" for name, line in _variables(plan).items()]


def script(plan: SetupPlan, prefix: str) -> str:
    """Return a script for a POSIX shell or, on Windows, for PowerShell."""
    if plan.system == "Windows":
        conda = _conda_arguments(plan) if _needs_conda(plan) else []
        return powershell.script(plan, prefix, _files(plan), conda, variable_notes(plan), list(_variables(plan)))
    create = f'python{plan.python} -m venv "$prefix"'
    if _needs_conda(plan):
        create = f'conda create -y -p "$prefix" {shlex.join(_conda_arguments(plan))}'
    lines = [
        "#!/bin/sh",
        "set -eu",
        *(f"# {note}" for note in variable_notes(plan)),
        *(f'export {name}="${{{name}:?is needed for a private package or index}}"' for name in _variables(plan)),
        f"prefix=$(realpath -m -- {shlex.quote(prefix)})",
        create,
        *(f"printf '%s\\n' {shlex.join(own)} > \"$prefix/{name}\"" for name, own in _files(plan).items()),
        '"$prefix/bin/python" -m pip install -r "$prefix/requirements.txt"',
    ]
    if folders := _library_folders(plan):
        path = ":".join(f"$prefix/{folder}" for folder in folders)
        lines.append(f'echo "Before you run Python there: export LD_LIBRARY_PATH={path}"')
    return "\n".join(lines) + "\n"


def dockerfile(plan: SetupPlan) -> str:
    if _needs_conda(plan):
        base, create = "condaforge/miniforge3", ["conda", "create", "-y", "-p", "/opt/env", *_conda_arguments(plan)]
    else:
        base, create = f"python:{plan.python}-slim-{_DEBIAN}", ["python", "-m", "venv", "/opt/env"]
    writes = [["sh", "-c", f'printf "%s\\n" "$@" > /opt/env/{name}', "sh", *own] for name, own in _files(plan).items()]
    names = list(_variables(plan))
    lines = [f"# {note}" for note in variable_notes(plan)]
    if names:
        lines.append(f"# Build it with `docker build {' '.join(f'--secret id={name},env={name}' for name in names)} .`")
    lines += [
        "# Run it with `docker run --gpus all`.",
        *(f"# By hand: {step}" for step in plan.parts.manual),
        f"FROM {base}",
    ]
    if _needs_c_compiler(plan):
        lines += ["# Triton, as under torch.compile, calls a C compiler.", f"RUN {json.dumps(['sh', '-c', _COMPILER])}"]
    lines += [
        *(f"RUN {json.dumps(command)}" for command in (create, *writes)),
        _install_instruction(names),
        "ENV PATH=/opt/env/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility",
    ]
    if folders := _library_folders(plan):
        lines.append(f"ENV LD_LIBRARY_PATH={':'.join(f'/opt/env/{folder}' for folder in folders)}")
    return "\n".join(lines) + "\n"


def project(manager: Manager, plan: SetupPlan) -> str:
    """Return a manager's lines. Raises InputError for what only a file of pip's can hold."""
    extras.require("setup", f"writing for {manager}")
    from ongpu.install.projects import project_lines

    for line in plan.parts.wheels:
        if not _is_plain_requirement(line) or with_variables([line]) != [line]:
            message = f"`{masked(line)}` cannot be written for {manager}"
            raise InputError(message, "Add it there yourself, or use `--emit requirements`.")
    notes = [f"For Python {plan.python} and CUDA {plan.cuda}.", *(f"By hand: {step}" for step in plan.parts.manual)]
    if plan.parts.conda and manager in ("uv", "poetry"):
        notes.append(f"Also needs, from conda-forge: {' '.join(plan.parts.conda)}")
    if _library_folders(plan):
        notes.append(_FIX_FINDS_THEM)
    text = project_lines(
        manager, plan.parts.wheels, plan.parts.index, plan.python, plan.parts.conda, plan.machine, plan.system
    )
    return "".join(f"# {note}\n" for note in notes) + text


def _is_plain_requirement(line: str) -> bool:
    try:
        Requirement(line)
    except InvalidRequirement:
        return False
    return True


def _requirement_lines(plan: SetupPlan) -> tuple[list[str], list[str]]:
    """Return the requirements, and the lines of their constraints files."""
    options = []
    if index := plan.parts.index:
        # As an extra index it would offer its old copies of other people's packages too.
        own = [index.framework, *FRAMEWORKS[index.framework].companions]
        required = set(map(requirement_name, plan.parts.wheels))
        options += [f"--find-links {index.page(name)}" for name in own if name in required]
    if names := binary_only(plan.python):
        options.append(f"--only-binary {','.join(names)}")
    lines = [*options, *plan.parts.wheels]
    constraints = [line for line, _ in constraint_lines([(line, "") for line in lines]) if not constraint_file(line)]
    shareable = with_variables([*lines, *constraints])
    return shareable[: len(lines)], shareable[len(lines) :]


def _variables(plan: SetupPlan) -> dict[str, str]:
    lines, constraints = _requirement_lines(plan)
    return needed_variables([*lines, *constraints])


def _install_instruction(names: list[str]) -> str:
    """Return the RUN line for pip. The secrets are mounted for that line alone, and its layer keeps no copy."""
    install = ["/opt/env/bin/python", "-m", "pip", "install", "--no-cache-dir", "-r", "/opt/env/requirements.txt"]
    if not names:
        return f"RUN {json.dumps(install)}"
    mounts = " ".join(f"--mount=type=secret,id={name},required=true" for name in names)
    patterns = " ".join(f'-e "${name}"' for name in names)
    steps = [
        *(f"{name}=$(cat /run/secrets/{name})" for name in names),
        f"export {' '.join(names)}",
        shlex.join(install),
        f"grep -lsF {patterns} {_ADDRESS_FILES} | xargs -r rm",
    ]
    return f"RUN {mounts} {json.dumps(['sh', '-c', ' && '.join(steps)])}"


def _needs_c_compiler(plan: SetupPlan) -> bool:
    for release in plan.releases:
        since = FRAMEWORKS[release.framework].packaging.c_compiler_since
        if since and not older(release.version, since):
            return True
    modules = (module_of(requirement_name(line) or "") for line in plan.parts.wheels)
    return any(module and module.is_library and module.packaging.c_compiler_since for module in modules)


def _needs_conda(plan: SetupPlan) -> bool:
    return bool(plan.parts.conda) or older(plan.python, "3.9")


def _conda_arguments(plan: SetupPlan) -> list[str]:
    return [*CONDA_FORGE, f"python={plan.python}", "pip", *plan.parts.conda]


def _library_folders(plan: SetupPlan) -> list[str]:
    """Return the folders for LD_LIBRARY_PATH, under the prefix. Without ongpu, nothing preloads the libraries."""
    if plan.parts.conda:
        return [LINUX.conda_library_folder]
    return [f"lib/python{plan.python}/site-packages/{folder}" for folder in plan.parts.library_folders]


# Each takes the plan and the environment's folder.
FORMATS: dict[str, Callable[[SetupPlan, str], str]] = {
    "requirements": lambda plan, prefix: requirements(plan),
    "dockerfile": lambda plan, prefix: dockerfile(plan),
    "script": script,
    "uv": lambda plan, prefix: project("uv", plan),
    "poetry": lambda plan, prefix: project("poetry", plan),
    "pixi": lambda plan, prefix: project("pixi", plan),
    "conda": lambda plan, prefix: project("conda", plan),
}
