"""A home that is moved or copied uses its own MLflow artifacts, and only those."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from mlflow import MlflowClient
from typer.testing import CliRunner

from depthsweep.service.cli.main import app
from depthsweep.sweeps.mirror.entries import RUN_TAG, SUMMARY
from depthsweep.sweeps.mirror.store import missing_artifacts, relocate
from depthsweep.sweeps.mirror.tracking import Tracking
from tests.released.homes import unpack


def doctor(home):
    result = CliRunner().invoke(app, ["doctor", "--json", "--home", str(home)])
    checks = json.loads(result.stdout)["items"]
    errors = {check["name"]: check["message"] for check in checks if check["level"] == "error"}
    assert result.exit_code == bool(errors)
    return errors


def dump(home):
    with closing(sqlite3.connect(home / "mlflow.db")) as store:
        return "\n".join(store.iterdump())


def test_every_path_that_the_installed_mlflow_stores_is_moved(tmp_path, monkeypatch):
    """This fails if MLflow renames a table that we read, or stores a path in a new form."""
    home = tmp_path / "home"
    home.mkdir()
    uri = f"sqlite:///{home}/mlflow.db"
    # The registry looks models up in the default store, which would be made in this folder.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    client, expected = MlflowClient(uri), []
    for sweep_id, place in [("a1", "first place"), ("b2", "second_%")]:
        tracking = Tracking(uri, tmp_path / "earlier" / place / "mlartifacts")
        experiment = tracking.experiment(sweep_id, "sweep")
        run = tracking.create_run(experiment, 0, {RUN_TAG: SUMMARY})
        tracking.set_status(run, "FINISHED", 1)
        model = tracking.create_model(experiment, run, "key", {}, {})
        client.finalize_logged_model(model.id, "READY")
        client.create_registered_model(sweep_id)
        client.create_model_version(sweep_id, model.uri, model_id=model.id)
        folder = home / "mlartifacts" / sweep_id
        expected += [f"{folder}/{run}/artifacts/spec.json"]
        expected += [f"{folder}/models/{model.id}/artifacts/MLmodel"]
    users_own = client.create_experiment("mine", (tmp_path / "mlartifacts" / "mine").as_uri())
    assert "/earlier/" in client.get_model_version_download_uri("a1", "1")

    with ThreadPoolExecutor() as pool:
        list(pool.map(relocate, [home] * 4))

    assert "/earlier/" not in dump(home)
    assert sorted(missing_artifacts(home)) == sorted(expected)
    assert client.get_experiment(users_own).artifact_location.endswith("/mlartifacts/mine")
    assert str(home) not in client.get_experiment(users_own).artifact_location


def test_a_home_that_has_not_moved_is_only_read_even_through_a_link(tmp_path):
    home, _ = unpack(tmp_path)
    (tmp_path / "link").symlink_to(home)
    relocate(tmp_path / "link")
    before = dump(home)
    assert "/srv/" not in before and "/link/" not in before
    with closing(sqlite3.connect(home / "mlflow.db")) as writer:
        writer.execute("BEGIN IMMEDIATE")
        relocate(home)
        relocate(tmp_path / "link")
    assert dump(home) == before


@pytest.mark.parametrize(
    "pattern",
    ["sweeps/*/models/0.zip", "mlartifacts/*/*/*/spec.json", "mlartifacts/*/models/*/*/MLmodel"],
)
def test_doctor_names_a_missing_file(tmp_path, pattern):
    home, recorded = unpack(tmp_path)
    ended = [s["sweep"]["id"] for s in recorded["sweeps"].values() if s["sweep"]["ended_at"]]
    lost = next(path for path in sorted(home.glob(pattern)) if set(path.parts) & set(ended))
    lost.unlink()
    ((check, message),) = doctor(home).items()
    assert check == "artifacts" and message.startswith("1 missing")
    assert message.endswith(str(lost.relative_to(home)))


def test_a_store_that_is_no_database_keeps_only_mlflow_from_working(tmp_path):
    home, _ = unpack(tmp_path)
    (home / "mlflow.db").write_bytes(b"damaged" * 1000)
    assert list(doctor(home)) == ["artifacts"]
