"""Joins the runs of several sources, counting a copy or an export of another source once."""

import polars as pl

from mitigauge.store.study import BOOT_ID, UNNAMED

_BOOT = ("kernel", "configuration", "benchmark", "node", "boot")
_RUN = (*_BOOT, "seconds")
#: A copy may have lost its labels of kernel, node and boot.
_LEVELS = (_BOOT[1:], _BOOT[1:3])
#: A few times that agree with others in fewer digits may do so by chance.
_SURE_DIGITS = 6
_MOST_DIGITS = 17


def merge_runs(frames: list[pl.DataFrame], is_file: list[bool]) -> tuple[pl.DataFrame, list[str]]:
    """The runs, and notes on rounded copies. Boot "1" of one file is not boot "1" of the next."""
    boot = pl.col("boot")
    is_real = boot.str.contains(BOOT_ID)
    kept: list[pl.DataFrame] = []
    notes = []
    real = frames[0].select(_RUN).clear()
    seen = pl.Series(dtype=pl.UInt64)
    summaries: list[pl.DataFrame] = []
    # Folders first, since a folder knows more than its export.
    for number in sorted(range(len(frames)), key=is_file.__getitem__):
        frame = frames[number]
        # Boots with the very same names and times as earlier ones are copies. One may be chance.
        prints = frame.select(pl.struct(_RUN).hash().sum().over(_BOOT)).to_series()
        is_copy = prints.is_in(seen.implode())
        if is_copy.all() or prints.filter(is_copy).n_unique() > 1:
            frame = frame.filter(~is_copy)
        seen = pl.concat([seen, prints.unique()])
        if not real.is_empty():
            frame = frame.join(real, on=_RUN, how="anti", maintain_order="left")
        real = pl.concat([real, frame.select(_RUN).filter(is_real)])
        if any(is_file):
            whole, own = frame.height, _summary(frame)
            for earlier in summaries if is_file[number] else ():
                for keys in _LEVELS:
                    copies = _rounded_copies(own, earlier, keys)
                    frame = frame.join(copies, on=keys, how="anti", maintain_order="left")
            summaries.append(own)
            if frame.height < whole:
                notes.append(
                    f"{whole - frame.height:,} runs of source {number + 1} are those of another "
                    "source, rounded or labelled differently. They count once."
                )
        if is_file[number] and kept:
            marked = boot + f" (source {number + 1})"
            frame = frame.with_columns(
                pl.when(is_real | (boot == UNNAMED)).then(boot).otherwise(marked)
            )
        # Round 1 of one source is not round 1 of the next either.
        last = max((part.select(pl.max("round")).item() or 0 for part in kept), default=0)
        kept.append(frame.with_columns(pl.col("round") + last) if last else frame)
    return pl.concat(kept), notes


def _summary(runs: pl.DataFrame) -> pl.DataFrame:
    """Of each boot's numbers as they were written, which for a metric is its value."""
    written = pl.coalesce("value", "seconds")
    return runs.group_by(_LEVELS[0]).agg(
        runs=pl.len(), low=written.min(), high=written.max(), total=written.sum()
    )


def _rounded_copies(own: pl.DataFrame, other: pl.DataFrame, keys: tuple[str, ...]) -> pl.DataFrame:
    """The groups of a benchmark that both sources have, if they all agree but for rounding."""
    totals = pl.sum("runs"), pl.min("low"), pl.max("high"), pl.sum("total")
    own, other = (each.group_by(keys).agg(totals) for each in (own, other))
    both = own.join(other, on=[*keys, "runs"], suffix="_other")
    steps = {side: _step(pl.col(f"low{side}"), pl.col(f"high{side}")) for side in ("", "_other")}
    step = pl.max_horizontal(steps.values())
    agrees = pl.all_horizontal(
        (pl.col(name) - pl.col(f"{name}_other")).abs() <= 0.501 * step * count
        for name, count in (("low", 1), ("high", 1), ("total", pl.col("runs")))
    )
    # Where both have the same digits, nothing was rounded.
    agrees &= (steps[""] != steps["_other"]) | pl.col("total").is_close(pl.col("total_other"))
    evidence = (step <= pl.col("low") / 10**_SURE_DIGITS) | (pl.sum("runs").over("benchmark") > 3)
    both = both.select(*keys, agrees=agrees, evidence=evidence)
    is_copy = (pl.col("agrees").all() & pl.col("evidence").any()).over("benchmark")
    return both.filter(is_copy).select(keys)


def _step(low: pl.Expr, high: pl.Expr) -> pl.Expr:
    """The worth of the last digit, for a source with fixed decimals or fixed significant digits."""
    digits = [
        pl.sum_horizontal(
            (each.round_sig_figs(count) - each).abs() > each * 1e-15
            for count in range(1, _MOST_DIGITS - 1)
        ).cast(pl.Int64)
        for each in (low, high)
    ]
    sizes = [each.log10().floor() for each in (low, high)]
    decimals = pl.max_horizontal(count - size for count, size in zip(digits, sizes, strict=True))
    significant = pl.max_horizontal(digits).max().over("benchmark")
    last = pl.max_horizontal(-decimals.max().over("benchmark"), sizes[1] - significant)
    # Sums of floats differ in their last digits.
    return (10**last).clip(high * 1e-12, high / 5)
