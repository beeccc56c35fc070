"""What W&B's schema allows, and how its files are meant."""

import json

import pytest

from depthsweep.sweeps.domain.errors import BadInput
from depthsweep.sweeps.studies.plan import make_plan


def planned(text, **options):
    raw = f"program: train.py\n{text}".encode()
    return make_plan(raw, datasets=None, samples=20, **options)


def test_keys_that_mean_nothing_here_are_ignored_with_a_warning():
    plan = planned("kind: sweep\nimage_uri: a/b\nmetric: {name: loss, impute_while_running: best}")
    assert sum("is ignored" in warning for warning in plan.warnings) == 3


def test_hyperband_with_s_ignores_min_iter():
    plan = planned("early_terminate: {type: hyperband, min_iter: 2, max_iter: 27, s: 2}")
    assert plan.spec.early_terminate.rungs() == [3, 9]
    assert any("min_iter: is ignored" in warning for warning in plan.warnings)


def test_the_warning_about_exponents_proposes_no_negative_bounds():
    text = "method: qmc\nrun_cap: 1\nparameters: {x: {distribution: log_uniform, min: -9, max: -2}}"
    (warning,) = [one for one in planned(text).warnings if "exponents" in one]
    assert "0.00012 to 0.14" in warning and "-9" not in warning


@pytest.mark.parametrize(
    ("written", "values"),
    [
        ("{value: 2e5}", [200000]),
        ("[1e3, 2.5E3, 7]", [1000, 2500, 7]),
        ("{values: [1e-1, 1e0]}", [0.1, 1.0]),
        ("[1e3, 2.0]", [1000.0, 2.0]),
        ("{min: 3, max: 8, q: 2}", [3, 5, 7]),
        ("{min: 0.5, max: 2.5, q: 1}", [0.5, 1.5, 2.5]),
        ("{min: 2, max: 6, q: 2}", [2, 4, 6]),
    ],
)
def test_the_values_of_a_grid(written, values):
    plan = planned(f"parameters:\n  x: {written}")
    assert json.dumps([params["x"] for params in plan.samples]) == json.dumps(values)
    assert any("leaves max out" in one for one in plan.warnings) == (values[-1] in (2.5, 6))


@pytest.mark.parametrize(("pattern", "why"), [("Loss", "0 groups"), ("(a", "not a regular")])
def test_a_pattern_needs_one_group(pattern, why):
    with pytest.raises(BadInput, match=why):
        planned(f"metric: {{name: loss, pattern: '{pattern}'}}")
