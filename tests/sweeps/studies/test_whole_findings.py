"""Whole findings of plain sweeps, through the real ledger, conductor and runner."""

import json
import math
import random
import re
import runpy
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from depthsweep.sweeps.analysis import levelling
from depthsweep.sweeps.studies.kinds import study_of

CASES = Path(__file__).parents[2] / "cases"
RATE = {"distribution": "log_uniform_values", "min": 1e-4, "max": 0.1}


def concluded(rig, sweep_id):
    sweep = rig.sweep(sweep_id)
    sweep = sweep if sweep.state.ended else rig.run(sweep_id)
    return study_of(sweep).conclude(sweep, rig.trials(sweep_id))


@pytest.fixture
def submit(rig, trainer):
    """`result` is a function of the parameters and of a standard normal draw."""

    def run(result, parameters, **keys):
        def epoch(params, seed, state):
            return {"loss": result(params, random.Random(f"{seed} {params}").gauss(0, 1))}

        trainer(epoch)
        spec = {"trainer": "calling", "method": "grid", "metric": "loss", "seeds": 3} | keys
        return rig.submit(spec | {"parameters": parameters | {"epochs": 1}})

    return run


@pytest.fixture
def case(rig, trainer, monkeypatch):
    """Submits a case's own spec, with its script run in this process."""

    def run(name):
        spec = YAML(typ="safe").load(CASES / name / "sweep.yaml")
        script, names = CASES / name / spec.pop("program"), list(spec["parameters"])

        def epoch(params, seed, state):
            monkeypatch.setenv("DEPTHSWEEP_PARAMS", json.dumps({k: params[k] for k in names}))
            monkeypatch.setenv("DEPTHSWEEP_SEED", str(seed))
            with redirect_stdout(StringIO()) as printed:
                runpy.run_path(str(script))
            return {"val_loss": float(printed.getvalue().partition("=")[2])}

        trainer(epoch)
        spec["parameters"]["epochs"] = 1
        return rig.submit(spec | {"trainer": "calling"})

    return run


def followed(rig, sweep_id):
    """The finding once it has no more advice."""
    for _ in range(4):
        if not (found := concluded(rig, sweep_id)).next:
            return found
        rig.change(sweep_id, **found.next.change)
    pytest.fail(f"The advice does not end: {found}")


def test_an_effect_with_18_runs_a_side_is_not_called_no_difference(rig, case):
    first = concluded(rig, case("timid-effect")).claims[0].text
    said = re.fullmatch(
        r"val_loss is (.*) ± (.*) lower with norm=batch than with norm=none.", first
    )
    assert abs(float(said[1]) - 1.5) < float(said[2]) < 1.2


def test_no_bound_is_given_across_divergence(rig, case):
    found = concluded(rig, case("diverged-no-difference"))
    assert [claim.text for claim in found.claims] == [
        "All 3 trials with warmup=0 and lr from 0.01 up diverged, and no other did."
    ]


def test_a_grid_that_was_cut_short_says_so_and_is_not_settled(rig, submit):
    parameters = {"a": [1, 2, 3], "b": ["x", "y"]}
    sweep_id = submit(lambda p, z: 9 * (p["b"] == "x") + z, parameters, method="grid", run_cap=2)
    found = followed(rig, sweep_id)
    assert "The grid was cut short, and tried only 2 of the 3 values of a." in found.lines()
    assert not found.settled
    rig.change(sweep_id, run_cap=6)
    assert "cut short" not in str(concluded(rig, sweep_id))


def test_nothing_more_is_advised_beside_an_open_effect_only_with_the_reason(rig, submit):
    found = followed(rig, submit(lambda p, z: z, {"a": [1, 2], "b": ["x", "y"]}, margin=0.01))
    *_, too_few, reason, closing = found.lines()
    assert too_few.startswith("Too few seeds") and closing == "Nothing more is worth running."
    assert re.fullmatch("Even 33 seeds may leave open whether [ab] or [ab] matters.", reason)


def test_a_search_that_has_not_levelled_off_is_not_settled(rig, submit, monkeypatch):
    keys = {"method": "bayes", "run_cap": 2}
    sweep_id = submit(lambda p, z: p["x"] + z, {"x": {"min": 0.0, "max": 1.0}}, **keys)
    assert followed(rig, sweep_id).settled
    gaining = levelling.Headroom(
        trials=40, has_levelled_off=False, recent_trials=10, recent_gain=1, most_gain=2
    )
    monkeypatch.setattr(levelling, "headroom", lambda sweep, trials: gaining)
    found = concluded(rig, sweep_id)
    assert "has not levelled off" in str(found) and not found.settled


def test_values_at_a_ceiling_leave_the_effect_open_and_the_score_optimistic(rig, submit):
    found = concluded(rig, submit(lambda p, z: 0 if p["a"] > 1 else abs(z), {"a": [1, 2, 3]}))
    assert "loss 0 (the same on all 3 seeds; optimistic" in found.headline
    assert found.claims[0].text.startswith("Too few seeds to tell whether a matters")


@pytest.mark.parametrize("keys", [{}, {"method": "random", "run_cap": 16, "seeds": 1}])
def test_a_choice_among_mappings_has_one_effect(rig, submit, keys):
    choices = {"values": [{"name": "adam", "lr": 0.001}, {"name": "sgd", "lr": 0.1}]}
    parameters = {"opt": choices, "idle": [*range(8 if keys else 1)]}
    found = concluded(rig, submit(lambda p, z: 200 * p["opt"]["lr"] + z, parameters, **keys))
    assert 'lower with opt={"name": "adam", "lr": 0.001} than with' in found.claims[0].text


def test_a_random_search_gives_the_good_range_that_its_curve_shows(rig, submit):
    def bowl(params, noise):
        return (math.log10(params["lr"]) + 2.5) ** 2 + noise / 20

    found = concluded(rig, submit(bowl, {"lr": RATE}, method="random", run_cap=16, seeds=1))
    (text,) = (claim.text for claim in found.claims if claim.parameter == "lr")
    low, high = map(float, re.search(r"By a model.* between (.*) and (.*)\.", text).groups())
    assert 5e-4 < low < 10**-2.5 < high < 0.02
