"""Which of a job's steps MLflow gets. The choice of a step never changes as later ones arrive."""

from collections.abc import Mapping

import numpy as np

from depthsweep.sweeps.analysis.training_curves import Array, Places, extremes
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.mirror.entries import Point, milliseconds, safe_key
from depthsweep.sweeps.storage.step_history import StepHistory

BEGAN_TAG = "depthsweep.steps_began_at"
"""Tells the steps of a job that has started over from those that its run has."""
_IN_FULL, _STRETCHES = 1000, 250


def step_points(trial: Trial, history: StepHistory, last_sent: Mapping[str, int]) -> list[Point]:
    """Under keys of their own, and only for metrics that the epochs do not show in full.

    They are in order, so the last step that a run has of a key tells where to go on from.
    """
    points = []
    for name in history.names:
        series, key = history.series(name), safe_key(f"steps/{name}")
        if series and series.outnumbers_epochs(trial.epochs_done):
            places = _chosen(series.values, has_ended=trial.state.ended)
            places = places[series.steps[places] > last_sent.get(key, -np.inf)]
            times = np.nan_to_num(series.times, nan=trial.started_at or 0.0)
            points += [
                Point(key, float(series.values[k]), milliseconds(times[k]), int(series.steps[k]))
                for k in places
            ]
    return points


def began_tag(history: StepHistory) -> dict[str, str]:
    has_steps = history.began_at and history.names
    return {BEGAN_TAG: str(milliseconds(history.began_at))} if has_steps else {}


def _chosen(values: Array, *, has_ended: bool) -> Places:
    """The first 1,000, and then the lowest and highest of 250 stretches in each doubling.

    A stretch waits until it is whole, or until the trial has ended.
    """
    if (count := len(values)) <= _IN_FULL:
        return np.arange(count)
    doublings = _IN_FULL * 2 ** np.arange((count // _IN_FULL).bit_length())
    edges = np.concatenate([np.arange(at, 2 * at, at // _STRETCHES) for at in doublings])
    edges = np.union1d(edges[edges <= count], [count] if has_ended else edges[:1])
    later = values[_IN_FULL : edges[-1]]
    places = _IN_FULL + extremes(later, later, edges[:-1] - _IN_FULL) if len(later) else edges[:0]
    return np.union1d(np.append(np.arange(_IN_FULL), places), [count - 1 if has_ended else 0])
