"""Tells whether the two sides of a comparison took turns, or one was measured after the other."""

from typing import NamedTuple

import numpy as np
import polars as pl

from mitigauge.stats.spread import Array, arrays

#: From this many days between the sides, each node is taken to have drifted in its own way.
DRIFT_DAYS = 1


class Separation(NamedTuple):
    #: Between the sides' mean start times. 0 if they took turns, and NaN if a time is not known.
    days: Array

    @property
    def has_drift(self) -> Array:
        return self.days >= DRIFT_DAYS


def separation(boots: pl.DataFrame, size: int) -> Separation:
    if "day" not in boots.columns:
        return Separation(np.full(size, np.nan))
    a, b = (pl.col("day").filter(pl.col("is_baseline") == side) for side in (True, False))
    # Node by node, since a fleet may be flashed a few nodes at a time.
    nodes = (
        boots.filter(~pl.col("control"))
        .group_by("comparison", pl.when("paired").then("node"))
        .agg(in_turns=(a.max() >= b.min()) & (b.max() >= a.min()), days=(b.mean() - a.mean()).abs())
    )
    days = pl.when(pl.col("in_turns").mean() > 0.5).then(0).otherwise(pl.col("days").median())
    return Separation(arrays(nodes.group_by("comparison").agg(days=days), size)["days"])
