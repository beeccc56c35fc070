"""How often `versus` is wrong, and how often it decides, where the truth is known.

Run with `-s` to see the rates. `DEPTHSWEEP_TEST_ROUNDS` sets the number of simulated sweeps.
"""

import os
from dataclasses import replace

import numpy as np
import pytest

from depthsweep.sweeps.domain.amendments import Amendment
from depthsweep.sweeps.domain.records import SearchId
from depthsweep.sweeps.studies.versus import more_repeats
from depthsweep.sweeps.studies.versus.comparison import EQUAL, versus
from tests.sweeps.analysis.made_up import sweep, trial

ROUNDS = int(os.environ.get("DEPTHSWEEP_TEST_ROUNDS", "200"))
NOISE = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: rng.exponential(size=shape) - 1,
    "heavy-tailed": lambda rng, shape: rng.standard_t(3, shape) / 3**0.5,
    "two-humped": lambda rng, shape: (
        rng.normal(0, 0.6, shape) + 2 * (rng.random(shape) < 0.2) - 0.4
    ),
    "uneven": lambda rng, shape: rng.normal(size=shape) * [[0.28], [1.39]],
    "discrete": lambda rng, shape: rng.poisson(1, shape) - 1.0,
}
"""Each has a mean of 0, and a standard deviation of about 1."""


def draws(kind, gap, repeats=5, luck=1.0, rounds=ROUNDS):
    """By round, repeat, arm and fresh seed. A seed moves both arms, and a search all its seeds."""
    rng, shape = np.random.default_rng(2), (rounds, repeats, 2)
    shared = rng.normal(0, 0.5, (rounds, repeats, 1, 5))
    tuning = luck * NOISE[kind](rng, (*shape, 1))
    return 20 + NOISE[kind](rng, (*shape, 5)) + tuning + shared + np.array([[0], [gap]])


def tuned(values, margin=None):
    rule = {"parameter": "opt", "repeats": len(values), "margin": margin}
    rows = values.reshape(-1, 5).tolist()
    trials = [trial(i, val=[0], group=SearchId(i % 2, i // 2)) for i in range(len(rows))]
    trials += [trial(len(rows) + i, val=row, confirms=i) for i, row in enumerate(rows)]
    return sweep(versus=rule, parameters={"opt": {"values": ["a", "b"]}}, data=None), trials


def pairs(rounds, margin=None):
    made = tuned(rounds[0], margin)[0]
    return [versus(made, tuned(values)[1]).differences[0] for values in rounds]


def rate(what, outcomes):
    print(f"\n{what}: {(share := np.mean(list(outcomes))):.1%}", end=" ")
    return share


def assert_rare(what, outcomes):
    assert rate(what, outcomes) <= 0.05 + 2.5 * (0.05 * 0.95 / ROUNDS) ** 0.5


@pytest.mark.parametrize(("kind", "repeats"), [("normal", 2), *((kind, 5) for kind in NOISE)])
def test_the_interval_covers_the_luck_of_tuning_and_a_clear_gap_is_found(kind, repeats):
    found = pairs(draws(kind, gap=3, repeats=repeats))
    assert_rare(
        f"{kind}: missed", ((p.ci95 and not p.ci95[0] < -3 < p.ci95[1]) or 0 for p in found)
    )
    power = rate(f"{kind}: found", (pair.verdict == "a is better" for pair in found))
    assert power > 0.8 or repeats == 2


@pytest.mark.parametrize("kind", ["normal", "skewed"])
def test_equality_is_shown_where_it_holds_and_rarely_just_beyond_the_margin(kind):
    def called_equal(gap):
        return [pair.verdict == EQUAL for pair in pairs(draws(kind, gap, luck=0.25), margin=2)]

    assert_rare(f"{kind}: wrongly equal", called_equal(2.01))
    assert rate(f"{kind}: rightly equal", called_equal(0)) > 0.9


@pytest.mark.parametrize("gap", [0, 0.7])
def test_the_advised_repeats_settle_it(gap):
    settled, wrong = [], []
    for values in draws("normal", gap, repeats=100, luck=0.5, rounds=ROUNDS // 3):
        made, trials = tuned(values[:5])
        found = versus(made, trials)
        if change := getattr(more_repeats.step(made, trials, found), "change", None):
            made, trials = tuned(values[: change["repeats"]])
            made = replace(made, amendments=[Amendment(key="versus", at=0, next_trial=20)])
            found = versus(made, trials)
            settled.append(found.differences[0].verdict != "cannot tell apart")
        low, high = found.differences[0].ci95
        wrong.append(not low < -gap < high)
    assert len(settled) > ROUNDS / 20 and rate(f"gap {gap}: {len(settled)} settled", settled) >= 0.8
    assert rate(f"gap {gap}: missed at the last look", wrong) < 0.1
