"""How often the verdicts of `variants` and `ab` are wrong, and how often they are reached.

`ROUNDS=4000 pytest -s` on this file prints the figures of docs/statistics.md.
"""

import os
from collections import Counter

import numpy as np
import pytest

from depthsweep.service.home.ab_account import ALLOWANCE, Check, next_rate
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.studies.variants import verdicts
from depthsweep.sweeps.studies.variants.arms import Arm
from depthsweep.sweeps.studies.variants.comparison import Comparison

ROUNDS = int(os.environ.get("ROUNDS", "200"))
MOST = 40
SPEC = Spec.from_json(
    {"metric": {"name": "loss", "goal": "minimize"}, "variants": {"a": {}, "b": {}}}
)


def _shared_seeds(rng, shape):
    return 0.9 * rng.normal(size=shape[-1]) + 0.436 * rng.normal(size=shape)


NOISES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: rng.exponential(size=shape),
    "heavy-tailed": lambda rng, shape: rng.standard_t(3, size=shape) / 3**0.5,
    "two-humped": lambda rng, shape: 2 * rng.integers(2, size=shape) + rng.normal(0, 0.02, shape),
    "discrete": lambda rng, shape: rng.poisson(1, size=shape).astype(float),
    "uneven": lambda rng, shape: rng.normal(size=shape) * np.c_[[0.28, *[1.39] * (shape[0] - 1)]],
    "seed-correlated": _shared_seeds,
}
"""Each has a standard deviation of 1, on average over two sides."""


def race(baseline, variant, variants=1, rate=None, margin=None, most=MOST):
    """The verdict, and the runs that the two sides took."""
    counts = verdicts.seed_counts(3, most)
    for n, look in zip(counts, verdicts.plan_looks(counts, variants, rate), strict=True):
        sides = baseline[:n].tolist(), variant[:n].tolist()
        allowed = margin or baseline[:n].std(ddof=1)
        verdict = verdicts.judge(*sides, look, allowed, margin_was_set=bool(margin)).verdict
        if verdict != "undecided":
            break
    return verdict, 2 * n


def races(noise, gap, **options):
    rng = np.random.default_rng(1)
    draws = (NOISES[noise](rng, (2, MOST)) for _ in range(ROUNDS))
    return [race(baseline, variant + gap, **options) for baseline, variant in draws]


def share(outcomes, verdict, within=2 * MOST):
    return np.mean([found == verdict and runs <= within for found, runs in outcomes])


def at_most(rate, rounds=ROUNDS):
    return rate + 2 * (rate * (1 - rate) / rounds) ** 0.5


def rates_without_a_win(count):
    checks = []
    for number in range(1, count + 1):
        rate = next_rate(checks, str(number))
        checks.append(
            Check(number=number, change=str(number), request="", seed=0, false_win_rate=rate)
        )
    return [check.false_win_rate for check in checks]


@pytest.mark.parametrize("noise", NOISES)
def test_variants_are_seldom_wrong_and_usually_decided(noise):
    rng, wrong, verdicts_seen = np.random.default_rng(0), 0, Counter()
    for _ in range(ROUNDS):
        baseline, *alike = NOISES[noise](rng, (4, MOST))
        found = [race(baseline, variant, variants=3)[0] for variant in alike]
        wrong += bool({"better", "worse"} & {*found})
        verdicts_seen.update(found)
    gains, edge = races(noise, -1.5, variants=3), races(noise, 1.01, variants=1, margin=1)
    print(
        f"\n{noise}: any of 3 wrong {wrong / ROUNDS:.1%}, "
        f"equal {verdicts_seen['equal'] / ROUNDS / 3:.0%}, "
        f"falsely equal {share(edge, 'equal'):.1%}, gain of 1.5 found {share(gains, 'better'):.1%} "
        f"in {np.mean([runs for _, runs in gains]) / 2:.0f} seeds"
    )
    assert wrong / ROUNDS <= at_most(0.05) and share(edge, "equal") <= at_most(0.05)
    assert share(gains, "better") > 0.95


@pytest.mark.parametrize("noise", NOISES)
def test_ab_keeps_gains_refuses_harm_and_seldom_keeps_noise(noise):
    rng, rates = np.random.default_rng(2), rates_without_a_win(100)
    nulls = [race(*NOISES[noise](rng, (2, MOST)), rate=rates[k % 100]) for k in range(3 * ROUNDS)]
    first, last = (share(races(noise, -2, rate=rates[k]), "better", 20) for k in (0, -1))
    harm = [share(races(noise, gap, rate=rates[-1]), "worse", 6) for gap in (5, 8)]
    print(
        f"\n{noise}: of 100 kept {100 * share(nulls, 'better'):.2f}, "
        f"worse {100 * share(nulls, 'worse'):.1f}; gain kept {first:.1%} at first, {last:.1%} at "
        f"last; harm of 5 and 8 refused {harm[0]:.0%} and {harm[1]:.0%}"
    )
    assert share(nulls, "better") <= at_most(0.01, 3 * ROUNDS)
    assert first >= 0.8 and last >= 0.72 and harm[0] >= 0.8 and harm[1] >= 0.93


def skewed_against_steady(rounds, **options):
    rng = np.random.default_rng(3)
    sides = ((rng.normal(1, 0.28, MOST), rng.exponential(size=MOST)) for _ in range(rounds))
    return [race(*pair, **options) for pair in sides]


def test_a_skewed_variant_against_a_steady_baseline_seldom_misleads():
    outcomes = skewed_against_steady(rounds := 4 * ROUNDS)
    print(f"\nwrong {(wrong := share(outcomes, 'better') + share(outcomes, 'worse')):.1%}")
    assert wrong <= at_most(0.05, rounds)


@pytest.mark.xfail(strict=True, reason="a missed target: at 10 seeds it passes for a real gain")
def test_ab_seldom_keeps_a_skewed_change_against_a_steady_revision():
    outcomes = skewed_against_steady(rounds := 2 * ROUNDS, rate=np.mean(rates_without_a_win(100)))
    print(f"\nof 100 kept {100 * share(outcomes, 'better'):.2f}")
    assert share(outcomes, "better") <= at_most(0.01, rounds)


def compared(rng, gap, counts, *, searches=1, extended_to=()):
    """The verdict of `Comparison`, on normal noise. A search's luck is as large as a run's."""
    shape, is_tuned = (2, searches), searches > 1
    luck = rng.normal(size=(*shape, 1)) * is_tuned
    runs = rng.normal(size=(*shape, max([*counts, *extended_to]))) + luck
    runs[1] += gap

    def verdict(seeds, was_extended=False):
        arms = [Arm(name, is_tuned) for name in "ab"]
        for side, repeat in np.ndindex(shape):
            results = {"seeds": [*range(seeds)], "metrics": {"loss": [*runs[side, repeat, :seeds]]}}
            arms[side].trials[repeat] = Trial(number=0, state="complete", params={}, **results)
        comparison = Comparison(SPEC, arms, counts, searches, was_extended)
        return comparison.standing(1, "loss").result.verdict

    found = verdict(counts[-1])
    for seeds in extended_to:
        found = verdict(seeds, was_extended=True) if found == "undecided" else found
    return found


@pytest.mark.parametrize(
    "plan",
    [{"counts": [2, 4, 8], "searches": 5}, {"counts": [3, 5], "extended_to": [10, 20, 40]}],
    ids=["tuned", "extended"],
)
def test_tuned_and_extended_variants_are_seldom_wrong_and_usually_decided(plan):
    rng = np.random.default_rng(4)
    alike, gains = ([compared(rng, gap, **plan) for _ in range(ROUNDS)] for gap in (0, -4))
    wrong = (alike.count("better") + alike.count("worse")) / ROUNDS
    print(f"\nwrong {wrong:.1%}, gain of 4 found {gains.count('better') / ROUNDS:.1%}")
    assert wrong <= at_most(0.05) and gains.count("better") / ROUNDS > 0.8


def test_the_allowance_is_never_overdrawn():
    rates = rates_without_a_win(1000)
    assert max(rates) == 0.01 and sum(rates[:100]) < 0.7 and sum(rates) < ALLOWANCE
