"""Adds the jobs up: node-hours by account, workload and node type."""

import itertools
import re
from dataclasses import dataclass
from datetime import datetime
from typing import IO, NamedTuple

import polars as pl

from mitigauge.cost.node_types import NodeTypes
from mitigauge.cost.sacct.command import advice
from mitigauge.cost.sacct.jobs import heading, jobs_of, moments
from mitigauge.cost.sacct.rows import Rows, open_rows
from mitigauge.errors import InputError
from mitigauge.settings.schema import Site

#: `benchmark` and `node_type` are "" for jobs that match none. `job_name` is "" unless it was asked
#: for and the jobs match no workload.
KEYS = ("account", "partition", "benchmark", "node_type", "job_name")
_NEAR = ("line", "account", "benchmark", "node_type", "seconds", "limit")


@dataclass(frozen=True)
class Usage:
    #: KEYS and node_hours.
    hours: pl.DataFrame
    #: Jobs that ended near their time limit, once for each of their node types: line, account,
    #: benchmark, node_type, seconds, limit, and if asked for, id and user. None without Timelimit.
    near_limit: pl.DataFrame | None
    jobs: int
    start: datetime
    end: datetime
    node_types: NodeTypes
    has_one_user: bool


def matched_columns(site: Site) -> list[str]:
    return list(dict.fromkeys(name for workload in site.workload for name in workload.match))


class _Block(NamedTuple):
    hours: pl.DataFrame
    near_limit: pl.DataFrame
    #: One row a job: line, and a hash of what tells the job from all others.
    prints: pl.DataFrame
    moments: list[datetime]
    some_users: set[str]


def read_usage(file: IO[bytes], source: str, site: Site, worst: float, names: bool) -> Usage:
    """No job is near its limit unless the slowdown `worst` would take it past."""
    rows, types = open_rows(file, source, matched_columns(site)), NodeTypes(site)

    def add_up(table: pl.DataFrame) -> _Block:
        jobs = jobs_of(rows, table)
        jobs = jobs.with_columns(
            benchmark=_benchmark(site, jobs),
            account=pl.col("Account").cast(pl.Categorical),
            partition=pl.col("Partition").cast(pl.Categorical),
            user="User" if "User" in jobs.columns else pl.lit(""),
        ).with_columns(job_name=_job_name(jobs) if names else pl.lit("", pl.Categorical))
        who = ["id", "user"] * names
        kept = *KEYS[:3], "job_name", "line", "seconds", "limit", "nodes", "cpus", *who
        parts = types.split(rows, jobs.select(*kept, "Partition", "NodeList"))
        near = parts.select(*_NEAR, *who).filter(
            pl.col("seconds") * (1 + worst) > pl.col("limit"), pl.col("benchmark") != ""
        )
        return _Block(
            parts.group_by(KEYS).agg(pl.col("node_hours").sum()),
            # Strings that were cut from a block would keep all of it in memory.
            near.cast({pl.String: pl.Categorical}),
            jobs.select("line", print=pl.struct("id", "Start", "NodeList").hash()),
            moments(rows, jobs),
            set(jobs.select(pl.col("user").min(), last=pl.col("user").max()).row(0)) - {None},
        )

    hours, near, prints, times, users = zip(*rows.map(add_up), strict=True)
    if not any(times):
        raise InputError(f"{source} holds no job that ran. {advice(rows.more)}")
    _require_distinct(rows, pl.concat(prints))
    sums = pl.concat(hours).group_by(KEYS).agg(pl.col("node_hours").sum())
    return Usage(
        hours=sums.with_columns(pl.col(KEYS).cast(pl.String)).sort(KEYS),
        near_limit=pl.concat(near) if heading(rows, "Timelimit") else None,
        jobs=sum(map(len, prints)),
        start=min(itertools.chain(*times)),
        end=max(itertools.chain(*times)),
        node_types=types,
        has_one_user="User" in rows.header.places and len(set().union(*users)) == 1,
    )


def _benchmark(site: Site, jobs: pl.DataFrame) -> pl.Expr:
    kind = pl.Enum(list(dict.fromkeys(["", *(each.benchmark for each in site.workload)])))
    found = []
    for each in site.workload:
        tests = [_matches(jobs[name], pattern) for name, pattern in each.match.items()]
        found.append(pl.when(pl.lit(True), *tests).then(pl.lit(each.benchmark, kind)))
    return pl.coalesce(*found, pl.lit("", kind))


def _matches(values: pl.Series, pattern: str) -> pl.Expr:
    try:
        values.head(1).str.contains(pattern)
    except pl.exceptions.ComputeError:
        # polars has no look-ahead or back-reference. Python has, and is far slower.
        return pl.col(values.name).is_in([v for v in values.unique() if re.search(pattern, v)])
    return pl.col(values.name).str.contains(pattern)


def _job_name(jobs: pl.DataFrame) -> pl.Expr:
    """Up to its first number, so that run_1 and run_2 are one kind of work."""
    if "JobName" not in jobs.columns:
        return pl.lit("", pl.Categorical)
    stem = pl.col("JobName").str.extract(r"(?s)^(.[^0-9]{0,40})").fill_null("")
    return pl.when(pl.col("benchmark") == "").then(stem).otherwise(pl.lit("")).cast(pl.Categorical)


def _require_distinct(rows: Rows, prints: pl.DataFrame) -> None:
    if twice := prints.height - prints["print"].n_unique():
        again = prints.sort("line").filter(~pl.col("print").is_first_distinct())
        raise rows.refusal(
            again["line"][0],
            f"an earlier row has the same JobID, Start and NodeList ({twice:,} such in all), so "
            "the job would count twice. Make files that are to be joined with --truncate.",
        )
