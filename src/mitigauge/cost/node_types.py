"""Shares each job out among the node types that it ran on."""

import math

import numpy as np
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
        self._names = pl.Enum(["", *types])
        self._cpus = pl.Series([None, *(kind.cpus for kind in types.values())], dtype=pl.Float64)
        #: The nodes that ran a job, of each type whose size the site file does not give.
        self._seen: dict[str, list[pl.DataFrame]] = {
            n: [] for n, t in types.items() if t.partitions and not t.count
        }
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
        if name in self._seen:
            seen = hostlists.merged(pl.concat(self._seen[name]))
            size += int((seen["high"] - seen["low"] + 1).sum())
            size -= sum(int(hostlists.count_among(seen, m).sum()) for m in self._members.values())
        return size

    def split(self, rows: Rows, jobs: pl.DataFrame) -> pl.DataFrame:
        """One row for each job and type, with node_type and node_hours. Threads may share it."""
        kind = pl.col("Partition").replace_strict(
            self._of_partition, default="", return_dtype=self._names
        )
        jobs = jobs.with_columns(node_type=kind)
        try:
            self._note_nodes(jobs)
            parts = self._by_nodes(jobs) if self._members else self._with_room(jobs)
        except ValueError as error:
            line = jobs.filter(pl.col("NodeList") == str(error))["line"][0]
            found = f"NodeList is {str(error)[:60]!r}, expected nodes like c[001-002]."
            raise rows.refusal(line, found) from None
        share = pl.when(pl.col("cpus") > 0).then(pl.col("cpus") / pl.col("room"))
        self.too_small.update(parts.select(pl.col("node_type").filter(share > 1.01))[:, 0].unique())
        share = share.clip(upper_bound=1).fill_null(1)
        return parts.with_columns(node_hours=share * pl.col("nodes") * pl.col("seconds") / 3600)

    def _with_room(self, parts: pl.DataFrame) -> pl.DataFrame:
        """`room` is all the CPUs of the nodes, or null where they are not known."""
        each = pl.lit(self._cpus).gather(pl.col("node_type").to_physical())
        return parts.with_columns(room=each * pl.col("nodes"))

    def _note_nodes(self, jobs: pl.DataFrame) -> None:
        for name, seen in self._seen.items():
            lists = jobs["NodeList"].filter(jobs["node_type"] == name).unique()
            seen.append(hostlists.merged(hostlists.ranges(lists)))

    def _by_nodes(self, jobs: pl.DataFrame) -> pl.DataFrame:
        """Works on each distinct place once: a list of nodes, in a partition's type."""
        place = pl.col("NodeList").hash() ^ pl.col("node_type").to_physical().cast(pl.UInt64)
        jobs = jobs.with_columns(place=place)
        places = jobs.select("place", "NodeList", "node_type").unique("place")
        found = hostlists.ranges(places["NodeList"])
        lists, rest = found["list"], (found["high"] - found["low"] + 1).to_numpy()
        shares = []
        for name, members in self._members.items():
            count = np.bincount(lists, hostlists.count_among(found, members), places.height)
            shares.append(places.with_columns(node_type=pl.lit(name, self._names), nodes=count))
        rest = np.bincount(lists, rest, places.height) - sum(s["nodes"].to_numpy() for s in shares)
        shares.append(places.with_columns(nodes=rest))
        parts = pl.concat(shares).drop("NodeList").filter(pl.col("nodes") > 0)
        # An unknown size spreads as NaN, since a sum would skip a null.
        room = pl.col("room").fill_null(math.nan).sum().over("place").fill_nan(None)
        parts = self._with_room(parts).with_columns(room)
        return jobs.drop("node_type", "nodes", "NodeList").join(parts, on="place")
