"""Under several goals, each trial's scores on those after the first, as it trains."""

from bisect import bisect_left, bisect_right
from collections import defaultdict

from depthsweep.sweeps.domain.constraints import MODEL_SIZE, measure
from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.records import Trial
from depthsweep.trainers.interface import Metrics


class OtherGoal:
    """Lower scores are better. A value that is reported only once holds from then on."""

    def __init__(self, name: str, goal: str) -> None:
        self._objective = Objective(name, goal)
        self._positions: dict[int, list[float]] = defaultdict(list)
        self._scores: dict[int, list[float]] = defaultdict(list)
        self._sizes: dict[int, float] = {}

    def record(self, trial: int, position: float, metrics: Metrics) -> None:
        positions, scores = self._positions[trial], self._scores[trial]
        kept = bisect_left(positions, position)
        del positions[kept:], scores[kept:]
        if (score := self._objective.score(metrics)) is not None:
            positions.append(position)
            scores.append(score)

    def observe(self, trial: Trial) -> None:
        is_detail = self._objective.metric == MODEL_SIZE and MODEL_SIZE not in trial.metrics
        if is_detail and (size := measure(trial, MODEL_SIZE)) is not None:
            self._sizes[trial.number] = self._objective.oriented(size)

    def at(self, trial: int, position: float) -> float | None:
        reported = bisect_right(self._positions[trial], position)
        return self._scores[trial][reported - 1] if reported else self._sizes.get(trial)
