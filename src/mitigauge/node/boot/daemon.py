"""The Slurm daemon that started this program, and the Slurm commands that belong to it."""

import os
from typing import Optional

from mitigauge.node.boot import machine

_DAEMONS = ("slurmd", "slurmctld", "slurmstepd")
#: A site's wrapper or a shell may stand between the daemon and this program.
_GENERATIONS = 4


def program() -> Optional[str]:
    """Return the daemon's path, or None if a person ran this program."""
    pid = str(os.getppid())
    for _ in range(_GENERATIONS):
        try:
            # An upgrade leaves " (deleted)" after the name.
            path = os.readlink(f"{machine.PROC}/{pid}/exe").split(" (")[0]
        except OSError:
            return None
        # Debian's are slurmd-wlm and the like.
        if os.path.basename(path).partition("-")[0] in _DAEMONS:
            return path
        pid = machine.text_of(f"{machine.PROC}/{pid}/stat").rpartition(")")[2].split()[1]
    return None


def commands_folder(slurm_bin: Optional[str], daemon: Optional[str]) -> Optional[str]:
    """Find Slurm's commands. Its scripts get no PATH, but the commands are beside the daemons."""
    from mitigauge.node.boot import programs

    beside = daemon and os.path.join(os.path.dirname(os.path.dirname(daemon)), "bin")
    folders = filter(None, [slurm_bin, beside, *programs.PATH.split(":")])
    return next((each for each in folders if os.access(f"{each}/scontrol", os.X_OK)), None)
