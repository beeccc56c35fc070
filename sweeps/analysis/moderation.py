"""The moderated t test: comparisons lend each other their variances, as far as those look alike.

Three seeds say so little about one comparison's noise that, once corrected, a plain t test tells
nothing apart. Pooling all trials would be wrong when some are far noisier than others.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from depthsweep.sweeps.domain.summary import summarize

_MOST_BORROWED_DF = 8
"""A few seeds can make uneven noise look even. With more, simulated false claims pass 5%."""


class TypicalNoise(NamedTuple):
    """The typical spread of a comparison's differences, and the degrees of freedom it is worth."""

    sd: float = 0.0
    df: float = 0.0

    def blended_with(self, gaps: Sequence[float]) -> tuple[float, float]:
        """The same two for one comparison. A noisy one is never taken for a quiet one."""
        own, own_df = summarize(gaps).sd or 0.0, len(gaps) - 1
        df = own_df + self.df
        sd = math.hypot(own * math.sqrt(own_df / df), self.sd * math.sqrt(self.df / df))
        return max(sd, own), df


def is_testable(gaps: Sequence[float]) -> bool:
    return len(gaps) > 1 and math.isfinite(1e3 * max(map(abs, gaps)))


def look_equally_noisy(gaps: Sequence[Sequence[float]]) -> bool:
    from scipy.stats import bartlett

    can_be_tested = len(gaps) > 1 and all(summarize(one).sd for one in gaps)
    return can_be_tested and bool(bartlett(*gaps).pvalue > 0.01)


def typical_noise(gaps: Sequence[Sequence[float]], most_df: float = math.inf) -> TypicalNoise:
    """Fits a scaled inverse chi-squared distribution to the variances, by maximum likelihood."""
    from scipy.special import gammaln

    summaries = [summarize(one) for one in gaps if is_testable(one)]
    sd = np.array([summary.sd or 0.0 for summary in summaries])
    if len(sd) < 2 or np.median(sd) <= 1e-9 * sd.max():
        return TypicalNoise()
    unit = float(np.median(sd))
    df = np.array([summary.n - 1 for summary in summaries])
    # Never worth more than the other pairs that it was estimated from.
    worth = np.geomspace(0.5, min(df.sum() - df.max(), _MOST_BORROWED_DF), 16)[:, None, None]
    # Not far below the median, where pairs that tie exactly would drag it.
    variance = np.geomspace(1 / 2, 16, 41)[None, :, None]
    likelihood = (
        gammaln((worth + df) / 2)
        - gammaln(worth / 2)
        + worth / 2 * np.log(worth * variance)
        - (worth + df) / 2 * np.log(worth * variance + df * (sd / unit) ** 2)
    ).sum(axis=2)
    i, j = np.unravel_index(likelihood.argmax(), likelihood.shape)
    return TypicalNoise(unit * math.sqrt(variance[0, j, 0]), min(most_df, float(worth[i, 0, 0])))
