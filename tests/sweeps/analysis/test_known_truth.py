"""Simulated sweeps whose true means are known.

Run with -s to see the rates, and with ROUNDS=5 for five times as many rounds.
"""

import math
import os
from dataclasses import replace
from itertools import islice, product

import numpy as np
import pytest

from depthsweep.sweeps.analysis import shape
from depthsweep.sweeps.analysis.compare import compare
from depthsweep.sweeps.analysis.next_step import more_seeds
from depthsweep.sweeps.domain.summary import summarize
from depthsweep.sweeps.studies.results import effects, ranking
from tests.sweeps.analysis.made_up import sweep, trial

NOISE = 0.15
ROUNDS = int(os.environ.get("ROUNDS", 1))
KINDS = ("normal", "skewed", "uneven", "failing")
GRID = [
    {"arch": arch, "depth": depth} | ({"p_s": p_s} if p_s else {})
    for depth, (arch, p_s) in product((8, 14), [("r", None), ("s", 0.2), ("s", 0.8)])
]


def draws(truth, seeds, rounds, kind="normal"):
    """Each seed has a luck of its own in every trial, and each replicate some more."""
    rng = np.random.default_rng(7)
    for _ in range(rounds * ROUNDS):
        size = len(truth), seeds
        noise = rng.exponential(size=size) - 1 if kind == "skewed" else rng.normal(size=size)
        if kind == "uneven":
            noise *= np.exp(0.5 * rng.normal(size=(len(truth), 1)))
        if kind == "one noisy":
            noise[0] *= 5
        values = (np.array(truth)[:, None] + NOISE * (rng.normal(size=seeds) + noise)).tolist()
        lost = rng.random(size) < 0.05 * (kind == "failing")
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
    rounds = list(islice(simulate([3.0, 2.8], seeds, 4000), 4000))
    means = (summarize(a.metrics["val_error"]).ci95 for a, _ in rounds)
    gaps = (compare(a, b, "val_error", "minimize").ci95 for a, b in rounds)
    assert 0.94 < rate("means covered", (low < 3.0 < high for low, high in means)) < 0.96
    assert 0.94 < rate("differences covered", (low < 0.2 < high for low, high in gaps)) < 0.96


@pytest.mark.parametrize(("kind", "seeds"), list(product(KINDS[:3], [2, 10])))
def test_equal_settings_are_called_different_5_times_in_100(kind, seeds):
    pairs = simulate([3, 3], seeds, 1000, kind)
    assert_rare(
        "different", ("is better" in compare(*p, "val_error", "minimize").verdict for p in pairs)
    )


def test_the_seeds_needed_detect_the_difference_80_times_in_100():
    pilot = next(simulate([3, 3], 2000, 1))
    needed = compare(*pilot, "val_error", "minimize", detect=0.15).seeds_needed
    pairs = islice(simulate([3, 3.15], needed, 1000), 1000)
    results = (compare(a, b, "val_error", "minimize") for a, b in pairs)
    assert 0.75 < rate("detected", (r.verdict.startswith("a is better") for r in results)) < 0.87


@pytest.mark.parametrize("kind", KINDS[:3])
def test_adding_seeds_by_hand_until_a_difference_shows_rarely_finds_one(kind):
    def ever_different(rows, first_seeds):
        for n in (4, 5, 6, 7, 8, 10, 12, 15, 18, 22, 27, 33, 40):
            pair = (
                trial(i, val=row[:n], first_seeds=first_seeds or n) for i, row in enumerate(rows)
            )
            if compare(*pair, "val_error", "minimize").p_value < 0.05:
                return True
        return False

    rounds = list(draws([3, 3], 40, 200, kind))
    assert_rare("with added seeds", (ever_different(rows, 3) for rows in rounds))
    if kind == "normal":
        assert rate("a plain t test", (ever_different(rows, None) for rows in rounds)) > 0.15


@pytest.mark.parametrize(
    ("trials", "seeds", "kind"),
    [
        (3, 10, "normal"),
        (5, 3, "uneven"),
        (5, 3, "one noisy"),
        *((18, 3, kind) for kind in (*KINDS, "one noisy")),
    ],
)
def test_a_lucky_winner_among_equals_is_rarely_said_to_beat_any(trials, seeds, kind):
    rankings = (ranking(sweep(), one) for one in simulate([3] * trials, seeds, 200, kind))
    assert_rare("any ruled out", (any(r.tied is False for r in one) for one in rankings))


def test_clearly_worse_trials_are_ruled_out_with_three_seeds():
    rankings = (ranking(sweep(), one) for one in simulate([3] * 9 + [4] * 9, 3, 50))
    marks = (r.tied is False for one in rankings for r in one if r.trial >= 9)
    assert rate("worse trials ruled out", marks) > 0.9


def test_few_of_40_recorded_trials_may_be_the_best_and_the_best_is_among_them(real_data):
    table = np.load(real_data / "curves/arl_dqn_qbert.npz")["values"][:, :, -1]
    rng, sizes, kept = np.random.default_rng(0), [], []
    for _ in range(40 * ROUNDS):
        rows = rng.choice(table, 40, replace=False)
        seen = rows[:, rng.permutation(10)[:5]].tolist()
        ranked = ranking(sweep(), [trial(i, {"x": i}, row) for i, row in enumerate(seen)])
        subset = [row.trial for row in ranked if row.tied is not False]
        sizes.append(len(subset) / 40)
        kept.append(rows.mean(axis=1).argmin() in subset)
    assert rate("kept", sizes) < 0.2 and rate("the best is kept", kept) >= 0.95


def grids(truth, seeds, rounds, kind="normal", **spec):
    """Sweeps over `a`, and over `b` if `truth`, in deviations, has a second dimension."""
    truth = np.array(truth, dtype=float)
    points = [dict(zip("ab", index, strict=False)) for index in np.ndindex(truth.shape)]
    parameters = {name: {"values": [*range(n)]} for name, n in zip("ab", truth.shape, strict=False)}
    made, rng = sweep(parameters=parameters, seeds=seeds, **spec), np.random.default_rng(11)
    for _ in range(rounds * ROUNDS):
        noise = rng.normal(size=(*truth.shape, seeds))
        if kind == "skewed":
            noise = rng.exponential(size=noise.shape) - 1
        elif kind == "two humps":
            noise = 0.2 * noise + 2.5 * (rng.random(noise.shape) < 0.2) - 0.5
        elif kind == "uneven":
            noise *= np.exp(0.5 * rng.normal(size=(*truth.shape, 1)))
        elif kind == "one noisy":
            noise[0] *= 5
        elif kind in ("shifted", "copies"):  # A seed moves all runs of one value of `a` together.
            noise = noise * (1 if kind == "shifted" else 0.1) + rng.normal(
                size=(len(noise), 1, seeds)
            )
        rows = (truth[..., None] + noise + rng.normal(size=seeds)).reshape(-1, seeds).tolist()
        yield made, [trial(i, point, rows[i]) for i, point in enumerate(points)]


@pytest.mark.parametrize(
    ("levels", "seeds", "kind"),
    [
        ((2, 2), 10, "normal"),
        ((5,), 3, "uneven"),
        ((5,), 3, "one noisy"),
        *(((2, 3), 3, kind) for kind in ("normal", "skewed", "two humps", "uneven", "one noisy")),
        ((2, 3), 3, "copies"),
    ],
)
def test_a_grid_rarely_claims_an_effect_a_trend_or_an_interaction_that_is_not_there(
    levels, seeds, kind
):
    found = (effects(*one) for one in grids(np.zeros(levels), seeds, 200, kind))
    assert_rare("any false claim", (any(map(one.matters, one.parameters)) for one in found))


def test_a_seed_that_shifts_one_values_runs_a_little_misleads_somewhat_more_often():
    found = (effects(*one) for one in grids(np.zeros((2, 3)), 3, 200, "shifted"))
    assert rate("any false claim", (any(map(one.matters, one.parameters)) for one in found)) < 0.09


@pytest.mark.parametrize("kind", ["normal", "failing"])
def test_all_of_a_grids_effects_are_covered_together(kind):
    made = sweep(parameters=dict.fromkeys(["arch", "depth", "p_s"]))
    truth = [3 + 0.4 * (point["arch"] == "s") for point in GRID]
    found = [effects(made, t).effects for t in simulate(truth, 5, 200, kind, GRID)]
    right = {"arch": -0.4, "depth": 0, "p_s": 0}
    assert_rare("missed", (any(misses(e.ci95, right[e.parameter]) for e in one) for one in found))
    assert rate("found", (one[0].verdict == "a is better" for one in found if one)) > 0.4


def assert_often(name, outcomes, target):
    """Within twice the simulation's own standard error."""
    outcomes = list(outcomes)
    assert rate(name, outcomes) >= target - 2 * math.sqrt(target * (1 - target) / len(outcomes))


def test_an_effect_of_one_and_a_half_deviations_is_found_with_18_runs_a_side():
    found = (effects(*one) for one in grids([[0] * 6, [1.5] * 6], 3, 200))
    assert_often("found", (one.effects[0].is_real for one in found), 0.85)


def test_a_trend_of_three_deviations_over_five_values_is_found():
    found = (effects(*one) for one in grids(np.linspace(0, 3, 5), 3, 200))
    assert_often("found", (one.trends[0].is_real for one in found), 0.55)


def test_an_interaction_like_that_of_the_mnist_curves_is_found():
    """They are the recorded test errors of ResNet and S-ResNet at four depths, in deviations."""
    truth = [[12.05, 11.64, 9.87, 8.28], [11.40, 10.33, 10.94, 11.64]]
    found = (effects(*one) for one in grids(truth, 3, 200))
    assert_often("found", (one.effects[0].depends_on == ["b"] for one in found), 0.8)


@pytest.mark.parametrize("kind", ["normal", "skewed"])
def test_no_difference_is_said_of_nothing_and_rarely_of_an_effect_as_large_as_the_margin(kind):
    def negligible(size):
        rounds = grids([[0] * 3, [size] * 3], 12, 100, kind, margin=1)
        return ("a" in effects(*one).negligible for one in rounds)

    assert_rare("said falsely", negligible(1.01))
    assert_often("said rightly", negligible(0), 0.8)


@pytest.mark.parametrize("size", [0, 0.5, 1, 2])
def test_the_advised_seeds_settle_what_they_promise_to_4_times_in_5(size):
    settled = []
    for made, whole in grids([[0] * 2, [size] * 2], 40, 60):

        def first(seeds, whole=whole):
            values = ((one, one.metrics["val_error"][:seeds]) for one in whole)
            return [trial(one.number, one.params, own, first_seeds=3) for one, own in values]

        before = replace(made, spec=made.spec | {"seeds": 3})
        if step := more_seeds(before, first(3)):
            name, seeds = step.text.split()[-2], step.change["seeds"]
            assert step.runs == 4 * (seeds - 3)
            after = effects(made, first(seeds))
            settled.append(after.matters(name) or name in after.negligible)
    assert len(settled) > 10
    assert_often("settled", settled, 0.8)


@pytest.mark.parametrize(
    ("kind", "words"), [("normal", None), ("skewed", "skewed"), ("two humps", "two groups")]
)
def test_results_that_are_far_from_normal_are_said_to_be(kind, words):
    texts = ["".join(shape.of_results(*one)) for one in grids(np.zeros(30), 5, 30, kind)]
    if words:
        assert_often("said", map(bool, texts), 0.8)
        assert_often("named", (words in text for text in texts if text), 0.6)
    else:
        assert_rare("said falsely", map(bool, texts))


@pytest.mark.parametrize(("kind", "seeds"), [("normal", 1), ("skewed", 3)])
def test_a_random_search_rarely_finds_an_effect_that_is_not_there(kind, seeds):
    made, rng = sweep(method="random", parameters=dict.fromkeys("xyk")), np.random.default_rng(1)
    found = []
    for rows in draws([3] * 30, seeds, 150, kind):
        points = [{"x": rng.random(), "y": rng.random(), "k": int(rng.integers(2))} for _ in rows]
        values = [[v + 2 * p["x"] for v in row] for p, row in zip(points, rows, strict=True)]
        found.append(effects(made, [trial(i, p, values[i]) for i, p in enumerate(points)]).effects)
    assert_rare("false", (any(e.parameter != "x" and e.p_value < 0.05 for e in f) for f in found))
    assert (
        rate("found", (any(e.parameter == "x" and e.p_value < 0.05 for e in f) for f in found))
        > 0.9
    )
