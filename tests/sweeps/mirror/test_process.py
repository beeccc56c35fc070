"""The mirror's loop, with the real ledger and a real MLflow store."""

import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil
import pytest

from depthsweep.service.config.settings import Settings
from depthsweep.service.home import outside_mlflow
from depthsweep.service.runtime.embedded import Embedded
from depthsweep.service.supervisor import supervisor
from depthsweep.service.supervisor.child import Child
from depthsweep.sweeps.ledger import control, outbox
from depthsweep.sweeps.mirror.environment import MLFLOW_ENVIRONMENT
from tests.support.large_model import SIZE, peak_bytes, store_large_model
from tests.support.mirror import orders_for, settle
from tests.support.stack import eventually, free_port, is_alive, toy_spec


def test_a_store_that_is_not_made_to_its_end_is_not_there(tmp_path, monkeypatch):
    from depthsweep.sweeps.mirror import tracking

    def make_half(uri):
        Path(uri.removeprefix("sqlite:///")).touch()
        raise KeyboardInterrupt

    monkeypatch.setattr(tracking, "MlflowClient", make_half)
    with pytest.raises(KeyboardInterrupt):
        tracking.create_store(f"sqlite:///{tmp_path}/mlflow.db")
    assert not (tmp_path / "mlflow.db").exists()


def test_a_small_sweep_does_not_wait_for_a_large_one_before_it(
    rig, make_loop, store, no_figures, one_trial_a_turn
):
    large, small = (rig.run(rig.submit(toy_spec(x=list(range(n)), epochs=1))).id for n in (9, 2))
    loop = make_loop(store)
    loop.tick()
    loop.tick()
    assert [sweep.id for sweep in outbox.unmirrored_sweeps(rig.db)] == [large]
    assert all(trial.mlflow_run_id for trial in rig.trials(small))
    assert len(outbox.unmirrored_trials(rig.db, large)) == 7
    settle(loop)
    assert outbox.unmirrored_sweeps(rig.db) == []
    assert len({trial.mlflow_run_id for trial in rig.trials(large)} - {None}) == 9


def test_results_are_written_and_deleted_while_mlflow_hangs(rig, make_loop, monkeypatch):
    sweep = rig.run(rig.submit(toy_spec(x=[0, 1], epochs=1)))
    home = rig.settings.home
    with ThreadPoolExecutor(1) as threads, socket.create_server(("127.0.0.1", 0)) as silent:
        uri = f"http://127.0.0.1:{silent.getsockname()[1]}"
        loop = make_loop(uri, threads)
        loop.tick()
        with silent.accept()[0]:
            assert (home / "results" / sweep.id / "report.html").exists()
            assert (home / "results" / sweep.id / "curves" / "error_vs_x.png").exists()
            monkeypatch.setattr(supervisor, "ANSWER_SECONDS", 0.1)
            monkeypatch.setattr(outside_mlflow, "_ANSWER_SECONDS", 0.1)
            run = Embedded(Settings(home=home, mlflow_tracking_uri=uri))
            assert run.wait_for_mirror(sweep.id) == "it does not answer"
            control.delete(rig.db, sweep.id)
            loop.tick()
            assert [*(home / "results").iterdir(), *(home / "sweeps").iterdir()] == []
            assert not loop.copies.running[sweep.id][1].done()


def test_the_cause_of_a_failure_holds_no_password(rig, make_loop):
    rig.submit(toy_spec())
    loop = make_loop(f"http://me:hunter2@127.0.0.1:{free_port()}")
    settle(loop)
    assert "127.0.0.1" in loop.error
    assert "hunter2" not in loop.error


def test_results_removed_before_their_upload_are_written_again(rig, make_loop, store, monkeypatch):
    from mlflow import MlflowClient

    from depthsweep.sweeps.report import page

    monkeypatch.setattr(page, "exhibits", lambda *_: [])
    monkeypatch.setattr(page, "render", lambda *_: "")
    sweep = rig.run(rig.submit(toy_spec(x=0, epochs=1)))
    loop = make_loop(store)
    loop.files.offer(*outbox.unmirrored_sweeps(rig.db))
    loop.files.start()
    shutil.rmtree(rig.settings.home / "results" / sweep.id)
    settle(loop)
    settle(loop)
    client, sweep = MlflowClient(store), rig.sweep(sweep.id)
    assert "report.html" in [file.path for file in client.list_artifacts(sweep.mlflow_run_id)]

    control.delete(rig.db, sweep.id)
    settle(loop)
    assert outbox.unmirrored_sweeps(rig.db) == []
    assert client.get_experiment(sweep.mlflow_experiment_id).lifecycle_stage == "deleted"


def test_a_model_is_logged_without_being_held_in_memory(rig, make_loop, store, tmp_path):
    from depthsweep.sweeps.mirror.model import log_model
    from depthsweep.sweeps.mirror.tracking import Tracking

    sweep = rig.run(rig.submit(toy_spec(x=0, epochs=1)))
    storage = store_large_model(rig.settings.storage_url, sweep, tmp_path)
    tracking = Tracking(store, tmp_path / "artifacts")
    experiment = tracking.experiment(sweep.id, "large")
    run = tracking.create_run(experiment, 0, {})
    scratch = tmp_path / "scratch"
    log = partial(log_model, tracking, storage, experiment, run, scratch=scratch)
    assert log(replace(sweep.best, number=9))  # What it imports is not to be counted.
    assert peak_bytes(lambda: log(sweep.best)) < SIZE / 2
    assert not scratch.exists()


def test_the_mirror_ends_whole_when_a_worker_is_stopped(rig, tmp_path):
    mirror = Child("depthsweep.sweeps.mirror.process", MLFLOW_ENVIRONMENT, tmp_path / "log")
    try:
        mirror.order(orders_for(rig, f"http://127.0.0.1:{free_port()}"))
        eventually(lambda: mirror.message.working, "the mirror to start")
        workers = psutil.Process(mirror.pid).children()
        for worker in workers:
            worker.suspend()
        control.delete(rig.db, rig.submit(toy_spec()))
        eventually(lambda: mirror.status is not None, "the mirror to end")
        eventually(lambda: workers and not any(map(is_alive, workers)), "its workers to end")
    finally:
        mirror.kill()
