"""`patience`: whether a search has stopped improving."""

from collections.abc import Iterable
from dataclasses import replace

from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState


class PatienceTracker:
    """Trials count in the order of their numbers, and none from before the number `since`."""

    def __init__(self, objective: Objective, trials: Iterable[Trial], since: int = 0) -> None:
        self._objective, self._since = objective, since
        self._trials: dict[int, Trial] = {}
        self._count: int | None = None
        for trial in trials:
            self.observe(trial)

    def observe(self, trial: Trial) -> None:
        """Seeds that were added later do not count, so that they never open the search again."""
        if not trial.is_rerun and self._objective.standing(trial):
            metrics = {name: values[: trial.first_seeds] for name, values in trial.metrics.items()}
            self._trials[trial.number], self._count = replace(trial, metrics=metrics), None

    def trials_without(self) -> int:
        """How many have ended with a result since the last gain."""
        if self._count is None:
            first = max(self._since, self._last_gain() + 1)
            self._count = sum(number >= first for number in self._trials)
        return self._count

    def _last_gain(self) -> int:
        """A new best, a new point of the front, or while none is feasible, a nearer miss."""
        objective, trials = self._objective, [self._trials[n] for n in sorted(self._trials)]
        if objective.others and (front := objective.front(trials)):
            return max({objective.scores(t): t.number for t in reversed(front)}.values())
        complete = (trial for trial in trials if trial.state is TrialState.COMPLETE)
        best = objective.best_first(trials) or sorted(complete, key=objective.violation)
        return best[0].number if best else -1
