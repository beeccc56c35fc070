"""Faults, made with real processes, in a service on PostgreSQL."""

import os
import shutil
import subprocess
from contextlib import suppress

import pytest

from depthsweep.service.client import ApiError
from depthsweep.trainers.data.store import DataStore
from depthsweep.trainers.sresnet import SResNetTrainer
from tests.support.checks import assert_mirrored, assert_undisturbed, mlflow_runs
from tests.support.stack import WORKER, Stack, eventually, is_alive, toy_spec

STOPPING = {"type": "hyperband", "min_iter": 2, "eta": 2}
SEARCH = {"method": "bayes", "seeds": 2, "early_terminate": STOPPING, "max_concurrent": 1}


@pytest.fixture(scope="module")
def settings(postgres):
    return {"cpus": 2, "gpus": 0, "checkpoint_seconds": 0, "database_url": postgres.new_database()}


@pytest.fixture(scope="module")
def stack(tmp_path_factory, settings):
    with Stack(tmp_path_factory.mktemp("faults") / "home", **settings) as started:
        yield started


@pytest.fixture(autouse=True)
def no_sweep_left_behind(stack):
    """So that one test's failure does not fill the cluster for the next."""
    yield
    with suppress(ApiError):
        for sweep in stack.client.sweeps(["queued", "running"]):
            stack.client.cancel(sweep.id)


def epochs_done(stack, sweep_id):
    return sum(trial.epochs_done for trial in stack.client.trials(sweep_id))


def gains(stack, *sweep_ids):
    """Wait until each sweep has recorded further epochs, which shows that it is not over."""
    goals = {sweep_id: epochs_done(stack, sweep_id) + 2 for sweep_id in sweep_ids}
    eventually(lambda: all(epochs_done(stack, id) >= goal for id, goal in goals.items()), "epochs")


def drivers(stack):
    """The processes that hold a driver's lease, as opposed to the spare."""
    return [p for p in stack.processes("tune.driver") if p.net_connections()]


def test_kills_of_each_process_and_of_all_change_no_number(stack):
    # Both get a budget that they cannot reach, and are cut down to size once the kills are over.
    parameters = {"lr": [0.001 + k / 10_000 for k in range(100)], "depth": 8, "width": 4}
    real = {"dataset": "digits", "parameters": parameters | {"epochs": 12}, "max_concurrent": 1}
    grid = stack.client.submit(real).id
    toy = toy_spec(x={"min": -2.0, "max": 2.0}, epochs=8, sleep=0.3, top=SEARCH | {"run_cap": 500})
    search = stack.client.submit(toy).id

    # Once the fork server is gone, the next drivers' workers have to start by themselves.
    for victims in (WORKER, "tune.fork_server", "tune.driver", "depthsweep serve", ""):
        gains(stack, grid, search)
        doomed = stack.processes(victims)
        assert doomed
        stack.kill(doomed)
        if victims in ("depthsweep serve", ""):
            stack.process.wait()
            eventually(lambda: not stack.processes(), "the helpers to follow the service")
            stack.start()
    gains(stack, grid, search)

    caps = {}
    for sweep_id in (grid, search):
        caps[sweep_id] = sum(stack.client.sweep(sweep_id).counts.values()) + 2
        stack.client.extend(sweep_id, run_cap=caps[sweep_id])
    data = DataStore(stack.home).load(stack.finish(grid).data.fingerprint)
    assert stack.finish(search).counts["pruned"] > 0
    assert len(assert_undisturbed(stack, grid, SResNetTrainer(), data)) == caps[grid]
    assert len(assert_undisturbed(stack, search)) == caps[search]
    for sweep_id in (grid, search):
        assert_mirrored(stack, sweep_id)
    logs = [stack.client.logs(grid, number) for number in range(caps[grid])]
    assert any("going on from the checkpoint" in log for log in logs)


def test_training_never_waits_for_mlflow_which_catches_up_exactly(stack):
    sweep = stack.client.submit(
        toy_spec(x=[0, 1, 2], epochs=15, sleep=0.2, top={"max_concurrent": 1})
    )
    # Paused, so that the rest of the training meets the outage however slow the mirror is.
    eventually(lambda: epochs_done(stack, sweep.id), "a first epoch")
    stack.client.pause(sweep.id)
    stack.finish(sweep.id, "paused")
    runs = mlflow_runs(stack, stack.mirrored(sweep.id))
    experiment = {"experiment_id": next(iter(runs.values()))["info"]["experiment_id"]}
    stack.mlflow("POST", "experiments/delete", json=experiment)

    # Stopped, the server takes connections and never answers. Then it dies with them open.
    server = stack.processes("mirror.server")
    assert server
    for process in server:
        process.suspend()
    try:
        stack.client.resume(sweep.id)
        assert not stack.finish(sweep.id).mirrored
    finally:
        stack.kill(server)
    assert_mirrored(stack, sweep.id)


def test_a_database_restart_gives_503_and_loses_nothing(stack, postgres):
    sweep = stack.client.submit(toy_spec(x=[0, 1], epochs=20, sleep=0.2))
    gains(stack, sweep.id)
    acknowledged = stack.client.submit(toy_spec(x=5))
    postgres.crash()
    try:
        for path in ("/sweeps", f"/sweeps/{sweep.id}", "/readyz"):
            answer = stack.http.get(path)
            assert answer.status_code == 503
            assert postgres.PASSWORD not in answer.text
        with pytest.raises(ApiError, match="database is unavailable"):
            stack.client.submit(toy_spec(x=6))
        assert stack.http.get("/healthz").is_success
    finally:
        postgres.start()
    for sweep_id in (sweep.id, acknowledged.id):
        stack.finish(sweep_id)
        assert_undisturbed(stack, sweep_id)
        assert_mirrored(stack, sweep_id)
    for log in (stack.log, *(stack.home / "logs").iterdir()):
        assert postgres.PASSWORD not in log.read_text()


@pytest.fixture
def small_disk(stack):
    folder = stack.home / "sweeps"
    folder.mkdir(exist_ok=True)
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder]
    if os.geteuid() or not shutil.which("mount") or subprocess.run(mount).returncode:
        pytest.skip("needs the right to mount a small file system")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_disk_pauses_the_sweep_which_then_resumes(stack, small_disk):
    sweep = stack.client.submit(toy_spec(epochs=25, sleep=0.2, ballast=2**20))
    gains(stack, sweep.id)

    def fill():
        with (small_disk / "filler").open("ab", buffering=0) as filler, suppress(OSError):
            filler.write(bytes(2**23))
        return stack.client.sweep(sweep.id).state != "running"

    eventually(fill, "the disk to fill")
    assert "No space left" in stack.finish(sweep.id, "paused").reason
    (small_disk / "filler").unlink()
    stack.client.resume(sweep.id)
    stack.finish(sweep.id)
    assert_undisturbed(stack, sweep.id)
    assert "going on from the checkpoint" in stack.client.logs(sweep.id, 0)


def test_two_services_never_drive_one_sweep_and_one_takes_over(stack, settings):
    sweep = stack.client.submit(toy_spec(epochs=100_000, sleep=0.3))
    gains(stack, sweep.id)
    (driver,) = drivers(stack)
    with Stack(stack.home, **settings) as other:
        gains(other, sweep.id)
        assert (drivers(stack), drivers(other)) == ([driver], [])
        stack.stop()
        assert not is_alive(driver)
        gains(other, sweep.id)
        assert len(drivers(other)) == 1
        other.client.cancel(sweep.id)
        history = [epoch.epoch for epoch in other.client.history(sweep.id, 0)]
        assert history == list(range(1, len(history) + 1))
        assert_mirrored(other, sweep.id)
