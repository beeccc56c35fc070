"""Fails when one of the undocumented names of MLflow that we use changes."""

import re
from importlib.util import find_spec
from inspect import signature
from pathlib import Path

from depthsweep.sweeps.domain import mlflow_pages
from depthsweep.sweeps.mirror import mlflow_internals, runs_view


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


def test_the_pages_read_the_keys_that_we_set_in_the_browser_and_in_links():
    from mlflow.server import app

    static = Path(app.static_folder)
    assert "serve" in app.view_functions and "</head>" in (static / "index.html").read_text()
    scripts = b"".join(path.read_bytes() for path in static.glob("static/js/*.js"))
    keys = re.findall(r'localStorage\["(.+?)_v(\d+)"\]', mlflow_internals._BROWSER_DEFAULTS)
    assert len(keys) == 2
    assert re.search(rb"\}_v\$\{", scripts), "a stored key is no longer its name and its version"
    quoted = [
        *mlflow_pages.TRAINING_MODE.split("="),
        runs_view.TAG.removesuffix(mlflow_pages.TRIALS_VIEW),
        "viewStateShareKey",
    ]
    wanted = [f'key:"{name}",version:{version},' for name, version in keys]
    wanted += [f'"{name}"' for name in quoted]
    assert [text for text in wanted if text.encode() not in scripts] == []


def test_no_other_module_reaches_into_mlflow():
    private = re.compile(r"(from|import) mlflow\.(server|store|utils|tracking\.\w)|_client\._")
    folder = Path(mlflow_internals.__file__).parent
    users = [path.name for path in folder.glob("*.py") if private.search(path.read_text())]
    assert users == ["mlflow_internals.py"]
