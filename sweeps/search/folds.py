"""Under `folds`, which trial is not worth its other folds."""

from collections.abc import Sequence
from itertools import takewhile

from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.records import Replicate, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.domain.summary import mean, summarize

_LEAST_FOLDS, _DEVIATIONS = 2, 2.0


def why_hopeless(objective: Objective, folds: Sequence[Replicate], leader: Trial) -> str | None:
    """It is behind the leader on each fold so far, by far more than the leader's folds differ."""
    metric, theirs = objective.metric, leader.metrics[objective.metric]
    done = takewhile(lambda one: one.state is TrialState.COMPLETE, folds)
    gaps = [objective.oriented(r.metrics[metric] - v) for r, v in zip(done, theirs, strict=False)]
    if not _LEAST_FOLDS <= len(gaps) < len(folds) or min(gaps) <= 0:
        return None
    noise = max(summarize(own).sd or 0.0 for own in (theirs, gaps))
    if mean(gaps) <= _DEVIATIONS * noise:
        return None
    return (
        f"Stopped after {len(gaps)} of {len(folds)} folds: {metric} was behind trial "
        f"{leader.number}'s on each, by {mean(gaps):.3g} on average"
    )
