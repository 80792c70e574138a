"""Finds Slurm's programs from inside a job."""

import os
import shutil
from typing import Optional


def slurm_program(name: str, slurm_bin: Optional[str]) -> str:
    """Return the path of a Slurm program, from the job's PATH or else the site's folder."""
    folders = filter(None, [*os.get_exec_path(), slurm_bin])
    return shutil.which(name, path=os.pathsep.join(folders)) or name
