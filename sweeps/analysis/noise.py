"""The noise of a contrast between trials, pooled as far as their runs are independent.

Each setting of the other parameters measures a contrast once on each seed. Its variance is
estimated for each setting apart, so uneven noise does no harm, and the degrees of freedom add up.
Settings that a seed moves together count as one. This is a cluster-robust variance with
Satterthwaite's degrees of freedom.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.int64]

_SHARED_NOISE_LEVEL = 0.05
"""Settings count as one at this p-value. A lower one finds more effects, and more false ones."""


class Noise(NamedTuple):
    error: float
    """A standard error."""
    df: float


@dataclass(frozen=True)
class Contrasts:
    """The estimates of one or more contrasts, and the independent parts of their covariance."""

    values: Floats
    covariances: Floats
    """Of shape (parts, contrasts, contrasts)."""
    df: Floats
    """Of each part."""

    @classmethod
    def of_settings(cls, by_seed: Floats, settings: Integers) -> Self:
        """The mean over settings. `by_seed` has the shape (settings, contrasts, seeds), with NaN
        for a missing seed, and `settings` has a column for each parameter that tells them apart.
        """
        seeds = np.isfinite(by_seed[:, 0]).sum(axis=1)
        means = np.nanmean(by_seed, axis=2)
        scale = len(by_seed) * np.sqrt(seeds * np.maximum(1, seeds - 1))
        residuals = np.nan_to_num(by_seed - means[:, :, None]) / scale[:, None, None]
        cluster = _clusters(residuals, settings, float(seeds.mean()) - 1)
        summed = _sum_by(cluster, residuals)
        df = _sum_by(cluster, seeds - 1.0) / np.bincount(cluster)
        return cls(means.mean(axis=0), summed @ summed.transpose(0, 2, 1), df)

    @classmethod
    def of_independent_means(cls, weights: Floats, means: Floats, noises: Sequence[Noise]) -> Self:
        scaled = weights.T * np.array([noise.error for noise in noises])[:, None]
        df = np.array([noise.df for noise in noises])
        return cls(weights @ means, scaled[:, :, None] * scaled[:, None, :], df)

    def with_noise_of(self, other: "Contrasts") -> "Contrasts":
        covariances = np.concatenate([self.covariances, other.covariances])
        return Contrasts(self.values, covariances, np.concatenate([self.df, other.df]))

    def widened(self, factor: float) -> "Contrasts":
        return Contrasts(self.values, factor**2 * self.covariances, self.df)

    @property
    def difference(self) -> float:
        """Of the first contrast, as `noise` is."""
        return float(self.values[0])

    @property
    def noise(self) -> Noise:
        return summed_noise(self.covariances[:, 0, 0], self.df)

    def combined(self, weights: Floats) -> "Contrasts":
        return Contrasts(weights @ self.values, weights @ self.covariances @ weights.T, self.df)

    @property
    def total_noise(self) -> Noise:
        """Of all contrasts together. Uneven noise leaves it fewer degrees of freedom."""
        return summed_noise(self._traces, self.df * self._ranks)

    def p_value_of_all(self) -> float:
        """An F test that all are 0, corrected for uneven noise as Brunner, Dette and Munk's is.

        The contrasts must be orthonormal, and have some noise.
        """
        from scipy.special import fdtrc

        error, df = self.total_noise
        parts, shares = self.covariances / error**2, self._traces / error**2
        # The square of an estimated variance is too large by this share.
        excess = 2 / (self.df * self._ranks + 2)
        between_parts = np.square(parts.sum(axis=0)).sum() - np.square(parts).sum()
        within_parts = (shares**2 * (1 - excess) / self._ranks).sum()
        rank = (1 - (shares**2 * excess).sum()) / (between_parts + within_parts)
        ratio = np.square(self.values / error).sum()
        return float(fdtrc(np.clip(rank, 1, len(self.values)), df, ratio))

    @property
    def _traces(self) -> Floats:
        return np.asarray(np.trace(self.covariances, axis1=1, axis2=2))

    @property
    def _ranks(self) -> Floats:
        """In how many directions each part varies, by Huynh and Feldt's estimate."""
        traces = np.where(self._traces > 0, self._traces, 1.0)[:, None, None]
        squares = np.square(self.covariances / traces).sum(axis=(1, 2))
        seen = 1 / np.where(squares > 0, squares, 1.0)
        unbiased = ((self.df + 1) * seen - 2) / np.maximum(self.df - seen, 1e-6)
        return np.asarray(np.clip(unbiased, seen, len(self.values)))


def summed_noise(variances: Floats, df: Floats) -> Noise:
    """Of a sum of independent parts, by Welch's (1947) formula for the degrees of freedom."""
    # Rounding can leave a variance of 0 a little below it.
    variances = np.maximum(variances, 0)
    if not (total := float(variances.sum())):
        return Noise(0.0, 1.0)
    pooled = 1 / float((np.square(variances / total) / (df + 2)).sum()) - 2
    return Noise(math.sqrt(total), min(pooled, float(df[variances > 0].sum())))


def numbered(rows: Integers) -> Integers:
    """A number from 0 for each row, which equal rows share."""
    number = np.zeros(len(rows), dtype=np.int64)
    for column in rows.T:
        column = column - column.min()
        number = np.unique(number * (column.max() + 1) + column, return_inverse=True)[1]
    return number


def _sum_by(number: Integers, rows: Floats) -> Floats:
    sums = np.zeros((number.max() + 1, *rows.shape[1:]))
    np.add.at(sums, number, rows)
    return sums


def _clusters(residuals: Floats, settings: Integers, df: float) -> Integers:
    """Numbers the settings, with one number for those that a seed moves together.

    A parameter that does next to nothing makes copies of a run, which are no further evidence.
    """
    df *= residuals.shape[1]
    kept = [k for k, column in enumerate(settings.T) if column.min() < column.max()]
    cluster = np.arange(len(residuals))
    while kept and df:
        fewer = [[other for other in kept if other != k] for k in kept] + [[]] * (len(kept) > 1)
        merged = [numbered(settings[:, columns]) for columns in fewer]
        p_values = [_p_value_of_independence(residuals, cluster, one, df) for one in merged]
        if p_values[best := int(np.argmin(p_values))] >= _SHARED_NOISE_LEVEL:
            break
        kept, cluster = fewer[best], merged[best]
    return cluster


def _p_value_of_independence(
    residuals: Floats, cluster: Integers, merged: Integers, df: float
) -> float:
    """An F test of whether the clusters that would be merged move together."""
    from scipy.special import fdtrc

    def squares(number: Integers) -> float:
        sums = np.square(_sum_by(number, residuals)).sum(axis=(1, 2))
        return float((sums / np.bincount(number)).sum())

    groups, lost = int(merged.max()) + 1, int(cluster.max() - merged.max())
    between = squares(merged)
    if not lost or not between:
        return 1.0
    within = max(squares(cluster) - between, 1e-12 * between)
    return float(fdtrc(groups * df, lost * df, between / groups / (within / lost)))
