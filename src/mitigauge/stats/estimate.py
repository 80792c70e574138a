"""Estimates the effect of each comparison, as a difference of logs, and its error.

The error has a margin for times that were written with too few digits to show their own spread.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from mitigauge.stats.disagreement import ARM, NODE_EFFECTS, find_odd_nodes, round_noise
from mitigauge.stats.pairing import Pairing
from mitigauge.stats.spread import (
    NO_VARIANCE,
    Array,
    Sample,
    Spread,
    arrays,
    difference,
    per_row,
    pooled_variance,
)

#: Rounding to more significant digits than this moves a time by under 0.05%.
_DIGITS = 3


@dataclass(frozen=True)
class Estimates:
    """This holds the effects and their errors. Each array has one entry for each comparison."""

    effect: Array
    #: NaN without control nodes.
    control_effect: Array
    #: NaN where there can be no interval.
    spread: Spread
    #: Added to each side of the interval, for coarsely rounded times.
    margin: Array
    paired: Array
    repeated: Array
    no_spread: Array
    nodes_disagree: Array
    rounds_disagree: Array
    #: The error lies between nodes, so that more boots cannot shrink it.
    needs_nodes: Array
    #: One row a node seen on both sides, with the columns NODE_EFFECTS.
    node_effects: pl.DataFrame


def estimate(
    pairing: Pairing, counts: dict[str, Array], steps: tuple[Array, Array], has_drift: Array
) -> Estimates:
    size, paired = len(steps[0]), counts["paired"] > 0
    used = pairing.nodes.filter("used")
    effects = used.filter("paired").with_columns(
        effect=pl.col("mean_b") - pl.col("mean_a"),
        variance_factor=1 / pl.col("boots_a") + 1 / pl.col("boots_b"),
        own_variance=sum(pl.col(f"variance_{s}").fill_null(0) / pl.col(f"boots_{s}") for s in "ab"),
        peers=pl.len().over(ARM).cast(pl.Float64),
    )
    mean, subjects = _sample(effects.filter(~pl.col("control")), "effect", size)
    control_effect, controls = _sample(effects.filter("control"), "effect", size)
    sides = _boots(effects, "a", size), _boots(effects, "b", size)
    boot = Spread(pooled_variance(*sides), sides[0].dof + sides[1].dof)
    across_nodes = difference(subjects, controls)
    # A stray second boot on a few nodes tells less than the spread between all the nodes.
    repeated = paired & (boot.dof > 0) & (boot.dof >= across_nodes.dof)

    rounded = boot._replace(variance=np.maximum(boot.variance, np.maximum(*steps) ** 2 / 12))
    effects, nodes_disagree = find_odd_nodes(effects, rounded, repeated)
    rounds = round_noise(pairing.boots, boot)
    # Control nodes have the same shared noise, and subtracting their change removes it.
    shares_noise = repeated & np.isnan(control_effect)
    rounds_disagree = rounds.disagree & shares_noise
    shared = rounds.boot._replace(variance=rounds.boot.variance * sum(s.weight for s in sides))
    spread = difference(*sides).widened(across_nodes, nodes_disagree)
    spread = spread.widened(shared, shares_noise).widened(rounds.spread, rounds_disagree)
    # Between the sides of a flash each node drifts in its own way, which its boots cannot show.
    drifts = has_drift | ~np.isnan(control_effect)
    by_drift = drifts & (across_nodes.half_width() > spread.half_width())
    spread = spread.where(repeated & ~by_drift, across_nodes)

    mean_a, nodes_a = _sample(used.filter(~pl.col("paired")), "mean_a", size)
    mean_b, nodes_b = _sample(used.filter(~pl.col("paired")), "mean_b", size)
    spread = spread.where(paired, difference(nodes_a, nodes_b))

    one_time = np.where(repeated, boot.variance, pooled_variance(subjects, controls) / 2)
    margin = rounding_margin(steps, np.where(paired, one_time, pooled_variance(nodes_a, nodes_b)))
    enough = (np.minimum(counts["boots_a"], counts["boots_b"]) > 1) & (spread.dof > 0)
    enough &= ~(has_drift & ~np.isnan(control_effect) & (across_nodes.dof == 0))
    no_spread = enough & (spread.variance < NO_VARIANCE)
    known = enough & (~no_spread | (margin > 0))
    variance = np.where(known, np.maximum(spread.variance, NO_VARIANCE), np.nan)
    return Estimates(
        effect=np.where(paired, mean - np.nan_to_num(control_effect), mean_b - mean_a),
        control_effect=control_effect,
        spread=Spread(variance, spread.dof),
        margin=np.where(known, margin, 0),
        paired=paired,
        repeated=repeated,
        no_spread=no_spread,
        nodes_disagree=nodes_disagree,
        rounds_disagree=rounds_disagree,
        needs_nodes=~paired | nodes_disagree | by_drift | (drifts & ~repeated),
        node_effects=effects.select(NODE_EFFECTS),
    )


def _sample(nodes: pl.DataFrame, name: str, size: int) -> tuple[Array, Sample]:
    """Return the mean of a column over each comparison's nodes, and their spread about it."""
    column = pl.col(name)
    totals = nodes.group_by("comparison").agg(
        mean=column.mean(), variance=column.var(), count=column.count()
    )
    mean, variance, count = arrays(totals, size).values()
    parts = variance * (count - 1), count - 1, 1 / count
    return mean, Sample(*map(np.nan_to_num, parts))


def _boots(effects: pl.DataFrame, side: str, size: int) -> Sample:
    """Return the spread of one side's boots, each about its own node's mean."""
    boots = pl.col(f"boots_{side}")
    parts = effects.select(
        "comparison",
        squares=pl.col(f"variance_{side}") * (boots - 1),
        dof=boots - 1,
        weight=1 / (boots * pl.col("peers") ** 2),
    )
    return Sample(**arrays(parts.group_by("comparison").sum(), size))


def relative_steps(
    boots: pl.DataFrame, fastest_a: Array, fastest_b: Array, is_rate: Array
) -> tuple[Array, Array]:
    """Return the worth of the last digit as a fraction of each side's time.

    It is 0 for times that were written with enough digits.
    """
    written = pl.col("seconds")
    if is_rate.any():  # The digits that were written are the rate's.
        power = np.where(is_rate, -1.0, 1.0)
        fastest_a, fastest_b, written = (
            fastest_a**power,
            fastest_b**power,
            written ** per_row(power),
        )
    leading = 10 ** np.floor(np.log10(np.minimum(fastest_a, fastest_b)) + 1e-9)
    scaled = boots.select("comparison", time=written / per_row(leading))
    remainders = {}
    for digit in range(_DIGITS):
        steps = pl.col("time") * 10**digit
        remainders[str(digit)] = (steps - steps.round()).abs()
    largest = scaled.select("comparison", **remainders).group_by("comparison").max()
    step = np.zeros(len(leading))
    for digit, remainder in enumerate(arrays(largest, len(leading)).values()):
        step = np.maximum(step, np.where(remainder < 1e-7, leading / 10**digit, 0))
    return step / fastest_a, step / fastest_b


def rounding_margin(steps: tuple[Array, Array], variance: Array) -> Array:
    """Return what to add to each side of an interval for rounded times.

    Rounding averages out only when times vary by about a step. Otherwise each side may be wrong by
    half a step.
    """
    hidden = np.sqrt(variance) < np.maximum(*steps) / 3
    return np.where(hidden, -np.log1p(-steps[0] / 2) - np.log1p(-steps[1] / 2), 0)
