"""The caveats that a sweep's curves, edges and constraints earn: each only where it applies."""

import itertools

import numpy as np
import pytest

from depthsweep.sweeps.analysis import curve_checks, edges, feasibility
from depthsweep.sweeps.domain.records import Epoch
from tests.sweeps.analysis import made_up

SHAPES = {
    "settled": lambda t: 0.3 + np.exp(-12 * t),
    "improving": lambda t: 0.3 + np.exp(-1.5 * t),
    "overfit": lambda t: 0.3 + np.exp(-12 * t) + 0.6 * np.maximum(0, t - 0.4) ** 2,
}
NOISES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: rng.exponential(size=shape) - 1,
    "heavy": lambda rng, shape: rng.standard_t(3, size=shape) / 3**0.5,
}


def with_curves(curves, stopped_at=None, params=None, **spec):
    """`stopped_at` has the last epoch of each trial."""
    trials, epochs = [], []
    for number, whole in enumerate(np.asarray(curves).tolist()):
        curve = whole[: stopped_at[number]] if stopped_at else whole
        state = "complete" if len(curve) == len(whole) else "pruned"
        point = {"x": number} | (params or {})
        trials.append(made_up.trial(number, point, curve[-1:], state=state, epochs_done=len(curve)))
        epochs += [
            Epoch(trial=number, epoch=epoch, metrics={"val_error": [value]})
            for epoch, value in enumerate(curve, 1)
        ]
    return made_up.sweep(trials, **spec), trials, epochs


def of_length(curves, **keys):
    return " ".join(curve_checks.of_training_length(*with_curves(curves, **keys)))


def rates(shape, epochs, noise, rounds, size=0.01):
    """How often 12 equal trials are called still improving, and past their peak."""
    rng, truth = np.random.default_rng(0), SHAPES[shape](np.arange(1, epochs + 1) / epochs)
    said = [of_length(truth + size * NOISES[noise](rng, (12, epochs))) for _ in range(rounds)]
    return [sum(words in text for text in said) / rounds for words in ("improving", "peaked")]


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("epochs", [8, 30])
def test_training_that_was_too_short_or_too_long_is_told_from_training_that_settled(epochs, noise):
    assert max(rates("settled", epochs, noise, 40, size=0.05)) <= 0.05
    improving, peaked = rates("improving", epochs, noise, 20)
    assert improving >= 0.8 and not peaked
    improving, peaked = rates("overfit", epochs, noise, 20)
    assert peaked >= 0.8 and not improving


def test_late_gains_are_expected_of_a_schedule_that_anneals():
    time = np.arange(1, 31) / 30
    curves = [0.3 + (1 + np.cos(np.pi * time)) / 2] * 4
    assert "still improving" in of_length(curves)
    assert of_length(curves, params={"lr_schedule": "cosine"}) == ""
    sweep, trials, epochs = with_curves(curves)
    for epoch in epochs:
        epoch.metrics["lr"] = [1 - epoch.epoch / 30]
    assert not list(curve_checks.of_training_length(sweep, trials, epochs))


def test_a_peak_is_no_caveat_if_it_is_the_result_or_within_the_margin():
    curves = [SHAPES["overfit"](np.arange(1, 21) / 20)] * 4
    assert "peaked near epoch 9 of 20, and val_error then got 0.19 worse" in of_length(curves)
    assert of_length(curves, margin=0.5) == ""
    assert of_length(curves, metric={"name": "val_error", "summary": "best"}) == ""


@pytest.mark.parametrize(("first", "is_said"), [(9.0, True), (0.9, False)])
def test_a_slow_starter_that_wins_casts_doubt_on_early_stopping(first, is_said):
    curves = [[first, 0.5, 0.1], *([1 + k, 1, 1] for k in range(8))]
    made = with_curves(curves, [3, 3, 3] + [1] * 6, method="auto")
    assert bool(list(curve_checks.of_slow_starters(*made))) is is_said


def edge_rate(slope, seeds, rounds=100):
    rng, values, said = np.random.default_rng(0), {"x": [1, 2, 3], "y": list("abcd")}, 0
    for _ in range(rounds):
        trials = [
            made_up.trial(k, {"x": x, "y": y}, rng.normal(-slope * x, 1, seeds).tolist())
            for k, (x, y) in enumerate(itertools.product(*values.values()))
        ]
        parameters = {name: {"values": own} for name, own in values.items()}
        sweep = made_up.sweep(trials, program="train.py", parameters=parameters)
        said += bool(list(edges.warnings(sweep, trials)))
    return said / rounds


def test_a_grids_edge_is_a_caveat_only_if_results_improve_towards_it():
    assert edge_rate(0, 3) <= 0.05 and edge_rate(2, 3) >= 0.9


def constraint_doubts(metric, values, limit):
    trials = [
        made_up.trial(k, {"x": k}, metrics={"val_error": [k] * len(own), metric: own})
        for k, own in enumerate(values)
    ]
    sweep = made_up.sweep(trials, constraints={metric: {"max": limit}})
    return " ".join(feasibility.doubts(sweep, trials))


@pytest.mark.parametrize(
    ("metric", "values", "limit", "why"),
    [
        ("latency", [[9.0, 9.9, 10.5]], 10, "its 95% interval is 7.92 to 11.7"),
        ("latency", [[9.0, 9.1, 9.2]], 10, None),
        ("latency", [[9.7], [12.1]], 10, "its 9.7 is from one run, and near that limit"),
        ("latency", [[2.1], [12.1]], 10, None),
        ("latency", [[9.7], [12.1, 12.11]], 10, None),
        ("n_params", [[9.7], [12.1]], 10, None),
        ("weights", [[99_000], [120_000]], 100_000, None),
        ("cost", [[10.0, 10.0]], 10, None),
    ],
)
def test_a_constraint_that_holds_only_within_noise_is_in_doubt(metric, values, limit, why):
    expected = f"Trial 0 may not keep {metric} at most 10: {why}." if why else ""
    assert constraint_doubts(metric, values, limit) == expected
