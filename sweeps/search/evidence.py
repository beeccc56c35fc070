"""Trials as a sampler sees them: a place in the unit cube, and how good it turned out."""

import math
import random
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, median
from typing import Any

from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.spec.dimensions import identity
from depthsweep.sweeps.spec.space import ABSENT, Axis
from depthsweep.trainers.interface import Params

Unit = dict[str, float]
"""Each varied parameter's place between 0 and 1."""
_QUANTILE = NormalDist().inv_cdf


@dataclass(frozen=True)
class Evidence:
    unit: Unit
    score: float | None
    """Lower is better. None while there is no result, which keeps samplers away from the place."""
    excess: tuple[float | None, ...] = ()
    """Over each constraint, for a sampler that models them apart."""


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


def with_survivors(
    placed: Sequence[tuple[Trial, Unit]], first_rung: int
) -> list[tuple[Trial, Unit]]:
    """A trial that has outlasted most stopped ones counts as if it had been stopped just now.

    The good trials end last, so with many workers a sampler would long know only the bad ones.
    """
    stopped = [trial.epochs_done for trial, _ in placed if trial.state is TrialState.PRUNED]
    usual = max(first_rung, median(stopped or [math.inf]))  # One may have been stopped by hand.
    return [
        (replace(trial, state=TrialState.PRUNED), unit)
        if trial.epochs_done > usual and not trial.state.ended
        else (trial, unit)
        for trial, unit in placed
    ]


def weigh(
    placed: Sequence[tuple[Trial, Unit]],
    objective: Objective,
    seed: int = 0,
    *,
    apart: bool = False,
) -> list[Evidence]:
    """Score trials by the normal quantile of their rank.

    Ranks put an early epoch's value and a divergence on one scale with final values, and keep a
    few terrible trials from flattening the differences among the good ones. A trial that breaks a
    constraint comes after all that do not, unless the constraints are to be kept `apart`.
    """
    trials = [trial for trial, _ in placed]
    standings: list[tuple[float, ...] | None] = [objective.standing(trial) for trial in trials]
    if objective.others:
        blended = zip(standings, _blend(trials, objective, seed), strict=True)
        standings = [own and (*own[:2], blend) for own, blend in blended]
    if objective.constraints and not apart:
        lost = [
            math.inf if t.state is TrialState.DIVERGED else objective.violation(t) for t in trials
        ]
        standings = [own and (by, *own) for own, by in zip(standings, lost, strict=True)]
    limits = objective.constraints if apart else ()
    return [
        Evidence(
            unit,
            None if share is None else _QUANTILE(share),
            tuple(one.excess(trial) for one in limits),
        )
        for (trial, unit), share in zip(placed, _rank_shares(standings), strict=True)
    ]


def _rank_shares(keys: Sequence[Any]) -> list[float | None]:
    """Between 0 and 1. Equal keys share their place."""
    order = sorted(key for key in keys if key is not None)
    return [
        None
        if key is None
        else (bisect_left(order, key) + bisect_right(order, key)) / 2 / len(order)
        for key in keys
    ]


def _blend(trials: Sequence[Trial], objective: Objective, seed: int) -> list[float]:
    """ParEGO: each proposal weighs the goals anew, and so aims at another part of the front."""
    rng, scores = random.Random(seed), [objective.scores(trial) for trial in trials]
    columns = []
    for k in range(len(objective.goals)):
        weight, shares = rng.expovariate(1), _rank_shares([own and own[k] for own in scores])
        columns.append([weight * (1.0 if share is None else share) for share in shares])
    return [max(row) + 0.05 * sum(row) for row in zip(*columns, strict=True)]


def most_telling(evidence: Sequence[Evidence], count: int) -> list[Evidence]:
    """The best quarter of `count`, and the latest for the rest, in their order."""
    scored = sorted(
        (any((over or 0) > 0 for over in item.excess), item.score, index)
        for index, item in enumerate(evidence)
        if item.score is not None
    )
    best = {index for *_, index in scored[: count // 4]}
    others = [index for index in range(len(evidence)) if index not in best]
    return [evidence[index] for index in sorted([*best, *others[len(best) - count :]])]
