"""Writes a new file one byte at a time, on local scratch."""

import os
from typing import Iterator

from mitigauge.node.job.scratch import file_system
from mitigauge.node.job.workload import Run, Task, WorkFailed

REMOTE = ("nfs", "nfs4", "lustre", "gpfs", "beegfs", "ceph", "cifs", "9p", "panfs", "wekafs")


def write_file(task: Task, path: str) -> Run:
    wanted = task.sizes["bytes"]
    if wanted < 1:
        raise WorkFailed(f"bytes is {wanted}. Give a positive number in the site file's [sizes].")
    run = task.time(["dd", "if=/dev/zero", f"of={path}", "bs=1", f"count={wanted}"])
    written = os.path.getsize(path) if os.path.exists(path) else 0
    if written != wanted:
        raise WorkFailed(f"dd wrote {written} of {wanted} bytes to {path} on {task.node}.")
    return run


def runs(task: Task) -> Iterator[Run]:
    kind = file_system(task.scratch)["type"]
    task.identify(file_system=kind)
    if kind in REMOTE:
        task.warn(
            f"The scratch folder is on {kind}, which is not local. "
            "Set local_scratch under [paths] in the site file."
        )
    for number in range(task.total_runs):
        path = os.path.join(task.scratch, f"zeros-{number}")
        run = write_file(task, path)
        os.remove(path)  # Or its pages would be written back during a later run.
        yield run
