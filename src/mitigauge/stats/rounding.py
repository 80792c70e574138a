"""Notices times that were written with too few digits to show their own spread."""

import numpy as np
import polars as pl

from mitigauge.stats.spread import Array, arrays, per_row

#: Rounding to more significant digits than this moves a time by under 0.05%.
_DIGITS = 3


def relative_steps(
    boots: pl.DataFrame, fastest_a: Array, fastest_b: Array, is_rate: Array
) -> tuple[Array, Array]:
    """The last digit's worth as a fraction of each side's time; 0 for finely written times."""
    written = pl.col("seconds")
    if is_rate.any():  # The digits that were written are the rate's.
        power = np.where(is_rate, -1.0, 1.0)
        fastest_a, fastest_b, written = (
            fastest_a**power,
            fastest_b**power,
            written ** per_row(power),
        )
    leading = 10 ** np.floor(np.log10(np.minimum(fastest_a, fastest_b)) + 1e-9)
    scaled = boots.select("comparison", time=written / per_row(leading))
    remainders = {}
    for digit in range(_DIGITS):
        steps = pl.col("time") * 10**digit
        remainders[str(digit)] = (steps - steps.round()).abs()
    largest = scaled.select("comparison", **remainders).group_by("comparison").max()
    step = np.zeros(len(leading))
    for digit, remainder in enumerate(arrays(largest, len(leading)).values()):
        step = np.maximum(step, np.where(remainder < 1e-7, leading / 10**digit, 0))
    return step / fastest_a, step / fastest_b


def rounding_margin(steps: tuple[Array, Array], variance: Array) -> Array:
    """Rounding averages out only when times vary by about a step. Else allow half a step a side."""
    hidden = np.sqrt(variance) < np.maximum(*steps) / 3
    return np.where(hidden, -np.log1p(-steps[0] / 2) - np.log1p(-steps[1] / 2), 0)
