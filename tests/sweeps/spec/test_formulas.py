"""`expression` and `require`."""

import pytest

from depthsweep.sweeps.spec.formula import Formula
from tests.sweeps.spec.planning import RANDOM, anything, built_in, mistake, plan


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("4 * a", 12),
        ("a / 2", 1.5),
        ("a // 2 + a % 2", 2),
        ("2 ** a", 8),
        ("10 ** -a", 0.001),
        ("a * 0.1", 0.3),
        ("max(1, round(sqrt(a)))", 2),
        ("1 < a <= 3 and not false", True),
        ("0.1 if net.kind == 'wide' else null", 0.1),
    ],
)
def test_values_keep_their_types(text, value):
    found = Formula(text).value({"a": 3, "net.kind": "wide"})
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("open('x')", "cannot hold"),
        ("'a'.upper()", "cannot hold"),
        ("[k for k in a]", "cannot hold"),
        ("lambda: 1", "cannot hold"),
        ("f'{a:9999}'", "cannot hold"),
        ("a << 9999", "cannot hold"),
        ("1e999", "cannot hold"),
        ("a.real", "there is no parameter a.real"),
        ("a = 2", "write == to compare"),
        ("aa + 1", "did you mean 'a'"),
        ("9 ** 9 ** 9", "too large"),
        ("'x' * 10 ** 12", '"x" is not a number'),
        ("1 / (a - 2)", "has no value at a=2: division by zero"),
        ("(-a) ** 0.5", "has no value"),
        ("b + 1", "runs in a circle"),
        ("+".join("a" * 200), "longer than 300"),
    ],
)
def test_what_is_not_small_arithmetic_is_refused_with_its_line(text, why):
    found = mistake(anything(f'a: [1, 2], b: {{expression: "{text}"}}'))
    assert found.field.startswith("parameters.b") and found.line == 3 and why in found.message


def test_all_formulas_together_are_limited():
    many = ", ".join(f"b{k}: {{expression: {'+'.join('a' * 50)}}}" for k in range(4))
    assert "more than 300 terms" in mistake(anything(f"a: 1, {many}")).message


def test_expressions_may_use_each_other_groups_and_conditions():
    given = """
        c: {expression: net.hidden + 1}, kind: [a, b], drop: {value: 0.5, when: {kind: a}},
        keep: {expression: 1 - drop},
        net: {parameters: {width: 8, hidden: {expression: 4 * net.width}}}
    """.replace("\n", " ")
    common = {"c": 33, "net": {"width": 8, "hidden": 32}}
    assert plan(anything(given)).samples == [
        common | {"kind": "a", "drop": 0.5, "keep": 0.5},
        common | {"kind": "b"},
    ]


def test_a_trainer_gives_its_defaults_and_checks_the_result():
    (params,) = plan(built_in("epochs: {expression: batch_size / 16}")).samples
    assert (params["epochs"], type(params["epochs"])) == (4, int)
    assert "below 1" in mistake(built_in("depth: [8], p_h: {expression: depth / 4}")).message


def test_require_leaves_out_points_and_guards_an_expression():
    spec = anything("a: [0, 1, 2], b: [1, 2], c: {expression: b / a}", "require: 0 < a <= b")
    assert [(p["a"], p["b"]) for p in plan(spec).samples] == [(1, 1), (2, 2), (1, 2)]
    real = "{min: 0.0, max: 1.0}"
    spec = anything(f"a: {real}, b: {real}", RANDOM + "require: [0.2 < a - b < 0.21]")
    assert all(0.2 < p["a"] - p["b"] < 0.21 for p in plan(spec, samples=20).samples)


@pytest.mark.parametrize(
    ("more", "why"),
    [
        ("require: [a]", "should be a comparison"),
        ("require: [a > 5]", "leaves no trial"),
        ("require: [a > 1]\ntry_first: {a: 1}", "ruled out"),
        ("try_first: {b: 1}", "is an expression"),
        ("require: [a < 3]\nconfirm: {set: {a: 3}}", "would rule out the rerun"),
        ("confirm: {set: {aa: 1}}", "unknown parameter"),
    ],
)
def test_mistakes(more, why):
    assert why in mistake(anything("a: [1, 2], b: {expression: a}", more)).message
