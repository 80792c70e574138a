"""Shares each job out among the node types that it ran on."""

import math

import numpy as np
import polars as pl

from mitigauge.cost import hostlists
from mitigauge.cost.sacct.rows import Rows
from mitigauge.settings.schema import Site

_PLACE = (
    pl.col("node_list").to_physical().cast(pl.UInt64) * 2**32 + pl.col("partition").to_physical()
)


class NodeTypes:
    """A node that a type lists is of that type. Any other takes the type of its job's partition.

    The work is done once for each place: a list of nodes in a partition.
    """

    def __init__(self, site: Site, rows: Rows, jobs: pl.DataFrame) -> None:
        self._types = types = site.node_type
        self._names = pl.Enum(["", *types])
        self._members = {n: hostlists.numbers(t.nodes) for n, t in types.items() if t.nodes}
        self.counted = [name for name, kind in types.items() if kind.partitions and not kind.count]
        of_partition = {each: name for name, kind in types.items() for each in kind.partitions}
        places = jobs.lazy().group_by(place=_PLACE).agg(pl.first("line", "node_list", "partition"))
        self._places = places.collect(engine="streaming").with_columns(
            node_type=pl.col("partition")
            .cast(pl.String)
            .replace_strict(of_partition, default="", return_dtype=self._names)
        )
        try:
            self._ranges = hostlists.ranges(self._places["node_list"].cast(pl.String))
        except ValueError as error:
            line = self._places.filter(pl.col("node_list") == str(error))["line"][0]
            found = f"NodeList is {str(error)[:60]!r}, expected nodes like c[001-002]."
            raise rows.refusal(line, found) from None
        self._shares = self._by_place()

    @property
    def size(self) -> int:
        return sum(kind.count or self._size(name) for name, kind in self._types.items())

    def _size(self, name: str) -> int:
        """Its listed nodes, and those others that ran a job in its partitions."""
        is_own = (self._places["node_type"] == name).gather(self._ranges["list"])
        seen = hostlists.merged(self._ranges.filter(is_own))
        listed = sum(hostlists.count_among(seen, each).sum() for each in self._members.values())
        return len(self._members.get(name, ())) + int(hostlists.sizes(seen).sum() - listed)

    def _by_place(self) -> pl.DataFrame:
        """place, node_type, `part` of the place's nodes, and the mean `cpus_each` of them all."""
        places, found = self._places.select("place", "node_type"), self._ranges
        rest = whole = np.bincount(found["list"], hostlists.sizes(found), places.height)
        shares = []
        for name, members in self._members.items():
            count = np.bincount(found["list"], hostlists.count_among(found, members), places.height)
            shares.append(
                places.with_columns(node_type=pl.lit(name, self._names), part=count / whole)
            )
            rest = rest - count
        parts = pl.concat([*shares, places.with_columns(part=rest / whole)]).filter(
            pl.col("part") > 0
        )
        # An unknown size spreads as NaN, since a sum would skip a null.
        cpus = pl.Series([math.nan, *(float(t.cpus or math.nan) for t in self._types.values())])
        each = pl.lit(cpus).gather(pl.col("node_type").to_physical()) * pl.col("part")
        return parts.with_columns(cpus_each=each.sum().over("place").fill_nan(None))

    def split(self, jobs: pl.LazyFrame) -> pl.LazyFrame:
        """One row for each job and type, with node_type, node_hours, is_crowded and is_full."""
        nodes = pl.when(pl.col("cpus") > 0).then(pl.col("cpus") / pl.col("cpus_each"))
        is_crowded = (nodes > pl.col("nodes") * 1.01).fill_null(False)
        used = pl.when(nodes < pl.col("nodes")).then(nodes).otherwise("nodes")
        return (
            jobs.with_columns(place=_PLACE)
            .join(self._shares.lazy(), on="place")
            .with_columns(
                node_hours=used * pl.col("part") * pl.col("seconds") / 3600,
                is_crowded=is_crowded,
                is_full=used > pl.col("nodes") * 0.99,
            )
        )
