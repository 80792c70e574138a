"""Asks Slurm what each node has to give to jobs, and which nodes are alike."""

import re
from collections import Counter
from typing import NamedTuple

from mitigauge.node.slurm.client import Slurm
from mitigauge.node.slurm.replies import FEATURE_PREFIX, fields, states, words


class Size(NamedTuple):
    """What jobs can have of one node. None is unknown, and memory is in MiB."""

    cpus: int | None = None
    memory: int | None = None
    gpus: int | None = None


class SlurmNode(NamedTuple):
    name: str
    partitions: frozenset[str]
    size: Size
    #: The name of its type, unless the site file gives it one.
    node_type: str


def ask_nodes(folder: str | None) -> list[SlurmNode]:
    """Return the nodes that can run jobs. `folder` holds Slurm's commands."""
    answer = Slurm(folder).call("scontrol", "--oneliner", "--all", "show", "node")
    rows = [fields(line) for line in answer.split("\n") if line.startswith("NodeName=")]
    found = [
        (row, words(row.get("Partitions", "")), _make(row))
        for row in rows
        if words(row.get("Partitions", "")) and "FUTURE" not in states(row.get("State", ""))
    ]
    # Slurm knows no CPU models. Like nodes in separate partitions may well have different ones.
    alike = Counter((each, make) for _, partitions, make in found for each in partitions)
    nodes = []
    for row, partitions, make in found:
        _, largest = min((-alike[each, make], each) for each in partitions)
        name = re.sub(r"[^A-Za-z0-9_-]", "_", f"{largest}_{make}")
        nodes.append(SlurmNode(row["NodeName"], partitions, _size(row), name))
    return nodes


def _size(row: dict[str, str]) -> Size:
    """Leave out the cores and the memory that are set aside for the system."""
    memory = int(row.get("RealMemory", 0)) - int(row.get("MemSpecLimit", 0))
    gpus = re.findall(r"(?:^|,)gpu(?::[^:,(]+)*:(\d+)(?=[(,]|$)", row.get("Gres", ""))
    return Size(
        cpus=int(row.get("CPUEfctv") or row.get("CPUTot") or 0) or None,
        # RealMemory is 1 where slurm.conf does not give it.
        memory=memory if memory > 1 else None,
        gpus=sum(map(int, gpus)),
    )


def _make(row: dict[str, str]) -> str:
    """Return all that Slurm knows of a node's hardware, such as 40c_188g_4gpu_cascade."""
    size = _size(row)
    parts = [f"{size.cpus}c"]
    if row.get("ThreadsPerCore", "1") != "1":
        parts.append(f"smt{row['ThreadsPerCore']}")
    if size.memory:
        parts.append(f"{round(size.memory / 1024)}g")
    if size.gpus:
        parts.append(f"{size.gpus}gpu")
    features = words(row.get("AvailableFeatures", ""))
    return "_".join(parts + sorted(f for f in features if not f.startswith(FEATURE_PREFIX)))
