"""Adds the jobs up: node-hours by account, workload and node type."""

import itertools
import re
from dataclasses import dataclass
from datetime import datetime
from typing import IO, NamedTuple

import numpy as np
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
    #: Of any job. sacct lists none that ended before the period that it was asked for.
    first_end: datetime
    #: Of all node types together.
    nodes: int
    #: The node types whose size is taken from the jobs.
    counted_types: list[str]
    #: Those on which a job had more CPUs than the site file allows.
    crowded_types: list[str]
    #: Those on which no job had all of them.
    unfilled_types: list[str]
    has_one_user: bool


def matched_columns(site: Site) -> list[str]:
    return list(dict.fromkeys(name for workload in site.workload for name in workload.match))


class _Block(NamedTuple):
    #: Numbers and categories only: a string that was cut from a block keeps all of it in memory.
    jobs: pl.DataFrame
    moments: list[datetime]
    some_users: set[str]


def read_usage(file: IO[bytes], source: str, site: Site, worst: float, names: bool) -> Usage:
    """No job is near its limit unless the slowdown `worst` would take it past."""
    rows = open_rows(file, source, matched_columns(site))
    is_near = pl.col("seconds") * (1 + worst) > pl.col("limit")
    who = ["id", "user"] * names

    def slim(table: pl.DataFrame) -> _Block:
        jobs = jobs_of(rows, table)
        jobs = jobs.with_columns(benchmark=_benchmark(site, jobs))
        texts = {"account": pl.col("Account"), "partition": pl.col("Partition")}
        texts |= {"node_list": pl.col("NodeList")}
        if names:
            texts |= {name: pl.when(is_near).then(name) for name in who}
            texts |= {"job_name": _job_name(jobs)}
        kept = jobs.select(
            *("line", "benchmark", "seconds", "limit", "nodes", "cpus"),
            print=pl.col("id").hash() ^ pl.col("Start").hash(1) ^ pl.col("NodeList").hash(2),
            **{name: text.cast(pl.Categorical) for name, text in texts.items()},
        )
        users = jobs.select(pl.min("user"), last=pl.max("user")).row(0)
        return _Block(kept, moments(rows, jobs), set(filter(None, users)))

    blocks, times, users = zip(*rows.map(slim), strict=True)
    if not any(times):
        raise InputError(f"{source} holds no job that ran. {advice(rows.more)}")
    jobs = pl.concat(blocks)
    _require_distinct(rows, jobs)
    types = NodeTypes(site, rows, jobs)
    keys = [key for key in KEYS if names or key != "job_name"]
    parts = types.split(jobs.lazy())
    hours, near = pl.collect_all(
        [
            parts.group_by(keys).agg(pl.sum("node_hours"), pl.col("is_crowded", "is_full").any()),
            types.split(jobs.lazy().filter(is_near)).select(*_NEAR, *who),
        ],
        engine="streaming",
    )
    texts = (pl.col(key).cast(pl.String) if key in keys else pl.lit("").alias(key) for key in KEYS)
    return Usage(
        hours=hours.select(*texts, "node_hours").sort(KEYS),
        near_limit=near if heading(rows, "Timelimit") else None,
        jobs=jobs.height,
        start=min(itertools.chain(*times)),
        end=max(itertools.chain(*times)),
        first_end=min(each[1] for each in times if each),
        nodes=types.size,
        counted_types=types.counted,
        crowded_types=sorted(set(hours.filter("is_crowded")["node_type"])),
        unfilled_types=sorted(set(hours["node_type"]) - set(hours.filter("is_full")["node_type"])),
        has_one_user=len(set().union(*users)) == 1,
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
        return pl.lit("")
    stem = pl.col("JobName").str.extract(r"(?s)^(.[^0-9]{0,40})").fill_null("")
    return pl.when(pl.col("benchmark") == "").then(stem).otherwise(pl.lit(""))


def _require_distinct(rows: Rows, jobs: pl.DataFrame) -> None:
    if twice := np.count_nonzero(np.diff(np.sort(jobs["print"].to_numpy())) == 0):
        again = jobs.sort("line").filter(~pl.col("print").is_first_distinct())
        raise rows.refusal(
            again["line"][0],
            f"an earlier row has the same JobID, Start and NodeList ({twice:,} such in all), so "
            "the job would count twice. Make files that are to be joined with --truncate.",
        )
