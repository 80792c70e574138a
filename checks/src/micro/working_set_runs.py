"""System calls between walks over memory."""

import os
from typing import Iterator

from timed_program import expect, timed_runs, with_rate

from mitigauge.node.job.workload import Run, Task

STOPS_PER_MIB = 256
#: A system call is charged as this many stops, so that small and large sets take a like time.
CALL_IN_STOPS = 64


def runs(task: Task) -> Iterator[Run]:
    pages, stops = task.parameters["pages"], round(task.parameters["mib"] * STOPS_PER_MIB)
    passes = max(1, task.sizes["touches"] // (stops + CALL_IN_STOPS))
    task.identify(passes=passes)
    for run in timed_runs(task, "working_set", pages, stops, passes):
        expect("the sum of getppid's answers", run.pop("answers"), passes * os.getpid())
        expect(f"the count of pages touched {passes} times", run.pop("pages_walked"), stops)
        if pages == "huge":
            task.note(huge_pages_granted=True)
        yield with_rate(run, "pass", passes)
