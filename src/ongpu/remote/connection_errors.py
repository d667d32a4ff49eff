"""Why a host gave no answer, as a finding."""

import re

from ongpu.failures import last_words
from ongpu.model.findings import Finding, Remedy, Report
from ongpu.remote.transport import HostError

# The words of OpenSSH, srun and Ray; the first that matches decides.
_REASONS = (
    (
        "REMOTE HOST IDENTIFICATION HAS CHANGED",
        "has another host key than the one on record",
        "Find out why before you remove the old key from known_hosts.",
    ),
    (
        "Host key verification failed",
        "has a host key that ssh does not know",
        "Log in once by hand, and check the key's fingerprint.",
    ),
    (
        r"Permission denied \(|Too many authentication failures",
        "refused the login",
        "Check the user name and the key. With several hosts, ssh cannot ask for a password: use `ssh-add`.",
    ),
    ("Could not resolve hostname", "has a name that does not resolve", "Check its spelling, and ~/.ssh/config."),
    (
        r"ssh: connect to host .*: ",
        "cannot be connected to",
        "Check that it is running, and its address, port and firewall.",
    ),
    (
        r"(?s)queued and waiting for resources(?!.*has been allocated)|step creation temporarily disabled|give GPUs$",
        "was not free in time",
        "Try when its jobs have ended, or wait longer with `--host-timeout`.",
    ),
    (
        "srun: error: (Unable to allocate resources|Unable to create step)",
        "was refused by Slurm",
        "Give the options that your own jobs have, such as `--partition`, `--account`, `--qos` and `--gres`.",
    ),
    ("CANCELLED AT .* DUE TO TIME LIMIT", "reached its Slurm job's time limit", "Ask for more with `--time`."),
    ("oom[-_]kill event|task 0: Out Of Memory", "ran out of its Slurm job's memory", "Ask for more with `--mem`."),
    (
        r"(?s)runpy.*(ModuleNotFound|Import|FileNotFound)Error",
        "cannot start ongpu from its cache",
        "Remove ~/.cache/ongpu/remote there; it is made again.",
    ),
)
_LINES = 4


def unreachable(error: HostError) -> Report:
    what, hint = _reason(error)
    evidence = last_words(error.output)[-_LINES:]
    return Report([Finding("host-unreachable", "error", f"The host {what}", evidence, Remedy(hint))])


def _reason(error: HostError) -> tuple[str, str]:
    """Return what is wrong with the host, and what to do about it."""
    if error.hint:
        return str(error), error.hint
    for pattern, what, hint in _REASONS:
        if re.search(pattern, error.output):
            return what, hint
    if error.late:
        return str(error), "If it is only slow, wait longer with `--host-timeout`."
    return str(error), ""
