"""The model of a search, on problems whose truth is known."""

import math
import runpy
import subprocess
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from io import StringIO
from json import dumps
from pathlib import Path

import numpy as np
import pytest

from depthsweep.sweeps.analysis import levelling
from depthsweep.sweeps.analysis.model import predictions
from depthsweep.sweeps.analysis.model.claims import of_model
from depthsweep.sweeps.analysis.model.fit import model_of
from depthsweep.sweeps.domain.records import Role, Trial
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.report.exports import Results, export, telling_curves
from depthsweep.sweeps.studies.kinds import study_of
from depthsweep.sweeps.studies.plan import make_plan
from tests.sweeps.analysis import known_searches
from tests.sweeps.analysis.known_searches import FOUR, PROBLEMS, RATE, UNIT, play, search, spec_for

CASE = Path(__file__).parents[2] / "cases" / "importance-slow-start"
HALVING = {"method": "random", "early_terminate": {"type": "hyperband", "min_iter": 2, "eta": 3}}


def final_only(parameters, result, **keys):
    return play(spec_for(parameters, **{"method": "random"} | keys), lambda p: [result(p)])


def claims(sweep, trials, epochs):
    return [claim.text for claim in study_of(sweep).conclude(sweep, trials, epochs).claims]


@pytest.fixture(scope="module")
def slow_start():
    """The case's own spec and script, with the script run in this process."""

    def train(params):
        with pytest.MonkeyPatch.context() as patch, redirect_stdout(StringIO()) as printed:
            patch.setenv("DEPTHSWEEP_PARAMS", dumps(params))
            runpy.run_path(str(CASE / "train.py"))
        return [float(line.rpartition("=")[2]) for line in printed.getvalue().splitlines()]

    return play(make_plan((CASE / "sweep.yaml").read_bytes(), datasets=None).spec, train)


def test_a_parameter_that_only_slows_the_start_is_not_important(slow_start):
    assert sum(trial.state == "pruned" for trial in slow_start[1]) > 5
    shares = model_of(*slow_start).importance
    assert shares == pytest.approx({"lr": 0.94, "wd": 0.06, "batch": 0, "idle": 0}, abs=0.02)
    assert sum(shares.values()) == pytest.approx(1)


def test_the_finding_the_effects_and_the_curves_come_from_one_fit(slow_start, monkeypatch):
    sweep, trials, epochs = slow_start
    model_of(*slow_start)
    monkeypatch.delattr(predictions, "predict")
    first, second = claims(*slow_start)
    assert first.startswith("By a model of the trials, lr explains about 95% of the variation in")
    low, high = (float(word) for word in first.removesuffix(".").split()[-3::2])
    assert 0.25 < low < 0.45 and 0.55 < high < 0.75 and "wd explains about 5%" in second

    effects = study_of(sweep).effects(sweep, trials[::-1], None, epochs).effects
    assert {effect.basis for effect in effects} == {"model"}
    assert "lr" in {effect.parameter for effect in effects if effect.is_real} <= {"lr", "wd"}
    for effect in effects:
        a, b = known_searches.true_curve(
            PROBLEMS["slow start"], effect.parameter, [effect.a, effect.b]
        )
        assert effect.ci95[0] < a - b < effect.ci95[1]

    results = Results(sweep, trials, epochs)
    curve = telling_curves(results)[0].data
    assert curve.x == "lr" and low <= curve.model.good[0] < 0.5 < curve.model.good[-1] <= high
    assert export("curves", "csv", results, x="lr")[0].count(b"\nmodel,") == len(curve.model.points)
    assert b"good range" in export("curves", "svg", results, x="lr")[0]
    running = Results(replace(sweep, state=SweepState.RUNNING), trials, epochs)
    assert telling_curves(running)[0].data.model is None


def test_bands_and_claims_hold_and_are_made():
    """`python -m benchmarks.search_model` is the same at a larger size."""
    problems = ["slow start", "mixed", "ridge", "cliff", "well", "cliff"]
    judged = [
        known_searches.judge(PROBLEMS[name], *search(PROBLEMS[name], noise, seed, **HALVING))
        for seed, (name, noise) in enumerate(zip(problems, known_searches.NOISES, strict=True))
    ]
    assert all(one.speaks and not one.has_false_claim for one in judged)
    assert np.mean([one.coverage for one in judged]) >= 0.9
    assert sum(one.names_the_largest for one in judged) >= 5


@pytest.mark.parametrize("problem", ["nothing", "only the start"])
def test_it_is_silent_where_no_parameter_moves_the_result(problem):
    for seed, noise in enumerate(["normal", "skewed", "heavy"]):
        sweep, trials, epochs = made = search(PROBLEMS[problem], noise, seed, **HALVING)
        assert not model_of(*made).importance
        assert not study_of(sweep).effects(sweep, trials, None, epochs).effects
        (note,) = claims(*made)
        assert "effects need a model. A model of these 40 trials" in note


@pytest.mark.parametrize("scale", [1, 1e-12])
def test_shares_follow_the_true_variances(scale):
    parameters = {"x": UNIT, "kind": ["a", None], "idle": [1, 2, 3], "fixed": 1}
    made = final_only(parameters, lambda p: scale * (3 * p["x"] + (p["kind"] is None)))
    shares = model_of(*made).importance
    assert list(shares) == ["x", "kind", "idle"]
    assert shares == pytest.approx({"x": 0.75, "kind": 0.25, "idle": 0}, abs=0.02)


def test_a_grid_shares_an_interaction_equally():
    grid = {"a": [-1, 1], "b": [-1, 1], "c": [-1, 0, 1]}
    shares = model_of(*final_only(grid, lambda p: p["a"] * p["b"], method="grid")).importance
    assert shares == pytest.approx({"a": 0.5, "b": 0.5, "c": 0}, abs=0.02)


def test_a_conditional_parameter_has_its_curve_where_it_applies():
    parameters = {"arch": ["a", "b"], "p": UNIT | {"when": {"arch": "b"}}, "idle": UNIT}
    model = model_of(*final_only(parameters, lambda p: 1 + 2 * p["p"] if "p" in p else 1.5))
    assert model.profiles["p"].mean[[0, -1]] == pytest.approx([1, 3], abs=0.05)
    assert model.profiles["arch"].mean == pytest.approx([1.5, 2], abs=0.05)
    # Variances of 1/6 and 1/16.
    assert model.importance == pytest.approx({"p": 0.73, "arch": 0.27, "idle": 0}, abs=0.03)


def test_a_maximised_goal_over_several_seeds_and_kinds_of_value():
    parameters = {"lr": RATE, "width": {"min": 8, "max": 512}, "act": ["relu", "gelu", "tanh"]}

    def accuracy(p):
        return 90 - (math.log10(p["lr"]) + 3) ** 2 + p["width"] / 200 - 2 * (p["act"] == "tanh")

    sweep, trials, _ = final_only(parameters, accuracy, metric="acc", method="auto")
    seeded = [
        replace(t, seeds=[0, 1], metrics={"acc": [t.metrics["acc"][0] + d for d in (-1, 1)]})
        for t in trials
    ]
    good = {name: own.good_values for name, own in model_of(sweep, seeded).profiles.items()}
    assert 5e-5 < good["lr"][0] < 1e-3 < good["lr"][-1] < 2e-2
    assert good["width"][0] > 256 and good["width"][-1] == 512
    assert good["act"] == ["gelu", "relu"]
    assert any(
        text.endswith("its best value is gelu or relu.") for text in claims(sweep, seeded, ())
    )


@pytest.mark.parametrize("wild", [math.nan, 3e7, 1e300])
def test_nothing_is_claimed_at_values_that_diverge_or_explode(wild):
    def loss(p):
        return wild if p["lr"] > 0.005 else 1 + 0.3 * p["wd"] - 0.02 * math.log10(p["lr"])

    model = model_of(*final_only({"lr": RATE, "wd": UNIT}, loss))
    assert 0.001 < max(model.profiles["lr"].scale.values) <= 0.005
    assert model.matters("lr") and model.importance["lr"] > 0.4
    assert model.profiles["wd"].height == pytest.approx(0.3, abs=0.01)


def test_a_choice_that_always_diverges_is_the_most_important():
    parameters = {"warmup": [True, False], "wd": UNIT}
    made = final_only(
        parameters, lambda p: 1 + p["wd"] if p["warmup"] else math.nan, method="bayes"
    )
    model = model_of(*made)
    assert next(iter(model.importance)) == "warmup" and list(model.profiles) == ["wd"]
    assert any("warmup explains" in text for text in claims(*made))


def test_trials_are_placed_by_their_steps_and_not_by_their_counts_of_reports():
    sweep, trials, epochs = search(PROBLEMS["slow start"], "normal", 1, **HALVING)
    by_epochs = model_of(sweep, trials, epochs).importance
    metric = sweep.spec["metric"] | {"step": "step"}

    def stepped(record, epoch):
        return record.metrics | {"step": [100.0 * epoch]}

    trials = [replace(t, metrics=stepped(t, t.epochs_done), epochs_done=7) for t in trials]
    epochs = [replace(e, metrics=stepped(e, e.epoch), epoch=e.epoch + e.trial) for e in epochs]
    by_steps = model_of(replace(sweep, spec=sweep.spec | {"metric": metric}), trials, epochs)
    assert by_steps.importance == pytest.approx(by_epochs, abs=0.01)


def test_stopped_trials_lack_the_held_out_metric_but_still_shape_its_curve():
    sweep, trials, epochs = search(PROBLEMS["slow start"], metric="val_error", **HALVING)
    for trial in (trial for trial in trials if trial.state == "complete"):
        trial.metrics["test_error"] = [trial.metrics["val_error"][0] + 0.02]
        trial.metrics["size"] = [trial.params["wd"]]
    assert model_of(sweep, trials, epochs, "test_error").importance["lr"] > 0.7
    assert model_of(sweep, trials, epochs, "size").note


def test_ten_thousand_trials_are_thinned():
    places = np.random.default_rng(0).random((10_000, 2)).tolist()
    trials = [
        Trial(
            number=n,
            state=TrialState.COMPLETE,
            params={"a": a, "b": b},
            metrics={"loss": [a + b / 2]},
        )
        for n, (a, b) in enumerate(places)
    ]
    model = model_of(known_searches.sweep_of(spec_for({"a": UNIT, "b": UNIT}), trials), trials)
    assert model.profiles["a"].trials <= 250
    assert model.importance == pytest.approx({"a": 0.8, "b": 0.2}, abs=0.01)


def test_too_little_to_tell():
    sweep, trials, _ = final_only(FOUR, lambda p: p["lr"])
    assert model_of(sweep, trials[:4]).note == "A model needs 12 trials with a result, not 4"
    assert model_of(sweep, [replace(t, role=Role.RERUN, parent=0) for t in trials]).note
    assert "differ" in model_of(*final_only(FOUR, lambda p: 1.0)).note


def test_too_few_trials_import_nothing_heavy():
    code = """if True:
        import sys
        from depthsweep.sweeps.analysis.model.fit import model_of
        from tests.sweeps.analysis.known_searches import PROBLEMS, search
        assert model_of(*search(PROBLEMS["well"], method="random", run_cap=8)).note
        assert not {"scipy", "sklearn"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[3])


def test_a_search_is_said_to_have_levelled_off_only_if_it_has(slow_start):
    sweep, trials, _ = slow_start

    def caveats(losses, sweep=sweep):
        ended = [
            replace(trial, state=TrialState.COMPLETE, metrics={"val_loss": [float(loss)]})
            for trial, loss in zip(trials, losses, strict=False)
        ]
        return list(levelling.of_search(sweep, ended))

    (flat,) = caveats(1 + np.arange(40) % 10)
    assert flat == "The search has levelled off: 40 more trials would probably gain less than 4.5."
    (falling,) = caveats(50 - np.arange(40))
    assert falling.startswith("The search has not levelled off: its last 10 trials gained 10,")
    assert not caveats(np.maximum(50 - np.arange(40), 21))
    assert not caveats(1 + np.arange(30) % 10), "It ended before its run_cap."
    assert levelling.headroom(sweep, trials).most_gain >= sweep.best.metrics["val_loss"][0] - 0.1


def test_a_good_range_does_not_reach_a_winner_among_trials_that_diverged():
    sweep, trials, _ = final_only({"x": UNIT}, lambda p: math.nan if p["x"] > 0.7 else 2 - p["x"])
    lucky = Trial(number=40, state=TrialState.COMPLETE, params={"x": 0.9}, metrics={"loss": [1.1]})
    (claim,) = of_model(replace(sweep, best=lucky), model_of(sweep, [*trials, lucky]))
    assert float(claim.text.removesuffix(".").split()[-1]) <= 0.7
