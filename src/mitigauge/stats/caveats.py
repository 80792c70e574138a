"""The warnings on one comparison: each with its trigger and its cure."""

from collections.abc import Iterator

from mitigauge.stats.matching import Match
from mitigauge.stats.result import Caveat, Kind
from mitigauge.stats.table import Row

EMULATED = Caveat(
    Kind.EMULATED,
    "These timings are from emulated machines. They show that the method works, "
    "not what real hardware would lose.",
)
ONE_ROUND = Caveat(
    Kind.ONE_ROUND,
    "One round cannot show noise that all nodes share, such as a busy file server or network, so "
    "the intervals leave it out. Measure several: mitigauge run --boots 5",
)


def has_one_boot(row: Row) -> bool:
    return min(row.boots_a, row.boots_b) == 1


def caveats(match: Match, row: Row) -> tuple[Caveat, ...]:
    found = (*_boots(row), *_nodes(match, row), *_runs(row), *_verdict(row))
    emulated = [EMULATED] if match.cell.emulated else []
    return (*emulated, *match.warnings, *(Caveat(kind, text) for kind, text in found))


def _boots(row: Row) -> Iterator[tuple[Kind, str]]:
    if has_one_boot(row):
        # With no names in it, one footnote serves every such row of a table.
        side = "in the baseline" if row.boots_a == 1 else "in this configuration"
        where = "on each side" if row.boots_a == row.boots_b else side
        yield (
            Kind.ONE_BOOT,
            f"One boot of one node {where} gives no interval, since boots differ from each "
            "other. Measure more boots or more nodes: mitigauge run --boots 5",
        )
    if row.reused_boot:
        yield (
            Kind.SAME_BOOT,
            "Some rounds share a boot id, and count as one boot. Reboot between rounds.",
        )
    if row.shared_boot:
        yield (
            Kind.SAME_BOOT,
            "A node has the same boot id on both sides, so no new kernel or firmware came "
            "between them. Reboot it after the change and measure again.",
        )
    if row.rounds_disagree:
        yield (
            Kind.ROUNDS_DISAGREE,
            "The rounds disagree about the slowdown, on all nodes together, so the interval allows "
            "for the spread between rounds. Look for other load, such as on a shared file system.",
        )


def _nodes(match: Match, row: Row) -> Iterator[tuple[Kind, str]]:
    if not row.paired:
        alone = " With one node a side there is no interval." * (row.nodes_a + row.nodes_b == 2)
        yield (
            Kind.UNPAIRED,
            "The two sides ran on different nodes, so the comparison is unpaired and includes the "
            f"nodes' own differences.{alone} Measure both on the same nodes.",
        )
    if row.left_out:
        more = row.left_out - len(row.left_out_names)
        names = ", ".join(row.left_out_names) + (f" and {more:,} more" if more else "")
        yield Kind.NODES_LEFT_OUT, f"Left out of the pairing, with runs on one side only: {names}."
    if row.nodes_disagree:
        names = ", ".join(f"{odd.node} ({odd.slowdown:+.1%})" for odd in row.odd_nodes)
        yield (
            Kind.NODES_DISAGREE,
            "The nodes disagree about the slowdown, so the interval allows for the spread between "
            f"nodes. Furthest from the rest: {names}. Check their hardware and firmware.",
        )
    names_a_flash = {match.baseline.configuration, match.cell.configuration} == {"before", "after"}
    if not row.control_nodes and (names_a_flash or match.controls or match.baseline_controls):
        yield (
            Kind.NO_CONTROLS,
            "No control nodes were measured on both sides, so anything else that changed in "
            "between counts as the update's cost. Leave some nodes unflashed, as controls.",
        )


def _runs(row: Row) -> Iterator[tuple[Kind, str]]:
    if row.runs_dropped:
        yield (
            Kind.UNEQUAL_RUNS,
            "The sides have unequal numbers of runs, and a minimum falls as runs are added. "
            f"Fastest-of-N takes the first {row.runs:,} of each and omits {row.runs_dropped:,}.",
        )
    if row.evened:
        yield (
            Kind.UNEQUAL_RUNS,
            "One side has more runs a boot, so its boots count with the fastest time to be "
            "expected from as few runs as the other has. Use one protocol for both.",
        )
    if row.rounded:
        yield (
            Kind.NO_SPREAD,
            "The times have too few digits to show their spread, so the interval is widened by "
            "their rounding. Record more digits, or time a longer run.",
        )
    elif row.no_spread:
        yield (
            Kind.NO_SPREAD,
            "The boots agree to the last digit, which real timings never do, so there is no "
            "interval. Check whether rows were copied or computed.",
        )


def _verdict(row: Row) -> Iterator[tuple[Kind, str]]:
    if row.copy_differs:
        yield (
            Kind.COPY_DIFFERS,
            f"The baseline differs from its own copy by {row.slowdown:+.1%}, more than chance "
            "explains. Distrust changes of that size in this benchmark, and look for drift.",
        )
    if not row.is_copy and row.slower and not row.surely_slower:
        yield (
            Kind.NOT_AFTER_CORRECTION,
            "This row alone is slower, but among so many rows or looks at the data that may be "
            "chance. Measure this benchmark again.",
        )
    if not row.is_copy and row.ok and not row.surely_ok:
        yield (
            Kind.NOT_AFTER_CORRECTION,
            "This row is ok, but too narrowly for a campaign that looked at the data after every "
            "round. Measure this benchmark again.",
        )
