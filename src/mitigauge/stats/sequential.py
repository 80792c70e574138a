"""When a campaign that looks at its data after every round may stop."""

import polars as pl

from mitigauge.stats.boundary import FIRST_LOOK
from mitigauge.stats.compare import compare
from mitigauge.stats.result import Kind


def decided(
    runs: pl.DataFrame, baseline: str | None, tolerance: float, look: int, looks: int
) -> bool:
    """Whether every verdict is in after round `look` of at most `looks`."""
    if look < min(FIRST_LOOK, looks):
        return False
    result = compare(runs, baseline, tolerance, looks)
    # A baseline whose job failed may yet be measured in the next round, and so may the others.
    if result.warns(Kind.NO_BASELINE, Kind.NOT_MEASURED):
        return False
    rows = [comparison for comparison in result.comparisons if not comparison.is_copy]
    return bool(rows) and all(row.is_settled for row in rows)
