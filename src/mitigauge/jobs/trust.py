"""Finds out whether someone else could change code that root is about to run."""

import contextlib
import grp
import os
import pwd
from pathlib import Path

from mitigauge.node.boot import trust

CURE = "Use a folder that only you and root can change (see paths.work), or do not run as root."


def untrusted(path: Path | str) -> str | None:
    """Say who, beside root and the user who called sudo, can change a path or a folder above it.

    The path need not exist yet. If this process is not root's, there is nothing to say.
    """
    if os.geteuid():
        return None
    caller = os.environ.get("SUDO_UID", "")
    user = int(caller) if caller.isdigit() else 0
    check = trust.flaw_above if os.path.exists(path) else trust.flaw_in_parents
    return check(os.path.realpath(path), user, _private_groups({0, user}))


def _private_groups(users: set[int]) -> list[int]:
    """Return the groups that belong to one of these users alone, as with a umask of 002."""
    found = []
    for user in users:
        with contextlib.suppress(KeyError):
            account = pwd.getpwuid(user)
            group = grp.getgrgid(account.pw_gid)
            if {group.gr_name, *group.gr_mem} == {account.pw_name}:
                found.append(group.gr_gid)
    return found
