"""Thinning, smoothing and averaging do not change what a curve says."""

import numpy as np
import pytest

from depthsweep.sweeps.analysis import training_curves as curves

STEPS = np.arange(100_000.0)


def noisy(seed):
    return np.random.default_rng(seed).normal(1, 0.1, len(STEPS))


@pytest.mark.parametrize("most", [4, 5, 999])
def test_thinning_keeps_the_ends_and_the_spikes(most):
    values = noisy(0)
    values[[31_337, 77_777]] = 50, -50
    places = curves.thinned_places(values, values, most)
    assert len(places) <= most and {0, 31_337, 77_777, 99_999} <= set(places)


def test_a_smoothed_line_is_that_of_the_whole_series_and_keeps_the_spike_behind_it():
    values, total, weight, expected = noisy(0), 0.0, 0.0, []
    values[31_337] = 50
    for value in values:
        total, weight = 0.99 * total + value, 0.99 * weight + 1
        expected.append(total / weight)
    whole = curves.line_of(STEPS, values, 0.99)
    line = curves.thinned(curves.within(whole, 30_000, 60_000), 400)
    assert (line.x[0], line.x[-1], line.high.max()) == (29_999, 60_001, 50) and len(line.x) <= 400
    assert line.y == pytest.approx(np.array(expected)[line.x.astype(int)])


def test_a_mean_is_exact_keeps_each_runs_spike_and_says_where_a_run_has_ended():
    first, second = noisy(0), noisy(1)[:60_000]
    second[31_337] = 50
    lines = [curves.line_of(STEPS[: len(values)], values, 0) for values in (first, second)]
    mean = curves.thinned(curves.mean_of(lines, 400), 400)
    expected = np.append((first[:60_000] + second) / 2, first[60_000:])
    assert mean.y == pytest.approx(expected[mean.x.astype(int)])
    assert mean.high.max() == 50 and mean.x[mean.runs == 2].max() == 59_999


def test_runs_that_log_at_other_times_are_averaged_between_their_points():
    points = ([0.0, 2.0], [0.0, 4.0]), ([1.0, 3.0], [10.0, 10.0])
    mean = curves.mean_of([curves.line_of(*map(np.array, run), 0) for run in points], 100)
    assert np.column_stack(mean)[1:3].tolist() == [[1, 6, 2, 10, 2], [2, 7, 4, 10, 2]]


def test_an_unfinished_epochs_steps_are_not_stretched_over_all_of_it():
    epochs_ended = np.array([0.0, 0, 0, 0, 1])
    assert curves.places_in_epochs(epochs_ended, 1).tolist() == [0.25, 0.5, 0.75, 1, 1.25]
    assert curves.places_in_epochs(epochs_ended, 2)[-1] == 2


def test_a_spike_among_values_of_one_time_shows_in_a_mean():
    line = curves.line_of(np.array([1.0, 2, 2, 2]), np.array([1.0, 1, 50, 1]), 0)
    assert curves.mean_of([line, line], 100).y.tolist() == [1, 1, 50, 1]
