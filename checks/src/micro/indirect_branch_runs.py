"""Calls through pointers, in a build with retpolines or in one without."""

from typing import Iterator

from timed_program import WORD, expect, timed_runs, with_rate

from mitigauge.node.job.workload import Run, Task, WorkFailed

TARGETS = 8


def value_after(rounds: int) -> int:
    """Step n is x -> 3x + n, so a round is x -> ax + c, and rounds make a geometric series."""
    a = 3**TARGETS
    c = sum(n * 3 ** (TARGETS - n) for n in range(1, TARGETS + 1))
    return int(c * ((pow(a, rounds, (a - 1) * WORD) - 1) // (a - 1)) % WORD)


def runs(task: Task) -> Iterator[Run]:
    build, rounds = task.parameters["build"], task.sizes["rounds"]
    for run in timed_runs(task, f"indirect_branch_{build}", build, rounds):
        expect("the value after every call", run.pop("value"), value_after(rounds))
        thunk = bool(run.pop("thunk"))
        if thunk != (build == "retpoline"):
            raise WorkFailed(
                f"The {build} build's calls {'go' if thunk else 'do not go'} through a retpoline. "
                "Set CC to a GCC or Clang that adds no flags of its own."
            )
        yield with_rate(run, "call", rounds * TARGETS)
