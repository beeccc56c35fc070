"""Early stopping on the replicates' mean: successive halving, the median rule, or our own."""

import math
import random
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from statistics import median

from depthsweep.sweeps.domain.records import Epoch, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.domain.versus import search_of
from depthsweep.sweeps.search.protocols import Stopper
from depthsweep.sweeps.spec.methods import least_kept
from depthsweep.sweeps.spec.model import Spec
from depthsweep.trainers.interface import Metrics

_PEERS_FOR_MEDIAN = 3
_FULL_TRUST = 0.4
"""From this correlation on, `auto` stops as many as it ever does."""
_GUESS, _GUESS_WEIGHT = 0.5, 2
_LEAST_TO_CORRELATE = 3
_CONTROL_EPOCHS = 0.5
"""What `auto` spends on controls, for each trial."""
_SHARES = {2.0: "half", 3.0: "third", 4.0: "quarter", 5.0: "fifth"}


def make_stopper(spec: Spec, epochs: Iterable[Epoch]) -> Stopper | None:
    """None unless the spec asks for one. `epochs` are those that have been judged."""
    if (rule := spec.stopping) is None:
        return None
    kinds: dict[str, Callable[..., Stopper]]
    kinds = {"hyperband": SuccessiveHalving, "median": MedianRule, "auto": AsFarAsItPredicts}
    return kinds[rule.type](spec, epochs)


class Stoppers:
    """One for each search, so that under `versus` a trial is judged only against its own."""

    def __init__(self, spec: Spec, trials: Sequence[Trial], epochs: Iterable[Epoch]) -> None:
        searches = {trial.number: search_of(trial.draw) for trial in trials}
        judged = defaultdict(list)
        for epoch in epochs:
            judged[searches[epoch.trial]].append(epoch)
        self._of_search = cache(lambda search: make_stopper(spec, judged.pop(search, ())))
        for trial in trials:
            self.observe(trial)

    def observe(self, trial: Trial) -> None:
        if stopper := self.of(trial):
            stopper.observe(trial)

    def of(self, trial: Trial) -> Stopper | None:
        return self._of_search(search_of(trial.draw)) if trial.confirms is None else None


class _AgainstOthers(ABC):
    """Judges each epoch against the other trials that have reached it."""

    def __init__(self, spec: Spec, epochs: Iterable[Epoch]) -> None:
        assert spec.stopping
        self._spec, self._rule, self._objective = spec, spec.stopping, spec.objective
        self._rungs, self._best_so_far = set(self._rule.rungs()), spec.metric.summary == "best"
        self._best: dict[int, dict[int, float]] = defaultdict(dict)
        """The best score so far, by trial, then epoch."""
        self._scores: dict[int, dict[int, float]] = defaultdict(dict)
        """By epoch, then trial."""
        self._feasible: set[int] = set()
        self._longest = 0
        """Of the complete trials, which stands in for a script's unknown length."""
        for epoch in epochs:
            self._record(epoch.trial, epoch.epoch, epoch.metrics)

    def judge(
        self, trial: int, epoch: int, metrics: Metrics, total_epochs: int | None
    ) -> str | None:
        if not self._record(trial, epoch, metrics) or epoch >= (total_epochs or math.inf):
            return None
        why = self._why_behind(trial, epoch, total_epochs)
        return why and f"Stopped at epoch {epoch}: {why}"

    def observe(self, trial: Trial) -> None:
        if trial.state is TrialState.COMPLETE:
            self._longest = max(self._longest, trial.epochs_done)
        has_result = trial.state in (TrialState.COMPLETE, TrialState.PRUNED)
        if has_result and not self._objective.broken_by(trial):
            self._feasible.add(trial.number)
        else:
            self._feasible.discard(trial.number)

    def _field(self, trial: int, epoch: int) -> dict[int, float]:
        """Its score and its rivals'. A model that is too large must not push out one that fits."""
        scores = self._scores[epoch]
        if not self._objective.constraints:
            return scores
        return {n: score for n, score in scores.items() if n == trial or n in self._feasible}

    def _record(self, trial: int, epoch: int, metrics: Metrics) -> bool:
        if (score := self._objective.score(metrics)) is not None:
            own = self._best[trial]
            before = next((own[e] for e in range(epoch - 1, 0, -1) if e in own), score)
            own[epoch] = min(score, before)
            self._scores[epoch][trial] = own[epoch] if self._best_so_far else score
        return score is not None

    def _show(self, score: float) -> str:
        return f"{self._objective.oriented(score):.5g}"

    def _why_outside(self, trial: int, epoch: int, share: float, least: int = 1) -> str | None:
        metric, goal, *_ = self._objective
        score, scores = self._scores[epoch][trial], sorted(self._field(trial, epoch).values())
        kept = math.ceil(len(scores) * share - 1e-9)
        if score <= (last_kept := scores[: max(kept, least)][-1]):
            return None
        words = _SHARES.get(round(1 / share, 6), f"{share:.0%}")
        words = words if kept >= least else str(least)
        return (
            f"{metric} {self._show(score)} was not in the best {words}"
            f" ({self._show(last_kept)} or {'higher' if goal == 'maximize' else 'lower'})"
        )

    @abstractmethod
    def _why_behind(self, trial: int, epoch: int, total: int | None) -> str | None: ...


class SuccessiveHalving(_AgainstOthers):
    def _why_behind(self, trial: int, epoch: int, total: int | None) -> str | None:
        if epoch not in self._rungs:
            return None
        return self._why_outside(trial, epoch, share=self._rule.share)


class MedianRule(_AgainstOthers):
    def _why_behind(self, trial: int, epoch: int, total: int | None) -> str | None:
        others = [score for other, score in self._field(trial, epoch).items() if other != trial]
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


class AsFarAsItPredicts(_AgainstOthers):
    """Successive halving that keeps the more trials, the less this epoch has predicted the last."""

    def _why_behind(self, trial: int, epoch: int, total: int | None) -> str | None:
        last = total or self._longest
        # With several workers, the first to reach a rung has no rivals yet. So it is asked again.
        rung = max((rung for rung in self._rungs if rung <= epoch < 2 * rung), default=None)
        end = min(last, self._rule.max_iter or last)
        if rung is None or epoch >= end or trial not in self._scores[rung]:
            return None
        if self._is_control(trial, last):
            return None
        trust = min(max(self._correlation(rung, last) / _FULL_TRUST, 0.0), 1.0)
        share = 1 - trust * (1 - self._rule.share)
        why = self._why_outside(trial, rung, share, least_kept(self._spec))
        if why and rung < epoch:
            return None if self._leads(trial, epoch, rung) else f"at epoch {rung}, {why}"
        return why

    def _leads(self, trial: int, epoch: int, rung: int) -> bool:
        """Whether it is now better than its rivals at that rung have ever been."""
        rivals = self._field(trial, rung).keys() - {trial}
        return all(self._scores[epoch][trial] < min(self._best[n].values()) for n in rivals)

    def _is_control(self, trial: int, last: int) -> bool:
        """A few run to the end by lot. The survivors alone cannot show what stopping loses."""
        lot = random.Random(f"{self._spec.seed} {trial}").random()
        return len(self._scores[last]) >= _LEAST_TO_CORRELATE and lot < _CONTROL_EPOCHS / last

    def _correlation(self, epoch: int, last: int) -> float:
        """Of the ranks at the two epochs, drawn towards a guess while few trials have ended."""
        import numpy as np
        from scipy.stats import rankdata

        now, final = self._scores[epoch], self._scores[last]
        ended = np.array([number in final for number in now])
        x = rankdata(list(now.values()))
        y = rankdata([final[number] for number in now if number in final])
        if len(y) < _LEAST_TO_CORRELATE or not (x[ended].std() and y.std()):
            return _GUESS
        # The survivors are alike, which hides part of it (Thorndike's correction).
        r, widening = np.corrcoef(x[ended], y)[0, 1], x.std() / x[ended].std()
        r *= widening / math.sqrt(max(1e-9, 1 - r * r + (r * widening) ** 2))
        weight = (len(y) - 2) / widening**2
        return float((weight * r + _GUESS_WEIGHT * _GUESS) / (weight + _GUESS_WEIGHT))
