"""Whether an adaptive search has levelled off, and how much more it could gain."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from depthsweep.sweeps.analysis import scope, validity
from depthsweep.sweeps.analysis.sentences import amount
from depthsweep.sweeps.domain.amendments import changed_parameters
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import SweepState
from depthsweep.sweeps.spec.model import ADAPTIVE, spec_of

_LEAST_TRIALS, _LEAST_COMPLETE = 20, 6
_LITTLE, _MUCH = 0.1, 0.25
"""Gains, as shares of the distance from the best result to a poor one."""


@dataclass(frozen=True, kw_only=True)
class Headroom:
    trials: int
    has_levelled_off: bool
    recent_trials: int
    recent_gain: float
    most_gain: float
    """As many trials again gain less than this, 9 times in 10."""


def headroom(sweep: Sweep, trials: Sequence[Trial]) -> Headroom | None:
    """None unless the search's second half gained little, or its last quarter gained much."""
    spec, searched = spec_of(sweep), sorted(scope.searched(trials), key=lambda trial: trial.number)
    if spec.search_method not in ADAPTIVE or spec.objective.others:
        return None
    count, flawed = len(searched), validity.flaws(sweep, searched)
    if count < max(_LEAST_TRIALS, spec.run_cap or 0) or changed_parameters(sweep.amendments):
        return None
    keys = (None if t.number in flawed else spec.objective.rank_key(t) for t in searched)
    scores = np.array([key[0] if key else np.inf for key in keys])
    gaps, best_so_far = scores[np.isfinite(scores)], np.minimum.accumulate(scores)
    if len(gaps) < _LEAST_COMPLETE or np.isinf(best_so_far[count // 2 - 1]):
        return None
    typical, poor = np.quantile(gaps - gaps.min(), [0.5, 0.9]).tolist()
    of_half, of_quarter = (float(best_so_far[-1 - count // k] - best_so_far[-1]) for k in (2, 4))
    has_levelled_off = of_half <= _LITTLE * poor
    if not poor or not (has_levelled_off or of_quarter > _MUCH * poor):
        return None
    return Headroom(
        trials=count,
        has_levelled_off=has_levelled_off,
        recent_trials=count // (2 if has_levelled_off else 4),
        recent_gain=of_half if has_levelled_off else of_quarter,
        most_gain=max(typical, poor / 3, 2 * of_half),
    )


def of_search(sweep: Sweep, trials: Sequence[Trial]) -> Iterator[str]:
    if sweep.state is not SweepState.FINISHED or not (found := headroom(sweep, trials)):
        return
    metric = scope.objective(sweep).metric
    most = amount(sweep, metric, found.most_gain)
    outlook = f"{found.trials} more trials would probably gain less than {most}"
    if found.has_levelled_off:
        yield f"The search has levelled off: {outlook}."
    else:
        gain = amount(sweep, metric, found.recent_gain)
        recent = f"its last {found.recent_trials} trials gained {gain}"
        yield f"The search has not levelled off: {recent}, and {outlook}."
