from dataclasses import replace

import pytest

from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.search.importance import importance as with_note
from tests.sweeps.spec.planning import RANDOM, anything, built_in, plan

MIXED = anything("x: {min: 0.0, max: 1.0}, kind: [a, null], idle: [1, 2, 3], fixed: 1", RANDOM)


def importance(spec, trials):
    return with_note(spec, trials).shares


def sweep(text, value, count=60):
    planned = plan(text, samples=count)
    name = planned.spec.metric.name
    return planned.spec, [
        Trial(number=n, state=TrialState.COMPLETE, params=params, metrics={name: [value(params)]})
        for n, params in enumerate(planned.samples)
    ]


@pytest.mark.parametrize("scale", [1, 1e-12])
def test_shares_follow_the_true_effects(scale):
    # Variances of 3/4, 1/4 and 0.
    spec, trials = sweep(MIXED, lambda p: scale * (3 * p["x"] + (p["kind"] is None)))
    shares = importance(spec, trials)
    assert list(shares) == ["x", "kind", "idle"]
    assert shares == pytest.approx({"x": 0.75, "kind": 0.25, "idle": 0}, abs=0.15)
    assert sum(shares.values()) == pytest.approx(1)
    assert importance(spec, trials[::-1]) == shares


def test_a_parameter_that_some_trials_lack_is_still_weighed():
    grid = built_in("arch: [sresnet, resnet], depth: [8, 10, 12], p_s: [0.2, 0.6, 1]")
    shares = importance(*sweep(grid, lambda params: 10 * params.get("p_s", 0.6)))
    assert next(iter(shares)) == "p_s"


def test_too_little_to_tell():
    spec, trials = sweep(MIXED, lambda params: params["x"])
    assert importance(spec, trials[:4]) == {}
    assert with_note(spec, trials[:4]).note == "Importance needs 6 trials with a result, not 4"
    assert importance(spec, [replace(t, confirms=0) for t in trials]) == {}
    assert importance(*sweep(MIXED, lambda params: 1.0)) == {}


@pytest.mark.parametrize("state", [TrialState.PRUNED, TrialState.DIVERGED])
def test_the_parameter_that_decided_who_was_stopped_comes_first(state):
    spec, trials = sweep(MIXED, lambda p: 80 * (p["x"] > 0.4) + p["idle"])
    trials = [replace(t, state=state) if t.params["x"] > 0.4 else t for t in trials]
    assert next(iter(importance(spec, trials))) == "x"
