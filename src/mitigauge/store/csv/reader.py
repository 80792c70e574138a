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


def read_csv(file: BinaryIO, path: Path) -> pl.DataFrame:
    if not (start := file.read(START_BYTES)).strip():
        raise InputError(f"{path} is empty. It needs a header, and one row for each run.")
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
