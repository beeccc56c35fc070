"""Simulated sweeps whose true means are known. Run with -s to see the rates."""

import numpy as np
import pytest

from depthsweep.sweeps.analysis.compare import compare
from depthsweep.sweeps.analysis.ranking import ranking
from depthsweep.sweeps.domain.summary import summarize
from tests.sweeps.analysis.made_up import sweep, trial

NOISE = 0.15


def simulate(truth, seeds, rounds, unevenness=0.0):
    """Each seed has a luck of its own in every trial, and each replicate some more."""
    rng = np.random.default_rng(7)
    for _ in range(rounds):
        noise = NOISE * np.exp(unevenness * rng.normal(size=(len(truth), 1)))
        values = np.array(truth)[:, None] + NOISE * rng.normal(size=seeds)
        values += noise * rng.normal(size=values.shape)
        yield [trial(i, {"x": i}, row.tolist()) for i, row in enumerate(values)]


def rate(name, outcomes):
    share = float(np.mean(list(outcomes)))
    print(f"\n{name}: {share:.1%}")
    return share


@pytest.mark.parametrize("seeds", [2, 5])
def test_intervals_cover_the_truth_95_times_in_100(seeds):
    rounds = list(simulate([3.0, 2.8], seeds, 4000))
    means = (summarize(a.metrics["val_error"]).ci95 for a, _ in rounds)
    gaps = (compare(a, b, "val_error", "minimize").ci95 for a, b in rounds)
    assert 0.94 < rate("means covered", (low < 3.0 < high for low, high in means)) < 0.96
    assert 0.94 < rate("differences covered", (low < 0.2 < high for low, high in gaps)) < 0.96


@pytest.mark.parametrize("seeds", [2, 5])
def test_equal_settings_are_called_different_5_times_in_100(seeds):
    results = (compare(a, b, "val_error", "minimize") for a, b in simulate([3, 3], seeds, 4000))
    assert 0.04 < rate("called different", ("is better" in r.verdict for r in results)) < 0.06


def test_the_seeds_needed_detect_the_difference_80_times_in_100():
    pilot = next(simulate([3, 3], 2000, 1))
    needed = compare(*pilot, "val_error", "minimize", detect=0.15).seeds_needed
    results = (compare(a, b, "val_error", "minimize") for a, b in simulate([3, 3.15], needed, 1000))
    assert 0.75 < rate("detected", (r.verdict.startswith("a is better") for r in results)) < 0.87


@pytest.mark.parametrize(
    ("trials", "seeds", "unevenness", "most"),
    [(3, 10, 0, 0.06), (18, 3, 0, 0.06), (18, 3, 0.5, 0.09)],
)
def test_a_lucky_winner_among_equals_is_rarely_said_to_beat_any(trials, seeds, unevenness, most):
    rankings = (ranking(sweep(), one) for one in simulate([3] * trials, seeds, 1000, unevenness))
    assert (
        0.01 < rate("any marked worse", (not all(r.tied for r in one) for one in rankings)) < most
    )


def test_clearly_worse_trials_are_marked_with_three_seeds():
    rankings = (ranking(sweep(), one) for one in simulate([3] * 9 + [4] * 9, 3, 200))
    marks = (r.tied is False for one in rankings for r in one if r.trial >= 9)
    assert rate("worse trials marked", marks) > 0.9
