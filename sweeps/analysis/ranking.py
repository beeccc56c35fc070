"""The trials in order, and which of them may still be the best."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from depthsweep.sweeps.analysis import inference, scope, selection
from depthsweep.sweeps.analysis.compare import constant
from depthsweep.sweeps.analysis.design import results_by_seed
from depthsweep.sweeps.analysis.inference import ALPHA
from depthsweep.sweeps.analysis.parameters import Setting, flatten, pick
from depthsweep.sweeps.analysis.validity import flaws
from depthsweep.sweeps.domain.constraints import measure
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.summary import Summary, summarize


@dataclass(frozen=True, kw_only=True)
class Ranked:
    rank: int
    """From 1."""
    trial: int
    confirms: int | None
    params: Setting
    """Only those that vary in the sweep."""
    score: Summary
    """The sweep's goal metric."""
    test_error: Summary | None
    """The held-out metric, which `metric.test` names. It is shown, and never ranked on."""
    tied: bool | None
    """Whether it may still be the best, by subset selection. True for the best.

    Null when that cannot be judged: with one seed, or when neither of the two varies by seed.
    """
    p_value: float | None
    """That it is as good as the best, corrected for selection. Null after a race for seeds."""
    metrics: dict[str, Summary] = field(default_factory=dict)
    """Further goals and constraints, then a script's other metrics, the most telling first."""
    flaw: str | None = None
    """Set if it learnt nothing, or its loss exploded."""


def without_confirmed(ranked: Sequence[Ranked], reruns: Sequence[Ranked]) -> list[Ranked]:
    """So that a configuration is shown once, under its rerun's number and with its result."""
    confirmed = {rerun.confirms for rerun in reruns}
    return [one for one in ranked if one.trial not in confirmed]


def other_columns(ranked: Sequence[Ranked], most: int | None = None) -> list[str]:
    """The names of the other metrics that a table of these rows has room for."""
    return list(dict.fromkeys(name for one in ranked for name in one.metrics))[:most]


def rank(sweep: Sweep, everyone: Sequence[Trial], entrants: list[Trial]) -> list[Ranked]:
    """The complete ones of the entrants, best first."""
    metric, held_out = scope.objective(sweep).metric, scope.held_out_metric(sweep)
    names = scope.differing(scope.searched(everyone))
    if any(trial.is_rerun for trial in entrants):  # A rerun may have other values.
        names = scope.differing(everyone)
    order = scope.best_first(sweep, entrants)
    others, flawed = scope.other_metrics(sweep, order), flaws(sweep, everyone)
    p_values = _p_values(sweep, order)
    ranked = [
        Ranked(
            rank=place,
            trial=trial.number,
            confirms=trial.confirms,
            params=pick(flatten(trial.params), names),
            score=trial.summary(metric),
            test_error=trial.summary(held_out) if trial.metrics.get(held_out) else None,
            tied=None if p is None else p >= ALPHA,
            p_value=p,
            flaw=flawed.get(trial.number),
            metrics={k: summarize(own, trial.folds) for k in others if (own := _values(trial, k))},
        )
        for place, (trial, p) in enumerate(zip(order, p_values, strict=True), 1)
    ]
    if ranked and ranked[0].score.n > 1:
        is_judged = any(row.tied is not None for row in ranked) or not ranked[1:]
        if is_judged or not constant(ranked[0].score.values):
            ranked[0] = replace(ranked[0], tied=True)
    return ranked


def _p_values(sweep: Sweep, order: Sequence[Trial]) -> list[float | None]:
    objective = scope.objective(sweep)
    if len(order) < 2 or all(len(trial.seeds) < 2 for trial in order):
        return [None] * len(order)
    leader_seeds = order[0].seeds
    paired = (
        2 * sum(len({*leader_seeds} & {*trial.seeds}) > 0 for trial in order[1:]) >= len(order) - 1
    )
    values = results_by_seed(order, objective.metric, leader_seeds if paired else None)
    found = selection.p_values(
        objective.oriented(1.0) * values,
        paired=paired,
        were_added=inference.was_tested_before(order, sweep.amendments),
        replication=order[0].replication,
    )
    return [None if math.isnan(p) else p for p in found]


def _values(trial: Trial, metric: str) -> list[float]:
    value = None if trial.metrics.get(metric) else measure(trial, metric)
    return trial.metrics.get(metric, []) if value is None else [value]
