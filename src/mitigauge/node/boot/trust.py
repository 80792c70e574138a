"""Whether only root can have written a file."""

import os
import stat
from typing import Optional

from mitigauge.node.boot.failure import BootError


def _flaw(path: str, also_trusted: int = 0) -> Optional[str]:
    status = os.stat(path)
    if status.st_uid not in (0, also_trusted):
        return "{} belongs to user {}, not to root".format(path, status.st_uid)
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return "{} can be written by its group or by anyone".format(path)
    return None


def flaw_above(path: str) -> Optional[str]:
    """The first flaw in a file or in the folders that lead to it."""
    path = os.path.realpath(path)
    found = _flaw(path)
    while not found and path != "/":
        path = os.path.dirname(path)
        status = os.stat(path)
        # In root's sticky folder nobody can replace another's file.
        if not (status.st_mode & stat.S_ISVTX and status.st_uid == 0):
            found = _flaw(path)
    return found


def require(path: str) -> None:
    # Nobody gains by their own file, so a caller who is not root may own it.
    found = _flaw(path, os.geteuid())
    if found:
        raise BootError("{}. Run: chown root: {p} && chmod go-w {p}".format(found, p=path))
