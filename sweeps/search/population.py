"""Population-based training (Jaderberg et al., 2017): who gives way, and to which fork."""

import math
import random
from collections.abc import Sequence

from depthsweep.sweeps.domain.lineage import Fork, Selection
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.spec import pbt
from depthsweep.sweeps.spec.dimensions import Dimension
from depthsweep.sweeps.spec.draws import Draws
from depthsweep.sweeps.spec.space import Space
from depthsweep.trainers.interface import Params

_REDRAW_CHANCE, _STEP = 0.2, 0.2
_TRIES = 50


def select(space: Space, members: Sequence[Trial], epoch: int, room: int) -> Selection:
    """`members` have all reached the epoch. Forks also fill the places of those that were lost."""
    spec, objective = space.spec, space.spec.objective
    assert spec.pbt

    def key(trial: Trial) -> tuple[float, ...]:
        return objective.violation(trial), *(objective.key(trial.metrics) or (math.inf, 0.0))

    ranked = sorted(members, key=lambda trial: (key(trial), trial.number))
    share, rng = pbt.replaced(spec.pbt.population), random.Random(f"{spec.seed} fork {epoch}")
    kept = ranked[: spec.pbt.population - share]
    forks, draws = list[Fork](), Draws(space, members)
    for _ in range(min(room, spec.pbt.population - len(kept)) if kept else 0):
        parent = rng.choice(kept[:share])
        if params := _changed(draws, parent.params, rng):
            forks.append(Fork(parent.number, params))
    stopped = {
        trial.number: (
            f"Stopped at epoch {epoch}: it was number {place} of {len(ranked)} by "
            f"{objective.metric}, and gave way to a fork of a better trial"
        )
        for place, trial in enumerate(ranked, 1)
        if place > spec.pbt.population - len(forks)
    }
    return Selection(epoch, stopped, forks)


def _changed(draws: Draws, params: Params, rng: random.Random) -> Params | None:
    """A valid point that no member has; None if none is found."""
    space = draws.space
    inherited = space.values_behind(params)
    for _ in range(_TRIES):
        moved = {n: _moved(space.varied[n], inherited[n], rng) for n in pbt.mutable(space)}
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
