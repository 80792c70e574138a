"""First touches of fresh memory."""

from typing import Iterator

from timed_program import expect_at_least, timed_runs, with_rate

from mitigauge.node.job.workload import Run, Task


def runs(task: Task) -> Iterator[Run]:
    pages, passes = task.sizes["pages"], task.sizes["passes"]
    for run in timed_runs(task, "page_fault", pages, passes):
        task.identify(page_bytes=run.pop("page_bytes"))
        expect_at_least("the kernel's count of faults", run["page_faults"], pages * passes)
        yield with_rate(run, "fault", pages * passes)
