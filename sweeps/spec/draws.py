"""Draws the points that depend on no results: `try_first` and the defaults, then the others."""

import math
import random
from collections.abc import Iterator, Sequence
from functools import cached_property

from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.spec.grid_order import GridOrder
from depthsweep.sweeps.spec.space import Point, Space, Values

_TRIES_BEFORE_LIST = 20
_TRIES = 2_000


class Draws:
    """Hands out valid points, none twice.

    The next point depends only on the spec and on the points taken, so a restart changes nothing.
    """

    def __init__(self, space: Space, trials: Sequence[Trial] = ()) -> None:
        self.space = space
        self._taken = {space.key(space.current(trial.params)) for trial in trials}
        # Points of `try_first` are recognised by their index. After steering, a point that leaves
        # some parameters open would be completed with other values, and so would run again.
        tried = {trial.draw.get("first") for trial in trials}
        self._grid: GridOrder | None = None
        self._given = space.spec.first_points()
        self._first = (index for index in self._given if index not in tried)

    def allows(self, point: Point | None) -> bool:
        """Return False if the point is taken already or the trainer objects."""
        if point is None or point.key in self._taken:
            return False
        return not any(
            o.fatal for o in self.space.trainer.objections(point.params, self.space.data)
        )

    def take(self, point: Point | None) -> Point | None:
        """Mark and return the point. Return None if it is not allowed."""
        if point is None or not self.allows(point):
            return None
        self._taken.add(point.key)
        if self._grid:
            self._grid.take(point.key)
        return point

    def take_first(self) -> tuple[int, Point] | None:
        """Take the next of the spec's `first_points`, and return its index with it."""
        for index in self._first:
            if point := self.take(self.first_point(index)):
                return index, point
        return None

    def first_point(self, index: int) -> Point | None:
        """Complete one of the first points by drawing the parameters that it leaves open.

        Of many draws, the one is chosen in which most of the entry's own values have an effect.
        """
        given = self._given[index]
        best, most = None, -1
        for values in self._random(f"first {index}", 100):
            point = self.space.point(values | given)
            count = (
                sum(self.space.read(point.params, n) == given[n] for n in given) if point else -1
            )
            if count > most:
                best, most = point, count
            if most == len(given):
                break
        return best

    def take_next(self) -> Point | None:
        """Take the grid's next point or a random one. Return None when the space is used up."""
        if self.space.spec.search_method == "grid":
            self._grid = self._grid or GridOrder(self.space, self._taken)
            return next(filter(self.take, iter(self._grid.pop, None)), None)
        tries = _TRIES if self.space.points is None else _TRIES_BEFORE_LIST
        for values in self._random(str(len(self._taken)), tries):
            if point := self.take(self.space.point(values)):
                return point
        return next(filter(self.take, self._shuffled), None)

    def used_up(self) -> bool:
        points = self.space.points
        enough = points is not None and len(self._taken) >= len(points)
        return enough and all(point.key in self._taken for point in points or ())

    def count(self) -> tuple[int, float]:
        """Return how many of the first points are left, and how many other points.

        Counting marks the first points as taken.
        """
        first, points = len(list(iter(self.take_first, None))), self.space.points
        return first, math.inf if points is None else sum(p.key not in self._taken for p in points)

    def _random(self, stream: str, count: int) -> Iterator[Values]:
        rng = random.Random(f"{self.space.spec.seed} {stream}")
        names = sorted(self.space.varied)
        for _ in range(count):
            yield self.space.values_at({name: rng.random() for name in names})

    @cached_property
    def _shuffled(self) -> Iterator[Point]:
        points = list(self.space.points or ())
        random.Random(self.space.spec.seed).shuffle(points)
        return iter(points)
