"""Lays the two sides of every comparison beside each other, boot by boot and node by node.

Fastest-of-N and the time between the sides are read straight from that layout.

All comparisons share each frame, told apart by the column `comparison`. In column names, `a` is
the baseline and `b` the configuration.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from mitigauge.stats.boots import Boots
from mitigauge.stats.matching import Match
from mitigauge.stats.spread import Array, arrays

NODE = ("comparison", "node", "control")
BOOT = ("comparison", "cell", "node", "boot")

_SIDE = ("comparison", "is_baseline")

#: From this many days between the sides, each node is taken to have drifted in its own way.
DRIFT_DAYS = 1


@dataclass(frozen=True)
class Pairing:
    #: The boots that count: as Boots.frame, with comparison, is_baseline, log, quota (how many of
    #: the node's runs fastest-of-N may take), node_runs and centre (the node's mean log there).
    boots: pl.DataFrame
    #: One row a node: paired, used, and for each side its boots, runs, mean and variance of logs.
    nodes: pl.DataFrame


def pair(boots: Boots, matches: Sequence[Match]) -> Pairing:
    sides = _members(matches).join(boots.frame, on="cell", maintain_order="left")
    sides = _even_out(sides.with_columns(log=pl.col("seconds").log()), boots)
    sides = sides.with_columns(key=_node_key())
    nodes = _choose_nodes(_by_node(sides))
    is_baseline = pl.col("is_baseline")
    wanted = "paired", "runs_a", "runs_b", "mean_a", "mean_b"
    used = sides.join(nodes.filter("used").select("key", *wanted), "key", maintain_order="left")
    used = used.with_columns(
        # With one thread, polars 1.44's min_horizontal gives one row here in place of a column.
        quota=pl.col("runs_a").clip(upper_bound=pl.col("runs_b")),
        node_runs=pl.when(is_baseline).then("runs_a").otherwise("runs_b"),
        centre=pl.when(is_baseline).then("mean_a").otherwise("mean_b"),
    )
    return Pairing(used.drop("key", "runs_a", "runs_b", "mean_b"), nodes.drop("key"))


def _node_key() -> pl.Expr:
    """Return NODE as one number, which takes far less memory to group and join by."""
    node = pl.col("node").cast(pl.Categorical).to_physical()
    return (pl.col("comparison").cast(pl.Int64) * 2 + pl.col("control")) * 2**32 + node


def _members(matches: Sequence[Match]) -> pl.DataFrame:
    rows = [
        (number, cell.cell, is_baseline)
        for number, match in enumerate(matches)
        for is_baseline, cells in (
            (True, (match.baseline, *match.baseline_controls)),
            (False, (match.cell, *match.controls)),
        )
        for cell in cells
    ]
    schema = {"comparison": pl.UInt32, "cell": pl.get_index_type(), "is_baseline": pl.Boolean}
    return pl.DataFrame(rows, schema=schema, orient="row")


def _even_out(sides: pl.DataFrame, boots: Boots) -> pl.DataFrame:
    """Correct for a side that has more runs in each boot, and so a lower minimum.

    Its boots get the minimum to be expected from as few runs as the other side has. No order of
    rows can change that.
    """
    if sides["runs"].min() == sides["runs"].max():
        return sides.with_columns(evened=False)
    usual = (
        sides.group_by("comparison", "is_baseline")
        .agg(pl.col("runs").quantile(0.5, "lower").cast(pl.Int64))
        .group_by("comparison")
        .agg(drawn=pl.col("runs").min(), uneven=pl.col("runs").n_unique() > 1)
        .filter("uneven")
    )
    longer = sides.join(usual, on="comparison").filter(pl.col("runs") > pl.col("drawn"))
    if longer.is_empty():
        return sides.with_columns(evened=False)
    # The chance that a run is drawn, given that none of the faster ones was.
    chance = (pl.col("drawn") / (pl.col("runs") - pl.int_range(pl.len()))).clip(upper_bound=1)
    chance_of_fastest = chance * (1 - chance).cum_prod().shift(1, fill_value=1)
    expected = (
        boots.runs_of(longer.select(*BOOT, "runs", "drawn"))
        .group_by(BOOT)
        .agg(expected=(pl.col("run_seconds").sort().log() * chance_of_fastest).sum())
    )
    return (
        sides.join(expected, on=BOOT, how="left", maintain_order="left")
        .with_columns(log=pl.coalesce("expected", "log"), evened=pl.col("expected").is_not_null())
        .drop("expected")
    )


def _by_node(sides: pl.DataFrame) -> pl.DataFrame:
    columns, summaries = {}, {}
    for side, belongs in ("a", pl.col("is_baseline")), ("b", ~pl.col("is_baseline")):
        columns[f"log_{side}"] = pl.when(belongs).then("log")
        columns[f"runs_{side}"] = pl.when(belongs).then("runs")
        summaries[f"boots_{side}"] = pl.col(f"log_{side}").count()
        summaries[f"runs_{side}"] = pl.col(f"runs_{side}").sum()
        summaries[f"mean_{side}"] = pl.col(f"log_{side}").mean()
        summaries[f"variance_{side}"] = pl.col(f"log_{side}").var()
    by_node = sides.with_columns(**columns).group_by("key", maintain_order=True)
    nodes = by_node.agg(pl.col(NODE).first(), **summaries)
    return nodes.with_columns(pl.col("boots_a", "boots_b").cast(pl.Int64))


def _choose_nodes(nodes: pl.DataFrame) -> pl.DataFrame:
    """Pair the nodes seen on both sides, unless they are a stray one or two among many."""
    on_a, on_b, subject = pl.col("boots_a") > 0, pl.col("boots_b") > 0, ~pl.col("control")
    shared, count_a, count_b = (
        (subject & seen).sum().over("comparison") for seen in (on_a & on_b, on_a, on_b)
    )
    return nodes.with_columns(
        paired=(shared >= 3) | (2 * shared >= pl.min_horizontal(count_a, count_b))
    ).with_columns(used=pl.when("paired").then(on_a & on_b).otherwise(subject))


def fastest_of_n(sides: pl.DataFrame, boots: Boots) -> pl.DataFrame:
    """Find each side's fastest run, from the same number of runs on the same nodes.

    There is one row for each comparison: fastest_a, fastest_b, runs (N) and runs_dropped.
    """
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
    """Take each node's earliest boots until its quota of runs is full.

    Where the sides are unpaired, the nodes of a side share one quota: the smaller side's total.
    """
    runs, paired, is_baseline = pl.col("runs"), pl.col("paired"), pl.col("is_baseline")
    totals = (runs.filter(side).sum().over("comparison") for side in (is_baseline, ~is_baseline))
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
