"""Shares each job out among the node types that it ran on."""

import polars as pl

from mitigauge.cost import hostlists
from mitigauge.cost.sacct.rows import Rows
from mitigauge.settings.schema import Site


class NodeTypes:
    """A node that a type lists is of that type. Any other takes the type of its job's partition."""

    def __init__(self, site: Site) -> None:
        self._types = types = site.node_type
        self._members = {n: hostlists.numbers(t.nodes) for n, t in types.items() if t.nodes}
        self._of_partition = {each: n for n, t in types.items() for each in t.partitions}
        self._cpus = {name: float(kind.cpus) for name, kind in types.items() if kind.cpus}
        none = pl.DataFrame(schema={"low": pl.Int64, "high": pl.Int64})
        #: The nodes that ran a job, of each type whose size the site file does not give.
        self._seen = {n: none for n, t in types.items() if t.partitions and not t.count}
        #: Types on which a job had more CPUs than the site file allows.
        self.too_small: set[str] = set()

    @property
    def counted(self) -> list[str]:
        """The types whose size is taken from the jobs."""
        return list(self._seen)

    def size(self, name: str) -> int:
        if count := self._types[name].count:
            return count
        size = len(self._members.get(name, ()))
        if (seen := self._seen.get(name)) is not None:
            size += int((seen["high"] - seen["low"] + 1).sum())
            size -= sum(int(hostlists.count_among(seen, m).sum()) for m in self._members.values())
        return size

    def split(self, rows: Rows, jobs: pl.DataFrame) -> pl.DataFrame:
        """One row for each job and type, with node_type and node_hours."""
        parts = jobs.with_columns(
            node_type=pl.col("Partition").replace_strict(
                self._of_partition, default="", return_dtype=pl.String
            )
        )
        try:
            self._note_nodes(parts)
            if self._members:
                parts = self._by_nodes(parts)
        except ValueError as error:
            line = jobs.filter(pl.col("NodeList") == str(error))["line"][0]
            found = f"NodeList is {str(error)[:60]!r}, expected nodes like c[001-002]."
            raise rows.refusal(line, found) from None
        each = pl.col("node_type").replace_strict(self._cpus, default=None, return_dtype=pl.Float64)
        room = each * pl.col("nodes")
        if parts.height > jobs.height:
            room = pl.when(room.is_not_null().all().over("line")).then(room.sum().over("line"))
        parts = parts.with_columns(share=pl.when(pl.col("cpus") > 0).then(pl.col("cpus") / room))
        self.too_small.update(parts["node_type"].filter(parts["share"] > 1.01).unique())
        share = pl.col("share").clip(upper_bound=1).fill_null(1)
        return parts.with_columns(node_hours=share * pl.col("nodes") * pl.col("seconds") / 3600)

    def _note_nodes(self, jobs: pl.DataFrame) -> None:
        for name, seen in self._seen.items():
            lists = jobs["NodeList"].filter(jobs["node_type"] == name).unique()
            found = hostlists.ranges(lists).drop("list")
            self._seen[name] = hostlists.merged(pl.concat([seen, found]))

    def _by_nodes(self, jobs: pl.DataFrame) -> pl.DataFrame:
        found = hostlists.ranges(jobs["NodeList"].unique())
        counts = {name: hostlists.count_among(found, m) for name, m in self._members.items()}
        counts[""] = (found["high"] - found["low"] + 1).to_numpy() - sum(counts.values())
        shares = pl.concat(
            found.select(NodeList="list", listed=pl.lit(name), part=pl.Series(count)).filter(
                pl.col("part") > 0
            )
            for name, count in counts.items()
        )
        shares = shares.group_by("NodeList", "listed").agg(pl.col("part").sum())
        return jobs.join(shares, on="NodeList").with_columns(
            node_type=pl.when(pl.col("listed") == "").then("node_type").otherwise("listed"),
            nodes=pl.col("part").cast(pl.Float64),
        )
