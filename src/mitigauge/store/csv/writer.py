"""Writes runs as CSV that a spreadsheet shows as it is, and that reads back the same."""

from collections.abc import Iterator

import polars as pl

from mitigauge.store.csv.header import FORMULA, HEADINGS
from mitigauge.store.study import SECOND

_FIRST = ("configuration", "benchmark", "node", "boot", "seconds", "emulated")
_ROWS_AT_ONCE = 100_000


def csv_chunks(runs: pl.DataFrame) -> Iterator[bytes]:
    """Yield the file in UTF-8, a piece at a time."""
    text = pl.col(pl.String).str.replace(f"^({FORMULA})", "'$1").replace("", None)
    # Spreadsheets would translate true and false.
    flags = pl.col(pl.Boolean).replace_strict({True: "yes", False: "no"}, return_dtype=pl.String)
    # The statistics keep a metric as the time for one unit of work, which is no number of seconds.
    is_in_seconds = (pl.col("better") == "") | (
        (pl.col("better") == "lower") & pl.col("unit").str.to_lowercase().is_in(SECOND)
    )
    seconds = pl.when(is_in_seconds).then("seconds")
    runs = runs.select(*_FIRST, pl.exclude(_FIRST))
    for start in range(0, max(runs.height, 1), _ROWS_AT_ONCE):
        part = runs.slice(start, _ROWS_AT_ONCE).with_columns(text, flags, seconds).rename(HEADINGS)
        yield part.write_csv(include_header=start == 0).encode()
