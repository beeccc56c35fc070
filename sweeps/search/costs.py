"""How a trial's time depends on its parameters."""

from collections.abc import Sequence

import numpy as np

from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.search.evidence import Outcome
from depthsweep.sweeps.search.gaussian_process import Array

_RIDGE, _LEAST_SPARE_TRIALS = 0.05, 3


def cost_slopes(features: Array, outcomes: Sequence[Outcome]) -> Array:
    """For each feature, its slope in the logarithm of a whole trial's time.

    They shrink to 0 as far as chance would explain them, so that noisy timings steer nothing.
    """
    ended = (TrialState.COMPLETE, TrialState.PRUNED)
    timed = [k for k, one in enumerate(outcomes) if one.seconds and one.state in ended]
    slopes: Array = np.zeros(features.shape[1])
    spare = len(timed) - len(slopes) - 3
    if spare < _LEAST_SPARE_TRIALS:
        return slopes
    x, y = features[timed], np.log([outcomes[k].seconds or 1.0 for k in timed])
    # What a trial saved by being stopped is not its parameters' doing.
    steps = np.array([outcomes[k].step if outcomes[k].state is ended[1] else 0 for k in timed])
    progress = np.column_stack([np.ones(len(y)), steps > 0, np.log(steps.clip(1))])
    both = np.column_stack([x, y])
    both -= progress @ np.linalg.lstsq(progress, both)[0]
    x, y = both[:, :-1], both[:, -1]
    slopes = np.asarray(np.linalg.solve(x.T @ x + _RIDGE * np.eye(len(slopes)), x.T @ y), float)
    unexplained = float(((y - x @ slopes) ** 2).sum())
    explained, by_chance = float(y @ y) - unexplained, unexplained * len(slopes) / spare
    return np.asarray(slopes * max(0.0, 1 - 2 * by_chance / max(explained, 1e-9)))
