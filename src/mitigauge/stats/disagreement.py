"""Finds nodes, and rounds, that disagree about an effect by more than chance explains."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import fdtrc

from mitigauge.stats.spread import (
    NO_VARIANCE,
    PLAIN,
    SUSPECT,
    Array,
    Spread,
    arrays,
    critical,
    per_row,
)

ARM = ("comparison", "control")

#: With one boot a node, nodes nearer than this to the rest are not worth a visit.
_SMALLEST_ODDITY = 0.01
#: For normal data: standard deviation over median absolute deviation, and the latter's efficiency.
_MAD_SCALE, _MAD_EFFICIENCY = 1.4826, 0.37


def judge_nodes(effects: pl.DataFrame, boot: Spread, repeated: Array) -> tuple[pl.DataFrame, Array]:
    """Adds `odd` and `oddity` to the nodes' effects, and says which comparisons' nodes disagree.

    `boot` is the variance of one boot, which counts where `repeated`.
    """
    effect, looseness = pl.col("effect"), pl.col("looseness")
    weighted_mean = (effect / looseness).sum().over(ARM) / (1 / looseness).sum().over(ARM)
    effects = effects.with_columns(
        oddity=(effect - effect.median().over(ARM)).abs(),
        scatter=(effect - weighted_mean) ** 2 / looseness,
        deviation=effect - effect.mean().over(ARM),
    )
    totals = arrays(
        effects.group_by("comparison").agg(
            pl.col("scatter").sum(),
            nodes=pl.len(),
            arms=pl.col("control").n_unique(),
            squares=(pl.col("deviation") ** 2).sum(),
            typical=pl.col("oddity").median(),
            largest=pl.col("oddity").max(),
        ),
        len(repeated),
    )
    freedom, tail = totals["nodes"] - totals["arms"], PLAIN / 2 / totals["nodes"]
    variance = np.maximum(boot.variance, NO_VARIANCE)
    ratio = totals["scatter"] / freedom / variance
    scattered = repeated & (fdtrc(freedom, boot.freedom, ratio) < PLAIN)

    oddity = pl.col("oddity")
    beyond_boots = oddity > per_row(critical(boot.freedom, tail) * variance**0.5) * looseness.sqrt()
    beyond_nodes = _stands_out(totals, freedom, tail) & (oddity > _SMALLEST_ODDITY)
    odd = pl.when(per_row(repeated)).then(beyond_boots).otherwise(beyond_nodes).fill_null(False)
    # Where the nodes disagree and none stands out, name the furthest.
    furthest = per_row(scattered) & (oddity >= per_row(totals["largest"]) * (1 - 1e-9))
    effects = effects.with_columns(odd=odd | furthest)
    disagree = np.zeros(len(repeated), bool)
    disagree[effects.filter("odd")["comparison"].to_numpy()] = True
    return effects, disagree


def _stands_out(totals: dict[str, Array], freedom: Array, tail: Array) -> pl.Expr:
    """Against the spread of the other nodes, or, since two odd nodes hide each other there,
    against the median deviation."""
    own = pl.col("deviation") ** 2 * pl.col("peers") / (pl.col("peers") - 1).clip(lower_bound=1)
    others = (per_row(totals["squares"]) - own).clip(lower_bound=0) / per_row(freedom - 1)
    alone = own > per_row(critical(freedom - 1, tail) ** 2) * others
    typical = np.where(totals["typical"] > 0, totals["typical"], np.nan)
    limit = critical(_MAD_EFFICIENCY * freedom, tail) * _MAD_SCALE * typical
    return alone | (pl.col("oddity") > per_row(limit))


class Rounds(NamedTuple):
    #: The error by the spread between rounds alone, and where they plainly disagree.
    spread: Spread
    disagree: Array
    #: The variance of one boot with the noise that its round shares; NaN with no sign of any.
    boot: Spread


def judge_rounds(boots: pl.DataFrame, boot: Spread) -> Rounds:
    """What the rounds say of the error.

    Nodes measured side by side share their moment: a busy file server slows them all. Then more
    nodes are not more evidence, and only more rounds are.
    """
    is_baseline, shift = pl.col("is_baseline"), pl.col("shift")
    rounds = (
        boots.filter(pl.col("round").is_not_null() & ~pl.col("control"))
        .group_by("comparison", "round", "is_baseline", maintain_order=True)
        .agg(shift=(pl.col("log") - pl.col("centre")).mean(), boots=pl.len())
        .group_by("comparison", "round", maintain_order=True)
        .agg(
            change=pl.when(is_baseline).then(-shift).otherwise(shift).sum(),
            looseness=(1 / pl.col("boots")).sum(),
            explained=(shift**2 * pl.col("boots")).sum(),
            sides=pl.len(),
        )
        .filter(pl.col("sides") == 2)
        .group_by("comparison")
        .agg(
            pl.col("explained").sum(),
            count=pl.len(),
            variance=pl.col("change").var(),
            scatter=(pl.col("change") ** 2 / pl.col("looseness")).sum(),
        )
    )
    totals = arrays(rounds, len(boot.variance))
    freedom = totals["count"] - 1
    rest_freedom = boot.freedom - 2 * freedom
    rest = (boot.variance * boot.freedom - totals["explained"]) / rest_freedom
    ratio = totals["scatter"] / freedom / np.maximum(rest, NO_VARIANCE)
    disagree = (rest_freedom > 0) & (fdtrc(freedom, rest_freedom, ratio) < PLAIN)
    between = totals["explained"] / (2 * freedom)
    chance = fdtrc(2 * freedom, rest_freedom, between / np.maximum(rest, NO_VARIANCE))
    shared = np.where((chance < SUSPECT) & (between > rest), between - rest, np.nan)
    # Satterthwaite's degrees of freedom, for the two parts of the variance.
    both = (shared + rest) ** 2 / (shared**2 / (2 * freedom) + rest**2 / rest_freedom)
    spread = Spread(totals["variance"] / totals["count"], freedom)
    return Rounds(spread, disagree, Spread(shared + rest, both))
