"""The check of an outside MLflow does it no harm, and asks for no more than a sweep needs."""

import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import PERMISSION_DENIED

from depthsweep.sweeps.mirror import mlflow_internals
from depthsweep.sweeps.mirror.checkup import check


@pytest.fixture
def mlruns(tmp_path, monkeypatch):
    """MLflow 2's default store, which keeps artifacts in their experiment's folder."""
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setattr(mlflow_internals, "artifacts_seen_by_server", lambda *_: ["check.txt"])
    return tmp_path / "mlruns"


def test_no_broken_experiment_is_left_among_the_servers_files(mlruns):
    assert check(mlruns.as_uri())[0] == "works"
    assert [folder.name for folder in mlruns.glob("[0-9]*")] == ["0"]


def test_the_right_to_delete_is_not_needed(mlruns, monkeypatch):
    def refuse(*_):
        raise MlflowException("Permission denied", PERMISSION_DENIED)

    monkeypatch.setattr(MlflowClient, "delete_experiment", refuse)
    assert check(mlruns.as_uri())[0] == "works"
