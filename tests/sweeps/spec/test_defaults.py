"""`default` on a parameter."""

import pytest

from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.spec.baseline import Baseline
from depthsweep.sweeps.spec.model import Spec
from tests.sweeps.spec.planning import RANDOM, anything, built_in, mistake, plan

LR = "lr: {min: 1e-5, max: 1, distribution: log_uniform_values, default: 3e-4}"


def test_the_defaults_are_tried_first_and_stored():
    others = (
        "decay: {values: [null, 0.1], default: null}, drop: {min: 0.0, max: 0.5, default: 0}, "
        "net: {parameters: {act: {values: [relu, gelu], default: GELU}}}, epochs: 3"
    )
    planned = plan(anything(f"{LR}, {others}", RANDOM))
    first = {"lr": 3e-4, "decay": None, "drop": 0.0, "net": {"act": "gelu"}, "epochs": 3}
    assert repr(planned.samples[0]) == repr({"epochs": 3} | first)
    assert planned.warnings == []
    stored = Spec.from_json(planned.spec.to_json())
    assert stored.parameter_defaults() == {"lr": 3e-4, "decay": None, "drop": 0, "net.act": "gelu"}


def test_a_parameter_without_one_is_drawn():
    planned = plan(anything(f"{LR}, width: [8, 16]", RANDOM + "try_first: {lr: 0.5}"))
    assert [params["lr"] for params in planned.samples[:2]] == [0.5, 3e-4]
    assert planned.spec.parameter_defaults() == {"lr": 3e-4}


@pytest.mark.parametrize(("default", "trials"), [(16, 2), (12, 3)])
def test_a_grid_gains_a_trial_only_for_a_default_outside_it(default, trials):
    planned = plan(anything(f"width: {{values: [8, 16], default: {default}}}"))
    assert (planned.trials, planned.samples[0]) == (trials, {"width": default})
    assert bool(planned.spec.parameter_defaults()) == (not planned.warnings) == (default == 16)


@pytest.mark.parametrize(
    ("spec", "why"),
    [
        (anything("lr: {value: 1, default: 1}"), "default goes with a list of values or a range"),
        (anything("lr: {default: 1}"), "write a value, a list of values, or min and max"),
        (anything("n: {min: 1, max: 4, default: many}"), "number"),
        (built_in("lr: {values: [0.1, 0.2], default: -1}"), "should be above 0"),
    ],
)
def test_a_default_that_cannot_be_meant_is_refused(spec, why):
    assert why in mistake(spec).message


@pytest.mark.parametrize(
    ("more", "why"),
    [("exclude: {a: 2, b: 1}", "ruled out"), ("versus: b", "unequally")],
)
def test_defaults_that_are_not_tried_are_warned_of(more, why):
    planned = plan(
        anything("a: {values: [1, 2], default: 2}, b: {values: [1, 2], default: 1}", more)
    )
    assert any(why in warning for warning in planned.warnings)
    assert planned.samples[0] != {"a": 2, "b": 1}


def test_a_trainers_value_for_an_unused_parameter_does_not_hide_the_defaults():
    decay = "weight_decay: {values: [0.01, 0.1], default: 0.1, when: {optimizer: sgd}}"
    planned = plan(built_in(f"optimizer: {{values: [sgd, adam], default: adam}}, {decay}"))
    first, *others = (
        Trial(number=n, state=TrialState.COMPLETE, params=p) for n, p in enumerate(planned.samples)
    )
    baseline = Baseline(planned.spec)
    assert baseline.matches(first) and others and not baseline.among(others)
    assert baseline.values_in(first) == {"optimizer": "adam"}
    assert not Baseline(planned.spec, ["weight_decay"]).matches(first)


@pytest.mark.parametrize(("others", "trials"), [("", 2), (", lr: {values: [1, 2], default: 2}", 3)])
def test_a_default_beside_a_single_value_runs_and_is_the_only_baseline(others, trials):
    planned = plan(anything(f"width: {{values: [8], default: 16}}{others}"))
    first, *rest = (
        Trial(number=n, state=TrialState.COMPLETE, params=p) for n, p in enumerate(planned.samples)
    )
    assert (planned.trials, first.params["width"]) == (trials, 16)
    baseline = Baseline(planned.spec)
    assert baseline.matches(first) and rest and not baseline.among(rest)
