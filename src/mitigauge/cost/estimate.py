"""Weighs the slowdowns by the node-hours. docs/cost.md gives the method."""

from collections.abc import Iterator, Sequence
from typing import IO

import polars as pl

from mitigauge.cost import slowdowns
from mitigauge.cost.result import (
    HOURS_A_YEAR,
    Amount,
    AtRisk,
    Cost,
    Costs,
    JobAtRisk,
    Note,
    OfAccount,
    OfNodeType,
    OfWorkload,
)
from mitigauge.cost.unmatched import unmatched
from mitigauge.cost.usage import Usage, read_usage
from mitigauge.errors import InputError
from mitigauge.settings.schema import Site
from mitigauge.stats.result import Comparison, Interval, Kind, Result

_CELL = ("benchmark", "node_type")
_WEEK_HOURS = 7 * 24
#: Fewer jobs say little about the period or the nodes.
_MANY_JOBS = 20
_Sums = tuple[float, float, float, Interval | None]


def read_costs(file: IO[bytes], source: str, site: Site, result: Result, names: bool) -> Costs:
    ends = (end for row in result.comparisons for end in row.interval or [row.slowdown])
    return estimate(read_usage(file, source, site, max(ends, default=0), names), site, result)


def estimate(usage: Usage, site: Site, result: Result) -> Costs:
    configurations: dict[tuple[str, str], list[Comparison]] = {}
    for row in result.comparisons:
        if not row.is_copy:
            configurations.setdefault((row.kernel, row.configuration), []).append(row)
    if not configurations:
        raise InputError(
            f"Nothing was compared with {result.baseline or 'a baseline'}, so there is no slowdown "
            "to price. To see why, run mitigauge compare on the same sources."
        )
    period = max((usage.end - usage.start).total_seconds(), 1) / 3600
    return Costs(
        baseline=result.baseline,
        start=usage.start.isoformat(),
        end=usage.end.isoformat(),
        period_hours=period,
        jobs=usage.jobs,
        nodes=usage.nodes,
        currency=site.cost.currency,
        note=site.cost.note,
        emulated=result.emulated,
        costs=tuple(_cost(usage, site, rows, period) for rows in configurations.values()),
        warnings=tuple(_warnings(usage, site, result, period)),
    )


def _cost(usage: Usage, site: Site, rows: Sequence[Comparison], period: float) -> Cost:
    found = slowdowns.find(rows, site)
    table = slowdowns.table(found)
    hours = usage.hours.join(table, on=_CELL, how="left", maintain_order="left")
    used = set(hours.select(_CELL).iter_rows())
    total, lacking, extra, _ = sums = _total(hours)
    return Cost(
        *sums,
        kernel=rows[0].kernel,
        configuration=rows[0].configuration,
        node_hours_a_year=_scaled(sums, HOURS_A_YEAR / period),
        whole_nodes=_scaled(sums, 1 / period),
        share_of_capacity=_scaled(sums, 1 / period / usage.nodes) if usage.nodes else None,
        price_a_year=_price(hours, site, HOURS_A_YEAR / period),
        extra_if_unmatched_alike=extra * total / (total - lacking) if total > lacking else None,
        by_account=tuple(OfAccount(*each, name) for name, each in _by(hours, "account")),
        by_workload=tuple(OfWorkload(*each, name) for name, each in _by(hours, "benchmark")),
        by_node_type=tuple(OfNodeType(*each, name) for name, each in _by(hours, "node_type")),
        unmatched=unmatched(hours, site, rows),
        at_risk=None if usage.near_limit is None else _at_risk(usage.near_limit, table),
        warnings=tuple(slowdowns.warnings({key: found[key] for key in found if key in used}, site)),
    )


def _by(hours: pl.DataFrame, key: str) -> Iterator[tuple[str, _Sums]]:
    """Benchmarks of one boot err together, so the ends of their intervals are added as they are.

    That is exact if they are fully correlated, and too wide otherwise.
    """
    size, is_matched = pl.col("node_hours"), pl.col("slowdown").is_not_null()
    sums = hours.group_by(key).agg(
        total=size.sum(),
        lacking=size.filter(~is_matched).sum(),
        **{name: (size * pl.col(name)).sum() for name in ("slowdown", "low", "high")},
        known=is_matched.any() & (is_matched == pl.col("low").is_not_null()).all(),
        matched=is_matched.any(),
    )
    ranked = sums.sort(-pl.col("slowdown"), -pl.col("total"), key)
    for name, total, lacking, extra, low, high, known, matched in ranked.iter_rows():
        yield name, (total, lacking if matched else total, extra, (low, high) if known else None)


def _total(hours: pl.DataFrame) -> _Sums:
    return next(_by(hours.with_columns(all=pl.lit("")), "all"))[1]


def _scaled(sums: _Sums, factor: float) -> Amount:
    *_, extra, interval = sums
    return Amount(extra * factor, interval and (interval[0] * factor, interval[1] * factor))


def _price(hours: pl.DataFrame, site: Site, factor: float) -> Amount | None:
    """None unless every node type that has a slowdown has a price."""
    prices = {n: site.cost.price if t.price is None else t.price for n, t in site.node_type.items()}
    price = pl.col("node_type").replace_strict(prices, default=None, return_dtype=pl.Float64)
    priced = hours.drop_nulls("slowdown").with_columns(pl.col("node_hours") * price)
    if priced.is_empty() or priced["node_hours"].has_nulls():
        return None
    return _scaled(_total(priced), factor)


def _at_risk(near: pl.DataFrame, table: pl.DataFrame) -> tuple[AtRisk, ...]:
    """A job on several node types goes at the pace of the slowest."""
    passes = {
        name: pl.col("seconds") * (1 + pl.coalesce(end, "slowdown")) > pl.col("limit")
        for name, end in (("jobs", "slowdown"), ("fewest", "low"), ("most", "high"))
    }
    jobs = near.join(table.cast({key: near.schema[key] for key in _CELL}), on=_CELL).filter(
        passes["most"]
    )
    counts = jobs.group_by(pl.col("account").cast(pl.String)).agg(
        **{name: pl.col("line").filter(test).n_unique() for name, test in passes.items()}
    )
    listed: dict[str, list[JobAtRisk]] = {}
    if "id" in jobs.columns:
        named = jobs.filter(passes["jobs"]).unique("line").sort("line")
        for account, *job in named.select("account", "id", "user", "seconds", "limit").iter_rows():
            listed.setdefault(account, []).append(JobAtRisk(*job))
    ranked = counts.sort("jobs", "most", "account", descending=[True, True, False])
    return tuple(
        AtRisk(**row, listed=tuple(listed.get(row["account"], ())))
        for row in ranked.iter_rows(named=True)
    )


def _warnings(usage: Usage, site: Site, result: Result, period: float) -> Iterator[Note]:
    for caveat in result.warnings:
        if caveat.kind in (Kind.ONE_ROUND, Kind.NOT_MEASURED, Kind.NODES_MISSING, Kind.SAME_STATE):
            yield Note("campaign", caveat.text)
    if result.baseline.rpartition("/")[2].lower() not in ("production", "before"):
        text = f"The cost assumes that the jobs ran under {result.baseline}."
        yield Note("other_baseline", text)
    if usage.near_limit is None:
        text = "The jobs have no column Timelimit, so those at risk of their limit are left out."
        yield Note("no_timelimit", text)
    if period < _WEEK_HOURS:
        text = "The jobs cover less than a week, so the figures for a year are rough."
        yield Note("short_period", text)
    lead = (usage.first_end - usage.start).total_seconds() / 3600 / period
    if lead > 0.15 and usage.jobs >= _MANY_JOBS:
        yield Note(
            "stretched_period",
            f"No job ends in the first {lead:.0%} of the period. If a few long jobs have stretched "
            "it, the figures for a year and for capacity are too low. Give sacct --truncate.",
        )
    used = float(usage.hours.filter(pl.col("node_type") != "")["node_hours"].sum())
    if used > 1.05 * usage.nodes * period and usage.jobs >= _MANY_JOBS:
        yield Note(
            "over_capacity",
            f"The jobs used more node-hours than {usage.nodes:,} nodes have, so the share of "
            "capacity is too high. Check count and cpus in [node_type.NAME].",
        )
    if usage.jobs >= _MANY_JOBS and (unfilled := list(filter(None, usage.unfilled_types))):
        yield Note(
            "too_many_cpus",
            f"No job on {', '.join(unfilled)} had all of a node's CPUs. If cpus in "
            "[node_type.NAME] is more than Slurm counts, every figure is too low.",
        )
    if usage.has_one_user:
        yield Note(
            "one_user",
            "All the jobs are one user's. sacct shows everyone's only with --allusers, and under "
            "PrivateData=jobs only to an operator.",
        )
    if usage.counted_types:
        yield Note(
            "nodes_counted",
            f"The capacity of {', '.join(usage.counted_types)} is taken as the nodes that ran a "
            "job. To give the true number, set count in [node_type.NAME].",
        )
    if whole := [name for name, kind in site.node_type.items() if not kind.cpus]:
        yield Note(
            "whole_nodes",
            f"On {', '.join(whole)}, a job counts as whole nodes even if it shared them. "
            "Set cpus in [node_type.NAME].",
        )
    if usage.crowded_types:
        yield Note(
            "too_few_cpus",
            f"Jobs on {', '.join(usage.crowded_types)} had more CPUs than [node_type.NAME] "
            "gives, so shared nodes count too much. Set cpus as Slurm counts them, with threads.",
        )
