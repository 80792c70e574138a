"""Recognises runs that are an earlier source's, saved with fewer digits or other labels."""

from decimal import Decimal
from typing import NamedTuple

import polars as pl

from mitigauge.store.study import UNNAMED

_BOOT = ("configuration", "benchmark", "node", "boot")
#: For a metric, the digits that were written are its value's.
_WRITTEN = pl.coalesce("value", "seconds")
#: Times that agree in this many digits do not do so by chance.
_SURE_DIGITS = 9
_SAMPLE = 200


class Precision(NamedTuple):
    """The most that a source's numbers have. It was saved with one or the other fixed."""

    digits: int
    decimals: int


def precision(runs: pl.DataFrame) -> Precision:
    sample = runs.select(_WRITTEN.gather_every(runs.height // _SAMPLE + 1)).to_series()
    numbers = [Decimal(f"{value:.15g}").as_tuple() for value in sample]
    return Precision(
        max((len(each.digits) for each in numbers), default=0),
        max((-int(each.exponent) for each in numbers), default=0),
    )


class Originals:
    """The boots of the sources so far."""

    def __init__(self) -> None:
        self._boots: list[pl.DataFrame] = []

    def add(self, runs: pl.DataFrame, written: Precision) -> None:
        self._boots.append(
            _boots(runs).with_columns(source=len(self._boots), digits=written.digits)
        )

    def without_copies(self, runs: pl.DataFrame, written: Precision) -> pl.DataFrame:
        if not self._boots or runs.is_empty():
            return runs
        earlier, own = pl.concat(self._boots), _boots(runs)
        if written.digits < _SURE_DIGITS:
            # Coarse times agree with each other by chance, and were not rounded from each other.
            earlier = earlier.filter(pl.col("digits") > written.digits)
        # A copy may have lost or renamed its boots, and lost its nodes, but not moved to others.
        for size in (4, 3, 2)[: 3 if (own["node"] == UNNAMED).all() else 2]:
            if not (copies := _copies(own, earlier, _BOOT[:size], written)).is_empty():
                runs = runs.join(copies, on=copies.columns, how="anti", maintain_order="left")
        return runs


def _boots(runs: pl.DataFrame) -> pl.DataFrame:
    return runs.group_by("kernel", *_BOOT).agg(
        runs=pl.len(), low=_WRITTEN.min(), high=_WRITTEN.max(), total=_WRITTEN.sum()
    )


def _copies(
    own: pl.DataFrame, earlier: pl.DataFrame, keys: tuple[str, ...], written: Precision
) -> pl.DataFrame:
    """The groups of a benchmark that two sources have, if they all agree but for rounding."""
    totals = pl.sum("runs"), pl.min("low"), pl.max("high"), pl.sum("total")
    both = (
        own.lazy()
        .group_by("kernel", *keys)
        .agg(totals)
        .join(earlier.lazy().group_by("source", "kernel", *keys).agg(totals), on=[*keys, "runs"])
        .filter((pl.col("kernel") == pl.col("kernel_right")) | (pl.col("kernel") == ""))
    )
    high = pl.col("high")
    last = pl.max_horizontal(-written.decimals, high.log10().floor() + 1 - written.digits)
    # Sums of floats differ in their last digits.
    step = (10**last).clip(high * 1e-12, high / 5)
    agrees = pl.all_horizontal(
        (pl.col(name) - pl.col(f"{name}_right")).abs() <= 0.501 * step * count
        for name, count in (("low", 1), ("high", 1), ("total", pl.col("runs")))
    )
    is_enough = (pl.sum("runs") > 3) | (written.digits >= _SURE_DIGITS)
    is_copy = (agrees.all() & is_enough).over("source", "benchmark")
    return both.filter(is_copy).select("kernel", *keys).collect()
