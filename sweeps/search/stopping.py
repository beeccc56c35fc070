"""Early stopping on the replicates' mean: asynchronous successive halving, or the median rule."""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean, median

from depthsweep.sweeps.domain.records import Epoch
from depthsweep.sweeps.spec.model import Spec
from depthsweep.trainers.interface import Metrics

_PEERS_FOR_MEDIAN = 3


class Stopper:
    """Judges each epoch against the other trials that have reached it. Ties go on."""

    def __init__(self, spec: Spec, epochs: Iterable[Epoch]) -> None:
        self._rule, self._metric = spec.early_terminate, spec.metric
        self._rungs = set(self._rule.rungs()) if self._rule else set()
        self._scores: dict[int, dict[int, float]] = defaultdict(dict)
        """By epoch, then trial. Lower is better."""
        for epoch in epochs if self._rule else ():
            self._record(epoch.trial, epoch.epoch, epoch.metrics)

    def judge(
        self, trial: int, epoch: int, metrics: Metrics, total_epochs: int | None
    ) -> str | None:
        """Record an epoch, and say why the trial should stop there; None if it goes on.

        An epoch that comes again, after a crash, replaces its earlier value.
        """
        rule = self._rule
        if rule is None or not self._record(trial, epoch, metrics):
            return None
        if total_epochs is not None and epoch >= total_epochs:
            return None
        if rule.type == "hyperband":
            return self._halve(trial, epoch, rule.eta) if epoch in self._rungs else None
        if (rule.min_iter or 1) <= epoch < (rule.max_iter or math.inf):
            return self._against_median(trial, epoch)
        return None

    def _record(self, trial: int, epoch: int, metrics: Metrics) -> bool:
        values = metrics.get(self._metric.name)
        if not values or not all(map(math.isfinite, values)):
            return False
        # Rounded, so that equal error counts tie whatever order they were summed in.
        self._scores[epoch][trial] = self._metric.sign * float(f"{fmean(values):.12g}")
        return True

    def _halve(self, trial: int, epoch: int, eta: float) -> str | None:
        score, scores = self._scores[epoch][trial], sorted(self._scores[epoch].values())
        kept = math.ceil(len(scores) / eta)
        if score <= scores[kept - 1]:
            return None
        return (
            f"{self._metric.name} was {self._show(score)} at epoch {epoch}, in place "
            f"{scores.index(score) + 1} of {len(scores)}; going on took "
            f"{self._show(scores[kept - 1])} or better"
        )

    def _against_median(self, trial: int, epoch: int) -> str | None:
        others = [score for other, score in self._scores[epoch].items() if other != trial]
        if len(others) < _PEERS_FOR_MEDIAN:
            return None
        best = min(at[trial] for e, at in self._scores.items() if e <= epoch and trial in at)
        if best <= (middle := median(others)):
            return None
        return (
            f"its best {self._metric.name} by epoch {epoch} was {self._show(best)}, worse than "
            f"the median of {len(others)} other trials there, {self._show(middle)}"
        )

    def _show(self, score: float) -> str:
        return f"{self._metric.sign * score:.5g}"
