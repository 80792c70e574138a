"""The warnings on a whole result: what its rows cannot show one by one."""

from collections.abc import Iterator

import polars as pl

from mitigauge.stats.baseline import Baseline
from mitigauge.stats.boots import Boots
from mitigauge.stats.result import Caveat, Kind
from mitigauge.store.study import distinct

_SHOWN = 4


def plans_disagree(runs: pl.DataFrame, tolerance: float | None, baseline: Baseline) -> list[Caveat]:
    """Of the tolerance only where none was asked for, and of a baseline that not all plans have."""
    found = []
    stated = [each for each in distinct(runs, "plan_tolerance") if each is not None]
    if tolerance is None and len(stated) > 1:
        listed = some([f"{each * 100:g}%" for each in stated])
        found.append(
            f"The sources were planned with different tolerances ({listed}), and the strictest is "
            "used for all. Say which you want with --tolerance."
        )
    if len(names := [name for name in distinct(runs, "plan_baseline") if name]) > 1:
        found.append(
            f"The sources were planned with different baselines ({some(names)}), and "
            f"{baseline.name} is used for all."
        )
    return [Caveat(Kind.PLANS_DISAGREE, text) for text in found]


def times_not_read(boots: Boots) -> Iterator[Caveat]:
    if "day" in boots.frame.columns and boots.frame["day"].is_null().all():
        yield Caveat(
            Kind.TIMES_NOT_READ,
            "The runs' start times cannot be read, so drift between the sides would go unnoticed. "
            "Write the column started as in 2026-06-01T08:00:00Z.",
        )


def some(names: list[str], most: int = _SHOWN) -> str:
    names = list(dict.fromkeys(names))
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")
