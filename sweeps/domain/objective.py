"""The one order of results, which search, stopping, ranking, kept models and the ledger all ask."""

import math
from collections.abc import Iterable, Mapping, Sequence
from operator import le
from statistics import fmean
from typing import NamedTuple

from depthsweep.sweeps.domain.constraints import Constraint, measure
from depthsweep.sweeps.domain.records import Replicate, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.trainers.interface import CALIBRATED_LOSS, Metrics

TIE_BREAKERS = (CALIBRATED_LOSS, "val_loss")
"""Error rates on a small validation split often tie. The first of these that is reported decides.

A plain loss comes last, because it rewards mere confidence, such as less label smoothing gives.
"""


class Objective(NamedTuple):
    """In every score and key, lower is better."""

    metric: str = "val_error"
    goal: str = "minimize"
    others: tuple[tuple[str, str], ...] = ()
    """Under `metrics`, the name and the goal of each after the first."""
    constraints: tuple[Constraint, ...] = ()
    step: str | None = None
    """The metric that says how far a trial has come, if its count of epochs does not."""
    tie_breakers: tuple[str, ...] = TIE_BREAKERS
    """Without the held-out metric, which must never pick."""

    @property
    def goals(self) -> dict[str, str]:
        return {self.metric: self.goal, **dict(self.others)}

    @property
    def needs(self) -> list[str]:
        """The metrics that a trial must report."""
        return list(
            dict.fromkeys([*self.goals, *(constraint.metric for constraint in self.constraints)])
        )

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
        return None if score is None else (score, self.tie_break(metrics))

    def tie_break(self, metrics: Metrics) -> float:
        """What orders results with equal scores."""
        return fmean(next(filter(None, map(metrics.get, self.tie_breakers)), [0.0]))

    def shared_with(self, trials: Sequence[Trial]) -> "Objective":
        """With only the tie-breakers that all of these trials have, to compare others with them."""
        shared = (name for name in self.tie_breakers if all(name in t.metrics for t in trials))
        return self._replace(tie_breakers=tuple(shared))

    def rank_key(self, trial: Trial) -> tuple[float, float] | None:
        """None for a trial that can never be best."""
        if trial.state is not TrialState.COMPLETE or self.broken_by(trial):
            return None
        if self.others:
            return (scores[0], scores[1]) if (scores := self.scores(trial)) else None
        return self.key(trial.metrics)

    def broken_by(self, trial: Trial) -> list[Constraint]:
        """Only a complete trial breaks one by not having reported it."""
        unknown = trial.state is TrialState.COMPLETE
        excesses = ((constraint, constraint.excess(trial)) for constraint in self.constraints)
        return [
            constraint
            for constraint, excess in excesses
            if (unknown if excess is None else excess > 0)
        ]

    def violation(self, trial: Trial) -> float:
        return sum(constraint.excess(trial) or math.inf for constraint in self.broken_by(trial))

    def scores(self, trial: Trial) -> tuple[float, ...] | None:
        """One for each goal."""
        values = ((measure(trial, name), goal) for name, goal in self.goals.items())
        found = tuple(-v if goal == "maximize" else v for v, goal in values if v is not None)
        return found if len(found) > len(self.others) else None

    def front(self, trials: Iterable[Trial]) -> list[Trial]:
        """The feasible trials that no other beats or equals on every goal and beats on one."""
        scored = [(self.scores(trial) or (), trial) for trial in self.best_first(trials)]
        kept: list[tuple[tuple[float, ...], Trial]] = []
        for scores, trial in sorted(scored, key=lambda pair: pair[0]):
            if not any(
                other != scores and all(map(le, other, scores)) for other, _ in reversed(kept)
            ):
                kept.append((scores, trial))
        return [trial for _, trial in kept]

    def leaders(self, trials: Iterable[Trial]) -> list[Trial]:
        """As `best_first`, but with several goals the front comes before the rest."""
        ranked = self.best_first(trials)
        on_front = {trial.number for trial in self.front(ranked)} if self.others else ()
        return sorted(ranked, key=lambda trial: trial.number not in on_front)

    def best_first(self, trials: Iterable[Trial]) -> list[Trial]:
        """Those of the trials that can be ranked. The earlier of two equals comes first."""
        keyed = [((key, t.number), t) for t in trials if (key := self.rank_key(t))]
        return [trial for _, trial in sorted(keyed, key=lambda pair: pair[0])]

    def best_replicate(self, results: Mapping[int, Mapping[str, float]]) -> int:
        """The index of the best of these results, feasible if any is. The first of equals."""

        def order(index: int) -> tuple[int, tuple[float, ...], int]:
            values = results[index]
            broken = sum(
                not constraint.allows(values[constraint.metric])
                for constraint in self.constraints
                if constraint.metric in values
            )
            return broken, self.key({k: [v] for k, v in values.items()}) or (math.inf,), index

        return min(results, key=order)

    def best_run(self, replicates: Sequence[Replicate]) -> Replicate:
        """The best of a complete trial's replicates."""
        complete = (replicate for replicate in replicates if replicate.state is TrialState.COMPLETE)
        return replicates[
            self.best_replicate({replicate.index: replicate.metrics for replicate in complete})
        ]

    def standing(self, trial: Trial) -> tuple[int, int, float] | None:
        """For a search: complete trials, then pruned ones by how far they got, then diverged ones.

        Constraints and further goals are left to the sampler. A failure may be the machine's fault,
        so it says nothing about the parameters.
        """
        if trial.state is TrialState.DIVERGED:
            return 2, 0, 0.0
        if (score := self.score(trial.metrics)) is None:
            return None
        if trial.state is TrialState.PRUNED:
            return 1, -self._distance(trial), score
        return (0, 0, score) if trial.state is TrialState.COMPLETE else None

    def _distance(self, trial: Trial) -> int:
        """Trials that were stopped at one rung have overshot its step by different amounts."""
        if self.step is None:
            return trial.epochs_done
        return int(fmean(trial.metrics.get(self.step) or [0])).bit_length()
