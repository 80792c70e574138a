"""The file that fio works on: made here, in the task's own folder, and read back as proof."""

import os
import shutil

from mitigauge.node.job.workload import Task, WorkFailed

#: fio splits a path at colons, so it is given this name and the folder as its directory.
NAME = "fio.data"
BLOCK = 4096
MIB = 1024 * 1024
#: Left free for everyone else on the file system.
SPARE_MIB = 64


def create(task: Task) -> str:
    """Random bytes, really written: holes and zeros can be read without touching the device."""
    mib, free = task.sizes["file_mib"], shutil.disk_usage(task.scratch).free // MIB
    if free < mib + SPARE_MIB:
        raise WorkFailed(
            f"{os.path.dirname(task.scratch)} on {task.node} has {free} MiB free, and fio needs "
            f"{mib + SPARE_MIB}. Free some, or set local_scratch under [paths] in the site file."
        )
    path = os.path.join(task.scratch, NAME)
    with open(path, "xb") as file:
        for _ in range(mib):
            file.write(os.urandom(MIB))
        file.flush()
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return path


def blocks_holding(path: str, pattern: bytes) -> int:
    block, count = pattern * (BLOCK // len(pattern)), 0
    with open(path, "rb") as file:
        for piece in iter(lambda: file.read(MIB), b""):
            count += sum(piece.startswith(block, at) for at in range(0, len(piece), BLOCK))
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return count
