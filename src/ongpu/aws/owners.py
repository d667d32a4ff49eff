"""Whose a run is, by its tags. Many people can share a role, and one person's logins to it have different ARNs."""

import getpass
import hashlib
import re
import socket
from typing import Literal

Ownership = Literal["mine", "same role", "other"]
_ASSUMED_ROLE = re.compile(r"(arn:[^:]+:sts::\d+:assumed-role/([^/]+))/(.+)")
_SSO_ROLE = "AWSReservedSSO_"  # IAM Identity Center names the session after the person


def local_user() -> str:
    """Return a digest of this user's name and this machine's, which tells apart the people who share a role."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = ""
    return hashlib.sha256(repr((user, socket.gethostname())).encode()).hexdigest()[:16]


def ownership(caller: str, owner: str | None, started_by: str | None) -> Ownership:
    """Return whose a run is. `caller` and `owner` are ARNs; `started_by` is a `local_user`, which old runs lack."""
    ours, theirs = _ASSUMED_ROLE.fullmatch(caller), _ASSUMED_ROLE.fullmatch(owner or "")
    if not ours or not theirs:
        return "mine" if caller == owner else "other"
    (our_role, our_name, our_session), (their_role, their_name, their_session) = ours.groups(), theirs.groups()
    if our_role == their_role and started_by == local_user():
        return "mine"
    if our_name.startswith(_SSO_ROLE) and their_name.startswith(_SSO_ROLE):
        return "mine" if our_session == their_session else "other"
    if our_role != their_role:
        return "other"
    # Any other session's name proves little: boto3 makes a new one at each login, and a team may share one.
    # It is all that there is to go by for an old run.
    return "mine" if not started_by and our_session == their_session else "same role"
