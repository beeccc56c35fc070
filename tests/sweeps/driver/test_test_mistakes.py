"""A classifier's trial keeps which test images each of its seeds got wrong."""

import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient

from depthsweep.service.api.deps import Service
from depthsweep.service.runtime.app import create_app
from depthsweep.service.supervisor.supervisor import Supervisor
from depthsweep.sweeps.mirror.entries import trial_tags
from depthsweep.trainers import mistakes
from depthsweep.trainers.interface import TEST_MISTAKES
from depthsweep.trainers.model.kept import load
from tests.sweeps.driver.test_best_epoch import OnToyData
from tests.sweeps.spec.planning import install
from tests.trainers.toys import started, to_the_end, toy_data


def test_they_are_the_kept_models(tmp_path):
    with started((4, 9), epochs=1, weight_averaging=0.5) as training:
        to_the_end(training)
        training.export(tmp_path, 1)
        told = mistakes.decode(training.details()[TEST_MISTAKES]["9"])
    test = toy_data().test
    wrong = load(tmp_path)(torch.tensor(test.images) / 255).argmax(1).numpy() != test.labels
    assert told.tolist() == wrong.tolist() and 0 < wrong.sum() < len(wrong)


@pytest.mark.parametrize("replicates", [{"seeds": 3}, {"folds": 3}])
def test_each_job_adds_its_own(rig, toy, monkeypatch, replicates):
    install(monkeypatch, perceptron=OnToyData())
    spec = {"trainer": "perceptron", "parameters": {"epochs": 1, "lr": 1e-4}} | replicates
    sweep = rig.run(rig.submit(spec))
    (trial,) = rig.trials(sweep.id)
    assert len({replicate.job for replicate in rig.replicates(sweep.id)}) == 3
    kept = trial.details[TEST_MISTAKES]
    errors = [100 * mistakes.decode(kept[str(seed)]).mean() for seed in trial.seeds]
    assert len(kept) == 3 and errors == pytest.approx(trial.metrics["test_error"])
    assert not any(TEST_MISTAKES in tag for tag in trial_tags(sweep, trial))
    served = create_app(Service(rig.settings, rig.db, Supervisor(rig.settings, rig.db)))
    page = TestClient(served, "http://127.0.0.1").get(f"/ui/sweeps/{sweep.id}/trials/0").text
    assert "replicates_at_once" in page and TEST_MISTAKES not in page


def test_a_large_test_sets_are_left_out(monkeypatch):
    worst = np.random.default_rng(0).random(mistakes.MOST_IMAGES) < 0.5
    assert len(mistakes.encode(worst)) < 5100
    monkeypatch.setattr(mistakes, "MOST_IMAGES", len(toy_data().test.labels) - 1)
    with started(epochs=1) as training:
        to_the_end(training)
        assert TEST_MISTAKES not in training.details()


def test_mnists_take_a_few_hundred_characters():
    wrong = np.random.default_rng(0).random(10_000) < 0.005
    assert len(text := mistakes.encode(wrong)) < 250
    assert mistakes.decode(text).tolist() == wrong.tolist()
