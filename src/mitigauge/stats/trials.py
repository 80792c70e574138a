"""Counts trials in place of boots, where configurations need no reboot between them.

A series is the trials of one node in one boot and round. Two sides share a trial if they ran it
side by side, so that drift hit both alike.
"""

from dataclasses import fields

import numpy as np
import polars as pl

from mitigauge.node import paired
from mitigauge.stats.boots import Boots
from mitigauge.stats.disagreement import NODE_EFFECTS, find_odd_nodes
from mitigauge.stats.estimate import Estimates, rounding_margin
from mitigauge.stats.spread import NO_VARIANCE, Array, Spread, arrays
from mitigauge.store.study import BOOT_ID, has_any

SERIES = ("comparison", "node", "boot", "round")
_TRIAL = (*SERIES, "trial")


def trials_as_boots(runs: pl.DataFrame) -> tuple[pl.DataFrame, set[str]]:
    """Make each trial a boot, in the benchmarks whose sides have trials and share few or none.

    Return the runs and those benchmarks. Where a reboot came between the sides, boots still count:
    no number of trials can show how much boots differ.
    """
    if not has_any(runs, "trial"):
        return runs, set()
    side, boot = pl.struct("kernel", "configuration"), ("benchmark", "node", "boot")
    trials = runs.select(*boot, "round", "trial", side=side).unique()
    is_one_of_several = pl.col("boot").n_unique().over("benchmark", "node", "side") > 1
    is_known_boot = pl.col("boot").str.contains(BOOT_ID) | is_one_of_several
    sides = pl.col("side").n_unique()
    found = trials.select(
        "benchmark",
        is_missing=pl.col("trial").is_null(),
        is_shared=pl.len().over(*boot, "round", "trial") > 1,
        is_rebooted=is_known_boot & (sides.over(boot) < sides.over("benchmark").clip(2)),
    )
    chosen = found.group_by("benchmark").agg(
        is_chosen=~(pl.col("is_missing") | pl.col("is_rebooted")).any()
        & (pl.mean("is_shared") < 0.5)
    )
    if not (names := set(chosen.filter("is_chosen")["benchmark"])):
        return runs, names
    is_chosen = pl.col("benchmark").is_in(names)
    entry = pl.format("{}, trial {}.{}", "boot", pl.col("round").fill_null(1), "trial")
    return runs.with_columns(
        boot=pl.when(is_chosen).then(entry).otherwise("boot"),
        trial=pl.when(~is_chosen).then("trial"),
    ), names


def shared_trials(sides: pl.DataFrame, boots: Boots) -> pl.DataFrame | None:
    """Return a row for each shared trial, in measured order, with each side's fastest run.

    The columns are those of SERIES, trial, a (the baseline) and b, and the two sides' mean_a and
    mean_b. None means that there is none.
    """
    if not any(cell.has_trials for cell in boots.cells):
        return None
    own = sides.filter(~pl.col("control")).select(*SERIES[:3], "cell", "is_baseline")
    runs = boots.runs_of(own, "round", "trial").drop_nulls("trial")
    a, b = (
        runs.filter(is_baseline=is_baseline).group_by(_TRIAL).agg(pl.col("run_seconds").alias(name))
        for name, is_baseline in (("a", True), ("b", False))
    )
    # A minimum falls as runs are added, so both sides give the same number.
    count = pl.col("a").list.len().clip(upper_bound=pl.col("b").list.len())
    both = a.join(b, _TRIAL, nulls_equal=True)
    both = both.with_columns(
        *(pl.col(name).list.tail(count).list.min() for name in "ab"),
        **{f"mean_{name}": pl.col(name).list.mean() for name in "ab"},
    )
    # A stray few, as where two ranges of numbers touch, did not run side by side.
    fewest = pl.concat(each.group_by("comparison").len("fewest") for each in (a, b))
    both = both.join(fewest.group_by("comparison").min(), "comparison")
    both = both.filter(2 * pl.len().over("comparison") >= pl.col("fewest")).drop("fewest")
    return None if both.is_empty() else both.sort(_TRIAL)


def estimate_in_turns(trials: pl.DataFrame, steps: tuple[Array, Array]) -> Estimates:
    """Estimate each series, then average a node's series, and then the nodes."""
    size = len(steps[0])
    differences = trials.group_by(SERIES, maintain_order=True).agg(
        each=(pl.col("b") / pl.col("a")).log(), trials=pl.len()
    )
    found = [paired.estimate(each) for each in differences["each"].to_list()]
    schema = dict.fromkeys(paired.PairedEstimate._fields, pl.Float64)
    series = differences.drop("each").hstack(pl.DataFrame(found, schema, orient="row"))
    return _combined(series.fill_nan(None), steps, size)


def mean_in_turns(trials: pl.DataFrame, size: int) -> tuple[Array, Array]:
    """Return the change of the mean time in logs, with no trimming, and its 95% reach."""
    a, b = pl.col("mean_a"), pl.col("mean_b")
    series = trials.group_by(SERIES).agg(
        effect=(b.mean() / a.mean()).log(),
        variance=(b / b.mean() - a / a.mean()).var() / pl.len(),
        dof=pl.len() - 1,
    )
    totals = series.group_by("comparison").agg(
        pl.mean("effect"), pl.sum("variance") / pl.len() ** 2, pl.sum("dof")
    )
    effect, *spread = arrays(totals, size).values()
    return effect, Spread(*spread).half_width()


def _combined(series: pl.DataFrame, steps: tuple[Array, Array], size: int) -> Estimates:
    variance, dof, effect = pl.col("variance"), pl.col("dof"), pl.col("effect")
    count, node = pl.col("trials"), ("comparison", "node")
    one_trial = ((variance * count * dof).sum() / dof.sum()).over("comparison")
    weight = 1 / (pl.len().over(node) * pl.col("node").n_unique().over("comparison"))
    series = series.with_columns(
        # A series of one trial borrows the others' variance.
        part=variance.fill_null(one_trial) * weight**2,
        one_trial=one_trial,
        weight=weight,
        squares=(effect - effect.mean().over(node)) ** 2,
    )
    effects = series.group_by(node, maintain_order=True).agg(
        effect=effect.mean(),
        variance_factor=(1 / count).sum() / pl.len() ** 2,
        own_variance=variance.sum() / pl.len() ** 2,
        control=False,
    )
    effects = effects.with_columns(peers=pl.len().over("comparison").cast(pl.Float64))
    part = pl.col("part")
    totals = arrays(
        series.group_by("comparison").agg(
            pl.first("one_trial"),
            pl.sum("squares"),
            within=part.sum(),
            within_dof=part.sum() ** 2 / (part**2 / dof.clip(1)).sum(),
            between_dof=pl.len() - pl.col("node").n_unique(),
            weight=(pl.col("weight") ** 2).sum(),
            factor=(pl.col("weight") ** 2 / count).sum(),
        ),
        size,
    )
    nodes = effects.group_by("comparison").agg(
        effect=effect.mean(), variance=effect.var() / pl.len(), dof=pl.len() - 1
    )
    mean, *across = arrays(nodes, size).values()
    across_nodes = Spread(*across)
    within = Spread(totals["within"], np.nan_to_num(totals["within_dof"], nan=1))
    between_dof = totals["between_dof"]
    spread = _with_series(within, totals["squares"] / between_dof * totals["weight"], between_dof)
    repeated = ~np.isnan(spread.variance)
    one = np.maximum(spread.variance / totals["factor"], np.maximum(*steps) ** 2 / 6)
    effects, disagree = find_odd_nodes(effects, Spread(one, spread.dof), repeated)
    spread = spread.widened(across_nodes, disagree).where(repeated, across_nodes)
    margin = rounding_margin(steps, spread.variance / totals["factor"] / 2)
    no_spread = spread.variance < NO_VARIANCE
    is_known = ~no_spread | (margin > 0)
    return Estimates(
        effect=mean,
        control_effect=np.full(size, np.nan),
        spread=Spread(
            np.where(is_known, np.maximum(spread.variance, NO_VARIANCE), np.nan), spread.dof
        ),
        margin=margin,
        paired=np.ones(size, bool),
        repeated=repeated,
        no_spread=no_spread,
        nodes_disagree=disagree,
        rounds_disagree=np.zeros(size, bool),
        needs_nodes=disagree,
        node_effects=effects.select(NODE_EFFECTS),
    )


def _with_series(within: Spread, between: Array, dof: Array) -> Spread:
    """Add what a node's series differ by beyond their own errors, with Satterthwaite's dof."""
    extra = between - within.variance
    both = between**2 / (extra**2 / dof + within.variance**2 / within.dof)
    spread = Spread(between, np.minimum(both, within.dof)).where(extra > 0, within)
    return spread.where(~np.isnan(within.variance), Spread(between, dof))


def merged(in_turns: Array, by_trials: Estimates, by_boots: Estimates) -> Estimates:
    """Take each comparison's estimate from its trials if it has them, and else from its boots."""
    plain = [f.name for f in fields(Estimates) if f.name not in ("spread", "node_effects")]
    return Estimates(
        **{n: np.where(in_turns, getattr(by_trials, n), getattr(by_boots, n)) for n in plain},
        spread=by_trials.spread.where(in_turns, by_boots.spread),
        node_effects=replaced(by_boots.node_effects, by_trials.node_effects),
    )


def replaced(frame: pl.DataFrame, newer: pl.DataFrame) -> pl.DataFrame:
    """Replace the rows of the comparisons that `newer` has."""
    kept = frame.join(newer, "comparison", how="anti", maintain_order="left")
    return pl.concat([kept, newer]).sort("comparison", maintain_order=True)


def trial_dots(trials: pl.DataFrame) -> pl.DataFrame:
    """Return Comparison.dots with a row for each trial. The baseline's are against its median."""
    a = pl.col("a")
    return pl.concat(
        trials.select(
            *SERIES[:3],
            is_baseline=pl.lit(name == "a"),
            control=False,
            seconds=name,
            slowdown=pl.col(name) / against - 1,
        )
        for name, against in (("a", a.median().over(SERIES)), ("b", a))
    )
