import itertools
import tracemalloc

import pytest

from depthsweep.sweeps.spec import limits
from depthsweep.sweeps.spec.exclusions import Exclusions
from depthsweep.sweeps.spec.parameter import Match
from tests.sweeps.spec.planning import RANDOM, anything, built_in, drawn, mistakes, plan

ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25))
PAST = {
    "bytes": ("#" * (limits.MAX_SPEC_BYTES + 1), "larger than 128 KiB"),
    "nesting": ("a:\n" + "- " * 50_000, "nested more than 32"),
    "aliases": (ALIASES, "aliases expanded"),
    "aliased text": (f"a: &a {'x' * 5000}\nb: [{'*a, ' * 1000}]", "aliases expanded"),
    "parameters": (anything(", ".join(f"p{n}: 1" for n in range(201))), "more than 200"),
    "rules": (anything("x: [1, 2]", f"exclude: [{'{x: 1}, ' * 101}]"), "more than 100"),
    "seeds": (anything(more="seeds: 101"), "100"),
    "run_cap": (anything(more="run_cap: 10001"), "10000"),
    "long axis": (anything("x: {min: 1, max: 1000000000000}"), "20,000 combinations"),
    "many axes": (anything(", ".join(f"p{n}: [1, 2]" for n in range(200))), "20,000 combinations"),
    "long axes": (
        anything(", ".join(f"p{n}: {{min: 1, max: 19000}}" for n in range(100))),
        "20,000 combinations",
    ),
    "trials": (anything("x: {min: 0, max: 10000}"), "10,001 trials"),
    "model": (built_in("width: 1000000000"), "weights"),
}


@pytest.mark.parametrize(("text", "words"), PAST.values(), ids=PAST)
def test_past_a_limit_the_refusal_takes_little_memory(text, words):
    tracemalloc.start()
    try:
        (found,) = mistakes(text)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert words in found.message
    assert peak < 20e6


def test_at_the_limits():
    assert plan(anything("x: {min: 1, max: 10000}", "seeds: 100")).trials == 10_000
    assert len(set(drawn(anything("x: {min: 1, max: 1000000000000}", RANDOM), "x", 50))) == 50


def test_a_refusal_is_bounded():
    assert len(mistakes("".join(f"key{n}: 1\n" for n in range(500)))) == limits.MAX_MISTAKES


def test_a_spec_too_large_to_read_back_is_refused():
    (found,) = mistakes(anything(more="description: " + "é" * 30_000))
    assert "written out in full" in found.message


@pytest.mark.parametrize(
    "axes", ["x: {min: 1, max: 20000}", "x: {min: 1, max: 200}, y: {min: 1, max: 100}"]
)
def test_rules_are_not_tried_again_at_every_point(monkeypatch, axes):
    calls, accepts = [], Match.accepts
    monkeypatch.setattr(Match, "accepts", lambda *args: calls.append(1) or accepts(*args))
    rules = ", ".join(f"{{x: {n}}}" for n in range(1, 100))
    (found,) = mistakes(anything(axes, f"exclude: [{rules}]"))
    assert ("10,100 trials" if "y:" in axes else "19,901 trials") in found.message
    assert len(calls) < 20_000


def test_kept_answers_agree_with_the_rules():
    values = [0, False, 1, True, 1.0, 1.5, 2, 2.5, 3, 4, "1", None, [1], {"a": 1}]
    matches = [Match(min=1.5), Match(min=1, max=2), *(Match(values=[v]) for v in values)]
    rules = [{"x": a, "y": b} for a, b in zip(matches, matches[::-1], strict=True)]
    exclusions = Exclusions(rules)
    for x, y in itertools.product(values, repeat=2):
        expected = any(rule["x"].accepts(x) and rule["y"].accepts(y) for rule in rules)
        assert exclusions.excludes({"x": x, "y": y}) == expected
