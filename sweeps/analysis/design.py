"""A sweep's results as an experiment: each parameter's levels, and contrasts between them."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from depthsweep.sweeps.analysis import inference, scope
from depthsweep.sweeps.analysis.noise import (
    Contrasts,
    Floats,
    Integers,
    Noise,
    numbered,
    summed_noise,
)
from depthsweep.sweeps.analysis.parameters import flatten, is_number, show, values_of
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.replication import Replication
from depthsweep.sweeps.spec.values import identity

Mask = NDArray[np.bool_]
ABSENT = -1
_MOST_NUMBERS = {True: 8, False: 4}
"""In a grid, and in a random search. More are gathered into three ranges."""
_LEAST_TRIALS = 4
"""For a level of a random search."""
_A_MINUS_B = np.array([[1.0, -1.0]])


def results_by_seed(trials: Sequence[Trial], metric: str, seeds: Sequence[int] | None) -> Floats:
    """A row for each trial, with NaN for what it lacks. Without `seeds`, in each trial's order."""
    results = [scope.final_values(trial, metric) for trial in trials]
    width = max(map(len, results), default=0) if seeds is None else len(seeds)
    table = np.full((len(trials), width), np.nan)
    for row, trial, values in zip(table, trials, results, strict=True):
        if seeds is None:
            row[: len(values)] = values
        else:
            by_seed = dict(zip(trial.seeds, values, strict=False))
            row[:] = [by_seed.get(seed, np.nan) for seed in seeds]
    return table


def shared_seeds(trials: Sequence[Trial], metric: str) -> list[int] | None:
    """Those that most of the complete trials have. None if the trials cannot be paired."""
    complete = [trial for trial in trials if scope.final_values(trial, metric)]
    counts = Counter(seed for t in complete for seed in t.seeds[: len(t.metrics[metric])])
    # Seeds that were added to some trials went to those that did well.
    needed = len(complete) if inference.seeds_were_added(complete) else len(complete) // 2 + 1
    return [seed for seed, count in counts.items() if count >= needed] or None


class Design:
    def __init__(
        self, trials: Sequence[Trial], names: Sequence[str], metric: str, grid: bool
    ) -> None:
        self.grid = grid
        self._replication = next((trial.replication for trial in trials), Replication())
        seeds = shared_seeds(trials, metric)
        self._is_paired = seeds is not None
        self.values = results_by_seed(trials, metric, seeds)
        self._runs = np.isfinite(self.values).sum(axis=1)
        self.has_result: Mask = self._runs > 0
        settings = [flatten(trial.params) | trial.params for trial in trials]
        self.levels: dict[str, list[Any]] = {}
        self.ordered: set[str] = set()
        self.in_ranges: set[str] = set()
        self.level_of: dict[str, Integers] = {}
        self._value_of: dict[str, Integers] = {}
        for name in names:
            values = values_of(settings, name)
            places = {identity(value): place for place, value in enumerate(values)}
            own = np.array([places[identity(s[name])] if name in s else ABSENT for s in settings])
            self.levels[name], self.level_of[name], self._value_of[name] = values, own, own
            if all(map(is_number, values)):
                self.ordered.add(name)
            if name in self.ordered and len(values) > _MOST_NUMBERS[grid]:
                self.in_ranges.add(name)
                thirds = np.array_split(np.arange(len(values)), 3)
                ends = [(show(values[part[0]], 3), show(values[part[-1]], 3)) for part in thirds]
                self.levels[name] = [a if a == b else f"{a} to {b}" for a, b in ends]
                third = np.searchsorted([part[-1] for part in thirds], own)
                self.level_of[name] = np.where(own == ABSENT, ABSENT, third)

    @property
    def seeds(self) -> int:
        return int(self.values.shape[1])

    @property
    def run_noise(self) -> float:
        """One run's standard deviation in a typical trial, so that no wild trial inflates it."""
        repeated = self.values[self._runs > 1]
        return float(np.median(np.nanstd(repeated, axis=1, ddof=1))) if len(repeated) else 0.0

    def at(self, name: str, level: int) -> Mask:
        return self.level_of[name] == level  # type: ignore[no-any-return]

    def difference(
        self, name: str, a: int, b: int, among: Mask | bool = True, *, paired: bool = True
    ) -> Contrasts | None:
        sides = [self.at(name, level) & among for level in (a, b)]
        return self.contrasts([name], sides, _A_MINUS_B, paired=paired)

    def contrasts(
        self, names: Sequence[str], sides: Sequence[Mask], weights: Floats, *, paired: bool = True
    ) -> Contrasts | None:
        """Weighted sums of the means of sets of trials, which differ in the named parameters.

        `weights` has a row for each contrast. None if the trials do not allow them.
        """
        if not self.grid:
            return self._of_samples(sides, weights)
        found = self._within_settings(names, sides, weights, paired and self._is_paired)
        return found and found.widened(self._fold_correction)

    @property
    def _fold_correction(self) -> float:
        return self._replication.standard_error(math.sqrt(self.seeds), self.seeds)

    def _of_samples(self, sides: Sequence[Mask], weights: Floats) -> Contrasts | None:
        """In a random search, the other parameters are a further source of noise."""
        groups = [self.values[side & self.has_result] for side in sides]
        if min(map(len, groups)) < _LEAST_TRIALS:
            return None
        means = [np.nanmean(group, axis=1) for group in groups]
        noises = [Noise(own.std(ddof=1) / math.sqrt(len(own)), len(own) - 1) for own in means]
        centres = np.array([own.mean() for own in means])
        found = Contrasts.of_independent_means(weights, centres, noises)
        if not self._is_paired or self.seeds == 1:
            return found
        shifts = [np.nan_to_num(g - own[:, None]) for g, own in zip(groups, means, strict=True)]
        by_seed = weights @ np.array([shift.mean(axis=0) for shift in shifts])
        of_seeds = Contrasts.of_settings(by_seed[None], np.zeros((1, 0), dtype=np.int64))
        return found.with_noise_of(of_seeds.widened(self._fold_correction))

    def _within_settings(
        self, names: Sequence[str], sides: Sequence[Mask], weights: Floats, paired: bool
    ) -> Contrasts | None:
        """Within each setting of the other parameters whose trials all have a result.

        A parameter that only some sides have, as S-ResNet has p_s, is averaged over on those.
        """
        members = [np.flatnonzero(side) for side in sides]
        if not all(map(len, members)):
            return None
        rows = np.concatenate(members)
        side = np.repeat(np.arange(len(sides)), list(map(len, members)))
        columns = [
            own[rows]
            for other, own in self._value_of.items()
            if other not in names and all((own[one] != ABSENT).any() for one in members)
        ]
        coordinates = np.array(columns, dtype=np.int64).reshape(len(columns), len(rows)).T
        setting = numbered(coordinates)
        counts = np.zeros((setting.max() + 1, len(sides)))
        np.add.at(counts, (setting, side), 1)
        usable, least_runs = counts.min(axis=1) > 0, min(2, self.seeds)
        usable[setting[self._runs[rows] < least_runs]] = False
        shares = self.values[rows] / counts[setting, side, None]
        if not paired:
            used = usable[setting]
            if not used.any():
                return None
            return _of_unpaired(shares[used] / usable.sum(), side[used], weights)
        means = np.zeros((*counts.shape, self.seeds))
        np.add.at(means, (setting, side), shares)
        usable &= np.isfinite(means.sum(axis=1)).sum(axis=1) >= least_runs
        if not usable.any():
            return None
        first_rows = np.unique(setting, return_index=True)[1]
        return Contrasts.of_settings(weights @ means[usable], coordinates[first_rows][usable])


def _of_unpaired(shares: Floats, side: Integers, weights: Floats) -> Contrasts:
    """`shares` has a row of runs for each trial. A side's mean is the sum of its rows' means."""
    means, runs = np.nanmean(shares, axis=1), np.isfinite(shares).sum(axis=1)
    variances = np.nanvar(shares, axis=1) / np.maximum(1, runs - 1)
    masks = [side == k for k in range(weights.shape[1])]
    noises = [summed_noise(variances[mask], runs[mask] - 1.0) for mask in masks]
    return Contrasts.of_independent_means(
        weights, np.array([means[mask].sum() for mask in masks]), noises
    )
