"""Each varied parameter as the model sees it: a grid of its values, and where each trial lies."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from depthsweep.sweeps.analysis.parameters import distinct, fits_axis, is_logarithmic
from depthsweep.sweeps.spec.dimensions import Choice, Dimension
from depthsweep.sweeps.spec.space import ABSENT
from depthsweep.sweeps.spec.values import identity

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]

_MOST_LISTED = 12
"""Numbers that are more than these are treated as a range."""
_GRID_POINTS = 41
_SHAPES = 12
"""A curve over a range is a sum of so many shapes: a line, a parabola, then ever faster waves."""
_TAIL = 0.01
"""Of a distribution that is not uniform, the share at each end that the grid leaves out."""


@dataclass(frozen=True, kw_only=True)
class Scale:
    name: str
    values: list[Any]
    """All that were tried of a list, or evenly spaced ones of a range."""
    grid: Array
    """The places of `values`, in rising order."""
    places: Array
    """Of the trials. NaN for one that lacks the parameter."""
    is_ordered: bool
    is_range: bool

    @property
    def weights(self) -> Array:
        """How much of the search space each of `values` stands for."""
        weights = np.ones(len(self.grid))
        if self.is_range:
            middles = (self.grid[1:] + self.grid[:-1]) / 2
            weights = np.diff([self.grid[0], *middles, self.grid[-1]])
        return weights / float(weights.sum())

    def holds(self, value: Any) -> bool:
        if self.is_range:
            return fits_axis(value) and bool(self.values[0] <= value <= self.values[-1])
        return identity(value) in map(identity, self.values)

    def of_trials(self, kept: Mask) -> "Scale":
        return replace(self, places=self.places[kept])

    def of_values(self, kept: Mask) -> "Scale":
        values = [value for value, is_kept in zip(self.values, kept, strict=True) if is_kept]
        return replace(self, values=values, grid=self.grid[kept])

    def shapes(self) -> tuple[Array, Array]:
        """At the grid and at the trials. Over the grid they are orthonormal, and average to 0.

        They are all 0 for a trial that lacks the parameter, which makes it an average one.
        """
        root = np.sqrt(self.weights)[:, None]
        on_grid, triangle = np.linalg.qr(root * self._raw_shapes(self.grid))
        at_trials = np.linalg.solve(triangle.T, self._raw_shapes(self.places).T).T
        at_trials[np.isnan(self.places)] = 0.0
        return (on_grid / root)[:, 1:], at_trials[:, 1:]

    def _raw_shapes(self, places: Array) -> Array:
        places = np.nan_to_num(places)[:, None]
        if not self.is_ordered:
            return np.hstack([np.ones_like(places), places == self.grid[1:]])
        unit = ((places - self.grid[0]) / np.ptp(self.grid)).clip(0, 1)
        count = min(_SHAPES, len(self.grid) - 1)
        waves = np.cos(math.pi * unit * np.arange(3, count + 1))
        return np.hstack([unit ** np.arange(3), waves])[:, : count + 1]


def scale_of(name: str, dimension: Dimension, taken: Sequence[Any]) -> Scale | None:
    """`taken` has each trial's value, or `ABSENT`. None unless they differ."""
    values = distinct(value for value in taken if value is not ABSENT)
    if len(values) < 2:
        return None
    is_ordered = all(map(fits_axis, values))
    is_listed = isinstance(dimension, Choice) or (dimension.size or math.inf) <= _MOST_LISTED
    is_range = is_ordered and not (is_listed and len(values) <= _MOST_LISTED)
    if is_range:
        values, place = _range(dimension, values)
    else:
        ranks = {identity(value): float(rank) for rank, value in enumerate(values)}

        def place(value: Any) -> float:
            return ranks[identity(value)]

    return Scale(
        name=name,
        values=values,
        grid=np.array([place(value) for value in values]),
        places=np.array([math.nan if value is ABSENT else place(value) for value in taken]),
        is_ordered=is_ordered,
        is_range=is_range,
    )


def _range(dimension: Dimension, tried: Sequence[Any]) -> tuple[list[Any], Callable[[Any], float]]:
    """The spec's range, unless steering or `try_first` has put trials outside it."""
    if dimension.ordered and all(dimension.position(value) is not None for value in tried):
        tail = 0.0 if dimension.uniform else _TAIL
        spaced = [dimension.at(float(unit)) for unit in np.linspace(tail, 1 - tail, _GRID_POINTS)]
        if dimension.size is None:  # Its draws stop a hair short of the ends.
            gaps = zip(spaced, np.gradient(spaced), strict=True)
            spaced = [round(v, 3 - math.floor(math.log10(gap or 1))) + 0.0 for v, gap in gaps]

        def place(value: Any) -> float:
            position = dimension.position(value)
            return float(value > tried[0]) if position is None else position

        return distinct(spaced), place
    is_log = is_logarithmic(tried)
    spaced = (np.geomspace if is_log else np.linspace)(tried[0], tried[-1], _GRID_POINTS).tolist()
    if all(isinstance(value, int) for value in tried):
        spaced = [round(value) for value in spaced]
    return distinct(spaced), math.log if is_log else float
