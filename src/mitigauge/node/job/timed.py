"""Runs the programs built on checks/src/micro/timed.h, and checks the evidence that they print."""

import os
from typing import Any, Iterator, List, Sequence

from mitigauge.node.files import checksum
from mitigauge.node.job.workload import Run, Skipped, Task, WorkFailed

WORD = 2**64


def built(task: Task, name: str) -> str:
    """Return the path of a program that the Makefile made."""
    path = os.path.join(task.source, name)
    if not os.path.isfile(path):
        raise WorkFailed(f"{path} has not been built. Run make in that folder.")
    return path


def identified(task: Task, name: str) -> str:
    """Return a built program's path, and record its checksum as part of the work."""
    path = built(task, name)
    task.identify(binary_sha256=checksum(path))
    return path


def chosen_cpu(task: Task) -> int:
    """Return the CPU to pin a benchmark to: the last, since the first tends to take interrupts."""
    task.note(cpu=task.cores[-1])
    return task.cores[-1]


def printed(task: Task, argv: Sequence[Any]) -> List[Run]:
    results = list(task.stream([str(word) for word in argv]))
    if not results:
        raise WorkFailed(f"{task.benchmark} ended on {task.node} without printing a result.")
    if "skipped" in results[-1]:
        reason = results[-1].pop("skipped")
        task.note(**results[-1])
        raise Skipped(f"On {task.node}, {reason}.")
    return results


def timed_runs(task: Task, name: str, *arguments: Any) -> Iterator[Run]:
    """Yield runs of a built program, each in a new process with a new layout of memory."""
    argv = [identified(task, name), chosen_cpu(task), *arguments]
    while True:
        yield printed(task, argv)[-1]


def expect(what: str, found: Any, expected: Any) -> None:
    if found != expected:
        raise WorkFailed(f"The work was not done: {what} is {found!r}, and should be {expected!r}.")


def expect_at_least(what: str, found: int, least: int) -> None:
    if found < least:
        raise WorkFailed(f"The work was not done: {what} is {found}, and should reach {least}.")


def expect_file(writer: str, path: str, size: int) -> None:
    written = os.path.getsize(path) if os.path.exists(path) else 0
    if written != size:
        raise WorkFailed(f"{writer} wrote {written} of {size} bytes to {path}.")


def with_rate(run: Run, event: str, count: int) -> Run:
    return {**run, f"ns_per_{event}": run["seconds"] / count * 1e9}
