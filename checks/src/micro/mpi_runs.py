"""Ping-pong and allreduce, on one node or across a pair."""

from typing import Iterator

from timed_program import WORD, expect, identified, printed, refuse_empty_work, with_rate

from mitigauge.node.job.workload import Run, Skipped, Task


def _ranks(task: Task) -> int:
    if task.parameters["pattern"] == "pingpong":
        return 2
    on_each = min(task.sizes["ranks_per_node"], len(task.cores))
    return int(max(2, on_each * task.parameters["nodes"]))


def runs(task: Task) -> Iterator[Run]:
    pattern, nodes = task.parameters["pattern"], task.parameters["nodes"]
    if nodes == 2 and task.peer.is_loopback:
        raise Skipped(f"It needs two nodes, and {task.node} has no partner.")
    refuse_empty_work(task)
    count, ranks = task.sizes["operations"], _ranks(task)
    if pattern == "pingpong":
        answer, event, events = 3 * count, "message", 2 * count
    else:
        answer = count * (count + 1) // 2 * (ranks * (ranks + 1) // 2)
        event, events = "allreduce", count
    launcher = task.mpi(ranks, across_pair=nodes == 2)
    for run in printed(task, [*launcher, identified(task, "mpi"), pattern, count, task.total_runs]):
        expect("the count of ranks that joined", run.pop("ranks"), ranks)
        expect("the count of nodes that hold ranks", run.pop("nodes"), nodes)
        for end in ("least", "most"):
            expect("a rank's answer", run.pop(end), answer % WORD)
        cpus = run.pop("cpus")
        task.identify(ranks=ranks, cpus=cpus)
        if cpus < ranks:
            task.warn(
                "Ranks had to share a CPU, so this times the scheduler more than MPI. "
                "Give the job a core for each rank."
            )
        yield with_rate(run, event, events)
