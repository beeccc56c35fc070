"""What a sweep relies on, held against the built-in trainer, a script and a plug-in."""

import json
import math
import pickle
import runpy
from contextlib import closing
from pathlib import Path

import pytest

from depthsweep import Context
from depthsweep.trainers.sresnet import SResNetTrainer
from tests.trainers.toys import TINY, to_the_end, toy_data

PLUG_IN = Path(__file__).parents[2] / "examples" / "custom_network" / "perceptron.py"
SEEDS = (11, 22)


class Subject:
    def __init__(self, trainer, params, seeds=SEEDS):
        self.trainer, self.data, self.seeds = trainer, toy_data(), seeds
        self.params = trainer.resolve(params, self.data.info)

    def start(self, seeds=None):
        seeds = seeds or self.seeds
        context = Context(seeds=seeds, data=self.data, metric="val_error", log=lambda _: None)
        return closing(self.trainer.start(self.params, context))

    def history(self, seeds=None):
        with self.start(seeds) as training:
            return to_the_end(training)


@pytest.fixture(params=["built-in", "script", "plug-in"])
def subject(request, tmp_path, monkeypatch):
    if request.param == "built-in":
        return Subject(SResNetTrainer(), TINY)
    if request.param == "plug-in":
        return Subject(runpy.run_path(PLUG_IN)["Perceptron"](), {"epochs": 3, "batch_size": 16})
    from tests.trainers.script.scripts import WALKER, unpacked

    monkeypatch.chdir(tmp_path)
    trainer = unpacked(tmp_path, WALKER)
    # A script's job has one seed.
    return Subject(pickle.loads(pickle.dumps(trainer)), {"epochs": 3, "sleep": 0.02}, SEEDS[:1])


def test_resolved_parameters_are_json_and_stay_as_they_are(subject):
    trainer, params, info = subject.trainer, subject.params, subject.data.info
    assert trainer.resolve(json.loads(json.dumps(params)), info) == params
    assert not any(objection.fatal for objection in trainer.objections(params, info))
    assert trainer.epochs(params) in (None, 3)
    assert trainer.cost(params, info) > 0


def test_epochs_give_the_goal_and_the_end_gives_every_seed(subject):
    *epochs, final = subject.history()
    assert len(epochs) == 3
    for epoch in epochs:
        assert len(epoch["val_error"]) in (1, len(subject.seeds))
        assert "test_error" not in epoch
    results = epochs[-1] | final
    assert {"val_error", "test_error"} <= set(results)
    for values in results.values():
        assert len(values) == len(subject.seeds)
        assert all(map(math.isfinite, values))


def test_a_replicate_depends_on_its_own_seed_alone(subject):
    together = subject.history()[-1]
    alone = [subject.history((seed,))[-1] for seed in SEEDS]
    assert together == {
        name: [a[name][0] for a in alone[: len(subject.seeds)]] for name in together
    }
    assert alone[0] != alone[1]


@pytest.mark.parametrize("stop", [1, 3])
def test_a_resumed_trial_equals_an_unbroken_one(subject, tmp_path, stop):
    (tmp_path / "saved").mkdir()
    with subject.start() as training:
        before = [training.train_epoch() for _ in range(stop)]
        training.save(tmp_path / "saved")
    with subject.start() as training:
        training.restore(tmp_path / "saved")
        assert before + to_the_end(training) == subject.history()


def test_each_replicate_exports_a_model_of_its_own(subject, tmp_path):
    models = []
    for seeds in [SEEDS] if subject.seeds == SEEDS else [(seed,) for seed in SEEDS]:
        with subject.start(seeds) as training:
            to_the_end(training)
            for replicate, seed in enumerate(seeds):
                (folder := tmp_path / f"model-{seed}").mkdir()
                training.export(folder, replicate)
                models.append({path.name: path.read_bytes() for path in folder.iterdir()})
            json.dumps(training.details(), allow_nan=False)
    assert models[0].keys() == models[1].keys()
    assert models[0] != models[1]
