"""Cuts the text of a CSV file into tables of cells, in which every row knows its line.

The file is walked once, a block at a time. polars cuts a block that holds nothing but rows. A block
with anything else in it, such as a note, another header or a stray quote, is cut line by line.
"""

import csv
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from mitigauge.errors import InputError
from mitigauge.store.csv.header import MAX_LINE_BYTES, SEPARATORS, CsvHeader, parse_header

#: These differ from row to row. Every other column repeats a few spellings, and is categorical.
TIMES = ("seconds", "user_seconds", "system_seconds", "value")
#: Each block costs some time of its own, and one odd line slows all of its block.
BLOCK_BYTES = 2**24
#: A block is read in pieces that stay in the CPU's cache.
_PIECE_BYTES = 2**18
_SUMMARIES = ("total", "grand total", "sum", "average", "mean", "ergebnis", "summe", "totale")


@dataclass
class CellTable:
    """This holds the rows under one header, which joined files may have repeated."""

    header: CsvHeader
    #: Each has `line` and the header's known columns. An empty cell is null.
    blocks: list[pl.DataFrame] = field(default_factory=list)
    #: The lines on which the header stands again.
    repeats: list[int] = field(default_factory=list)


def cell_tables(file: BinaryIO, path: Path) -> list[CellTable]:
    """Return each table of a UTF-8 file, from the file's current position on."""
    walk = _Walk(file, path)
    for _title in walk.lines():
        pass
    while walk.cut_block():
        pass
    return walk.tables


def next_piece(file: BinaryIO) -> bytes:
    """Read a few whole lines. Only the last of them can be longer than the limit."""
    return file.read(min(_PIECE_BYTES, BLOCK_BYTES)) + file.readline(MAX_LINE_BYTES + 1)


class _Walk:
    """This keeps the place in a file, and the tables that have been cut from it so far."""

    def __init__(self, file: BinaryIO, path: Path) -> None:
        self.tables: list[CellTable] = []
        self._file, self._path = file, path
        #: The last line that was read, and the position after it.
        self._number = self._position = 0
        self._header_line = "\0"
        #: The first cells of the rows under the last header. A row cut short begins like one.
        self._first_cells: list[pl.Series] = []

    def cut_block(self) -> bool:
        """Add the next block's rows to the tables. Return False at the end of the file."""
        start, pieces, count, is_plain = self._file.tell(), [], 0, True
        while self._file.tell() - start < BLOCK_BYTES and (piece := next_piece(self._file)):
            pieces.append(piece)
            lines = _count_plain_lines(piece)
            count, is_plain = count + lines, is_plain and lines > 0
        if pieces and not (is_plain and self._cut_in_bulk(pieces, count)):
            end = self._file.tell()
            self._file.seek(start)
            while self._file.tell() < end:
                self._cut_by_line(end)
        return bool(pieces)

    def _cut_in_bulk(self, pieces: list[bytes], count: int) -> bool:
        """Take a block whose every line is a row, blank or the same header. Say whether it was."""
        table = self.tables[-1]
        header = table.header
        headings = {str(at): text or None for at, text in enumerate(header.cells)}
        schema = dict.fromkeys(headings, pl.String)
        numbers = (header.positions.get(name) for name in ("seconds", "value"))
        is_header = pl.all_horizontal(pl.col(at).eq_missing(text) for at, text in headings.items())
        # With no header, polars would take a first row that starts with x^ for compressed data.
        block = b"".join([header.separator.join(headings).encode(), b"\n", *pieces])
        # Every column is read, since only then does a row with too many cells raise an error.
        text = pl.scan_csv(block, separator=header.separator, schema=schema)
        wanted = text.select(
            *(pl.nth(at).cast(_kind(name)).alias(name) for name, at in header.positions.items()),
            first=pl.nth(0),
            is_header=is_header,
            is_row=~is_header & pl.any_horizontal(pl.all().is_not_null()),
            has_number=pl.any_horizontal(
                pl.nth(at).str.contains(r"^\s*\.?\d") for at in numbers if at is not None
            ).fill_null(False),
        )
        try:
            cells = wanted.collect(engine="streaming").with_row_index("line", self._number + 1)
        except pl.exceptions.PolarsError:
            return False
        rows = cells if cells["is_row"].all() else cells.filter("is_row")
        names = pl.concat(rows[name].unique() for name in ("configuration", "benchmark"))
        are_named = all(name and name.strip() for name in names)
        # A stray quote swallows lines.
        if cells.height != count or not (are_named and rows["has_number"].all()):
            return False
        table.blocks.append(rows.select("line", *header.positions))
        table.repeats += cells["line"].filter(cells["is_header"]).to_list()
        self._first_cells.append(rows["first"].unique())
        self._number += count
        return True

    def _cut_by_line(self, end: int) -> None:
        """Take rows up to the next header, or until one reaches the position `end`."""
        table, first_cells, rows = self.tables[-1], set[str](), []
        header, width, earlier = table.header, len(table.header.cells), self._first_cells
        named = [header.positions[name] for name in ("configuration", "benchmark")]

        def begins_a_row(text: str) -> bool:
            in_blocks = (each.str.strip_chars().str.starts_with(text).any() for each in earlier)
            return any(seen.startswith(text) for seen in first_cells) or any(in_blocks)

        for number, cells in self._split(header.separator, end):
            filled = [cell.strip() for cell in cells if cell.strip()]
            if not filled or _is_comment(filled, cells[0]):
                continue
            if _may_be_a_title(filled, cells[0]) and not begins_a_row(filled[0]):
                continue
            if any(cell.strip() for cell in cells[width:]):
                raise InputError(
                    f"{self._path}, line {number}: {len(cells)} cells under {width} headings. Put "
                    f"quotes round any cell that holds {header.separator!r}, such as a decimal "
                    "comma."
                )
            first_cells.add(cells[0].strip())
            cells += [""] * (width - len(cells))
            is_summary = filled[0].lower().rstrip(":") in _SUMMARIES
            if not is_summary or all(cells[at].strip() for at in named):
                rows.append([number, *(cells[at] or None for at in header.positions.values())])
        earlier.append(pl.Series(list(first_cells), dtype=pl.String))
        schema = {"line": pl.get_index_type(), **{name: _kind(name) for name in header.positions}}
        table.blocks.append(pl.DataFrame(rows, schema, orient="row"))

    def _split(self, separator: str, end: int) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's first line and its cells."""
        start = self._number + 1
        try:
            for cells in csv.reader(self.lines(), delimiter=separator, skipinitialspace=True):
                # A cell may hold a line break, but not whole rows: that is an unclosed quote.
                if self._number > start and any(_holds_row(cell, separator) for cell in cells):
                    raise csv.Error
                yield start, cells
                if self._position >= end:
                    return
                start = self._number + 1
        except csv.Error:
            raise InputError(
                f"{self._path}, line {start}: a quote is never closed, or a cell is longer than "
                f"{csv.field_size_limit():,} characters. Fix that line."
            ) from None

    def lines(self) -> Iterator[str]:
        """Yield the lines up to the next header, and then begin that header's table."""
        self._position = self._file.tell()
        for data in self._file:
            self._number += 1
            place = f"{self._path}, line {self._number}"
            if len(data) - data.endswith(b"\n") > MAX_LINE_BYTES:
                raise InputError(
                    f"{self._path} has a line longer than the limit of {MAX_LINE_BYTES >> 20} MiB: "
                    f"line {self._number}. Give one row for each run."
                )
            line = data.decode().replace("\r\n", "\n")
            # cat joins a file with no last line break straight to the next one's header.
            row = line.removesuffix(self._header_line)
            if row != line and sum(map(row.count, SEPARATORS)) >= 2:
                yield row
                line = self._header_line
            if header := parse_header(line, place):
                self._begin(header, line)
                return
            self._position += len(data)
            yield line

    def _begin(self, header: CsvHeader, line: str) -> None:
        if self.tables and self.tables[-1].header == header:
            self.tables[-1].repeats.append(self._number)
        else:
            self.tables.append(CellTable(header))
        self._header_line, self._first_cells = line, []


def _kind(name: str) -> type[pl.DataType]:
    return pl.String if name in TIMES else pl.Categorical


def _count_plain_lines(piece: bytes) -> int:
    """Count the lines. Return 0 if one is too long, or if polars would misread a quote."""
    # NumPy is several times as quick at this as the methods of bytes.
    data = np.frombuffer(piece, np.uint8)
    if len(piece[piece.rfind(b"\n", 0, -1) + 1 :].rstrip(b"\n")) > MAX_LINE_BYTES:
        return 0
    if b'"' in piece:
        quotes, spaces = data == ord('"'), data == ord(" ")
        is_padded = (quotes[1:] & spaces[:-1]).any() or (quotes[:-1] & spaces[1:]).any()
        if is_padded or np.count_nonzero(quotes) % 2:
            return 0
    return int(np.count_nonzero(data == ord("\n"))) + (not piece.endswith(b"\n"))


def _holds_row(cell: str, separator: str) -> bool:
    rows = [line.split(separator) for line in cell.split("\n")[1:]]
    return any(len(row) >= 3 and any(c.strip()[:1].isdigit() for c in row) for row in rows)


def _is_comment(filled: list[str], first: str) -> bool:
    """Say whether a line is a comment, or the line `sep=` that Excel reads."""
    has_number = any(cell[0].isdigit() for cell in filled)
    return (first.startswith("# ") and not has_number) or filled[0].lower().startswith("sep=")


def _may_be_a_title(filled: list[str], first: str) -> bool:
    """Say whether a line is one cell of words: a title, a footer, or a row that was cut short."""
    is_row = first.count(",") >= 2 or any(mark in first for mark in ";\t|")
    return len(filled) == 1 and not is_row and bool(first.strip().strip("0123456789.,+- "))
