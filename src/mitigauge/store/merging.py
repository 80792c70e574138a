"""Joins the runs of several sources, counting a copy or an export of another source once."""

import polars as pl

from mitigauge.store.rounded import Originals, Precision, precision
from mitigauge.store.study import BOOT_ID, UNNAMED

_BOOT = ("kernel", "configuration", "benchmark", "node", "boot")
_RUN = (*_BOOT, "seconds")
_IS_REAL = pl.col("boot").str.contains(BOOT_ID)


def merge_runs(frames: list[pl.DataFrame], is_file: list[bool]) -> tuple[pl.DataFrame, list[str]]:
    """The runs, and notes on rounded copies. Boot "1" of one file is not boot "1" of the next."""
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
    for number in sorted(range(len(kept)), key=lambda n: _poverty(kept[n], is_file[n], digits[n])):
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


def _poverty(runs: pl.DataFrame, is_file: bool, written: Precision) -> tuple[int, ...]:
    """Of two copies, the one that knows more is kept."""
    unnamed = runs.head(1).select((pl.col("node", "boot") == UNNAMED).any()).row(0)
    return (is_file, sum(unnamed), -written.digits) if is_file else ()
