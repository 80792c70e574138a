"""Each benchmark's slowdown on each node type, from that type's own CPU model alone."""

import re
import statistics
from collections.abc import Iterator, Sequence

import polars as pl

from mitigauge.cost.result import Note
from mitigauge.errors import InputError
from mitigauge.settings.schema import Site
from mitigauge.stats.result import Comparison, Kind, Verdict

#: The rows for a benchmark and a node type. There are several where sizes or states differed.
Found = dict[tuple[str, str], list[Comparison]]

_DOUBTS = (
    *(Kind.ONE_ROUND, Kind.SAME_BOOT, Kind.NO_CONTROLS, Kind.FEW_CONTROLS, Kind.UNPAIRED),
    *(Kind.NODES_DISAGREE, Kind.TYPICAL_RUN_MOVED, Kind.CHECK_UNITS),
)


def find(rows: Sequence[Comparison], site: Site) -> Found:
    wanted = {workload.benchmark for workload in site.workload}
    found: Found = {}
    for row in rows:
        for name, kind in site.node_type.items():
            if row.benchmark in wanted and kind.has_cpu(row.cpu):
                _require_sound(row)
                found.setdefault((row.benchmark, name), []).append(row)
    return found


def _require_sound(row: Comparison) -> None:
    for caveat in row.warnings:
        if caveat.kind in (Kind.ABORTED_RUNS, Kind.CHECK_UNITS) and not row.interval:
            raise InputError(f"The slowdown of {row.benchmark} cannot be priced. {caveat.text}")


def table(found: Found) -> pl.DataFrame:
    """Several rows give their mean, and an interval that spans all of theirs."""
    lines = []
    for key, rows in found.items():
        ends = [end for row in rows for end in row.interval or ()]
        span = (min(ends), max(ends)) if len(ends) == 2 * len(rows) else (None, None)
        lines.append((*key, statistics.fmean(row.slowdown for row in rows), *span))
    numbers = dict.fromkeys(("slowdown", "low", "high"), pl.Float64)
    schema = pl.Schema({"benchmark": pl.String, "node_type": pl.String, **numbers})
    return pl.DataFrame(lines, schema, orient="row")


def _shared(found: Found, site: Site) -> Iterator[Note]:
    """CPU models as unlike as Xeon Silver 4210 and Gold 6248 have one signature."""
    takers: dict[str, set[str]] = {}
    for (_, node_type), rows in found.items():
        for row in rows:
            takers.setdefault(row.cpu, set()).add(node_type)
    for cpu, names in takers.items():
        if len(names) > 1 and any(re.fullmatch(r"[-\d\s]+", site.node_type[n].cpu) for n in names):
            yield Note(
                "shared_result",
                f"The node types {', '.join(sorted(names))} all take their slowdowns from {cpu}. "
                "Several CPU models can have one signature. In each type's `cpu`, write its "
                'model\'s name, such as "Gold 6248".',
            )


def warnings(found: Found, site: Site) -> Iterator[Note]:
    yield from _shared(found, site)
    undecided = []
    for (benchmark, node_type), rows in found.items():
        what = f"{benchmark} on {node_type}"
        if len(rows) > 1:
            yield Note(
                "several_results",
                f"{what} has {len(rows)} results ({'; '.join(row.group for row in rows[:4])}). "
                "Their mean is used, and the interval spans them all.",
            )
        if not all(row.interval for row in rows):
            text = f"{what} has no interval, so the cost has none. Measure more boots."
            yield Note("no_interval", text)
        elif any(row.verdict is Verdict.INCONCLUSIVE for row in rows):
            undecided.append(what)
    if undecided:
        text = f"Inconclusive, and counted with the whole interval: {', '.join(undecided)}."
        yield Note("inconclusive", text)
    doubts: dict[str, list[str]] = {}
    for row in (row for rows in found.values() for row in rows):
        for caveat in (each for each in row.warnings if each.kind in _DOUBTS):
            doubts.setdefault(caveat.text, []).append(row.benchmark)
    for text, names in doubts.items():
        yield Note("campaign", f"{', '.join(dict.fromkeys(names))}: {text}")
