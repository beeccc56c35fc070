"""Races on made-up or recorded results whose true means are known."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from depthsweep.sweeps.spec.limits import MAX_SEEDS
from depthsweep.sweeps.studies.race import forecast, rounds
from depthsweep.sweeps.studies.reruns import FRESH_SEEDS

Array = NDArray[np.float64]
Random = np.random.Generator
Shape = tuple[int, int]
LEAST, MOST = 3, 40
_DRAWN = MAX_SEEDS + FRESH_SEEDS


def _collapsing(random: Random, shape: Shape) -> Array:
    """Every other trial loses one run in five."""
    collapses = ((random.random(shape) < 0.2) - 0.2) / 0.4
    collapses[1::2] = random.normal(size=shape)[1::2]
    return 0.98 * collapses + 0.2 * random.normal(size=shape)


def _one_noisy(random: Random, shape: Shape) -> Array:
    noise = random.normal(size=shape)
    noise[0] *= 5
    return noise


NOISES: dict[str, Callable[[Random, Shape], Array]] = {
    "normal": lambda random, shape: random.normal(size=shape),
    "shared": lambda random, shape: random.normal(size=shape) + 2 * random.normal(size=shape[1]),
    "uneven": lambda random, shape: (
        random.normal(size=shape) * random.lognormal(-0.25, 0.5, (shape[0], 1))
    ),
    "one noisy": _one_noisy,
    "skewed": lambda random, shape: random.exponential(size=shape) - 1,
    "skewed the other way": lambda random, shape: 1 - random.exponential(size=shape),
    "heavy-tailed": lambda random, shape: random.standard_t(3, shape) / 3**0.5,
    "two-humped": _collapsing,
    "discrete": lambda random, shape: (random.poisson(0.5, shape) - 0.5) / 0.5**0.5,
}
"""Each has a mean of 0, and a typical trial's own noise has a standard deviation of 1."""


class Sample(NamedTuple):
    truth: Array
    values: Array
    """A row for each trial. Its last results are kept for its rerun."""


def simulated(noise: str, truth: Array, random: Random) -> Sample:
    return Sample(truth, truth[:, None] + NOISES[noise](random, (len(truth), _DRAWN)))


def resampled(points: Array, random: Random) -> Sample:
    """Seeds are drawn again from each point's recorded ones, whose mean is then the truth."""
    draws = random.integers(points.shape[1], size=(len(points), _DRAWN))
    return Sample(points.mean(axis=1), np.take_along_axis(points, draws, 1))


class Outcome(NamedTuple):
    truth: Array
    standing: rounds.Standing
    seeds: dict[int, int]
    runs: int

    @property
    def is_right(self) -> bool:
        """To reach the limit of seeds is no conclusion, and so no right one."""
        return self.standing.is_settled and not self.is_wrong

    @property
    def is_wrong(self) -> bool:
        found = self.standing
        allowed = 0.0 if found.is_ahead_of_all else found.margin
        return found.is_settled and bool(self.truth[found.leader] - self.truth.min() > allowed)

    @property
    def rules_out_the_best(self) -> bool:
        gap = self.standing.gaps.get(int(self.truth.argmin()))
        return gap is not None and gap.is_behind


def race(
    sample: Sample, margin: float | None, most: int = MOST, before: Outcome | None = None
) -> Outcome:
    rows = sample.values.tolist()
    seeds = dict(before.seeds) if before else dict.fromkeys(range(len(rows)), LEAST)
    reruns: dict[int, list[float]] = {}
    while True:
        results = {
            trial: rounds.with_rerun(dict(enumerate(rows[trial][:count])), reruns.get(trial, []))
            for trial, count in seeds.items()
        }
        standing = rounds.judge(results, margin)
        if wanted := standing.seeds_wanted(seeds, LEAST, most):
            seeds |= wanted
        elif standing.leader not in reruns:
            reruns[standing.leader] = rows[standing.leader][-FRESH_SEEDS:]
        else:
            runs = sum(seeds.values()) + FRESH_SEEDS * len(reruns)
            return Outcome(sample.truth, standing, seeds, runs)


def following_advice(noise: str, random: Random) -> tuple[bool, int, int] | None:
    """Whether the advised seeds settle a race that stopped at 8, their runs, and their forecast."""
    sample, margin, most = simulated(noise, random.uniform(0, 2, 4), random), 0.5, 8
    first = race(sample, margin, most)
    if first.standing.is_settled or not (more := forecast.to_settle(first.standing, most)):
        return None
    later = race(sample, margin, more.limit, first)
    return later.standing.is_settled, later.runs - first.runs, more.runs
