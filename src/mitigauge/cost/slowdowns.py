"""Finds each benchmark's slowdown on each node type, from that type's own CPU model alone.

For work that has no slowdown, it says what would give it one.
"""

import json
import re
import statistics
from collections.abc import Iterator, Sequence

import polars as pl

from mitigauge.cost.node_types import NodeTypes
from mitigauge.cost.result import CostNote, Reason, Unmatched
from mitigauge.cost.usage import KEYS
from mitigauge.errors import InputError
from mitigauge.settings.schema import Site
from mitigauge.stats.result import Comparison, Kind, Verdict

#: The rows for a benchmark and a node type. There are several where sizes or states differed.
RowsByWork = dict[tuple[str, str], list[Comparison]]

_DOUBTS = (
    *(Kind.ONE_ROUND, Kind.SAME_BOOT, Kind.NO_CONTROLS, Kind.FEW_CONTROLS, Kind.UNPAIRED),
    *(Kind.NODES_DISAGREE, Kind.TYPICAL_RUN_MOVED, Kind.CHECK_UNITS),
)

_MOST = 1000
_IN_COMMON = {
    Reason.NO_NODE_TYPE: ("partition",),
    Reason.NO_WORKLOAD: ("account", "job_name"),
    Reason.NOT_MEASURED: ("benchmark", "node_type"),
}


def find(rows: Sequence[Comparison], site: Site, types: NodeTypes) -> RowsByWork:
    wanted = {workload.benchmark for workload in site.workload}
    by_cpu: dict[str, list[Comparison]] = {}
    for row in rows:
        if row.benchmark in wanted:
            by_cpu.setdefault(row.cpu, []).append(row)
    found: RowsByWork = {}
    for cpu, own in by_cpu.items():
        # A pair of nodes is named "one+other".
        nodes = {n for row in own for each in row.dots["node"].unique() for n in each.split("+")}
        for name in _takers(cpu, types.holding(nodes), site, types):
            for row in own:
                _require_sound(row)
                found.setdefault((row.benchmark, name), []).append(row)
    return found


def _takers(cpu: str, measured: set[str], site: Site, types: NodeTypes) -> list[str]:
    """Return the types that are shown to have a CPU model. `measured` hold nodes that ran on it.

    A signature alone shows that only if it leaves no choice: Xeon Silver 4210 and Gold 6248 share
    one.
    """
    sure, possible = [], []
    for name, table in types.tables.items():
        fits = table.has_cpu(cpu)
        is_measured = name in measured and (fits or not (table.cpu.strip() or " + " in cpu))
        is_named = fits and name in site.node_type and not re.fullmatch(r"[-\d\s]+", table.cpu)
        if is_measured or is_named:
            sure.append(name)
        elif fits and (table.cpu or len(types.tables) == 1):
            possible.append(name)
    if not sure and len(possible) > 1:
        raise InputError(
            f"The results on {cpu} fit the node types {', '.join(possible)}, and none of these is "
            "known to hold the measured nodes. Several CPU models can have one signature. In each "
            'type\'s cpu, write the name of its model, such as "Gold 6248".'
        )
    return sure or possible


def _require_sound(row: Comparison) -> None:
    for caveat in row.warnings:
        if caveat.kind in (Kind.ABORTED_RUNS, Kind.CHECK_UNITS) and not row.interval:
            raise InputError(f"The slowdown of {row.benchmark} cannot be priced. {caveat.text}")


def table(found: RowsByWork) -> pl.DataFrame:
    """Take the mean time's slowdown, which is what capacity follows.

    Several rows give their mean, and an interval that spans all of theirs.
    """
    lines = []
    for key, rows in found.items():
        ends = [end for row in rows for end in row.mean_interval or ()]
        span = (min(ends), max(ends)) if len(ends) == 2 * len(rows) else (None, None)
        lines.append((*key, statistics.fmean(row.mean_slowdown for row in rows), *span))
    numbers = dict.fromkeys(("slowdown", "low", "high"), pl.Float64)
    schema = pl.Schema({"benchmark": pl.String, "node_type": pl.String, **numbers})
    return pl.DataFrame(lines, schema, orient="row")


def warnings(found: RowsByWork) -> Iterator[CostNote]:
    undecided = []
    for (benchmark, node_type), rows in found.items():
        what = f"{benchmark} on {node_type}"
        if len(rows) > 1:
            yield CostNote(
                "several_results",
                f"{what} has {len(rows)} results ({'; '.join(row.group for row in rows[:4])}). "
                "Their mean is used, and the interval spans them all.",
            )
        if not all(row.interval for row in rows):
            text = f"{what} has no interval, so the cost has none. Measure more boots."
            yield CostNote("no_interval", text)
        elif any(row.verdict is Verdict.INCONCLUSIVE for row in rows):
            undecided.append(what)
    if undecided:
        text = f"Inconclusive, and counted with the whole interval: {', '.join(undecided)}."
        yield CostNote("inconclusive", text)
    doubts: dict[str, list[str]] = {}
    for row in (row for rows in found.values() for row in rows):
        for caveat in (each for each in row.warnings if each.kind in _DOUBTS):
            doubts.setdefault(caveat.text, []).append(row.benchmark)
    for text, names in doubts.items():
        yield CostNote("campaign", f"{', '.join(dict.fromkeys(names))}: {text}")


def unmatched(
    hours: pl.DataFrame, site: Site, types: NodeTypes, rows: Sequence[Comparison]
) -> tuple[Unmatched, ...]:
    hours = hours.filter(pl.col("slowdown").is_null()).with_columns(
        reason=pl.when(node_type="")
        .then(pl.lit(Reason.NO_NODE_TYPE.value))
        .when(benchmark="")
        .then(pl.lit(Reason.NO_WORKLOAD.value))
        .otherwise(pl.lit(Reason.NOT_MEASURED.value))
    )
    found = []
    for reason, keys in _IN_COMMON.items():
        sums = hours.filter(reason=reason.value).group_by(keys).agg(pl.col("node_hours").sum())
        for *values, total in sums.sort(-pl.col("node_hours"), *keys).head(_MOST).iter_rows():
            names = dict.fromkeys(KEYS, "") | dict(zip(keys, values, strict=True))
            found.append(
                Unmatched(reason, total, **names, hint=_hint(reason, names, site, types, rows))
            )
    return tuple(sorted(found, key=lambda each: -each.node_hours))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def _literal(text: str) -> str:
    return re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", text)


def _hint(
    reason: Reason, names: dict[str, str], site: Site, types: NodeTypes, rows: Sequence[Comparison]
) -> str:
    if reason is Reason.NO_NODE_TYPE:
        name = re.sub(r"[^A-Za-z0-9_-]", "_", names["partition"]) or "NAME"
        return (
            f"[node_type.{name}]\npartitions = [{_quoted(names['partition'])}]\n"
            'cpu = "MODEL"\ncpus = CPUS_OF_A_NODE'
        )
    if reason is Reason.NO_WORKLOAD:
        match = f"Account = {_quoted('^' + _literal(names['account']) + '$')}"
        if names["job_name"]:
            match += f", JobName = {_quoted('^' + _literal(names['job_name']))}"
        return f'[[workload]]\nbenchmark = "BENCHMARK"\nmatch = {{ {match} }}'
    benchmark, node_type = names["benchmark"], names["node_type"]
    cpus = sorted({row.cpu for row in rows if row.benchmark == benchmark})
    if not cpus:
        known = ", ".join(sorted({row.benchmark for row in rows})[:20])
        return f"Measure {benchmark} on {node_type}. The results have only: {known}."
    measured = "; ".join(cpu or "a CPU that the results do not name (cpu_model)" for cpu in cpus)
    table = types.tables[node_type]
    if node_type not in site.node_type:
        return (
            f"Measure {benchmark} on {node_type}. It was measured on {measured}. If these nodes "
            f"have such a CPU, add:\n[node_type.{node_type}]\nnodes = {_quoted(table.nodes or '')}"
            '\ncpu = "MODEL"'
        )
    return (
        f"Measure {benchmark} on {node_type}, or write the name of its CPU model in "
        f"node_type.{node_type}.cpu, which is {_quoted(table.cpu)}. It was measured on {measured}."
    )
