"""Fails when one of the undocumented names of MLflow that we use changes."""

import re
from importlib.util import find_spec
from inspect import signature
from pathlib import Path

from depthsweep.sweeps.mirror import mlflow_internals


def test_artifacts_can_be_deleted(tmp_path):
    (tmp_path / "place" / "run").mkdir(parents=True)
    (tmp_path / "place" / "run" / "file").touch()
    for _ in range(2):
        mlflow_internals.delete_artifacts((tmp_path / "place").as_uri(), "http://127.0.0.1:1")
        assert not (tmp_path / "place" / "run").exists()


def test_the_server_has_the_names_that_we_start_it_by():
    from mlflow.server import constants, handlers

    used = re.findall(r"constants\.(\w+)", Path(mlflow_internals.__file__).read_text())
    assert used
    assert set(used) <= set(vars(constants))
    assert list(signature(handlers.initialize_backend_stores).parameters)[:3] == [
        "backend_store_uri",
        "registry_store_uri",
        "default_artifact_root",
    ]
    assert find_spec("mlflow.server.fastapi_app")


def test_no_other_module_reaches_into_mlflow():
    private = re.compile(r"(from|import) mlflow\.(server|store|utils|tracking\.\w)|_client\._")
    folder = Path(mlflow_internals.__file__).parent
    users = [path.name for path in folder.glob("*.py") if private.search(path.read_text())]
    assert users == ["mlflow_internals.py"]
