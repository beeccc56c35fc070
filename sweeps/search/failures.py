"""Whether a sweep in which every trial fails would fail with any parameters.

Each varied parameter is cut into regions: its single values, or the quarters of a long range.
The failures show that the parameters are not the cause only once they cover every region.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property

from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.spec.space import ABSENT, Point, Space
from depthsweep.trainers.interface import Params

FAILURES_TO_SUSPECT = 5
"""With so many failures and no other outcome, the search looks for any point that works."""
_MOST_FAILURES_WHEN_SAMPLING = 40
"""In a space too large to list, `exclude` and `when` may leave a region out of reach."""
_MOST_VALUES, _PARTS_OF_A_RANGE = 8, 4

Region = tuple[str, int | float]
_SMALLEST: Region = ("", 0)
"""The point with the least of every number, which may be the only one that fits in memory."""


class FailureCoverage:
    def __init__(self, space: Space) -> None:
        self._space = space

    def is_complete(self, failed: Sequence[Trial]) -> bool:
        """Whether these failures are evidence that no point of the space would work."""
        if len(failed) < FAILURES_TO_SUSPECT:
            return False
        covers_listed = self.most_different(failed) is None
        if self._space.points is not None:
            return covers_listed
        everything = sum(map(self._count, self._space.varied))
        covers_ranges = len(self._covered(failed) - {_SMALLEST}) >= everything
        return len(failed) >= _MOST_FAILURES_WHEN_SAMPLING or (covers_listed and covers_ranges)

    def most_different(self, tried: Iterable[Trial]) -> Point | None:
        """The listed point that lies in the most regions which no trial has been in."""
        covered = self._covered(tried)
        # A grid lists its longest trials first, and the short ones are the likeliest to work.
        best = max(
            reversed(self._listed), key=lambda listed: len(listed[1] - covered), default=None
        )
        return best[0] if best and best[1] - covered else None

    def _covered(self, trials: Iterable[Trial]) -> set[Region]:
        """A trial from before the sweep was steered to other constants says nothing of these."""
        space = self._space
        if space.points is not None:
            trials = (t for t in trials if space.key(space.current(t.params)) in self._keys)
        return {region for trial in trials for region in self._regions(trial.params)}

    @cached_property
    def _keys(self) -> set[bytes]:
        return {point.key for point, _ in self._listed}

    @cached_property
    def _listed(self) -> list[tuple[Point, set[Region]]]:
        """Of a space that is too large to list, just the smallest point."""
        space = self._space
        if (points := space.points) is None:
            smallest = space.point(
                {name: dimension.ends()[0] for name, dimension in space.varied.items()}
            )
            points = [smallest] if smallest else []
        points = sorted(points, key=lambda point: -space.trainer.cost(point.params, space.data))
        return [(point, self._regions(point.params)) for point in points]

    def _count(self, name: str) -> int:
        dimension = self._space.varied[name]
        is_long = dimension.size is None or (dimension.ordered and dimension.size > _MOST_VALUES)
        return _PARTS_OF_A_RANGE if is_long else dimension.size or 0

    def _regions(self, params: Params) -> set[Region]:
        regions, is_smallest = set[Region](), True
        for name, dimension in self._space.varied.items():
            value = self._space.read(params, name)
            if value is ABSENT or (place := dimension.position(value)) is None:
                continue
            count = self._count(name)
            is_whole = count == dimension.size
            regions.add((name, place if is_whole else min(int(place * count), count - 1)))
            is_smallest &= not dimension.ordered or value == dimension.ends()[0]
        return regions | {_SMALLEST} if is_smallest else regions
