"""CMA-ES, replayed from the results so far.

Optuna's sampler keeps the strategy as a pickle inside its study, which a restart would lose.
Replaying the generations through the library underneath needs no state but the trials.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from cmaes import CMA, get_warm_start_mgd  # type: ignore[import-untyped]

from depthsweep.sweeps.search.base_sampler import OutcomeSampler
from depthsweep.sweeps.search.evidence import Outcome, Unit, weigh
from depthsweep.sweeps.spec.dimensions import Dimension

_TRIES = 30
Solutions = list[tuple[np.ndarray, float]]


class EvolutionSampler(OutcomeSampler):
    """It starts from earlier sweeps' results. Its generations are the trials that it proposed."""

    def suggestions(
        self, dimensions: Mapping[str, Dimension], outcomes: Sequence[Outcome], seed: int
    ) -> Iterator[Unit]:
        names = list(dimensions)
        earlier = _solutions(names, [one for one in outcomes if one.earlier])
        results = _solutions(names, [one for one in outcomes if not (one.earlier or one.given)])
        strategy = _start(len(names), earlier if len(earlier) > 1 else [])
        size = strategy.population_size
        for end in range(size, len(results) + 1, size):
            strategy.tell(results[end - size : end])
            if strategy.should_stop():
                strategy = _start(len(names), [])
        strategy.reseed_rng(seed)
        for _ in range(_TRIES):
            yield dict(zip(names, map(float, strategy.ask()), strict=True))


def _solutions(names: Sequence[str], outcomes: Sequence[Outcome]) -> Solutions:
    return [
        (np.array(list(item.filled(names).values())), item.score)
        for item in weigh(outcomes)
        if item.score is not None
    ]


def _start(count: int, known: Solutions) -> CMA:
    mean, sigma, cov = np.full(count, 0.5), 0.25, None
    if known:
        mean, sigma, cov = get_warm_start_mgd(known, gamma=max(0.1, 1.001 / len(known)))
    return CMA(np.clip(mean, 0, 1), sigma, bounds=np.tile([0.0, 1.0], (count, 1)), cov=cov)
