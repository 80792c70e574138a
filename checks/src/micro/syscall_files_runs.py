"""System calls on a small file in the page cache."""

import os
from typing import Iterator

from timed_program import expect, timed_runs, with_rate

from mitigauge.node.job.workload import Run, Task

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
