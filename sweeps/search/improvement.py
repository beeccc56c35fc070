"""The sampler of `method: auto`: expected improvement, times the chance to meet the constraints."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy.special import log_ndtr, ndtr

from depthsweep.sweeps.search.evidence import Evidence, Unit, most_telling
from depthsweep.sweeps.search.gaussian_process import Array, GaussianProcess
from depthsweep.sweeps.spec.dimensions import Choice, Dimension, Steps

_HISTORY, _TRIES = 120, 200
_RANDOM, _NEIGHBOURS, _PARENTS = 400, 250, 5
_STEPS = (0.25, 0.12, 0.06)
"""How far the neighbours lie in each round of the climb, as a share of a range."""
_MOST_LEVELS = 1000
_RANDOM_SHARE, _DOUBT_LEFT = 1 / 3, 0.3
"""Under early stopping a bad draw is cheap, so random ones explore and the model exploits."""


class _Encoding:
    """A list's places are moved to the middles of its values. One with no order is one-hot."""

    def __init__(self, dimensions: Mapping[str, Dimension]) -> None:
        self.names = sorted(dimensions)
        self._centres: dict[int, Array] = {}
        self._edges: dict[int, list[float]] = {}
        for k, name in enumerate(self.names):
            if isinstance(one := dimensions[name], Choice | Steps) and one.size <= _MOST_LEVELS:
                self._centres[k] = np.array([one.centre(index) for index in range(one.size)])
                self._edges[k] = [one.start(index) for index in range(1, one.size)]
        self.unordered = np.array([not dimensions[name].ordered for name in self.names])
        self._one_hot = {k: own for k, own in self._centres.items() if self.unordered[k]}
        widths = [len(self._one_hot.get(k, [0])) for k in range(len(self.names))]
        self.groups = np.repeat(np.arange(len(widths)), widths)
        self.least_step = np.zeros(len(widths))
        for k, centres in self._centres.items():
            self.least_step[k] = 1 / len(centres)

    def places(self, evidence: Sequence[Evidence]) -> Array:
        rows = [[item.unit[name] for name in self.names] for item in evidence]
        return self.centred(np.array(rows).reshape(len(rows), len(self.names)))

    def centred(self, places: Array) -> Array:
        places = places.clip(0, 1)
        for k, centres in self._centres.items():
            places[:, k] = centres[np.searchsorted(self._edges[k], places[:, k], side="right")]
        return places

    def features(self, places: Array) -> Array:
        columns = (
            (column == self._one_hot[k]) * 0.5 if k in self._one_hot else column
            for k, column in enumerate(places.T[:, :, None])
        )
        return np.hstack(list(columns))


class _Acquisition:
    def __init__(self, encoding: _Encoding, evidence: Sequence[Evidence], doubt: float) -> None:
        self._encoding, self._doubt = encoding, doubt
        scored = [item for item in evidence if item.score is not None]
        pending = encoding.features(encoding.places([e for e in evidence if e.score is None]))
        places = encoding.places(scored)
        x, y = encoding.features(places), np.array([item.score for item in scored])
        self._goal = GaussianProcess(x, y, encoding.groups, pending)
        self._limits, feasible = [], np.full(len(y), True)
        for excess in np.array([item.excess for item in scored], dtype=float).T:
            feasible &= ~(excess > 0)
            if (known := np.isfinite(excess)).any():
                self._limits.append(
                    GaussianProcess(x[known], excess[known], encoding.groups, x[:0])
                )
        means = self._goal.predict(x)[0]
        self._best = means[feasible].min() if feasible.any() else None
        self.leaders = places[np.lexsort((y, ~feasible))[:_PARENTS]]

    def __call__(self, places: Array) -> Array:
        """As a logarithm. Until a trial is feasible, only that counts."""
        x, worth = self._encoding.features(places), np.zeros(len(places))
        if self._best is not None:
            mean, sd = self._goal.predict(x)
            sd *= self._doubt
            z = ((self._best - mean) / sd).clip(-30)
            worth += np.log(sd * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi)))
        for limit in self._limits:
            mean, sd = limit.predict(x)
            worth += log_ndtr(-mean / sd)
        return worth


def suggestions(
    dimensions: Mapping[str, Dimension], evidence: Sequence[Evidence], seed: int, pruning: bool
) -> Iterator[Unit]:
    """The most promising first, found by a climb from random places and from the best trials."""
    encoding, random = _Encoding(dimensions), np.random.default_rng(seed)
    if pruning and random.random() < _RANDOM_SHARE:
        return iter(())
    acquisition = _Acquisition(
        encoding, most_telling(evidence, _HISTORY), _DOUBT_LEFT if pruning else 1.0
    )
    places = encoding.centred(random.random((_RANDOM, len(dimensions))))
    worth, parents = acquisition(places), acquisition.leaders
    for step in _STEPS:
        near = _neighbours(encoding, parents, step, random)
        places, worth = np.vstack([places, near]), np.concatenate([worth, acquisition(near)])
        parents = places[np.argsort(-worth)[:_PARENTS]]
    distinct = dict.fromkeys(map(tuple, places[np.argsort(-worth)[: 2 * _TRIES]].tolist()))
    return (dict(zip(encoding.names, place, strict=True)) for place in list(distinct)[:_TRIES])


def _neighbours(
    encoding: _Encoding, parents: Array, step: float, random: np.random.Generator
) -> Array:
    """Each differs from its parent in one parameter or in a few."""
    places = parents[random.integers(len(parents), size=_NEIGHBOURS)]
    draws = random.random(places.shape)
    moves = (draws == draws.min(axis=1, keepdims=True)) | (draws < 1.5 / places.shape[1])
    moved = places + random.normal(size=places.shape) * np.maximum(step, encoding.least_step)
    moved = np.where(encoding.unordered, random.random(places.shape), moved)
    return encoding.centred(np.where(moves, moved, places))
