"""A host's remedies, as they are typed on this machine.

A host sends a remedy as JSON, in which it is only text and commands. So a command's program decides where it runs.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from ongpu.model.arguments import as_flags
from ongpu.model.findings import Remedy, Report
from ongpu.model.fleet import Selection
from ongpu.model.words import listed
from ongpu.remote.slurm_options import gres
from ongpu.remote.ssh import quoted

_TAKE_HOST_OPTIONS = [["ongpu", name] for name in ("doctor", "snapshot", "verify", "bench", "setup", "fix")]


def from_here(report: Report, hosts: Sequence[str], selection: Selection | None) -> Report:
    """Return the report with commands that reach these hosts.

    Without a `selection` the way there is not known, and the text says where to type them.
    """
    findings = [replace(finding, remedy=_moved(finding.remedy, hosts, selection)) for finding in report.findings]
    return replace(report, findings=findings)


def _moved(remedy: Remedy, hosts: Sequence[str], selection: Selection | None) -> Remedy:
    by_hand = remedy.by_hand and _moved(remedy.by_hand, hosts, selection)
    commands = [command for command in remedy.commands if command]
    if not commands:
        return Remedy(remedy.text, [], by_hand)
    if selection and all(command[:2] in _TAKE_HOST_OPTIONS for command in commands):
        return Remedy(remedy.text, [command + _host_options(selection, hosts) for command in commands], by_hand)
    # A variable would end with its login, so all of such a remedy is typed in one shell there.
    sets_variable = any(command[0] == "export" for command in commands)
    if selection and not sets_variable:
        commands = [_on_host(selection, hosts[0], command) for command in commands]
    where = f"each of {listed(hosts)}" if len(hosts) > 1 else hosts[0]
    return Remedy(f"On {where}: {remedy.text}", commands, by_hand)


def _host_options(selection: Selection, hosts: Sequence[str]) -> list[str]:
    """Return the options with which ongpu selects just these hosts again."""
    if selection.names:
        return [word for host in hosts for word in ("--host", host)]
    options = ["--ray", selection.ray] if selection.ray else ["--slurm"]
    gpus = selection.gpus_per_node
    given = {"partition": selection.partition, **selection.job._asdict()}
    given["gpus-per-node"] = str(gpus) if gpus and gpus.number else None
    for name, value in given.items():
        if value:
            options += [f"--{name.replace('_', '-')}", value]
    return [*options, "--nodes", ",".join(hosts)]


def _on_host(selection: Selection, host: str, command: list[str]) -> list[str]:
    """Return what a user types here to run `command` on that host. Ray has no such thing."""
    if selection.names:
        return ["ssh", "-t", host, *map(quoted, command)]
    if not selection.slurm:
        return command
    options = as_flags(partition=selection.partition, **selection.job._asdict())
    if selection.gpus_per_node:
        options += gres(selection.gpus_per_node)
    return ["srun", *options, f"--nodelist={host}", "--pty", *command]
