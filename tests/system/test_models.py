"""From a real sweep to its model: in MLflow, as a download, and under `depthsweep predict`."""

import io
import json
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from depthsweep.service.cli.main import app
from depthsweep.service.client import ApiError
from depthsweep.service.home import models
from depthsweep.sweeps.domain.errors import Conflict, NotFound
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.mirror.environment import MLFLOW_ENVIRONMENT
from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers.data.store import DataStore
from tests.support.checks import tags_of
from tests.support.stack import toy_spec
from tests.sweeps.analysis import made_up

SPEC = {
    "dataset": "digits",
    "parameters": {"depth": 6, "width": 8, "lr": [1e-5, 1e-2], "epochs": 2},
    "seeds": 2,
    "method": "grid",
    "run_cap": 1,
    "keep_models": 1,
    "max_concurrent": 1,
}
THROUGH_MLFLOW = """
import sys, mlflow, numpy as np
mlflow.set_tracking_uri(sys.argv[1])
model = mlflow.pyfunc.load_model(sys.argv[2])
images = np.load("images.npy")
np.save("logits.npy", model.predict(images))
assert model.metadata.get_input_schema().inputs[0].shape == (-1, 1, 8, 8)
assert model.metadata.get_output_schema().inputs[0].shape == (-1, 10)
assert model.metadata.metadata["classes"] == list("0123456789")
try:
    model.predict(images * 255)
except ValueError as error:
    print(error)
"""
TORCH_ALONE = """
import sys
sys.modules["depthsweep"] = None
import numpy as np, torch
extra = {"config.json": ""}
model = torch.export.load("model.pt2", extra_files=extra).module()
np.save("logits.npy", model(torch.tensor(np.load("images.npy"))).detach().numpy())
print(extra["config.json"])
"""


@pytest.fixture(scope="module")
def sweep(service):
    """Its first trial learns nothing. Then it is extended, and the second takes the lead."""
    first = service.mirrored(service.run(SPEC).id)
    service.client.extend(first.id, run_cap=2)
    return service.mirrored(service.finish(first.id).id)


@pytest.fixture(scope="module")
def held_out(tmp_path_factory):
    store = DataStore(tmp_path_factory.mktemp("data"))
    test = store.load(store.fetch("digits").fingerprint).test
    white = 255 if test.images.dtype == np.uint8 else 1
    return (test.images / white).astype(np.float32), test.labels


def recorded_error(sweep):
    return sweep.best.metrics["test_error"].values[sweep.best.details["model_replicate"]]


def in_new_process(service, folder, held_out, code, *arguments):
    """The test error of the logits that the code leaves, and what it prints."""
    images, labels = held_out
    np.save(folder / "images.npy", images)
    variables = service.env | MLFLOW_ENVIRONMENT | {"STACK_MARK": "", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-c", code, *arguments]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return 100 * np.mean(np.load(folder / "logits.npy").argmax(1) != labels), done.stdout


def predict(*arguments):
    done = CliRunner().invoke(app, ["predict", *map(str, arguments), "--json"])
    return done.exit_code, json.loads(done.stdout)


def test_the_mlflow_model_gives_the_recorded_test_error(service, sweep, held_out, tmp_path):
    uri = f"runs:/{sweep.mlflow_run_id}/model"
    error, said = in_new_process(
        service, tmp_path, held_out, THROUGH_MLFLOW, service.mlflow_url, uri
    )
    assert error == pytest.approx(recorded_error(sweep))
    assert error < 50
    assert "pixels must run from 0 to 1" in said


def test_each_ending_with_another_best_trial_logs_a_model(service, sweep):
    run = service.mlflow("GET", "runs/get", params={"run_id": sweep.mlflow_run_id})["run"]
    query = {"experiment_ids": [run["info"]["experiment_id"]]}
    logged = [
        m["info"] for m in service.mlflow("POST", "logged-models/search", json=query)["models"]
    ]
    trials = [tag["value"] for info in logged for tag in info["tags"] if tag["key"] == "trial"]
    assert trials == ["1", "0"]
    assert tags_of(run)["model_uri"] == f"models:/{logged[0]['model_id']}"


def test_the_program_gives_it_too_without_our_package(service, sweep, held_out, tmp_path):
    (tmp_path / "model.pt2").write_bytes(service.client.model(sweep.id, sweep.best.number, "pt2"))
    error, config = in_new_process(service, tmp_path, held_out, TORCH_ALONE)
    assert error == pytest.approx(recorded_error(sweep))
    assert json.loads(config)["classes"] == list("0123456789")


def test_predict_labels_files_by_a_download_or_by_a_sweep(service, sweep, held_out, tmp_path):
    images, labels = held_out
    paths = [tmp_path / f"{index}.png" for index in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        Image.fromarray(np.rint(image[0] * 16).astype(np.uint8)).save(path)
    download = tmp_path / "model.zip"
    service.client.download_model(sweep.id, sweep.best.number, download)
    with zipfile.ZipFile(download) as archive:
        assert sorted(archive.namelist()) == ["config.json", "model.safetensors"]
    found = (service.home / "mlartifacts" / sweep.id).rglob("MLmodel")
    logged = max(found, key=lambda path: path.stat().st_mtime)

    for model in (download, logged.parent, sweep.id):
        status, answers = predict(model, *paths, "--range", "0,16", "--home", service.home)
        assert status == 0
        wrong = [
            answer["label"] != str(label) for answer, label in zip(answers, labels, strict=True)
        ]
        assert 100 * np.mean(wrong) == pytest.approx(recorded_error(sweep))

    other = 1 - sweep.best.number
    for arguments, cause in [
        ([sweep.id, paths[0], "--home", service.home, "--trial", other], "keep_models"),
        ([sweep.id, paths[0], "--home", tmp_path / "none"], "neither a file"),
        ([download, tmp_path / "none.png"], "no such file"),
        ([download, download], "not an image"),
        ([download, *paths, "--range", "0,1"], "must run from 0 to 1"),
        ([download, paths[0], "--trial", 0], "goes with a sweep's id"),
        ([paths[0], paths[0]], "not a model's folder or zip"),
        ([tmp_path, paths[0]], "holds no kept model"),
    ]:
        status, problem = predict(*arguments)
        assert (status, cause in problem["detail"]) == (2, True), problem
    assert not (tmp_path / "none").exists()


def test_a_plug_ins_own_export_is_served_as_it_is(service):
    toy = service.mirrored(service.run(toy_spec(epochs=1)).id)
    with zipfile.ZipFile(io.BytesIO(service.client.model(toy.id, 0))) as archive:
        assert archive.namelist() == ["walk.txt"]
    with pytest.raises(ApiError, match="trainer's own form") as refused:
        service.client.model(toy.id, 0, "pt2")
    assert refused.value.status == 409
    assert not list((service.home / "mlartifacts" / toy.id).rglob("MLmodel"))


@pytest.mark.parametrize(
    ("keep", "facts", "kind", "cause"),
    [
        (3, {"state": "running"}, Conflict, "is running"),
        (3, {"state": "pruned", "reason": "too slow"}, NotFound, "pruned .too slow"),
        (0, {}, NotFound, "keep_models: 0"),
        (3, {}, NotFound, "exports none"),
        (3, {"details": {"model_replicate": 0}}, NotFound, "only the best 3"),
        (3, {"model": "gone.zip"}, NotFound, "missing from the storage"),
        (3, {"model": "cut.zip"}, NotFound, "damaged"),
    ],
)
def test_a_trial_with_no_model_says_why(tmp_path, keep, facts, kind, cause):
    sweep = made_up.sweep(keep_models=keep)
    Storage(str(tmp_path), sweep.id).write("cut.zip", b"PK\3\4")
    with pytest.raises(kind, match=cause):
        models.archive(str(tmp_path), sweep, made_up.trial(0, **facts))


@pytest.mark.parametrize(
    "step", ["create_logged_model", "log_model_artifacts", "log_outputs", "finalize_logged_model"]
)
def test_a_model_is_logged_once_whichever_answer_is_lost(
    service, sweep, monkeypatch, tmp_path, step
):
    for name, value in MLFLOW_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    from mlflow import MlflowClient

    from depthsweep.sweeps.mirror.model import log_model
    from depthsweep.sweeps.mirror.tracking import Tracking

    tracking = Tracking(service.mlflow_url, None)
    experiment = tracking.experiment(f"models-{step}", "models")
    run = tracking.create_run(experiment, 0, {})
    best = reading.sweep(Database(f"sqlite:///{service.home}/ledger.db"), sweep.id).best
    storage, real = Storage(str(service.home), sweep.id), getattr(MlflowClient, step)

    def lose_the_answer(*arguments):
        real(*arguments)
        raise ConnectionError

    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr(MlflowClient, step, lose_the_answer)
        log_model(tracking, storage, experiment, run, best, tmp_path)
    # An extension finds a better trial, and added seeds then put the first ahead again.
    leaders = [best, best, replace(best, number=7), best, best]
    uris = [log_model(tracking, storage, experiment, run, trial, tmp_path) for trial in leaders]

    client = MlflowClient(service.mlflow_url)
    logged = client.search_logged_models([experiment])[::-1]
    assert [model.model_uri for model in logged] == [uris[0], uris[2], uris[3]]
    assert (uris[1], uris[4]) == (uris[0], uris[3])
    assert [model.status for model in logged] == ["READY"] * 3
    assert float(logged[0].tags["test_error"]) == recorded_error(sweep)
    assert len(client.get_run(run).outputs.model_outputs) == 3


def test_an_earlier_best_trials_tags_do_not_linger(service, monkeypatch):
    for name, value in MLFLOW_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    from depthsweep.sweeps.mirror.tracking import Tracking

    tracking = Tracking(service.mlflow_url, None)
    run = tracking.create_run(tracking.experiment("tags", "tags"), 0, {})
    tracking.log(run, tags={"best": "{}", "best.params.p_s": "0.6", "bestow": "a user's own"})
    tracking.replace_tags(run, {"best.trial": "3"}, ["best"])
    tags = tags_of(service.mlflow("GET", "runs/get", params={"run_id": run})["run"])
    assert {key for key in tags if key.startswith("best")} == {"best.trial", "bestow"}
