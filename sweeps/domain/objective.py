"""The one order of results, which search, stopping, ranking, kept models and the ledger all ask."""

import math
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any, NamedTuple, Self

from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.trainers.interface import Metrics

TIE_BREAKER = "val_loss"
"""Error rates on a small validation split often tie."""


class Objective(NamedTuple):
    """In every score and key, lower is better."""

    metric: str = "val_error"
    goal: str = "minimize"

    @classmethod
    def of(cls, spec: Mapping[str, Any]) -> Self:
        """From a spec's JSON."""
        given, default = spec.get("metric") or {}, cls()
        return cls(given.get("name", default.metric), given.get("goal", default.goal))

    def oriented(self, value: float) -> float:
        """A value of the metric as a score, or a score as a value."""
        return -value if self.goal == "maximize" else value

    def score(self, metrics: Metrics) -> float | None:
        """Of the mean over replicates; None if the metric is missing or not finite."""
        values = metrics.get(self.metric)
        if not values or not all(map(math.isfinite, values)):
            return None
        # Rounded, so that equal error counts tie whatever order they were summed in.
        return self.oriented(float(f"{fmean(values):.12g}"))

    def key(self, metrics: Metrics) -> tuple[float, float] | None:
        """The score, and what breaks its ties."""
        score = self.score(metrics)
        return None if score is None else (score, fmean(metrics.get(TIE_BREAKER) or [0.0]))

    def rank_key(self, trial: Trial) -> tuple[float, float] | None:
        """None for a trial that can never be best."""
        return self.key(trial.metrics) if trial.state is TrialState.COMPLETE else None

    def best_first(self, trials: Iterable[Trial]) -> list[Trial]:
        """Those of the trials that can be ranked. The earlier of two equals comes first."""
        keyed = [((key, t.number), t) for t in trials if (key := self.rank_key(t))]
        return [trial for _, trial in sorted(keyed, key=lambda pair: pair[0])]

    def best_replicate(self, results: Mapping[int, Mapping[str, float]]) -> int:
        """The index of the best of these replicates' results; the first if none has the metric."""

        def order(index: int) -> tuple[tuple[float, ...], int]:
            return self.key({k: [v] for k, v in results[index].items()}) or (math.inf,), index

        return min(results, key=order)

    def standing(self, trial: Trial) -> tuple[int, int, float] | None:
        """For a search: complete trials, then pruned ones by how far they got, then diverged ones.

        A failure may be the machine's fault, so it says nothing about the parameters.
        """
        if trial.state is TrialState.DIVERGED:
            return 2, 0, 0.0
        if (score := self.score(trial.metrics)) is None:
            return None
        if trial.state is TrialState.PRUNED:
            return 1, -trial.epochs_done, score
        return (0, 0, score) if trial.state is TrialState.COMPLETE else None
