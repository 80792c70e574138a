"""Adds the jobs up: node-hours by account, workload and node type."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import IO, cast

import polars as pl

from mitigauge.cost.node_types import NodeTypes
from mitigauge.cost.sacct.command import advice
from mitigauge.cost.sacct.jobs import heading, jobs_of
from mitigauge.cost.sacct.rows import Rows, open_rows
from mitigauge.errors import InputError
from mitigauge.settings.schema import Site

#: `benchmark` and `node_type` are "" for jobs that match none. `job_name` is "" unless it was asked
#: for and the jobs match no workload.
KEYS = ("account", "partition", "benchmark", "node_type", "job_name")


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


def read_usage(file: IO[bytes], source: str, site: Site, worst: float, names: bool) -> Usage:
    """No job is near its limit unless the slowdown `worst` would take it past."""
    rows, types = open_rows(file, source, matched_columns(site)), NodeTypes(site)
    hours, near, spans, prints, users = [], [], [], [], set[str]()
    for table in rows:
        jobs = jobs_of(rows, table)
        jobs = jobs.with_columns(benchmark=_benchmark(site, jobs), account="Account")
        spans.append(jobs.select(pl.col("start").min(), pl.col("end").max()))
        prints.append(
            jobs.select(pl.struct("id", "start", "NodeList").hash().alias("print"), "line")
        )
        if "User" in jobs.columns and len(users) < 2:
            users.update(jobs["User"].unique())
        parts = types.split(rows, jobs).with_columns(
            partition="Partition", job_name=_job_name(jobs) if names else pl.lit("")
        )
        hours.append(_copied(parts.group_by(KEYS).agg(pl.col("node_hours").sum())))
        near.append(_copied(_near_limit(parts, worst, names)))
    if not sum(map(len, prints)):
        raise InputError(f"{source} holds no job that ran. {advice(rows.more)}")
    _require_distinct(rows, pl.concat(prints))
    span = pl.concat(spans)
    return Usage(
        hours=pl.concat(hours)
        .group_by(KEYS)
        .agg(pl.col("node_hours").sum())
        .cast({pl.Categorical: pl.String})
        .sort(KEYS),
        near_limit=pl.concat(near) if heading(rows, "Timelimit") else None,
        jobs=sum(map(len, prints)),
        start=cast(datetime, span["start"].min()),
        end=cast(datetime, span["end"].max()),
        node_types=types,
        has_one_user=len(users) == 1,
    )


def _copied(frame: pl.DataFrame) -> pl.DataFrame:
    """Strings that were cut from a block would keep all of it in memory."""
    return frame.with_columns(pl.col(pl.String).cast(pl.Categorical))


def _benchmark(site: Site, jobs: pl.DataFrame) -> pl.Expr:
    found = (
        pl.when(True, *(_matches(jobs[name], text) for name, text in each.match.items())).then(
            pl.lit(each.benchmark)
        )
        for each in site.workload
    )
    return pl.coalesce(*found, pl.lit(""))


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
        return pl.lit("")
    stem = pl.col("JobName").str.extract(r"(?s)^(.[^0-9]{0,40})").fill_null("")
    return pl.when(pl.col("benchmark") == "").then(stem).otherwise(pl.lit(""))


def _near_limit(parts: pl.DataFrame, worst: float, names: bool) -> pl.DataFrame:
    near = parts.filter(
        pl.col("seconds") * (1 + worst) > pl.col("limit"), pl.col("benchmark") != ""
    )
    user = pl.col("User") if "User" in parts.columns else pl.lit("")
    who = [pl.col("id"), user.alias("user")] if names else []
    return near.select("line", "account", "benchmark", "node_type", "seconds", "limit", *who)


def _require_distinct(rows: Rows, prints: pl.DataFrame) -> None:
    if twice := prints.height - prints["print"].n_unique():
        again = prints.sort("line").filter(~pl.col("print").is_first_distinct())
        raise rows.refusal(
            again["line"][0],
            f"an earlier row has the same JobID, Start and NodeList ({twice:,} such in all), so "
            "the job would count twice. Make files that are to be joined with --truncate.",
        )
