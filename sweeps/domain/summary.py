"""The mean of a trial's replicates, and how far to trust it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from depthsweep.sweeps.domain.replication import Replication
from depthsweep.trainers.interface import Metrics

Interval = tuple[float, float]
ALPHA = 0.05

# SciPy's values from 1 degree of freedom on, which spare a driver the time to import it.
_T975 = (
    12.706204736174694, 4.302652729749462, 3.1824463052837078, 2.7764451051977934,
    2.5705818356363146, 2.4469118511449786, 2.364624251592784, 2.306004135204166,
    2.262157162798205, 2.228138851986274, 2.200985160091639, 2.1788128296672284,
    2.1603686564627913, 2.144786687917804, 2.131449545559776, 2.1199052992212546,
    2.1098155778333156, 2.1009220402410382, 2.0930240544083087, 2.085963447265864,
)  # fmt: skip


@dataclass(frozen=True)
class Summary:
    mean: float
    sd: float | None
    """The sample standard deviation; None for one replicate."""
    ci95: Interval | None
    """The 95% t interval of the mean; None for one replicate."""
    n: int
    values: list[float]


def standard_error(sd: float, n: int, folds: int | None = None) -> float:
    return Replication(folds).standard_error(sd, n)


def summarize(values: Sequence[float], folds: int | None = None) -> Summary:
    """Summarize one or more finite values. A spread too large for a float is None."""
    n = len(values)
    if not n:
        raise ValueError("there are no values to summarize")
    centre = mean(values)
    if n > 1:
        sd = math.dist(values, [centre] * n) / math.sqrt(n - 1)
        half = _t975(n - 1) * standard_error(sd, n, folds)
        if math.isfinite(abs(centre) + half):
            return Summary(centre, sd, (centre - half, centre + half), n, list(values))
    return Summary(centre, None, None, n, list(values))


def summaries(metrics: Metrics, folds: int | None = None) -> dict[str, Summary]:
    return {name: summarize(values, folds) for name, values in metrics.items() if values}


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
    if df <= len(_T975):
        return _T975[df - 1]
    from scipy.special import stdtrit

    return float(stdtrit(df, 0.975))
