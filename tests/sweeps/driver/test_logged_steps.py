"""A plug-in's steps make one whole curve through crashes and forks."""

import pytest

from depthsweep.service.home.training_runs import Axis, TrainingRuns, progress
from depthsweep.trainers import clock
from depthsweep.trainers.script.environments.recipe import Preparing
from tests.support.stack import toy_spec


@pytest.fixture(autouse=True)
def logging_toy(toy, monkeypatch):
    """It logs its `x` twice in each epoch."""
    from toy_trainer import ToyTrainer

    start = ToyTrainer.start

    def start_logging(trainer, params, context):
        training = start(trainer, params, context)
        train_epoch = training.train_epoch

        def log_and_train():
            for step in (1, 2):
                context.log_step(2 * training.epoch + step, {"x": params["x"]})
            return train_epoch()

        training.train_epoch = log_and_train
        return training

    monkeypatch.setattr(ToyTrainer, "start", start_logging)


def logged(rig, sweep_id, trial):
    (run,) = TrainingRuns(rig.db, rig.settings.storage_url, sweep_id, ()).of(trial)
    values, steps = run.values("x"), list(range(1, 2 * trial.epochs_done + 1))
    assert values.places[Axis.STEP].tolist() == steps
    assert values.places[Axis.EPOCH].tolist() == [step / 2 for step in steps]
    assert run.values("val_error").places[Axis.STEP].tolist() == steps[1::2]
    return values.values.tolist()


@pytest.mark.parametrize("checkpoint_seconds", [0, 1e9], ids=["resumed", "started over"])
def test_a_job_that_is_started_again_has_each_step_once(rig, checkpoint_seconds):
    sweep_id = rig.submit(toy_spec(x=0.5, epochs=4))
    rig.driver(sweep_id, checkpoint_seconds=checkpoint_seconds).rounds(2).die()
    (trial,) = rig.trials(rig.run(sweep_id).id)
    assert logged(rig, sweep_id, trial) == [0.5] * 8
    assert progress(rig.db, rig.settings.storage_url, sweep_id, trial) == (8, trial.seconds)


def test_the_time_of_a_step_leaves_out_the_building_of_an_environment(rig, monkeypatch):
    from toy_trainer import ToyTrainer

    start, now, built = ToyTrainer.start, clock.now, []
    monkeypatch.setattr(clock, "now", lambda: now() + 10_000 * len(built))

    def start_building(trainer, params, context):
        training = start(trainer, params, context)
        train_epoch = training.train_epoch

        def build_or_train():
            if not built:
                built.append(True)
                raise Preparing(None)
            return train_epoch()

        training.train_epoch = build_or_train
        return training

    monkeypatch.setattr(ToyTrainer, "start", start_building)
    (trial,) = rig.trials(sweep_id := rig.run(rig.submit(toy_spec(x=0.5, epochs=1))).id)
    (run,) = TrainingRuns(rig.db, rig.settings.storage_url, sweep_id, ()).of(trial)
    assert built and run.values("x").places[Axis.TIME].max() < 10_000


def test_a_fork_has_its_ancestors_steps_before_its_own(rig):
    top = {"method": "pbt", "pbt": {"population": 4, "every": 1}}
    sweep_id = rig.run(rig.submit(toy_spec(x={"min": 0.0, "max": 1.0}, epochs=4, top=top))).id
    trials = rig.trials(sweep_id)
    forks = [trial for trial in trials if trial.forked_at]
    assert forks
    for fork in forks:
        inherited = logged(rig, sweep_id, trials[fork.parent])[: 2 * fork.forked_at]
        own = [fork.params["x"]] * 2 * (fork.epochs_done - fork.forked_at)
        assert logged(rig, sweep_id, fork) == inherited + own
