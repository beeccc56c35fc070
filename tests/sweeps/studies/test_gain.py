"""The finding's gain over the defaults, through the real ledger, conductor and runner."""

import random
import re
from dataclasses import replace

import pytest

from depthsweep.sweeps.analysis.gain import over_defaults
from depthsweep.sweeps.studies.kinds import study_of
from depthsweep.trainers.interface import Diverged
from tests.support.calling import Calling
from tests.sweeps.spec.planning import install

XS = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.9]


def bowl(params, seed, state):
    if params["x"] > 1:
        raise Diverged("it blew up")
    noise = random.Random(f"{seed} {params['x']}").gauss(0, 0.01)
    return {"loss": abs(params["x"] - 0.3) + noise, "cost": params["x"]}


@pytest.fixture
def swept(rig, monkeypatch):
    install(monkeypatch, calling=Calling(bowl))

    def run(default=0.9, parameters=None, xs=XS, **keys):
        parameters = {"epochs": 1, "x": {"values": xs, "default": default}} | (parameters or {})
        spec = {"trainer": "calling", "metric": "loss", "parameters": parameters}
        return rig.run(rig.submit(spec | keys), 1)

    return run


def gain(rig, sweep):
    claims = study_of(sweep).conclude(sweep, rig.trials(sweep.id)).claims
    return next((claim.text for claim in claims if "the defaults" in claim.text), None)


def test_the_gain_is_optimistic_until_both_are_rerun(rig, swept):
    said = gain(rig, sweep := swept())
    assert re.search(r"loss is 0\.(59|6\d) lower than the 0\.\d+ of the defaults", said)
    assert "(trial 0: x=0.9)" in said and "optimistic" in said and "one seed" in said
    plan = study_of(sweep).plan_confirmation(sweep, rig.trials(sweep.id))
    rig.change(sweep.id, confirm=True)
    said, reruns = gain(rig, rig.run(sweep.id)), rig.trials(sweep.id)[len(XS) :]
    assert sum(len(rerun.seeds) for rerun in reruns) == plan.runs
    assert [rerun.confirms for rerun in reruns].count(0) == 1
    size, half = map(float, re.search(r"is ([\d.]+) ± ([\d.]+) lower", said).groups())
    assert abs(size - 0.6) <= half < 0.05 and said.endswith("(95% interval).")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"seeds": 4}, "since these runs picked the winner, but it is more than noise."),
        ({"default": 0.3}, "No other trial beat the defaults (trial 0: x=0.3)."),
        ({"default": 0.3, "confirm": {"seeds": 2}}, "No other trial beat the defaults"),
        ({"default": 2}, "With the defaults (trial 0: x=2), training diverged."),
        ({"constraints": {"cost": {"max": 0.5}}}, "cost breaks its constraint."),
        ({"confirm": {"seeds": 2}}, "(95% interval, if their one run is as noisy as the winner's)"),
        ({"confirm": {"seeds": 2, "set": {"epochs": 2}}}, "That gain is optimistic"),
        ({"confirm": {"seeds": 2, "set": {"epochs": 2}, "defaults": True}}, "(95% interval)."),
        ({"seeds": "auto"}, "On fresh seeds"),
        ({"try_first": {"x": 0.9, "epochs": 2}}, "(trial 1: x=0.9)"),
        ({"parameters": {"y": {"values": [1, 2], "when": {"x": 0.1}}}}, "(trial 0: x=0.9)"),
    ],
)
def test_what_is_said(rig, swept, keys, words):
    assert words in gain(rig, swept(**keys))


def test_a_point_is_not_called_the_defaults_unless_all_are_known(rig, swept):
    assert gain(rig, swept(parameters={"y": [1, 2]})) is None


def test_steering_keeps_the_defaults_unless_it_changes_a_constant(rig, swept):
    sweep = swept()
    rig.change(sweep.id, parameters={"x": [0.25, 0.35]})
    assert "(trial 0: x=0.9)" in gain(rig, rig.run(sweep.id))
    rig.change(sweep.id, parameters={"epochs": 2})
    assert gain(rig, rig.run(sweep.id)) is None


@pytest.mark.parametrize("keys", [{"early_terminate": "hyperband"}, {"folds": 4}])
def test_the_defaults_are_never_stopped_early(rig, swept, keys):
    keys = {"early_terminate": "folds", "try_first": {"x": 0.3}} | keys
    trials = rig.trials(swept(parameters={"epochs": 3}, xs=[0.3, 0.8, 0.9], **keys).id)
    assert {t.params["x"]: t.state for t in trials} == {
        0.3: "complete",
        0.9: "complete",
        0.8: "pruned",
    }


@pytest.mark.parametrize("runs", [1, 3])
def test_the_interval_on_fresh_seeds_covers_the_true_gain(rig, swept, runs):
    sweep = swept(confirm={"seeds": 2})
    default, *others = rig.trials(sweep.id)
    rng, unclear = random.Random(0), 0

    def redrawn(trial, seeds):
        metrics = {"loss": [rng.gauss(1, 0.1) for _ in seeds]}
        return replace(trial, seeds=[*seeds], first_seeds=len(seeds), metrics=metrics)

    for _ in range(400):
        best, trials = redrawn(sweep.best, range(10, 15)), [redrawn(default, range(runs)), *others]
        (said,) = over_defaults(replace(sweep, best=best), trials, list, is_picked=False)
        unclear += said.endswith("That may be only noise.")
    assert 0.92 <= unclear / 400 <= 0.99


def test_a_single_value_is_compared_with_its_default(rig, swept):
    said = gain(rig, swept(xs=[0.3]))
    assert said.startswith("Trial 1's loss") and "(trial 0: x=0.9)" in said
