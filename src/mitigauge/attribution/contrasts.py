"""Gives intervals for sums and ratios of several configurations' times on the same nodes."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from mitigauge.stats.result import Interval
from mitigauge.stats.spread import (
    DISAGREEMENT_LEVEL,
    NO_VARIANCE,
    SHARED_NOISE_LEVEL,
    TAIL,
    Array,
    critical,
)


class _Error(NamedTuple):
    """This is the covariance of the configurations' mean logs, by one source of noise."""

    covariance: Array
    #: One number; or one a configuration, where their errors are independent.
    dof: Array

    def variance(self, slope: Array) -> float:
        return max(float(slope @ self.covariance @ slope), NO_VARIANCE)

    def dof_along(self, slope: Array) -> float:
        if self.dof.ndim == 0:
            return float(self.dof)
        # Welch and Satterthwaite.
        terms = np.maximum(slope**2 * self.covariance.diagonal(), NO_VARIANCE)
        return float(terms.sum() ** 2 / (terms**2 / self.dof).sum())

    def critical(self, slope: Array) -> float:
        return float(critical(np.asarray(self.dof_along(slope)), TAIL))

    def half_width(self, slope: Array) -> float:
        return self.critical(slope) * math.sqrt(self.variance(slope))


class Contrasts:
    """This compares weighted sums of the configurations' times.

    `logs` has the axes node, configuration and round. It holds the log of each boot's fastest run,
    or NaN where there is none.

    Every node must have a boot of every configuration. A weight vector stands for the sum of the
    configurations' times with those weights.
    """

    def __init__(self, logs: Array):
        seen = ~np.isnan(logs)
        boots = seen.sum(axis=2)
        means = np.nansum(logs, axis=2) / boots
        self.times: Array = np.exp(means.mean(axis=0))
        deviations = np.where(seen, logs - means[..., None], 0)
        squares, dof = (deviations**2).sum(axis=(0, 2)), (boots - 1).sum(axis=0)
        weight = (1 / boots).mean(axis=0) / len(logs)
        nodes = _across(means)
        #: What else may be the error, each with the error that it is tested against.
        self._alternatives: list[tuple[_Error, _Error]] = []
        self._shared: _Error | None = None
        # A stray second boot on a few nodes tells less than the spread between all the nodes.
        if dof.sum() < len(logs) or not (own := _independent(squares, dof, weight)):
            self._error = nodes
            return
        self._error = own
        if nodes:
            self._alternatives.append((nodes, own))
        count = seen.sum(axis=0)
        shifts = deviations.sum(axis=0) / np.maximum(count, 1)
        rounds = _across(shifts.T[count.all(axis=0)])
        explained = (shifts**2 * count).sum(axis=1)
        rest = squares - explained, dof - ((count > 0).sum(axis=1) - 1)
        if rounds and (unshared := _independent(*rest, weight)):
            self._alternatives.append((rounds, unshared))
            self._shared = _with_shared(explained, count, unshared, weight)

    def ratio(self, above: Array, below: Array) -> float:
        return float(above @ self.times / (below @ self.times))

    def relative_interval(self, weights: Array, unit: Array) -> Interval | None:
        """Return the interval of a sum of times over one configuration's time.

        It uses the delta method.
        """
        value = self.ratio(weights, unit)
        slope = (weights - value * unit) * self.times / (unit @ self.times)
        if (error := self._error_of(slope)) is None:
            return None
        return value - error.half_width(slope), value + error.half_width(slope)

    def share_interval(self, part: Array, whole: Array) -> Interval | None:
        """Return the interval of a sum of times over one configuration's, by the delta method."""
        scale = self.times / self.times.mean()
        top, bottom = part * scale, whole * scale
        slope = top - self.ratio(part, whole) * bottom
        if (error := self._error_of(slope)) is None:
            return None
        noise = error.critical(slope) ** 2 * error.covariance
        a, b, c = (
            float(one.sum() * other.sum() - one @ noise @ other)
            for one, other in ((bottom, bottom), (top, bottom), (top, top))
        )
        if a <= 0:
            return None
        root = math.sqrt(max(b * b - a * c, 0))
        return (b - root) / a, (b + root) / a

    def _error_of(self, slope: Array) -> _Error | None:
        if self._error is None or self._error.variance(slope) <= NO_VARIANCE:
            return None
        candidates = [self._error, *filter(None, [self._shared])]
        for alternative, usual in self._alternatives:
            ratio = alternative.variance(slope) / usual.variance(slope)
            if (
                fdtrc(alternative.dof_along(slope), usual.dof_along(slope), ratio)
                < DISAGREEMENT_LEVEL
            ):
                candidates.append(alternative)
        return max(candidates, key=lambda error: error.half_width(slope))


def _across(rows: Array) -> _Error | None:
    """Estimate the error from the spread of nodes, or of rounds. What slows a whole row cancels."""
    if len(rows) < 2:
        return None
    centred = rows - rows.mean(axis=1, keepdims=True)
    return _Error(np.cov(centred, rowvar=False) / len(rows), np.asarray(len(rows) - 1.0))


def _with_shared(explained: Array, count: Array, unshared: _Error, weight: Array) -> _Error | None:
    """Add the noise that a round's nodes share, taken as alike in every configuration.

    `explained` is each configuration's sum of squares between rounds, and `count` its boots in
    each round. None where there is no sign of such noise.
    """
    rounds, boot = (count > 0).sum(axis=1), unshared.covariance.diagonal() / weight
    dof = rounds - 1
    ratio = (explained / np.maximum(boot, NO_VARIANCE)).sum() / dof.sum()
    excess = (explained - boot * dof).sum()
    if excess <= 0 or fdtrc(dof.sum(), unshared.dof.sum(), ratio) >= SHARED_NOISE_LEVEL:
        return None
    shared = excess / (dof * count.sum(axis=1) / rounds).sum()
    return _Error(unshared.covariance + np.diag(shared / rounds), np.asarray(dof.sum(), float))


def _independent(squares: Array, dof: Array, weight: Array) -> _Error | None:
    """Estimate each configuration's error from its own boots.

    One that was booted only once borrows the others' spread.
    """
    if dof.sum() <= 0:
        return None
    alone = dof <= 0
    dof = np.where(alone, dof.sum(), dof)
    variance = np.maximum(np.where(alone, squares.sum(), squares), 0) / dof
    return _Error(np.diag(variance * weight), dof)
