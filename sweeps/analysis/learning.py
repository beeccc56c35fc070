"""How each trial's metric moved from epoch to epoch."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.parameters import Setting, flatten, pick
from depthsweep.sweeps.domain.records import Epoch, Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.domain.summary import mean


@dataclass(frozen=True, kw_only=True)
class Progress:
    trial: int
    state: TrialState
    params: Setting
    """Only those that vary in the sweep."""
    epochs: list[int]
    means: list[float]


@dataclass(frozen=True, kw_only=True)
class Learning:
    metric: str
    trials: list[Progress]
    """The ranked ones first, in order."""


def learning(
    sweep: Sweep, trials: Sequence[Trial], epochs: Sequence[Epoch], metric: str | None = None
) -> Learning:
    """The default metric is the goal, or another when the goal is not measured each epoch."""
    trials = scope.searched(trials)
    goal = scope.objective(sweep)[0]
    known = list(dict.fromkeys(name for epoch in epochs for name in epoch.metrics))
    if metric is None:
        metric = next((name for name in [goal, "train_error", *known] if name in known), goal)
    elif known and metric not in known:
        raise scope.unknown("metric", "per-epoch metric", metric, known)
    means: dict[int, dict[int, float]] = defaultdict(dict)
    for epoch in sorted(epochs, key=lambda epoch: epoch.epoch):
        if values := epoch.metrics.get(metric):
            means[epoch.trial][epoch.epoch] = mean(values)
    names = scope.differing(trials)
    ordered = {trial.number: trial for trial in [*scope.best_first(sweep, trials), *trials]}
    lines = [
        Progress(
            trial=number,
            state=trial.state,
            params=pick(flatten(trial.params), names),
            epochs=list(means[number]),
            means=list(means[number].values()),
        )
        for number, trial in ordered.items()
        if number in means
    ]
    return Learning(metric=metric, trials=lines)
