"""Sets each estimate against the tolerance."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtr

from mitigauge.stats.estimate import Estimates
from mitigauge.stats.spread import TAIL, Array, critical

_MORE_BOOTS = (1, 2, 3, 4, 5, 7, 10, 15, 20, 30, 50, 100, 200, 500, 1000)
#: The estimate of boots still needed aims at this chance of a verdict.
_POWER = 0.8
#: Far beyond any real ratio, and short of overflow.
_LARGEST_LOG = 700


@dataclass(frozen=True)
class Verdicts:
    """Each array has one entry a comparison. NaN and False stand where there is no interval."""

    low: Array
    high: Array
    slower: Array
    ok: Array
    p_value: Array
    #: Slower, or ok, also after the corrections for many rows and many looks.
    confirmed_slower: Array
    confirmed_ok: Array
    copy_differs: Array
    boots_needed: Array


def decide(
    estimates: Estimates, is_copy: Array, boots_a_node: Array, tolerance: float, level: float
) -> Verdicts:
    effect, margin, spread = estimates.effect, estimates.margin, estimates.spread
    limit, error = np.log1p(tolerance), np.sqrt(spread.variance)
    reach = spread.half_width() + margin
    slower, ok = effect - reach > limit, effect + reach < limit
    p_slower = stdtr(spread.dof, (limit - effect + margin) / error)
    p_ok = stdtr(spread.dof, (effect + margin - limit) / error)
    p_changed = stdtr(spread.dof, (margin - np.abs(effect)) / error)
    needed = _boots_needed(estimates, np.abs(effect - limit) - margin, boots_a_node, ~slower & ~ok)
    return Verdicts(
        low=np.expm1(effect - reach),
        high=np.expm1(np.minimum(effect + reach, _LARGEST_LOG)),
        slower=slower,
        ok=ok,
        p_value=p_slower,
        confirmed_slower=slower & holm(p_slower, ~is_copy, level),
        # All rows must be ok for the whole to be, so the number of rows adds no error here.
        confirmed_ok=ok & (p_ok <= level),
        copy_differs=holm(p_changed, is_copy, TAIL) & (np.abs(effect) > limit),
        boots_needed=needed,
    )


def holm(p_values: Array, family: Array, level: float) -> Array:
    """Which of the family's tests Holm's step-down method rejects. NaN is no test."""
    members = np.flatnonzero(family & ~np.isnan(p_values))
    members = members[np.argsort(p_values[members])]
    passed = p_values[members] * np.arange(len(members), 0, -1) <= level
    rejected = np.zeros(len(p_values), bool)
    rejected[members] = np.logical_and.accumulate(passed)
    return rejected


def _boots_needed(estimates: Estimates, gap: Array, boots: Array, undecided: Array) -> Array:
    """Assumes that the effect and the spread stay as they are. Boots cannot shrink a spread
    that lies between nodes."""
    variance, dof = estimates.spread
    needed = np.full(len(gap), np.nan)
    boots_help = undecided & estimates.paired & ~estimates.nodes_disagree & (variance > 0)
    for more in _MORE_BOOTS:
        rows = np.flatnonzero(boots_help & np.isnan(needed))
        growth = 1 + more / boots[rows]
        reach = critical(dof[rows] * growth, TAIL) + ndtri(_POWER)
        needed[rows[reach * np.sqrt(variance[rows] / growth) < gap[rows]]] = more
    return needed
