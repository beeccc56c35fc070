"""Under `metric.summary: best`, a result's other metrics and its model are the goal's epoch's."""

from dataclasses import replace

import pytest
import torch

from depthsweep.sweeps.ledger import control, reading
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.studies.results import finding
from depthsweep.trainers.interface import AT_BEST_EPOCH
from depthsweep.trainers.loop.training import ClassifierTraining
from depthsweep.trainers.model.files import WEIGHTS
from tests.support import script_rig
from tests.support.stack import toy_spec
from tests.sweeps.spec.planning import install
from tests.trainers.toys import Perceptron, toy_data

EPOCHS = 6
WORST_IS_BEST = {"goal": "maximize", "summary": "best"}
"""The toy's error falls, so this makes its first epoch the best."""


class OnToyData(Perceptron):
    """The built-in loop. It stays on the CPU when a pretended GPU puts its seeds in one job."""

    needs_data = False

    def start(self, params, context):
        return super().start(params, replace(context, data=toy_data(), gpus=0))


@pytest.fixture(autouse=True)
def _classifier(toy, monkeypatch):
    install(monkeypatch, perceptron=OnToyData())


def submit(rig, epochs=EPOCHS, **metric):
    """With a constant rate, a shorter run is the start of a longer one."""
    parameters = {"epochs": epochs, "schedule": "constant", "lr": 0.3, "batch_size": 16}
    metric = {"name": "val_loss"} | metric
    return rig.submit(
        {"trainer": "perceptron", "parameters": parameters, "seeds": 3, "metric": metric}
    )


def best_epochs(rig, sweep_id, goal):
    history = sorted(reading.epochs(rig.db, sweep_id), key=lambda epoch: epoch.epoch)
    return [min(history, key=lambda epoch: epoch.metrics[goal][k]).epoch for k in range(3)]


def kept_weights(rig, sweep_id, folder):
    (trial,) = rig.trials(sweep_id)
    assert Storage(rig.settings.storage_url, sweep_id).read_folder(trial.model, folder)
    return torch.load(folder / WEIGHTS, weights_only=True)


@pytest.mark.parametrize(
    ("gpus", "how", "metric"),
    [
        (0, "killed", {}),
        (1, "paused", {}),
        (1, "killed", {"name": "cost", "expression": "2 * val_loss"}),
    ],
)
def test_a_classifier_ends_as_if_it_had_stopped_at_its_best_epoch(rig, tmp_path, gpus, how, metric):
    sweep_id = submit(rig, summary="best", **metric)
    driver = rig.driver(sweep_id, slots=3, gpus=gpus).rounds(EPOCHS - 1)
    if how == "paused":
        control.pause(rig.db, sweep_id)
        driver.finish()
        control.resume(rig.db, sweep_id)
    else:
        driver.die()
    rig.driver(sweep_id, gpus=gpus).finish()

    (trial,) = rig.trials(sweep_id)
    epochs = best_epochs(rig, sweep_id, metric.get("name", "val_loss"))
    assert len(set(epochs)) > 1 and epochs[trial.details["model_replicate"]] < EPOCHS
    shorter = {count: rig.run(submit(rig, count, **metric)).id for count in set(epochs)}
    for replicate, count in enumerate(epochs):
        own, expected = (rig.replicates(one)[replicate] for one in (sweep_id, shorter[count]))
        assert own.metrics == expected.metrics and "test_error" in own.metrics
    alike = shorter[epochs[trial.details["model_replicate"]]]
    kept, expected = (kept_weights(rig, one, tmp_path / one) for one in (sweep_id, alike))
    torch.testing.assert_close(kept, expected, rtol=0, atol=0)
    assert not any("test_error" in epoch.metrics for epoch in reading.epochs(rig.db, sweep_id))
    assert "last epoch's" not in finding(rig.sweep(sweep_id), [trial])


def test_a_checkpoint_with_no_best_model_goes_on_and_the_finding_says_so(rig, monkeypatch):
    sweep_id = submit(rig, summary="best")
    with monkeypatch.context() as patch:
        patch.setattr(ClassifierTraining, "keep_as_best", lambda *_: None)
        rig.driver(sweep_id, gpus=1).rounds(EPOCHS - 1).die()
    rig.driver(sweep_id, gpus=1).finish()
    said = finding(rig.sweep(sweep_id), rig.trials(sweep_id))
    assert "but test_error, test_loss and the model are the last epoch's." in said


def test_a_trainer_that_keeps_no_best_model_is_named_where_that_matters(rig):
    sweep = rig.run(rig.submit(toy_spec(epochs=[1, 3], top={"metric": WORST_IS_BEST})))
    trials = rig.trials(sweep.id)
    caveat = "val_error is the best epoch's, but test_error and the model are the last epoch's."
    assert f"In 1 of the 2 complete trials, {caveat}" in finding(sweep, trials)
    (whole,) = [trial for trial in trials if AT_BEST_EPOCH in trial.details]
    assert caveat not in finding(sweep, [whole])
    assert caveat in finding(sweep, [replace(whole, details={})])  # As earlier releases stored it.


@pytest.mark.parametrize(
    ("losses", "test_line", "is_named"),
    [([3, 1, 2], "after", True), ([3, 2, 1], "after", False), ([3, 1, 2], "each", False)],
)
def test_a_scripts_test_after_a_later_epoch_is_named(rig, tmp_path, losses, test_line, is_named):
    each = " test_acc={9 - loss}" if test_line == "each" else ""
    lines = [f"for n, loss in enumerate({losses}, 1):"]
    lines += [f"    print(f'epoch={{n}} val_loss={{loss}}{each}')"]
    lines += ["print('test_acc=8')"] if test_line == "after" else []
    (project := tmp_path / "project").mkdir()
    (project / "train.py").write_text("\n".join(lines))
    spec = {"program": "train.py", "metric": {"name": "val_loss", "summary": "best"}}
    with script_rig.submitted(rig, script_rig.plan(rig, spec, project)) as sweep_id:
        sweep = rig.run(sweep_id)
    assert sweep.best.metrics == {"val_loss": [1], "test_acc": [8]}
    said = finding(sweep, rig.trials(sweep_id))
    assert ("the script reported test_acc at another time" in said) == is_named
