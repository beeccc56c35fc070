"""What the model learns from: each trial's result, and its values where others were stopped."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.model.lost_values import Cut, cut_out
from depthsweep.sweeps.analysis.model.scales import Array, Mask, Scale, scale_of
from depthsweep.sweeps.analysis.parameters import controlling_parameters, flatten
from depthsweep.sweeps.domain.records import Epoch, Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.domain.summary import mean
from depthsweep.sweeps.spec.metric_names import words_of
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.sweeps.spec.space import make_axes
from depthsweep.trainers.interface import Metrics

MOST_TRIALS = 250
_EXPLODED, _SURELY_EXPLODED = 30, 1e4
"""An exploded value is so many times the size of two in three others, or as one in five."""
_FIRST_TRIALS = 10
"""These are spread over the whole space, while later ones may all be close to the best."""
_LEAST_EARLINESS = 0.05


@dataclass(frozen=True, kw_only=True)
class Observations:
    """A row for each value. A trial's rows are together, and its last value comes last."""

    trials: list[Trial]
    scales: list[Scale]
    parents: list[list[int]]
    """For each scale, those whose values decide whether a trial has it."""
    cuts: list[Cut]
    lost: int
    """How many trials diverged, exploded or failed."""
    trial: NDArray[np.intp]
    """Each row's index in `trials`."""
    earliness: Array
    """0 for a final result, rising to 1 for the first place at which a trial was stopped."""
    values: Array


def observe(
    sweep: Sweep, trials: Sequence[Trial], epochs: Sequence[Epoch], metric: str
) -> Observations:
    spec = spec_of(sweep)
    early_metric = _early_metric(sweep, trials, metric)
    ended = _sample(trials, metric, early_metric)
    complete = np.array([trial.state is TrialState.COMPLETE for trial in ended], dtype=bool)
    pruned = np.array([trial.state is TrialState.PRUNED for trial in ended], dtype=bool)
    last = np.array([_last_value(trial, metric, early_metric) for trial in ended])
    ends = np.array([_position(t.metrics, t.epochs_done, spec.metric.step) for t in ended])
    stops = _usual_stops(ends[pruned])
    at_stops = _values_at(stops, ended, epochs, early_metric, spec.metric.step)

    limit = _explosion_limit(last[:_FIRST_TRIALS], last, *at_stops.T)
    is_worse = last < 0 if scope.direction(sweep, metric) == "maximize" else last > 0
    diverged = (is_worse & (np.abs(last) > limit)) | (np.abs(last) > 1e100)
    diverged |= np.array([trial.state is TrialState.DIVERGED for trial in ended], dtype=bool)
    lost = diverged | ~(complete | pruned)

    axes = make_axes(spec)
    found = (
        scale_of(name, axis.dimension, [axis.read(trial.params) for trial in ended])
        for name, axis in axes.items()
    )
    scales, kept, cuts = cut_out([scale for scale in found if scale], lost, diverged)
    # The trials that are left may all lack a parameter, or share one value of it.
    scales = [s for s in scales if len(np.unique(s.places[kept & ~np.isnan(s.places)])) > 1]
    used = [trial for trial, is_kept in zip(ended, kept, strict=True) if is_kept]
    settings = [flatten(trial.params) for trial in used]
    deciding = [
        {*dict(axes[scale.name].when), *controlling_parameters(settings, scale.name)}
        for scale in scales
    ]

    rows: list[tuple[int, float, float]] = []
    for index, own in enumerate(np.flatnonzero(kept)):
        earlier = (stops < ends[own]) & (np.abs(at_stops[own]) <= limit)
        rows += [(index, stops[k], at_stops[own, k]) for k in np.flatnonzero(earlier)]
        rows.append((index, math.inf if complete[own] else ends[own], last[own]))
    trial, positions, values = np.array(rows).reshape(-1, 3).T
    return Observations(
        trials=used,
        scales=[scale.of_trials(kept) for scale in scales],
        parents=[[k for k, one in enumerate(scales) if one.name in own] for own in deciding],
        cuts=cuts,
        lost=int(lost.sum()),
        trial=trial.astype(np.intp),
        earliness=_earliness(positions, ends[complete]),
        values=values,
    )


def _early_metric(sweep: Sweep, trials: Sequence[Trial], metric: str) -> str:
    """A stopped trial has no test_error, say, but its val_error shows where it was heading."""
    goal = scope.objective(sweep).metric
    is_reported = any(metric in t.metrics for t in trials if t.state is TrialState.PRUNED)
    is_alike = metric == scope.held_out_metric(sweep) and words_of(metric)[1:] == words_of(goal)[1:]
    return goal if is_alike and not is_reported else metric


def _last_value(trial: Trial, metric: str, early_metric: str) -> float:
    names = {TrialState.COMPLETE: metric, TrialState.PRUNED: early_metric}
    values = trial.metrics.get(names.get(trial.state, ""))
    return mean(values) if values else math.nan


def _sample(trials: Sequence[Trial], metric: str, early_metric: str) -> list[Trial]:
    """The trials with an outcome. Of too many, it picks by number alone, which biases nothing."""
    ended = [
        trial
        for trial in sorted(scope.searched(trials), key=lambda trial: trial.number)
        if trial.state in (TrialState.DIVERGED, TrialState.FAILED)
        or not math.isnan(_last_value(trial, metric, early_metric))
    ]
    if len(ended) <= MOST_TRIALS:
        return ended
    picked = np.random.default_rng(0).choice(len(ended), MOST_TRIALS, replace=False)
    return [ended[index] for index in sorted(picked)]


def _position(metrics: Metrics, epoch: int, step: str | None) -> float:
    steps = metrics.get(step) if step else None
    return mean(steps) if steps else float(epoch)


def _usual_stops(stopped_at: Array) -> Array:
    """Where trials were stopped: the first place, and up to two that are each twice as far.

    The survivors' values at these places tell the model why they survived.
    """
    stops: list[float] = []
    while len(stopped_at) and len(stops) < 3:
        stops.append(float(np.quantile(stopped_at, 0.25, method="lower")))
        stopped_at = stopped_at[stopped_at > max(1.9 * stops[-1], stops[-1])]
    return np.array(stops)


def _values_at(
    stops: Array, trials: Sequence[Trial], epochs: Sequence[Epoch], metric: str, step: str | None
) -> Array:
    """By trial and stop. NaN where the history does not reach."""
    found = np.full((len(trials), len(stops)), math.nan)
    indices = {trial.number: index for index, trial in enumerate(trials)}
    histories = defaultdict(list)
    for epoch in epochs if len(stops) else ():
        if (
            epoch.trial in indices
            and metric in epoch.metrics
            and (not step or step in epoch.metrics)
        ):
            point = _position(epoch.metrics, epoch.epoch, step), mean(epoch.metrics[metric])
            histories[indices[epoch.trial]].append(point)
    for index, history in histories.items():
        positions, values = np.array(sorted(history)).T
        found[index] = np.interp(stops, positions, values, left=math.nan, right=math.nan)
    return found


def _explosion_limit(*samples: Array) -> float:
    sizes = [np.abs(sample[~np.isnan(sample)]) for sample in samples]
    usual = [np.quantile(own, 2 / 3, method="lower") for own in sizes if len(own)]
    good = [np.quantile(own, 1 / 5, method="lower") for own in sizes if len(own)]
    of_few = _EXPLODED * float(max(usual, default=0.0)) or math.inf
    return min(of_few, _SURELY_EXPLODED * float(max([1.0, *good])))


def _earliness(positions: Array, ends_of_complete: Array) -> Array:
    """On a logarithmic scale, since training changes most at its start."""
    early: Mask = np.isfinite(positions)
    if not early.any():
        return np.zeros(len(positions))
    positive = positions[early & (positions > 0)]
    logs = np.log(positions[early].clip(positive.min() / 2 if len(positive) else 1.0))
    end = np.log(max(np.median(ends_of_complete), 1e-300)) if len(ends_of_complete) else logs.max()
    earliness = np.zeros(len(positions))
    earliness[early] = ((end - logs) / max(end - logs.min(), 0.1)).clip(_LEAST_EARLINESS, 1)
    return earliness
