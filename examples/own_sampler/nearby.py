"""An Optuna sampler that steps from the best trial so far."""

import random

from optuna.distributions import FloatDistribution
from optuna.samplers import RandomSampler


class NearbySampler(RandomSampler):
    def __init__(self, seed):
        super().__init__(seed)
        self._steps = random.Random(seed)

    def sample_independent(self, study, trial, name, distribution):
        if not isinstance(distribution, FloatDistribution):
            return super().sample_independent(study, trial, name, distribution)
        # A real range comes as the interval from 0 to 1, whatever its scale.
        return min(max(study.best_params[name] + self._steps.uniform(-0.05, 0.05), 0), 1)
