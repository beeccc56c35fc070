"""Tries an outside MLflow as the mirror would use it. A program: the address in, a verdict out.

Only a new experiment shows where the server puts artifacts, so it makes one, and deletes it.
"""

import json
import re
import secrets
import sys
from contextlib import ExitStack, suppress
from typing import Literal
from urllib.parse import urlsplit

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException

from depthsweep.sweeps.mirror import mlflow_internals
from depthsweep.sweeps.mirror.environment import NO_DATABRICKS
from depthsweep.sweeps.mirror.jobs import cause_of
from depthsweep.trainers.error_text import without_logins

Verdict = tuple[Literal["works", "unfit", "down"], str]
_FILE = "check.txt"
_FOLDERS = ("", "file")
_DENIED = re.compile(
    "credentials|AccessDenied|InvalidAccessKeyId|SignatureDoesNotMatch|NoSuchBucket|Forbidden",
    re.IGNORECASE,
)
_PROXY_THEM = "or start the server with --artifacts-destination and no --default-artifact-root"


def check(uri: str) -> Verdict:
    """Whatever may pass by itself counts as `down`, since the mirror would catch up after it."""
    client = MlflowClient(uri)
    with ExitStack() as deletion:
        try:
            # A server that keeps its runs in files refuses a name with an apostrophe.
            experiment = client.create_experiment(f"depthsweep-check-{secrets.token_hex(6)}")
            deletion.callback(_delete_if_allowed, client, experiment)
            run = client.create_run(experiment)
        except MlflowException as error:
            return _server_trouble(error)
        # A remote store may hang until we are killed. A folder may lie within the server's own,
        # where writing to it after the deletion would leave a broken experiment.
        if urlsplit(run.info.artifact_uri).scheme not in _FOLDERS:
            deletion.close()
        return _check_artifacts(client, uri, run)


def _delete_if_allowed(client: MlflowClient, experiment: str) -> None:
    with suppress(MlflowException):  # A server that lets us delete nothing still takes sweeps.
        client.delete_experiment(experiment)


def _server_trouble(error: MlflowException) -> Verdict:
    status, cause = error.get_http_status_code(), cause_of(error)
    if status == 400 and "Databricks" in cause:
        return "unfit", NO_DATABRICKS
    if status == 401:
        return "unfit", f"the server asks for another DEPTHSWEEP_MLFLOW_TOKEN: {cause}"
    if status in (400, 403):
        return "unfit", f"the server does not let us make experiments and runs: {cause}"
    return "down", f"the server does not answer: {cause}"


def _check_artifacts(client: MlflowClient, uri: str, run: Run) -> Verdict:
    place = run.info.artifact_uri
    scheme = urlsplit(place).scheme
    if scheme in ("mlflow-artifacts", "http", "https"):
        return "works", "the server answers, and takes artifacts itself"
    is_folder = scheme in _FOLDERS
    root = without_logins(place.partition(f"/{run.info.experiment_id}/")[0])
    needs = f"the server has its clients write artifacts to {root}"
    try:
        client.log_text(run.info.run_id, "", _FILE)
        if is_folder and _FILE not in mlflow_internals.artifacts_seen_by_server(uri, run):
            return "unfit", f"{needs}, a folder that we do not share; mount it here, {_PROXY_THEM}"
    except ImportError as error:
        package = "boto3" if scheme == "s3" else f"MLflow's library for {scheme}://"
        return "unfit", f"{needs} ({error}); install {package}, {_PROXY_THEM}"
    except Exception as error:
        if (is_folder and isinstance(error, OSError)) or _DENIED.search(repr(error)):
            give = "mount it here" if is_folder else "give the service the keys to that store"
            return "unfit", f"{needs}, which fails ({cause_of(error)}); {give}, {_PROXY_THEM}"
        return "down", f"{needs}, which does not answer: {cause_of(error)}"
    if not is_folder:  # A server that keeps its runs in files needs the folder to delete the run.
        with suppress(Exception):  # The mirror can work with keys that may not delete.
            mlflow_internals.delete_artifacts(place, uri)
    return "works", f"the server answers, and artifacts can be written to {root}"


if __name__ == "__main__":
    print(json.dumps(check(sys.stdin.read())))
