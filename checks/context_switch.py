from typing import Iterator

import reframe as rfm
from reframe.core.builtins import variable

from mitigauge.harness import Benchmark
from mitigauge.node.job.timed import expect, expect_at_least, timed_runs, with_rate
from mitigauge.node.job.workload import Run, Task


@rfm.simple_test
class context_switch(Benchmark):
    """Two processes, or two threads, on one CPU hand a token to and fro through pipes.

    The token must come back with every hand-over added, and the kernel must have counted two
    switches for each round trip.
    """

    suite = "kernel"
    sources = "micro"
    make_target = "context_switch"
    variants = {
        f"context_switch_{between}": {"between": between} for between in ("processes", "threads")
    }

    # A round trip is two switches.
    round_trips = variable(int)
    protocols = {
        "smoke": {"round_trips": 2000, "estimate_seconds": 0.1},
        "quick": {"round_trips": 100_000, "estimate_seconds": 0.5},
        "paper": {"round_trips": 400_000, "estimate_seconds": 2},
    }


# The rest runs on the nodes.


def runs(task: Task) -> Iterator[Run]:
    trips = task.sizes["round_trips"]
    switches = 2 * trips
    for run in timed_runs(task, "context_switch", task.parameters["between"], trips):
        expect("the token", run.pop("token"), switches)
        expect_at_least("the kernel's count of switches", run["context_switches"], switches)
        yield with_rate(run, "switch", switches)
