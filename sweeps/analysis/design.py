"""A sweep's results as an experiment: each parameter's levels, and contrasts between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from depthsweep.sweeps.analysis import inference, scope
from depthsweep.sweeps.analysis.moderation import TypicalNoise
from depthsweep.sweeps.analysis.parameters import flatten, is_number, show, values_of
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.summary import standard_error, summarize
from depthsweep.sweeps.spec.values import identity

Mask = NDArray[np.bool_]
ABSENT = -1
_MOST_NUMBERS = {True: 8, False: 4}
"""In a grid, and in a random search. More are gathered into three ranges."""
_LEAST_TRIALS = 4
"""For a level of a random search."""


@dataclass(frozen=True)
class Contrast:
    """A difference of means. Its noise is that between seeds, and in a search between trials."""

    by_seed: NDArray[np.float64]
    between_trials: Sequence[tuple[float, float]] = ()
    """Standard errors, each with its degrees of freedom."""
    folds: int | None = None
    unpaired: Sequence[tuple[float, float]] = ()
    """In a grid, the standard error of each side alone, with its degrees of freedom."""

    def __sub__(self, other: "Contrast") -> "Contrast":
        errors = [*self.between_trials, *other.between_trials]
        return Contrast(self.by_seed - other.by_seed, errors, self.folds)

    @property
    def difference(self) -> float:
        return float(self.by_seed.mean())

    def noise(self, typical: TypicalNoise | None = None) -> tuple[float, float]:
        """Its standard error and degrees of freedom."""
        own = _standard_error(self.by_seed, self.folds)
        if typical and typical.df and own[0]:
            sd, df = typical.blended_with(self.by_seed.tolist())
            own = standard_error(sd, len(self.by_seed), self.folds), df
        return inference.welch([own, *self.between_trials])


def _standard_error(values: NDArray[np.float64], folds: int | None = None) -> tuple[float, float]:
    return standard_error(summarize(values.tolist()).sd or 0.0, len(values), folds), len(values) - 1


class Design:
    """Only the seeds that all its complete trials have are used."""

    def __init__(
        self, trials: Sequence[Trial], names: Sequence[str], metric: str, grid: bool
    ) -> None:
        self.grid, self._folds = grid, next((trial.folds for trial in trials), None)
        results = [dict(zip(t.seeds, scope.final_values(t, metric), strict=False)) for t in trials]
        complete = [result for result in results if result]
        seeds = [s for s in (complete[0] if complete else ()) if all(s in r for r in complete)]
        self.values = np.array([[r.get(seed, np.nan) for seed in seeds] for r in results])
        self.has_result: Mask = np.array([bool(result and seeds) for result in results])
        settings = [flatten(trial.params) for trial in trials]
        self.levels: dict[str, list[Any]] = {}
        self.values_taken: dict[str, int] = {}
        self.level_of: dict[str, NDArray[np.int64]] = {}
        self._value_of: dict[str, NDArray[np.int64]] = {}
        for name in names:
            values = values_of(settings, name)
            self.values_taken[name] = len(values)
            places = {identity(value): place for place, value in enumerate(values)}
            own = np.array([places[identity(s[name])] if name in s else ABSENT for s in settings])
            self.levels[name], self.level_of[name], self._value_of[name] = values, own, own
            if len(values) > _MOST_NUMBERS[grid] and all(map(is_number, values)):
                thirds = np.array_split(np.arange(len(values)), 3)
                ends = [(show(values[part[0]], 3), show(values[part[-1]], 3)) for part in thirds]
                self.levels[name] = [a if a == b else f"{a} to {b}" for a, b in ends]
                third = np.searchsorted([part[-1] for part in thirds], own)
                self.level_of[name] = np.where(own == ABSENT, ABSENT, third)

    @property
    def seeds(self) -> int:
        return int(self.values.shape[1])

    @property
    def unit(self) -> str:
        return "folds" if self._folds else "seeds"

    def contrast(self, name: str, a: int, b: int, among: Mask | None = None) -> Contrast | None:
        """Level a minus level b. None if the trials do not allow it."""
        first, second = (self.level_of[name] == level for level in (a, b))
        if among is not None:
            first, second = first & among, second & among
        if self.grid:
            return self._matched(name, first, second)
        groups = [self.values[side & self.has_result] for side in (first, second)]
        if min(map(len, groups)) < _LEAST_TRIALS:
            return None
        errors = [_standard_error(group.mean(axis=1)) for group in groups]
        return Contrast(groups[0].mean(axis=0) - groups[1].mean(axis=0), errors, self._folds)

    def _matched(self, name: str, first: Mask, second: Mask) -> Contrast | None:
        """Within each setting of the other parameters, if all its trials have a result.

        A parameter that only one side has, as S-ResNet has p_s, is averaged over on that side.
        """
        cell = np.zeros(len(first), dtype=np.int64)
        for other, own in self._value_of.items():
            if other != name and all((own[side] != ABSENT).any() for side in (first, second)):
                cell = np.unique(cell * (own.max() + 2) + own + 1, return_inverse=True)[1]
        counts = [np.bincount(cell[side], minlength=len(cell)) for side in (first, second)]
        usable = (counts[0] > 0) & (counts[1] > 0)
        usable[cell[(first | second) & ~self.has_result]] = False
        if not usable.any():
            return None
        means = []
        for side, count in zip((first, second), counts, strict=True):
            used = side & usable[cell]
            means.append((self.values[used] / count[cell[used], None]).sum(axis=0) / usable.sum())
        unpaired = [_standard_error(side, self._folds) for side in means]
        return Contrast(means[0] - means[1], folds=self._folds, unpaired=unpaired)
