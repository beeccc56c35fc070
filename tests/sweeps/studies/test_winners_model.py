"""The winner has its model, even if `keep_models` had dropped it before it won."""

import json
import zipfile

import pytest

from depthsweep.service.home import models
from depthsweep.sweeps.domain.replicates import replicate_seeds
from depthsweep.sweeps.ledger import control
from depthsweep.sweeps.studies.results import finding
from depthsweep.trainers.interface import Diverged
from tests.support.rig import files, outcome

SEEDS = replicate_seeds(0, 2)
LOSSES = {"steady": [2.0, 3.0], "lucky": [1.0, 9.0]}
SPEC = {
    "trainer": "calling",
    "metric": "loss",
    "keep_models": 1,
    "parameters": {"name": list(LOSSES), "epochs": 3},
}


@pytest.fixture
def overtaken(rig, trainer):
    """Its second seed will lift the first trial, whose first seed has lost its model by then."""
    shifts = {}

    def epoch(params, seed, state):
        loss = LOSSES[params["name"]][SEEDS.index(seed)] + shifts.get(seed, 0)
        state |= {"name": params["name"], "seed": seed, "epochs": state.get("epochs", 0) + 1}
        return {"loss": loss}

    trainer(epoch)
    sweep_id = rig.run(rig.submit(SPEC), slots=1).id
    rig.change(sweep_id, seeds=2)
    driver = rig.driver(sweep_id, slots=1)
    while len(rig.trials(sweep_id)[1].seeds) < 2:
        driver.round()
    driver.die()
    assert rig.sweep(sweep_id).best.model == "models/0-1.zip"
    return sweep_id, shifts


def kept_state(rig, sweep):
    with zipfile.ZipFile(models.archive(rig.settings.storage_url, sweep, sweep.best)) as archive:
        return json.loads(archive.read("state"))


def test_it_is_trained_again_from_its_best_seed_through_kills(rig, overtaken):
    sweep_id, _ = overtaken
    before = outcome(rig, sweep_id)
    while rig.sweep(sweep_id).state.active:
        rig.driver(sweep_id, slots=1).rounds(2).die()
    sweep = rig.sweep(sweep_id)
    assert kept_state(rig, sweep) == {"name": "steady", "seed": SEEDS[0], "epochs": 3}
    assert outcome(rig, sweep_id) == before and sweep.best.details["model_replicate"] == 0
    assert len(files(rig, sweep_id, "models")) == 1 and files(rig, sweep_id, "checkpoints") == []
    assert "again" not in finding(sweep, rig.trials(sweep_id))


def test_a_run_that_does_not_repeat_is_named(rig, overtaken):
    sweep_id, shifts = overtaken
    shifts[SEEDS[0]] = 0.25
    sweep = rig.run(sweep_id)
    assert sweep.best.metrics["loss"] == [2.0, 3.0]
    assert "the model that is kept has loss 2.25." in finding(sweep, rig.trials(sweep_id))


def test_if_that_fails_the_sweep_still_ends_and_a_retry_tries_again(rig, overtaken):
    sweep_id, shifts = overtaken
    shifts[SEEDS[0]] = "no number"
    sweep = rig.run(sweep_id)
    assert (sweep.state, sweep.counts["complete"]) == ("finished", 2)
    assert "training it again failed (TypeError" in finding(sweep, rig.trials(sweep_id))
    assert kept_state(rig, sweep)["seed"] == SEEDS[1]
    shifts.clear()
    control.retry(rig.db, sweep_id)
    assert kept_state(rig, rig.run(sweep_id))["seed"] == SEEDS[0]


def test_a_trial_that_wins_because_the_leader_diverges_gets_its_model_back(rig, trainer):
    def epoch(params, seed, state):
        state["name"] = params["name"]
        if seed != SEEDS[0]:
            raise Diverged if params["name"] == "lucky" else OSError
        return {"loss": LOSSES[params["name"]][0]}

    trainer(epoch)
    sweep_id = rig.run(rig.submit(SPEC)).id
    assert rig.trials(sweep_id)[0].model is None
    rig.change(sweep_id, seeds=2)
    assert kept_state(rig, rig.run(sweep_id)) == {"name": "steady"}


def test_nothing_is_said_of_a_failed_retraining_once_a_better_seed_has_a_model(
    rig, overtaken, trainer
):
    sweep_id, shifts = overtaken
    shifts[SEEDS[0]] = "no number"
    rig.run(sweep_id)
    trainer(lambda params, seed, state: {"loss": 0.0})
    rig.change(sweep_id, seeds=3)
    sweep = rig.run(sweep_id)
    assert (sweep.best.number, sweep.best.details["model_replicate"]) == (0, 2)
    assert "again" not in finding(sweep, rig.trials(sweep_id))


def test_the_rerun_of_a_races_new_winner_is_trained_only_once(rig, trainer):
    """The first winner's rerun was lucky, so that its model is the best of the reruns'."""
    fresh, runs = replicate_seeds(0, 5, fresh=True), []

    def epoch(params, seed, state):
        runs.append((params["x"], seed))
        luck = 5 if params["x"] > 1 and seed in fresh else 0
        return {"loss": params["x"] - luck + (seed * params["x"]) % 7 / 1000}

    trainer(epoch)
    spec = SPEC | {"seeds": {"min": 3, "max": 4}, "parameters": {"x": [2, 3], "epochs": 1}}
    sweep_id = rig.run(rig.submit(spec)).id
    rig.change(sweep_id, try_first=[{"x": 1}])
    best = rig.run(sweep_id).best
    assert best.is_rerun and best.params["x"] == 1 and best.has_model
    assert len(runs) == len(set(runs))
