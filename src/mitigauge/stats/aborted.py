"""Finds runs so much shorter than their node's others that they cannot have done the work."""

from typing import NamedTuple

import polars as pl

from mitigauge.stats.boots import Boots

#: On a heavily loaded machine, a sound run has taken a quarter of the usual time.
_SHORTEST_SHARE = 1 / 5
#: mitigauge proves the work of its own runs.
_SHORTEST_PROVED_SHARE = 1 / 10
_NAMED = 3


class ShortRun(NamedTuple):
    node: str
    boot: str
    seconds: float
    usual_seconds: float


class ShortRuns(NamedTuple):
    total: int
    #: The first few.
    named: list[ShortRun]


def short_runs(boots: Boots) -> dict[int, ShortRuns]:
    """By the number of the cell."""
    shares = {c.cell: _SHORTEST_PROVED_SHARE if c.work else _SHORTEST_SHARE for c in boots.cells}
    suspects = {c.cell for c in boots.cells if c.fastest < shares[c.cell] * c.slowest}
    if not suspects:
        return {}
    names = {cell.benchmark for cell in boots.cells if cell.cell in suspects}
    benchmarks = {cell.cell: cell.benchmark for cell in boots.cells if cell.benchmark in names}
    runs = boots.runs_of(boots.frame.filter(pl.col("cell").is_in(benchmarks)))
    seconds, own = pl.col("run_seconds"), pl.col("own")
    runs = runs.with_columns(
        own=seconds.median().over("cell", "node"),
        benchmark=pl.col("cell").replace_strict(benchmarks),
    )
    # A node with one or two runs cannot show what is usual for it.
    has_enough = pl.len().over("cell", "node") > 2
    usual = pl.when(has_enough).then(own).otherwise(seconds.median().over("cell"))
    # Where most runs were cut short, the rest still take as long as in another configuration.
    elsewhere = own.max().over("benchmark", "node")
    usual = pl.max_horizontal(usual, elsewhere.clip(None, seconds.quantile(0.9).over("cell")))
    short = (
        runs.select("cell", "node", "boot", seconds, usual=usual)
        .filter(seconds < pl.col("cell").replace_strict(shares) * pl.col("usual"))
        .sort("node", "boot", seconds)
    )
    return {
        int(str(cell)): ShortRuns(own.height, [ShortRun(*row) for row in own.head(_NAMED).rows()])
        for (cell,), own in short.partition_by("cell", as_dict=True, include_key=False).items()
    }
