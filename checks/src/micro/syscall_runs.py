"""A loop around one system call."""

import os
from typing import Iterator

from timed_program import expect, timed_runs, with_rate

from mitigauge.node.job.workload import Run, Task, WorkFailed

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
