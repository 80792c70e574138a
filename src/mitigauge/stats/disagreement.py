"""Finds nodes, and rounds, that disagree about an effect by more than chance explains."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import fdtrc, stdtr

from mitigauge.stats.spread import (
    DISAGREEMENT_LEVEL,
    NO_VARIANCE,
    SHARED_NOISE_LEVEL,
    TAIL,
    Array,
    Spread,
    arrays,
    critical,
    per_row,
)

ARM = ("comparison", "control")
NODE_EFFECTS = ("comparison", "node", "control", "effect", "odd", "distance", "error", "dof")

#: With one boot a node, nodes nearer than this to the rest are not worth a visit.
_SMALLEST_DISTANCE = 0.01
#: For normal data: standard deviation over median absolute deviation, and the latter's efficiency.
_MAD_SCALE, _MAD_EFFICIENCY = 1.4826, 0.37


def find_odd_nodes(
    effects: pl.DataFrame, boot: Spread, repeated: Array
) -> tuple[pl.DataFrame, Array]:
    """Mark the odd nodes among the effects, and say which comparisons' nodes disagree.

    The new columns are `odd`, `distance`, and each effect's own `error` with its `dof`. `boot` is
    the variance of one boot, which counts where `repeated`.
    """
    effect, variance_factor = pl.col("effect"), pl.col("variance_factor")
    weighted_mean = (effect / variance_factor).sum().over(ARM) / (1 / variance_factor).sum().over(
        ARM
    )
    effects = effects.with_columns(
        distance=(effect - effect.median().over(ARM)).abs(),
        scatter=(effect - weighted_mean) ** 2 / variance_factor,
        deviation=effect - effect.mean().over(ARM),
    )
    totals = arrays(
        effects.group_by("comparison").agg(
            pl.col("scatter").sum(),
            nodes=pl.len(),
            arms=pl.col("control").n_unique(),
            squares=(pl.col("deviation") ** 2).sum(),
            typical=pl.col("distance").median(),
            largest=pl.col("distance").max(),
        ),
        len(repeated),
    )
    dof, tail = totals["nodes"] - totals["arms"], DISAGREEMENT_LEVEL / 2 / totals["nodes"]
    variance = np.maximum(boot.variance, NO_VARIANCE)
    ratio = totals["scatter"] / dof / variance
    scattered = repeated & (fdtrc(dof, boot.dof, ratio) < DISAGREEMENT_LEVEL)

    distance = pl.col("distance")
    beyond_boots = (
        distance > per_row(critical(boot.dof, tail) * variance**0.5) * variance_factor.sqrt()
    )
    beyond_nodes = _stands_out(totals, dof, tail) & (distance > _SMALLEST_DISTANCE)
    odd = pl.when(per_row(repeated)).then(beyond_boots).otherwise(beyond_nodes).fill_null(False)
    # Where the nodes disagree and none stands out, name the furthest.
    furthest = per_row(scattered) & (distance >= per_row(totals["largest"]) * (1 - 1e-9))
    # One bad boot of a node must not pass for a slow node, so its own spread counts if larger.
    by_boots = (per_row(variance) * variance_factor).clip(lower_bound=pl.col("own_variance"))
    effects = effects.with_columns(
        odd=odd | furthest,
        error=pl.when(per_row(repeated))
        .then(by_boots.sqrt())
        .otherwise(per_row(_MAD_SCALE * totals["typical"])),
        dof=per_row(np.where(repeated, boot.dof, _MAD_EFFICIENCY * dof)),
    )
    disagree = np.zeros(len(repeated), bool)
    disagree[effects.filter("odd")["comparison"].to_numpy()] = True
    return effects, disagree


def slower_nodes(effects: pl.DataFrame, limits: Array) -> pl.Series:
    """Say of each node whether its effect is plainly above its comparison's limit.

    The level is corrected for all the nodes of all the comparisons, by Bonferroni's method.
    """
    excess = effects.select(pl.col("effect") - per_row(limits)).to_series().to_numpy()
    above = np.flatnonzero((excess > 0) & ~effects["control"].to_numpy())
    error, dof = (effects[name].to_numpy()[above] for name in ("error", "dof"))
    is_slower = np.zeros(effects.height, bool)
    chance = stdtr(dof, -excess[above] / np.maximum(error, NO_VARIANCE))
    is_slower[above] = chance * effects.height < TAIL
    return pl.Series(is_slower)


def _stands_out(totals: dict[str, Array], dof: Array, tail: Array) -> pl.Expr:
    """Say whether a node is far from the others, by their spread or by the median deviation.

    The second is needed because two odd nodes hide each other in the first.
    """
    own = pl.col("deviation") ** 2 * pl.col("peers") / (pl.col("peers") - 1).clip(lower_bound=1)
    others = (per_row(totals["squares"]) - own).clip(lower_bound=0) / per_row(dof - 1)
    alone = own > per_row(critical(dof - 1, tail) ** 2) * others
    typical = np.where(totals["typical"] > 0, totals["typical"], np.nan)
    limit = critical(_MAD_EFFICIENCY * dof, tail) * _MAD_SCALE * typical
    return alone | (pl.col("distance") > per_row(limit))


class RoundNoise(NamedTuple):
    #: The error by the spread between rounds alone, and where they plainly disagree.
    spread: Spread
    disagree: Array
    #: The variance of one boot with the noise that its round shares; NaN with no sign of any.
    boot: Spread


def round_noise(boots: pl.DataFrame, boot: Spread) -> RoundNoise:
    """Estimate the error from the spread between rounds.

    Nodes measured at the same time share noise, such as load on a file server. More nodes do not
    average that out; only more rounds do.
    """
    is_baseline, shift = pl.col("is_baseline"), pl.col("shift")
    rounds = (
        boots.filter(pl.col("round").is_not_null() & ~pl.col("control"))
        .group_by("comparison", "round", "is_baseline", maintain_order=True)
        .agg(shift=(pl.col("log") - pl.col("centre")).mean(), boots=pl.len())
        .group_by("comparison", "round", maintain_order=True)
        .agg(
            change=pl.when(is_baseline).then(-shift).otherwise(shift).sum(),
            variance_factor=(1 / pl.col("boots")).sum(),
            explained=(shift**2 * pl.col("boots")).sum(),
            sides=pl.len(),
        )
        .filter(pl.col("sides") == 2)
        .group_by("comparison")
        .agg(
            pl.col("explained").sum(),
            count=pl.len(),
            variance=pl.col("change").var(),
            scatter=(pl.col("change") ** 2 / pl.col("variance_factor")).sum(),
        )
    )
    totals = arrays(rounds, len(boot.variance))
    dof = totals["count"] - 1
    residual_dof = boot.dof - 2 * dof
    rest = (boot.variance * boot.dof - totals["explained"]) / residual_dof
    ratio = totals["scatter"] / dof / np.maximum(rest, NO_VARIANCE)
    disagree = (residual_dof > 0) & (fdtrc(dof, residual_dof, ratio) < DISAGREEMENT_LEVEL)
    between = totals["explained"] / (2 * dof)
    chance = fdtrc(2 * dof, residual_dof, between / np.maximum(rest, NO_VARIANCE))
    shared = np.where((chance < SHARED_NOISE_LEVEL) & (between > rest), between - rest, np.nan)
    # Satterthwaite's degrees of freedom, for the two parts of the variance.
    both = (shared + rest) ** 2 / (shared**2 / (2 * dof) + rest**2 / residual_dof)
    spread = Spread(totals["variance"] / totals["count"], dof)
    return RoundNoise(spread, disagree, Spread(shared + rest, both))
