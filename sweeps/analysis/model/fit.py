"""Fits the model once for each state of a sweep, and says where it is not to be trusted."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.model.observations import Observations, observe
from depthsweep.sweeps.analysis.model.profiles import Profile
from depthsweep.sweeps.domain.records import Epoch, Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState

if TYPE_CHECKING:
    from depthsweep.sweeps.analysis.model.predictions import Predictions

_LEAST_TRIALS, _LEAST_OF_A_GRID, _TRIALS_FOR_EACH_PARAMETER = 12, 5, 2
_LEAST_COMPLETE = 2
_CLEAR, _LEAST_SHARE = 2.7, 0.03
_LEAST_EXPLAINED, _EXPLAINED_BY_LUCK = 0.1, 8.0
"""The model must explain the first, plus the second divided by the number of trials."""


@dataclass(frozen=True, kw_only=True)
class Model:
    metric: str
    note: str | None = None
    """Why it says nothing, as a sentence with no full stop. All else is then empty."""
    profiles: dict[str, Profile] = field(default_factory=dict)
    importance: dict[str, float] = field(default_factory=dict)
    """Each varied parameter's share of the metric's variance, largest first, adding up to 1."""
    explained: float = 0.0
    """The share of the variance among held-out trials that it predicts."""
    lost_trials: int = 0
    cut_parameters: list[str] = field(default_factory=list)
    """Those with values at which trials diverge or fail, which the profiles leave out."""

    def matters(self, parameter: str) -> bool:
        """Whether it clearly accounts for a share that is worth knowing of."""
        is_clear = parameter in self.cut_parameters or self.profiles[parameter].clarity >= _CLEAR
        return is_clear and self.importance[parameter] >= _LEAST_SHARE


def model_of(
    sweep: Sweep, trials: Sequence[Trial], epochs: Sequence[Epoch] = (), metric: str | None = None
) -> Model:
    """Of the goal, unless another metric is named."""
    metric = metric or scope.objective(sweep).metric
    seen = observe(sweep, trials, epochs, metric)
    # A whole grid's importance describes its results, and predicts nothing.
    is_whole_grid = scope.is_grid(sweep) and not seen.earliness.any()
    if why := _why_no_fit(seen, trials, metric, is_whole_grid):
        return Model(metric=metric, note=why)
    found, count = _predictions(_Fingerprinted.of(seen)), len(seen.trials)
    goal = scope.direction(sweep, metric)
    profiles = {
        scale.name: Profile(scale, mean, covariance, clarity, goal, trials=count)
        for scale, mean, covariance, clarity in zip(
            seen.scales, found.means, found.covariances, found.clarities, strict=True
        )
    }
    predicts = found.explained >= _LEAST_EXPLAINED + _EXPLAINED_BY_LUCK / count
    if not (predicts or is_whole_grid):
        note = f"A model of these {count} trials does not predict {metric} on held-out ones"
        return Model(metric=metric, note=note)
    model = Model(
        metric=metric,
        profiles=profiles,
        importance=_shares(seen, found, goal),
        explained=found.explained,
        lost_trials=seen.lost,
        cut_parameters=list(dict.fromkeys(cut.parameter for cut in seen.cuts)),
    )
    # It may predict the first epochs well, and still not know what decides the last.
    if not (is_whole_grid or model.matters(next(iter(model.importance)))):
        note = f"A model of these {count} trials cannot tell what moves the final {metric}"
        return Model(metric=metric, note=note)
    return model


def _why_no_fit(
    seen: Observations, trials: Sequence[Trial], metric: str, is_whole_grid: bool
) -> str | None:
    least = _LEAST_OF_A_GRID if is_whole_grid else _LEAST_TRIALS
    needed = max(least, _TRIALS_FOR_EACH_PARAMETER * len(seen.scales))
    if len(seen.trials) < needed:
        return f"A model needs {needed} trials with a result, not {len(seen.trials)}"
    if (complete := int((seen.earliness == 0).sum())) < _LEAST_COMPLETE:
        return f"A model needs {_LEAST_COMPLETE} trials that ran to the end, not {complete}"
    if not seen.scales or np.ptp(seen.values) <= 1e-12 * np.abs(seen.values).max():
        return f"A model needs trials that differ in their parameters and in {metric}"
    stopped = [trial for trial in scope.searched(trials) if trial.state is TrialState.PRUNED]
    lack_it = any(t.metrics for t in stopped) and not any(metric in t.metrics for t in stopped)
    if lack_it and not seen.earliness.any():
        return f"The trials that were stopped have no {metric}, and the rest are no fair sample"
    return None


def _shares(seen: Observations, found: "Predictions", goal: str | None) -> dict[str, float]:
    """A trial that diverged counts as the worst, or what makes it diverge would seem harmless."""
    variances = dict(zip((s.name for s in seen.scales), found.variances.tolist(), strict=True))
    average = float(seen.scales[0].weights @ found.means[0])
    results = np.concatenate([seen.values[seen.earliness == 0], *found.means])
    harm = (results.min() if goal == "maximize" else results.max()) - average
    for cut in reversed(seen.cuts):
        share = cut.share * cut.diverged
        variances = {name: (1 - share) * variance for name, variance in variances.items()}
        added = cut.share * (1 - cut.share) * (cut.diverged * float(harm)) ** 2
        variances[cut.parameter] = variances.get(cut.parameter, 0.0) + added
    total = sum(variances.values()) or 1.0
    return {
        name: variances[name] / total for name in sorted(variances, key=lambda n: -variances[n])
    }


@dataclass(frozen=True)
class _Fingerprinted:
    """Observations that are equal if all is equal that a fit reads of them."""

    digest: bytes
    seen: Observations = field(compare=False)

    @classmethod
    def of(cls, seen: Observations) -> "_Fingerprinted":
        arrays = [seen.trial, seen.earliness, seen.values]
        arrays += [
            own for scale in seen.scales for own in (scale.grid, scale.places, scale.weights)
        ]
        kinds = [scale.is_ordered for scale in seen.scales], seen.parents
        content = repr([[own.tobytes() for own in arrays], kinds])
        return cls(hashlib.sha256(content.encode()).digest(), seen)


@lru_cache(maxsize=16)
def _predictions(given: _Fingerprinted) -> "Predictions":
    from depthsweep.sweeps.analysis.model.predictions import predict

    return predict(given.seen)
