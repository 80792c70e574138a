from typing import Iterator

import reframe as rfm
from reframe.core.builtins import variable

from mitigauge.harness import Benchmark
from mitigauge.node.job.timed import WORD, expect, identified, printed, with_rate
from mitigauge.node.job.workload import Run, Skipped, Task


@rfm.simple_test
class mpi(Benchmark):
    """MPI ping-pong latency and allreduce of 8 bytes, on one node and across two.

    Every rank's answer must equal its closed form, and the ranks must be on as many nodes as the
    name says.
    """

    suite = "mpi"
    sources = "micro"
    make_target = "mpi"
    placement = "pair"
    one_process = True
    start_seconds = 0.5
    variants = {
        f"mpi_{pattern}_{span}": {"pattern": pattern, "nodes": nodes}
        for span, nodes in (("1node", 1), ("2nodes", 2))
        for pattern in ("pingpong", "allreduce")
    }

    # Operations are round trips or reductions. Allreduce has a rank for each core, up to
    # ranks_per_node. Two nodes get fewer operations, because the network may be TCP.
    operations = variable(int)
    ranks_per_node = variable(int)
    protocols = {
        "smoke": {
            "operations": 500,
            "ranks_per_node": 2,
            "estimate_seconds": 0.5,
            "mpi_pingpong_2nodes": {"operations": 200},
            "mpi_allreduce_2nodes": {"operations": 200},
        },
        "quick": {
            "operations": 500_000,
            "ranks_per_node": 16,
            "estimate_seconds": 1,
            "mpi_pingpong_2nodes": {"operations": 20_000},
            "mpi_allreduce_2nodes": {"operations": 20_000},
        },
        "paper": {
            "operations": 2_000_000,
            "ranks_per_node": 16,
            "estimate_seconds": 4,
            "mpi_pingpong_2nodes": {"operations": 100_000},
            "mpi_allreduce_2nodes": {"operations": 100_000},
        },
    }


# The rest runs on the nodes.


def _ranks(task: Task) -> int:
    if task.parameters["pattern"] == "pingpong":
        return 2
    on_each = min(task.sizes["ranks_per_node"], len(task.cores))
    return int(max(2, on_each * task.parameters["nodes"]))


def runs(task: Task) -> Iterator[Run]:
    pattern, nodes = task.parameters["pattern"], task.parameters["nodes"]
    if nodes == 2 and task.peer.is_loopback:
        raise Skipped(f"It needs two nodes, and {task.node} has no partner.")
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
