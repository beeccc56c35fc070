"""The test of one variant against the baseline, which stays valid while seeds are added.

It is a group-sequential paired t test. The results are looked at a few times, and the chance of a
wrong verdict is divided among those looks beforehand.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import count, takewhile
from statistics import fmean
from typing import Literal, NamedTuple

from depthsweep.sweeps.domain import sequential
from depthsweep.sweeps.domain.summary import ALPHA, standard_error, summarize

Verdict = Literal["better", "worse", "equal", "undecided"]

FEWEST_PAIRS = 5
"""Where runs fall into two clusters, fewer pairs often agree by chance, and fool a t test."""
_COINCIDENCES_TO_TRUST = 10
MAIN_LOOK, _MAIN_WEIGHT = 10, 30
_SHARE_TO_REFUSE_EARLY = 0.75
_HIDDEN_SKEW = 3
"""A sample that has missed its long tail shows only about a third of its skew."""
_ROUNDING = 1e-12


class Look(NamedTuple):
    """The chance that one look may give each verdict wrongly. With 0, it cannot give that one."""

    better: float
    worse: float
    equal: float
    any_time: bool = False
    """Whether those chances cover every look that anyone could take, as in a race."""
    allows_for_hidden_skew: bool = False
    """It costs power, so it is for tests that can make up for that with more seeds."""


class Judgement(NamedTuple):
    verdict: Verdict
    gap: float
    """The variant's mean score minus the baseline's. Lower is better."""
    half_width: float | None
    """Of the interval around the gap that the verdict goes by."""
    error: float | None = None
    """The gap's standard error. None if nothing varies between the seeds."""


def seed_counts(least: int, most: int) -> list[int]:
    """The numbers of seeds at the looks: 3, 5, 7, 10, 14, 20, 28, 40 and so on."""
    usual = (first * 2**doubling for doubling in count() for first in (5, 7))
    return sorted({least, most, *(n for n in takewhile(most.__gt__, usual) if n > least)})


def plan_looks(runs: Sequence[int], variants: int, false_win_rate: float | None) -> list[Look]:
    """`runs` are a side's at each look. `variants` is how many are compared with the baseline.

    A variant with a `false_win_rate` is a change to keep or to revert. Most of that small rate goes
    to the look at ten runs, and most of the chance to call it worse to the look at three.
    """
    each_way = ALPHA / 2 / variants
    weights = [float(n >= FEWEST_PAIRS or n == runs[-1]) for n in runs]
    even = _divided(each_way, weights)
    if false_win_rate is None:
        return [Look(one, one, one, allows_for_hidden_skew=len(runs) > 1) for one in even]
    favoured = [_MAIN_WEIGHT if n == MAIN_LOOK else w for n, w in zip(runs, weights, strict=True)]
    false_loss_rate = max(each_way, 2 * each_way - false_win_rate)
    worse = _divided(false_loss_rate * (1 - _SHARE_TO_REFUSE_EARLY), weights)
    first = next((index for index, n in enumerate(runs) if n >= 3), -1)
    worse[first] += false_loss_rate * _SHARE_TO_REFUSE_EARLY
    return list(map(Look, _divided(false_win_rate, favoured), worse, even))


def unplanned_look(variants: int, false_win_rate: float | None) -> Look:
    """For seeds that were added by some other rule than this test's own."""
    return plan_looks([FEWEST_PAIRS], variants, false_win_rate)[0]._replace(any_time=True)


def _divided(total: float, weights: Sequence[float]) -> list[float]:
    return [total * weight / sum(weights) for weight in weights]


def judge(
    baseline: Sequence[float],
    variant: Sequence[float],
    look: Look,
    margin: float,
    *,
    margin_was_set: bool = False,
    folds: int | None = None,
) -> Judgement:
    """Of paired scores. A real gap that is within the margin is `equal` only if that was set."""
    gaps = summarize([own - base for base, own in zip(baseline, variant, strict=True)])
    rounding = _ROUNDING * max(map(abs, [*baseline, *variant]))
    gap, n = 0.0 if abs(gaps.mean) <= rounding else gaps.mean, gaps.n
    spread = unpaired_spread = math.hypot(
        summarize(baseline).sd or 0.0, summarize(variant).sd or 0.0
    )
    if spread <= rounding:  # Copies of one run are no evidence.
        return Judgement("undecided", gap, None)
    if (gaps.sd or 0.0) > rounding:
        spread = gaps.sd or 0.0
    elif n >= _COINCIDENCES_TO_TRUST or len(set(baseline)) == n > 2:
        spread = 0.0  # Otherwise they may be counts that coincide, and are judged as if unpaired.
    error = standard_error(spread, n, folds)
    if not error and not gap:
        return Judgement("equal", 0.0, 0.0, 0.0)

    skew, towards_zero = 0.0, 1 if gap < 0 else -1
    if error and n > MAIN_LOOK:  # Fewer pairs say next to nothing about it.
        skew = max(0.0, towards_zero * _third_moment(gaps.values, spread))
    if look.allows_for_hidden_skew:  # The skew of two sides that are alike cancels out.
        unequal = _third_moment(variant, unpaired_spread) - _third_moment(baseline, unpaired_spread)
        skew = max(skew, towards_zero * _HIDDEN_SKEW * unequal)

    def half_width(chance: float) -> float:
        critical = critical_t(chance, n, look.any_time)
        if not math.isfinite(critical):
            return math.inf
        # The Cornish-Fisher term: a sample that has missed its long tail looks too far from zero.
        return error * (critical + skew * (2 * critical**2 + 1) / (6 * math.sqrt(n)))

    to_differ, to_equal = half_width(look.better if gap < 0 else look.worse), half_width(look.equal)
    differs, is_equal = abs(gap) > to_differ, abs(gap) + to_equal <= margin
    if is_equal and (margin_was_set or not differs):
        return Judgement("equal", gap, to_equal, error)
    if differs:
        return Judgement("better" if gap < 0 else "worse", gap, to_differ, error)
    return Judgement("undecided", gap, to_differ if math.isfinite(to_differ) else None, error)


def _third_moment(values: Sequence[float], unit: float) -> float:
    centre = fmean(values)
    return fmean(((value - centre) / unit) ** 3 for value in values)


@lru_cache(maxsize=4096)
def critical_t(chance: float, n: int, any_time: bool) -> float:
    """The t that noise exceeds with this chance, in one direction."""
    from scipy.special import stdtrit  # Slow to import.

    if not chance:
        return math.inf
    return (
        sequential.critical_t(2 * chance, n - 1, n) if any_time else -stdtrit(n - 1, chance).item()
    )
