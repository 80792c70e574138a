from typing import Iterator

import reframe as rfm
from reframe.core.builtins import variable

from mitigauge.harness import Benchmark
from mitigauge.node.job.changed import has_own_builds
from mitigauge.node.job.timed import WORD, expect, timed_runs, with_rate
from mitigauge.node.job.workload import Run, Task, WorkFailed


@rfm.simple_test
class indirect_branch(Benchmark):
    """Calls through function pointers, built with and without the compiler's retpolines.

    The functions' result must equal its closed form, and the timed loop must go through a
    retpoline in the one build and not in the other.
    """

    suite = "cpu"
    sources = "micro"
    make_target = "indirect_branch"
    variants = {f"indirect_branch_{build}": {"build": build} for build in ("plain", "retpoline")}

    # A round is eight calls.
    rounds = variable(int)
    protocols = {
        "smoke": {"rounds": 100_000, "estimate_seconds": 0.1},
        "quick": {"rounds": 15_000_000, "estimate_seconds": 1},
        "paper": {"rounds": 60_000_000, "estimate_seconds": 3},
    }


# The rest runs on the nodes.

TARGETS = 8


def value_after(rounds: int) -> int:
    """Return the value that the timed loop must end with.

    Step n is x -> 3x + n, so a round is x -> ax + c, and the rounds make a geometric series.
    """
    a = 3**TARGETS
    c = sum(n * 3 ** (TARGETS - n) for n in range(1, TARGETS + 1))
    return int(c * ((pow(a, rounds, (a - 1) * WORD) - 1) // (a - 1)) % WORD)


def runs(task: Task) -> Iterator[Run]:
    build, rounds = task.parameters["build"], task.sizes["rounds"]
    for run in timed_runs(task, f"indirect_branch_{build}", build, rounds):
        expect("the value after every call", run.pop("value"), value_after(rounds))
        thunk = bool(run.pop("thunk"))
        # A configuration's own compiler or flags may put retpolines into the plain build too.
        if thunk != (build == "retpoline") and not (thunk and has_own_builds(task.process.wanted)):
            raise WorkFailed(
                f"The {build} build's calls {'go' if thunk else 'do not go'} through a retpoline. "
                "Set CC to a GCC or Clang that adds no flags of its own."
            )
        task.note(retpolines=thunk)
        yield with_rate(run, "call", rounds * TARGETS)
