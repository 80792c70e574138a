"""Tells which tool wrote a JSON file, and makes a study of it."""

from pathlib import Path

import polars as pl
from pydantic import ValidationError

from mitigauge.errors import InputError
from mitigauge.store.documents import parsed
from mitigauge.store.study import COLUMNS, Study, complete
from mitigauge.store.tools import hyperfine, pyperf, reframe
from mitigauge.store.tools.runs import Found, Run

#: By the key that each has at its top.
_TOOLS = {"results": hyperfine, "benchmarks": pyperf, "runs": reframe}


def read_results(data: bytes, path: Path) -> Study:
    """The configuration is named after the file."""
    try:
        found = _read(parsed(data))
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    lost = tuple(f"{path}: {text}, so that is left out." for text in dict.fromkeys(found.lost))
    if not found.runs:
        raise InputError("\n".join([f"{path} has no run that can be used. Measure again.", *lost]))
    runs = pl.DataFrame(found.runs, {name: COLUMNS[name] for name in Run._fields}, orient="row")
    name = path.name.removesuffix(".gz").removesuffix(".json")
    return Study(complete(runs.with_columns(configuration=pl.lit(name))), lost=lost, imported=True)


def _read(document: object) -> Found:
    keys = document if isinstance(document, dict) and "kind" not in document else ()
    if not (tool := next((tool for key, tool in _TOOLS.items() if key in keys), None)):
        raise ValueError(
            "it is JSON, but not the results of hyperfine, pyperf or ReFrame. Give one of those, "
            "a CSV file, or a campaign's folder."
        )
    try:
        found: Found = tool.read(document)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(
            f"{'.'.join(map(str, first['loc']))}: {first['msg']}. Give the file as "
            f"{tool.__name__.rpartition('.')[2]} wrote it."
        ) from None
    return found
