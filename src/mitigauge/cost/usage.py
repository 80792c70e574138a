"""Adds the jobs up: node-hours by account, workload and node type."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import IO, NamedTuple

import numpy as np
import polars as pl

from mitigauge.cost import hostlists
from mitigauge.cost.node_types import RESOURCES, AskNodes, NodeTypes
from mitigauge.cost.period import Floats, Period, asked_period, covered_period
from mitigauge.cost.sacct.command import advice
from mitigauge.cost.sacct.jobs import heading, jobs_of
from mitigauge.cost.sacct.rows import Rows, open_rows
from mitigauge.cost.sharing import claims, most_held, node_seconds, require_known_sizes
from mitigauge.errors import InputError
from mitigauge.settings.schema import Site

#: `benchmark` and `node_type` are "" for jobs that match none. `job_name` is "" unless it was asked
#: for and the jobs match no workload.
KEYS = ("account", "partition", "benchmark", "node_type", "job_name")
_NEAR = ("line", "account", "benchmark", "node_type", "seconds", "limit")


class Accounting(NamedTuple):
    """This says where the jobs and the nodes come from."""

    file: IO[bytes]
    #: The file's name, for messages.
    source: str
    ask_nodes: AskNodes
    #: The period that sacct was asked for, in local time. That of a saved file is unknown.
    asked: tuple[datetime, datetime] | None = None


@dataclass(frozen=True)
class AccountedUsage:
    #: KEYS and node_hours.
    hours: pl.DataFrame
    #: Jobs that ended near their time limit, once for each of their node types: line, account,
    #: benchmark, node_type, seconds, limit, and if asked for, id and user. None without Timelimit.
    near_limit: pl.DataFrame | None
    jobs: int
    period: Period
    #: From the first start to the last end.
    file_hours: float
    types: NodeTypes
    #: As `most_held` gives it.
    sizes: pl.DataFrame
    #: The ids of the jobs that were left out because Slurm never recorded their end.
    runaways: list[str]
    has_one_user: bool


def matched_columns(site: Site) -> list[str]:
    return list(dict.fromkeys(name for workload in site.workload for name in workload.match))


def read_usage(accounting: Accounting, site: Site, worst: float, names: bool) -> AccountedUsage:
    """Read and add up the jobs. None is near its limit unless the slowdown `worst` passes that."""
    rows = open_rows(accounting.file, accounting.source, matched_columns(site))
    is_near = pl.col("seconds") * (1 + worst) > pl.col("limit")
    jobs, runaways, users = _read_jobs(rows, site, is_near if names else None)
    jobs, ranges = _with_places(rows, jobs)
    needs = [key for key in RESOURCES if key in jobs.columns and jobs[key].max()]
    types = NodeTypes(site, ranges, needs, accounting.ask_nodes)
    period = _period(jobs, types, accounting.asked)
    file_hours = jobs.select(pl.max("end") - pl.min("start")).item() / 3600
    jobs = _within(jobs, period)
    parts = types.parts.lazy().group_by("place", "node_type").agg(pl.sum("nodes"))
    parts = parts.select("place", "node_type", part=pl.col("nodes") / pl.sum("nodes").over("place"))
    keys = [key for key in KEYS if names or key != "job_name"]

    def hours_of(held: Floats) -> pl.DataFrame:
        used = jobs.with_columns(used=node_seconds(jobs, held, ranges)).lazy()
        hours = (pl.col("used") * pl.col("part")).sum() / 3600
        sums = used.join(parts, on="place").group_by(keys).agg(node_hours=hours)
        return sums.collect(engine="streaming")

    hours, sizes = hours_of(claims(jobs, types.parts)), most_held(jobs, types.parts)
    require_known_sizes(jobs, types, sizes, _by_type(hours), lambda held: _by_type(hours_of(held)))
    _require_capacity(_by_type(hours), types, period)
    near = jobs.lazy().filter(is_near).join(parts, on="place")
    near = near.select(*_NEAR, *(("id", "user") if names else ()))
    texts = (pl.col(key).cast(pl.String) if key in keys else pl.lit("").alias(key) for key in KEYS)
    return AccountedUsage(
        hours=hours.select(*texts, "node_hours").sort(KEYS),
        near_limit=near.collect(engine="streaming") if heading(rows, "Timelimit") else None,
        jobs=jobs.height,
        period=period,
        file_hours=file_hours,
        types=types,
        sizes=sizes,
        runaways=runaways,
        has_one_user=len(users) == 1,
    )


def _read_jobs(
    rows: Rows, site: Site, is_named: pl.Expr | None
) -> tuple[pl.DataFrame, list[str], set[str]]:
    """Return the jobs, the ids of the runaway jobs, and some of the users.

    The table has numbers and categories only: a string keeps its whole block in memory.
    """

    def slim(table: pl.DataFrame) -> tuple[pl.DataFrame, list[str], set[str]]:
        jobs = jobs_of(rows, table)
        if runaways := jobs.select("line", "id", "is_runaway").filter("is_runaway").rows():
            jobs = jobs.filter(~pl.col("is_runaway"))
        jobs = jobs.with_columns(benchmark=_benchmark(site, jobs))
        texts = {"account": pl.col("Account"), "partition": pl.col("Partition")}
        texts |= {"node_list": pl.col("NodeList")}
        if is_named is not None:
            texts |= {name: pl.when(is_named).then(name) for name in ("id", "user")}
            texts |= {"job_name": _job_name(jobs)}
        kept = jobs.select(
            *("line", "benchmark", "seconds", "limit", "nodes", "start", "end"),
            *(key for key in RESOURCES if key in jobs.columns),
            print=pl.col("id").hash() ^ pl.col("Start").hash(1) ^ pl.col("NodeList").hash(2),
            **{name: text.cast(pl.Categorical) for name, text in texts.items()},
        )
        users = jobs.select(pl.min("user"), last=pl.max("user")).row(0)
        return kept, [job for _, job, _ in sorted(runaways)], set(filter(None, users))

    blocks, runaways, users = zip(*rows.map(slim), strict=True)
    jobs = pl.concat(blocks)
    if jobs.is_empty():
        but = ", but for runaway jobs" if any(runaways) else ""
        raise InputError(f"{rows.source} holds no job that ran{but}. {advice(rows.more)}")
    _require_distinct(rows, jobs)
    return jobs.drop("print"), [job for each in runaways for job in each], set().union(*users)


def _with_places(rows: Rows, jobs: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Number the places, which are lists of nodes in a partition, and return their ranges too."""
    key = pl.col("node_list").to_physical().cast(pl.UInt64) * 2**32
    key += pl.col("partition").to_physical()
    first = jobs.lazy().group_by(key=key).agg(pl.first("line", "node_list", "partition"))
    places = first.collect(engine="streaming").with_row_index("place")
    try:
        ranges = hostlists.ranges(places["node_list"].cast(pl.String))
    except hostlists.BadHostList as error:
        line = places.filter(pl.col("node_list") == error.text)["line"][0]
        found = f"NodeList is {error.text[:60]!r}, expected nodes like c[001-002]."
        raise rows.refusal(line, found) from None
    partition = places["partition"].cast(pl.String).gather(ranges["list"])
    return (
        jobs.with_columns(place=key.replace_strict(places["key"], places["place"])).drop(
            "node_list"
        ),
        ranges.rename({"list": "place"}).with_columns(partition),
    )


def _period(
    jobs: pl.DataFrame, types: NodeTypes, asked: tuple[datetime, datetime] | None
) -> Period:
    start, end = (jobs[name].cast(pl.Float64).to_numpy() for name in ("start", "end"))
    if asked:
        first, last = (moment.replace(tzinfo=UTC).timestamp() for moment in asked)
        return asked_period((first, last), start, end)
    nodes = np.minimum(claims(jobs, types.parts), 1) * jobs["nodes"].to_numpy()
    return covered_period(start, end, nodes)


def _within(jobs: pl.DataFrame, period: Period) -> pl.DataFrame:
    """Put the jobs on the period's clock, and add the seconds that each ran in it, as `counted`."""
    start, end = (pl.Series(period.clock(jobs[name].to_numpy())) for name in ("start", "end"))
    running = jobs["seconds"] / (jobs["end"] - jobs["start"])
    jobs = jobs.with_columns(start=start, end=end, counted=(end - start) * running)
    return jobs if (end > start).all() else jobs.filter(end > start)


def _by_type(hours: pl.DataFrame) -> dict[str, float]:
    return dict(sorted(hours.group_by("node_type").agg(pl.sum("node_hours")).iter_rows()))


def _require_capacity(used: dict[str, float], types: NodeTypes, period: Period) -> None:
    for name, table in types.tables.items():
        if table.count and (busy := used.get(name, 0) / period.hours) > table.count * 1.01:
            raise InputError(
                f"node_type.{name}.count is {table.count:,}, but the jobs kept {busy:,.1f} of its "
                "nodes busy on average. Correct it, or remove it to have the nodes counted."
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
    """Cut a job's name at its first number, so that run_1 and run_2 are one kind of work."""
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
