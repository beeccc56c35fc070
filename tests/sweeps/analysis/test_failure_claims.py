"""Which values are blamed for divergence and failure: true causes are, and scatter is not."""

import itertools
import json
import random
from dataclasses import asdict

import pytest

from depthsweep.sweeps.analysis import regions
from depthsweep.sweeps.analysis.failures import Losses
from depthsweep.sweeps.domain.records import LOST_RUNS, Replicate
from depthsweep.sweeps.domain.replicates import count_runs
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.studies.kinds import study_of
from tests.sweeps.analysis import made_up

WARMUP_AND_LR = {"warmup": [0, 500], "lr": [0.003, 0.01, 0.03, 0.1]}


def grid(**values):
    return [dict(zip(values, point, strict=True)) for point in itertools.product(*values.values())]


def search(rng, count=40):
    return [{name: rng.random() for name in "abcd"} for _ in range(count)]


def swept(points, state_of, best=0):
    trials = []
    for number, point in enumerate(points):
        state, error = state_of(point) or "complete", abs(number - best)
        values = [error, error + 0.1] if state == "complete" else None
        trials.append(made_up.trial(number, point, values, state=state, reason="too large"))
    return made_up.sweep(trials), trials


def said(points, state_of, best=0):
    losses = Losses(*swept(points, state_of, best))
    claims = [claim.text for claim in losses.claims()]
    return claims, list(losses.unexplained()), list(losses.beside_the_best())


def test_a_combination_that_diverges_is_the_first_claim():
    sweep, trials = swept(
        grid(**WARMUP_AND_LR), lambda p: p["warmup"] == 0 and p["lr"] >= 0.01 and "diverged"
    )
    finding = study_of(sweep).conclude(sweep, trials)
    assert finding.claims[0].text == (
        "All 3 trials with warmup=0 and lr from 0.01 up diverged, and no other did."
    )
    assert "beside divergence: it has lr=0.003, and 0.01 diverged" in finding.caveats[0].text
    json.dumps(asdict(finding), allow_nan=False)


def test_divergence_and_failure_each_get_their_own_values():
    def state_of(p):
        return "failed" if p["opt"] == "lion" else p["lr"] in (1, 6) and "diverged"

    claims, others, _ = said(grid(opt=[*"abcdefgh", "lion"], lr=range(1, 7)), state_of)
    assert claims[-1] == (
        "All 6 trials with opt=lion failed (trial 48: too large), and no other did."
    )
    assert {claim.split(" diverged")[0] for claim in claims[:-1]} == {
        "All 8 trials with lr=1",
        "All 8 trials with lr=6",
    }
    assert others == []


def test_a_few_lost_trials_are_named_and_no_value_is_blamed():
    points = grid(lr=[0.001, 0.01, 0.1, 1])
    assert said(points, lambda p: p["lr"] == 1 and "diverged") == (
        [],
        ["Trial 3 (lr=1) diverged."],
        [],
    )
    assert said(points, lambda p: p["lr"] == 1 and "diverged", best=2)[2]
    assert not said(points, lambda p: p["lr"] == 0.01 and "diverged")[2]
    claims, others, _ = said(
        grid(a=range(4), b=range(4)), lambda p: (p["a"] * 3 + 1) % 4 == p["b"] and "failed"
    )
    assert not claims and others[0].endswith("with no value clearly to blame.")


def test_where_it_depends_on_the_seed_the_share_of_runs_is_given():
    sweep, trials = swept(grid(lr=[1, 2, 3], x=range(5)), lambda p: p["lr"] == 3 and "diverged")
    for trial in trials[10:]:
        ended = [TrialState.COMPLETE] * (trial.number % 3) + [TrialState.DIVERGED]
        runs = [Replicate(trial=0, index=k, seed=k, job=k, state=s) for k, s in enumerate(ended)]
        runs.append(Replicate(trial=0, index=9, seed=9, job=9, state=TrialState.CANCELLED))
        trial.details[LOST_RUNS] = count_runs(runs, trial.state)
    (claim,) = Losses(sweep, trials).claims()
    assert claim.text.endswith("It depends on the seed: 5 of their 11 runs diverged.")


def found(points, chance, rng):
    return regions.find(points, list(points[0]), [rng.random() < chance(p) for p in points])


@pytest.mark.parametrize("design", ["2 by 4", "3 by 3 by 4", "search"])
def test_scattered_losses_are_seldom_blamed_on_a_value(design):
    rng, rounds = random.Random(0), 40 if design == "search" else 300
    points = {
        "2 by 4": grid(**WARMUP_AND_LR),
        "3 by 3 by 4": grid(a=range(3), b=range(3), c=range(4)),
        "search": search(rng),
    }[design]
    rates = itertools.islice(itertools.cycle([0.1, 0.25, 0.5]), rounds)
    false = sum(bool(found(points, lambda _, rate=rate: rate, rng)) for rate in rates)
    assert false / rounds <= 0.05


@pytest.mark.parametrize(
    ("chance", "names", "power"),
    [
        (lambda p: p["a"] > 0.7, {"a"}, 0.95),
        (lambda p: 0.8 if p["a"] > 0.7 else 0.05, {"a"}, 0.8),
        (lambda p: p["a"] > 0.5 and p["b"] < 0.5, {"a", "b"}, 0.9),
    ],
)
def test_a_search_shows_the_range_that_causes_losses(chance, names, power):
    rng = random.Random(0)
    all_found = [found(search(rng), chance, rng) for _ in range(25)]
    named = [{c.parameter for c in region.conditions} for region in all_found if region]
    assert named.count(names) / len(all_found) >= power
