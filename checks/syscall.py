import os
from typing import Iterator

import reframe as rfm
from reframe.core.builtins import variable

from mitigauge.harness import Benchmark
from mitigauge.node.job.timed import expect, timed_runs, with_rate
from mitigauge.node.job.workload import Run, Task, WorkFailed


@rfm.simple_test
class syscall(Benchmark):
    """A loop around one system call, getppid, with the split of user and kernel time.

    The answers must add up to the calls times the parent's id, and a long run must have spent
    time in the kernel.
    """

    suite = "kernel"
    sources = "micro"
    make_target = "syscall"

    # The paper has no such benchmark; `paper` is the count that `perf bench syscall basic` uses.
    calls = variable(int)
    protocols = {
        "smoke": {"calls": 50_000, "estimate_seconds": 0.1},
        "quick": {"calls": 2_000_000, "estimate_seconds": 1},
        "paper": {"calls": 10_000_000, "estimate_seconds": 4},
    }


# The rest runs on the nodes.

#: The split is sampled at the clock's ticks. Over this long, some tick must land in the kernel.
SURE_SPLIT_SECONDS = 0.5


def runs(task: Task) -> Iterator[Run]:
    calls = task.sizes["calls"]
    for run in timed_runs(task, "syscall", calls):
        expect("the sum of getppid's answers", run.pop("answers"), calls * os.getpid())
        busy = run["user_seconds"] + run["system_seconds"]
        if busy >= SURE_SPLIT_SECONDS and not run["system_seconds"]:
            raise WorkFailed(f"The work was not done: none of {busy:.1f} s was in the kernel.")
        run["kernel_share"] = run["system_seconds"] / busy if busy else None
        yield with_rate(run, "call", calls)
