"""A real MLflow server gets a running trial's steps, each once, whatever is restarted."""

from dataclasses import replace

import pytest

from depthsweep.sweeps.mirror.environment import MLFLOW_ENVIRONMENT
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.storage.steps import StepLog
from tests.support.checks import mlflow_points
from tests.support.mirror import AtOnce, orders_for, settle
from tests.support.stack import toy_spec


@pytest.fixture
def new_mirror(service, rig, monkeypatch):
    """Each one knows nothing of those before it. They share the service's MLflow server."""
    for name, value in (MLFLOW_ENVIRONMENT | {"MLFLOW_TRACKING_TOKEN": service.token}).items():
        monkeypatch.setenv(name, value)
    from depthsweep.sweeps.mirror import process

    monkeypatch.setattr(process.result_files, "_draw", lambda *_: None)
    orders = replace(orders_for(rig, service.mlflow_url), own_store=False)
    return lambda: process.SyncLoop(orders, AtOnce(), AtOnce())


def test_steps_arrive_once_through_restarts(service, rig, new_mirror, monkeypatch):
    from depthsweep.sweeps.mirror.tracking import Tracking

    sweep_id = rig.submit(toy_spec(x=0.5, epochs=2))
    driver, sent, send = rig.driver(sweep_id).rounds(1), [], Tracking.log

    def job(steps, *, resumes, sign=1):
        log = StepLog(Storage(rig.settings.storage_url, sweep_id), "0")
        log.begin(0, resumes=resumes)
        for step in steps:
            log.add(step, {"loss": sign * (1e6 if step == 1502 else step)})
        log.flush()

    def send_and_count(tracking, run, points=(), **more):
        sent.extend(point.step for point in points if point.key == "steps/loss")
        send(tracking, run, points=points, **more)

    def send_some_and_die(tracking, run, points=(), **more):
        send_and_count(tracking, run, points[:20], **more)
        if points:
            raise ConnectionError("killed")

    def mirrored(sender=send_and_count):
        monkeypatch.setattr(Tracking, "log", sender)
        settle(new_mirror())
        return mlflow_points(service, rig.trials(sweep_id)[0].mlflow_run_id, "steps/loss")

    job(range(1, 51), resumes=False, sign=-1)
    assert mirrored() == [(step, -step) for step in range(1, 51)]
    sent.clear()
    job(range(1, 31), resumes=False)
    assert mirrored() == [(step, step) for step in range(1, 31)], "none of the lost start's"
    job(range(21, 101), resumes=True)
    assert mirrored(send_some_and_die) == [(step, step) for step in range(1, 51)]
    assert mirrored() == [(step, step) for step in range(1, 101)]
    job(range(101, 2004), resumes=True)
    while_running = mirrored()
    assert rig.trials(sweep_id)[0].state == "running"
    assert [step for step, _ in while_running[:1000]] == list(range(1, 1001))
    assert (len(while_running), while_running[-1][0]) == (1500, 2000)
    assert (1502, 1e6) in while_running

    mirror = new_mirror()
    settle(mirror)
    with monkeypatch.context() as patch:  # With no new step, MLflow is asked nothing.
        patch.setattr(Tracking, "experiment", None)
        mirror.steps._next_at.clear()
        settle(mirror)
        assert mirror.error is None

    driver.finish()
    assert mirrored() == [*while_running, (2001, 2001), (2003, 2003)]
    assert sent == sorted(set(sent))
