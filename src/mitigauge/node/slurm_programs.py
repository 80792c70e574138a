"""Finds Slurm's programs from inside a job."""

import os
from typing import Optional


def slurm_program(name: str, slurm_bin: Optional[str]) -> str:
    """From the job's PATH, else from the site's folder."""
    folders = [*os.get_exec_path(), slurm_bin]
    paths = (os.path.join(folder, name) for folder in folders if folder)
    return next((path for path in paths if os.access(path, os.X_OK)), name)
