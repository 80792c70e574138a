"""Names the CSV columns, and recognises a header line."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

from mitigauge.errors import InputError
from mitigauge.store.study import COLUMNS

#: A person's own column called "cpu" or "release" seldom means what these do.
HEADINGS = {name: name for name in COLUMNS} | {
    "cpu": "cpu_model",
    "release": "kernel_release",
    "bios": "bios_version",
}
#: A row has the first, or else the other three.
FIGURE = ("seconds", "value", "unit", "better")
SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 1000
MAX_COLUMNS = 1000
MAX_LINE_BYTES = 4 * 2**20
#: The first header must be within this much of a file.
START_BYTES = 2**20

#: A spreadsheet runs text that starts like this, unless an apostrophe comes first. Apostrophes
#: already there get one more, so that the reader can always take exactly one away.
FORMULA = r"'*[=+\-@]"

_NAMES = {heading: name for name, heading in HEADINGS.items()}


@dataclass(frozen=True)
class CsvHeader:
    separator: str
    cells: list[str]
    #: Where each known column is.
    positions: dict[str, int]


def parse_header(line: str, place: str) -> CsvHeader | None:
    """Return the header on this line, or None if the line is not one."""
    if "seconds" not in (lower := line.lower()) and "value" not in lower:
        return None
    for separator in SEPARATORS:
        cells = _cells(line, separator)
        names = _names(cells)
        if not _missing(names):
            if len(names) > MAX_COLUMNS:
                raise InputError(
                    f"{place}: {len(names):,} columns; the limit is {MAX_COLUMNS:,}. "
                    "Remove those that are not needed."
                )
            for name in filter(None, names):
                if names.count(name) > 1:
                    raise InputError(
                        f"{place}: two columns are called {HEADINGS[name]}. Rename or remove one."
                    )
            return CsvHeader(separator, cells, {n: i for i, n in enumerate(names) if n})
    return None


def _missing(names: list[str | None]) -> list[str]:
    figure = "value" if "value" in names else "seconds"
    return [name for name in ("configuration", "benchmark", figure) if name not in names]


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def _names(cells: list[str]) -> list[str | None]:
    return [_NAMES.get("_".join(re.findall(r"[^\W_]+|%", cell.lower()))) for cell in cells]


def require_header(start: bytes, path: Path) -> None:
    """Refuse a UTF-8 file with no header near its start, and name the line that comes nearest."""
    lines = start.decode(errors="ignore").split("\n")[:MAX_TITLE_LINES]
    if any(parse_header(line, f"{path}, line {n}") for n, line in enumerate(lines, 1)):
        return
    if re.match(rb"[^\n]*(job_completion_time\||\|reframe \d)", start):
        raise InputError(
            f"{path} is a perflog of ReFrame, which does not say where each run was made. Give "
            "ReFrame's run report instead: it writes one with --report-file FILE."
        )
    missing, number = min(
        (
            (_missing(_names(_cells(line, separator))), number)
            for number, line in enumerate(lines[:50], 1)
            for separator in SEPARATORS
        ),
        key=lambda candidate: len(candidate[0]),
    )
    raise InputError(
        f"{path}, line {number}: no column is called {' or '.join(missing)}. A CSV file needs a "
        f"header with configuration, benchmark and seconds in its first {MAX_TITLE_LINES:,} lines, "
        "and should have node and boot. A rate has value, unit and better in place of seconds."
    )
