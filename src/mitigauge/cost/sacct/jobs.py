"""Turns sacct's strings into the jobs that used nodes."""

import polars as pl

from mitigauge.cost.sacct.command import NEEDED, OPTIONAL
from mitigauge.cost.sacct.rows import Rows
from mitigauge.errors import InputError

_NEVER = ["None", "Unknown", ""]
_CLOCK = r"^(([0-9]{1,6}-[0-9])?[0-9]:|[0-9]{2}:)?[0-5][0-9]:[0-5][0-9]$"
_TIME = (
    "a time like 2026-06-01T08:00:00. A spreadsheet may have rewritten it; otherwise, "
    "unset SLURM_TIME_FORMAT"
)
_TRES = "a list like cpu=4,mem=16G,gres/gpu=1"
_WANTED = {
    "seconds": ("Elapsed", "a time like 1-12:00:00"),
    "nodes": ("NNodes", "a number"),
    "cpus": ("AllocCPUS", "a number"),
    "start": ("Start", _TIME),
    "end": ("End", _TIME),
    "memory": ("AllocTRES", _TRES),
    "gpus": ("AllocTRES", _TRES),
}
_MIB = {"K": 2**-10, "": 1, "M": 1, "G": 2**10, "T": 2**20, "P": 2**30}
#: Slurm takes a while to end a job at its limit, and OverTimeLimit can allow some more.
_GRACE_SECONDS = 3600
#: End less Start can exceed Elapsed by this much in a job that was never suspended.
_ROUNDING_SECONDS = 2


def heading(rows: Rows, name: str) -> str | None:
    """Return the file's heading for a column."""
    spellings = (name, *(NEEDED | OPTIONAL)[name])
    return next((each for each in spellings if each in rows.header.places), None)


def jobs_of(rows: Rows, table: pl.DataFrame) -> pl.DataFrame:
    """Add id, user, start, end, seconds, nodes, cpus, is_runaway, and from AllocTRES, memory and
    gpus. A job that finished within its time limit also has that, as limit.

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
        start=_moment(table["Start"]),
        end=_moment(table["End"]),
        **(_resources(table["AllocTRES"]) if name["AllocTRES"] else {}),
    )
    has_no_end, seconds = pl.col("End").is_in(_NEVER), pl.col("seconds")
    unbroken = pl.col("start") + seconds
    # End is a local time, which can be an hour early when the clocks go back.
    is_unbroken = has_no_end | (pl.col("end") <= unbroken + _ROUNDING_SECONDS)
    jobs = jobs.with_columns(end=pl.when(is_unbroken).then(unbroken).otherwise("end"))
    for column, (wanted, expected) in _WANTED.items():
        if name[wanted] and jobs[column].has_nulls():
            raise _refusal(rows, jobs.filter(pl.col(column).is_null()), name[wanted], expected)
    finished = pl.col("State") == "COMPLETED" if name["State"] else ~has_no_end
    running = pl.col("State") == "RUNNING" if name["State"] else has_no_end
    return jobs.filter((seconds > 0) & (pl.col("nodes") > 0)).with_columns(
        is_runaway=(running & (seconds > pl.col("limit") + _GRACE_SECONDS)).fill_null(False),
        limit=pl.when(finished & (seconds <= pl.col("limit"))).then("limit"),
    )


def _refusal(rows: Rows, bad: pl.DataFrame, name: str, expected: str) -> InputError:
    line, found = bad.sort("line").select("line", name).row(0)
    return rows.refusal(line, f"{name} is {found[:60]!r}, expected {expected}.")


def _limits(text: pl.Series) -> pl.Series:
    """Return the time limits in seconds, reading each of the few distinct ones once."""
    return text.replace_strict(
        few := text.unique(), _seconds(few, 60), default=None, return_dtype=pl.Int64
    )


def _seconds(text: pl.Series, raw_unit: int) -> pl.Series:
    """Read [D-]HH:MM:SS or MM:SS as seconds. A word, such as UNLIMITED, gives null."""
    if text.name.endswith("Raw"):
        return text.cast(pl.UInt32, strict=False).cast(pl.Int64) * raw_unit
    clock = pl.col(text.name).str
    parts = clock.head(-9), clock.head(-6).str.tail(2), clock.slice(-5, 2), clock.tail(2)
    days, hours, minutes, seconds = (n.cast(pl.Int64, strict=False).fill_null(0) for n in parts)
    total = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    return text.to_frame().select(pl.when(clock.contains(_CLOCK)).then(total)).to_series()


def _count(text: pl.Series) -> pl.Series:
    """Read a number of nodes or CPUs. Without --noconvert, sacct writes 2048 as 2K."""
    whole = text.cast(pl.UInt32, strict=False).cast(pl.Float64)
    if not whole.has_nulls():
        return whole
    return whole.fill_null(text.str.extract(r"^([0-9.]+)K$").cast(pl.Float64, strict=False) * 1024)


def _moment(text: pl.Series) -> pl.Series:
    """Return seconds since 1970, from sacct's own format or from that of SLURM_TIME_FORMAT=%s."""
    for form in ("%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S"):
        moment = text.str.to_datetime(form, time_unit="ms", strict=False, cache=False)
        if moment.null_count() < len(moment):
            seconds = moment.dt.epoch("s")
            break
    else:
        seconds = text.cast(pl.UInt32, strict=False).cast(pl.Int64)
    # Slurm dates from 2002. A smaller number is something else, such as a spreadsheet's days.
    return seconds.set(seconds < 10**9, None)


def _resources(tres: pl.Series) -> dict[str, pl.Series]:
    """Return memory in MiB, and gpus. A site may record GPUs in all, by their model, or both."""
    few = tres.unique()
    text = pl.col(tres.name).str
    number = r"=([0-9]+(?:\.[0-9]+)?)"
    memory = text.extract_groups(rf"(?:^|,)mem{number}([KMGTP]?)(?:,|$)").struct
    by_model = text.extract_all(r"gres/gpu:[^=,]+=[0-9]+").list.eval(
        pl.element().str.extract(number).cast(pl.Float64)
    )
    amounts = {
        "memory": memory[0].cast(pl.Float64)
        * memory[1].replace_strict(_MIB, default=None, return_dtype=pl.Float64),
        "gpus": text.extract(f"gres/gpu{number}").cast(pl.Float64).fill_null(by_model.list.sum()),
    }
    is_sound = text.contains(r"^([^=,]+=[0-9]+(\.[0-9]+)?[KMGTP]?(,|$))*$")
    found = few.to_frame().select(
        **{key: pl.when(is_sound).then(each.fill_null(0)) for key, each in amounts.items()}
    )
    return {key: tres.replace_strict(few, found[key], return_dtype=pl.Float32) for key in amounts}
