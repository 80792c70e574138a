"""How the typical run moved, where the fastest run of each boot does not show it."""

from typing import NamedTuple

import numpy as np
import polars as pl

from mitigauge.stats.boots import Boots
from mitigauge.stats.pairing import BOOT
from mitigauge.stats.spread import Array, Sample, arrays, difference

#: The median sees a small change of most runs, and the mean a large change of a few.
SUMMARIES = ("median", "mean")


class Shift(NamedTuple):
    """What the typical run's change adds to the fastest run's, in logs, with its 95% reach."""

    size: Array
    reach: Array


def shifts(paired: pl.DataFrame, boots: Boots, repeated: Array) -> list[Shift]:
    """One for each of SUMMARIES, or none where every boot has a single run."""
    if "mean" not in paired.columns:
        return []
    mean = _shift(paired, "mean", repeated)
    # Medians are slow to find, and most runs cannot move without moving the mean.
    has_moved = np.abs(mean.size) > np.clip(np.nan_to_num(mean.reach) / 2, 0.005, 0.03)
    suspects = paired.filter(pl.col("comparison").is_in(np.flatnonzero(has_moved).tolist()))
    if suspects.is_empty():
        return [Shift(*np.full((2, len(repeated)), np.nan)), mean]
    own = suspects.select(BOOT[1:]).unique()
    medians = boots.runs_of(own).group_by(BOOT[1:]).agg(median=pl.median("run_seconds"))
    return [
        _shift(suspects.join(medians, BOOT[1:], maintain_order="left"), "median", repeated),
        mean,
    ]


def _shift(boots: pl.DataFrame, name: str, repeated: Array) -> Shift:
    gap = pl.col(name).log() - pl.col("log")
    nodes = (
        boots.lazy()
        .filter(~pl.col("control"))
        .select("comparison", "is_baseline", "node", gap=gap)
        .group_by("comparison", "is_baseline", "node", maintain_order=True)
        .agg(pl.mean("gap"), variance=pl.var("gap"), boots=pl.len())
        .collect()
    )
    (gap_a, *a), (gap_b, *b) = (
        _side(nodes.filter(is_baseline=side), len(repeated)) for side in (True, False)
    )
    spread = difference(a[0], b[0]).where(repeated, difference(a[1], b[1]))
    return Shift(gap_b - gap_a, spread.half_width())


def _side(nodes: pl.DataFrame, size: int) -> tuple[Array, Sample, Sample]:
    """The mean gap, its spread between a node's boots, and its spread between the nodes."""
    boots = pl.col("boots")
    totals = nodes.group_by("comparison").agg(
        gap=pl.mean("gap"),
        squares=(pl.col("variance") * (boots - 1)).sum(),
        dof=(boots - 1).sum(),
        weight=(1 / boots).sum(),
        variance=pl.var("gap"),
        count=pl.len(),
    )
    gap, squares, dof, weight, variance, count = arrays(totals, size).values()
    between = Sample(np.nan_to_num(variance) * (count - 1), count - 1, 1 / count)
    return gap, Sample(squares, dof, weight / count**2), between
