"""Real MLflow stores as sources of `import`, and an imported sweep in MLflow."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from mlflow import MlflowClient

from depthsweep.sweeps.domain.errors import BadInput
from tests.support.imports import Importer
from tests.support.mirror import settle


def record_runs(uri, artifacts):
    client = MlflowClient(uri)
    experiment = client.create_experiment("old runs", artifacts.as_uri())
    parent = client.create_run(experiment).info.run_id
    client.log_param(parent, "data", "mnist")
    client.log_metric(parent, "val_loss", 0.0)
    for k, (lr, seed, loss, status) in enumerate(
        [
            (0.1, 0, 0.5, "FINISHED"),
            (0.1, 1, 0.75, "FINISHED"),
            (0.2, 0, 0.1, "FAILED"),
            (0.3, 0, float("nan"), "FINISHED"),
            (0.4, 0, 0.2, "FINISHED"),
        ]
    ):
        run = client.create_run(experiment, k + 1, {"mlflow.parentRunId": parent}).info.run_id
        client.log_param(run, "lr", lr)
        client.log_param(run, "seed", seed)
        client.log_metric(run, "val_loss", 9.0, step=0)
        client.log_metric(run, "val_loss", loss, step=1)
        client.set_terminated(run, status)
    client.delete_run(run)


def assert_read(made):
    assert [(t.params, t.state, t.metrics) for t in made.trials] == [
        ({"lr": 0.1, "data": "mnist"}, "complete", {"val_loss": [0.5, 0.75]}),
        ({"lr": 0.2, "data": "mnist"}, "failed", {}),
        ({"lr": 0.3, "data": "mnist"}, "diverged", {}),
    ]
    assert made.sweep.name == "old runs"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_database_of_an_earlier_release_is_read_and_not_migrated(rig, store, tmp_path):
    (folder := tmp_path / "100% old?").mkdir()
    draft = Path(shutil.copy(store.removeprefix("sqlite:///"), tmp_path / "draft.db"))
    record_runs(f"sqlite:///{draft}", tmp_path)
    with closing(sqlite3.connect(draft)) as database:
        # MLflow takes a database that lacks a later table for one to migrate.
        database.executescript(
            "DROP TABLE logged_models; UPDATE alembic_version SET version_num = '97727af70f4d'"
        )
        database.execute("VACUUM INTO ?", [str(folder / "mlflow.db")])
    before, imported = contents(folder), Importer(rig, tmp_path)
    assert_read(imported(folder / "mlflow.db", "val_loss", part="old runs"))
    with pytest.raises(BadInput, match=r"`experiment` to be one of those stored: .*old runs"):
        imported(folder / "mlflow.db", "val_loss", part="new runs")
    assert contents(folder) == before


def test_a_folder_is_read_and_not_changed(rig, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
        record_runs((folder := tmp_path / "mlruns").as_uri(), tmp_path)
    (folder / ".trash").rmdir()
    before = contents(folder)
    assert_read(Importer(rig, tmp_path)(folder, "val_loss"))
    assert contents(folder) == before


def test_an_imported_sweep_reaches_mlflow(rig, store, make_loop, no_figures, tmp_path):
    sweep = Importer(rig, tmp_path)("lr,loss\n0.1,0.5\n0.1,0.75\n0.2,\n").sweep
    settle(make_loop(store))
    sweep, client = rig.sweep(sweep.id), MlflowClient(store)
    complete, crashed = (client.get_run(trial.mlflow_run_id) for trial in rig.trials(sweep.id))
    assert (complete.data.params, complete.data.metrics) == ({"lr": "0.1"}, {"loss": 0.625})
    assert crashed.info.status == "FAILED" and sweep.mirrored_revision == sweep.revision
