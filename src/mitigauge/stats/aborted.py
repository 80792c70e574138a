"""Finds runs so much shorter than their node's others that they cannot have done the work."""

from typing import NamedTuple

import polars as pl

from mitigauge.stats.boots import Boots

#: In 89,000 runs on noisy cloud machines, none was under two thirds of the usual time.
SHORTEST_SHARE = 1 / 3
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
    suspects = [cell.cell for cell in boots.cells if cell.fastest < SHORTEST_SHARE * cell.slowest]
    if not suspects:
        return {}
    runs = boots.runs_of(boots.frame.filter(pl.col("cell").is_in(suspects)))
    seconds = pl.col("run_seconds")
    # A node with one or two runs cannot show what is usual for it.
    usual = (
        pl.when(pl.len().over("cell", "node") > 2)
        .then(seconds.median().over("cell", "node"))
        .otherwise(seconds.median().over("cell"))
    )
    # Nor can a node whose runs were all cut short.
    usual = pl.max_horizontal(usual, seconds.median().over("cell") * SHORTEST_SHARE)
    short = (
        runs.select("cell", "node", "boot", seconds, usual=usual)
        .filter(seconds < SHORTEST_SHARE * pl.col("usual"))
        .sort("node", "boot", seconds)
    )
    return {
        int(str(cell)): ShortRuns(own.height, [ShortRun(*row) for row in own.head(_NAMED).rows()])
        for (cell,), own in short.partition_by("cell", as_dict=True, include_key=False).items()
    }
