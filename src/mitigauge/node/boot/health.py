"""Runs the site's health check on a node that has just been resumed.

A check such as NHC keeps a drain reason that is not its own, so its failure during mitigauge's
drain leaves no mark. Once the node is resumed, the same check drains it with its own reason.
"""

import contextlib
from typing import List

from mitigauge.node.boot import programs
from mitigauge.node.boot.failure import BootError


def check(command: List[str]) -> None:
    """Run the program. Its exit code means nothing, here as in Slurm: only its drain counts."""
    with contextlib.suppress(BootError):
        programs.run(command)
