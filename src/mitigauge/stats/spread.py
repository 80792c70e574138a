"""Applies Student's t to many estimates at once. NaN stands for "the data cannot tell"."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import stdtrit

Array = NDArray[Any]

#: The chance of missing the truth on each side of a 95% interval.
TAIL = 0.025
#: How rare a disagreement among nodes or rounds must be by chance, to be reported.
DISAGREEMENT_LEVEL = 0.005
#: A few rounds seldom prove shared noise, so an interval allows for it at this loose level.
SHARED_NOISE_LEVEL = 0.25
#: Variances of logs below this are the noise of arithmetic.
NO_VARIANCE = 1e-22


class Spread(NamedTuple):
    """This holds the variance of an estimate, and its degrees of freedom."""

    variance: Array
    dof: Array

    def half_width(self) -> Array:
        return np.asarray(critical(self.dof, TAIL) * np.sqrt(self.variance))

    def where(self, condition: Array, otherwise: "Spread") -> "Spread":
        return Spread(*(np.where(condition, *pair) for pair in zip(self, otherwise, strict=True)))

    def widened(self, other: "Spread", allowed: Array) -> "Spread":
        return other.where(allowed & (other.half_width() > self.half_width()), self)


class Sample(NamedTuple):
    """This holds a sum of squares and its degrees of freedom.

    The estimate's variance is `weight` times the sample's.
    """

    squares: Array
    dof: Array
    weight: Array


def critical(dof: Array, tail: Array | float) -> Array:
    return np.asarray(-stdtrit(dof, tail))


def pooled_variance(one: Sample, other: Sample) -> Array:
    return np.asarray((one.squares + other.squares) / (one.dof + other.dof))


def difference(one: Sample, other: Sample) -> Spread:
    """Return the spread of the difference of two estimates, from their pooled variance.

    With samples of unequal size that can mislead, so there Welch's interval is taken if it is
    wider.
    """
    variance = pooled_variance(one, other) * (one.weight + other.weight)
    first, second = (sample.squares / sample.dof * sample.weight for sample in (one, other))
    dof = (first + second) ** 2 / (first**2 / one.dof + second**2 / other.dof)
    pooled = Spread(variance, one.dof + other.dof)
    return pooled.widened(Spread(first + second, dof), one.dof != other.dof)


def arrays(frame: pl.DataFrame, count: int) -> dict[str, Array]:
    """Turn a frame with at most one row for each comparison into arrays, with NaN for gaps."""
    columns = {}
    for column in frame.drop("comparison"):
        columns[column.name] = np.full(count, np.nan)
        columns[column.name][frame["comparison"].to_numpy()] = column.cast(pl.Float64).to_numpy()
    return columns


def per_row(values: Array) -> pl.Expr:
    """Turn one value for each comparison into a column, for a frame with many rows of each."""
    return pl.lit(pl.Series(values, nan_to_null=True)).gather(pl.col("comparison"))
