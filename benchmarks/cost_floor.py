"""polars reads sacct's output, and no more. It gets the names that hold a bar wrong."""

import sys

import polars as pl

options = {"separator": "|", "quote_char": None, "infer_schema": False}
print(pl.read_csv(sys.argv[1], truncate_ragged_lines=True, **options).height)
