"""Processes that are stuck or stopped, and so can neither answer nor end themselves."""

import time

import psutil
import pytest

from tests.support.checks import assert_mirrored, assert_undisturbed
from tests.support.stack import Stack, eventually, is_alive, toy_spec

SLOW = {"epochs": 20, "sleep": 0.2}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    home = tmp_path_factory.mktemp("frozen") / "home"
    with Stack(home, patience=0.2, cpus=5, gpus=0, checkpoint_seconds=0) as started:
        yield started


def freeze_worker(stack, sweep_id):
    def first_epoch():
        return next((trial for trial in stack.client.trials(sweep_id) if trial.epochs_done), None)

    worker = psutil.Process(eventually(first_epoch, "a first epoch").details["pid"])
    worker.suspend()
    return worker


def test_timeouts_and_stops_are_enforced_from_outside(stack):
    """All at once, since each has to sit out a grace period."""
    client, timed = stack.client, {"trial_timeout": 5}
    stuck = client.submit(toy_spec(fault="gil", top=timed)).id
    sweeps, workers = {}, []
    for name, top in [("stalled", {}), ("paused", {}), ("cancelled", {}), ("timed", timed)]:
        sweeps[name] = client.submit(toy_spec(**SLOW, top=top)).id
        workers.append(freeze_worker(stack, sweeps[name]))
    client.pause(sweeps["paused"])
    client.cancel(sweeps["cancelled"])

    for sweep_id in (stuck, sweeps["timed"]):
        assert "trial_timeout" in stack.finish(sweep_id, "failed").reason
        (replicate,) = stack.http.get(f"/sweeps/{sweep_id}/trials/0/replicates").json()["items"]
        assert replicate["state"] == "failed"
        assert replicate["seconds"] >= 5
    stack.finish(sweeps["paused"], "paused")
    eventually(lambda: not any(map(is_alive, workers[1:])), "the frozen workers to be killed")

    assert "stalled" in stack.until(sweeps["stalled"], lambda sweep: sweep.reason).reason
    assert "stalled" in client.trial(sweeps["stalled"], 0).reason
    workers[0].resume()
    client.resume(sweeps["paused"])
    for name in ("stalled", "paused"):
        assert stack.finish(sweeps[name]).reason is None
        assert_undisturbed(stack, sweeps[name])


def test_freezing_everything_restarts_nothing(stack):
    """The freeze outlasts the job's timeout, the driver's lease and every watchdog's patience."""
    sweep_id = stack.client.submit(toy_spec(**SLOW, top={"trial_timeout": 10})).id
    freeze_worker(stack, sweep_id).resume()
    helpers = stack.processes("tune.cluster") + stack.processes("mirror.server")
    with stack.frozen():
        time.sleep(9)
    assert stack.finish(sweep_id).reason is None
    assert_undisturbed(stack, sweep_id)
    assert stack.client.logs(sweep_id, 0).count("starting on") == 1
    assert all(map(is_alive, helpers))


def test_a_frozen_driver_and_mirror_are_replaced(stack):
    sweep_id = stack.client.submit(toy_spec(**SLOW)).id
    freeze_worker(stack, sweep_id).resume()
    frozen = stack.processes("tune.driver") + stack.processes("mirror.process")
    for process in frozen:
        process.suspend()
    stack.finish(sweep_id)
    assert_undisturbed(stack, sweep_id)
    assert_mirrored(stack, sweep_id)
    eventually(lambda: not any(map(is_alive, frozen)), "the frozen helpers to be killed")


def test_cancelling_a_long_queue_starts_no_more_drivers_than_can_run(stack):
    spec = toy_spec(epochs=100_000, sleep=0.2, top={"resources": {"cpus": 2}})
    queue, most = [stack.client.submit(spec).id for _ in range(150)], 0
    stack.until(queue[1], lambda sweep: sweep.counts["running"])
    for sweep_id in queue:
        stack.client.cancel(sweep_id)
        most = max(most, len(stack.processes("tune.driver")))
    assert most <= 2 + 2 + 1  # those that have the slots, those that are leaving them, the spare
    assert "a driver failed" not in stack.log.read_text()
    assert stack.run(toy_spec()).best


def test_frozen_processes_do_not_outlive_a_killed_service(stack):
    freeze_worker(stack, stack.client.submit(toy_spec(**SLOW)).id)
    for part in ("mirror.server", "tune.driver", "raylet/raylet"):
        stack.processes(part)[0].suspend()
    stack.process.kill()
    eventually(lambda: not stack.processes(), "everything to end", timeout=60)
