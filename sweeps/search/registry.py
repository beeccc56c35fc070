"""The Optuna sampler of each adaptive method."""

import random
from collections.abc import Callable
from typing import NamedTuple

from optuna.samplers import BaseSampler

from depthsweep.sweeps.search.ranked import RankedSampler
from depthsweep.sweeps.search.sampler import Sampler
from depthsweep.sweeps.spec import samplers
from depthsweep.sweeps.spec.methods import startup_results
from depthsweep.sweeps.spec.model import Spec


class Method(NamedTuple):
    make: Callable[[Spec, int], BaseSampler]
    """From the spec, and the number of trials that the sweep has so far."""
    waits: bool = True
    """Whether it is asked only once random trials have given it some results."""
    tries: int = 1
    """How often it is asked for a point that is new and allowed. Ours see to that themselves."""


def _auto(spec: Spec, trials: int) -> BaseSampler:
    return Sampler(
        spec.seed,
        defaults=spec.parameter_defaults(),
        time_limited=bool(spec.time_budget),
        n_startup_trials=startup_results(spec),
    )


def _tpe(spec: Spec, trials: int) -> BaseSampler:
    from optuna.samplers import TPESampler

    def make(seed: int) -> BaseSampler:
        return TPESampler(seed=seed, n_startup_trials=1, multivariate=True, constant_liar=True)

    return RankedSampler(spec.seed, make, history=400, tries=10)


def _gp(spec: Spec, trials: int) -> BaseSampler:
    from optuna.samplers import GPSampler

    return RankedSampler(
        spec.seed, lambda seed: GPSampler(seed=seed, n_startup_trials=1), history=150, tries=3
    )


def _cmaes(spec: Spec, trials: int) -> BaseSampler:
    from depthsweep.sweeps.search.evolution import EvolutionSampler

    return EvolutionSampler(spec.seed)


def _plug_in(spec: Spec, trials: int) -> BaseSampler:
    """With its old seed, a sampler that is made again after a restart would replay its draws."""
    seed = random.Random(f"{spec.seed} {trials}").getrandbits(31)
    sampler: BaseSampler = samplers.make(spec.sampler or "", seed)
    return sampler


_METHODS = {
    "auto": Method(_auto, waits=False),
    "bayes": Method(_tpe),
    "gp": Method(_gp),
    "cmaes": Method(_cmaes, waits=False),
}


def method_of(spec: Spec) -> Method:
    return Method(_plug_in, tries=10) if spec.sampler else _METHODS[spec.search_method]
