"""From a difference and its standard error to a p-value and an interval."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from depthsweep.sweeps.domain import sequential
from depthsweep.sweeps.domain.amendments import Amendment
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.summary import ALPHA as ALPHA
from depthsweep.sweeps.domain.summary import Interval


class Tested(NamedTuple):
    p_value: float
    ci95: Interval | None
    """None where the seeds are too few for an interval that allows for repeated looks."""


def seeds_were_added(trials: Iterable[Trial]) -> bool:
    """Whoever added them had seen the results so far, so a test for a fixed number is wrong."""
    return any(len(trial.seeds) > trial.first_seeds for trial in trials)


def was_tested_before(trials: Iterable[Trial], amendments: Iterable[Amendment]) -> bool:
    """Whether seeds were added after a test. With only one seed before them, there was none."""
    seeds_before = [change.old for change in amendments if change.key == "seeds"]
    return seeds_were_added(trials) and seeds_before != [1]


def t_test(
    difference: float, error: float, df: float, *, comparisons: float = 1, looks_at: int = 0
) -> Tested:
    """Corrected (Bonferroni) for `comparisons`. With `looks_at` seeds, for repeated looks too."""
    from scipy.special import stdtr, stdtrit  # Slow to import.

    t, level = abs(difference) / error, ALPHA / comparisons
    if looks_at:
        p, critical = (
            sequential.p_value(t, df, looks_at),
            sequential.critical_t(level, df, looks_at),
        )
    else:
        p, critical = float(2 * stdtr(df, -t)), float(stdtrit(df, 1 - level / 2))
    half = critical * error
    interval = (difference - half, difference + half) if math.isfinite(half) else None
    return Tested(min(1.0, p * comparisons), interval)


def verdict(difference: float, p_value: float | None, goal: str | None) -> str:
    """Of a minus b. `goal` says which way is better, if either."""
    if p_value is None:
        return "cannot judge"
    if p_value >= ALPHA:
        return "cannot tell apart"
    if goal is None:
        return f"a is {'lower' if difference < 0 else 'higher'}"
    return f"{'a' if (difference < 0) == (goal == 'minimize') else 'b'} is better"


def welch(parts: Iterable[tuple[float, float]]) -> tuple[float, float]:
    """The standard error of a sum and its degrees of freedom, from those of its parts."""
    parts = [part for part in parts if part[0]]
    error = math.hypot(*(own for own, _ in parts))
    return error, 1 / sum((own / error) ** 4 / df for own, df in parts) if parts else 1.0


def seeds_to_settle(effect: float, comparisons: float, least: int, most: int) -> int | None:
    """Seeds in all, if added, for an 80% chance to show a gap of `effect` standard deviations."""
    for n in range(least, most + 1):
        if effect * math.sqrt(n) >= sequential.critical_t(ALPHA / comparisons, n - 1, n) + 0.84:
            return n
    return None
