"""The pool with a real conductor and runners. Tune's loop is played; tests/system has Tune."""

from unittest.mock import Mock

from depthsweep.sweeps.driver.conductor import Conductor
from depthsweep.sweeps.driver.messages import Signal
from depthsweep.sweeps.ledger import control
from tests.support.played_tune import Trial
from tests.support.rig import files, outcome, undisturbed
from tests.support.stack import toy_spec


def test_a_few_workers_run_all_the_jobs(rig, play):
    spec = toy_spec(x=list(range(6)), top={"seeds": 2})
    tune = play(spec, slots=3)
    assert tune.finish() is None
    assert tune.started == 3
    assert outcome(rig, tune.sweep_id) == undisturbed(rig, spec)


def test_the_job_of_a_dead_worker_goes_on_in_a_new_one(rig, play):
    tune = play(spec := toy_spec(x=[0, 1], epochs=9), slots=2).turns(5)
    tune.trials[0].dead = True
    assert tune.finish() is None
    assert tune.started == 3
    assert outcome(rig, tune.sweep_id) == undisturbed(rig, spec)


def test_a_worker_whose_slot_goes_to_another_sweep_is_signalled_and_then_ended(rig, play):
    tune = play(toy_spec(x=[0, 1], epochs=30), slots=2).turns(5)
    first, latest = tune.trials
    control.grant(rig.db, tune.sweep_id, 1)
    tune.turns(1)
    assert tune.sent == {latest.config["ticket"]: Signal.YIELD}
    assert tune.turns(2).trials == [first]
    assert tune.sent == {}
    assert [trial.state for trial in rig.trials(tune.sweep_id)] == ["running", "pending"]


def test_a_job_that_is_pruned_last_is_closed_before_the_driver_leaves(rig, play):
    tune = play(toy_spec(x=[0.3, 2], top={"early_terminate": "hyperband"}), slots=1)
    assert tune.finish() is None
    assert rig.trials(tune.sweep_id)[1].state == "pruned"
    assert "epoch 1:" in files(rig, tune.sweep_id, "logs")[1].read_text()


def test_workers_that_never_start_fail_the_driver_and_no_trial(rig, play, monkeypatch):
    monkeypatch.setattr(Trial, "dead", property(lambda _: True, lambda *_: None), raising=False)
    tune = play(toy_spec(), slots=1)
    assert str(tune.finish()) == "its workers do not start: the actor died"
    assert rig.trials(tune.sweep_id) == []


def test_an_error_of_ours_leaves_tune_and_is_not_blamed_on_a_trial(rig, play, monkeypatch):
    monkeypatch.setattr(Conductor, "reported", Mock(side_effect=(error := KeyError("ours"))))
    assert play(toy_spec(), slots=1).finish() is error


def test_a_job_leaves_a_draining_node_and_the_others_stay_where_they_are(rig, play):
    tune = play(spec := toy_spec(x=[0, 1], epochs=30), slots=2).turns(5)
    first, latest = tune.trials
    tune.draining.add("0")
    control.grant(rig.db, tune.sweep_id, 1)
    assert tune.turns(1).sent == {first.config["ticket"]: Signal.YIELD}
    assert tune.turns(3).trials == [latest]
    assert tune.finish() is None
    assert outcome(rig, tune.sweep_id) == undisturbed(rig, spec)
