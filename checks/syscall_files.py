import os
from typing import Iterator

import reframe as rfm
from reframe.core.builtins import variable

from mitigauge.harness import Benchmark
from mitigauge.node.job.timed import expect, timed_runs, with_rate
from mitigauge.node.job.workload import Run, Task


@rfm.simple_test
class syscall_files(Benchmark):
    """Calls that give the kernel work to do: open, fstat, read and close on a small cached file.

    The sizes and the bytes that the calls return must add up to the file's, times the passes.
    """

    suite = "kernel"
    sources = "micro"
    make_target = "syscall_files"

    # A pass is four system calls.
    passes = variable(int)
    protocols = {
        "smoke": {"passes": 2000, "estimate_seconds": 0.1},
        "quick": {"passes": 200_000, "estimate_seconds": 1},
        "paper": {"passes": 1_000_000, "estimate_seconds": 4},
    }


# The rest runs on the nodes.

CALLS_A_PASS = 4
PATH = "one/two/file"
CONTENT = bytes(range(256)) * 4


def runs(task: Task) -> Iterator[Run]:
    passes = task.sizes["passes"]
    path = os.path.join(task.scratch, PATH)
    os.makedirs(os.path.dirname(path))
    with open(path, "wb") as file:
        file.write(CONTENT)
    task.identify(calls=CALLS_A_PASS * passes, file_system=task.facts["file_system"])
    for run in timed_runs(task, "syscall_files", task.scratch, PATH, passes):
        expect("the sum of the sizes", run.pop("sizes"), passes * len(CONTENT))
        expect("the sum of the last bytes read", run.pop("last_bytes"), passes * CONTENT[-1])
        yield with_rate(run, "call", CALLS_A_PASS * passes)
