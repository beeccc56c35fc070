"""The draws of `method: auto` that need no model: spread over the space, or near the defaults."""

import random
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from depthsweep.sweeps.search.evidence import Evidence, Unit
from depthsweep.sweeps.spec.dimensions import Dimension

_TRIES, _RIVALS, _RECENT = 20, 3, 16
_NEAR_SHARE, _NEAR_STEP, _CHANGED_SHARE = 0.85, 0.15, 0.2
_UNTESTED = 0.8


class Pull(NamedTuple):
    defaults: Unit
    trust: float
    """From 1 while no trial has beaten the defaults, down to 0 once all have."""


def trust_in(defaults: Unit, evidence: Sequence[Evidence]) -> float:
    """The share of the results that are worse than that of the trial nearest to the defaults."""
    own = [item for item in evidence if not item.outcome.earlier]
    if not defaults or not own:
        return _UNTESTED if defaults else 0.0

    def distance(item: Evidence) -> float:
        gaps = [
            abs(item.unit[name] - defaults[name]) for name in defaults.keys() & item.unit.keys()
        ]
        return max(gaps, default=1.0)

    nearest = min(own, key=distance)
    if nearest.score is None:
        return 0.0 if nearest.outcome.state.ended else _UNTESTED
    scores = [item.score for item in own if item.score is not None]
    return (_UNTESTED + sum(score > nearest.score for score in scores)) / len(scores)


def draws(
    dimensions: Mapping[str, Dimension],
    evidence: Sequence[Evidence],
    pull: Pull,
    rng: random.Random,
) -> Iterator[Unit]:
    recent = [item.unit for item in evidence[-_RECENT:]]
    for _ in range(_TRIES):
        near = pull.defaults if rng.random() < _NEAR_SHARE * pull.trust**2 else {}
        yield {
            name: _near(near[name], dimension, rng)
            if name in near
            else _apart([unit[name] for unit in recent if name in unit], dimension, rng)
            for name, dimension in dimensions.items()
        }


def _near(place: float, dimension: Dimension, rng: random.Random) -> float:
    if not dimension.ordered:
        return rng.random() if rng.random() < _CHANGED_SHARE else place
    moved = abs(rng.gauss(place, max(_NEAR_STEP, 0.5 / (dimension.size or 100)))) % 2
    return min(moved, 2 - moved)


def _apart(taken: Sequence[float], dimension: Dimension, rng: random.Random) -> float:
    """The emptiest of a few random places. The ends are joined, so that they are not favoured."""
    if not dimension.uniform:
        return rng.random()

    def crowding(place: float) -> float:
        return sum(max(0.0, abs(abs(place - other) - 0.5) - 0.25) ** 2 for other in taken)

    return min((rng.random() for _ in range(_RIVALS)), key=crowding)
