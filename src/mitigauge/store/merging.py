"""Joins the runs of several sources, and counts a copy or an export of another source once.

A copy may have been saved with fewer digits or with other labels.
"""

from decimal import Decimal
from typing import NamedTuple

import polars as pl

from mitigauge.store.study import BOOT_ID, UNNAMED

#: For a metric, the digits that were written are its value's.
_WRITTEN = pl.coalesce("value", "seconds")
#: Times that agree in this many digits do not do so by chance.
_SURE_DIGITS = 9
_SAMPLE = 200

_BOOT = ("kernel", "configuration", "benchmark", "node", "boot")
_RUN = (*_BOOT, "seconds")
_IS_REAL = pl.col("boot").str.contains(BOOT_ID)


class Precision(NamedTuple):
    """This holds the most digits and decimals in a source. It was saved with one of them fixed."""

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
    """This remembers the boots of the sources so far."""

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
            if not (copies := _copies(own, earlier, _BOOT[1 : size + 1], written)).is_empty():
                runs = runs.join(copies, on=copies.columns, how="anti", maintain_order="left")
        return runs


def _boots(runs: pl.DataFrame) -> pl.DataFrame:
    return runs.group_by(_BOOT).agg(
        runs=pl.len(), low=_WRITTEN.min(), high=_WRITTEN.max(), total=_WRITTEN.sum()
    )


def _copies(
    own: pl.DataFrame, earlier: pl.DataFrame, keys: tuple[str, ...], written: Precision
) -> pl.DataFrame:
    """Return the groups of a benchmark that two sources have, if all agree but for rounding."""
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


def merge_runs(frames: list[pl.DataFrame], is_file: list[bool]) -> tuple[pl.DataFrame, list[str]]:
    """Return the joined runs, and notes on rounded copies.

    Boot "1" of one file is not boot "1" of the next.
    """
    frames, notes = _without_copies(frames, is_file)
    boot, rounds, trials = pl.col("boot"), 0, 0
    for number, frame in enumerate(frames):
        if is_file[number] and number:
            marked = boot + f" (source {number + 1})"
            frame = frame.with_columns(
                pl.when(_IS_REAL | (boot == UNNAMED)).then(boot).otherwise(marked)
            )
        # Round 1 of one source is not round 1 of the next either.
        frames[number] = frame.with_columns(pl.col("round") + rounds) if rounds else frame
        rounds += frame.select(pl.max("round")).item() or 0
        # Nor did the trials of two sources run side by side.
        if trials:
            frames[number] = frames[number].with_columns(pl.col("trial") + trials)
        trials += frame.select(pl.max("trial")).item() or 0
    return pl.concat(frames), notes


def _without_copies(
    frames: list[pl.DataFrame], is_file: list[bool]
) -> tuple[list[pl.DataFrame], list[str]]:
    kept, notes, originals = list(frames), [], Originals()
    real = frames[0].select(_RUN).clear()
    seen = pl.Series(dtype=pl.UInt64)
    digits = [precision(frame) for frame in frames]
    # An export has the marks that merge_runs gave to its sources' boots.
    unmarked = pl.col("boot").str.replace_all(r" \(source \d+\)", "")
    run = pl.struct(*_BOOT[:-1], unmarked, "seconds")
    for number in sorted(
        range(len(kept)), key=lambda n: _details_lost(kept[n], is_file[n], digits[n])
    ):
        frame = kept[number]
        # Boots with the very same names and times as earlier ones are copies. One may be chance.
        prints = frame.select(run.hash().sum().over(_BOOT)).to_series()
        is_copy = prints.is_in(seen.implode())
        if is_copy.all() or prints.filter(is_copy).n_unique() > 1:
            frame = frame.filter(~is_copy)
        seen = pl.concat([seen, prints.unique()])
        if not real.is_empty():
            frame = frame.join(real, on=_RUN, how="anti", maintain_order="left")
        real = pl.concat([real, frame.select(_RUN).filter(_IS_REAL)])
        kept[number] = originals.without_copies(frame, digits[number]) if is_file[number] else frame
        if any(is_file):
            originals.add(kept[number], digits[number])
        if copied := frame.height - kept[number].height:
            notes.append(
                f"{copied:,} runs of source {number + 1} are those of another source, rounded or "
                "labelled differently. They count once."
            )
    return kept, notes


def _details_lost(runs: pl.DataFrame, is_file: bool, written: Precision) -> tuple[int, ...]:
    """Rank a source by what it has lost, so that of two copies the one that knows more is kept."""
    unnamed = runs.head(1).select((pl.col("node", "boot") == UNNAMED).any()).row(0)
    return (is_file, sum(unnamed), -written.digits) if is_file else ()
