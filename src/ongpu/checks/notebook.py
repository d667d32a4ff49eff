"""A command in a notebook's cell runs in a shell, whose Python need not be the kernel's."""

from ongpu.model.findings import Finding, Remedy
from ongpu.model.snapshot import Environment


def other_python_findings(environment: Environment) -> list[Finding]:
    if not environment.kernel_python:
        return []
    summary = "The shell's Python is not the notebook kernel's, so this report says nothing about your cells"
    evidence = [f"shell: {environment.python}", f"kernel: {environment.kernel_python}"]
    remedy = Remedy("Name the kernel's Python.", [["ongpu", "doctor", "--python", environment.kernel_python]])
    return [Finding("other-python", "warning", summary, evidence, remedy)]
