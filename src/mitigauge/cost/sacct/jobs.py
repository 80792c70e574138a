"""Turns sacct's strings into the jobs that used nodes."""

import polars as pl

from mitigauge.cost.sacct.command import NEEDED, OPTIONAL
from mitigauge.cost.sacct.rows import Rows

_NEVER = ["None", "Unknown", ""]
_WANTED = {
    "seconds": ("Elapsed", "a time like 1-12:00:00"),
    "nodes": ("NNodes", "a number"),
    "cpus": ("AllocCPUS", "a number"),
    "start": ("Start", "a time like 2026-06-01T08:00:00 (unset SLURM_TIME_FORMAT)"),
}


def heading(rows: Rows, name: str) -> str | None:
    """The file's heading for a column."""
    spellings = (name, *(NEEDED | OPTIONAL)[name])
    return next((each for each in spellings if each in rows.header.places), None)


def jobs_of(rows: Rows, table: pl.DataFrame) -> pl.DataFrame:
    """Adds id, seconds, nodes, cpus, start, end, and limit: in seconds, for a job that kept to it.

    Steps are part of their jobs. Array tasks, the parts of a heterogeneous job, and each run of a
    requeued job used nodes of their own.
    """
    headings = {name: heading(rows, name) or "" for name in NEEDED | OPTIONAL}
    column = {name: pl.col(found) for name, found in headings.items()}
    is_header = column["Start"].is_in(["Start", "START", "start"])
    is_step = column["JobID"].str.contains(r"^[^\[]*\.")
    never_ran = column["Start"].is_in(_NEVER) | (column["NodeList"] == "None assigned")
    table = table.filter(~(is_step | never_ran | is_header))
    jobs = table.with_columns(
        id=column["JobID"],
        seconds=_seconds(headings["Elapsed"], 1),
        limit=_seconds(headings["Timelimit"], 60)
        if headings["Timelimit"]
        else pl.lit(None, pl.Int64),
        nodes=_count(table[headings["NNodes"]]),
        cpus=_count(table[headings["AllocCPUS"]]),
        start=_moment(table["Start"]),
        end=_moment(table["End"]),
    )
    for name, (wanted, expected) in _WANTED.items():
        if jobs[name].has_nulls():
            bad = jobs.filter(pl.col(name).is_null()).sort("line").row(0, named=True)
            found = f"{headings[wanted]} is {bad[headings[wanted]][:60]!r}"
            raise rows.refusal(bad["line"], f"{found}, expected {expected}.")
    finished = column["State"] == "COMPLETED" if headings["State"] else pl.col("end").is_not_null()
    return jobs.filter(pl.col("seconds") > 0).with_columns(
        limit=pl.when(finished & (pl.col("seconds") <= pl.col("limit"))).then("limit"),
        end=pl.coalesce("end", pl.col("start") + pl.duration(seconds="seconds", time_unit="ms")),
    )


def _seconds(name: str, raw_unit: int) -> pl.Expr:
    """From [D-]HH:MM:SS or MM:SS. Null for a word, such as UNLIMITED."""
    text = pl.col(name)
    if name.endswith("Raw"):
        return text.cast(pl.UInt32, strict=False).cast(pl.Int64) * raw_unit
    parts = {86400: text.str.head(-9), 3600: text.str.head(-6).str.tail(2)}
    parts |= {60: text.str.slice(-5, 2), 1: text.str.tail(2)}
    total = pl.sum_horizontal(n.cast(pl.Int64, strict=False) * unit for unit, n in parts.items())
    return pl.when(
        text.str.contains(r"^(([0-9]{1,6}-[0-9])?[0-9]:|[0-9]{2}:)?[0-5][0-9]:[0-5][0-9]$")
    ).then(total)


def _count(text: pl.Series) -> pl.Series:
    """Without --noconvert, sacct writes 2048 nodes as 2K."""
    whole = text.cast(pl.UInt32, strict=False).cast(pl.Float64)
    if not whole.has_nulls():
        return whole
    return whole.fill_null(text.str.extract(r"^([0-9.]+)K$").cast(pl.Float64, strict=False) * 1024)


def _moment(text: pl.Series) -> pl.Series:
    """In sacct's own format, or in seconds since 1970, as SLURM_TIME_FORMAT=%s gives."""
    moment = text.str.to_datetime("%Y-%m-%dT%H:%M:%S", time_unit="ms", strict=False, cache=False)
    if moment.null_count() < len(moment):
        return moment
    return (text.cast(pl.UInt32, strict=False).cast(pl.Int64) * 1000).cast(pl.Datetime("ms"))
