"""Under `folds`, which trial is not worth its other folds."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from depthsweep.sweeps.domain.constraints import MODEL_SIZE, measure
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
        self._leaders: list[Trial] = []
        """The best trial, or under several goals the Pareto front."""
        self._sizes: dict[int, float | None] = {}

    def judge(
        self, trial: int, epoch: int, metrics: Metrics, total_epochs: int | None
    ) -> str | None:
        return self._by_epoch.judge(trial, epoch, metrics, total_epochs) if self._by_epoch else None

    def judge_replicates(self, replicates: Sequence[Replicate]) -> str | None:
        rivals = (leader for leader in self._leaders if self._is_rival(leader, replicates))
        reasons = (_why_hopeless(self._objective, replicates, rival) for rival in rivals)
        return next(filter(None, reasons), None)

    def observe(self, trial: Trial) -> None:
        objective = self._objective
        field = [*(leader for leader in self._leaders if leader.number != trial.number), trial]
        self._leaders = (
            objective.front(field) if objective.others else objective.best_first(field)[:1]
        )
        self._sizes[trial.number] = measure(trial, MODEL_SIZE)
        if self._by_epoch:
            self._by_epoch.observe(trial)

    def _is_rival(self, leader: Trial, folds: Sequence[Replicate]) -> bool:
        """Whether the leader is known to be no worse on every other goal, in each fold so far."""
        for name, goal in self._objective.others:
            oriented = Objective(name, goal).oriented
            theirs: Sequence[float | None]
            theirs = leader.metrics.get(name) or [measure(leader, name) for _ in folds]
            for fold, other in zip(_complete(folds), theirs, strict=False):
                size = self._sizes.get(fold.trial) if name == MODEL_SIZE else None
                own = fold.metrics.get(name, size)
                if own is None or other is None or oriented(own) < oriented(other):
                    return False
        return True


def _complete(folds: Sequence[Replicate]) -> Iterator[Replicate]:
    return takewhile(lambda fold: fold.state is TrialState.COMPLETE, folds)


def _why_hopeless(objective: Objective, folds: Sequence[Replicate], leader: Trial) -> str | None:
    """It is behind the leader on each fold so far, by far more than the leader's folds differ."""
    metric, theirs = objective.metric, leader.metrics[objective.metric]
    done = _complete(folds)
    gaps = [objective.oriented(r.metrics[metric] - v) for r, v in zip(done, theirs, strict=False)]
    if not _LEAST_FOLDS <= len(gaps) < len(folds) or min(gaps) <= 0:
        return None
    noise = max(summarize(values).sd or 0.0 for values in (theirs, gaps))
    if mean(gaps) <= _DEVIATIONS * noise:
        return None
    others = "".join(f", with no better {name}" for name, _ in objective.others)
    return (
        f"Stopped after {len(gaps)} of {len(folds)} folds: {metric} was behind trial "
        f"{leader.number}'s on each, by {mean(gaps):.3g} on average{others}"
    )
