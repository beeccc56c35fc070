"""Under `folds`, which trial is not worth its other folds."""

from collections.abc import Sequence
from itertools import takewhile

from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.records import Replicate, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.domain.summary import mean, summarize
from depthsweep.sweeps.search.protocols import Stopper
from depthsweep.trainers.interface import Metrics

_LEAST_FOLDS, _DEVIATIONS = 2, 2.0


class FoldStopper:
    """A `Stopper` that ends a hopeless trial after its first folds. Epochs go to `by_epoch`."""

    def __init__(self, objective: Objective, by_epoch: Stopper | None) -> None:
        self._objective, self._by_epoch = objective, by_epoch
        self._leader: Trial | None = None

    def judge(
        self, trial: int, epoch: int, metrics: Metrics, total_epochs: int | None
    ) -> str | None:
        return self._by_epoch.judge(trial, epoch, metrics, total_epochs) if self._by_epoch else None

    def judge_replicates(self, replicates: Sequence[Replicate]) -> str | None:
        return _why_hopeless(self._objective, replicates, self._leader) if self._leader else None

    def observe(self, trial: Trial) -> None:
        rivals = [self._leader, trial] if self._leader else [trial]
        self._leader = next(iter(self._objective.best_first(rivals)), None)
        if self._by_epoch:
            self._by_epoch.observe(trial)


def _why_hopeless(objective: Objective, folds: Sequence[Replicate], leader: Trial) -> str | None:
    """It is behind the leader on each fold so far, by far more than the leader's folds differ."""
    metric, theirs = objective.metric, leader.metrics[objective.metric]
    done = takewhile(lambda fold: fold.state is TrialState.COMPLETE, folds)
    gaps = [objective.oriented(r.metrics[metric] - v) for r, v in zip(done, theirs, strict=False)]
    if not _LEAST_FOLDS <= len(gaps) < len(folds) or min(gaps) <= 0:
        return None
    noise = max(summarize(values).sd or 0.0 for values in (theirs, gaps))
    if mean(gaps) <= _DEVIATIONS * noise:
        return None
    return (
        f"Stopped after {len(gaps)} of {len(folds)} folds: {metric} was behind trial "
        f"{leader.number}'s on each, by {mean(gaps):.3g} on average"
    )
