"""Optuna's own samplers, shown the trials' ranks in place of their values.

They then learn from pruned and diverged trials and from earlier sweeps, keep to constraints, follow
the spec's distributions and the order of a list, and stay quick in a long sweep.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import BaseSampler
from optuna.trial import TrialState

from depthsweep.sweeps.search.base_sampler import OutcomeSampler
from depthsweep.sweeps.search.evidence import Evidence, Outcome, Unit, most_telling, weigh
from depthsweep.sweeps.spec.dimensions import Choice, Dimension, Steps


class _StudyOfRanks:
    """Optuna sees indices and unit intervals, never values, so it cannot round or merge them."""

    def __init__(
        self,
        dimensions: Mapping[str, Dimension],
        evidence: Sequence[Evidence],
        sampler: BaseSampler,
    ) -> None:
        self._indexed: dict[str, Choice | Steps] = {}
        self._distributions: dict[str, BaseDistribution] = {}
        for name, dimension in sorted(dimensions.items()):
            self._distributions[name] = FloatDistribution(0, 1)
            if isinstance(dimension, Choice | Steps) and dimension.size <= 10_000:
                self._indexed[name] = dimension
                self._distributions[name] = (
                    IntDistribution(0, dimension.size - 1)
                    if dimension.ordered
                    else CategoricalDistribution(range(dimension.size))
                )
        self.study = optuna.create_study(sampler=sampler)
        for item in evidence:
            unit = item.filled(dimensions)
            indices = {name: d.index(unit[name]) for name, d in self._indexed.items()}
            trial = optuna.trial.create_trial(
                state=TrialState.RUNNING if item.score is None else TrialState.COMPLETE,
                value=item.score,
                params=unit | indices,
                distributions=self._distributions,
            )
            self.study.add_trial(trial)

    def ask(self) -> Unit:
        params = self.study.ask(self._distributions).params
        return params | {name: d.centre(params[name]) for name, d in self._indexed.items()}


class RankedSampler(OutcomeSampler):
    """`make` builds Optuna's sampler from a seed. It sees at most `history` trials."""

    def __init__(
        self, seed: int, make: Callable[[int], BaseSampler], *, history: int, tries: int
    ) -> None:
        super().__init__(seed)
        self._make, self._history, self._tries = make, history, tries

    def suggestions(
        self, dimensions: Mapping[str, Dimension], outcomes: Sequence[Outcome], seed: int
    ) -> Iterator[Unit]:
        """Each one counts as running, so that the next lies elsewhere."""
        evidence = most_telling(weigh(outcomes, seed), self._history)
        study = _StudyOfRanks(dimensions, evidence, self._make(seed))
        for _ in range(self._tries):
            yield study.ask()
