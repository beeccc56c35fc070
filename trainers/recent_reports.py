"""One replicate's latest values of the goal: their mean, and how much they scatter."""

import math
from dataclasses import dataclass, field
from statistics import fmean, median

from depthsweep.trainers.metric_reading import MetricReading, Window

MANY_REPORTS = 50
"""A goal that is reported this often, with no epoch of its own each time, may be a batch's."""
LAST_TENTH = Window(share=0.1)
_LEAST_TO_SEE_NOISE = 8
_SMOOTH = 0.1
"""A curve is smooth if its noise is less than this share of the lag of its last tenth's mean."""


@dataclass
class RecentReports:
    """Plain JSON values only, since checkpoints hold it."""

    values: list[float] = field(default_factory=list)
    count: int = 0
    """Of all reports, also those that are no longer kept."""

    def add(self, value: float, reading: MetricReading) -> None:
        self.values.append(value)
        self.count += 1
        asked = reading.mean_of.size(self.count) if reading.mean_of else 0
        needed = max(asked, 2 * LAST_TENTH.size(self.count), _LEAST_TO_SEE_NOISE) + 2
        if len(self.values) > 2 * needed:
            del self.values[:-needed]

    def mean(self, window: Window) -> float:
        return fmean(self.values[-window.size(self.count) :])

    def noise(self) -> float:
        """How far the last report may lie from the curve's trend; 0 if the curve is smooth."""
        if self.count < _LEAST_TO_SEE_NOISE:
            return 0.0
        last = self.values[-max(_LEAST_TO_SEE_NOISE, LAST_TENTH.size(self.count)) :]
        bends = [a - 2 * b + c for a, b, c in zip(last, last[1:], last[2:], strict=False)]
        if min(bends) > 0 or max(bends) < 0:
            return 0.0
        # Independent errors give a second difference six times their variance.
        deviation = math.hypot(*bends) / math.sqrt(6 * len(bends))
        return max(deviation, abs(bends[-1] - median(bends)) / 2)

    def is_better_averaged(self) -> bool:
        """Unless the curve is smooth. A close call would score like runs in two ways."""
        if self.count < MANY_REPORTS:
            return False
        size = LAST_TENTH.size(self.count)
        lag = abs(self.mean(LAST_TENTH) - fmean(self.values[-2 * size : -size])) / 2
        return self.noise() > _SMOOTH * lag
