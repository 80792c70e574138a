"""The one unit of each benchmark. The statistics see only the time for one unit of work."""

from typing import NamedTuple

import polars as pl

from mitigauge.errors import InputError
from mitigauge.store.study import SECOND


class Unit(NamedTuple):
    name: str = "s"
    better: str = "lower"

    @property
    def is_rate(self) -> bool:
        return self.better == "higher"

    def value(self, seconds: float) -> float:
        return 1 / seconds if self.is_rate else seconds


SECONDS = Unit()


def units_of(runs: pl.DataFrame) -> dict[str, Unit]:
    """By benchmark; one in plain seconds may be absent. Refuses a benchmark that has two."""
    if runs.select((pl.col("better") == "").all()).item():
        return {}
    names = "benchmark", "unit", "better", "configuration"
    seen: dict[str, dict[Unit, str]] = {}
    for benchmark, name, better, configuration in runs.select(names).unique().sort(names).rows():
        is_time = better != "higher" and (not better or name.lower() in SECOND)
        unit = SECONDS if is_time else Unit(name, better)
        seen.setdefault(benchmark, {}).setdefault(unit, configuration)
    for benchmark, units in seen.items():
        if len(units) > 1:
            each = (f"{u.name} ({u.better} is better) in {where}" for u, where in units.items())
            raise InputError(
                f"{benchmark} is given in {' and in '.join(each)}. These cannot be compared. "
                "Give all its runs in one unit, or give each figure a benchmark name of its own."
            )
    return {benchmark: next(iter(units)) for benchmark, units in seen.items()}
