"""Opens a file of results: CSV or another tool's JSON, plain or gzipped, or from a pipe."""

import contextlib
import gzip
import io
import json
import zlib
from pathlib import Path
from typing import BinaryIO

import polars as pl

from mitigauge.errors import InputError
from mitigauge.node.private import sealed
from mitigauge.store.csv.reader import read_csv
from mitigauge.store.documents import MAX_FILE_BYTES
from mitigauge.store.study import Study, distinct

MAX_BYTES = 4 * 2**30
#: Unpacked in memory, so a small file must not be able to fill it.
MAX_UNPACKED_BYTES = 2**30

_NOT_RESULTS = {
    b"PK\x03\x04": "a workbook or an archive. Save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    b"\x1f\x8b": "compressed twice. Unpack it first",
    b"\0\0\0\0": "filled with zero bytes, not text. Export it again",
}
#: Byte order marks, the zero bytes of UTF-16, and white space.
_LEAD = b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"


def read_file(path: Path) -> Study:
    with path.open("rb") as opened:
        if path.is_file() and path.stat().st_size > MAX_BYTES:
            raise _too_large(path, MAX_BYTES)
        if opened.peek(2).startswith(b"\x1f\x8b"):
            file = _unpacked(opened, path)
        else:
            # A pipe has no size to look at first, and cannot be read twice.
            file = opened if path.is_file() else _in_memory(opened, path, MAX_BYTES)
        _require_text(start := file.read(4096), path)
        file.seek(0)
        if not start.lstrip(_LEAD).startswith(b"{"):
            return Study(_sealed(read_csv(file, path)))
        # Imported late: it brings pydantic, which a CSV file does not need.
        from mitigauge.store.tools.reader import read_results

        return read_results(_in_memory(file, path, MAX_FILE_BYTES).read(), path)


def _sealed(runs: pl.DataFrame) -> pl.DataFrame:
    """Withhold the values of arguments and variables, which an earlier release's export has."""
    changed = {}
    for text in distinct(runs, "work"):
        with contextlib.suppress(ValueError, RecursionError):
            work = json.loads(text)
            if isinstance(work, dict) and sealed(work) != work:
                changed[text] = json.dumps(sealed(work), sort_keys=True, separators=(",", ":"))
    return runs.with_columns(pl.col("work").replace(changed)) if changed else runs


def _unpacked(file: BinaryIO, path: Path) -> BinaryIO:
    try:
        return _in_memory(gzip.GzipFile(fileobj=file), path, MAX_UNPACKED_BYTES)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is cut short or damaged ({error}). Copy it again.") from None


def _in_memory(source: BinaryIO | gzip.GzipFile, path: Path, limit: int) -> BinaryIO:
    file = io.BytesIO()
    while data := source.read(2**20):
        if not file.tell():
            _require_text(data, path)
        if file.write(data) and file.tell() > limit:
            raise _too_large(path, limit)
    file.seek(0)
    return file


def _require_text(start: bytes, path: Path) -> None:
    for signature, what in _NOT_RESULTS.items():
        if start.startswith(signature):
            raise InputError(f"{path} is {what}.")


def _too_large(path: Path, limit: int) -> InputError:
    return InputError(
        f"{path} is larger than the limit of {limit / 2**30:g} GiB. Split it by benchmark."
    )
