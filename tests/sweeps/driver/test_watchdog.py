"""Timeouts, stops and stalls as the driver sees them, on a clock that the test moves."""

from types import SimpleNamespace

import pytest

from depthsweep.sweeps.domain.jobs import JobId, Report
from depthsweep.sweeps.ledger import control
from tests.support.stack import toy_spec

JOB = JobId(0, 0)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr("depthsweep.trainers.clock.now", lambda: clock.now)
    return clock


def started(rig, epoch_seconds=None, seconds_left=None, **top):
    driver = rig.driver(rig.submit(toy_spec(epochs=9, top=top))).start_jobs()
    if epoch_seconds:
        report = Report(epoch=1, seconds=epoch_seconds, seconds_left=seconds_left)
        driver.conductor.reported(JOB, report)
    return driver


def seconds_to_kill(driver, clock, most=200):
    for second in range(most):
        if driver.conductor.poll().kill:
            driver.conductor.crashed(JOB, "killed")
            return second
        clock.now += 1
    return None


@pytest.mark.parametrize(("epoch_seconds", "silent"), [(None, 71), (20, 51)])
def test_a_silent_job_is_killed_soon_after_its_timeout(rig, clock, epoch_seconds, silent):
    driver = started(rig, epoch_seconds, seconds_left=40, trial_timeout=60)
    assert seconds_to_kill(driver, clock) == silent
    (trial,) = rig.trials(driver.sweep_id)
    assert (trial.state, trial.seconds) == ("failed", 71)
    assert "trial_timeout of 60 s" in trial.reason


def test_time_for_which_the_driver_was_held_up_is_not_the_jobs(rig, clock):
    driver = started(rig, trial_timeout=60)
    clock.now += 3600
    assert seconds_to_kill(driver, clock) == 66


def test_a_pause_waits_for_a_first_epoch_however_long_it_takes(rig, clock):
    driver = started(rig)
    control.pause(rig.db, driver.sweep_id)
    assert seconds_to_kill(driver, clock, 60) is None
    assert rig.sweep(driver.sweep_id).reason.startswith("waiting for trial 0 to save; ")


@pytest.mark.parametrize(
    ("now", "epoch_seconds", "patience"),
    [(False, 1, 31), (False, 12, 121), (True, None, 26), (True, 30, 26)],
)
def test_a_pause_ends_though_a_job_ignores_it(rig, clock, now, epoch_seconds, patience):
    driver = started(rig, epoch_seconds)
    control.pause(rig.db, driver.sweep_id, now=now)
    assert seconds_to_kill(driver, clock) == patience
    assert driver.conductor.over
    assert [(one.state, one.crashes) for one in rig.replicates(driver.sweep_id)] == [("pending", 0)]


@pytest.mark.parametrize(("epoch_seconds", "limit"), [(1, 30), (12, 120)])
def test_with_no_timeout_a_silent_job_is_shown_as_stalled_until_it_reports(
    rig, clock, epoch_seconds, limit
):
    driver = started(rig, epoch_seconds)

    def reasons():
        sweep_id = driver.sweep_id
        found = rig.sweep(sweep_id), *rig.trials(sweep_id), *rig.replicates(sweep_id)
        return ["stalled" in (one.reason or "") for one in found]

    assert seconds_to_kill(driver, clock, limit + 1) is None
    assert reasons() == [False] * 3
    assert seconds_to_kill(driver, clock, 50) is None
    assert reasons() == [True] * 3
    driver.conductor.reported(JOB, Report(epoch=2, seconds=1))
    seconds_to_kill(driver, clock, 3)
    assert reasons() == [False] * 3


@pytest.mark.parametrize(("resumable", "killed_after"), [(True, 31), (False, None)])
def test_a_job_is_killed_to_make_room_only_if_it_has_stalled_and_can_resume(
    rig, clock, resumable, killed_after
):
    driver = started(rig)
    driver.conductor.reported(JOB, Report(epoch=1, seconds=1, resumable=resumable))
    control.grant(rig.db, driver.sweep_id, 0)
    assert seconds_to_kill(driver, clock) == killed_after


def test_a_silent_job_that_may_have_no_checkpoint_is_not_killed_to_make_room(rig, clock):
    driver = rig.driver(rig.submit(toy_spec(x=[0, 1], epochs=9))).start_jobs()
    driver.conductor.reported(JOB, Report(epoch=1, seconds=1))
    control.grant(rig.db, driver.sweep_id, 1)
    assert seconds_to_kill(driver, clock) is None


@pytest.mark.parametrize(("gpus", "silent"), [(0, 191), (1, 71)])
def test_seeds_that_share_a_job_on_a_cpu_each_have_the_timeout(rig, clock, gpus, silent):
    top = {"seeds": 3, "trial_timeout": 60, "early_terminate": "median"}
    driver = rig.driver(rig.submit(toy_spec(top=top)), slots=1, gpus=gpus).start_jobs()
    assert seconds_to_kill(driver, clock) == silent
