"""Reads one plain table of UTF-8 with polars, in memory that follows its runs, not its bytes."""

from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mitigauge.store.csv import header as layout
from mitigauge.store.csv.values import BadCell, plain_numbers, tidy, typed

#: These differ from row to row. Every other column repeats a few spellings.
_TIMES = ("seconds", "user_seconds", "system_seconds", "value")
#: Small enough to stay in the CPU's cache.
_BLOCK_BYTES = 2**18


def plain_table(file: BinaryIO, path: Path) -> pl.DataFrame | None:
    """The file's own columns, or None if it must be read line by line."""
    file.seek(0)
    found = layout.find_header(file.read(layout.START_BYTES), path)
    if not found or not (lines := _count_plain_lines(file)):
        return None
    header, titles = found
    try:
        cells = _cells(file, header, titles)
        # A stray quote swallows lines.
        if cells.height != lines - titles - 1:
            return None
        is_joined = cells["is_header"].any()
        if is_joined or cells["is_blank"].any():
            cells = cells.filter(~pl.col("is_header") & ~pl.col("is_blank"))
        # Each joined file may write its numbers in its own way, so none may vouch for another.
        numbers = (cells[name] for name in ("seconds", "value") if name in header.positions)
        if is_joined and any(plain_numbers(each, header.separator) is None for each in numbers):
            return None
        if not (height := cells.height):
            return None
        given = [cells.drop_in_place(name) for name in layout.FIGURE if name in header.positions]
        filled = [each.cast(pl.String) for each in given if each.null_count() < height]
        figures = typed(tidy(pl.DataFrame(filled or given[0].cast(pl.String))), header.separator)
        others = [name for name in header.positions if name not in layout.FIGURE]
        with ThreadPoolExecutor(2) as pool:
            given = [cells.drop_in_place(name) for name in others]
            columns = list(pool.map(lambda _: _column(given.pop(), header), others))
        return pl.select(pl.int_range(height).alias("row"), *figures, *chain(*columns))
    except (pl.exceptions.PolarsError, BadCell):
        # A bad cell may be another header or a note. If not, reading by line finds its place.
        return None


def _count_plain_lines(file: BinaryIO) -> int | None:
    """None if a line is too long, or if polars would misread a padded quote or a lone CR."""
    file.seek(0)
    count, limit = 0, layout.MAX_LINE_BYTES
    while block := file.read(_BLOCK_BYTES) + file.readline(limit + 1):
        # NumPy is several times as quick at this as the methods of bytes.
        data = np.frombuffer(block, np.uint8)
        if (
            (b'"' in block and _has_padded_quote(data))
            or (b"\r" in block and block.count(b"\r") != block.count(b"\r\n"))
            or len(block[block.rfind(b"\n", 0, -1) + 1 :].rstrip(b"\n")) > limit
        ):
            return None
        count += int(np.count_nonzero(data == ord("\n"))) + (not block.endswith(b"\n"))
    return count


def _has_padded_quote(data: NDArray[np.uint8]) -> bool:
    quotes, spaces = data == ord('"'), data == ord(" ")
    return bool((quotes[1:] & spaces[:-1]).any() or (quotes[:-1] & spaces[1:]).any())


def _cells(file: BinaryIO, header: layout.Header, titles: int) -> pl.DataFrame:
    headings = {str(at): text or None for at, text in enumerate(header.cells)}
    file.seek(0)
    table = pl.scan_csv(
        file,
        separator=header.separator,
        skip_lines=titles,
        schema=dict.fromkeys(headings, pl.String),
    )
    # Every column is read, since only then does a row with too many cells raise an error.
    return table.select(
        is_header=pl.all_horizontal(pl.col(at).eq_missing(text) for at, text in headings.items()),
        is_blank=pl.all_horizontal(pl.all().is_null()),
        **{
            name: pl.nth(at).cast(pl.String if name in _TIMES else pl.Categorical)
            for name, at in header.positions.items()
        },
    ).collect(engine="streaming")


def _column(cells: pl.Series, header: layout.Header) -> list[pl.Series | pl.Expr]:
    """Reads each spelling once. Rows then share its bytes, and a constant takes no memory."""
    if cells.name in _TIMES:
        return list(typed(tidy(cells.to_frame()), header.separator))
    spellings = cells.unique()
    values = typed(tidy(spellings.cast(pl.String).to_frame()), header.separator)
    if len(spellings) == 1:
        return [pl.lit(value[0], value.dtype).alias(value.name) for value in values]
    codes, known = ((c.to_physical() + 1).fill_null(0).to_numpy() for c in (cells, spellings))
    places = np.zeros(known.max() + 1, np.uint32)
    places[known] = np.arange(len(known))
    return [value.rechunk().gather(places[codes]) for value in values]
