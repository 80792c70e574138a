"""Finds the header of sacct's text, and cuts the rows below it into tables of strings.

It reads a block at a time, and drops only job steps. A job's name can hold the delimiter or a line
feed. Lines with the wrong number of cells are put together again here, so that polars can read all
the others at its own speed.
"""

import csv
import io
import itertools
import json
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import IO, TypeVar

import numpy as np
import polars as pl

from mitigauge.cost.sacct.command import NEEDED, OPTIONAL, advice
from mitigauge.errors import InputError
from mitigauge.text import decode

_MOST_LINES_ABOVE = 100
#: Users write these, and sacct neither quotes nor escapes them.
_FREE_TEXT = {"jobname", "workdir", "submitline", "constraints", "container", "extra", "wckey"}
_FREE_TEXT |= {"comment", "admincomment", "systemcomment", "stdin", "stdout", "stderr", "licenses"}
_MOMENT = rb"(?:\d[\d:T-]+|None|Unknown)"
_COUNT = rb"[\d.]+K?"
#: These columns show where the free text beside them ends.
_SHAPES = {
    "jobid": rb"\d[\w+.,%\[\]:-]*",
    "jobidraw": rb"\d[\w+.]*",
    **dict.fromkeys(("submit", "eligible", "start", "end"), _MOMENT),
    **dict.fromkeys(("nnodes", "allocnodes", "alloccpus", "ncpus", "elapsedraw"), _COUNT),
    **dict.fromkeys(("elapsed", "suspended", "cputime"), rb"(?:[\d:-]+|INVALID)"),
    "timelimit": rb"(?:[\d:-]*|INVALID|UNLIMITED|Partition_Limit)",
    "user": rb"[^:|;,\t\x1f\n]*",
    "state": rb"[A-Z_]*(?: by \d+)?\+?",
}

#: Each block costs some time of its own. From 32 MiB, the C library maps every buffer anew.
BLOCK_BYTES = 28 << 20
_MOST_ROW_BYTES = 1 << 20
_MOST_ROW_LINES = 1000
#: Each holds a block and its tables in memory.
_THREADS = 3

T = TypeVar("T")


@dataclass(frozen=True)
class SacctHeader:
    line: bytes
    delimiter: bytes
    #: In lower case.
    names: tuple[str, ...]
    #: The place of each wanted column that is there, by its heading as sacct spells it.
    places: dict[str, int]

    @cached_property
    def free(self) -> list[int]:
        return [place for place, name in enumerate(self.names) if name in _FREE_TEXT]

    @cached_property
    def ends_free(self) -> bool:
        return self.names[-1] in _FREE_TEXT

    def _pattern(self, names: Sequence[str], free: bytes) -> re.Pattern[bytes]:
        bar = re.escape(self.delimiter)
        cells = (free if n in _FREE_TEXT else _SHAPES.get(n, b"[^%s\n]*" % bar) for n in names)
        return re.compile(bar.join(b"(%s)" % cell for cell in cells), re.DOTALL)

    @cached_property
    def readings(self) -> list[re.Pattern[bytes]]:
        """Return the patterns for a whole row.

        With several columns of free text, one gives the most to the first, and one to the last.
        """
        return [self._pattern(self.names, free) for free in (b".*", b".*?")[: len(self.free)]]

    @cached_property
    def opening(self) -> re.Pattern[bytes] | None:
        """Return the header and its line's number. A banner or a prompt may stand above it."""
        fixed = self.names[: min(self.free, default=0)]
        shaped = [place for place, name in enumerate(fixed) if name in _SHAPES]
        return self._pattern([*fixed[: shaped[0] + 1], ""], b"") if shaped else None


def find_header(head: bytes, source: str, more: Sequence[str]) -> tuple[SacctHeader, int]:
    """Return the header, and the number of its line. A banner or a prompt may stand above it."""
    for number, line in enumerate(head.split(b"\n", _MOST_LINES_ABOVE)[:-1], 1):
        delimiter = re.match(rb" *\w+ *([|;,\t\x1f!^~@#])", line)
        names = (
            line.decode("ascii", "replace").lower().split(delimiter[1].decode())
            if delimiter
            else []
        )
        names = [name.strip() for name in names]
        if delimiter and len({name.lower() for name in (*NEEDED, *OPTIONAL)} & set(names)) > 1:
            return SacctHeader(
                line, delimiter[1], tuple(names), _places(names, source, more)
            ), number
    raise InputError(f"{source} does not start with a header of sacct --parsable2. {advice(more)}")


def _places(names: list[str], source: str, more: Sequence[str]) -> dict[str, int]:
    places, missing = {}, []
    for name, others in [*NEEDED.items(), *OPTIONAL.items(), *((name, ()) for name in more)]:
        if found := [each for each in (name, *others) if each.lower() in names]:
            places[found[0]] = names.index(found[0].lower())
        elif name in NEEDED or name in more:
            missing.append(name)
    if missing := list(dict.fromkeys(missing)):
        why = "" if missing[-1] in NEEDED else " The site's [[workload]] tables match on it."
        raise InputError(f"{source} has no column {' or '.join(missing)}.{why} {advice(more)}")
    return places


@dataclass(frozen=True)
class Rows:
    """This is an open file of jobs. `more` names the columns that the site's workloads match on."""

    source: str
    more: Sequence[str]
    header: SacctHeader
    _blocks: Iterator[bytes]
    _first_line: int

    def refusal(self, line: int, what: str) -> InputError:
        return InputError(f"{self.source}, line {line:,}: {what} {advice(self.more)}")

    def map(self, function: Callable[[pl.DataFrame], T]) -> Iterator[T]:
        """Yield the function's result for each block's table, in order.

        A table has `line` and the wanted columns. Its rows are in no order.
        """
        left, first = b"", self._first_line
        pending: deque[Future[T]] = deque()
        with ThreadPoolExecutor(_THREADS) as pool:
            for block, following in itertools.pairwise(itertools.chain(self._blocks, [b""])):
                lines = _Block(self, left + block, first, is_last=not following)
                pending.append(pool.submit(lambda own: function(own.table()), lines))
                left, first = lines.text[lines.starts[lines.taken] :], first + lines.taken
                if len(pending) > _THREADS:
                    yield pending.popleft().result()
            yield from (each.result() for each in pending)


def open_rows(file: IO[bytes], source: str, more: Sequence[str]) -> Rows:
    head = file.read(BLOCK_BYTES)
    if json.detect_encoding(head) != "utf-8":
        file = io.BytesIO(decode(head + file.read()).encode())
        head = file.read(BLOCK_BYTES)
    if delimiter := _delimiter_if_quoted(head):
        file = _unquoted(_whole_lines(head, file, source), delimiter, source)
        head = file.read(BLOCK_BYTES)
    blocks = _whole_lines(head, file, source)
    head = next(blocks, b"")
    header, number = find_header(head, source, more)
    below = head.split(b"\n", number)[-1]
    return Rows(source, more, header, itertools.chain([below], blocks), number + 1)


def _delimiter_if_quoted(head: bytes) -> str | None:
    """Tell a table that a spreadsheet or a script has saved again. sacct itself quotes nothing."""
    found = re.search(rb"(?mi)^.*\bJobID(?:Raw)?\b.*$", head[: 1 << 20])
    mark = found and re.search(rb"[|;,\t]", found[0])
    if not (found and mark):
        return None
    is_quoted = b'"' in found[0] or (mark[0] != b"|" and mark[0] + b'"' in head)
    return mark[0].decode() if is_quoted else None


def _unquoted(blocks: Iterator[bytes], delimiter: str, source: str) -> IO[bytes]:
    """Return the table with no quotes, and with a delimiter that no cell holds."""
    lines = (line for block in blocks for line in io.StringIO(decode(block), newline="\n"))
    table, plain = csv.reader(lines, delimiter=delimiter, strict=True), io.BytesIO()
    try:
        plain.writelines(("\x1f".join(cells) + "\n").encode(errors="replace") for cells in table)
    except csv.Error as error:
        raise InputError(
            f"{source}, line {table.line_num:,}: its quotes cannot be read ({error}). {advice()}"
        ) from None
    plain.seek(0)
    return plain


def _whole_lines(block: bytes, file: IO[bytes], source: str) -> Iterator[bytes]:
    while block:
        rest = file.readline(_MOST_ROW_BYTES)
        if len(rest) == _MOST_ROW_BYTES:
            raise InputError(f"{source} has a line of over 1 MiB. Is it the output of sacct?")
        block += rest
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n") if b"\n" in block else block.replace(b"\r", b"\n")
        yield block if block.endswith(b"\n") else block + b"\n"
        block = file.read(BLOCK_BYTES)


class _Block:
    """This holds the lines of one block."""

    def __init__(self, rows: Rows, text: bytes, first: int, is_last: bool) -> None:
        self.rows, self.header, self.text, self.first = rows, rows.header, text, first
        letters = np.frombuffer(text, np.uint8)
        is_found = letters == ord("\n")
        self.starts = np.append(0, np.flatnonzero(is_found) + 1)
        self.count = len(self.starts) - 1
        is_bar = np.equal(letters, ord(self.header.delimiter), out=is_found).view(np.uint8)
        longest = np.diff(self.starts).max(initial=0)
        # Adding bytes to bytes is several times as fast, and cannot overflow in short lines.
        kind = np.uint8 if longest < 255 else np.uint32
        self.cells = np.add.reduceat(is_bar, self.starts[:-1], dtype=kind) + 1
        self.is_whole = self.cells == len(self.header.names)
        #: The last row of a block may go on in the next, so it is left for that.
        self.taken = self.count if is_last else self._last_row()

    def _last_row(self) -> int:
        full = np.flatnonzero(self.cells >= len(self.header.names))
        last = int(full[-1]) if len(full) else 0
        if self.count - last > 100 * _MOST_ROW_LINES:
            raise self._misshapen(last + 1)
        return last + 1 if len(full) and not self.header.ends_free else last

    def _line(self, number: int, end: int | None = None) -> bytes:
        return self.text[self.starts[number] : self.starts[end or number + 1] - 1]

    def table(self) -> pl.DataFrame:
        places, names = self.header.places, self.header.names
        wanted = sorted(set(places.values()))
        plain, mended, starts, done = self.is_whole[: self.taken].copy(), [], [], 0
        for odd in np.flatnonzero(~plain).tolist():
            if odd >= done and self._line(odd).strip():
                start, done, cells = self._row_at(odd, done)
                plain[start:done] = False
                mended.append([cells[place].decode(errors="replace") for place in wanted])
                starts.append(start)
        edges = self.starts[np.flatnonzero(np.diff(plain, prepend=False, append=False))]
        view = memoryview(self.text)
        text = b"".join(view[start:end] for start, end in edges.reshape(-1, 2))
        table = pl.read_csv(
            text,
            has_header=False,
            separator=self.header.delimiter.decode(),
            quote_char=None,
            schema={f"column_{n + 1}": pl.String for n in range(len(names))},
            columns=wanted,
            encoding="utf8" if text.isascii() else "utf8-lossy",
            raise_if_empty=False,
        ).select(f"column_{place + 1}" for place in wanted)
        table = pl.concat([table, pl.DataFrame(mended, table.schema, orient="row")], rechunk=False)
        numbers = np.append(np.flatnonzero(plain), np.array(starts, int)) + self.first
        # Steps are part of their jobs, and most of a file's rows, so they go first.
        ids = table[f"column_{places.get('JobID', places.get('JobIDRaw', 0)) + 1}"]
        is_job = ~ids.str.contains(".", literal=True).fill_null(False)
        table, numbers = table.filter(is_job).rechunk(), numbers[is_job.to_numpy()]
        named = {name: pl.col(f"column_{place + 1}") for name, place in places.items()}
        return table.select(
            line=numbers, **{name: each.fill_null("") for name, each in named.items()}
        )

    def _row_at(self, odd: int, done: int) -> tuple[int, int, Sequence[bytes]]:
        """Return the first line, the end and the cells of the row that holds an odd line."""
        start, ends_free = odd, self.header.ends_free
        if ends_free and self._is_more_text(odd):
            start = next((n for n in range(odd - 1, done - 1, -1) if self.is_whole[n]), odd)
        for end in range(start + 1, min(start + _MOST_ROW_LINES, self.taken) + 1):
            more = end < self.taken and self._is_more_text(end)
            if not (ends_free and more) and (cells := self._cells(start, end)):
                return start, end, cells
            if not more and self.header.free[:1] != [0]:
                break
        raise self._misshapen(odd)

    def _is_more_text(self, number: int) -> bool:
        """Say whether a line continues some free text.

        If it starts a row, it must not vanish into the name of another.
        """
        opening, is_short = self.header.opening, self.cells[number] < len(self.header.names)
        if opening and not opening.match(self._line(number)):
            return True
        return bool(is_short) and not (opening and self.header.ends_free)

    def _cells(self, start: int, end: int) -> Sequence[bytes]:
        row, free = self._line(start, end), self.header.free
        found = [match.groups() for each in self.header.readings if (match := each.fullmatch(row))]
        fixed = [place for place in self.header.places.values() if place not in free]
        if len({tuple(cells[place] for place in fixed) for cells in found}) > 1:
            raise self.rows.refusal(
                self.first + start, "free text holds the delimiter, so the row has two readings."
            )
        return found[0] if found else ()

    def _misshapen(self, number: int) -> InputError:
        return self.rows.refusal(
            self.first + number,
            f"the header has {len(self.header.names)} columns, and this line has "
            f"{self.cells[number]} that do not fit them. Was the file cut short or edited?",
        )
