"""Says of which type and size each job's nodes were, from the site file and from Slurm."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

import polars as pl

from mitigauge.cost import hostlists
from mitigauge.errors import InputError
from mitigauge.node.slurm.client import Slurm
from mitigauge.node.slurm.replies import FEATURE_PREFIX, fields, states, words
from mitigauge.settings.schema import NodeType, Site
from mitigauge.settings.values import expand_nodes, fold_nodes


class NodeSize(NamedTuple):
    """This says what jobs can have of one node. None is unknown, and memory is in MiB."""

    cpus: int | None = None
    memory: int | None = None
    gpus: int | None = None


class SizedNode(NamedTuple):
    name: str
    partitions: frozenset[str]
    size: NodeSize
    #: The name of its type, unless the site file gives it one.
    node_type: str


AskNodes = Callable[[], list[SizedNode]]
RESOURCES = NodeSize._fields
_KNOWN = pl.Schema(
    {"name": pl.String, "listed": pl.String, "usual": pl.String}
    | dict.fromkeys(RESOURCES, pl.Float64())
)


def ask_nodes(folder: str | None) -> list[SizedNode]:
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
        nodes.append(SizedNode(row["NodeName"], partitions, _size(row), name))
    return nodes


def _size(row: dict[str, str]) -> NodeSize:
    """Leave out the cores and the memory that are set aside for the system."""
    memory = int(row.get("RealMemory", 0)) - int(row.get("MemSpecLimit", 0))
    gpus = re.findall(r"(?:^|,)gpu(?::[^:,(]+)*:(\d+)(?=[(,]|$)", row.get("Gres", ""))
    return NodeSize(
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


class NodeTypes:
    """This gives each node its type.

    That is the type that lists it, else that of its job's partition, else the one that Slurm
    suggests.

    The work is done once for each place: a list of nodes in a partition.
    """

    def __init__(self, site: Site, ranges: pl.DataFrame, needs: Iterable[str], ask: AskNodes):
        """Find the types of the nodes in `ranges`, which has place, partition, low and high.

        `needs` names the resources that the jobs used.
        """
        self._written = site.node_type
        self._of_partition = {p: n for n, t in self._written.items() for p in t.partitions}
        #: The site's tables, and one for each type that only Slurm knows.
        self.tables = dict(self._written)
        #: Why Slurm was of no help, if it was asked in vain.
        self.silence = ""
        self._place(ranges, [])
        has_strays = (self._pieces["node_type"] == "").any()
        if has_strays or not all(_is_whole(table, needs) for table in self._written.values()):
            self._place(ranges, self._from_slurm(ask, ranges, has_strays))
        if not self.tables:
            raise InputError(
                f"The site file has no [node_type.NAME] table. {self.silence} Run this on a login "
                'node of the cluster, or add a table like:\n[node_type.cpu]\npartitions = ["cpu"]'
                '\ncpu = "Gold 6248"\ncpus = 40'
            )
        self._members = self._all_members()
        #: place, node_type and RESOURCES, with the number of such `nodes` in the place.
        self.parts = self._pieces.group_by("place", "node_type", *RESOURCES).agg(
            nodes=(pl.col("high") - pl.col("low") + 1).sum()
        )

    def _from_slurm(self, ask: AskNodes, ranges: pl.DataFrame, has_strays: bool) -> list[SizedNode]:
        """Return its nodes. If the tables cover all the jobs, return only the nodes in those."""
        try:
            nodes = ask()
        except InputError as error:
            self.silence = f"Slurm could not be asked ({str(error).splitlines()[-1].rstrip('.')})."
            return []
        if not hostlists.count_among(ranges, hostlists.numbers(n.name for n in nodes)).any():
            self.silence = "The Slurm of this machine knows none of the jobs' nodes."
            return []
        listed, others, kept = self._listed(), dict[str, list[str]](), []
        for node in nodes:
            tables = (name for each, name in self._of_partition.items() if each in node.partitions)
            if name := listed.get(node.name) or next(tables, None):
                kept.append(node._replace(node_type=name))
            elif has_strays:
                kept.append(node)
                others.setdefault(node.node_type, []).append(node.name)
        for name, names in others.items():
            self.tables.setdefault(name, NodeType.model_construct(nodes=fold_nodes(names)))
        return kept

    def _listed(self) -> dict[str, str]:
        lists = {name: table.nodes for name, table in self._written.items() if table.nodes}
        return {node: name for name, nodes in lists.items() for node in expand_nodes(nodes)}

    def _place(self, ranges: pl.DataFrame, nodes: list[SizedNode]) -> None:
        """Cut the ranges into pieces whose nodes are all of one type and size."""
        listed = self._listed()
        rows: dict[str, tuple[object, ...]]
        rows = {name: (name, kind, kind, *NodeSize()) for name, kind in listed.items()}
        rows |= {n.name: (n.name, listed.get(n.name), n.node_type, *n.size) for n in nodes}
        known = pl.DataFrame(list(rows.values()), _KNOWN, orient="row")
        self._known = known.with_columns(name=hostlists.each_number(known["name"])).sort("name")
        self._told = {node.node_type for node in nodes}
        #: The types, and "" for none.
        self.names = pl.Enum(["", *self.tables])
        of_partition = pl.col("partition").replace_strict(
            self._of_partition, default=None, return_dtype=self.names
        )
        self._known = self._known.cast({"listed": self.names, "usual": self.names})
        pieces = hostlists.described(ranges, self._known.rename({"name": "number"})).with_columns(
            node_type=pl.coalesce("listed", of_partition, "usual", pl.lit("", self.names))
        )
        written = {
            key: pl.Series(
                [None, *(getattr(t, key) for t in self.tables.values())], dtype=pl.Float64
            )
            for key in RESOURCES
        }
        self._pieces = pieces.select(
            *("place", "low", "high", "node_type"),
            **{
                key: pl.lit(sizes).gather(pl.col("node_type").to_physical()).fill_null(pl.col(key))
                for key, sizes in written.items()
            },
        )

    def _all_members(self) -> dict[str, pl.DataFrame]:
        """Return each type's nodes, as ranges: those known to be of it, or that ran as it."""
        known = self._known.select(low="name", high="name", node_type="usual")
        both = pl.concat([known, self._pieces.select(known.columns).unique()])
        return {name: hostlists.merged(both.filter(node_type=name)) for name in self.tables}

    @property
    def counts(self) -> Counter[str]:
        """Return the number of nodes of each type."""
        seen = {name: int(hostlists.sizes(each).sum()) for name, each in self._members.items()}
        return Counter({name: table.count or seen[name] for name, table in self.tables.items()})

    @property
    def counted(self) -> list[str]:
        """Return the types whose number of nodes is known only from the jobs."""
        unsaid = (name for name, t in self._written.items() if t.partitions and not t.count)
        return [name for name in unsaid if name not in self._told]

    def holding(self, nodes: Iterable[str]) -> set[str]:
        """Return the types that have one of these nodes."""
        numbers = hostlists.numbers(nodes)
        found = self._members.items()
        return {name for name, own in found if hostlists.count_among(own, numbers).any()}


def _is_whole(table: NodeType, needs: Iterable[str]) -> bool:
    """Return whether a table leaves nothing to ask Slurm."""
    is_counted = bool(table.count) or not table.partitions
    return is_counted and all(getattr(table, key) is not None for key in needs)
