"""Fastest-of-N, from the same N and the same nodes on both sides."""

import polars as pl

from mitigauge.stats.boots import Boots
from mitigauge.stats.pairing import BOOT

_SIDE = ("comparison", "is_baseline")


def fastest_of_n(sides: pl.DataFrame, boots: Boots) -> pl.DataFrame:
    """One row a comparison: fastest_a, fastest_b, runs (N) and runs_dropped."""
    sides = sides.filter(~pl.col("control"))
    in_full = pl.col("paired") & (pl.col("node_runs") == pl.col("quota"))
    taken = [sides.filter(in_full).select(*_SIDE, "seconds", "runs", taken="runs")]
    if not (surplus := sides.filter(~in_full)).is_empty():
        taken.append(_first_runs(surplus, boots))
    is_baseline = pl.col("is_baseline")
    return (
        pl.concat(taken)
        .group_by(_SIDE)
        .agg(pl.col("seconds").min(), pl.col("runs", "taken").sum())
        .group_by("comparison")
        .agg(
            fastest_a=pl.col("seconds").filter(is_baseline).first(),
            fastest_b=pl.col("seconds").filter(~is_baseline).first(),
            runs=pl.col("taken").first(),
            runs_dropped=(pl.col("runs") - pl.col("taken")).sum(),
        )
    )


def _first_runs(sides: pl.DataFrame, boots: Boots) -> pl.DataFrame:
    """Takes each node's earliest boots until its quota is full. Unpaired, the nodes of a side
    share one quota, the other side's total."""
    runs, paired, is_baseline = pl.col("runs"), pl.col("paired"), pl.col("is_baseline")
    totals = ((runs * side).sum().over("comparison") for side in (is_baseline, ~is_baseline))
    quota = pl.when(paired).then("quota").otherwise(pl.min_horizontal(totals))
    earlier = runs.cum_sum().over(*_SIDE, pl.when(paired).then("node")) - runs
    # By length first, so that boot 10 follows boot 9.
    sides = sides.sort("round", pl.col("boot").str.len_bytes(), "boot", "node").with_columns(
        taken=(quota - earlier).clip(0, runs)
    )
    is_cut = pl.col("taken").is_between(0, runs, closed="none")
    if not (cut := sides.filter(is_cut)).is_empty():
        first = pl.col("run_seconds").filter(pl.int_range(pl.len()) < pl.col("taken")).min()
        shortened = boots.runs_of(cut.select(*BOOT, "taken")).group_by(BOOT).agg(seconds=first)
        sides = sides.update(shortened, on=BOOT)
    return sides.select(*_SIDE, pl.when(pl.col("taken") > 0).then("seconds"), "runs", "taken")
