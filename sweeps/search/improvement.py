"""The model of `method: auto`: expected improvement, times the chance to meet the constraints."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr

from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.search.conditions import Conditions
from depthsweep.sweeps.search.costs import cost_slopes
from depthsweep.sweeps.search.evidence import Evidence, Unit, most_telling
from depthsweep.sweeps.search.exploration import Pull
from depthsweep.sweeps.search.gaussian_process import Array, GaussianProcess
from depthsweep.sweeps.spec.dimensions import Choice, Dimension, Steps

_HISTORY, _TRIES = 120, 200
_RANDOM, _NEIGHBOURS, _PARENTS, _AVERAGED = 400, 250, 5, 8
_STEPS = (0.25, 0.12, 0.06)
"""How far the neighbours lie in each round of the climb, as a share of a range."""
_MOST_LEVELS = 1000
_FAILURE_SCORE = 0.7
"""Poor but not the worst, since a failure may be the machine's fault."""
_PULL, _PULL_WIDTH = 10.0, 0.25
_MARGIN, _LONG_STEP = 0.15, 0.1
"""The share at each end of a range that must promise more, unless it has ten values or fewer."""


class Aim(NamedTuple):
    pull: Pull
    doubt: float
    """A factor on the model's uncertainty. Above 1 it explores more."""
    caution: float
    """How many deviations worse than the trials' mean an unexplored place is taken to be."""
    per_second: bool
    """Whether an improvement is divided by the time that it would take."""


class _Encoding:
    """A list's places are moved to the middles of its values. One with no order is one-hot."""

    def __init__(self, dimensions: Mapping[str, Dimension]) -> None:
        self.names = list(dimensions)
        self._centres: dict[int, Array] = {}
        self._edges: dict[int, Array] = {}
        self.least_step = np.zeros(len(dimensions))
        self.unordered = np.array([not dimension.ordered for dimension in dimensions.values()])
        levels: list[Array] = []
        for k, dimension in enumerate(dimensions.values()):
            if isinstance(dimension, Choice | Steps) and dimension.size <= _MOST_LEVELS:
                self._centres[k] = np.array(list(map(dimension.centre, range(dimension.size))))
                self._edges[k] = np.array(list(map(dimension.start, range(1, dimension.size))))
            self.least_step[k] = 1 / (dimension.size or math.inf)
            is_one_hot = self.unordered[k] and k in self._centres
            levels.append(self._centres[k] if is_one_hot else np.array([np.nan]))
        self.is_long = ~self.unordered & (self.least_step < _LONG_STEP)
        self.groups = np.repeat(np.arange(len(levels)), list(map(len, levels)))
        """The parameter of each feature."""
        self._levels = np.concatenate(levels)

    def places(self, units: Sequence[Unit]) -> Array:
        """With NaN for each parameter that had no effect."""
        rows = [[unit.get(name, np.nan) for name in self.names] for unit in units]
        return np.array(rows).reshape(len(rows), len(self.names))

    def centred(self, places: Array) -> Array:
        for k, centres in self._centres.items():
            places[:, k] = centres[self._edges[k].searchsorted(places[:, k], side="right")]
        return places

    def features(self, places: Array) -> Array:
        """A parameter with no effect is at its middle, or at none of its unordered values."""
        columns = places[:, self.groups]
        ordered = np.where(np.isnan(columns), 0.5, columns)
        return np.where(np.isnan(self._levels), ordered, (columns == self._levels) * 0.5)


class _Acquisition:
    def __init__(self, encoding: _Encoding, evidence: Sequence[Evidence], aim: Aim) -> None:
        self._encoding, self._doubt, pull = encoding, aim.doubt, aim.pull
        places = encoding.places([item.unit for item in evidence])
        states = [item.outcome.state for item in evidence]
        has_result = np.array([item.score is not None for item in evidence])
        self._conditions = Conditions(places[has_result])
        unknown = [_FAILURE_SCORE if state is TrialState.FAILED else np.nan for state in states]
        y = np.where(has_result, np.array([item.score for item in evidence], dtype=float), unknown)
        x, scored = encoding.features(places), ~np.isnan(y)
        self._goal = GaussianProcess(x[scored], y[scored], encoding.groups, x[~scored], aim.caution)
        self._limits, feasible = [], has_result.copy()
        for name in sorted({name for item in evidence for name in item.outcome.excess}):
            excess = np.array([item.outcome.excess.get(name, np.nan) for item in evidence])
            feasible &= ~(excess > 0)
            if (known := np.isfinite(excess)).any():
                self._limits.append(
                    GaussianProcess(x[known], excess[known], encoding.groups, x[:0])
                )
        self._best = self._goal.predict(x[feasible])[0].min() if feasible.any() else None
        ranked = places[np.lexsort((y, ~feasible))[: has_result.sum()]]
        self.leaders = np.vstack([ranked[:_PARENTS], _means(ranked[:_AVERAGED], encoding)])
        outcomes = [item.outcome for item in evidence]
        self._slopes = cost_slopes(x, outcomes) if aim.per_second else np.zeros(x.shape[1])
        self._defaults = encoding.places([pull.defaults])
        self._pull = _PULL * pull.trust**2 / has_result.sum()

    def __call__(self, places: Array) -> Array:
        """As a logarithm, for each unit of time. Until a trial is feasible, only that counts."""
        places = self._conditions.mask(places)
        x = self._encoding.features(places)
        log_acquisition = -x @ self._slopes
        if self._best is not None:
            mean, sd = self._goal.predict(x)
            sd *= self._doubt
            z = ((self._best - mean) / sd).clip(-30)
            log_acquisition += np.log(sd * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi)))
        for limit in self._limits:
            mean, sd = limit.predict(x)
            log_acquisition += log_ndtr(-mean / sd)
        # A model is least sure at the bounds, and would spend its trials there on hope alone.
        from_middle = abs(places[:, self._encoding.is_long] - 0.5)
        log_acquisition -= np.nansum((1 - (0.5 - from_middle) / _MARGIN).clip(0) ** 2, axis=1)
        if self._pull:  # As in πBO (Hvarfner et al., 2022), the prior fades as results come in.
            gaps = np.nan_to_num(places - self._defaults)
            gaps = np.where(self._encoding.unordered, gaps != 0, gaps / _PULL_WIDTH)
            log_acquisition -= self._pull * np.log1p(gaps**2 / 2).sum(axis=1)
        return log_acquisition


def suggestions(
    dimensions: Mapping[str, Dimension],
    evidence: Sequence[Evidence],
    aim: Aim,
    seed: int,
) -> Iterator[Unit]:
    """The most promising first, found by a climb from random places and from the best trials."""
    encoding, random = _Encoding(dimensions), np.random.default_rng(seed)
    acquisition = _Acquisition(encoding, most_telling(evidence, _HISTORY), aim)
    places = encoding.centred(random.random((_RANDOM, len(dimensions))))
    log_acquisition, parents = np.empty(0), acquisition.leaders
    for step in _STEPS:
        places = np.vstack([places, _neighbours(encoding, parents, step, random)])
        log_acquisition = np.append(log_acquisition, acquisition(places[len(log_acquisition) :]))
        order = np.argsort(-log_acquisition)
        parents = places[order[:_PARENTS]]
    seen: set[bytes] = set()
    for place in places[order]:
        if place.tobytes() not in seen and len(seen) < _TRIES:
            seen.add(place.tobytes())
            yield dict(zip(encoding.names, place.tolist(), strict=True))


def _means(best: Array, encoding: _Encoding) -> Array:
    """Of the best two, four and so on. With many parameters, a mean often beats all its members."""
    means = best.cumsum(axis=0) / np.arange(1, len(best) + 1)[:, None]
    return np.asarray(np.where(encoding.unordered | np.isnan(means), best[0], means)[1::2])


def _neighbours(
    encoding: _Encoding, parents: Array, step: float, random: np.random.Generator
) -> Array:
    """A third differ from their parent in every parameter, and the rest in one or a few.

    A step past a bound is mirrored there, so that none comes to rest on the bound itself.
    """
    places = parents[random.integers(len(parents), size=_NEIGHBOURS)]
    draws, anywhere = random.random((2, *places.shape))
    share = np.where(np.arange(_NEIGHBOURS) % 3, max(1.5 / places.shape[1], 0.2), 1.0)[:, None]
    moves = (draws == draws.min(axis=1, keepdims=True)) | (draws < share)
    moved = (
        abs(places + random.normal(size=places.shape) * np.maximum(step, encoding.least_step)) % 2
    )
    moved = np.where(encoding.unordered, anywhere, np.minimum(moved, 2 - moved))
    places = np.where(moves, moved, places)
    return encoding.centred(np.where(np.isnan(places), anywhere, places))
