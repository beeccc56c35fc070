"""Trials as a sampler sees them: a place in the unit cube, and how good it turned out."""

import math
import random
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import NormalDist, median
from typing import Any, NamedTuple

from depthsweep.sweeps.domain.states import TrialState

Unit = dict[str, float]
"""Each parameter's place between 0 and 1. One that had no effect in a trial is absent."""
_QUANTILE = NormalDist().inv_cdf
_LEAST_FOR_LEADS = 4


class Outcome(NamedTuple):
    unit: Unit
    state: TrialState
    scores: tuple[float, ...] = ()
    """The latest for each goal. Lower is better."""
    step: int = 0
    """How far it came, unless it is complete."""
    excess: Mapping[str, float] = {}
    """Over each constraint that it has reported. Above 0 it is broken."""
    seconds: float | None = None
    source: int = 0
    """Above 0 for results under other settings, such as fewer epochs. Each is ranked apart."""
    earlier: bool = False
    """Whether it comes from `warm_start`."""
    given: bool = False
    """Whether the user chose it, and not the search."""
    tie_break: float = 0.0
    """What orders trials with equal scores, as in the sweep's ranking."""

    @property
    def violation(self) -> float:
        return sum(max(excess, 0) for excess in self.excess.values()) if self.excess else 0.0


class Evidence(NamedTuple):
    outcome: Outcome
    score: float | None
    """Lower is better. None while there is no result, which keeps samplers away from the place."""

    @property
    def unit(self) -> Unit:
        return self.outcome.unit

    def filled(self, names: Iterable[str]) -> Unit:
        """A parameter that had no effect could have had any value, so it gets a random one."""
        rng = random.Random(repr(sorted(self.unit.items())))
        return {name: self.unit[name] if name in self.unit else rng.random() for name in names}


def with_survivors(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """A trial that has outlasted most stopped ones counts as if it had been stopped just now.

    The good trials end last, so with many workers a sampler would long know only the bad ones.
    """
    usual = median([one.step for one in outcomes if one.state is TrialState.PRUNED] or [math.inf])
    return [
        one._replace(state=TrialState.PRUNED)
        if one.state is TrialState.RUNNING and one.scores and one.step > usual
        else one
        for one in outcomes
    ]


def weigh(outcomes: Sequence[Outcome], seed: int = 0) -> list[Evidence]:
    """Score trials by the normal quantile of their rank.

    Ranks put an early epoch's value and a divergence on one scale with final values, and keep a
    few terrible trials from flattening the differences among the good ones. A trial that breaks a
    constraint comes after all that do not.
    """
    evidence: list[Evidence] = []
    for group in _by_source(outcomes):
        keys = [
            standing and (math.inf if standing.value == math.inf else outcome.violation, standing)
            for outcome, standing in zip(group, _standings(group, seed), strict=True)
        ]
        scores = (None if share is None else _QUANTILE(share) for share in _rank_shares(keys))
        evidence += map(Evidence, group, scores)
    return evidence


def weigh_with_values(outcomes: Sequence[Outcome], seed: int = 0) -> list[Evidence]:
    """As `weigh`, for a model that treats constraints apart, and with two things that ranks lose.

    A trial may be complete only because it had no rivals yet, so its value is ranked as well as its
    standing. And among the better half, the size of a lead counts as well as its order.
    """
    evidence: list[Evidence] = []
    for group in _by_source(outcomes):
        standings = _standings(group, seed)
        values = [math.nan if standing is None else standing.value for standing in standings]
        by_value = _rank_shares([one and (one.value, one.tie_break) for one in standings])
        scores = [
            None if a is None or b is None else _QUANTILE((a + b) / 2)
            for a, b in zip(_rank_shares(standings), by_value, strict=True)
        ]
        finite = sorted(filter(math.isfinite, values))
        if len(finite) >= _LEAST_FOR_LEADS and (middle := finite[len(finite) // 2]) > finite[0]:
            best = min(score for score in scores if score is not None)
            for k, (score, value) in enumerate(zip(scores, values, strict=True)):
                if score is not None and finite[0] <= value <= middle:
                    scores[k] = (score + best * (middle - value) / (middle - finite[0])) / 2
        evidence += map(Evidence, group, scores)
    return evidence


def _by_source(outcomes: Sequence[Outcome]) -> Iterable[list[Outcome]]:
    groups = defaultdict(list)
    for outcome in outcomes:
        groups[outcome.source].append(outcome)
    return groups.values()


class _Standing(NamedTuple):
    """Complete trials come first, then pruned ones by how far they got, then diverged ones."""

    stopped: float
    value: float
    tie_break: float = 0.0


def _standings(outcomes: Sequence[Outcome], seed: int) -> list[_Standing | None]:
    def standing(outcome: Outcome, value: float | None) -> _Standing | None:
        if outcome.state is TrialState.DIVERGED or value == math.inf:
            return _Standing(math.inf, math.inf)
        if value is not None and outcome.state is TrialState.COMPLETE:
            return _Standing(-math.inf, value, outcome.tie_break)
        if value is not None and outcome.state is TrialState.PRUNED:
            return _Standing(-outcome.step, value, outcome.tie_break)
        return None

    return list(map(standing, outcomes, _blend(outcomes, seed)))


def _rank_shares(keys: Sequence[Any]) -> list[float | None]:
    """Between 0 and 1. Equal keys share their place."""
    order = sorted(key for key in keys if key is not None)
    return [
        None
        if key is None
        else (bisect_left(order, key) + bisect_right(order, key)) / 2 / len(order)
        for key in keys
    ]


def _blend(outcomes: Sequence[Outcome], seed: int) -> list[float | None]:
    """ParEGO: each proposal weighs the goals anew, and so aims at another part of the front."""
    goals = max(len(outcome.scores) for outcome in outcomes)
    if goals < 2:
        return [outcome.scores[0] if outcome.scores else None for outcome in outcomes]
    rng, columns = random.Random(seed), []
    for k in range(goals):
        weight = rng.expovariate(1)
        shares = _rank_shares([one.scores[k] if one.scores[k:] else None for one in outcomes])
        columns.append([weight * (1.0 if share is None else share) for share in shares])
    return [
        max(row) + 0.05 * sum(row) if outcome.scores else None
        for outcome, *row in zip(outcomes, *columns, strict=True)
    ]


def most_telling(evidence: Sequence[Evidence], count: int) -> list[Evidence]:
    """The best quarter of `count`, and the latest for the rest, in their order."""
    if len(evidence) <= count:
        return list(evidence)
    scored = sorted(
        (item.outcome.violation > 0, item.score, index)
        for index, item in enumerate(evidence)
        if item.score is not None
    )
    best = {index for *_, index in scored[: count // 4]}
    others = [index for index in range(len(evidence)) if index not in best]
    return [evidence[index] for index in sorted([*best, *others[len(best) - count :]])]
