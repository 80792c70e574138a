"""The work that has no slowdown, and what would give it one."""

import json
import re
from collections.abc import Sequence

import polars as pl

from mitigauge.cost.node_types import NodeTypes
from mitigauge.cost.result import Reason, Unmatched
from mitigauge.cost.usage import KEYS
from mitigauge.settings.schema import Site
from mitigauge.stats.result import Comparison

_MOST = 1000
_IN_COMMON = {
    Reason.NO_NODE_TYPE: ("partition",),
    Reason.NO_WORKLOAD: ("account", "job_name"),
    Reason.NOT_MEASURED: ("benchmark", "node_type"),
}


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
