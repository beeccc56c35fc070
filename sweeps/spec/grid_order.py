"""The order of a grid's points, such that a grid which is cut short has covered each parameter."""

from collections import deque
from collections.abc import Iterable

import numpy as np

from depthsweep.sweeps.spec.space import ABSENT, Point, Space
from depthsweep.sweeps.spec.values import identity, is_number

_SHORT_LIST = 8
"""A list of up to this many values is tried as it is written, unless a budget may cut it."""


class GridOrder:
    """The next point is the one whose values have been tried least.

    Of equals, and throughout the last quarter, the longest trial goes first, so that the sweep does
    not end on one long trial and idle workers. Then comes the point that shares the fewest pairs
    of values with earlier ones, so that no two parameters move together. The order depends only
    on which points are taken.
    """

    def __init__(self, space: Space, taken: Iterable[bytes]) -> None:
        self._points = points = space.points or []
        self._left = {point.key: index for index, point in enumerate(points)}
        may_be_cut = space.spec.time_budget or (space.spec.run_cap or len(points)) < len(points)
        columns = [_levels(space, name, points, spread=bool(may_be_cut)) for name in space.varied]
        self._levels = np.array(columns, dtype=np.int64).reshape(len(columns), len(points))
        self._counts = [np.zeros(max(column, default=0) + 1) for column in columns]
        self._is_taken = np.zeros(len(points), dtype=bool)
        self._shared = np.zeros(len(points), dtype=np.int64)
        self._places = self._levels.sum(axis=0)
        # A budget must not leave only the longest trials.
        costs = (0 if may_be_cut else space.trainer.cost(p.params, space.data) for p in points)
        self._costs = np.fromiter(costs, dtype=float)
        for key in taken:
            self.take(key)

    def take(self, key: bytes) -> None:
        if (index := self._left.pop(key, None)) is None:
            return
        self._is_taken[index], own = True, self._levels[:, index]
        for counts, level in zip(self._counts, own, strict=True):
            counts[level] += 1
        alike = ((self._levels == own[:, None]) & (own[:, None] > 0)).sum(axis=0)
        self._shared += alike * alike

    def pop(self) -> Point | None:
        if not self._left:
            return None
        surplus = np.zeros(len(self._points))
        for counts, levels in zip(self._counts, self._levels, strict=True):
            if tried := counts[1:].sum():
                over_mean = counts - tried / (len(counts) - 1)
                over_mean[0] = 0
                surplus += over_mean[levels]
        is_ending = len(self._left) <= len(self._points) / 4
        first = (-self._costs, surplus) if is_ending else (surplus, -self._costs)
        best = np.flatnonzero(~self._is_taken)
        for keys in (*first, self._shared, self._places):
            best = best[keys[best] <= keys[best].min() + 1e-9]
        self.take((point := self._points[int(best[0])]).key)
        return point


def _levels(space: Space, name: str, points: list[Point], *, spread: bool) -> list[int]:
    """Number each point's value from 1, in the order to try them. It is 0 if it has no effect."""
    values = [space.read(point.params, name) for point in points]
    keys = [None if value is ABSENT else identity(value) for value in values]
    by_key = {key: value for key, value in zip(keys, values, strict=True) if key is not None}
    order = list(by_key)
    if space.varied[name].ordered and (spread or len(order) > _SHORT_LIST):
        # Where `when` does not hold, a trainer fills in its default, which may be null.
        others = [key for key in order if not is_number(by_key[key])]
        numeric = [key for key in order if key not in others]
        order = _ends_then_middles(sorted(numeric, key=by_key.__getitem__)) + others
    numbers = {key: number for number, key in enumerate(order, 1)}
    return [0 if key is None else numbers[key] for key in keys]


def _ends_then_middles(ordered: list[str]) -> list[str]:
    """Any start of the result is spread over the whole range."""
    if len(ordered) < 3:
        return ordered
    indices, gaps = [0, len(ordered) - 1], deque([(0, len(ordered) - 1)])
    while gaps:
        low, high = gaps.popleft()
        if high - low > 1:
            indices.append(middle := (low + high) // 2)
            gaps += (low, middle), (middle, high)
    return [ordered[index] for index in indices]
