"""The method of a spec that names none, and the order of a grid."""

import json
from collections import Counter
from itertools import combinations

import pytest

from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.spec.draws import Draws
from depthsweep.sweeps.spec.space import Space
from depthsweep.trainers.interface import Parameter
from tests.sweeps.spec.planning import Anything, anything, built_in, drawn, install, mistake, plan

SIZES = {"lr": 4, "bs": 4, "wd": 3, "layers": 8}
LATTICE = ", ".join(f"{name}: {{min: 1, max: {size}}}" for name, size in SIZES.items())
REAL = "x: {min: 0.0, max: 1.0}"


@pytest.mark.parametrize(
    ("spec", "method"),
    [
        (anything(LATTICE), "grid"),
        (anything(LATTICE, "run_cap: 384"), "grid"),
        (anything(LATTICE, "run_cap: 383"), "auto"),
        (anything(LATTICE, "run_cap: 40\nmethod: grid"), "grid"),
        (anything(LATTICE, "time_budget: 1h"), "auto"),
        (anything(LATTICE, "time_budget: 1h\nrun_cap: 400"), "grid"),
        (anything("x: [1, 2, 3]", "time_budget: 1h"), "grid"),
        (anything(REAL, "run_cap: 9"), "auto"),
        (anything("x: [1, 2, 3], y: [1, 2]", "versus: y\nrun_cap: 3"), "grid"),
        (anything("x: [1, 2, 3], y: [1, 2]", "versus: y\nrun_cap: 2"), "auto"),
        (anything(REAL, "run_cap: 4\nvariants: {a: {set: {x: 0}}, b: {set: {x: 1}}}"), "grid"),
        (built_in("lr: [0.1, 0.2, 0.3]", "run_cap: 2\nvalidation: 0"), "grid"),
    ],
)
def test_with_no_method_the_grid_runs_if_it_fits(spec, method):
    planned = plan(spec)
    assert planned.spec.search_method == method
    assert any("so it is auto" in warning for warning in planned.warnings) == (method == "auto")


def test_a_real_range_still_needs_a_budget():
    assert mistake(anything(REAL)).message.endswith("or set run_cap for a search")


@pytest.mark.parametrize("budget", ["", "run_cap: 383"])
def test_every_start_of_a_grid_is_even(budget):
    samples = plan(anything(LATTICE, f"method: grid\n{budget}"), samples=383).samples
    assert len({json.dumps(params) for params in samples}) == 383
    for name, size in SIZES.items():
        counts = Counter(dict.fromkeys(range(1, size + 1), 0))
        for number, params in enumerate(samples):
            counts[params[name]] += 1
            assert max(counts.values()) - min(counts.values()) <= (1 if number < 48 else 3)
    for a, b in combinations(("lr", "bs", "wd"), 2):
        assert len({(params[a], params[b]) for params in samples[:24]}) >= SIZES[a] * SIZES[b] - 1


def test_a_cut_grid_spreads_over_a_range_whatever_its_trials_cost():
    spec = built_in("epochs: {min: 1, max: 9}", "method: grid\nrun_cap: 5")
    assert sorted(drawn(spec, "epochs")) == [1, 3, 5, 7, 9]
    assert sorted(drawn(anything("x: {min: 0, max: 100}"), "x", 5)) == [0, 25, 50, 75, 100]


def test_a_condition_does_not_starve_its_other_values():
    spec = anything("opt: [sgd, adam], lr: [1, 2, 3], mom: {min: 0, max: 9, when: {opt: sgd}}")
    assert Counter(drawn(spec, "opt", 6)) == {"sgd": 3, "adam": 3}


def test_a_cut_grid_takes_a_trainers_null_where_a_condition_does_not_hold(monkeypatch):
    class Clipping(Anything):
        parameters = (
            Parameter(name="clips", kind="bool", default=False),
            Parameter(name="norm", kind="float", nullable=True),
        )

    install(monkeypatch, anything=Clipping())
    parameters = "clips: [true, false], norm: {values: [1, 2, 3], when: {clips: true}}"
    assert set(drawn(anything(parameters, "method: grid\nrun_cap: 3"), "norm")) == {1, 3, None}


@pytest.mark.parametrize("as_written", [True, False])
def test_a_grid_goes_on_from_any_trials_with_each_point_once(as_written):
    planned = plan(anything(LATTICE), samples=384)
    space = Space(planned.spec, planned.spec.make_trainer(), None)
    done = [point.params for point in space.points[:50]] if as_written else planned.samples[:50]
    trials = [Trial(number=n, state=TrialState.COMPLETE, params=p) for n, p in enumerate(done)]
    rest = [point.params for point in iter(Draws(space, trials).take_next, None)]
    assert sorted(map(str, done + rest)) == sorted(map(str, planned.samples))
    assert as_written or rest == planned.samples[50:]


def test_a_grid_starts_with_its_longest_trial_and_does_not_end_on_a_long_one():
    spec = built_in("epochs: [1, 2, 30, 40], width: [8, 16], optimizer: [sgd, adam]")
    epochs = drawn(spec, "epochs")
    assert epochs[:4] == [40, 30, 2, 1] and sorted(epochs[-2:]) == [1, 2]
