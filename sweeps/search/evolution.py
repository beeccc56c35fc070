"""CMA-ES, replayed from the results so far.

Optuna's sampler keeps the strategy as a pickle inside its study, which a restart would lose.
Replaying the generations through the library underneath needs no state but the trials.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from cmaes import CMA, get_warm_start_mgd  # type: ignore[import-untyped]

from depthsweep.sweeps.search.evidence import Evidence, Unit

_TRIES = 30


def suggestions(
    names: Sequence[str], offspring: Sequence[Evidence], prior: Sequence[Evidence], seed: int
) -> Iterator[Unit]:
    """Draws from the strategy after it has seen `offspring`, the trials that it proposed."""

    def solutions(evidence: Sequence[Evidence]) -> list[tuple[np.ndarray, float]]:
        return [
            (np.array([item.unit[name] for name in names]), item.score)
            for item in evidence
            if item.score is not None
        ]

    def start(known: list[tuple[np.ndarray, float]]) -> CMA:
        mean, sigma, cov = np.full(len(names), 0.5), 0.25, None
        if known:
            mean, sigma, cov = get_warm_start_mgd(known, gamma=max(0.1, 1.001 / len(known)))
        bounds = np.tile([0.0, 1.0], (len(names), 1))
        return CMA(np.clip(mean, 0, 1), sigma, bounds=bounds, cov=cov)

    earlier, results = solutions(prior), solutions(offspring)
    strategy = start(earlier if len(earlier) > 1 else [])
    size = strategy.population_size
    for end in range(size, len(results) + 1, size):
        strategy.tell(results[end - size : end])
        if strategy.should_stop():
            strategy = start([])
    strategy.reseed_rng(seed)
    for _ in range(_TRIES):
        yield dict(zip(names, map(float, strategy.ask()), strict=True))
