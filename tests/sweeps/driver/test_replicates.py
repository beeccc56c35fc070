"""Replicates as rows: how they are grouped into jobs, added to, cancelled and retried."""

import math
import threading

import pytest

from depthsweep.service.supervisor import chores
from depthsweep.sweeps.domain import pace
from depthsweep.sweeps.domain.jobs import JobId
from depthsweep.sweeps.driver import policy
from depthsweep.sweeps.ledger import control
from depthsweep.sweeps.ledger.driver_writer import Dismissed
from depthsweep.sweeps.search.proposer import Search
from depthsweep.sweeps.studies.results import finding
from depthsweep.trainers.interface import Interrupted
from tests.support.rig import files, outcome, undisturbed
from tests.support.stack import toy_spec

XS = [0.0, 0.3, 0.6, 0.9]
HALVING = {"early_terminate": {"type": "hyperband", "min_iter": 2, "eta": 2}}


@pytest.fixture
def trained(toy, monkeypatch):
    """The number of each epoch that is trained. Those in `trained.faulty` raise."""
    from toy_trainer import ToyTraining

    class Epochs(list):
        faulty = ()

    epochs, train = Epochs(), ToyTraining.train_epoch

    def counted(self):
        epochs.append(self.epoch + 1)
        if self.epoch + 1 in epochs.faulty:
            raise ValueError("the toy broke")
        return train(self)

    monkeypatch.setattr(ToyTraining, "train_epoch", counted)
    return epochs


@pytest.mark.parametrize(
    ("top", "slots", "gpus", "jobs"),
    [
        ({}, 4, 0, [(0, 0), (0, 1), (0, 2), (1, 0)]),
        ({}, 2, 0.5, [(0, 0), (1, 0)]),
        (HALVING, 4, 0, [(0, 0), (0, 1), (0, 2), (1, 0)]),
        (HALVING, 2, 0, [(0, 0), (1, 0)]),
    ],
)
def test_seeds_fill_free_cpu_slots_and_share_a_process_on_a_gpu(rig, top, slots, gpus, jobs):
    sweep_id = rig.submit(toy_spec(x=XS[:2], top={"seeds": 3} | top))
    assert policy.demand(rig.sweep(sweep_id), on_gpu=bool(gpus)) == (2 if gpus else 6)
    driver = rig.driver(sweep_id, slots, gpus=gpus).start_jobs()
    assert list(driver.runners) == jobs
    driver.finish()
    assert [one.index for one in rig.replicates(sweep_id, 1)] == [0, 1, 2]


def test_the_grouping_changes_no_number_and_keeps_the_same_models(rig):
    found = []
    for slots, gpus in [(1, 0), (5, 0), (2, 1)]:
        sweep_id = rig.submit(toy_spec(x=XS, top={"seeds": 3, "keep_models": 2}))
        rig.driver(sweep_id, slots, gpus=gpus).finish()
        kept = [t for t in rig.trials(sweep_id) if t.model]
        for trial in kept:
            values = trial.metrics["val_error"]
            assert trial.details["model_replicate"] == values.index(min(values))
        assert len(files(rig, sweep_id, "models")) == len(kept) == 2
        found.append((outcome(rig, sweep_id), [trial.number for trial in kept]))
    assert found[0] == found[1] == found[2]


def test_seeds_that_run_side_by_side_are_judged_on_their_mean_and_stop_together(rig):
    spec = toy_spec(x=[0.3, 2.0], epochs=6, top={"seeds": 2} | HALVING)
    sweep_id = rig.submit(spec)
    driver = rig.driver(sweep_id).rounds(6).start_jobs()
    ahead = JobId(1, 0)
    for _ in range(3):
        assert driver.conductor.reported(ahead, driver.runners[ahead].step())
    driver.finish()
    assert [one.state for one in rig.replicates(sweep_id, 1)] == ["pruned"] * 2
    assert rig.trials(sweep_id)[1].reason.startswith("Stopped at epoch 2: val_error")
    assert outcome(rig, sweep_id) == undisturbed(rig, spec, slots=1)


def test_a_result_stands_at_every_step_while_seeds_are_added(rig):
    sweep_id = rig.run(rig.submit(toy_spec(x=XS, top={"seeds": 2}))).id
    rig.change(sweep_id, seeds=4)
    driver, sizes = rig.driver(sweep_id), set()
    while driver.round():
        sweep = rig.sweep(sweep_id)
        assert (sweep.best.params["x"], sweep.counts["complete"]) == (0.3, 4)
        assert sweep.best.has_model
        assert len(sweep.best.seeds) == len(sweep.best.metrics["val_error"])
        sizes.add(len(sweep.best.seeds))
    assert sizes == {2, 4}


@pytest.mark.parametrize("seeds", [3, 4, 6])
def test_after_a_cancel_the_sweep_shows_its_real_seeds_and_can_be_extended(rig, seeds):
    sweep_id = rig.run(rig.submit(toy_spec(x=XS, top={"seeds": 2}))).id
    rig.change(sweep_id, seeds=4)
    rig.driver(sweep_id).rounds(4).die()
    control.cancel(rig.db, sweep_id)
    assert rig.sweep(sweep_id).spec["seeds"] == 2
    assert [len(trial.seeds) for trial in rig.trials(sweep_id)] == [4, 2, 2, 2]
    rig.change(sweep_id, seeds=seeds)
    assert rig.run(sweep_id).state == "finished"
    assert [len(t.seeds) for t in rig.trials(sweep_id)] == [max(4, seeds), seeds, seeds, seeds]
    if seeds >= 4:
        assert outcome(rig, sweep_id) == undisturbed(rig, toy_spec(x=XS, top={"seeds": seeds}))


def test_seeds_do_not_restart_a_cancelled_search_but_a_budget_does(rig):
    def spec(seeds):
        return toy_spec(
            x={"min": 0.0, "max": 1.0}, top={"method": "random", "run_cap": 6, "seeds": seeds}
        )

    sweep_id = rig.submit(spec(1))
    rig.driver(sweep_id).rounds(4).die()
    control.cancel(rig.db, sweep_id)
    assert pace.trials_done(rig.sweep(sweep_id).counts) == 2
    rig.change(sweep_id, seeds=2)
    sweep = rig.run(sweep_id)
    assert (sweep.counts["complete"], sweep.counts["cancelled"], len(sweep.best.seeds)) == (2, 2, 2)
    rig.change(sweep_id, run_cap=6)
    rig.run(sweep_id)
    assert outcome(rig, sweep_id) == undisturbed(rig, spec(2))


def test_a_retry_goes_on_from_the_last_checkpoint(rig, trained, monkeypatch):
    trained.faulty = [9]
    sweep_id = rig.run(rig.submit(toy_spec(epochs=10))).id
    monkeypatch.setattr(chores, "_LAST_WRITES_SECONDS", 0)
    chores.remove_checkpoints(rig.settings, rig.db)
    (failed,) = rig.replicates(sweep_id)
    assert (failed.state, failed.checkpoint) == ("failed", "checkpoints/0/0/00000008.zip")
    trained.faulty, trained[:] = [], []
    control.retry(rig.db, sweep_id)
    rig.run(sweep_id)
    assert trained == [9, 10]
    assert files(rig, sweep_id, "checkpoints") == []
    assert outcome(rig, sweep_id) == undisturbed(rig, toy_spec(epochs=10))


def test_a_trainer_that_is_interrupted_as_it_finishes_trains_no_further_epoch(rig, trained):
    def interrupted(self):
        raise Interrupted

    sweep_id = rig.submit(toy_spec(epochs=3))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("toy_trainer.ToyTraining.finish", interrupted)
        rig.driver(sweep_id, checkpoint_seconds=1000).rounds(5).die()
    rig.run(sweep_id)
    assert trained == [1, 2, 3]
    assert outcome(rig, sweep_id) == undisturbed(rig, toy_spec(epochs=3))


@pytest.mark.parametrize(
    ("fault", "top", "state"),
    [("raise", {}, "failed"), ("nan", {}, "diverged"), ("none", {"trial_timeout": 0.15}, "failed")],
)
def test_a_replicate_that_ends_badly_keeps_its_time(rig, fault, top, state):
    sweep_id = rig.run(rig.submit(toy_spec(epochs=9, sleep=0.1, fault=fault, top=top))).id
    (replicate,), (trial,) = rig.replicates(sweep_id), rig.trials(sweep_id)
    assert replicate.state == state
    assert trial.seconds == replicate.seconds >= top.get("trial_timeout", 0.2)


def test_a_retry_after_a_timeout_has_the_whole_time_again_and_loses_no_epoch(rig, trained):
    sweep_id = rig.submit(toy_spec(epochs=4, sleep=0.1, top={"trial_timeout": 0.15}))
    for _ in range(4):
        rig.driver(sweep_id, checkpoint_seconds=1000).finish()
        if rig.sweep(sweep_id).state == "failed":
            control.retry(rig.db, sweep_id)
        else:
            break
    assert (rig.sweep(sweep_id).state, trained) == ("finished", [1, 2, 3, 4])


def test_a_failed_seed_fails_its_trial_and_only_it_is_retried(rig, trained):
    sweep_id = rig.submit(toy_spec(epochs=1, top={"seeds": 3}))
    driver = rig.driver(sweep_id, slots=1).rounds(1)
    trained.faulty = [1]
    driver.rounds(1)
    trained.faulty = []
    driver.finish()
    assert [one.state for one in rig.replicates(sweep_id)] == ["complete", "failed", "complete"]
    assert (rig.trials(sweep_id)[0].state, rig.sweep(sweep_id).best) == ("failed", None)
    control.retry(rig.db, sweep_id)
    assert rig.driver(sweep_id).finish().steps == 1
    assert outcome(rig, sweep_id) == undisturbed(rig, toy_spec(epochs=1, top={"seeds": 3}))


def test_a_trainer_that_gives_more_values_than_seeds_is_told_so(rig, monkeypatch):
    monkeypatch.setattr("toy_trainer.ToyTraining.train_epoch", lambda _: {"val_error": [1, 2]})
    assert "one for each of the context's seeds" in rig.run(rig.submit(toy_spec())).reason


def test_a_slow_proposal_holds_up_no_running_job(rig, monkeypatch):
    sweep_id = rig.submit(toy_spec(x=XS[:2], epochs=5))
    driver = rig.driver(sweep_id, slots=1).rounds(1)
    thought, propose = threading.Event(), Search.propose
    monkeypatch.setattr(Search, "propose", lambda self: thought.wait(60) and propose(self))
    control.grant(rig.db, sweep_id, 2)
    driver.rounds(3)
    assert [trial.epochs_done for trial in rig.trials(sweep_id)] == [4]
    thought.set()
    driver.finish()
    assert rig.sweep(sweep_id).counts["complete"] == 2


def test_a_retry_keeps_the_time_of_the_epochs_that_it_repeats(rig, trained):
    trained.faulty = (4,)
    sweep_id = rig.submit(toy_spec(epochs=5, sleep=0.05))
    rig.driver(sweep_id, checkpoint_seconds=999).finish()
    first = rig.replicates(sweep_id)[0].seconds
    control.retry(rig.db, sweep_id)
    rig.driver(sweep_id, checkpoint_seconds=999).finish()
    assert rig.replicates(sweep_id)[0].seconds >= first + 3 * 0.05


def test_a_failed_seed_is_not_among_those_that_a_cancelled_sweep_has(rig, trained):
    sweep_id = rig.run(rig.submit(toy_spec())).id
    trained.faulty = (2,)
    rig.change(sweep_id, seeds=2)
    rig.run(sweep_id)
    trained.faulty = ()
    control.retry(rig.db, sweep_id)
    control.cancel(rig.db, sweep_id)
    assert rig.sweep(sweep_id).spec["seeds"] == 1
    rig.change(sweep_id, seeds=2)
    assert len(rig.run(sweep_id).best.seeds) == 2


def test_a_driver_that_missed_a_cancel_and_an_extension_is_dismissed(rig):
    sweep_id = rig.submit(toy_spec(x=XS))
    driver = rig.driver(sweep_id).rounds(2)
    control.cancel(rig.db, sweep_id)
    rig.change(sweep_id, run_cap=4)
    with pytest.raises(Dismissed):
        driver.conductor.reported(JobId(0, 0), driver.runners[0, 0].step())
    driver.die()
    assert rig.run(sweep_id).counts["complete"] == 4


def test_the_confirmation_of_a_trial_that_has_since_diverged_does_not_win(rig, monkeypatch):
    from toy_trainer import ToyTraining

    sweep_id = rig.run(rig.submit(toy_spec(x=XS, top={"confirm": {"top": 1, "seeds": 2}}))).id
    winner, train = rig.sweep(sweep_id).best.confirms, ToyTraining.train_epoch

    def unlucky(self):
        return {"val_error": [math.nan]} if self.params["x"] == 0.3 else train(self)

    monkeypatch.setattr(ToyTraining, "train_epoch", unlucky)
    rig.change(sweep_id, seeds=2)
    sweep = rig.run(sweep_id)
    assert sweep.best.confirms not in (None, winner)
    assert "(x=0.3)" not in finding(sweep, rig.trials(sweep_id))


@pytest.mark.parametrize("gpus", [0, 1])
def test_each_replicate_of_a_trainer_is_scored_at_its_own_best_epoch(rig, gpus):
    metric = {"goal": "maximize", "summary": "best"}
    sweep_id = rig.submit(toy_spec(epochs=4, top={"seeds": 2, "metric": metric}))
    rig.driver(sweep_id, gpus=gpus).rounds(2).die()
    rig.driver(sweep_id, gpus=gpus).finish()
    ((*_, result),), epochs = outcome(rig, sweep_id)
    last = undisturbed(rig, toy_spec(epochs=4, top={"seeds": 2}))
    assert epochs == last[1]
    assert result == last[0][0][-1] | epochs[0][-1]
