"""Replaces what a folder holds. The folder itself stays, since a process may be working in it."""

import os
import shutil
import subprocess
from typing import Optional, Union

AnyPath = Union[str, "os.PathLike[str]"]
#: A run that is this many times faster than the first has carried on from its files.
_RESUMED_SPEED_UP = 20
#: Below this, one stall in the first run can make the same difference.
_LEAST_FIRST_SECONDS = 0.1


def has_carried_on(first_seconds: float, seconds: float) -> bool:
    """Say whether a run in a folder that was not renewed skipped the first run's work."""
    return first_seconds > max(_RESUMED_SPEED_UP * seconds, _LEAST_FIRST_SECONDS)


def fill(folder: AnyPath, source: Optional[AnyPath] = None) -> None:
    """Make a folder a copy of another, or empty."""
    os.makedirs(folder, exist_ok=True)
    for entry in list(os.scandir(folder)):
        (shutil.rmtree if entry.is_dir(follow_symlinks=False) else os.remove)(entry.path)
    if source:
        command = ["cp", "-a", "--reflink=auto", os.path.join(source, "."), os.fspath(folder)]
        done = subprocess.run(command, stderr=subprocess.PIPE)
        if done.returncode:
            raise OSError(done.stderr.decode(errors="replace").strip()[-500:])


def move(source: AnyPath, folder: AnyPath) -> None:
    """Move all that `source` holds into `folder`, and delete what `folder` held before."""
    fill(folder)
    for name in os.listdir(source):
        os.rename(os.path.join(source, name), os.path.join(folder, name))
