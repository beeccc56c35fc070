"""The Optuna sampler of `method: auto`, which is public as `depthsweep.Sampler`."""

import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial

from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.search import exploration
from depthsweep.sweeps.search.base_sampler import OutcomeSampler
from depthsweep.sweeps.search.distributions import Scale, scale_of_distribution
from depthsweep.sweeps.search.evidence import Outcome, Unit, weigh_with_values, with_survivors
from depthsweep.sweeps.spec.dimensions import Dimension

_RANDOM_SHARE = 1 / 3


class Sampler(OutcomeSampler):
    """A Gaussian process's expected improvement, for `optuna.create_study(sampler=…)`.

    It takes real, integer, logarithmic, categorical and conditional parameters, several goals and
    `Trial.set_constraint`. It learns from pruned trials, and keeps away from running ones.

    Args:
        seed: With the same seed and results, it suggests the same trials.
        defaults: Values by parameter name. The first trial has them, and later ones are drawn
            near them for as long as they do well.
        time_limited: Whether the budget is time rather than a number of trials. It then prefers
            trials that take less of it.
        n_startup_trials: The number of results that it collects before it fits a model.
    """

    def __init__(
        self,
        seed: int | None = None,
        *,
        defaults: Mapping[str, Any] | None = None,
        time_limited: bool = False,
        n_startup_trials: int = 6,
    ) -> None:
        super().__init__(seed)
        self._defaults, self._time_limited = dict(defaults or {}), time_limited
        self._startup = max(n_startup_trials, 1)

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        if self._allows is None and param_name in self._defaults and param_name not in self._scales:
            scale = scale_of_distribution(param_distribution)
            return scale.to_optuna(self._default(param_name, scale))
        return super().sample_independent(study, trial, param_name, param_distribution)

    def suggestions(
        self, dimensions: Mapping[str, Dimension], outcomes: Sequence[Outcome], seed: int
    ) -> Iterator[Unit]:
        rng = random.Random(seed)
        evidence = weigh_with_values(with_survivors(outcomes), seed)
        places = {
            name: dimensions[name].position(self._default(name, self._scales[name]))
            for name in sorted(self._defaults.keys() & dimensions.keys())
        }
        defaults = {name: place for name, place in places.items() if place is not None}
        pull = exploration.Pull(defaults, exploration.trust_in(defaults, evidence))
        has_started = sum(item.score is not None for item in evidence) >= self._startup
        is_cheap = self._time_limited and any(one.state is TrialState.PRUNED for one in outcomes)
        # Where poor trials are stopped to save time, random draws explore and the model exploits.
        if has_started and not (is_cheap and rng.random() < _RANDOM_SHARE):
            from depthsweep.sweeps.search import improvement  # SciPy takes a while to import.

            doubt, caution = (0.3, 0.0) if is_cheap else (1.6, 0.5)
            aim = improvement.Aim(pull, doubt, caution, per_second=self._time_limited)
            yield from improvement.suggestions(dimensions, evidence, aim, seed)
        yield from exploration.draws(dimensions, evidence, pull, rng)

    def _default(self, name: str, scale: Scale) -> Any:
        """As the dimension's value. A sweep gives it so, and a plain study as Optuna's."""
        if self._allows:
            return self._defaults[name]
        given = self._defaults[name]
        if not scale.contains(given):
            raise ValueError(f"the default of {name}, {given!r}, is not in {scale.distribution}")
        return scale.from_optuna(given)
