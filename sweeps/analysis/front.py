"""What a better result costs, in training time or in model size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.parameters import is_number
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.summary import Interval, summarize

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
    """`seconds` of training per replicate, or `model_size` in weights."""
    metric: str
    ranked_by: str
    points: list[Tradeoff]
    """Every complete trial whose cost is known, cheapest first."""


def front(
    sweep: Sweep, trials: Sequence[Trial], cost: str = "seconds", metric: str | None = None
) -> Front:
    """The goal always picks the front; `metric`, by default the goal too, is what is shown."""
    if cost not in COSTS:
        raise scope.unknown("x", "cost", cost, COSTS)
    trials = scope.searched(trials)
    goal = scope.objective(sweep)[0]
    ranks = {trial.number: rank for rank, trial in enumerate(scope.best_first(sweep, trials))}
    metric = scope.choose_metric(sweep, trials, metric or (goal if ranks else None))
    priced = [
        (price, ranks.get(trial.number, math.inf), trial)
        for trial in trials
        if scope.final_values(trial, metric) and (price := _cost(trial, cost))
    ]
    points, record = [], math.inf
    for price, rank, trial in sorted(priced, key=lambda entry: entry[:2]):
        summary = summarize(trial.metrics[metric])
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


def _cost(trial: Trial, cost: str) -> float | None:
    value = (
        trial.seconds / max(1, len(trial.seeds)) if cost == "seconds" else trial.details.get(cost)
    )
    return value if value is not None and is_number(value) and 0 < value < math.inf else None
