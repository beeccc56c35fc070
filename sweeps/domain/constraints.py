"""A spec's `constraints`: bounds on what a trial reports, which hold for its seeds' mean."""

import math
from typing import NamedTuple

from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.summary import mean

MODEL_SIZE = "model_size"
"""A trainer tells this among its details, and not as a metric."""


class Constraint(NamedTuple):
    metric: str
    min: float | None = None
    max: float | None = None

    def value_of(self, trial: Trial) -> float | None:
        return measure(trial, self.metric)

    def excess(self, trial: Trial) -> float | None:
        """Above 0 if it is broken, by about the logarithm of the factor. None if unreported."""
        if (value := self.value_of(trial)) is None:
            return None
        sides = [(self.min, -1), (self.max, 1)]
        return max(sign * _beyond(value, bound) for bound, sign in sides if bound is not None)

    def allows(self, value: float) -> bool:
        return (self.min is None or self.min <= value) and (self.max is None or value <= self.max)

    @property
    def bounds(self) -> str:
        sides = [(self.min, "at least"), (self.max, "at most")]
        return " and ".join(f"{words} {bound:.12g}" for bound, words in sides if bound is not None)


def measure(trial: Trial, metric: str) -> float | None:
    if values := trial.metrics.get(metric):
        return float(f"{mean(values):.12g}")
    size = trial.details.get(MODEL_SIZE) if metric == MODEL_SIZE else None
    return size if isinstance(size, int | float) else None


def _beyond(value: float, bound: float) -> float:
    """Sizes and times span decades, and other metrics may be 0 or below."""
    unit = abs(bound) / 100 or 1.0
    return math.asinh(value / unit) - math.asinh(bound / unit)
