"""Whether the MLflow that the settings name can take our sweeps."""

import json
import os
import subprocess
import sys

import httpx

from depthsweep.service.config.settings import Settings
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.mirror.environment import MLFLOW_ENVIRONMENT, NO_DATABRICKS
from depthsweep.trainers.error_text import first_line, without_logins

_ANSWER_SECONDS, _CHECK_SECONDS = 5, 60


def client_variables(settings: Settings) -> dict[str, str]:
    """For a process that writes to MLflow."""
    token = settings.mlflow_token
    return MLFLOW_ENVIRONMENT | (
        {"MLFLOW_TRACKING_TOKEN": token.get_secret_value()} if token else {}
    )


def examine(settings: Settings) -> tuple[str, str]:
    """One of `works`, `unfit` and `down`, and what was found."""
    uri = _uri(settings)
    if uri.startswith("databricks"):
        return "unfit", NO_DATABRICKS
    if not uri.startswith("http"):
        return "works", "no outside server is used"
    # Only this call gives up soon. To give up on a write would leave the check's experiment behind.
    if _is_silent(uri):
        return "down", f"the server gave no answer in {_ANSWER_SECONDS} s"
    # Apart, since MLflow's client is large, and takes its token from the environment.
    command = [sys.executable, "-P", "-m", "depthsweep.sweeps.mirror.checkup"]
    variables = os.environ | client_variables(settings) | {"AWS_MAX_ATTEMPTS": "1"}
    try:
        done = subprocess.run(
            command,
            input=uri,
            env=variables,
            capture_output=True,
            text=True,
            timeout=_CHECK_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return "down", f"the server or its artifact store gave no answer in {_CHECK_SECONDS} s"
    if done.returncode:
        last_line = without_logins(done.stderr).strip().rpartition("\n")[2]
        return "down", f"the server could not be checked: {first_line(last_line)}"
    verdict, found = json.loads(done.stdout.splitlines()[-1])
    return verdict, found


def refuse_if_unfit(settings: Settings) -> None:
    """One that is down passes. So does one that has worked, since sweeps may be under way."""
    address, passed = without_logins(_uri(settings)), settings.home / "checked-mlflow.txt"
    if not address or (passed.exists() and passed.read_text() == address):
        return
    verdict, found = examine(settings)
    if verdict == "unfit":
        raise BadInput(Mistake("DEPTHSWEEP_MLFLOW_TRACKING_URI", found))
    if verdict == "works":
        passed.write_text(address)


def _is_silent(uri: str) -> bool:
    """Any other failure is left to MLflow's client, which has the token and the certificates."""
    try:
        httpx.get(f"{without_logins(uri).rstrip('/')}/health", timeout=_ANSWER_SECONDS)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return isinstance(error, httpx.TimeoutException)
    return False


def _uri(settings: Settings) -> str:
    uri = settings.mlflow_tracking_uri
    return uri.get_secret_value() if uri else ""
