"""Turns sacct's strings into the jobs that used nodes."""

from datetime import datetime

import polars as pl

from mitigauge.cost.sacct.command import NEEDED, OPTIONAL
from mitigauge.cost.sacct.rows import Rows
from mitigauge.errors import InputError

_NEVER = ["None", "Unknown", ""]
_CLOCK = r"^(([0-9]{1,6}-[0-9])?[0-9]:|[0-9]{2}:)?[0-5][0-9]:[0-5][0-9]$"
_WANTED = {
    "seconds": ("Elapsed", "a time like 1-12:00:00"),
    "nodes": ("NNodes", "a number"),
    "cpus": ("AllocCPUS", "a number"),
}


def heading(rows: Rows, name: str) -> str | None:
    """The file's heading for a column."""
    spellings = (name, *(NEEDED | OPTIONAL)[name])
    return next((each for each in spellings if each in rows.header.places), None)


def jobs_of(rows: Rows, table: pl.DataFrame) -> pl.DataFrame:
    """Adds id, user, seconds, nodes, cpus, and for a job that finished within it, its limit.

    Array tasks, the parts of a heterogeneous job, and each run of a requeued job used nodes of
    their own.
    """
    name = {each: heading(rows, each) or "" for each in NEEDED | OPTIONAL}
    no_start = pl.col("Start").is_in([*_NEVER, "Start", "START", "start"])
    table = table.filter(~(no_start | (pl.col("NodeList") == "None assigned")))
    jobs = table.with_columns(
        id=name["JobID"],
        user=name["User"] or pl.lit(""),
        seconds=_seconds(table[name["Elapsed"]], 1),
        limit=_limits(table[name["Timelimit"]]) if name["Timelimit"] else pl.lit(None, pl.Int64),
        nodes=_count(table[name["NNodes"]]),
        cpus=_count(table[name["AllocCPUS"]]),
    )
    for column, (wanted, expected) in _WANTED.items():
        if jobs[column].has_nulls():
            raise _refusal(rows, jobs.filter(pl.col(column).is_null()), name[wanted], expected)
    finished = pl.col("State") == "COMPLETED" if name["State"] else ~pl.col("End").is_in(_NEVER)
    return jobs.filter(pl.col("seconds") > 0).with_columns(
        limit=pl.when(finished & (pl.col("seconds") <= pl.col("limit"))).then("limit")
    )


def moments(rows: Rows, jobs: pl.DataFrame) -> list[datetime]:
    """The first start, the first end and the last end, or none."""
    # Times sort as text, so only a few need to be parsed.
    start, end = pl.col("Start"), pl.col("End")
    is_running = end.is_in(_NEVER)
    is_outer = (start == start.min()) | (start == start.max())
    is_outer |= end == end.filter(~is_running).min()
    outer = jobs.filter(is_running | is_outer | (end == end.filter(~is_running).max()))
    outer = outer.with_columns(start=_moment(outer["Start"]), end=_moment(outer["End"]))
    so_far = pl.col("start") + pl.duration(seconds="seconds", time_unit="ms")
    outer = outer.with_columns(end=pl.when(is_running).then(so_far).otherwise("end"))
    for name in ("Start", "End"):
        if outer[name.lower()].has_nulls():
            expected = "a time like 2026-06-01T08:00:00 (unset SLURM_TIME_FORMAT)"
            raise _refusal(rows, outer.filter(pl.col(name.lower()).is_null()), name, expected)
    return list(
        filter(None, outer.select(pl.min("start"), pl.min("end"), last=pl.max("end")).row(0))
    )


def _refusal(rows: Rows, bad: pl.DataFrame, name: str, expected: str) -> InputError:
    line, found = bad.sort("line").select("line", name).row(0)
    return rows.refusal(line, f"{name} is {found[:60]!r}, expected {expected}.")


def _limits(text: pl.Series) -> pl.Series:
    """There are few distinct ones."""
    return text.replace_strict(
        few := text.unique(), _seconds(few, 60), default=None, return_dtype=pl.Int64
    )


def _seconds(text: pl.Series, raw_unit: int) -> pl.Series:
    """From [D-]HH:MM:SS or MM:SS. Null for a word, such as UNLIMITED."""
    if text.name.endswith("Raw"):
        return text.cast(pl.UInt32, strict=False).cast(pl.Int64) * raw_unit
    clock = pl.col(text.name).str
    parts = clock.head(-9), clock.head(-6).str.tail(2), clock.slice(-5, 2), clock.tail(2)
    days, hours, minutes, seconds = (n.cast(pl.Int64, strict=False).fill_null(0) for n in parts)
    total = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    return text.to_frame().select(pl.when(clock.contains(_CLOCK)).then(total)).to_series()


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
