"""Vector gathers from a table of squares."""

from typing import Iterator

from timed_program import WORD, expect, timed_runs, with_rate

from mitigauge.node.job.workload import Run, Task

ENTRIES = 2048
SUM_OF_SQUARES = (ENTRIES - 1) * ENTRIES * (2 * ENTRIES - 1) // 6
LANES = {"avx2": 4, "avx512": 8}


def runs(task: Task) -> Iterator[Run]:
    instructions, passes = task.parameters["instructions"], task.sizes["passes"]
    for run in timed_runs(task, "gather", instructions, passes):
        expect("the sum of what was gathered", run.pop("sum"), passes * SUM_OF_SQUARES % WORD)
        yield with_rate(run, "gather", passes * ENTRIES // LANES[instructions])
