"""Splits CSV text into cells line by line, for a file that is not one plain table."""

import csv
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import polars as pl

from mitigauge.errors import InputError
from mitigauge.store.csv.header import MAX_LINE_BYTES, SEPARATORS, Header, parse_header
from mitigauge.store.csv.values import BadCell, tidy, typed

_BATCH = 100_000
_SUMMARIES = ("total", "grand total", "sum", "average", "mean", "ergebnis", "summe", "totale")


def tables(file: BinaryIO, path: Path) -> Iterator[pl.DataFrame]:
    """The runs of each table in a UTF-8 file that may hold several."""
    lines = _Lines(file, path)
    while header := lines.next_header():
        rows = _rows(lines, header, path)
        schema = {"line": pl.Int64, **dict.fromkeys(header.positions, pl.String)}
        batches = []
        while batch := list(islice(rows, _BATCH)):
            batches.append(pl.DataFrame(batch, schema=schema, orient="row"))
        if batches:
            cells = pl.concat(batches)
            try:
                yield typed(tidy(cells), header.separator)
            except BadCell as bad:
                raise InputError(f"{path}, line {cells['line'][bad.row]}: {bad.reason}") from None


class _Lines:
    """The lines of a file, which pause at each header."""

    def __init__(self, file: BinaryIO, path: Path) -> None:
        self._file, self._path = file, path
        self._header: Header | None = None
        self._header_line = "\0"
        self.number = 0

    def __iter__(self) -> Iterator[str]:
        for data in self._file:
            self.number += 1
            if len(data) - data.endswith(b"\n") > MAX_LINE_BYTES:
                raise InputError(
                    f"{self._path} has a line longer than the limit of {MAX_LINE_BYTES >> 20} MiB: "
                    f"line {self.number}. Give one row for each run."
                )
            line = data.decode()
            # cat joins a file with no last line break straight to the next one's header.
            row = line.removesuffix(self._header_line)
            if row != line and sum(map(row.count, SEPARATORS)) >= 2:
                yield row
                line = self._header_line
            self._header = parse_header(line, f"{self._path}, line {self.number}")
            if self._header:
                self._header_line = line
                return
            yield line

    def next_header(self) -> Header | None:
        if not self.number:
            for _title in self:
                pass
        header, self._header = self._header, None
        return header


def _rows(lines: _Lines, header: Header, path: Path) -> Iterator[list[int | str]]:
    positions, width = list(header.positions.values()), len(header.cells)
    first_cells: set[str] = set()
    for number, cells in _split(lines, header.separator, path):
        filled = [cell.strip() for cell in cells if cell.strip()]
        if not filled or _is_note(filled, cells[0], first_cells):
            continue
        if any(cell.strip() for cell in cells[width:]):
            raise InputError(
                f"{path}, line {number}: {len(cells)} cells under {width} headings. Put quotes "
                f"round any cell that holds {header.separator!r}, such as a decimal comma."
            )
        first_cells.add(cells[0].strip())
        cells += [""] * (width - len(cells))
        named = (cells[header.positions[name]].strip() for name in ("configuration", "benchmark"))
        if filled[0].lower().rstrip(":") in _SUMMARIES and not all(named):
            continue
        yield [number, *(cells[position] for position in positions)]


def _split(lines: _Lines, separator: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    start = lines.number + 1
    try:
        for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True):
            # A cell may hold a line break, but not whole rows: that is an unclosed quote.
            if lines.number > start and any(_holds_row(cell, separator) for cell in cells):
                raise csv.Error
            yield start, cells
            start = lines.number + 1
    except csv.Error:
        raise InputError(
            f"{path}, line {start}: a quote is never closed, or a cell is longer than "
            f"{csv.field_size_limit():,} characters. Fix that line."
        ) from None


def _holds_row(cell: str, separator: str) -> bool:
    rows = [line.split(separator) for line in cell.split("\n")[1:]]
    return any(len(row) >= 3 and any(c.strip()[:1].isdigit() for c in row) for row in rows)


def _is_note(filled: list[str], first: str, first_cells: set[str]) -> bool:
    """A title, footer or comment between rows, as opposed to a row that was cut short."""
    if first.startswith("# ") and not any(cell[0].isdigit() for cell in filled):
        return True
    if len(filled) > 1 or not first.strip() or any(mark in first for mark in ";\t|"):
        return filled[0].lower().startswith("sep=")
    is_number = not first.strip("0123456789.,+- ")
    is_row = first.count(",") >= 2
    return not (is_number or is_row or any(seen.startswith(filled[0]) for seen in first_cells))
