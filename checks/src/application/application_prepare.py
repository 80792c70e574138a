"""Makes an application's inputs once a campaign, so that every configuration reads the same."""

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
from typing import List, Optional

from mitigauge.node.files import open_private
from mitigauge.node.job import changed
from mitigauge.node.job.workload import Task, WorkFailed


def prepared(task: Task, command: List[str]) -> Optional[str]:
    """The folder that each run starts with a copy of, if there is one."""
    if not command:
        return None
    key = json.dumps([command, task.work], sort_keys=True).encode()
    folder = f"{task.inputs['prepared']}-{hashlib.sha256(key).hexdigest()[:8]}"
    os.makedirs(os.path.dirname(folder), exist_ok=True)
    with open(folder + ".lock", "a") as lock:
        with contextlib.suppress(OSError):  # Without locks several nodes prepare, and one wins.
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not os.path.isdir(folder):
            _prepare(task, command, folder)
    return None if task.inputs["directory"] else folder


def _prepare(task: Task, command: List[str], folder: str) -> None:
    draft, log = f"{folder}.{task.node}", f"{folder}.{task.node}.log"
    shutil.rmtree(draft, ignore_errors=True)
    os.mkdir(draft)
    for path in (log, log + ".err"):  # They may quote the arguments.
        open(path, "w", opener=open_private).close()
    # An MPI program that sees a Slurm step takes itself for one of its ranks.
    alone = ["env", *(f"--unset={name}" for name in os.environ if name.startswith("SLURM"))]
    first = changed.before_building(
        task.process.wanted, os.path.dirname(changed.__file__), os.path.join(task.scratch, "cc")
    )
    if first:
        alone += ["bash", "-c", " && ".join([*first, 'exec "$@"']), "bash"]
    try:
        task.time(
            [*alone, *command],
            stdout=log,
            stderr=log + ".err",
            cwd=task.inputs["directory"] or draft,
            env=task.inputs["environment"],
            called=command[0],
            is_measured=False,
        )
    except WorkFailed as error:
        raise WorkFailed(
            f"The prepare step of {task.benchmark} failed. See {log}*\n{error}"
        ) from None
    try:
        os.rename(draft, folder)
    except OSError:
        if not os.path.isdir(folder):
            raise
        shutil.rmtree(draft, ignore_errors=True)


def copy(task: Task, inputs: str, folder: str) -> None:
    task.output(["cp", "-RP", "--preserve=timestamps", os.path.join(inputs, "."), folder])
