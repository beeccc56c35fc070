"""Trials as a sampler sees them: a place in the unit cube, and how good it turned out."""

import random
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist

from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.spec.dimensions import identity
from depthsweep.sweeps.spec.space import ABSENT, Axis
from depthsweep.trainers.interface import Params

Unit = dict[str, float]
"""Each varied parameter's place between 0 and 1."""


@dataclass(frozen=True)
class Evidence:
    unit: Unit
    score: float | None
    """Lower is better. None while there is no result, which keeps samplers away from the place."""


def locate(axes: Mapping[str, Axis], params: Params) -> Unit | None:
    """Where a trial lies; None if it is outside the space, or sets nothing that varies.

    A parameter that had no effect could have had any value, so it gets a random one.
    """
    varied = {name: axis for name, axis in sorted(axes.items()) if axis.dimension.size != 1}
    values = {name: axis.read(params) for name, axis in varied.items()}
    if all(value is ABSENT for value in values.values()):
        return None
    rng, unit = random.Random(identity(params)), {}
    for name, value in values.items():
        place = rng.random() if value is ABSENT else varied[name].dimension.position(value)
        if place is None:
            return None
        unit[name] = place
    return unit


def weigh(placed: Sequence[tuple[Trial, Unit]], objective: Objective) -> list[Evidence]:
    """Score trials by the normal quantile of their rank.

    Ranks put an early epoch's value and a divergence on one scale with final values, and keep a
    few terrible trials from flattening the differences among the good ones.
    """
    standings = [objective.standing(trial) for trial, _ in placed]
    order = sorted(filter(None, standings))
    quantile = NormalDist().inv_cdf
    return [
        Evidence(
            unit,
            quantile((bisect_left(order, s) + bisect_right(order, s)) / 2 / len(order))
            if s
            else None,
        )
        for (_, unit), s in zip(placed, standings, strict=True)
    ]
