"""A sweep that has a driver and no worker is queued, and spends none of its time budget."""

from types import SimpleNamespace

import pytest

from depthsweep.sweeps.ledger import control
from depthsweep.sweeps.ledger.driver_writer import Dismissed
from tests.support.stack import toy_spec


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr("depthsweep.trainers.clock.now", lambda: clock.seconds)
    return clock


def after(seconds, clock, driver, rig):
    """The sweep, once its driver has gone that long without an offer of a worker."""
    clock.seconds += seconds
    driver.conductor.poll()
    driver.conductor.note()
    return rig.sweep(driver.sweep_id)


def test_a_sweep_is_queued_until_its_first_worker_and_keeps_its_whole_budget(rig, clock):
    driver = rig.driver(rig.submit(toy_spec(x=[0, 1, 2, 3], top={"time_budget": 60})))
    sweep = after(1, clock, driver, rig)
    assert (sweep.state, sweep.reason, sweep.slots) == ("queued", "starting workers", 2)
    sweep = after(600, clock, driver, rig)
    assert (sweep.state, sweep.seconds) == ("queued", 0)
    assert sweep.reason.startswith("waiting for a worker with 1 CPU")
    driver.start_jobs()
    sweep = after(7, clock, driver, rig)
    assert (sweep.state, sweep.reason, sweep.seconds) == ("running", None, 7)
    driver.finish()
    assert rig.sweep(sweep.id).counts["complete"] == 4


def test_a_sweep_whose_worker_is_not_replaced_goes_back_to_the_queue(rig, clock):
    driver = rig.driver(rig.submit(toy_spec()), slots=1).rounds(1)
    assert after(3, clock, driver, rig).seconds == 3
    ((job, runner),) = driver.runners.items()
    runner.close()
    driver.conductor.crashed(job, "its node has left")
    assert [after(wait, clock, driver, rig).state for wait in (0, 2)] == ["running"] * 2
    sweep = after(100, clock, driver, rig)
    assert (sweep.state, sweep.seconds) == ("queued", 3)
    driver.finish()
    assert rig.sweep(sweep.id).state == "finished"


def test_a_sweep_that_waits_for_its_first_worker_pauses_at_once(rig):
    driver = rig.driver(rig.submit(toy_spec()))
    control.pause(rig.db, driver.sweep_id)
    with pytest.raises(Dismissed):
        driver.start_jobs()
    assert (rig.sweep(driver.sweep_id).state, rig.trials(driver.sweep_id)) == ("paused", [])
