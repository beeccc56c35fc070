"""The pool with a real conductor and runners. Tune's loop is played here; tests/system has Tune."""

from functools import partial
from itertools import count
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from depthsweep.sweeps.driver.conductor import Conductor
from depthsweep.sweeps.driver.messages import Signal
from depthsweep.sweeps.driver.runner import JobRunner
from depthsweep.sweeps.ledger import control
from depthsweep.sweeps.tune import pool
from tests.support.rig import files, outcome, undisturbed
from tests.support.stack import toy_spec


class Trial:
    def __init__(self, number):
        self.trial_id, self.status, self.runner = str(number), "RUNNING", None
        self.temporary_state = SimpleNamespace(ray_actor=self)
        self.config, self.dead, self.stepping = {}, False, True
        self.get_pickled_error, self.get_error = lambda: None, lambda: "the actor died"

    def set_config(self, config):
        self.config = config


class Tune:
    def __init__(self, rig, spec, slots):
        self.driver = rig.driver(rig.submit(spec), slots)
        self.pool = pool.Pool(self.driver.conductor, lambda: False, lambda: None)
        self.trials, self.numbers, self.sent = [], count(), {}
        self.pool._signals = SimpleNamespace(send=lambda sent: setattr(self, "sent", sent))

    def signal(self, ticket):
        return self.sent.get(ticket)

    def pause_trial(self, trial, should_checkpoint):
        if trial.runner and not trial.dead:
            trial.runner.close()
        trial.stepping, trial.runner = True, None
        if job := trial.config.get("job"):
            trial.runner = JobRunner(job, None, partial(self.signal, trial.config["ticket"]))

    def turns(self, number):
        for _ in range(number):
            self.pool.poll()
            if self.pool.wants_worker:
                self.trials.append(Trial(next(self.numbers)))
                self.pool.on_trial_add(self, self.trials[-1])
            self.pool.choose_trial_to_run(self)
            for trial in list(self.trials):
                if trial.dead:
                    self.trials.remove(trial)
                    self.pool.on_trial_error(self, trial)
                elif trial.stepping:
                    result = {"report": trial.runner and trial.runner.step()}
                    trial.stepping = self.pool.on_trial_result(self, trial, result) == "CONTINUE"
        return self

    def finish(self):
        with pytest.raises(pool.Leave) as leave:
            self.turns(1000)
        return leave.value.__cause__


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch):
    monkeypatch.setattr(pool, "_POLL_SECONDS", 0)
    monkeypatch.setattr(pool.ray, "kill", lambda actor: setattr(actor, "dead", True))


def test_a_few_workers_run_all_the_jobs(rig):
    spec = toy_spec(x=list(range(6)), top={"seeds": 2})
    tune = Tune(rig, spec, slots=3)
    assert tune.finish() is None
    assert next(tune.numbers) == 3
    assert outcome(rig, tune.driver.sweep_id) == undisturbed(rig, spec)


def test_the_job_of_a_dead_worker_goes_on_in_a_new_one(rig):
    tune = Tune(rig, spec := toy_spec(x=[0, 1], epochs=9), slots=2).turns(5)
    tune.trials[0].dead = True
    assert tune.finish() is None
    assert next(tune.numbers) == 3
    assert outcome(rig, tune.driver.sweep_id) == undisturbed(rig, spec)


def test_a_worker_whose_slot_goes_to_another_sweep_is_signalled_and_then_ended(rig):
    tune = Tune(rig, toy_spec(x=[0, 1], epochs=30), slots=2).turns(5)
    first, latest = tune.trials
    control.grant(rig.db, tune.driver.sweep_id, 1)
    tune.turns(1)
    assert tune.sent == {latest.config["ticket"]: Signal.YIELD}
    assert tune.turns(2).trials == [first]
    assert tune.sent == {}
    assert [trial.state for trial in rig.trials(tune.driver.sweep_id)] == ["running", "pending"]


def test_a_job_that_is_pruned_last_is_closed_before_the_driver_leaves(rig):
    tune = Tune(rig, toy_spec(x=[0.3, 2], top={"early_terminate": "hyperband"}), slots=1)
    assert tune.finish() is None
    assert rig.trials(tune.driver.sweep_id)[1].state == "pruned"
    assert "epoch 1:" in files(rig, tune.driver.sweep_id, "logs")[1].read_text()


def test_workers_that_never_start_fail_the_driver_and_no_trial(rig, monkeypatch):
    monkeypatch.setattr(Trial, "dead", property(lambda _: True, lambda *_: None), raising=False)
    tune = Tune(rig, toy_spec(), slots=1)
    assert str(tune.finish()) == "its workers do not start: the actor died"
    assert rig.trials(tune.driver.sweep_id) == []


def test_an_error_of_ours_leaves_tune_and_is_not_blamed_on_a_trial(rig, monkeypatch):
    monkeypatch.setattr(Conductor, "reported", Mock(side_effect=(error := KeyError("ours"))))
    assert Tune(rig, toy_spec(), slots=1).finish() is error
