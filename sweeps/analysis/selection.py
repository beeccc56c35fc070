"""Subset selection: which trials may still be the best.

A trial is ruled out once it is clearly behind one of the leaders. The correction is for all pairs
of the trials that are still in, so it eases as the poor ones go (Hansen, Lunde and Nason, 2011).
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from depthsweep.sweeps.analysis import moderation
from depthsweep.sweeps.analysis.noise import Floats, Noise
from depthsweep.sweeps.domain import sequential
from depthsweep.sweeps.domain.replication import Replication

_LEADERS = 8
_BORROWED_DF, _TRIALS_FOR_EACH_DF = (2, 16), 20
"""The least and the most. Only many trials can show that their noise is even."""
_OFFSETS = (32, 16, 8, 4, 2)
"""Of a logarithmic scale's origin from the best run, in standard deviations of the leaders."""
_GAIN_TO_RESCALE = 6
"""In log likelihood."""


def p_values(
    scores: Floats, *, paired: bool, were_added: bool, replication: Replication
) -> Sequence[float]:
    """For each trial, that it is as good as the best. NaN where that cannot be judged.

    `scores` has a row for each trial, best first, in which lower is better and NaN is no run.
    """
    scores = scores / (np.nanmax(np.abs(scores)) or 1.0)
    test = _Test(paired, were_added, replication)
    behind = test.behind_any_leader(scores)
    if (rescaled := _with_even_noise(scores)) is not None:
        # A trial's mean is what ranks it, so that too must be behind by an ordinary test.
        by_mean = behind < 0.025
        behind[by_mean] = np.fmin(behind, test.behind_any_leader(rescaled))[by_mean]
    order = np.argsort(behind)  # NaN comes last.
    still_in = np.arange(len(scores), 0, -1)
    corrected = np.empty(len(scores))
    corrected[order] = np.maximum.accumulate(behind[order] * still_in * (still_in - 1))
    return np.minimum(corrected, 1.0).tolist()  # type: ignore[no-any-return]


def _with_even_noise(scores: Floats) -> Floats | None:
    """Poor trials are often the noisiest, which would excuse them. This is Box and Cox's cure."""
    runs = np.isfinite(scores).sum(axis=1)
    if (runs > 1).sum() < 3:
        return None
    repeated, share = scores[runs > 1], (1 - 1 / runs[runs > 1])[:, None]
    unit = float(np.sqrt(np.nanvar(repeated[: max(2, len(repeated) // 3)], axis=1, ddof=1).mean()))
    if unit <= 1e-12:
        return None

    def likelihood(values: Floats) -> float:
        squares = np.nansum(np.square(values - np.nanmean(values, axis=1, keepdims=True)))
        return float(-(runs[runs > 1] - 1).sum() / 2 * np.log(squares))

    origins = np.nanmin(scores) - unit * np.array(_OFFSETS)
    logs = [np.log(repeated - origin) for origin in origins]
    gains = [likelihood(own) - np.nansum(share * own) - likelihood(repeated) for own in logs]
    return np.log(scores - origins[np.argmax(gains)]) if max(gains) > _GAIN_TO_RESCALE else None


class _Test:
    def __init__(self, paired: bool, were_added: bool, replication: Replication) -> None:
        self._paired, self._were_added, self._replication = paired, were_added, replication

    def behind_any_leader(self, scores: Floats) -> Floats:
        """The least one-sided p-value of each trial against those of the leaders ahead of it."""
        _, errors, df, runs = self._gaps(scores[1:], scores[:-1])
        spreads = (errors * np.sqrt(runs))[runs > 1]
        most_df = float(np.clip(len(scores) / _TRIALS_FOR_EACH_DF, *_BORROWED_DF))
        typical = moderation.typical_noise(spreads, df[runs > 1], most_df)
        least = np.full(len(scores), np.nan)
        for place, leader in enumerate(scores[: min(_LEADERS, len(scores) - 1)], 1):
            own = self._behind(scores[place:], leader[None], typical)
            # Without a verdict against the best, only a clear one against another counts.
            own[np.isnan(least[place:]) & (own > 0.025) & (place > 1)] = np.nan
            least[place:] = np.fmin(least[place:], own)
        return least

    def _behind(self, scores: Floats, leader: Floats, typical: Noise) -> Floats:
        from scipy.special import stdtr

        gaps, own, df, runs = self._gaps(scores, leader)
        is_tie, is_steady = np.abs(gaps) <= 1e-12, own <= 1e-12
        scale = np.sqrt(np.maximum(runs, 1))
        spreads, df = moderation.blended(own * scale, df, typical)
        t = gaps * scale / np.where(spreads > 1e-12, spreads, np.inf)
        p = stdtr(df, -t)
        if self._were_added:
            two_sided = np.array(list(map(sequential.p_value, t, df, runs)))
            p = np.where(t > 0, two_sided / 2, 1.0)
        # Error counts often coincide, so with no noise to go by, only a sign test is left.
        p = np.where(spreads > 1e-12, p, np.where(gaps > 0, 0.5**runs, 1.0))
        are_copies = _is_constant(scores) & _is_constant(leader)
        is_moot = are_copies | (is_steady & (spreads <= 1e-12) & (p >= 0.025))
        return np.where(runs < 2, np.nan, np.where(is_tie, 1.0, np.where(is_moot, np.nan, p)))

    def _gaps(self, a: Floats, b: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """The mean of a minus b, its standard error and degrees of freedom, and its runs."""
        if self._paired:
            mean, variance, runs = _moments(a - b)
            widths = {
                n: self._replication.standard_error(1.0, n) for n in map(int, np.unique(runs)) if n
            }
            errors = np.sqrt(variance) * np.array([widths.get(int(n), 0.0) for n in runs])
            return mean, errors, np.maximum(runs - 1, 1), runs
        (first, own, n), (second, other, m) = _moments(a), _moments(b)
        runs = np.minimum(n, m)
        errors = np.sqrt(own / np.maximum(n, 1) + other / np.maximum(m, 1))
        return first - second, errors, np.maximum(runs - 1, 1), runs


def _moments(table: Floats) -> tuple[Floats, Floats, Floats]:
    """Each row's mean, variance and count."""
    runs = np.isfinite(table).sum(axis=1).astype(float)
    mean = np.nansum(table, axis=1) / np.maximum(runs, 1)
    squares = np.nansum(np.square(table - mean[:, None]), axis=1)
    return mean, squares / np.maximum(runs - 1, 1), runs


def _is_constant(table: Floats) -> NDArray[np.bool_]:
    return _moments(table)[1] <= 1e-24
