import json
import math
from collections import Counter
from statistics import fmean, median, stdev

import pytest

from depthsweep.sweeps.spec.model import Spec
from tests.sweeps.spec.planning import RANDOM, anything, built_in, drawn, mistake, plan


def draws_of(parameter):
    # The real parameter keeps points distinct, so that x shows its own distribution.
    return drawn(anything(f"x: {parameter}, other: {{min: 0.0, max: 1.0}}", RANDOM), "x")


def test_a_parameter_without_effect_makes_no_duplicate():
    grid = "arch: [sresnet, resnet], depth: [10, 20, 54], p_s: {min: 0.2, max: 1.0, step: 0.2}"
    result = plan(built_in(grid), samples=99)
    assert result.trials == len(result.samples) == 15 + 3
    assert {p.get("p_s") for p in result.samples} == {0.2, 0.4, 0.6, 0.8, 1.0, None}


def test_a_range_without_effect_leaves_the_space_finite():
    result = plan(built_in("arch: resnet, depth: [8, 10], p_s: {min: 0.5, max: 1}", RANDOM))
    assert result.trials == 2
    assert "parameters.p_s: has no effect in any trial" in result.warnings


def test_integer_bounds_on_a_real_parameter_make_an_interval():
    values = drawn(built_in("p_h: {min: 0, max: 1}", RANDOM), "p_h", 200)
    assert len(set(values)) == 200
    assert 0 < min(values) < 0.05 and 0.95 < max(values) < 1


def test_integer_bounds_on_a_free_parameter_make_integers():
    assert {repr(x) for x in draws_of("{min: 1, max: 3}")} == {"1", "2", "3"}
    assert len(set(draws_of("{min: 1, max: 3.0}"))) == 1000


def test_steps_are_exact_and_equally_likely():
    counts = Counter(draws_of("{min: 1, max: 10, step: 3}"))
    assert sorted(counts) == [1, 4, 7, 10]
    assert all(205 < count < 295 for count in counts.values())
    assert drawn(anything("x: {min: 0, max: 0.4, step: 0.1}"), "x") == [0, 0.1, 0.2, 0.3, 0.4]


@pytest.mark.parametrize("values", ["[true, false]", "[null, 0.5]", '[0, false, "0", 0.0, [0]]'])
def test_values_and_types_survive_storage(values):
    stored = json.dumps(plan(anything(f"x: {values}, y: null")).spec.to_json())
    assert json.dumps(Spec.from_json(json.loads(stored)).to_json()) == stored
    assert json.dumps(drawn(stored, "x")) == values
    assert set(drawn(stored, "y")) == {None}


def test_log_uniform_has_wandbs_meaning_and_a_warning():
    result = plan(anything("x: {distribution: log_uniform, min: 0.0001, max: 0.1}", RANDOM))
    assert all(1.0001 < params["x"] < 1.1052 for params in result.samples)
    assert "gives 1.0 to 1.1" in result.warnings[0]
    assert "log_uniform_values" in result.warnings[0]


@pytest.mark.parametrize(
    ("parameter", "low", "middle", "high"),
    [
        ("uniform, min: 1, max: 3", 1, 2, 3),
        ("log_uniform_values, min: 1, max: 4", 1, 2, 4),
        ("inv_log_uniform_values, min: 1, max: 4", 1, 2, 4),
        ("log_uniform, min: 0, max: 2", 1, math.e, math.e**2),
        ("inv_log_uniform, min: 0, max: 2", math.e**-2, 1 / math.e, 1),
        ("log_normal, mu: 1, sigma: 0.1", math.e**0.5, math.e, math.e**1.5),
        ("normal, min: 0", 0, 0.6745, 5),
        ("beta, a: 2, b: 1", 0, 0.5**0.5, 1),
    ],
)
def test_distributions(parameter, low, middle, high):
    values = draws_of(f"{{distribution: {parameter}}}")
    assert low < min(values) and max(values) < high
    assert median(values) == pytest.approx(middle, rel=0.1)


def test_normal():
    values = draws_of("{distribution: normal, mu: 10, sigma: 2}")
    assert (fmean(values), stdev(values)) == pytest.approx((10, 2), abs=0.2)


@pytest.mark.parametrize(
    ("parameter", "shares"),
    [
        ("distribution: q_uniform, min: 0, max: 4, q: 2", {0: 0.25, 2: 0.5, 4: 0.25}),
        ("distribution: q_log_uniform_values, min: 1, max: 2", {1: 0.585, 2: 0.415}),
        ("distribution: q_log_uniform, min: 0, max: 0.693", {1: 0.585, 2: 0.415}),
        ("distribution: q_normal, sigma: 0.3", {-1: 0.048, 0: 0.904, 1: 0.048}),
        ("distribution: q_log_normal, sigma: 0.05", {1: 1}),
        ("distribution: q_beta, q: 0.5", {0.0: 0.25, 0.5: 0.5, 1.0: 0.25}),
        ("values: [c, a, b], probabilities: [0.8, 0.2, 0]", {"a": 0.2, "c": 0.8}),
        ("distribution: categorical, values: [1, 2]", {1: 0.5, 2: 0.5}),
        ("distribution: constant, value: 7", {7: 1}),
    ],
)
def test_discrete_distributions(parameter, shares):
    counts = Counter(map(repr, draws_of(f"{{{parameter}}}")))
    assert counts == pytest.approx({repr(v): 1000 * share for v, share in shares.items()}, abs=50)


def test_draws_take_the_declared_type():
    spec = built_in("p_s: [1], width: {distribution: log_uniform_values, min: 4, max: 9}", RANDOM)
    assert {repr(width) for width in drawn(spec, "width")} == set("456789")
    assert repr(drawn(spec, "p_s")[0]) == "1.0"


@pytest.mark.parametrize(
    ("parameter", "words"),
    [
        ("lr: {min: 0.1, max: 0.001}", "write min: 0.001, max: 0.1"),
        ("lr: {distribution: log_uniform_values, min: 0, max: 0.1}", "such as 0.0001"),
        ("lr: {min: 0.1}", "both min and max"),
        ("lr: {values: [0.1], max: 1}", "max cannot go with values"),
        ("lr: {values: [0.1, 0.2], probabilities: [0.5, 0.2]}", "add up to 1"),
        ("lr: {min: 0, max: 0.1, step: 0.05}", "above 0"),
        ("lr: {min: 0.1, max: 0.2, step: 0}", "step should be above 0"),
        ("lr: {parameters: {a: 1}}", "no nested"),
        ("p_s: {min: 0.5, max: 1.5}", "at most 1, but this gives 0.5 to 1.5"),
        ("p_s: {distribution: normal, mu: 0.8, sigma: 0.1}", "min and max"),
        ("p_s: {distribution: log_uniform, min: 0.1, max: 0.9}", "log_uniform_values"),
        ("p_h: {min: 0, max: 1, step: 0.5}", "below 1"),
        ("depth: {min: 4, max: 20}", "at least 5"),
        ("depth: [10, 10.5]", "not a whole number"),
        ("depth: true", "not a number"),
        ("width: {distribution: q_uniform, min: 1, max: 32, q: 8}", "multiples of 8"),
        ("width: {min: 8, max: 100000}", "weights"),
        ("arch: {min: 0, max: 1}", "not a range"),
        ("batch_size: [1, 64]", "batch normalisation"),
        ("batch_size: {min: 1, max: 512}, lr: {min: 0.001, max: 0.1}", "batch normalisation"),
    ],
)
def test_refused_at_submission(parameter, words):
    found = mistake(built_in(parameter, RANDOM))
    assert (found.field, found.line) == ("parameters." + parameter.split(":")[0], 2)
    assert words in found.message


def test_a_trainers_doubt_is_one_warning():
    (warning,) = plan(built_in("p_s: {min: 0, max: 1}", RANDOM)).warnings
    assert warning.startswith("parameters.p_s: with p_s below 0.2")


def test_an_endless_search_needs_a_limit():
    endless = anything("x: {min: 0.0, max: 1.0}")
    assert "add a step" in mistake(endless).message
    assert mistake(endless, "method=bayes").field == "run_cap"
    assert plan(endless, "method=bayes", "time_budget=1h").trials is None
    assert plan(endless, "method=bayes", "run_cap=7").trials == 7


def test_nested_parameters_nest_and_dotted_names_stay_flat():
    spec = anything("opt: {parameters: {lr: [1, 2], adam: {parameters: {b: 3}}}}, a.b: 4")
    assert plan(spec).samples == [{"opt": {"lr": lr, "adam": {"b": 3}}, "a.b": 4} for lr in (1, 2)]
    assert "twice" in mistake(anything("a: {parameters: {b: 1}}, a.b: 2")).message


def test_when():
    spec = anything(
        "nesterov: {value: true, when: {momentum: {min: 0.5}}},"
        "momentum: {values: [0, 0.9], when: {opt: sgd}},"
        "adam: {parameters: {beta: [1, 2]}, when: {opt: [adam]}},"
        "opt: [sgd, adam]"
    )
    assert plan(spec).samples == [
        {"opt": "sgd", "momentum": 0},
        {"opt": "adam", "adam": {"beta": 1}},
        {"opt": "sgd", "momentum": 0.9, "nesterov": True},
        {"opt": "adam", "adam": {"beta": 2}},
    ]


def test_when_falls_back_on_the_trainers_defaults():
    spec = built_in("depth: [8, 20], width: {values: [4, 8], when: {depth: 20, arch: SResNet}}")
    assert {(p["depth"], p["width"]) for p in plan(spec).samples} == {(8, 16), (20, 4), (20, 8)}


def test_branches_add_up_rather_than_multiply():
    branches = ", ".join(f"{n}: {{min: 1, max: 100, when: {{kind: {n}}}}}" for n in "abcd")
    assert plan(anything(f"kind: [a, b, c, d], {branches}")).trials == 400


def test_exclusions_apply_before_the_trainer_objects():
    spec = built_in("batch_size: [1, 8], arch: [resnet, plain], depth: [8, 54]")
    rules = "exclude=[{batch_size: 1}, {arch: plain, depth: {min: 20}}]"
    assert plan(spec, rules).trials == 3


def test_conditions_tell_false_from_zero():
    assert repr(drawn(anything("x: [0, false, 1.0]", "exclude: {x: [false, 1]}"), "x")) == "[0]"


@pytest.mark.parametrize(
    ("more", "field", "words"),
    [
        ("exclude=[{opt: [a, b]}]", "exclude", "no trial"),
        ("exclude=[{otp: a}]", "exclude.0.otp", "did you mean 'opt'?"),
        ("exclude=[{x: 0.5}]", "exclude.0.x", "min and max"),
        ("try_first=[{y: 2}]", "try_first.0.y", "unknown parameter"),
        ("try_first=[{opt: b, x: 0.9}]", "try_first.0", "is ruled out"),
        ("parameters.x.when={x: {min: 0}}", "parameters.x.when", "circle"),
    ],
)
def test_wrong_conditions(more, field, words):
    rule = "exclude: [{opt: b, x: {min: 0.8}}]"
    found = mistake(anything("opt: [a, b], x: {min: 0.0, max: 1.0}", RANDOM + rule), more)
    assert found.field == field
    assert words in found.message


def test_a_first_point_brings_along_what_it_depends_on():
    spec = anything("opt: [a, b, c, d], x: {min: 0.0, max: 1.0, when: {opt: d}}", RANDOM)
    assert plan(spec, "try_first={x: 0.25}").samples[0] == {"opt": "d", "x": 0.25}


def test_a_whole_number_and_the_equal_real_make_two_trials():
    result = plan(anything("max_features: [1, 1.0]"))
    assert [repr(params["max_features"]) for params in result.samples] == ["1", "1.0"]
    assert result.warnings == []


def test_a_scripts_group_holds_lists_and_constants():
    given = "program: train.py\nparameters: {net: {parameters: {n: [1, 2e5], fixed: 3}}}"
    assert [one["net"] for one in plan(given).samples] == [
        {"n": n, "fixed": 3} for n in (1, 200000)
    ]
