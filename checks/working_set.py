import os
from typing import Iterator

import reframe as rfm
from reframe.core.builtins import variable

from mitigauge.harness import Benchmark
from mitigauge.node.job.timed import expect, timed_runs, with_rate
from mitigauge.node.job.workload import Run, Task


@rfm.simple_test
class working_set(Benchmark):
    """System calls between walks over 0 to 64 MiB, on 4 KiB pages and on huge ones.

    A walk adds one to a count in every 4 KiB, and each count must equal the passes. The kernel
    must show the page size that was asked for, before and after.
    """

    suite = "kernel"
    sources = "micro"
    make_target = "working_set"
    variants = {
        f"working_set_{pages}_{size}": {"mib": mib, "pages": pages}
        for pages in ("4k", "huge")
        for size, mib in {
            "0mib": 0,
            "64kib": 0.0625,
            "256kib": 0.25,
            "1mib": 1,
            "4mib": 4,
            "16mib": 16,
            "64mib": 64,
        }.items()
    }

    # A pass is one system call and one touch in every 4 KiB. passes = touches / (pages + 64). Sets
    # that outgrow the TLB get fewer touches, as each then costs many times more.
    touches = variable(int)
    protocols = {
        "smoke": {"touches": 200_000, "runs": 2, "warmups": 0, "estimate_seconds": 0.1},
        "quick": {
            "touches": 20_000_000,
            "estimate_seconds": 0.5,
            "working_set_4k_16mib": {"touches": 4_000_000},
            "working_set_4k_64mib": {"touches": 4_000_000},
            "working_set_huge_16mib": {"touches": 4_000_000},
            "working_set_huge_64mib": {"touches": 4_000_000},
        },
        "paper": {
            "touches": 100_000_000,
            "estimate_seconds": 2,
            "working_set_4k_16mib": {"touches": 20_000_000},
            "working_set_4k_64mib": {"touches": 20_000_000},
            "working_set_huge_16mib": {"touches": 20_000_000},
            "working_set_huge_64mib": {"touches": 20_000_000},
        },
    }


# The rest runs on the nodes.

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
