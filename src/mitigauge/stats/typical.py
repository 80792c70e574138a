"""How the typical run moved, where the fastest run of each boot does not show it."""

from typing import NamedTuple

import numpy as np
import polars as pl

from mitigauge.stats.spread import Array, Sample, arrays, difference

#: The median sees a small change of most runs, and the mean a large change of a few.
SUMMARIES = ("median", "mean")


class Shift(NamedTuple):
    """What the typical run's change adds to the fastest run's, in logs, with its 95% reach."""

    size: Array
    reach: Array


def shifts(boots: pl.DataFrame, repeated: Array) -> list[Shift]:
    """One for each of SUMMARIES, or none where every boot has a single run."""
    if "median" not in boots.columns:
        return []
    gaps = {name: pl.col(name).log() - pl.col("log") for name in SUMMARIES}
    nodes = (
        boots.lazy()
        .filter(~pl.col("control"))
        .select("comparison", "is_baseline", "node", **gaps)
        .group_by("comparison", "is_baseline", "node", maintain_order=True)
        .agg(pl.col(SUMMARIES).mean(), pl.col(SUMMARIES).var().name.suffix("_var"), boots=pl.len())
        .collect()
    )
    found = []
    for name in SUMMARIES:
        (gap_a, *a), (gap_b, *b) = (
            _side(nodes.filter(is_baseline=side), name, len(repeated)) for side in (True, False)
        )
        spread = difference(a[0], b[0]).where(repeated, difference(a[1], b[1]))
        found.append(Shift(gap_b - gap_a, spread.half_width()))
    return found


def _side(nodes: pl.DataFrame, name: str, size: int) -> tuple[Array, Sample, Sample]:
    """The mean gap, its spread between a node's boots, and its spread between the nodes."""
    boots = pl.col("boots")
    totals = nodes.group_by("comparison").agg(
        gap=pl.col(name).mean(),
        squares=(pl.col(f"{name}_var") * (boots - 1)).sum(),
        dof=(boots - 1).sum(),
        weight=(1 / boots).sum(),
        variance=pl.col(name).var(),
        count=pl.len(),
    )
    gap, squares, dof, weight, variance, count = arrays(totals, size).values()
    between = Sample(np.nan_to_num(variance) * (count - 1), count - 1, 1 / count)
    return gap, Sample(squares, dof, weight / count**2), between
