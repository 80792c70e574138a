"""Reads a CSV file of runs, however it was saved."""

import io
from pathlib import Path
from typing import BinaryIO

import polars as pl

from mitigauge.errors import InputError
from mitigauge.store.csv.bulk import plain_table
from mitigauge.store.csv.header import START_BYTES, find_header, no_header
from mitigauge.store.csv.lines import tables
from mitigauge.store.study import complete
from mitigauge.text import decode

MAX_BYTES = 4 * 2**30

_NOT_CSV = {
    b"PK\x03\x04": "a workbook or an archive. Save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    b"\x1f\x8b": "compressed. Unpack it first",
    b"{": "JSON, not CSV. Give the campaign's folder",
    b"\0\0\0\0": "filled with zero bytes, not text. Export it again",
}


def read_csv(path: Path) -> pl.DataFrame:
    with path.open("rb") as opened:
        start = opened.read(START_BYTES)
        file = _within_limit(opened, start, path)
        runs = plain_table(file, path)
        if runs is None:
            if not find_header(_utf8(start), path):
                raise no_header(_utf8(start), path)
            file.seek(0)
            file = io.BytesIO(_utf8(file.read()))
            runs = plain_table(file, path)
        if runs is not None:
            return complete(runs)
        file.seek(0)
        parts = [complete(table) for table in tables(file, path)]
    if not parts:
        raise InputError(f"{path} has a header and no runs. Add one row for each run.")
    return pl.concat(parts)


def _utf8(data: bytes) -> bytes:
    # Joined files have a byte order mark each, and DOS's `copy a+b` adds a Ctrl-Z.
    text = decode(data).replace("\ufeff", "").removesuffix("\x1a")
    return text.replace("\r\n", "\n").replace("\r", "\n").encode(errors="replace")


def _within_limit(file: BinaryIO, start: bytes, path: Path) -> BinaryIO:
    """Refuses what is too large or plainly not CSV, before reading it all."""
    is_large = path.is_file() and path.stat().st_size > MAX_BYTES
    for signature, what in _NOT_CSV.items():
        if start.startswith(signature) and not is_large:
            raise InputError(f"{path} is {what}.")
    if not start.strip():
        raise InputError(f"{path} is empty. It needs a header, and one row for each run.")
    if not path.is_file():
        # A pipe has no size to look at first, and cannot be read twice.
        pipe, file, data = file, io.BytesIO(), start
        while data and not is_large:
            file.write(data)
            is_large, data = file.tell() > MAX_BYTES, pipe.read(2**20)
    if is_large:
        raise InputError(
            f"{path} is larger than the limit of {MAX_BYTES / 2**30:g} GiB. Split it by benchmark."
        )
    return file
