"""Which members of the population give way between two generations, and to which forks."""

import math
import random
from collections.abc import Sequence

from depthsweep.sweeps.domain.actions import Fork, Stop
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.spec.dimensions import Dimension
from depthsweep.sweeps.spec.draws import Draws
from depthsweep.sweeps.spec.model import Pbt
from depthsweep.sweeps.spec.space import Space
from depthsweep.trainers.interface import Params

_REDRAW_CHANCE, _STEP = 0.2, 0.2
_TRIES = 50


def mutable(space: Space) -> list[str]:
    """By default only real ranges, since whole numbers and lists often shape the network."""
    assert space.spec.pbt
    real = [name for name, dimension in space.varied.items() if dimension.size is None]
    return sorted(space.spec.pbt.mutate or real)


def replaced(rule: Pbt) -> int:
    """How many give way after each generation, and how many of the best are forked."""
    return max(1, rule.population // 4)


def select(space: Space, members: Sequence[Trial], epoch: int, room: int) -> list[Stop | Fork]:
    """`members` have all reached the epoch. Forks also fill the places of those that were lost."""
    spec, objective = space.spec, space.spec.objective
    assert spec.pbt

    def key(trial: Trial) -> tuple[float, ...]:
        return objective.violation(trial), *(objective.key(trial.metrics) or (math.inf, 0.0))

    ranked = sorted(members, key=lambda trial: (key(trial), trial.number))
    share, rng = replaced(spec.pbt), random.Random(f"{spec.seed} fork {epoch}")
    kept = ranked[: spec.pbt.population - share]
    forks, draws = list[Fork](), Draws(space, members)
    for _ in range(min(room, spec.pbt.population - len(kept)) if kept else 0):
        parent = rng.choice(kept[:share])
        if params := _changed(draws, parent.params, rng):
            forks.append(Fork(parent.number, params))
    stops = [
        Stop(
            trial.number,
            f"Stopped at epoch {epoch}: it was number {place} of {len(ranked)} by "
            f"{objective.metric}, and gave way to a fork of a better trial",
        )
        for place, trial in enumerate(ranked, 1)
        if place > spec.pbt.population - len(forks)
    ]
    return [*stops, *forks]


def _changed(draws: Draws, params: Params, rng: random.Random) -> Params | None:
    """A valid point that no member has; None if none is found."""
    space = draws.space
    inherited = space.values_behind(params)
    for _ in range(_TRIES):
        moved = {n: _moved(space.varied[n], inherited[n], rng) for n in mutable(space)}
        if point := draws.take(space.point(inherited | moved)):
            return point.params
    return None


def _moved(dimension: Dimension, value: object, rng: random.Random) -> object:
    """Steps are shares of the range, so that they are factors on a logarithmic one."""
    place = dimension.position(value)
    if place is None or rng.random() < _REDRAW_CHANCE:
        return dimension.at(rng.random())
    if not dimension.ordered:
        return value
    step = rng.gauss(0, max(_STEP, 1 / (dimension.size or math.inf)))
    return dimension.at(min(max(place + step, 0.0), 1.0))
