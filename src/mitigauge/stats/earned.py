"""What `ok` requires. Nothing else grants it, and no warning stands in for an item of this list."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mitigauge.stats.result import Lack, Verdict
from mitigauge.stats.table import Row

#: Of the nodes that were meant to run both sides, this share must have.
ENOUGH_NODES = 3 / 4
#: An interval is too wide if it reaches further than the tolerance, or than this if that is less.
_LEAST_REACH = 0.01


@dataclass(frozen=True)
class Evidence:
    """What is known of one comparison."""

    row: Row
    #: Of the nodes that were meant to run both sides, the share that did.
    share_of_nodes: float
    #: False if the states are known, and some node has the same on both sides.
    is_changed: bool
    #: Whether other processes disturbed a measurement of either side, and its repeat too.
    is_disturbed: bool
    #: Whether the baseline differs from its own A/A copy on this benchmark.
    copy_differs: bool


def lacks(evidence: Evidence, tolerance: float) -> tuple[Lack, ...]:
    """Return what keeps a comparison from being ok. With nothing, it is ok."""
    row = evidence.row
    is_mean_slower = row.mean_slowdown > tolerance and (row.ok or _has_moved(row, tolerance))
    is_open = row.high is not None and not (row.ok or row.slower or is_mean_slower)
    is_narrow = _reach(row) <= math.log1p(max(tolerance, _LEAST_REACH))
    required = {
        Lack.NODES: evidence.share_of_nodes >= ENOUGH_NODES,
        Lack.CHANGE: evidence.is_changed,
        Lack.QUIET: not evidence.is_disturbed,
        # The fastest run's whole interval is within the tolerance. If not, say why.
        Lack.INTERVAL: row.high is not None,
        Lack.TOO_NOISY: not is_open or is_narrow,
        Lack.TOO_NEAR: not (is_open and is_narrow),
        Lack.TOLERANCE: not row.slower,
        # A campaign that looks after every round needs a stricter level.
        Lack.CORRECTION: row.confirmed_ok or not row.ok,
        # Capacity follows the mean, and the fastest run cannot see a slowdown of some runs.
        Lack.MEAN: not is_mean_slower,
        Lack.COPY: not evidence.copy_differs,
        # A parallel job runs at the pace of its slowest node.
        Lack.EVERY_NODE: not row.slower_nodes,
    }
    return tuple(lack for lack, is_met in required.items() if not is_met)


def verdict(found: Sequence[Lack]) -> Verdict:
    if Lack.TOLERANCE in found:
        return Verdict.SLOWER
    return Verdict.INCONCLUSIVE if found else Verdict.OK


def overall(found: Sequence[Lack], is_confirmed_slower: bool) -> Verdict:
    """`found` holds what any comparison lacks, and COMPLETE or SAME_WORK where one is missing.

    Among many rows one may read slower by chance, so only one that survives Holm's method counts.
    """
    if is_confirmed_slower:
        return Verdict.SLOWER
    return Verdict.INCONCLUSIVE if found else Verdict.OK


def _has_moved(row: Row, tolerance: float) -> bool:
    """Say whether the interval spans the tolerance only because it was stretched to the mean."""
    return row.slowdown < tolerance and (row.moved_mean, row.moved_median) != (None, None)


def _reach(row: Row) -> float:
    if row.low is None or row.high is None or row.low <= -1:
        return math.inf
    return (math.log1p(row.high) - math.log1p(row.low)) / 2
