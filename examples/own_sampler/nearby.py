"""An Optuna sampler that steps from the best trial so far, a little less far each time."""

import random

from optuna.distributions import FloatDistribution
from optuna.samplers import RandomSampler


class NearbySampler(RandomSampler):
    def __init__(self, seed):
        super().__init__(seed)
        self._steps, self._reach = random.Random(seed), 0.05

    def sample_independent(self, study, trial, name, distribution):
        best = study.best_params.get(name)
        if best is None or not isinstance(distribution, FloatDistribution):
            return super().sample_independent(study, trial, name, distribution)
        low, high = distribution.low, distribution.high
        step = self._steps.uniform(-self._reach, self._reach)
        value = best * (high / low) ** step if distribution.log else best + step * (high - low)
        return min(max(value, low), high)

    def after_trial(self, study, trial, state, values):
        self._reach = max(0.9 * self._reach, 0.01)
