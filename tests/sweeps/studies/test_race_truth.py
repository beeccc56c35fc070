"""How often a race is right and wrong about trials whose true means are known."""

import math

import numpy as np
import pytest

from benchmarks.races import NOISES, following_advice, race, simulated


def assert_rare(mistakes):
    """At most 5%, within two and a half times the simulation's own standard error."""
    assert np.mean(mistakes) <= 0.05 + 2.5 * math.sqrt(0.05 * 0.95 / len(mistakes))


def test_twelve_trials_are_told_apart_within_130_runs():
    random = np.random.default_rng(0)
    races = [race(simulated("normal", random.uniform(0, 6, 12), random), 1) for _ in range(100)]
    assert np.mean([one.is_right and one.runs <= 130 for one in races]) >= 0.9


@pytest.mark.parametrize("noise", NOISES)
def test_a_winner_is_rarely_just_beyond_the_margin(noise):
    random, truth = np.random.default_rng(0), np.array([0, 1.01, 1.01, 1.01])
    races = [race(simulated(noise, random.permutation(truth), random), 1) for _ in range(80)]
    assert_rare([one.is_wrong for one in races])
    assert_rare([one.rules_out_the_best for one in races])


def test_one_of_two_equal_trials_is_rarely_called_ahead():
    random = np.random.default_rng(0)
    races = [race(simulated("discrete", np.zeros(2), random), 0) for _ in range(150)]
    assert_rare([one.standing.is_settled for one in races])


def test_a_collapse_of_one_run_in_five_rarely_goes_unseen():
    random = np.random.default_rng(0)
    races = [race(simulated("two-humped", np.array([0.2, 0]), random), 0.05) for _ in range(200)]
    assert_rare([one.is_wrong for one in races])


def test_the_advised_seeds_settle_it_four_times_in_five():
    random = np.random.default_rng(0)
    followed = [following_advice("normal", random) for _ in range(60)]
    settled, runs, forecast = np.array([one for one in followed if one]).T
    assert len(settled) > 30 and settled.mean() >= 0.8
    assert 0.5 < runs.mean() / forecast.mean() < 1.5
