"""Whether the MLflow that the settings name can take our sweeps."""

import json
import os
import subprocess
import sys

from depthsweep.service.config.settings import Settings
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.mirror.environment import MLFLOW_ENVIRONMENT, NO_DATABRICKS
from depthsweep.trainers.error_text import first_line, without_logins

_CHECK_SECONDS = 60
_QUICK_TO_GIVE_UP = {"MLFLOW_HTTP_REQUEST_TIMEOUT": "5", "AWS_MAX_ATTEMPTS": "1"}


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
    # Apart, since MLflow's client is large, and takes its token from the environment.
    command = [sys.executable, "-P", "-m", "depthsweep.sweeps.mirror.checkup"]
    variables = os.environ | client_variables(settings) | _QUICK_TO_GIVE_UP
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


def _uri(settings: Settings) -> str:
    uri = settings.mlflow_tracking_uri
    return uri.get_secret_value() if uri else ""
