import os
from typing import Iterator

import reframe as rfm
from reframe.core.builtins import variable

from mitigauge.harness import Benchmark
from mitigauge.node.job.timed import expect_file
from mitigauge.node.job.workload import Run, Task


@rfm.simple_test
class dd_local(Benchmark):
    """dd with bs=1 from /dev/zero to a new file on local scratch.

    Two system calls a byte. The file must have its full size.
    """

    suite = "paper"

    bytes = variable(int)
    protocols = {
        "smoke": {"bytes": 10_000, "estimate_seconds": 0.1},
        "quick": {"bytes": 2_000_000, "estimate_seconds": 3},
        "paper": {"bytes": 10_000_000, "estimate_seconds": 15},
    }


# The rest runs on the nodes.

REMOTE = ("nfs", "nfs4", "lustre", "gpfs", "beegfs", "ceph", "cifs", "9p", "panfs", "wekafs")


def runs(task: Task) -> Iterator[Run]:
    count, kind = task.sizes["bytes"], task.facts["file_system"]
    task.identify(file_system=kind)
    if kind in REMOTE:
        task.warn(
            f"The scratch folder is on {kind}, which is not local. "
            "Set local_scratch under [paths] in the site file."
        )
    for number in range(task.total_runs):
        path = os.path.join(task.scratch, f"zeros-{number}")
        run = task.time(["dd", "if=/dev/zero", f"of={path}", "bs=1", f"count={count}"])
        expect_file("dd", path, count)
        os.remove(path)  # Or its pages would be written back during a later run.
        yield run
