"""What is not installed at all: any GPU package, the one that was asked for, or the framework that another needs."""

from ongpu.frameworks import DEFAULT, FRAMEWORKS, KNOWN, likely_meant
from ongpu.model.findings import Finding, Remedy
from ongpu.model.shells import shell_of
from ongpu.model.snapshot import Build, Environment
from ongpu.model.words import closest, listed


def without_its_framework(environment: Environment, build: Build, framework: str) -> Finding:
    summary = f"{build.label} cannot be imported: it needs {FRAMEWORKS[framework].title}, which is not installed"
    remedy = Remedy("Make an environment with both.", shell_of(environment).setup(framework, build.distribution))
    return Finding("framework-missing", "error", summary, [], remedy, build.name)


def nothing_installed(environment: Environment, asked: str | None) -> Finding:
    users = {name: base for name, base in environment.gpu_extras.items() if asked in (None, name)}
    if base := next((name for name in users.values() if name in FRAMEWORKS), None):
        return _without_extra(environment, [name for name in users if users[name] == base], base)
    if users:
        package, part = next(iter(users.items()))
        summary = f"{package} can use the GPU only through a package such as {part}, which is not installed"
        remedy = Remedy(f"Install {package} with its extra for your CUDA, or name another environment with `--python`.")
        return Finding("framework-missing", "error", summary, [], remedy)
    if environment.image and not environment.python:
        summary = "This image has no Python, and ongpu judges no other programs"
    elif not asked:
        summary = "This environment has no framework or other package with CUDA code"
    elif asked in KNOWN:
        summary = f"This environment has no {KNOWN[asked].title}"
    else:
        summary = f"This environment has no package `{asked}` with CUDA code"
        installed = [build.name for build in environment.builds]
        if meant := closest(asked, installed) or likely_meant(asked):
            return Finding("framework-missing", "error", summary, [], Remedy(f"Did you mean `--framework {meant}`?"))
    return Finding("framework-missing", "error", summary, [], _another_environment(environment, asked or DEFAULT.name))


def _another_environment(environment: Environment, name: str) -> Remedy:
    setup = shell_of(environment).setup(name)
    if not environment.image:
        commands = [["ongpu", "doctor", "--all-envs"], *setup]
        return Remedy("Name another environment with `--python`, or make one.", commands)
    if others := listed(environment.other_pythons, 3):
        return Remedy(f"If the job runs {others}, name that with `--python`, or put its folder first with `ENV PATH`.")
    return Remedy("Install one. This writes a whole Dockerfile.", setup)


def _without_extra(environment: Environment, packages: list[str], framework: str) -> Finding:
    title = FRAMEWORKS[framework].title
    summary = f"{listed(packages)} can use the GPU only through {title}, which is not installed"
    text = f"Install {packages[0]} with its extra for your CUDA, or make an environment with both."
    remedy = Remedy(text, shell_of(environment).setup(framework, packages[0]))
    return Finding("framework-missing", "error", summary, [], remedy)
