"""One thing that a preflight found."""

from typing import NamedTuple

SLURM_CONFIG = "Add the lines of `mitigauge site slurm-config`, and restart slurmctld and slurmd."


class Finding(NamedTuple):
    #: ok, warning or error
    level: str
    found: str
    hint: str = ""
