"""Runs the programs built on checks/src/micro/timed.h, and checks the evidence that they print."""

import os
from typing import Any, Iterator, List, Sequence

from mitigauge.node.files import checksum
from mitigauge.node.job.workload import Run, Skipped, Task, WorkFailed

WORD = 2**64


def built(task: Task, name: str) -> str:
    """The path of a program that the Makefile made."""
    path = os.path.join(task.source, name)
    if not os.path.isfile(path):
        raise WorkFailed(f"{path} has not been built. Run make in that folder.")
    return path


def identified(task: Task, name: str) -> str:
    """As `built`, and times from any other binary will not be compared with this one's."""
    path = built(task, name)
    task.identify(binary_sha256=checksum(path))
    return path


def chosen_cpu(task: Task) -> int:
    """The last, because the first tends to take the interrupts."""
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
    """A new process for each run, so that no one layout of memory decides them all."""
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
