"""Environments that are not whole: a change that never ended, and wheels that have lost files."""

from ongpu.catalog.libraries import wheel_stem
from ongpu.model.actions import reinstall
from ongpu.model.codes import Code
from ongpu.model.findings import Finding, Remedy
from ongpu.model.snapshot import Build, Environment, Package
from ongpu.model.words import listed


def unfinished_findings(environment: Environment) -> list[Finding]:
    """Return an error if a command left the environment half changed."""
    if not environment.unfinished:
        return []
    if "setup" in environment.unfinished:  # which also leaves the mark of a fix, when it adds libraries
        command, remedy = "setup", Remedy("Run the same `ongpu setup` again.")
    else:
        text = "`ongpu fix` puts back what it had changed, and starts again. With `--undo`, it only puts it back."
        command, remedy = "fix", Remedy(text, [["ongpu", "fix", "--python", environment.prefix]])
    summary = f"`ongpu {command}` was interrupted in this environment, or is still running"
    return [Finding("install-unfinished", "error", summary, [], remedy)]


def incomplete_findings(environment: Environment) -> list[Finding]:
    """Return a warning for each wheel that has lost some of its libraries."""
    findings = []
    for package in environment.packages:
        if package.missing:
            code: Code = "cuda-library-missing" if wheel_stem(package.name) else "framework-missing"
            summary = f"{package.name} {package.version} is installed, but some of its files are gone"
            text = "Install it again. Uninstalling a package that shared its files does this."
            remedy = Remedy(text, actions=[reinstall([package])])
            findings.append(Finding(code, "warning", summary, [f"gone: {listed(package.missing)}"], remedy))
    return findings


def incomplete_suppliers(environment: Environment, build: Build) -> list[Package]:
    """Return the installed wheels that should hold libraries which the build does not find."""
    wanted = {library.name for library in build.libraries if not library.path}
    return [package for package in environment.packages if not wanted.isdisjoint(lost_names(package))]


def lost_names(package: Package) -> list[str]:
    """Return the file names of the libraries that a wheel has lost."""
    return [file.rpartition("/")[2] for file in package.missing]
