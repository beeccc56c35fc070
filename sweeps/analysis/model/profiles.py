"""One parameter's curve by the model: its band, its differences and its good values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from depthsweep.sweeps.analysis.model.scales import Array, Scale

WIDENING = 1.15
"""The model takes the noise to be normal and even. This pays for results of which that is false."""
_GOOD_SHARE = 0.1
"""Good values are within this share of the curve's height from its best."""
_CURVES_DRAWN = 1000


@dataclass(frozen=True)
class Profile:
    """The final result at each of the scale's values, averaged over the other parameters."""

    scale: Scale
    mean: Array
    covariance: Array
    clarity: float
    """How far the curve is from flat: the largest z-score between two of its points."""
    goal: str | None
    trials: int

    @property
    def degrees_of_freedom(self) -> float:
        return self.trials / 2

    @property
    def height(self) -> float:
        return float(np.ptp(self.mean))

    @property
    def best(self) -> int:
        """An index of the scale's values."""
        return int(self._scores(self.mean).argmin())

    def band(self) -> tuple[Array, Array]:
        """A 95% interval at each value."""
        from scipy.special import stdtrit

        errors = WIDENING * np.sqrt(self.covariance.diagonal().clip(0))
        half = stdtrit(self.degrees_of_freedom, 0.975) * errors
        return self.mean - half, self.mean + half

    def difference(self, a: int, b: int) -> tuple[float, float]:
        """With its standard error."""
        variance = self.covariance[a, a] + self.covariance[b, b] - 2 * self.covariance[a, b]
        error = WIDENING * max(variance, 1e-12 * self.height**2, 1e-300) ** 0.5
        return float(self.mean[a] - self.mean[b]), float(error)

    @cached_property
    def good_values(self) -> list[Any]:
        """Those that are nearly as good as the best, or may be the best. Of numbers, a range."""
        scores = self._scores(self.mean)
        good = scores <= scores.min() + _GOOD_SHARE * self.height
        sizes, directions = np.linalg.eigh(self.covariance)
        root = directions * np.sqrt(sizes.clip(0)) @ directions.T
        errors = np.random.default_rng(0).standard_normal((_CURVES_DRAWN, len(scores))) @ root
        bests = (scores + WIDENING * errors).argmin(axis=1)
        if self.scale.is_ordered:
            ends = [*np.quantile(bests, [0.025, 0.975], method="nearest"), *np.flatnonzero(good)]
            good[min(ends) : max(ends) + 1] = True
        else:
            good |= np.bincount(bests, minlength=len(scores)) > 0.025 * _CURVES_DRAWN
        return [value for value, is_good in zip(self.scale.values, good, strict=True) if is_good]

    def _scores(self, values: Array) -> Array:
        return -values if self.goal == "maximize" else values
