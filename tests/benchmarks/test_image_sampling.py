"""Intervals from the test set's size, on simulated test sets whose truth is known."""

import numpy as np
import pytest

from benchmarks.paper import image_sampling
from depthsweep.trainers import mistakes
from depthsweep.trainers.interface import TEST_MISTAKES
from tests.sweeps.analysis import made_up

IMAGES, POPULATION, TEST_SETS = 2007, 200_000, 600


def trial_of(wrong, recorded=True):
    details = {TEST_MISTAKES: {str(k): mistakes.encode(row) for k, row in enumerate(wrong)}}
    return made_up.trial(0, test=list(100 * wrong.mean(1)), details=details if recorded else {})


def networks(rng, seeds, error, handicap):
    """Which images of a population two recipes' seeds miss. Hard images are hard for all."""
    hardness = rng.normal(size=POPULATION)
    bar = np.quantile(hardness, 1 - error)
    return [
        hardness + 0.15 * rng.normal(size=POPULATION) + 0.2 * rng.normal(size=(seeds, POPULATION))
        > bar - shift
        for shift in (handicap, 0)
    ]


@pytest.mark.parametrize(
    ("seeds", "error", "handicap"), [(1, 0.03, 0), (5, 0.03, 0.1), (3, 0.005, 0.1)]
)
def test_the_intervals_cover_the_error_on_all_images_95_times_in_100(seeds, error, handicap):
    rng = np.random.default_rng(0)
    first, second = networks(rng, seeds, error, handicap)
    true_error, true_gap = 100 * first.mean(), 100 * (first.mean() - second.mean())
    covered = []
    for _ in range(TEST_SETS):
        chosen = rng.integers(POPULATION, size=IMAGES)
        a, b = trial_of(first[:, chosen]), trial_of(second[:, chosen])
        ours, theirs = (trial.summary("test_error").mean for trial in (a, b))
        covered.append(
            (
                abs(ours - true_error) <= image_sampling.of_error([a], IMAGES).points,
                abs(ours - theirs - true_gap) <= image_sampling.of_difference([a], [b], IMAGES)[0],
            )
        )
    of_error, of_difference = np.mean(covered, axis=0)
    assert 0.925 <= of_error <= 0.98
    assert 0.935 <= of_difference <= 0.99


def test_a_record_without_images_gets_a_bound_that_says_so():
    sides = [wrong[:, :IMAGES] for wrong in networks(np.random.default_rng(0), 3, 0.03, 0.1)]
    (a, b), (old_a, old_b) = ([trial_of(one, known) for one in sides] for known in (True, False))
    paired = image_sampling.of_difference([a], [b], IMAGES)
    bound = image_sampling.of_difference([a], [old_b], IMAGES)
    assert bound.is_upper_bound and not paired.is_upper_bound and paired.points < bound.points / 2
    assert image_sampling.of_error([a], IMAGES) < image_sampling.of_error([old_a], IMAGES)
    papers = made_up.trial(0, test=[2.69])
    assert str(image_sampling.of_error([papers], IMAGES)) == "at most ± 0.71"
