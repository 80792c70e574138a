"""Gathers what each comparison needs beyond its own numbers: its nodes, states and copy."""

from collections.abc import Iterator, Sequence

import polars as pl

from mitigauge.stats.boots import STATE, Boots, Cell
from mitigauge.stats.earned import ENOUGH_NODES, Evidence
from mitigauge.stats.matching import LeftOut, Match, Matching, setting
from mitigauge.stats.result import Caveat, Kind
from mitigauge.stats.table import Row
from mitigauge.stats.whole import some

_NAMED = 10


def gather(
    boots: Boots,
    matching: Matching,
    rows: Sequence[Row],
    left_out: LeftOut,
    bios_setting: str,
) -> tuple[list[Evidence], list[Caveat]]:
    """Return each comparison's evidence, and warnings that name the nodes and states at fault."""
    pairs = list(zip(matching.matches, rows, strict=True))
    shares, missing = _shares_of_nodes(boots, matching, pairs, left_out)
    unchanged = _unchanged_nodes(boots, pairs)
    odd_copies = {_kind(match.baseline) for match, row in pairs if row.copy_differs}
    found = [
        Evidence(
            row=row,
            share_of_nodes=shares.get(number, 1),
            is_changed=(number not in unchanged or bool(bios_setting)) and not row.shared_boot,
            is_disturbed=any(cell.disturbed for cell in match.cells),
            copy_differs=_kind(match.baseline) in odd_copies and not row.is_copy,
        )
        for number, (match, row) in enumerate(pairs)
    ]
    return found, [*missing, *_same_states(boots, pairs, unchanged, bios_setting)]


def _kind(cell: Cell) -> tuple[object, ...]:
    return cell.benchmark, cell.label, *setting(cell)


def _shares_of_nodes(
    boots: Boots, matching: Matching, pairs: Sequence[tuple[Match, Row]], left_out: LeftOut
) -> tuple[dict[int, float], list[Caveat]]:
    """Count over all the rows of one size and node type, since states may split its nodes."""
    kinds: dict[tuple[object, ...], list[int]] = {}
    for number, (match, row) in enumerate(pairs):
        if not row.is_copy and (match.cell.benchmark, match.cell.label) not in left_out:
            kinds.setdefault(_kind(match.cell), []).append(number)
    baselines: dict[tuple[object, ...], list[int]] = {}
    for cell in matching.baselines:
        baselines.setdefault(_kind(cell), []).append(cell.cell)
    shares: dict[int, float] = {}
    lacking: dict[tuple[str, int, int, str], list[str]] = {}
    for numbers in kinds.values():
        matches, rows = zip(*(pairs[number] for number in numbers), strict=True)
        first = matches[0]
        before = baselines[_kind(first.baseline)]
        is_whole = len(rows) == len(before) == 1 and not rows[0].left_out
        # Sides on different nodes are so by design.
        if is_whole or not any(row.paired for row in rows):
            continue
        sides = boots.nodes_of(before), boots.nodes_of([match.cell.cell for match in matches])
        both, meant = sides[0] & sides[1], sides[0] | sides[1]
        shares |= dict.fromkeys(numbers, len(both) / len(meant))
        if len(both) < ENOUGH_NODES * len(meant):
            names = f"{first.baseline.configuration} and {first.cell.configuration}"
            key = (
                names,
                len(both),
                len(meant),
                some(sorted(meant - both), _NAMED),
            )
            lacking.setdefault(key, []).append(first.cell.benchmark)
    return shares, [
        Caveat(
            Kind.NODES_MISSING,
            f"Only {compared:,} of {meant:,} nodes ran {some(benchmarks)} in both {names}, "
            f"so the verdict does not cover {others}. The change may be why they are "
            "missing. Measure them too, or remove their runs.",
        )
        for (names, compared, meant, others), benchmarks in lacking.items()
    ]


def _unchanged_nodes(boots: Boots, pairs: Sequence[tuple[Match, Row]]) -> dict[int, list[str]]:
    """By comparison, name the nodes that showed one state on both sides, as after a failed flash.

    The list is empty where that is true of all the nodes.
    """
    alike = [
        (number, match.baseline.cell, match.cell.cell, row.paired, any(_state(match.cell)))
        for number, (match, row) in enumerate(pairs)
        if not row.is_copy and _state(match.cell) == _state(match.baseline)
    ]
    if not alike or not (boots.has_rest_of_states or any(is_known for *_, is_known in alike)):
        return {}
    names = ["number", "a", "b", "paired", "is_known"]
    table, seen = pl.DataFrame(alike, names, orient="row"), boots.rest_of_states()
    a, b = (
        table.join(seen, left_on=side, right_on=pl.col("cell").cast(pl.Int64))
        .filter(pl.col("is_known") | (pl.col("bios") != "") | (pl.col("state_id") != ""))
        .select("number", "bios", "state_id", node=pl.when("paired").then("node"))
        .unique()
        for side in "ab"
    )
    same = a.join(b, a.columns, nulls_equal=True).group_by("number").agg(pl.col("node").unique())
    return {
        number: sorted(nodes) if all(nodes) and len(nodes) < pairs[number][1].nodes_b else []
        for number, nodes in same.sort("number").iter_rows()
    }


def _state(cell: Cell) -> list[str]:
    return [getattr(cell, name) for name in STATE]


def _same_states(
    boots: Boots, pairs: Sequence[tuple[Match, Row]], unchanged: dict[int, list[str]], named: str
) -> Iterator[Caveat]:
    if named:
        yield Caveat(
            Kind.NOT_VERIFIED,
            f"The BIOS setting {named!r} was not verified: mitigauge took your word for it.",
        )
        return
    has_kernels = len({cell.kernel for cell in boots.cells}) > 1
    labels: dict[tuple[str, str], list[str]] = {}
    for number, nodes in unchanged.items():
        match = pairs[number][0]
        key = match.baseline.configuration, some(nodes, _NAMED) or "the nodes"
        name = match.cell.label if has_kernels else match.cell.configuration
        labels.setdefault(key, []).append(name)
    for (baseline, which), names in labels.items():
        yield Caveat(
            Kind.SAME_STATE,
            f"Under {some(names)}, {which} showed the same state as under {baseline}, so nothing "
            "shows that the change was made. If it is a BIOS setting that Linux cannot see, name "
            "it with --bios-setting.",
        )
