"""Which benchmarks a campaign that looks at its data after every round may stop running."""

from collections import defaultdict

from mitigauge.stats.result import Lack, Result


def decided(result: Result, configurations: int) -> set[str]:
    """Those with a verdict that stands, in each of the plan's configurations."""
    measured, compared = defaultdict(set), defaultdict(set)
    for timing in result.timings:
        measured[timing.benchmark].add((timing.kernel, timing.configuration))
    for each in result.left_out:
        for benchmark in each.benchmarks:
            measured[benchmark].add((each.kernel, each.configuration))
    for row in result.comparisons:
        if not row.is_copy:
            compared[row.benchmark].add(row.is_settled and Lack.NODES not in row.lacks)
    # A job that failed may yet be measured in the next round.
    whole = {name for name, own in measured.items() if len(own) >= configurations}
    whole -= result.uncompared
    return {name for name in whole if compared[name] == {True}}
