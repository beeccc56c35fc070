"""Optuna studies built from evidence. Importing this module imports Optuna."""

from collections.abc import Iterator, Mapping, Sequence

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import BaseSampler, GPSampler, TPESampler
from optuna.trial import TrialState

from depthsweep.sweeps.search.evidence import Evidence, Unit, most_telling
from depthsweep.sweeps.spec import samplers
from depthsweep.sweeps.spec.dimensions import Choice, Dimension, Steps

optuna.logging.set_verbosity(optuna.logging.WARNING)

# Bounds on the work for one proposal: trials that the model sees, and suggestions asked of it.
_HISTORY = {"bayes": 400, "gp": 150}
_TRIES = {"bayes": 10, "gp": 3}


class Study:
    """Optuna sees indices and unit intervals, never values, so it cannot round or merge them."""

    def __init__(
        self,
        dimensions: Mapping[str, Dimension],
        evidence: Sequence[Evidence],
        sampler: BaseSampler | None = None,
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
            indices = {name: d.index(item.unit[name]) for name, d in self._indexed.items()}
            trial = optuna.trial.create_trial(
                state=TrialState.RUNNING if item.score is None else TrialState.COMPLETE,
                value=item.score,
                params={name: item.unit[name] for name in dimensions} | indices,
                distributions=self._distributions,
            )
            self.study.add_trial(trial)

    def ask(self) -> Unit:
        params = self.study.ask(self._distributions).params
        return params | {name: d.centre(params[name]) for name, d in self._indexed.items()}


def suggestions(
    method: str,
    dimensions: Mapping[str, Dimension],
    evidence: Sequence[Evidence],
    seed: int,
    plug_in: str | None = None,
) -> Iterator[Unit]:
    """Promising places. Each one counts as running, so that the next lies elsewhere."""
    sampler = (
        samplers.make(plug_in, seed)
        if plug_in
        else GPSampler(seed=seed, n_startup_trials=1)
        if method == "gp"
        else TPESampler(seed=seed, n_startup_trials=1, multivariate=True, constant_liar=True)
    )
    study = Study(dimensions, most_telling(evidence, _HISTORY[method]), sampler)
    for _ in range(_TRIES[method]):
        yield study.ask()


def variance_shares(
    dimensions: Mapping[str, Dimension], evidence: Sequence[Evidence], seed: int
) -> dict[str, float]:
    """Each parameter's share of the main effects on the score, by functional ANOVA."""
    evaluator = optuna.importance.FanovaImportanceEvaluator(n_trees=24, max_depth=7, seed=seed)
    study = Study(dimensions, evidence).study
    shares = optuna.importance.get_param_importances(study, evaluator=evaluator)
    return {name: float(share) for name, share in shares.items()}
