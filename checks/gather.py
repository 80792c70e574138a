from typing import Iterator

import reframe as rfm
from reframe.core.builtins import variable

from mitigauge.harness import Benchmark
from mitigauge.node.job.timed import WORD, expect, timed_runs, with_rate
from mitigauge.node.job.workload import Run, Task


@rfm.simple_test
class gather(Benchmark):
    """AVX2 and AVX-512 gathers, which the microcode against Downfall slows.

    What was gathered must add up to its closed form.
    """

    suite = "cpu"
    sources = "micro"
    make_target = "gather"
    variants = {f"gather_{name}": {"instructions": name} for name in ("avx2", "avx512")}

    # A pass gathers 2,048 entries of 8 bytes.
    passes = variable(int)
    protocols = {
        "smoke": {"passes": 2000, "estimate_seconds": 0.1},
        "quick": {"passes": 500_000, "estimate_seconds": 0.5},
        "paper": {"passes": 2_000_000, "estimate_seconds": 2},
    }


# The rest runs on the nodes.

ENTRIES = 2048
SUM_OF_SQUARES = (ENTRIES - 1) * ENTRIES * (2 * ENTRIES - 1) // 6
LANES = {"avx2": 4, "avx512": 8}


def runs(task: Task) -> Iterator[Run]:
    instructions, passes = task.parameters["instructions"], task.sizes["passes"]
    for run in timed_runs(task, "gather", instructions, passes):
        expect("the sum of what was gathered", run.pop("sum"), passes * SUM_OF_SQUARES % WORD)
        yield with_rate(run, "gather", passes * ENTRIES // LANES[instructions])
