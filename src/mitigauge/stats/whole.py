"""The warnings on a whole result: what its rows cannot show one by one."""

from collections.abc import Iterator, Sequence

import polars as pl

from mitigauge.stats.baseline import Baseline
from mitigauge.stats.boots import STATE, Boots, Cell
from mitigauge.stats.matching import Match
from mitigauge.stats.result import Caveat, Kind
from mitigauge.stats.table import Row
from mitigauge.store.study import distinct

_SHOWN = 4


def plans_disagree(runs: pl.DataFrame, tolerance: float | None, baseline: Baseline) -> list[Caveat]:
    """Of the tolerance only where none was asked for, and of a baseline that not all plans have."""
    found = []
    stated = [each for each in distinct(runs, "plan_tolerance") if each is not None]
    if tolerance is None and len(stated) > 1:
        listed = _some([f"{each * 100:g}%" for each in stated])
        found.append(
            f"The sources were planned with different tolerances ({listed}), and the strictest is "
            "used for all. Say which you want with --tolerance."
        )
    if len(names := [name for name in distinct(runs, "plan_baseline") if name]) > 1:
        found.append(
            f"The sources were planned with different baselines ({_some(names)}), and "
            f"{baseline.name} is used for all."
        )
    return [Caveat(Kind.PLANS_DISAGREE, text) for text in found]


def times_not_read(boots: Boots) -> Iterator[Caveat]:
    if "day" in boots.frame.columns and boots.frame["day"].is_null().all():
        yield Caveat(
            Kind.TIMES_NOT_READ,
            "The runs' start times cannot be read, so drift between the sides would go unnoticed. "
            "Write the column started as in 2026-06-01T08:00:00Z.",
        )


def same_state(boots: Boots, matches: Sequence[Match], rows: Sequence[Row]) -> Iterator[Caveat]:
    """Warns of a side that looks just like its baseline, as when a flash did not take."""
    alike = [
        match
        for match, row in zip(matches, rows, strict=True)
        if not row.is_copy and any(state := _state(match.cell)) and state == _state(match.baseline)
    ]
    rest = boots.rest_of_states() if alike else {}
    labels: dict[str, list[str]] = {}
    for match in (each for each in alike if rest[each.cell.cell] == rest[each.baseline.cell]):
        labels.setdefault(match.baseline.configuration, []).append(match.cell.label)
    has_kernels = len({cell.kernel for cell in boots.cells}) > 1
    for baseline, own in labels.items():
        names = own if has_kernels else [label.rpartition("/")[2] for label in own]
        yield Caveat(
            Kind.SAME_STATE,
            f"Under {_some(names)}, the nodes showed the same state as under {baseline}: nothing "
            "recorded of the kernel, mitigations, microcode or BIOS differs. Check that the change "
            "was really made.",
        )


def most_nodes_missing(
    boots: Boots, baseline: Baseline, matches: Sequence[Match], rows: Sequence[Row]
) -> Iterator[Caveat]:
    """Counts over all of a configuration's rows, since its nodes may be split by CPU or state."""
    pairs: dict[tuple[str, str], list[tuple[Match, Row]]] = {}
    for match, row in zip(matches, rows, strict=True):
        pairs.setdefault((match.cell.benchmark, match.cell.label), []).append((match, row))
    cells: dict[str, list[Cell]] = {}
    for cell in (each for each in boots.cells if not each.control):
        cells.setdefault(cell.benchmark, []).append(cell)
    lacking: dict[tuple[str, int, int], list[str]] = {}
    for (benchmark, label), own in pairs.items():
        if not all(row.paired and not row.is_copy for _, row in own):
            continue
        first, same = own[0][0].cell, cells[benchmark]
        sides = (
            [cell for cell in same if baseline.holds(cell) and baseline.serves(cell, first)],
            [cell for cell in same if cell.label == label],
        )
        compared = sum(row.nodes_b for _, row in own)
        if 2 * compared < (most := max(map(boots.count_nodes, sides))):
            lacking.setdefault((first.configuration, compared, most), []).append(benchmark)
    for (name, compared, most), benchmarks in lacking.items():
        yield Caveat(
            Kind.NODES_MISSING,
            f"Only {compared:,} of {most:,} nodes ran {_some(benchmarks)} in both {baseline.name} "
            f"and {name}, so the verdict does not cover the others. The change may be why they "
            "are missing. Measure them too, or remove their runs.",
        )


def _state(cell: Cell) -> list[str]:
    return [getattr(cell, name) for name in STATE]


def _some(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    more = len(names) - _SHOWN
    return ", ".join(names[:_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
