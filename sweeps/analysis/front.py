"""What a better result costs, in training time or in model size."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.parameters import is_number
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.domain.summary import Interval
from depthsweep.sweeps.spec.metric_names import implied_goal
from depthsweep.sweeps.spec.model import spec_of

COSTS = ("seconds", "model_size")


@dataclass(frozen=True, kw_only=True)
class Tradeoff:
    trial: int
    cost: float
    mean: float
    ci95: Interval | None
    n: int
    on_front: bool
    """No other trial is both as cheap and better by the sweep's goal."""


@dataclass(frozen=True, kw_only=True)
class Front:
    cost: str
    """`seconds` of training per replicate, `model_size` in weights, or any metric."""
    metric: str
    ranked_by: str
    points: list[Tradeoff]
    """Every complete trial whose cost is known, cheapest first."""


def front(
    sweep: Sweep, trials: Sequence[Trial], cost: str = "seconds", metric: str | None = None
) -> Front:
    """The goal always picks the front; `metric`, by default the goal too, is what is shown."""
    trials = scope.searched(trials)
    complete = [trial for trial in trials if trial.state is TrialState.COMPLETE]
    known = {"seconds", *(name for trial in complete for name in trial.metrics)}
    is_script = spec_of(sweep).is_script
    if not is_script or any("model_size" in trial.details for trial in complete):
        known.add("model_size")
    if cost not in known and (complete or not is_script):
        raise scope.unknown("x", "cost", cost, known)
    sign = -1 if (scope.direction(sweep, cost) or implied_goal(cost)) == "maximize" else 1
    goal = scope.objective(sweep)[0]
    ranks = {trial.number: rank for rank, trial in enumerate(scope.best_first(sweep, trials))}
    metric = scope.choose_metric(sweep, trials, metric or (goal if ranks else None))
    by_number = {trial.number: trial for trial in trials}
    priced = [
        (price, ranks.get(trial.number, math.inf), trial)
        for trial in trials
        if scope.final_values(trial, metric)
        and (price := _cost(trial, cost, by_number)) is not None
    ]
    points, record = [], math.inf
    for price, rank, trial in sorted(priced, key=lambda entry: (sign * entry[0], entry[1])):
        summary = trial.summary(metric)
        points.append(
            Tradeoff(
                trial=trial.number,
                cost=price,
                mean=summary.mean,
                ci95=summary.ci95,
                n=summary.n,
                on_front=rank < record,
            )
        )
        record = min(record, rank)
    return Front(cost=cost, metric=metric, ranked_by=goal, points=points)


def _cost(trial: Trial, cost: str, by_number: Mapping[int, Trial]) -> float | None:
    if cost != "seconds" and trial.metrics.get(cost):
        return fmean(trial.metrics[cost])
    value = _seconds(trial, by_number) if cost == "seconds" else trial.details.get(cost)
    return value if value is not None and is_number(value) and 0 < value < math.inf else None


def _seconds(trial: Trial, by_number: Mapping[int, Trial]) -> float:
    """Per replicate. A fork also cost the epochs that it took over from its ancestors."""
    seconds = trial.seconds / max(1, len(trial.seeds))
    while trial.forked_at and trial.parent is not None and trial.parent in by_number:
        until, trial = trial.forked_at, by_number[trial.parent]
        share = (until - trial.forked_at) / max(1, trial.epochs_done - trial.forked_at)
        seconds += share * trial.seconds / max(1, len(trial.seeds))
    return seconds
