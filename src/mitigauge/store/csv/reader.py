"""Reads a CSV file of runs, however it was saved: from bytes to text, to cells, to typed runs."""

import codecs
import contextlib
import io
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from mitigauge.errors import InputError
from mitigauge.store.csv.cells import TIMES, CellTable, cell_tables, next_piece
from mitigauge.store.csv.header import FIGURE, START_BYTES, require_header
from mitigauge.store.csv.values import BadCell, plain_numbers, tidy, typed
from mitigauge.store.study import complete
from mitigauge.text import decode


def read_csv(file: BinaryIO, path: Path) -> pl.DataFrame:
    """Return the runs with every column of a study, or raise InputError with the line at fault."""
    if not (start := file.read(START_BYTES)).strip():
        raise InputError(f"{path} is empty. It needs a header, and one row for each run.")
    is_utf8 = json.detect_encoding(start).startswith("utf-8") and _is_clean_utf8(file)
    require_header(start if is_utf8 else _as_utf8(start), path)
    file.seek(len(codecs.BOM_UTF8) if is_utf8 and start.startswith(codecs.BOM_UTF8) else 0)
    tables = cell_tables(file if is_utf8 else io.BytesIO(_as_utf8(file.read())), path)
    if not (parts := [complete(runs) for table in tables for runs in _runs_of(table, path)]):
        raise InputError(f"{path} has a header and no runs. Add one row for each run.")
    return pl.concat(parts)


def _is_clean_utf8(file: BinaryIO) -> bool:
    """Say whether the file can be cut as it is, which saves holding all of it in memory."""
    file.seek(0)
    if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
        file.seek(0)
    while piece := next_piece(file):
        has_lone_return = b"\r" in piece and piece.count(b"\r") != piece.count(b"\r\n")
        if has_lone_return or piece.endswith(b"\x1a"):
            return False
        try:
            if not piece.isascii() and "\ufeff" in piece.decode():
                return False
        except UnicodeDecodeError:
            return False
    return True


def _as_utf8(data: bytes) -> bytes:
    # Joined files have a byte order mark each, and DOS's `copy a+b` adds a Ctrl-Z.
    text = decode(data).replace("\ufeff", "").removesuffix("\x1a")
    return text.replace("\r\n", "\n").replace("\r", "\n").encode(errors="replace")


def _runs_of(table: CellTable, path: Path) -> Iterator[pl.DataFrame]:
    """Yield a table's runs. Where files were joined, none of them vouches for another."""
    if not any(block.height for block in table.blocks):
        return
    cells, separator = pl.concat(table.blocks), table.header.separator
    table.blocks.clear()
    numbers = (cells[name] for name in ("seconds", "value") if name in cells.columns)
    # Thousands of small files are read far sooner together, if all write their numbers plainly.
    if table.repeats and all(plain_numbers(each, separator) is not None for each in numbers):
        with contextlib.suppress(BadCell):
            yield _typed_runs(cells, separator)
            return
    edges = np.searchsorted(cells["line"].to_numpy(), table.repeats, "right")
    for first, beyond in pairwise(sorted({0, *edges.tolist(), cells.height})):
        try:
            yield _typed_runs(cells[first:beyond], separator)
        except BadCell as bad:
            line = cells["line"][first + bad.row]
            raise InputError(f"{path}, line {line}: {bad.reason}") from None


def _typed_runs(cells: pl.DataFrame, separator: str) -> pl.DataFrame:
    given = [column for column in cells if column.name in FIGURE]
    # An export of plain times has the columns of a metric too, with nothing in them.
    if "seconds" in cells.columns:
        given = [each for each in given if each.name == "seconds" or not each.is_null().all()]
    figures = typed(tidy(pl.DataFrame(given).cast(pl.String)), separator)
    others = cells.drop("line", *FIGURE, strict=False)
    with ThreadPoolExecutor(2) as pool:
        columns = list(pool.map(lambda column: _typed_column(column, separator), others))
    return figures.with_columns(chain(*columns))


def _typed_column(cells: pl.Series, separator: str) -> list[pl.Series | pl.Expr]:
    """Read each spelling once. Rows then share its bytes, and a constant takes no memory."""

    def read(column: pl.Series) -> list[pl.Series]:
        return list(typed(tidy(column.cast(pl.String).to_frame()), separator))

    if cells.name in TIMES:
        return [*read(cells)]
    spellings = cells.unique()
    try:
        values = read(spellings)
    except BadCell:
        # The whole column raises it again, with the row that holds the bad spelling.
        return [*read(cells)]
    if len(spellings) == 1:
        return [pl.lit(value[0], value.dtype).alias(value.name) for value in values]
    codes, known = ((c.to_physical() + 1).fill_null(0).to_numpy() for c in (cells, spellings))
    places = np.zeros(known.max() + 1, np.uint32)
    places[known] = np.arange(len(known))
    return [value.rechunk().gather(places[codes]) for value in values]
