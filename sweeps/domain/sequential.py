"""A t test that stays valid however often one looks, and whenever one stops adding seeds.

It is the mixture likelihood ratio of Lai (1976), in the form of Wang and Ramdas (2025). With no
true difference, the chance that it ever reaches 1/a is at most a. SciPy has no such test.
"""

import math

_PRIOR = 10.0
"""The variance of the standardised difference that is mixed over. A wide one suits few seeds."""


def p_value(t: float, df: float, n: int) -> float:
    spread = 1 + n * _PRIOR
    ratio = spread if abs(t) > 1e100 else (df + t * t) / (df + t * t / spread)
    return min(1.0, math.exp(math.log(spread) / 2 - (df + 1) / 2 * math.log(ratio)))


def critical_t(level: float, df: float, n: int) -> float:
    """The t at which `p_value` is `level`. Infinite where so few seeds can show nothing."""
    spread = 1 + n * _PRIOR
    ratio = (math.sqrt(spread) / level) ** (2 / (df + 1))
    return math.sqrt(df * (ratio - 1) / (1 - ratio / spread)) if ratio < spread else math.inf
