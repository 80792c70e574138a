"""Which benchmarks a campaign that looks at its data after every round may stop running."""

from collections import defaultdict

from mitigauge.stats.result import Kind, Result


def decided(result: Result, configurations: int) -> set[str]:
    """Those with a verdict that stands, in each of the plan's configurations."""
    if result.warns(Kind.NODES_MISSING):
        return set()
    measured, compared = defaultdict(set), defaultdict(set)
    for timing in result.timings:
        measured[timing.benchmark].add((timing.kernel, timing.configuration))
    for each in result.left_out:
        for benchmark in each.benchmarks:
            measured[benchmark].add((each.kernel, each.configuration))
    waiting = {
        (timing.benchmark, timing.kernel, timing.configuration, timing.group)
        for timing in result.timings
        if not (timing.is_baseline or timing.is_control)
    }
    for row in result.comparisons:
        waiting.discard((row.benchmark, row.kernel, row.configuration, row.timing_group))
        if not row.is_copy:
            compared[row.benchmark].add(row.is_settled)
    # A job that failed may yet be measured in the next round.
    whole = {name for name, own in measured.items() if len(own) >= configurations}
    return {name for name in whole if compared[name] == {True}} - {name for name, *_ in waiting}
