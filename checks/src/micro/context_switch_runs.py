"""A token handed to and fro on one CPU."""

from typing import Iterator

from timed_program import expect, expect_at_least, timed_runs, with_rate

from mitigauge.node.job.workload import Run, Task


def runs(task: Task) -> Iterator[Run]:
    trips = task.sizes["round_trips"]
    switches = 2 * trips
    for run in timed_runs(task, "context_switch", task.parameters["between"], trips):
        expect("the token", run.pop("token"), switches)
        expect_at_least("the kernel's count of switches", run["context_switches"], switches)
        yield with_rate(run, "switch", switches)
