"""What the learning curves show: training that was too short or too long, or stopped too soon."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import median

import numpy as np
from numpy.typing import NDArray

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.parameters import flatten, show
from depthsweep.sweeps.domain.records import Epoch, Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.domain.summary import mean
from depthsweep.sweeps.spec.metric_names import words_of
from depthsweep.sweeps.spec.model import spec_of

_LEADERS, _LEAST_EPOCHS, _DEVIATIONS = 3, 4, 2.5
_MATTERS, _MATTERS_AT_LEAST = 0.05, 0.005
"""Shares of the result, or of all that training gained, that a change must exceed."""
_ANNEALING = {"cosine", "cos", "onecycle", "cycle", "linear", "polynomial"}
_ANNEALED_TO, _LEAST_ANNEALED_EPOCHS = 0.1, 10
_LEAST_OVERTAKEN, _SHARE_OVERTAKEN = 3, 1 / 3

Scores = NDArray[np.float64]
"""A curve in the order of its epochs. Lower is better."""


def of_training_length(
    sweep: Sweep, trials: Sequence[Trial], epochs: Sequence[Epoch]
) -> Iterator[str]:
    """Whether the best trials were still improving at their end, or were past their peak."""
    ranked, objective = scope.best_first(sweep, scope.searched(trials)), scope.objective(sweep)
    leaders = ranked[: min(_LEADERS, math.ceil(len(ranked) / 2))]
    histories = _histories(sweep, leaders, epochs)
    if not leaders or len(histories[leaders[0].number]) < _LEAST_EPOCHS:
        return
    history = histories[leaders[0].number]
    curves = [np.array([*own.values()]) for own in histories.values() if len(own) >= _LEAST_EPOCHS]
    least, metric = _least_that_matters(sweep, leaders, curves), objective.metric
    who = "The best trials" if curves[1:] else "The best trial"
    unit = "report" if objective.step else "epoch"
    if loss := _loss_since_peak(curves, least):
        if spec_of(sweep).metric.summary != "best":
            peak = list(history)[int(_smoothed(curves[0]).argmin())]
            yield (
                f"{who} peaked near {unit} {peak} of {max(history)}, and {metric} then got "
                f"{show(loss, 2)} worse{_sign_of_overfitting(metric)}. "
                "Train less, or set `metric.summary: best`."
            )
        return
    # Under a schedule that anneals, any run gains late, so only its very end tells.
    is_annealed = _is_annealed(leaders[0], epochs)
    is_too_short = is_annealed and len(history) < _LEAST_ANNEALED_EPOCHS
    longer_lost = not objective.step and any(t.epochs_done > 1.25 * max(history) for t in ranked)
    share = 0.1 if is_annealed else 0.25
    if is_annealed:
        least = max(least, _MATTERS * _gained(curves))
    if not (is_too_short or longer_lost) and _is_improving(curves, share, least):
        yield (
            f"{who} {'were' if curves[1:] else 'was'} still improving at the last {unit}, so "
            "longer training may do better, and may change the order."
        )


def _sign_of_overfitting(metric: str) -> str:
    is_held_out = {"val", "valid", "validation", "eval", "dev", "test"} & set(words_of(metric))
    return ", a sign of overfitting" if is_held_out and "return" not in metric else ""


def _histories(
    sweep: Sweep, trials: Sequence[Trial], epochs: Sequence[Epoch]
) -> dict[int, dict[int, float]]:
    """Each trial's scores by epoch, in order."""
    objective = scope.objective(sweep)
    found: dict[int, dict[int, float]] = {trial.number: {} for trial in trials}
    for epoch in sorted((e for e in epochs if e.trial in found), key=lambda epoch: epoch.epoch):
        score = objective.score(epoch.metrics)
        if score is not None and abs(score) < 1e100:
            found[epoch.trial][epoch.epoch] = score
    return found


def _least_that_matters(sweep: Sweep, leaders: Sequence[Trial], curves: Sequence[Scores]) -> float:
    if margin := spec_of(sweep).margin:
        return margin
    gained = _gained(curves)
    level = median(abs(float(curve.min())) for curve in curves)
    metric = scope.objective(sweep).metric
    between_seeds = median(trial.summary(metric).sd or 0.0 for trial in leaders)
    return max(_MATTERS * min(level, gained), _MATTERS_AT_LEAST * gained, between_seeds / 2)


def _gained(curves: Sequence[Scores]) -> float:
    return median(float(curve[0] - curve.min()) for curve in curves)


def _jitter(curves: Sequence[Scores]) -> float:
    """The standard deviation of one epoch's score, from second differences late in training."""
    bends = np.concatenate([np.diff(curve[len(curve) // 2 - 1 :], 2) for curve in curves])
    return float(np.sqrt(np.mean(bends**2) / 6))


def _is_improving(curves: Sequence[Scores], share: float, least: float) -> bool:
    """Over that last share of training. The last epoch picked the leaders, so its luck would pass
    for a gain: they must be improving without it too.
    """
    for end in (None, -1):
        gains, variances = [], []
        for curve in curves:
            stretch = curve[:end][-(max(1, round(share * len(curve))) + 1) :]
            times = np.linspace(-0.5, 0.5, len(stretch))
            gains.append(-float(times @ stretch / (times @ times)))
            variances.append(1 / float(times @ times))
        error = _jitter(curves) * math.sqrt(sum(variances)) / len(curves)
        if gains[0] <= 0 or median(gains) <= least or mean(gains) <= _DEVIATIONS * error:
            return False
    return True


def _width(curve: Scores) -> int:
    return max(1, len(curve) // 8)


def _smoothed(curve: Scores) -> Scores:
    """A running mean of the same length."""
    width = _width(curve)
    padded = np.pad(curve, (width // 2, (width - 1) // 2), mode="edge")
    return np.convolve(padded, np.ones(width) / width, mode="valid")


def _loss_since_peak(curves: Sequence[Scores], least: float) -> float | None:
    losses, by_chance = [], []
    for curve in curves:
        width = _width(curve)
        losses.append(float(np.median(curve[-width:]) - _smoothed(curve).min()))
        by_chance.append(_jitter([curve]) / math.sqrt(width))
    # The least of many noisy values lies about 1.5 deviations below their level.
    doubt = mean(by_chance) * (1.5 + _DEVIATIONS / math.sqrt(len(curves)))
    return median(losses) if min(losses[0], median(losses)) > max(least, doubt) else None


def _is_annealed(trial: Trial, epochs: Sequence[Epoch]) -> bool:
    """By the learning rate that it reported, or else by the name of its schedule."""
    rates = defaultdict(list)
    for epoch in sorted((e for e in epochs if e.trial == trial.number), key=lambda e: e.epoch):
        for name, values in epoch.metrics.items():
            if values and ("lr" in (words := words_of(name)) or {"learning", "rate"} <= {*words}):
                rates[name].append(values[0])
    if rates:
        return any(own[-1] <= _ANNEALED_TO * max(own) for own in rates.values())
    schedules = (str(value) for name, value in flatten(trial.params).items() if "sched" in name)
    return any(_ANNEALING.intersection(words_of(schedule)) for schedule in schedules)


def of_slow_starters(
    sweep: Sweep, trials: Sequence[Trial], epochs: Sequence[Epoch]
) -> Iterator[str]:
    """A best trial that trailed those that were stopped shows that a slow start can win."""
    judged = scope.left_to_the_search(sweep, trials)
    ranked, spec = scope.best_first(sweep, judged), spec_of(sweep)
    if not (ranked and spec.stopping) or spec.folds or scope.objective(sweep).step:
        return
    best = ranked[0]
    stopped = [t for t in judged if t.state is TrialState.PRUNED and t.group == best.group]
    history, objective = _histories(sweep, [best], epochs)[best.number], scope.objective(sweep)
    for epoch, count in Counter(trial.epochs_done for trial in stopped).most_common(1):
        scores = (objective.score(t.metrics) for t in stopped if t.epochs_done == epoch)
        own = history.get(epoch, -math.inf)
        ahead = sum(score is not None and score < own for score in scores)
        if ahead >= max(_LEAST_OVERTAKEN, _SHARE_OVERTAKEN * count):
            yield (
                f"Early stopping favoured quick starters: at epoch {epoch} the best trial was "
                f"behind {ahead} of the {count} that were stopped there. A larger "
                "`early_terminate.min_iter` stops later."
            )
