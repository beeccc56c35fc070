"""A lab's own MLflow: a real server that asks for a token, and has its clients write to S3."""

import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from mlflow import MlflowClient
from typer.testing import CliRunner

from depthsweep.service.cli.main import app
from depthsweep.service.config.settings import Settings
from depthsweep.service.home import outside_mlflow
from depthsweep.sweeps.domain.errors import BadInput
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.mirror.checkup import check
from depthsweep.sweeps.mirror.environment import MLFLOW_ENVIRONMENT
from depthsweep.sweeps.mirror.model import log_model
from depthsweep.sweeps.mirror.tracking import Tracking
from depthsweep.sweeps.storage.files import Storage
from tests.support.s3 import KEY, SECRET, s3_server
from tests.support.stack import COMMAND, environment, eventually, free_port

TOKEN, ROOT = "token-secret-4711", "s3://bucket/mlflow"
SERVER = """
import pathlib, socket, sys
from depthsweep.sweeps.mirror import mlflow_internals, server
mlflow_internals._ARTIFACT_ROOT, token, port = sys.argv[1:]
listener = socket.create_server(("127.0.0.1", int(port)))
server.serve("sqlite:///mlflow.db", pathlib.Path("unused").absolute(), token, listener)
"""
SPEC = {"dataset": "digits", "parameters": {"depth": [6, 8], "width": 8, "epochs": 1}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its address. Meanwhile this process has the token and the keys."""
    folder, port = tmp_path_factory.mktemp("mlflow"), free_port()
    with s3_server(tmp_path_factory.mktemp("s3")) as s3, pytest.MonkeyPatch.context() as patch:
        variables = MLFLOW_ENVIRONMENT | {
            "MLFLOW_TRACKING_TOKEN": TOKEN,
            "MLFLOW_S3_ENDPOINT_URL": f"http://{httpx.URL(s3).params['endpoint_override']}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_MAX_ATTEMPTS": "1",
        }
        for name, value in variables.items():
            patch.setenv(name, value)
        for limit in ("_ANSWER_SECONDS", "_CHECK_SECONDS"):
            patch.setattr(outside_mlflow, limit, 600)  # A busy machine is no outage.
        command = [sys.executable, "-c", SERVER, ROOT, TOKEN, str(port)]
        with subprocess.Popen(command, cwd=folder) as process:
            try:
                url = f"http://127.0.0.1:{port}"
                eventually(lambda: httpx.get(f"{url}/health").status_code == 401, "MLflow")
                yield url
            finally:
                process.kill()


@contextmanager
def in_front_of(server, answer):
    """A proxy. `answer(path, body)` gives a status and a text, or None, and may change the body."""

    class Handler(BaseHTTPRequestHandler):
        def relay(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            if (given := answer(self.path, body)) is None:
                headers = {"Authorization": self.headers.get("Authorization", "")}
                sent = {"json": body} if body else {}
                passed = client.request(self.command, self.path, headers=headers, **sent)
                given = passed.status_code, passed.text
            self.send_response(given[0])
            self.end_headers()
            self.wfile.write(given[1].encode())

        do_GET = do_POST = relay

    with (
        httpx.Client(base_url=server, verify=False, timeout=None) as client,
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy,
    ):
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}"
        finally:
            proxy.shutdown()


def with_root(root):
    def answer(path, body):
        if path.endswith("experiments/create"):
            body["artifact_location"] = root

    return answer


def files_of(client, run_id, folder):
    return {entry.path.rpartition("/")[2] for entry in client.list_artifacts(run_id, folder)}


@pytest.fixture(scope="module")
def home(server, tmp_path_factory):
    return tmp_path_factory.mktemp("outside") / "home"


@pytest.fixture(scope="module")
def sweep(server, home):
    # `run` would check the server itself, with a time limit that a busy machine can reach.
    home.mkdir()
    outside_mlflow.refuse_if_unfit(Settings(home=home, mlflow_tracking_uri=server))
    (spec := home.with_name("spec.json")).write_text(json.dumps(SPEC))
    variables = environment(home=home, cpus=1, mlflow_tracking_uri=server, mlflow_token=TOKEN)
    del variables["MLFLOW_TRACKING_TOKEN"]
    done = json.loads(subprocess.check_output([*COMMAND, "run", spec, "--json"], env=variables))
    assert done["mirrored"]
    with closing(Database(f"sqlite:///{home}/ledger.db")) as db:
        return reading.sweep(db, done["id"])


def test_a_sweeps_curves_and_model_reach_the_bucket(server, sweep):
    client = MlflowClient(server)
    summary = client.get_run(sweep.mlflow_run_id)
    assert summary.info.artifact_uri.startswith(ROOT)
    assert "error_vs_depth.png" in files_of(client, sweep.mlflow_run_id, "curves")
    model = summary.data.tags["model_uri"].removeprefix("models:/")
    assert "MLmodel" in {entry.path for entry in client.list_logged_model_artifacts(model)}
    names = [experiment.name for experiment in client.search_experiments()]
    assert not [name for name in names if "check" in name]


def test_the_check_of_a_slow_server_leaves_no_experiment_behind(server):
    def slowly(path, body):
        if path.endswith("experiments/create"):
            time.sleep(6)

    with in_front_of(server, slowly) as url:
        assert outside_mlflow.examine(Settings(mlflow_tracking_uri=url))[0] == "works"
    assert not MlflowClient(server).search_experiments(filter_string="name LIKE '%check%'")


def test_a_server_that_never_answers_is_down(monkeypatch):
    monkeypatch.setattr(outside_mlflow, "_ANSWER_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        uri = f"http://127.0.0.1:{silent.getsockname()[1]}"
        found = outside_mlflow.examine(Settings(mlflow_tracking_uri=uri))
    assert found == ("down", "the server gave no answer in 0.1 s")


def test_on_version_2_the_model_is_a_folder_of_its_run(server, home, sweep, tmp_path):
    def version_2(path, body):
        return (404, "<h1>Not Found</h1>") if "/logged-models" in path else None

    with in_front_of(server, version_2) as url:
        tracking, storage = Tracking(url, None), Storage(str(home), sweep.id)
        experiment = tracking.experiment("old", "old")
        run = tracking.create_run(experiment, 0, {})
        # The second call would raise if it looked for the model's files again.
        for trial in (sweep.best, replace(sweep.best, model="gone")):
            uri = log_model(tracking, storage, experiment, run, trial, tmp_path / "scratch")
            assert uri == f"runs:/{run}/model"
    assert "MLmodel" in files_of(MlflowClient(server), run, "model")


@pytest.mark.parametrize(
    ("name", "value", "verdict", "cause"),
    [
        ("AWS_SECRET_ACCESS_KEY", "wrong", "unfit", f"{ROOT}, which fails"),
        ("MLFLOW_S3_ENDPOINT_URL", "http://127.0.0.1:{}", "down", f"{ROOT}, which does not answer"),
    ],
)
def test_a_bucket_that_refuses_us_differs_from_one_that_is_down(
    server, monkeypatch, name, value, verdict, cause
):
    monkeypatch.setenv(name, value.format(free_port()))
    found = outside_mlflow.examine(Settings(mlflow_tracking_uri=server))
    assert found[0] == verdict and cause in found[1], found


def test_a_missing_library_is_named(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    monkeypatch.setitem(sys.modules, "botocore.config", None)
    monkeypatch.setenv("MLFLOW_S3_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")  # A new client.
    verdict, cause = check(server)
    assert verdict == "unfit" and "install boto3" in cause, cause


def test_a_folder_for_artifacts_must_be_the_servers_too(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with in_front_of(server, with_root(str(tmp_path))) as url:
        assert check(url)[0] == "works"
    # As on two machines, this path leads each process to another folder.
    with in_front_of(server, with_root("/proc/self/cwd/runs")) as url:
        verdict, cause = check(url)
    assert verdict == "unfit" and "a folder that we do not share" in cause, cause


@pytest.mark.parametrize("by_name", [True, False])
def test_the_service_refuses_databricks(server, tmp_path, by_name):
    message = "An experiment name must be an absolute path within the Databricks workspace"
    refusal = json.dumps({"error_code": "INVALID_PARAMETER_VALUE", "message": message})
    with in_front_of(server, lambda path, body: (400, refusal)) as url:
        uri = "databricks" if by_name else url
        variables = {"DEPTHSWEEP_MLFLOW_TRACKING_URI": uri, "DATABRICKS_HOST": url}
        command = ["serve", f"--home={tmp_path}", f"--port={free_port()}"]
        done = CliRunner().invoke(app, command, env=variables)
    assert done.exit_code != 0
    assert "Databricks is not supported" in " ".join(done.output.split())


def test_a_server_that_is_down_stops_nothing_and_is_checked_later(server, tmp_path):
    for status in (404, 502, 503):
        with in_front_of(server, lambda path, body, status=status: (status, "no backend")) as url:
            assert check(url)[0] == "down"
    settings = Settings(home=tmp_path, mlflow_tracking_uri=url.replace("//", "//me:hunter2@"))
    outside_mlflow.refuse_if_unfit(settings)
    assert list(tmp_path.iterdir()) == []
    assert "hunter2" not in check(settings.mlflow_tracking_uri.get_secret_value())[1]


def test_only_a_server_that_is_new_to_the_home_is_checked(server, home, sweep, monkeypatch):
    outside_mlflow.refuse_if_unfit(Settings(home=home, mlflow_tracking_uri=server))
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "expired")
    outside_mlflow.refuse_if_unfit(Settings(home=home, mlflow_tracking_uri=server))
    with pytest.raises(BadInput, match="DEPTHSWEEP_MLFLOW_TOKEN"):
        outside_mlflow.refuse_if_unfit(Settings(home=home.parent, mlflow_tracking_uri=server))
