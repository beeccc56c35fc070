"""Simulated sweeps whose true means are known. Run with -s to see the rates."""

import math
from itertools import product

import numpy as np
import pytest

from depthsweep.sweeps.analysis.compare import compare
from depthsweep.sweeps.analysis.effects import effects
from depthsweep.sweeps.analysis.ranking import ranking
from depthsweep.sweeps.analysis.versus import versus
from depthsweep.sweeps.domain import race
from depthsweep.sweeps.domain.summary import summarize
from tests.sweeps.analysis.made_up import sweep, trial

NOISE = 0.15
KINDS = ("normal", "skewed", "uneven", "failing")
GRID = [
    {"arch": arch, "depth": depth} | ({"p_s": p_s} if p_s else {})
    for depth, (arch, p_s) in product((8, 14), [("r", None), ("s", 0.2), ("s", 0.8)])
]


def draws(truth, seeds, rounds, kind="normal"):
    """Each seed has a luck of its own in every trial, and each replicate some more."""
    rng = np.random.default_rng(7)
    for _ in range(rounds):
        shape = len(truth), seeds
        noise = rng.exponential(size=shape) - 1 if kind == "skewed" else rng.normal(size=shape)
        if kind == "uneven":
            noise *= np.exp(0.5 * rng.normal(size=(len(truth), 1)))
        if kind == "one noisy":
            noise[0] *= 5
        values = (np.array(truth)[:, None] + NOISE * (rng.normal(size=seeds) + noise)).tolist()
        lost = rng.random(shape) < 0.05 * (kind == "failing")
        yield np.where(lost, None, values).tolist()


def simulate(truth, seeds, rounds, kind="normal", params=None):
    """A trial that loses one of its first seeds has failed."""
    for rows in draws(truth, seeds, rounds, kind):
        yield [
            trial(i, params[i] if params else {"x": i}, row)
            if None not in row
            else trial(i, params[i] if params else {"x": i}, state="failed")
            for i, row in enumerate(rows)
        ]


def rate(name, outcomes):
    outcomes = list(outcomes)
    print(f"\n{name}: {np.mean(outcomes):.1%} of {len(outcomes)}")
    return float(np.mean(outcomes))


def assert_rare(name, mistakes):
    """At most 5%, within two and a half times the simulation's own standard error."""
    mistakes = list(mistakes)
    assert rate(name, mistakes) <= 0.05 + 2.5 * math.sqrt(0.05 * 0.95 / len(mistakes))


def misses(interval, truth):
    return interval is not None and not interval[0] <= truth <= interval[1]


@pytest.mark.parametrize("seeds", [2, 5])
def test_intervals_cover_the_truth_95_times_in_100(seeds):
    rounds = list(simulate([3.0, 2.8], seeds, 4000))
    means = (summarize(a.metrics["val_error"]).ci95 for a, _ in rounds)
    gaps = (compare(a, b, "val_error", "minimize").ci95 for a, b in rounds)
    assert 0.94 < rate("means covered", (low < 3.0 < high for low, high in means)) < 0.96
    assert 0.94 < rate("differences covered", (low < 0.2 < high for low, high in gaps)) < 0.96


@pytest.mark.parametrize(("kind", "seeds"), list(product(KINDS[:3], [2, 5, 40])))
def test_equal_settings_are_called_different_5_times_in_100(kind, seeds):
    pairs = simulate([3, 3], seeds, 2000, kind)
    assert_rare(
        "different", ("is better" in compare(*p, "val_error", "minimize").verdict for p in pairs)
    )


def test_the_seeds_needed_detect_the_difference_80_times_in_100():
    pilot = next(simulate([3, 3], 2000, 1))
    needed = compare(*pilot, "val_error", "minimize", detect=0.15).seeds_needed
    results = (compare(a, b, "val_error", "minimize") for a, b in simulate([3, 3.15], needed, 1000))
    assert 0.75 < rate("detected", (r.verdict.startswith("a is better") for r in results)) < 0.87


@pytest.mark.parametrize("kind", KINDS[:3])
def test_adding_seeds_by_hand_until_a_difference_shows_rarely_finds_one(kind):
    def ever_different(rows, first_seeds):
        for n in race.rounds(4, 40):
            pair = (
                trial(i, val=row[:n], first_seeds=first_seeds or n) for i, row in enumerate(rows)
            )
            if compare(*pair, "val_error", "minimize").p_value < 0.05:
                return True
        return False

    rounds = list(draws([3, 3], 40, 500, kind))
    assert_rare("with added seeds", (ever_different(rows, 3) for rows in rounds))
    if kind == "normal":
        assert rate("a plain t test", (ever_different(rows, None) for rows in rounds)) > 0.15


@pytest.mark.parametrize(
    ("trials", "seeds", "kind"), [(3, 10, "normal"), *((18, 3, kind) for kind in KINDS)]
)
def test_a_lucky_winner_among_equals_is_rarely_said_to_beat_any(trials, seeds, kind):
    rankings = (ranking(sweep(), one) for one in simulate([3] * trials, seeds, 1000, kind))
    assert_rare("any marked worse", (any(r.tied is False for r in one) for one in rankings))


def test_one_trial_that_is_far_noisier_than_the_rest_misleads_the_ranking_up_to_twice_as_often():
    rankings = (ranking(sweep(), one) for one in simulate([3] * 5, 3, 500, "one noisy"))
    assert rate("any marked worse", (any(r.tied is False for r in one) for one in rankings)) < 0.1


def test_clearly_worse_trials_are_marked_with_three_seeds():
    rankings = (ranking(sweep(), one) for one in simulate([3] * 9 + [4] * 9, 3, 200))
    marks = (r.tied is False for one in rankings for r in one if r.trial >= 9)
    assert rate("worse trials marked", marks) > 0.9


@pytest.mark.parametrize(
    ("kind", "seeds"), [("normal", 2), ("normal", 40), *((k, 5) for k in KINDS)]
)
def test_all_of_a_grids_effects_are_covered_together(kind, seeds):
    made = sweep(parameters=dict.fromkeys(["arch", "depth", "p_s"]))
    truth = [3 + 0.4 * (point["arch"] == "s") for point in GRID]
    found = [effects(made, t).effects for t in simulate(truth, seeds, 500, kind, GRID)]
    right = {"arch": -0.4, "depth": 0, "p_s": 0}
    assert_rare("missed", (any(misses(e.ci95, right[e.parameter]) for e in one) for one in found))
    assert_rare("false interaction", (any(e.depends_on for e in one) for one in found))
    if seeds > 2:
        assert rate("found", (one[0].verdict == "a is better" for one in found if one)) > 0.4


@pytest.mark.parametrize(
    ("kind", "seeds"), [("normal", 3), ("uneven", 3), ("one noisy", 3), ("one noisy", 5)]
)
def test_a_parameters_values_share_their_noise_and_are_still_covered_together(kind, seeds):
    made, truth = sweep(parameters={"x": None}), [3, 3, 3, 3, 4]
    found = [effects(made, trials).effects for trials in simulate(truth, seeds, 500, kind)]
    missed = (any(misses(e.ci95, truth[e.a] - truth[e.b]) for e in one) for one in found)
    assert_rare("missed", missed)


def test_shared_noise_finds_an_effect_with_three_seeds_more_often_than_a_plain_t_test():
    made, rounds = sweep(parameters={"x": None}), list(simulate([3, 3, 3, 3, 4], 3, 500))
    found = (effects(made, trials).effects[-1].verdict == "a is better" for trials in rounds)
    plain = (
        10 * compare(*trials[-2:], "val_error", "minimize").p_value < 0.05 for trials in rounds
    )
    assert rate("found", found) > 2 * rate("found by a plain t test", plain)


@pytest.mark.parametrize(("kind", "seeds"), [("normal", 1), ("skewed", 3)])
def test_a_random_search_rarely_finds_an_effect_that_is_not_there(kind, seeds):
    made, rng = sweep(method="random", parameters=dict.fromkeys("xyk")), np.random.default_rng(1)
    found = []
    for rows in draws([3] * 30, seeds, 300, kind):
        points = [{"x": rng.random(), "y": rng.random(), "k": int(rng.integers(2))} for _ in rows]
        values = [[v + 2 * p["x"] for v in row] for p, row in zip(points, rows, strict=True)]
        found.append(effects(made, [trial(i, p, values[i]) for i, p in enumerate(points)]).effects)
    assert_rare("false", (any(e.parameter != "x" and e.p_value < 0.05 for e in f) for f in found))
    assert (
        rate("found", (any(e.parameter == "x" and e.p_value < 0.05 for e in f) for f in found))
        > 0.9
    )


@pytest.mark.parametrize(("kind", "trials"), [("normal", 2), *((kind, 6) for kind in KINDS)])
def test_a_race_rarely_ends_wrongly(kind, trials):
    def ends(truth, margin):
        return [race.run(dict(enumerate(r)), 3, 40, margin) for r in draws(truth, 40, 300, kind)]

    assert_rare("an equal is dropped", (0 in one.dropped for one in ends([3] * trials, 0)))
    just_apart = ends([3] + [3 + 1.01 * NOISE] * (trials - 1), NOISE)
    assert_rare("called equal", (one.ending == "equal" for one in just_apart))


def test_small_error_counts_that_coincide_are_not_taken_for_equality():
    counts = np.random.default_rng(0).poisson([[0.2], [0.5]], (1000, 2, 40)).tolist()
    races = (race.run(dict(enumerate(rows)), 3, 40, margin=0.1) for rows in counts)
    assert_rare("called equal", (one.ending == "equal" for one in races))


@pytest.mark.parametrize(("kind", "repeats"), [("normal", 2), ("skewed", 5), ("uneven", 5)])
def test_versus_covers_the_luck_of_tuning(kind, repeats):
    """Each search's winner is off by a luck that is three times the noise of its fresh seeds."""
    spec = {
        "versus": {"parameter": "opt", "repeats": repeats},
        "parameters": {"opt": {"values": "ab"}},
    }
    rng, missed = np.random.default_rng(2), []
    for rows in draws([3, 3.2] * repeats, 5, 1000, kind):
        searched = [trial(i, val=[0], draw={"search": [i % 2, i // 2]}) for i in range(len(rows))]
        luck = 3 * NOISE * rng.exponential(size=len(rows))
        reruns = [
            trial(99 + i, val=[v + luck[i] for v in r], confirms=i) for i, r in enumerate(rows)
        ]
        (found,) = versus(sweep(**spec), searched + reruns).differences
        missed.append(misses(found.ci95, -0.2))
    assert_rare("missed", missed)
