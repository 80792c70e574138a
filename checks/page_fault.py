from typing import Iterator

import reframe as rfm
from reframe.core.builtins import variable

from mitigauge.harness import Benchmark
from mitigauge.node.job.timed import expect_at_least, timed_runs, with_rate
from mitigauge.node.job.workload import Run, Task


@rfm.simple_test
class page_fault(Benchmark):
    """The first write to each page of fresh memory, which is then given back.

    The kernel must have counted a fault for every page.
    """

    suite = "kernel"
    sources = "micro"
    make_target = "page_fault"

    # Faults = pages x passes.
    pages = variable(int)
    passes = variable(int)
    protocols = {
        "smoke": {"pages": 1024, "passes": 4, "estimate_seconds": 0.1},
        "quick": {"pages": 4096, "passes": 64, "estimate_seconds": 0.5},
        "paper": {"pages": 4096, "passes": 256, "estimate_seconds": 2},
    }


# The rest runs on the nodes.


def runs(task: Task) -> Iterator[Run]:
    pages, passes = task.sizes["pages"], task.sizes["passes"]
    for run in timed_runs(task, "page_fault", pages, passes):
        task.identify(page_bytes=run.pop("page_bytes"))
        expect_at_least("the kernel's count of faults", run["page_faults"], pages * passes)
        yield with_rate(run, "fault", pages * passes)
