"""The mean of a trial's replicates, and how far to trust it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

Interval = tuple[float, float]


@dataclass(frozen=True)
class Summary:
    mean: float
    sd: float | None
    """The sample standard deviation; None for one replicate."""
    ci95: Interval | None
    """The 95% t interval of the mean; None for one replicate."""
    n: int
    values: list[float]


def summarize(values: Sequence[float]) -> Summary:
    """Summarize one or more finite values. A spread too large for a float is None."""
    n = len(values)
    if not n:
        raise ValueError("there are no values to summarize")
    centre = mean(values)
    if n > 1:
        sd = math.dist(values, [centre] * n) / math.sqrt(n - 1)
        half = _t975(n - 1) * sd / math.sqrt(n)
        if math.isfinite(abs(centre) + half):
            return Summary(centre, sd, (centre - half, centre + half), n, list(values))
    return Summary(centre, None, None, n, list(values))


def mean(values: Sequence[float]) -> float:
    """Exact for equal values, so that their spread is 0, and safe from overflow."""
    if min(values) == max(values):
        return float(values[0])
    try:
        return math.fsum(values) / len(values)
    except OverflowError:
        return math.fsum(value / len(values) for value in values)


@cache
def _t975(df: int) -> float:
    from scipy.special import stdtrit  # Slow to import, and most commands never need it.

    return float(stdtrit(df, 0.975))
