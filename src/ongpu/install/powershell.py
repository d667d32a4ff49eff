"""A plan for `setup` as a script for Windows PowerShell 5.1 and later."""

import re

from ongpu.frameworks import FRAMEWORKS
from ongpu.install.setup_plan import SetupPlan
from ongpu.model.systems import WINDOWS

_STOP_ON_FAILURE = "if ($LASTEXITCODE) { exit $LASTEXITCODE }"  # $ErrorActionPreference does not cover programs


def script(
    plan: SetupPlan, prefix: str, files: dict[str, list[str]], conda: list[str], notes: list[str], variables: list[str]
) -> str:
    """Return the script. It writes `files` for pip, and makes the environment with these `conda` arguments, if any."""
    lines = ["# Save it as a .ps1 file, and run `powershell -ExecutionPolicy Bypass -File` on that."]
    lines += [f"# {note}" for note in notes]
    lines.append('$ErrorActionPreference = "Stop"')
    for name in variables:
        lines.append(f'if (-not $env:{name}) {{ throw "{name} is needed for a private package or index" }}')
    lines.append(f"$prefix = $ExecutionContext.SessionState.Path.GetUnresolvedProviderPathFromPSPath({_text(prefix)})")
    if conda:
        lines.append(f"conda create -y -p $prefix {' '.join(map(_text, conda))}")
    else:
        lines.append(f'py "-{plan.python}" -m venv $prefix')
    lines.append(_STOP_ON_FAILURE)
    for name, own in files.items():
        lines += ["[string[]] $lines = @(", *(f"    {_text(line)}" for line in own), ")"]
        lines.append(f'[IO.File]::WriteAllLines((Join-Path $prefix "{name}"), $lines, [Text.Encoding]::UTF8)')
    python = "python.exe" if conda else "Scripts\\python.exe"
    lines.append(f'& (Join-Path $prefix "{python}") -m pip install -r (Join-Path $prefix "requirements.txt")')
    return "\n".join([*lines, _STOP_ON_FAILURE, *_last_step(plan)]) + "\n"


def _last_step(plan: SetupPlan) -> list[str]:
    """Return the line that says how NVIDIA's libraries are found, unless they are without help."""
    folders = [f"Lib/site-packages/{folder}" for folder in plan.parts.library_folders]
    if plan.parts.conda:
        folders = [WINDOWS.conda_library_folder]
    if not folders:
        return []
    if not plan.releases or not all(FRAMEWORKS[row.framework].packaging.searches_path for row in plan.releases):
        return ['Write-Output "So that it finds NVIDIA\'s libraries, run: ongpu fix --python `"$prefix`""']
    path = ";".join(f"$prefix/{folder}" for folder in folders).replace("/", "\\")
    return [f'Write-Output "Before you run Python there: `$env:PATH = `"{path};`$env:PATH`""']


def _text(value: str) -> str:
    """Return a string literal in ASCII. Windows PowerShell reads a script in the system's code page."""
    escaped = re.sub(r'[`$"]', r"`\g<0>", value)
    return '"' + re.sub(r"[^ -~]", lambda match: f"$([char]::ConvertFromUtf32({ord(match[0])}))", escaped) + '"'
