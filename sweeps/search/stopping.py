"""Early stopping on the replicates' mean: asynchronous successive halving, or the median rule."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from statistics import median

from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.records import Epoch, Trial
from depthsweep.sweeps.domain.versus import search_of
from depthsweep.sweeps.search.protocols import Stopper
from depthsweep.sweeps.spec.model import EarlyTerminate, Spec
from depthsweep.trainers.interface import Metrics

_PEERS_FOR_MEDIAN = 3
_SHARES = {2.0: "half", 3.0: "third", 4.0: "quarter"}


def make_stopper(spec: Spec, epochs: Iterable[Epoch]) -> Stopper | None:
    """None unless the spec asks for one. `epochs` are those that have been judged."""
    if (rule := spec.early_terminate) is None:
        return None
    kind = SuccessiveHalving if rule.type == "hyperband" else MedianRule
    return kind(rule, spec.metric.objective, epochs, best_so_far=spec.metric.summary == "best")


class Stoppers:
    """One for each search, so that under `versus` a trial is judged only against its own."""

    def __init__(self, spec: Spec, trials: Iterable[Trial], epochs: Iterable[Epoch]) -> None:
        searches = {trial.number: search_of(trial.draw) for trial in trials}
        judged = defaultdict(list)
        for epoch in epochs:
            judged[searches[epoch.trial]].append(epoch)
        self._of_search = cache(lambda search: make_stopper(spec, judged.pop(search, ())))

    def of(self, trial: Trial) -> Stopper | None:
        return self._of_search(search_of(trial.draw)) if trial.confirms is None else None


class _AgainstOthers(ABC):
    """Judges each epoch against the other trials that have reached it."""

    def __init__(
        self,
        rule: EarlyTerminate,
        objective: Objective,
        epochs: Iterable[Epoch],
        best_so_far: bool = False,
    ) -> None:
        self._rule, self._objective, self._best_so_far = rule, objective, best_so_far
        self._rungs = set(rule.rungs())
        self._best: dict[int, dict[int, float]] = defaultdict(dict)
        """The best score so far, by trial, then epoch."""
        self._scores: dict[int, dict[int, float]] = defaultdict(dict)
        """By epoch, then trial."""
        for epoch in epochs:
            self._record(epoch.trial, epoch.epoch, epoch.metrics)

    def judge(
        self, trial: int, epoch: int, metrics: Metrics, total_epochs: int | None
    ) -> str | None:
        if not self._record(trial, epoch, metrics) or epoch >= (total_epochs or math.inf):
            return None
        why = self._why_behind(trial, epoch)
        return why and f"Stopped at epoch {epoch}: {why}"

    def _record(self, trial: int, epoch: int, metrics: Metrics) -> bool:
        if (score := self._objective.score(metrics)) is not None:
            own = self._best[trial]
            before = next((own[e] for e in range(epoch - 1, 0, -1) if e in own), score)
            own[epoch] = min(score, before)
            self._scores[epoch][trial] = own[epoch] if self._best_so_far else score
        return score is not None

    def _show(self, score: float) -> str:
        return f"{self._objective.oriented(score):.5g}"

    @abstractmethod
    def _why_behind(self, trial: int, epoch: int) -> str | None: ...


class SuccessiveHalving(_AgainstOthers):
    def _why_behind(self, trial: int, epoch: int) -> str | None:
        if epoch not in self._rungs:
            return None
        eta, (metric, goal) = self._rule.eta, self._objective
        score, scores = self._scores[epoch][trial], sorted(self._scores[epoch].values())
        if score <= (last_kept := scores[math.ceil(len(scores) / eta) - 1]):
            return None
        return (
            f"{metric} {self._show(score)} was not in the best {_SHARES.get(eta, f'{1 / eta:.0%}')}"
            f" ({self._show(last_kept)} or {'higher' if goal == 'maximize' else 'lower'})"
        )


class MedianRule(_AgainstOthers):
    def _why_behind(self, trial: int, epoch: int) -> str | None:
        others = [score for other, score in self._scores[epoch].items() if other != trial]
        applies = (self._rule.min_iter or 1) <= epoch < (self._rule.max_iter or math.inf)
        if not applies or len(others) < _PEERS_FOR_MEDIAN:
            return None
        best = self._best[trial][epoch]
        if best <= (middle := median(others)):
            return None
        return (
            f"its best {self._objective.metric} so far, {self._show(best)}, was worse than the "
            f"median of {len(others)} other trials ({self._show(middle)})"
        )
