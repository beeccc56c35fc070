"""The points that need no results to choose: `try_first`, then the grid or random draws."""

import math
import random
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property

from depthsweep.sweeps.domain.records import Trial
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
        # By their places, since other ranges would fill in what they leave open differently.
        tried = {trial.draw.get("first") for trial in trials}
        self._first = (k for k in range(len(space.spec.try_first)) if k not in tried)

    def take(self, point: Point | None) -> Point | None:
        """The point, now marked as taken; None if it was before, or the trainer refuses it."""
        if point is None or point.key in self._taken:
            return None
        if any(o.fatal for o in self.space.trainer.objections(point.params, self.space.data)):
            return None
        self._taken.add(point.key)
        return point

    def take_first(self) -> tuple[int, Point] | None:
        """The next point of `try_first`, with its place there."""
        for index in self._first:
            if point := self.take(self.first_point(index)):
                return index, point
        return None

    def first_point(self, index: int) -> Point | None:
        """An entry of `try_first`, with what it leaves open drawn so that all it names counts."""
        given = self.space.spec.try_first[index]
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
        """The grid's next point, or a random one; None when the space is used up."""
        if self.space.spec.method != "grid":
            tries = _TRIES if self.space.points is None else _TRIES_BEFORE_LIST
            for values in self._random(str(len(self._taken)), tries):
                if point := self.take(self.space.point(values)):
                    return point
        while self._listed:
            if point := self.take(self._listed.popleft()):
                return point
        return None

    def used_up(self) -> bool:
        points = self.space.points
        enough = points is not None and len(self._taken) >= len(points)
        return enough and all(point.key in self._taken for point in points or ())

    def count(self) -> tuple[int, float]:
        """How many points of `try_first` are left, and how many others. This takes the first."""
        first, points = len(list(iter(self.take_first, None))), self.space.points
        return first, math.inf if points is None else sum(p.key not in self._taken for p in points)

    def _random(self, stream: str, count: int) -> Iterator[Values]:
        rng = random.Random(f"{self.space.spec.seed} {stream}")
        names = sorted(self.space.varied)
        for _ in range(count):
            yield self.space.values_at({name: rng.random() for name in names})

    @cached_property
    def _listed(self) -> deque[Point]:
        space = self.space
        points = list(space.points or ())
        if space.spec.method == "grid":
            # Longest first, so that the sweep does not end on one long trial and idle workers.
            points.sort(key=lambda point: -space.trainer.cost(point.params, space.data))
        else:
            random.Random(space.spec.seed).shuffle(points)
        return deque(points)
